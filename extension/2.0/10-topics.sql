-- The wrapper, and what acts on DataHub without a sync.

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

CREATE FUNCTION datahub.create_subscription(source regclass,
                                            comment text DEFAULT 'created by datahub_fdw')
    RETURNS text LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_create_subscription';
COMMENT ON FUNCTION datahub.create_subscription IS
    'creates a subscription to a foreign table''s topic, and returns its id';

CREATE FUNCTION datahub.subscriptions(source regclass)
    RETURNS TABLE (id text, comment text, state text, created_at timestamptz)
    LANGUAGE c ROWS 10 AS 'MODULE_PATHNAME', 'datahub_subscriptions';
COMMENT ON FUNCTION datahub.subscriptions IS 'the subscriptions to a foreign table''s topic';

CREATE PROCEDURE datahub.drop_subscription(source regclass, id text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_drop_subscription';
COMMENT ON PROCEDURE datahub.drop_subscription IS 'deletes a subscription and its offsets';

CREATE FUNCTION datahub.latest_positions(source regclass) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_latest_positions';
COMMENT ON FUNCTION datahub.latest_positions IS
    'the sequence that the next record will have in each shard';

CREATE FUNCTION datahub.changes(sync_mode text, message bytea)
    RETURNS TABLE (operation text, source_database text, source_table text,
                   event_time timestamptz, before jsonb, after jsonb)
    LANGUAGE c STABLE STRICT PARALLEL SAFE ROWS 1
    AS 'MODULE_PATHNAME', 'datahub_changes_of_bytes';
COMMENT ON FUNCTION datahub.changes(text, bytea) IS
    'lists the changes in a JSON message from a BLOB topic';

CREATE FUNCTION datahub.changes(sync_mode text, message text)
    RETURNS TABLE (operation text, source_database text, source_table text,
                   event_time timestamptz, before jsonb, after jsonb)
    LANGUAGE c STABLE STRICT PARALLEL SAFE ROWS 1
    AS 'MODULE_PATHNAME', 'datahub_changes_of_text';
COMMENT ON FUNCTION datahub.changes(text, text) IS
    'lists the changes in a JSON message from a STRING field';

CREATE FUNCTION datahub.check(source regclass, target regclass DEFAULT NULL)
    RETURNS TABLE (step text, ok boolean, detail text, hint text)
    LANGUAGE c ROWS 15 AS 'MODULE_PATHNAME', 'datahub_check';
COMMENT ON FUNCTION datahub.check IS
    'tries each step from name lookup to a sync''s set-up; changes nothing and shows no secret';
