-- A topic's subscriptions in DataHub.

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

-- Opening a shard's offset ends the session of whoever had it. So a sync opens each once and keeps
-- the session here, where a later call or a restarted worker finds it.
CREATE TABLE datahub.offset_sessions (
    sync_id integer,
    shard integer,
    session bigint NOT NULL,
    version bigint NOT NULL,
    PRIMARY KEY (sync_id, shard)
);
COMMENT ON TABLE datahub.offset_sessions IS
    'internal: the sessions with which syncs commit offsets to their subscriptions';
SELECT pg_catalog.pg_extension_config_dump('datahub.offset_sessions', '');
