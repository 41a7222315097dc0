-- What only version 1.0 used.

DROP FUNCTION datahub.worker_reports;
ALTER TABLE datahub.sync_states DROP COLUMN warning;

-- These said that a sync of 1.0 runs a table owner's code with its own rights. None does.
DELETE FROM datahub.sync_warnings WHERE subject = 'run_as_owner';
