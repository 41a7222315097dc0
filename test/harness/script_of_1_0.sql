\echo Use "CREATE EXTENSION datahub_fdw" to load this file. \quit

-- Holds until the script ends, so that no name below can resolve to a user's object.
SET LOCAL search_path = pg_catalog, pg_temp;

-- Whoever owns a schema can replace what is in it, so an existing one is never adopted.
DO $$
DECLARE
    taken name := (SELECT min(nspname) FROM pg_namespace WHERE nspname IN ('datahub', 'hologres'));
BEGIN
    IF taken IS NOT NULL THEN
        RAISE duplicate_schema USING
            MESSAGE = format('schema "%s" already exists', taken),
            DETAIL = 'datahub_fdw creates the schemas "datahub" and "hologres" itself.',
            HINT = format('Rename it with ALTER SCHEMA %I RENAME TO another_name.', taken);
    END IF;
END
$$;

CREATE SCHEMA datahub;
COMMENT ON SCHEMA datahub IS 'procedures, functions and views of datahub_fdw';
GRANT USAGE ON SCHEMA datahub TO PUBLIC;

CREATE SCHEMA hologres;
COMMENT ON SCHEMA hologres IS 'what scripts written for Hologres expect to find';
GRANT USAGE ON SCHEMA hologres TO PUBLIC;

CREATE FUNCTION datahub.version() RETURNS text
    LANGUAGE c STABLE PARALLEL SAFE AS 'MODULE_PATHNAME', 'datahub_version';
COMMENT ON FUNCTION datahub.version() IS 'the version of the loaded datahub_fdw library';

CREATE FUNCTION datahub.fdw_handler() RETURNS fdw_handler
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'datahub_fdw_handler';
COMMENT ON FUNCTION datahub.fdw_handler IS 'the handler of the foreign-data wrapper datahub_fdw';

CREATE FUNCTION datahub.fdw_validator(options text[], catalog oid) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'datahub_fdw_validator';
COMMENT ON FUNCTION datahub.fdw_validator IS 'checks the options of datahub_fdw';

CREATE FOREIGN DATA WRAPPER datahub_fdw HANDLER datahub.fdw_handler VALIDATOR datahub.fdw_validator;
COMMENT ON FOREIGN DATA WRAPPER datahub_fdw IS 'reads and writes Alibaba Cloud DataHub topics';

-- These act on the service at once, and do not roll back. Each checks its caller's privileges.

CREATE PROCEDURE datahub.create_project(server text, project text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_create_project';
COMMENT ON PROCEDURE datahub.create_project IS 'creates a DataHub project';

CREATE PROCEDURE datahub.drop_project(server text, project text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_drop_project';
COMMENT ON PROCEDURE datahub.drop_project IS 'deletes a DataHub project that has no topics';

CREATE PROCEDURE datahub.create_topic(
    source regclass, shards integer DEFAULT 1, lifecycle_days integer DEFAULT 7)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_create_topic';
COMMENT ON PROCEDURE datahub.create_topic IS
    'creates the topic of a foreign table, with a field for each column';

CREATE PROCEDURE datahub.drop_topic(source regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_drop_topic';
COMMENT ON PROCEDURE datahub.drop_topic IS 'deletes the topic of a foreign table, with its records';

CREATE PROCEDURE datahub.append_field(source regclass, column_name text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_append_field';
COMMENT ON PROCEDURE datahub.append_field IS
    'adds a field to the topic for a column of the foreign table';

CREATE PROCEDURE datahub.split_shard(source regclass, shard integer)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_split_shard';
COMMENT ON PROCEDURE datahub.split_shard IS 'closes a shard and opens two, each with half its keys';

CREATE PROCEDURE datahub.merge_shards(source regclass, shard integer, adjacent_shard integer)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_merge_shards';
COMMENT ON PROCEDURE datahub.merge_shards IS 'closes two adjacent shards and opens one';

CREATE PROCEDURE datahub.extend_shards(source regclass, total integer)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_extend_shards';
COMMENT ON PROCEDURE datahub.extend_shards IS 'adds shards until the topic has this many';

CREATE FUNCTION datahub.projects(server text) RETURNS TABLE (project text)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'datahub_projects';
COMMENT ON FUNCTION datahub.projects IS 'the projects that the user mapping can see';

CREATE FUNCTION datahub.topics(server text, project text DEFAULT NULL) RETURNS TABLE (topic text)
    LANGUAGE c ROWS 100 AS 'MODULE_PATHNAME', 'datahub_topics';
COMMENT ON FUNCTION datahub.topics IS 'the topics of a project, by default that of the server';

CREATE FUNCTION datahub.shards(source regclass)
    RETURNS TABLE (shard integer, state text, parents integer[],
                   oldest_sequence bigint, latest_sequence bigint,
                   oldest_time timestamptz, latest_time timestamptz,
                   begin_hash_key text, end_hash_key text)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'datahub_shards';
COMMENT ON FUNCTION datahub.shards IS 'the shards of a foreign table''s topic, and what each holds';

-- References to tables and roles that survive a restore in which some of them are missing.
-- A regclass or regrole that does not resolve would fail the whole COPY, and every position with
-- it. These types print as names too, but read an unknown name as 0.

CREATE TYPE datahub.table_ref;

CREATE FUNCTION datahub.table_ref_in(cstring) RETURNS datahub.table_ref
    AS 'MODULE_PATHNAME', 'datahub_table_ref_in' LANGUAGE c STRICT STABLE PARALLEL SAFE;
COMMENT ON FUNCTION datahub.table_ref_in IS 'internal: input function';

CREATE FUNCTION datahub.table_ref_out(datahub.table_ref) RETURNS cstring
    AS 'regclassout' LANGUAGE internal STRICT STABLE PARALLEL SAFE;
COMMENT ON FUNCTION datahub.table_ref_out IS 'internal: output function';

CREATE TYPE datahub.table_ref (
    INPUT = datahub.table_ref_in, OUTPUT = datahub.table_ref_out, LIKE = pg_catalog.oid);
COMMENT ON TYPE datahub.table_ref IS 'internal: like regclass, but an unknown name reads as 0';

CREATE CAST (datahub.table_ref AS pg_catalog.oid) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (datahub.table_ref AS pg_catalog.oid) IS 'internal: the table''s OID';
CREATE CAST (pg_catalog.oid AS datahub.table_ref) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON CAST (pg_catalog.oid AS datahub.table_ref) IS 'internal: a reference to the table';

CREATE TYPE datahub.role_ref;

CREATE FUNCTION datahub.role_ref_in(cstring) RETURNS datahub.role_ref
    AS 'MODULE_PATHNAME', 'datahub_role_ref_in' LANGUAGE c STRICT STABLE PARALLEL SAFE;
COMMENT ON FUNCTION datahub.role_ref_in IS 'internal: input function';

CREATE FUNCTION datahub.role_ref_out(datahub.role_ref) RETURNS cstring
    AS 'regroleout' LANGUAGE internal STRICT STABLE PARALLEL SAFE;
COMMENT ON FUNCTION datahub.role_ref_out IS 'internal: output function';

CREATE TYPE datahub.role_ref (
    INPUT = datahub.role_ref_in, OUTPUT = datahub.role_ref_out, LIKE = pg_catalog.oid);
COMMENT ON TYPE datahub.role_ref IS 'internal: like regrole, but an unknown name reads as 0';

CREATE CAST (datahub.role_ref AS pg_catalog.oid) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (datahub.role_ref AS pg_catalog.oid) IS 'internal: the role''s OID';
CREATE CAST (pg_catalog.oid AS datahub.role_ref) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON CAST (pg_catalog.oid AS datahub.role_ref) IS 'internal: a reference to the role';

-- What the extension stores. Nobody is granted these tables: procedures check privileges and then
-- act as their owner, and views show each role its own rows. There are no foreign keys, because a
-- parallel restore loads the tables in any order. Times from DataHub are milliseconds since 1970.

CREATE TABLE datahub.table_properties (
    relation datahub.table_ref NOT NULL,
    key text COLLATE "C" NOT NULL,
    value text NOT NULL
);
-- Partial, since every table that a restore left out becomes 0.
CREATE UNIQUE INDEX table_properties_key ON datahub.table_properties (relation, key)
    WHERE relation <> 0;
-- With no primary key, it could not otherwise be updated under a publication FOR ALL TABLES.
ALTER TABLE datahub.table_properties REPLICA IDENTITY FULL;
COMMENT ON TABLE datahub.table_properties IS 'internal: see hologres.hg_table_properties';

CREATE TABLE datahub.syncs (
    id serial PRIMARY KEY,
    source datahub.table_ref NOT NULL, -- 0 once dropped
    source_schema name NOT NULL, -- a foreign table of this name takes the place of a dropped one
    source_name name NOT NULL,
    source_owner datahub.role_ref NOT NULL,
    target datahub.table_ref NOT NULL,
    owner datahub.role_ref NOT NULL,
    timezone text NOT NULL,
    endpoint text NOT NULL,
    project text NOT NULL,
    topic text NOT NULL,
    topic_created bigint, -- NULL until the sync has positions
    known_fields text[], -- any other field of the topic is subject to new_fields
    resets integer NOT NULL DEFAULT 0 -- how often the positions were set from start_at
);
CREATE INDEX syncs_target ON datahub.syncs (target);
-- Sessions that cannot see each other's rows must still not make a sync twice.
CREATE UNIQUE INDEX syncs_topic ON datahub.syncs (target, endpoint, project, topic)
    WHERE target <> 0;
COMMENT ON TABLE datahub.syncs IS 'internal: see datahub.sync_status';
COMMENT ON SEQUENCE datahub.syncs_id_seq IS 'internal: numbers the syncs';

CREATE TABLE datahub.sync_settings (
    sync_id integer,
    key text COLLATE "C",
    value text NOT NULL,
    PRIMARY KEY (sync_id, key)
);
COMMENT ON TABLE datahub.sync_settings IS 'internal: see datahub.sync_properties';

CREATE TABLE datahub.positions (
    sync_id integer,
    shard integer,
    next_sequence bigint NOT NULL, -- the next record to read
    next_batch_index integer NOT NULL DEFAULT 0,
    last_time bigint, -- system time of the record before it, if the sync read that
    finished boolean NOT NULL DEFAULT false, -- closed, and read to its end
    floats_until timestamptz, -- until then, if nothing is read yet, it means whatever is oldest
    records bigint NOT NULL DEFAULT 0,
    rejected bigint NOT NULL DEFAULT 0,
    lost bigint NOT NULL DEFAULT 0,
    last_applied_at timestamptz,
    -- The rest is as of checked_at.
    end_sequence bigint, -- one past the newest
    unread_time bigint, -- system time of the oldest unread record, or a bound below it
    lifecycle_days integer,
    checked_at timestamptz,
    PRIMARY KEY (sync_id, shard)
) WITH (fillfactor = 30);
COMMENT ON TABLE datahub.positions IS 'internal: see datahub.shard_status';

CREATE TABLE datahub.skips (
    sync_id integer,
    shard integer,
    sequence bigint,
    batch_index integer,
    PRIMARY KEY (sync_id, shard, sequence, batch_index)
);
COMMENT ON TABLE datahub.skips IS 'internal: records named by datahub.skip_record and not yet reached';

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
    PRIMARY KEY (sync_id, id, ends_pair)
);
COMMENT ON TABLE datahub.rejected_records IS 'internal: see datahub.dead_letters';
COMMENT ON SEQUENCE datahub.rejected_records_id_seq IS 'internal: orders the dead letters';

SELECT pg_catalog.pg_extension_config_dump('datahub.table_properties', '');
SELECT pg_catalog.pg_extension_config_dump('datahub.syncs', '');
SELECT pg_catalog.pg_extension_config_dump('datahub.syncs_id_seq', '');
SELECT pg_catalog.pg_extension_config_dump('datahub.sync_settings', '');
SELECT pg_catalog.pg_extension_config_dump('datahub.positions', '');
SELECT pg_catalog.pg_extension_config_dump('datahub.skips', '');
SELECT pg_catalog.pg_extension_config_dump('datahub.rejected_records', '');
SELECT pg_catalog.pg_extension_config_dump('datahub.rejected_records_id_seq', '');

-- Not dumped: positions are restored before the target's rows and key, so a restored sync must
-- find itself stopped. A sync may have no row here.
CREATE TABLE datahub.sync_states (
    sync_id integer PRIMARY KEY,
    started boolean NOT NULL DEFAULT false,
    warning text,
    last_error text,
    last_error_at timestamptz
);
COMMENT ON TABLE datahub.sync_states IS 'internal: see datahub.sync_status';

-- The syncs that have a target, with the source and owner that they have now, NULL if gone.
CREATE VIEW datahub.resolved_syncs AS
SELECT s.id,
       COALESCE(
           (SELECT c.oid FROM pg_catalog.pg_class c WHERE c.oid = s.source AND c.relkind = 'f'),
           (SELECT c.oid
            FROM pg_catalog.pg_class c JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace
            WHERE n.nspname = s.source_schema AND c.relname = s.source_name AND c.relkind = 'f'
              -- Its columns' types can run code as the sync's owner, so not just anyone's will do.
              AND (c.relowner = s.source_owner OR pg_catalog.pg_has_role(c.relowner, s.owner, 'USAGE')))
       ) AS source,
       s.target::pg_catalog.oid AS target,
       (SELECT r.oid FROM pg_catalog.pg_roles r WHERE r.oid = s.owner) AS owner
FROM datahub.syncs s
WHERE EXISTS (SELECT FROM pg_catalog.pg_class c WHERE c.oid = s.target);
COMMENT ON VIEW datahub.resolved_syncs IS 'internal: what the references of each sync point to now';

-- Every property in force for each sync, defaults aside.
CREATE VIEW datahub.resolved_properties AS
SELECT p.sync_id, p.key, p.value, 'sync' AS set_on
FROM datahub.sync_settings p
UNION ALL
SELECT s.id, pg_catalog.substr(t.key, 9), t.value, 'table'
FROM datahub.syncs s JOIN datahub.table_properties t ON t.relation = s.target
WHERE t.relation <> 0 AND pg_catalog.starts_with(t.key, 'datahub_')
  AND NOT EXISTS (SELECT FROM datahub.sync_settings p
                  WHERE p.sync_id = s.id AND p.key = pg_catalog.substr(t.key, 9));
COMMENT ON VIEW datahub.resolved_properties IS 'internal: see datahub.sync_properties';

-- Only a superuser has the privileges of role 0, and so sees a sync whose owner is gone.
CREATE VIEW datahub.own_syncs AS
SELECT * FROM datahub.resolved_syncs s WHERE pg_catalog.pg_has_role(COALESCE(s.owner, 0), 'USAGE');
COMMENT ON VIEW datahub.own_syncs IS 'internal: the syncs that the current role may manage';

-- What goes when a sync, a target or a source is dropped.

CREATE FUNCTION datahub.forget_syncs(ids integer[]) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp
AS $$
    DELETE FROM datahub.syncs WHERE id = ANY (ids);
    DELETE FROM datahub.sync_settings WHERE sync_id = ANY (ids);
    DELETE FROM datahub.positions WHERE sync_id = ANY (ids);
    DELETE FROM datahub.skips WHERE sync_id = ANY (ids);
    DELETE FROM datahub.rejected_records WHERE sync_id = ANY (ids);
    DELETE FROM datahub.sync_states WHERE sync_id = ANY (ids);
$$;
REVOKE ALL ON FUNCTION datahub.forget_syncs FROM PUBLIC;
COMMENT ON FUNCTION datahub.forget_syncs IS 'internal: deletes all that is stored for some syncs';

CREATE FUNCTION datahub.forget_dropped_tables() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    tables oid[] := ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects()
                          WHERE object_type IN ('table', 'foreign table'));
BEGIN
    IF tables = '{}' THEN
        RETURN;
    END IF;
    DELETE FROM datahub.table_properties WHERE relation = ANY (tables) AND relation <> 0;
    PERFORM datahub.forget_syncs(array_agg(id)) FROM datahub.syncs WHERE target = ANY (tables)
    HAVING count(*) > 0;
    UPDATE datahub.syncs s
    SET source = 0::oid, source_schema = d.schema_name, source_name = d.object_name
    FROM pg_event_trigger_dropped_objects() d
    WHERE d.object_type = 'foreign table' AND d.objid = s.source;
END
$$;
REVOKE ALL ON FUNCTION datahub.forget_dropped_tables FROM PUBLIC;
COMMENT ON FUNCTION datahub.forget_dropped_tables IS
    'internal: drops the properties and syncs of dropped tables';

CREATE EVENT TRIGGER datahub_fdw_drop ON sql_drop EXECUTE FUNCTION datahub.forget_dropped_tables();
ALTER EVENT TRIGGER datahub_fdw_drop ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER datahub_fdw_drop IS 'drops the properties and syncs of dropped tables';

-- In pg_catalog, so that it resolves under any search path, as it does in Hologres.
CREATE PROCEDURE pg_catalog.set_table_property(table_name regclass, key text, value text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_set_table_property';
COMMENT ON PROCEDURE pg_catalog.set_table_property IS
    'sets a property of a table, or unsets it if the value is NULL';

CREATE FUNCTION datahub.set_table_property(table_name regclass, key text, value text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_set_table_property';
COMMENT ON FUNCTION datahub.set_table_property IS 'set_table_property as a function';

CREATE PROCEDURE datahub.set_sync_property(source regclass, target regclass, key text, value text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_set_sync_property';
COMMENT ON PROCEDURE datahub.set_sync_property IS
    'sets a property of one sync, or unsets it if the value is NULL';

CREATE VIEW hologres.hg_table_properties AS
SELECT n.nspname AS table_namespace, c.relname AS table_name,
       p.key COLLATE pg_catalog."default" AS property_key, p.value AS property_value
FROM datahub.table_properties p
JOIN pg_catalog.pg_class c ON c.oid = p.relation
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace;
GRANT SELECT ON hologres.hg_table_properties TO PUBLIC;
COMMENT ON VIEW hologres.hg_table_properties IS 'the properties set by set_table_property';

CREATE VIEW datahub.sync_properties WITH (security_barrier) AS
SELECT s.source::regclass, s.target::regclass, p.key COLLATE pg_catalog."default", p.value, p.set_on
FROM datahub.own_syncs s JOIN datahub.resolved_properties p ON p.sync_id = s.id;
GRANT SELECT ON datahub.sync_properties TO PUBLIC;
COMMENT ON VIEW datahub.sync_properties IS
    'the properties in force for each of your syncs, other than defaults';

-- No SET clause and no SECURITY DEFINER: with either, it could not commit.
CREATE PROCEDURE datahub.sync(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_sync';
COMMENT ON PROCEDURE datahub.sync IS
    'applies to the target every record published before the call, exactly once';

CREATE PROCEDURE datahub.reset_sync(source regclass, target regclass, start_at text DEFAULT 'oldest')
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_reset_sync';
COMMENT ON PROCEDURE datahub.reset_sync(regclass, regclass, text) IS
    'moves a stopped sync to ''oldest'', ''latest'' or a time';

CREATE PROCEDURE datahub.reset_sync(source regclass, target regclass, start_at timestamptz)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_reset_sync_to_time';
COMMENT ON PROCEDURE datahub.reset_sync(regclass, regclass, timestamptz) IS
    'moves a stopped sync to a time';

CREATE PROCEDURE datahub.drop_sync(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_drop_sync';
COMMENT ON PROCEDURE datahub.drop_sync IS
    'drops a sync with its positions and dead letters; a NULL source means those that are gone';

CREATE PROCEDURE datahub.set_sync_owner(source regclass, target regclass, new_owner regrole)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_set_sync_owner';
COMMENT ON PROCEDURE datahub.set_sync_owner IS 'hands a sync to a role that you are a member of';

CREATE PROCEDURE datahub.create_target(
    source regclass, target text, primary_key text[] DEFAULT NULL, sync_mode text DEFAULT 'none')
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_create_target';
COMMENT ON PROCEDURE datahub.create_target IS 'creates a table that fits a source';

CREATE FUNCTION datahub.require_same_identity(same boolean) RETURNS boolean
    LANGUAGE plpgsql IMMUTABLE SET search_path = pg_catalog, pg_temp
AS $$
BEGIN
    IF NOT same THEN
        RAISE generated_always USING
            MESSAGE = 'cannot update a column that is GENERATED ALWAYS AS IDENTITY',
            HINT = 'Use ALTER TABLE ... ALTER COLUMN ... SET GENERATED BY DEFAULT.';
    END IF;
    RETURN true;
END
$$;
COMMENT ON FUNCTION datahub.require_same_identity IS
    'internal: keeps a sync from leaving an old identity value in an updated row';

CREATE VIEW datahub.dead_letters WITH (security_barrier) AS
SELECT s.source::regclass, s.target::regclass, r.shard, r.sequence, r.batch_index,
       timestamptz 'epoch' + (r.system_time / 1000) * interval '1 second'
                           + (r.system_time % 1000) * interval '1 millisecond' AS system_time,
       r.record, r.raw, r.sqlstate, r.message, r.failed_at
FROM datahub.own_syncs s JOIN datahub.rejected_records r ON r.sync_id = s.id;
GRANT SELECT ON datahub.dead_letters TO PUBLIC;
COMMENT ON VIEW datahub.dead_letters IS 'the records that your syncs have set aside';

CREATE PROCEDURE datahub.skip_record(
    source regclass, target regclass, shard integer, sequence bigint, batch_index integer DEFAULT 0)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_skip_record';
COMMENT ON PROCEDURE datahub.skip_record IS
    'sends one record, or its pair, to the dead letters when the sync reaches it';

CREATE PROCEDURE datahub.retry_dead_letters(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_retry_dead_letters';
COMMENT ON PROCEDURE datahub.retry_dead_letters IS
    'applies a sync''s dead letters now, even over newer rows, and keeps those that fail again';

CREATE PROCEDURE datahub.purge_dead_letters(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_purge_dead_letters';
COMMENT ON PROCEDURE datahub.purge_dead_letters IS
    'deletes a sync''s dead letters; a NULL source means those that are gone';

-- Called only where Citus is installed; see citus.hpp. Every distributed commit is in doubt for a
-- moment, so this watches just those that were at its first look, and gives them a second.
CREATE FUNCTION datahub.await_citus_commits(target oid) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    prepared text[];
    unreachable text;
    in_doubt text[];
BEGIN
    IF NOT EXISTS (SELECT FROM pg_dist_partition WHERE logicalrelid = target) THEN
        RETURN;
    END IF;
    FOR look IN 1..20 LOOP
        SELECT string_to_array(string_agg(result, ' ') FILTER (WHERE success), ' '),
               min(result) FILTER (WHERE NOT success)
        INTO prepared, unreachable
        FROM run_command_on_all_nodes(
            'SELECT pg_catalog.string_agg(gid, '' '') FROM pg_catalog.pg_prepared_xacts');
        IF unreachable IS NOT NULL THEN
            RAISE connection_failure USING
                MESSAGE = 'could not ask a Citus node for its prepared transactions',
                DETAIL = unreachable;
        END IF;
        in_doubt := ARRAY(SELECT gid FROM pg_dist_transaction
                          WHERE gid = ANY (prepared) AND (look = 1 OR gid = ANY (in_doubt)));
        IF in_doubt = '{}' THEN
            RETURN;
        END IF;
        PERFORM pg_sleep(0.05);
    END LOOP;
    RAISE lock_not_available USING
        MESSAGE = format('a Citus node has yet to commit transaction %s', in_doubt[1]),
        DETAIL = 'A delete would miss the rows that it wrote.',
        HINT = 'Citus recovers it within citus.recover_2pc_interval. '
               'To do so now: SELECT recover_prepared_transactions()';
END
$$;
COMMENT ON FUNCTION datahub.await_citus_commits IS
    'internal: fails while a Citus node holds back rows that have been committed';

CREATE PROCEDURE datahub.start_sync(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_start_sync';
COMMENT ON PROCEDURE datahub.start_sync IS
    'follows the topic in the background, from commit on and across restarts';

CREATE PROCEDURE datahub.stop_sync(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_stop_sync';
COMMENT ON PROCEDURE datahub.stop_sync IS
    'stops following the topic, and keeps the positions';

-- The status views. What changes while a sync is idle comes from shared memory, so that an idle
-- sync writes nothing; the rest is as the last batch stored it.

CREATE FUNCTION datahub.worker_reports(sync_id integer, owner oid, workers integer, started boolean)
    RETURNS TABLE (share integer, state text, reason text, pid integer, checked_at timestamptz,
                   failed_at timestamptz, next_retry_at timestamptz)
    LANGUAGE c STRICT ROWS 1 AS 'MODULE_PATHNAME', 'datahub_worker_reports';
COMMENT ON FUNCTION datahub.worker_reports IS 'internal: see datahub.sync_status';

-- The barrier also keeps the planner from looking up the source and owner once for each mention.
CREATE VIEW datahub.monitored_syncs WITH (security_barrier) AS
SELECT s.id, s.source, s.target, s.owner,
       format('%I.%I', d.source_schema, d.source_name) AS source_name,
       COALESCE(t.started, false) AS started, t.warning, t.last_error, t.last_error_at,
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
COMMENT ON VIEW datahub.monitored_syncs IS 'internal: the syncs whose status the current role sees';

CREATE VIEW datahub.monitored_shares AS
SELECT s.*, r.share, r.pid, r.checked_at, r.next_retry_at,
       CASE WHEN s.source IS NULL THEN 'blocked'
            WHEN r.state <> 'starting' THEN r.state
            WHEN s.last_error IS NULL THEN 'running'
            ELSE 'retrying'
       END AS state,
       CASE WHEN s.source IS NULL THEN
                format(E'the source %s no longer exists\nHINT:  Create a foreign table of that '
                       'name, as its former owner or the sync''s, '
                       'or CALL datahub.drop_sync(NULL, %L).',
                       s.source_name, s.target::regclass)
            ELSE COALESCE(r.reason, s.last_error)
       END AS error,
       COALESCE(r.failed_at, s.last_error_at) AS error_at
FROM datahub.monitored_syncs s,
     datahub.worker_reports(s.id, COALESCE(s.owner, 0), s.workers, s.started) r;
COMMENT ON VIEW datahub.monitored_shares IS 'internal: a row for each worker of a monitored sync';

-- A row for each shard, and one with no shard for a share that has none.
CREATE VIEW datahub.monitored_shards AS
SELECT s.id, s.source, s.target, s.owner, s.source_name, s.started, s.sync_mode, s.upsert_mode,
       s.warning, s.state, s.error, s.error_at, s.next_retry_at, s.pid,
       p.shard, p.finished, p.records, p.rejected, p.lost, p.last_applied_at,
       p.next_sequence, p.next_batch_index, p.last_time, p.end_sequence,
       known.checked_at, known.lag_records,
       CASE WHEN known.lag_records = 0 THEN interval '0'
            WHEN known.checked_at <= known.unread_at THEN interval '0'
            ELSE known.checked_at - known.unread_at
       END AS lag,
       CASE WHEN known.lag_records > 0
            THEN known.unread_at + p.lifecycle_days * interval '24 hours'
       END AS expires_at
FROM datahub.monitored_shares s
LEFT JOIN datahub.positions p ON p.sync_id = s.id AND p.shard % s.workers = s.share
CROSS JOIN LATERAL (
    SELECT CASE WHEN p.shard IS NOT NULL THEN GREATEST(p.checked_at, s.checked_at) END,
           CASE WHEN p.finished OR p.end_sequence < p.next_sequence THEN 0
                ELSE p.end_sequence - p.next_sequence
           END,
           to_timestamp(p.unread_time / 1000.0)) AS known (checked_at, lag_records, unread_at);
COMMENT ON VIEW datahub.monitored_shards IS 'internal: see datahub.shard_status';

CREATE VIEW datahub.shard_status WITH (security_barrier) AS
SELECT s.source::regclass, s.target::regclass, s.shard,
       CASE WHEN s.finished THEN 'finished' ELSE s.state END AS state,
       CASE WHEN s.last_time IS NOT NULL
            THEN s.next_sequence - (s.next_batch_index = 0)::integer
       END AS sequence,
       to_timestamp(s.last_time / 1000.0) AS system_time,
       NULLIF(s.end_sequence, 0) - 1 AS latest_sequence,
       s.lag_records, s.lag,
       CASE WHEN NOT s.finished THEN s.pid END AS pid,
       s.checked_at, s.expires_at, s.records, s.rejected, s.lost
FROM datahub.monitored_shards s
WHERE s.shard IS NOT NULL;
COMMENT ON VIEW datahub.shard_status IS 'the position and lag of each sync in each shard';
GRANT SELECT ON datahub.shard_status TO PUBLIC;

-- The worst of its workers speaks for a sync, and its lag is unknown if that of any shard is.
CREATE VIEW datahub.sync_status WITH (security_barrier) AS
SELECT source::regclass, target::regclass, owner::regrole,
       (array_agg(state ORDER BY rank))[1] AS state,
       sync_mode COLLATE "default" AS sync_mode, upsert_mode COLLATE "default" AS upsert_mode,
       COALESCE(sum(records), 0)::bigint AS records,
       COALESCE(sum(rejected), 0)::bigint AS rejected,
       COALESCE(sum(lost), 0)::bigint AS lost,
       CASE WHEN count(lag_records) = count(shard) THEN sum(lag_records)::bigint END AS lag_records,
       CASE WHEN count(lag) = count(shard) THEN max(lag) END AS lag,
       COALESCE(min(checked_at) FILTER (WHERE NOT finished), max(checked_at)) AS checked_at,
       min(expires_at) AS expires_at,
       max(last_applied_at) AS last_applied_at,
       NULLIF(concat_ws(E'\n', warning, CASE WHEN started AND pg_is_in_recovery() THEN
           'this server is a standby: the sync runs on the primary, and here after promotion' END),
           '') AS warning,
       (array_agg(error ORDER BY rank))[1] AS last_error,
       (array_agg(error_at ORDER BY rank))[1] AS last_error_at,
       min(next_retry_at) AS next_retry_at,
       started
FROM datahub.monitored_shards,
     LATERAL (SELECT CASE state WHEN 'blocked' THEN 1 WHEN 'retrying' THEN 2 ELSE 3 END) r (rank)
GROUP BY id, source, target, owner, started, sync_mode, upsert_mode, warning;
COMMENT ON VIEW datahub.sync_status IS 'the state, lag and last error of each sync';
GRANT SELECT ON datahub.sync_status TO PUBLIC;

CREATE FUNCTION datahub.check(source regclass, target regclass DEFAULT NULL)
    RETURNS TABLE (step text, ok boolean, detail text, hint text)
    LANGUAGE c ROWS 15 AS 'MODULE_PATHNAME', 'datahub_check';
COMMENT ON FUNCTION datahub.check IS
    'tries each step from name lookup to a sync''s set-up; changes nothing and shows no secret';
