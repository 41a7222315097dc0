-- What only version 1.0 used.

DROP FUNCTION datahub.worker_reports;
ALTER TABLE datahub.sync_states DROP COLUMN warning;
