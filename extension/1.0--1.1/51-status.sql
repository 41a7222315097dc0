-- The status views.

CREATE OR REPLACE VIEW datahub.monitored_syncs WITH (security_barrier) AS
SELECT s.id, s.source, s.target, s.owner,
       format('%I.%I', d.source_schema, d.source_name) AS source_name,
       COALESCE(t.started, false) AS started,
       (SELECT w.warning FROM datahub.warning_texts w WHERE w.sync_id = s.id) AS warning,
       t.last_error, t.last_error_at,
       COALESCE(p.workers::integer, 1) AS workers,
       COALESCE(p.sync_mode, 'none') AS sync_mode,
       COALESCE(p.upsert_mode, 'insert_or_replace') AS upsert_mode
FROM datahub.resolved_syncs s
JOIN datahub.syncs d USING (id)
LEFT JOIN datahub.sync_states t ON t.sync_id = s.id
CROSS JOIN LATERAL (
    SELECT min(value) FILTER (WHERE key = 'workers') AS workers,
           min(value) FILTER (WHERE key = 'sync_mode') AS sync_mode,
           min(value) FILTER (WHERE key = 'upsert_mode') AS upsert_mode
    FROM datahub.resolved_properties WHERE sync_id = s.id) p
WHERE pg_has_role(COALESCE(s.owner, 0), 'USAGE') OR pg_has_role('pg_monitor', 'USAGE');
