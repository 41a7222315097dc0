-- A dump of 1.0 does not have this column, so its syncs get the default too.
ALTER TABLE datahub.syncs ADD COLUMN made_by_1_0 boolean NOT NULL DEFAULT true;
