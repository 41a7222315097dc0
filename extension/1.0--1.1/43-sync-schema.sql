-- No SET clause and no SECURITY DEFINER: with either, it could not commit.
CREATE PROCEDURE datahub.sync_schema(
    source_schema text, target_schema text, sync_mode text DEFAULT NULL,
    start boolean DEFAULT false, properties jsonb DEFAULT NULL)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_sync_schema';
COMMENT ON PROCEDURE datahub.sync_schema IS
    'runs or starts a sync for each foreign table that has a table of its name in another schema';
