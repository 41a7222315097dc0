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
