-- The counters that shared memory holds for each sync.

CREATE FUNCTION datahub.sync_counters(sync_id integer)
    RETURNS TABLE (write_path text, write_path_reason text, written_table oid, batches bigint,
                   requests bigint, retries bigint, throttled bigint, bytes bigint,
                   wait_time double precision, apply_time double precision)
    LANGUAGE c STRICT ROWS 1 AS 'MODULE_PATHNAME', 'datahub_sync_counters';
COMMENT ON FUNCTION datahub.sync_counters IS 'internal: see datahub.sync_stats';

-- A mirror writes to other tables than its target, so its reason names the table.
CREATE VIEW datahub.sync_stats WITH (security_barrier) AS
SELECT s.source::regclass, s.target::regclass, c.write_path,
       CASE WHEN c.written_table = s.target THEN c.write_path_reason
            ELSE c.written_table::regclass || ': ' || c.write_path_reason
       END AS write_path_reason,
       c.batches, c.requests, c.retries, c.throttled, c.bytes, c.wait_time, c.apply_time
FROM datahub.monitored_syncs s LEFT JOIN datahub.sync_counters(s.id) c ON true;
COMMENT ON VIEW datahub.sync_stats IS 'the work of each sync since the server started';
GRANT SELECT ON datahub.sync_stats TO PUBLIC;
