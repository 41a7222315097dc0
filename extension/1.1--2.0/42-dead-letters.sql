-- A retry leaves newer rows alone. Letters that are stored already have no watched rows.

ALTER TABLE datahub.rejected_records ADD COLUMN max_event_time bigint;

-- The rows that dead letters would have written or deleted, and what later changes have done to
-- them. Each letter also has a row with the number -1 until the sync applies any change.
CREATE TABLE datahub.watched_rows (
    sync_id integer NOT NULL,
    letter bigint, -- its id in rejected_records
    number integer, -- of the event in the letter
    is_before boolean, -- the event's old key, if it has no new one or another
    target datahub.table_ref NOT NULL, -- 0 unless the sync is a mirror
    layout bigint NOT NULL, -- a hash of the names and types of the key's columns
    hash bigint NOT NULL, -- of the key
    key text NOT NULL, -- this, version and written are lists, with a comma after each item
    version text NOT NULL,
    fate text CHECK (fate IN ('replaced', 'deleted', 'moved', 'unknown')), -- ends the watch
    written text NOT NULL DEFAULT '', -- the columns that later changes have set
    marked_at bigint, -- a timestamptz, if a later delete has marked the row
    is_overruled boolean NOT NULL DEFAULT false, -- the letter would have kept a later change out
    is_entangled boolean NOT NULL DEFAULT false, -- or might have altered the effect of one
    PRIMARY KEY (letter, number, is_before)
);
CREATE INDEX watched_rows_key ON datahub.watched_rows (sync_id, target, layout, hash)
    WHERE fate IS NULL;
COMMENT ON TABLE datahub.watched_rows IS 'internal: keeps a retried dead letter off newer rows';
SELECT pg_catalog.pg_extension_config_dump('datahub.watched_rows', '');

DROP PROCEDURE datahub.retry_dead_letters;
CREATE PROCEDURE datahub.retry_dead_letters(
    source regclass, target regclass, force boolean DEFAULT false)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_retry_dead_letters';
COMMENT ON PROCEDURE datahub.retry_dead_letters IS
    'applies a sync''s dead letters as if in their place, and keeps those that fail or are unsafe';
