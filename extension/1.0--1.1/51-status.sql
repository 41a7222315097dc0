-- The status views.

CREATE FUNCTION datahub.worker_states(sync_id integer, owner oid, started boolean)
    RETURNS TABLE (share integer, state text, reason text, pid integer, checked_at timestamptz,
                   failed_at timestamptz, next_retry_at timestamptz, workers integer,
                   throttled boolean)
    LANGUAGE c STRICT ROWS 1 AS 'MODULE_PATHNAME', 'datahub_worker_states';
COMMENT ON FUNCTION datahub.worker_states IS 'internal: see datahub.sync_status';

CREATE OR REPLACE VIEW datahub.monitored_syncs WITH (security_barrier) AS
SELECT s.id, s.source, s.target, s.owner,
       format('%I.%I', d.source_schema, d.source_name) AS source_name,
       COALESCE(t.started, false) AS started,
       (SELECT w.warning FROM datahub.warning_texts w WHERE w.sync_id = s.id) AS warning,
       t.last_error, t.last_error_at,
       COALESCE(p.workers::integer, 1) AS workers,
       COALESCE(p.sync_mode, 'none') AS sync_mode,
       COALESCE(p.upsert_mode, 'insert_or_replace') AS upsert_mode,
       a.sees_errors
FROM datahub.resolved_syncs s
JOIN datahub.syncs d USING (id)
JOIN pg_class target ON target.oid = s.target
LEFT JOIN datahub.sync_states t ON t.sync_id = s.id
CROSS JOIN LATERAL (
    SELECT min(value) FILTER (WHERE key = 'workers') AS workers,
           min(value) FILTER (WHERE key = 'sync_mode') AS sync_mode,
           min(value) FILTER (WHERE key = 'upsert_mode') AS upsert_mode
    FROM datahub.resolved_properties WHERE sync_id = s.id) p
CROSS JOIN LATERAL (
    SELECT pg_has_role(COALESCE(s.owner, 0), 'USAGE') OR pg_has_role('pg_monitor', 'USAGE')
    ) a (sees_errors)
WHERE a.sees_errors OR pg_has_role(target.relowner, 'USAGE');

-- Errors and warnings can quote the source, which the target's owner may have no right to read.
-- Here `workers` is the number that the sync has, which may be less than it asks for.
CREATE OR REPLACE VIEW datahub.monitored_shares AS
SELECT s.id, s.source, s.target, s.owner, s.source_name, s.started,
       NULLIF(concat_ws(E'\n',
           CASE WHEN s.sees_errors THEN s.warning END,
           CASE WHEN s.sees_errors AND r.throttled THEN
               E'DataHub is throttling the sync, which has slowed down\nHINT:  If the lag keeps '
               'growing, add shards to the topic or reduce its other readers.' END,
           CASE WHEN s.started AND current_setting('datahub_fdw.paused', true) = 'on' THEN
               E'the sync does not run while datahub_fdw.paused is on\nHINT:  To resume all started '
               'syncs, a superuser turns the setting off and reloads the configuration.' END),
           '') AS warning,
       CASE WHEN s.sees_errors THEN s.last_error END AS last_error,
       s.last_error_at, r.workers, s.sync_mode, s.upsert_mode,
       r.share, r.pid, r.checked_at, r.next_retry_at,
       CASE WHEN s.source IS NULL THEN 'blocked'
            WHEN r.state <> 'starting' THEN r.state
            WHEN s.last_error IS NULL THEN 'running'
            ELSE 'retrying'
       END AS state,
       CASE WHEN NOT s.sees_errors THEN NULL
            WHEN s.source IS NULL THEN
                format(E'the source %s no longer exists\nHINT:  Create a foreign table of that '
                       'name, as its former owner or the sync''s. Or drop the sync with its '
                       'positions and dead letters: CALL datahub.drop_sync(NULL, %L)',
                       s.source_name, s.target::regclass)
            ELSE COALESCE(r.reason, s.last_error)
       END AS error,
       COALESCE(r.failed_at, s.last_error_at) AS error_at
FROM datahub.monitored_syncs s, datahub.worker_states(s.id, COALESCE(s.owner, 0), s.started) r;
