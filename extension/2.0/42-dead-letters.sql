-- The records that a sync has rejected or skipped.

CREATE TABLE datahub.skips (
    sync_id integer,
    shard integer,
    sequence bigint,
    batch_index integer,
    PRIMARY KEY (sync_id, shard, sequence, batch_index)
);
COMMENT ON TABLE datahub.skips IS 'internal: records named by datahub.skip_record and not yet reached';
SELECT pg_catalog.pg_extension_config_dump('datahub.skips', '');

CREATE TABLE datahub.rejected_records (
    id bigserial, -- the order of rejection; the two records of a pair share one
    sync_id integer,
    shard integer NOT NULL,
    sequence bigint NOT NULL,
    batch_index integer NOT NULL,
    system_time bigint NOT NULL,
    ends_pair boolean,
    record jsonb NOT NULL,
    raw bytea,
    sqlstate text NOT NULL,
    message text NOT NULL,
    failed_at timestamptz NOT NULL,
    max_event_time bigint, -- that of its position, so that a retry gives it the same version
    PRIMARY KEY (sync_id, id, ends_pair)
);
COMMENT ON TABLE datahub.rejected_records IS 'internal: see datahub.dead_letters';
COMMENT ON SEQUENCE datahub.rejected_records_id_seq IS 'internal: orders the dead letters';
SELECT pg_catalog.pg_extension_config_dump('datahub.rejected_records', '');
SELECT pg_catalog.pg_extension_config_dump('datahub.rejected_records_id_seq', '');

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

CREATE VIEW datahub.dead_letters WITH (security_barrier) AS
SELECT s.source::regclass, s.target::regclass, r.shard, r.sequence, r.batch_index,
       timestamptz 'epoch' + (r.system_time / 1000) * interval '1 second'
                           + (r.system_time % 1000) * interval '1 millisecond' AS system_time,
       r.record, r.raw, r.sqlstate, r.message, r.failed_at
FROM datahub.own_syncs s JOIN datahub.rejected_records r ON r.sync_id = s.id;
GRANT SELECT ON datahub.dead_letters TO PUBLIC;
COMMENT ON VIEW datahub.dead_letters IS 'the records that your syncs have rejected or skipped';

CREATE PROCEDURE datahub.skip_record(
    source regclass, target regclass, shard integer, sequence bigint, batch_index integer DEFAULT 0)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_skip_record';
COMMENT ON PROCEDURE datahub.skip_record IS
    'sends one record, or its pair, to the dead letters when the sync reaches it';

CREATE PROCEDURE datahub.retry_dead_letters(
    source regclass, target regclass, force boolean DEFAULT false)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_retry_dead_letters';
COMMENT ON PROCEDURE datahub.retry_dead_letters IS
    'applies a sync''s dead letters as if in their place, and keeps those that fail or are unsafe';

CREATE PROCEDURE datahub.purge_dead_letters(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_purge_dead_letters';
COMMENT ON PROCEDURE datahub.purge_dead_letters IS
    'deletes a sync''s dead letters; a NULL source means those that are gone';
