ALTER TABLE datahub.positions ADD COLUMN max_event_time bigint;
