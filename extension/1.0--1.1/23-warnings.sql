-- Warnings that last until they are cleared.

-- There is no unique index, so that one worker never waits for another's batch to store the same
-- warning. Two that do so at once make two rows, which datahub.warning_texts shows as one.
CREATE TABLE datahub.sync_warnings (
    sync_id integer NOT NULL,
    subject text COLLATE "C" NOT NULL,
    message text NOT NULL,
    hint text,
    warned_at timestamptz NOT NULL DEFAULT clock_timestamp()
);
CREATE INDEX sync_warnings_sync_id ON datahub.sync_warnings (sync_id);
ALTER TABLE datahub.sync_warnings REPLICA IDENTITY FULL;
COMMENT ON TABLE datahub.sync_warnings IS 'internal: see datahub.sync_status';
SELECT pg_catalog.pg_extension_config_dump('datahub.sync_warnings', '');

-- The only warning that 1.0 stored is a list of the new fields that a sync ignores.
INSERT INTO datahub.sync_warnings (sync_id, subject, message)
SELECT sync_id, 'new field ' || field[1],
       format('the sync has run without copying the topic''s new field "%s"', field[1])
FROM datahub.sync_states, regexp_matches(warning, '"([^"]*)"', 'g') AS field;
UPDATE datahub.sync_states SET warning = NULL WHERE warning IS NOT NULL;

CREATE VIEW datahub.warning_texts AS
SELECT sync_id,
       string_agg(concat_ws(E'\nHINT:  ', message, hint), E'\n' ORDER BY warned_at) AS warning
FROM (SELECT DISTINCT ON (sync_id, subject) * FROM datahub.sync_warnings
      ORDER BY sync_id, subject, warned_at) AS earliest
GROUP BY sync_id;
COMMENT ON VIEW datahub.warning_texts IS 'internal: the warnings of each sync, oldest first';

CREATE PROCEDURE datahub.clear_warnings(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_clear_warnings';
COMMENT ON PROCEDURE datahub.clear_warnings IS
    'removes a sync''s warnings from sync_status; a NULL source means those that are gone';
