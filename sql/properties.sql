-- Table properties, as Hologres has them.
CREATE SCHEMA properties;
SET search_path = properties;
CREATE VIEW stored AS
SELECT table_name, property_key, property_value FROM hologres.hg_table_properties
WHERE table_namespace = 'properties' ORDER BY 1, 2;

-- Inside the transaction that creates the table, or outside; as a procedure or a function.
BEGIN;
CREATE TABLE t (id bigint);
CALL set_table_property('t', 'orientation', 'Column');
CALL set_table_property('t', 'datahub_sync_mode', 'none');
COMMIT;
CALL set_table_property(table_name => 'properties.t', key => 'datahub_sync_mode', value => 'dts');
SELECT datahub.set_table_property('t', 'datahub_upsert_mode', 'insert_or_ignore');
TABLE stored;

-- They roll back, follow a rename, are unset by NULL, and go with their table.
BEGIN;
CALL set_table_property('t', 'orientation', 'row');
DROP TABLE t;
ROLLBACK;
ALTER TABLE t RENAME TO u;
CALL set_table_property('u', 'datahub_upsert_mode', NULL);
CALL set_table_property('u', 'datahub_on_gap', NULL);
TABLE stored;
DROP TABLE u;
CREATE TABLE u (id bigint);
TABLE stored;

-- Storage keys are stored in silence, two kinds with a NOTICE, unknown ones with a WARNING.
SELECT count(datahub.set_table_property('u', key, ' As Given')::text)
FROM unnest('{orientation, distribution_key, clustering_key, segment_key, event_time_column,
              bitmap_columns, dictionary_encoding_columns, table_group, shard_count, colocate_with,
              storage_format, storage_mode, binlog.level, binlog.ttl, proxima_vectors}'::text[]) key;
CALL set_table_property('u', 'time_to_live_in_seconds', '86400');
CALL set_table_property('u', 'auto_partitioning.schd_start_time', 'today');
CALL set_table_property('u', 'orientaton', 'column');
SELECT property_value, count(*) FROM stored GROUP BY 1 ORDER BY 1;

-- Every value of the contract is accepted.
CREATE TABLE t (id bigint);
SELECT count(datahub.set_table_property('t', 'datahub_' || key, value)::text)
FROM (VALUES ('sync_mode', '{none, default, dts, dts_old, dataworks}'::text[]),
             ('upsert_mode', '{insert_or_replace, insert_or_ignore, insert_or_update,
                               replace, ignore, update}'),
             ('columns', '{id}'),
             ('start_at', '{oldest, latest, 2024-01-02, 2024-01-02 03:04:05.678+08}'),
             ('timestamp_unit', '{microsecond, millisecond, second}'),
             ('timezone', '{UTC, Asia/Shanghai, asia/shanghai}'),
             ('pair_timeout', '{5s, 5, 250ms, 1min}'),
             ('on_error', '{stop, dead_letter}'),
             ('max_dead_letters', '{1, 10000}'),
             ('on_gap', '{stop, skip}'),
             ('new_fields', '{ignore, add, stop}'),
             ('batch_size', '{1, 100000}'),
             ('workers', '{1, 4}')) AS keys (key, "values"), unnest("values") value;

-- An unknown datahub_ key or a bad value is an error, and changes nothing.
CALL set_table_property('t', 'datahub_syncmode', 'dts');
CALL set_table_property('t', 'datahub_sync_mode', 'dtx');
CALL set_table_property('t', 'datahub_sync_mode', '');
CALL set_table_property('t', 'datahub_upsert_mode', 'merge');
CALL set_table_property('t', 'datahub_columns', '');
CALL set_table_property('t', 'datahub_columns', '"id');
CALL set_table_property('t', 'datahub_start_at', 'earliest');
CALL set_table_property('t', 'datahub_timestamp_unit', 'nanosecond');
CALL set_table_property('t', 'datahub_timezone', 'Mars/Olympus');
CALL set_table_property('t', 'datahub_pair_timeout', '-1s');
CALL set_table_property('t', 'datahub_pair_timeout', '5MB');
CALL set_table_property('t', 'datahub_on_error', 'ignore');
CALL set_table_property('t', 'datahub_max_dead_letters', '-1');
CALL set_table_property('t', 'datahub_on_gap', 'ignore');
CALL set_table_property('t', 'datahub_new_fields', 'drop');
CALL set_table_property('t', 'datahub_batch_size', '0');
CALL set_table_property('t', 'datahub_batch_size', '99999999999999999999');
CALL set_table_property('t', 'datahub_workers', 'two');
CALL set_table_property('t', 'datahub_run_as_owner', 'on');
CALL set_table_property('t', NULL, 'x');
CALL set_table_property(NULL, 'orientation', 'x');
SELECT property_value FROM stored WHERE property_key = 'datahub_sync_mode';

SET client_min_messages = warning;
DROP SCHEMA properties CASCADE;
