-- Running and managing syncs.

-- No SET clause and no SECURITY DEFINER: with either, it could not commit.
CREATE PROCEDURE datahub.sync(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_sync';
COMMENT ON PROCEDURE datahub.sync IS
    'applies to the target every record published before the call, exactly once';

-- No SET clause and no SECURITY DEFINER: with either, it could not commit.
CREATE PROCEDURE datahub.sync_schema(
    source_schema text, target_schema text, sync_mode text DEFAULT NULL,
    start boolean DEFAULT false, properties jsonb DEFAULT NULL)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_sync_schema';
COMMENT ON PROCEDURE datahub.sync_schema IS
    'runs or starts a sync for each foreign table that has a table of its name in another schema';

CREATE PROCEDURE datahub.start_sync(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_start_sync';
COMMENT ON PROCEDURE datahub.start_sync IS
    'follows the topic in the background, from commit on and across restarts';

CREATE PROCEDURE datahub.stop_sync(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_stop_sync';
COMMENT ON PROCEDURE datahub.stop_sync IS
    'stops following the topic, and keeps the positions';

CREATE PROCEDURE datahub.reset_sync(source regclass, target regclass, start_at text DEFAULT 'oldest')
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_reset_sync';
COMMENT ON PROCEDURE datahub.reset_sync(regclass, regclass, text) IS
    'moves a stopped sync to ''oldest'', ''latest'' or a time';

CREATE PROCEDURE datahub.reset_sync(source regclass, target regclass, start_at timestamptz)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_reset_sync_to_time';
COMMENT ON PROCEDURE datahub.reset_sync(regclass, regclass, timestamptz) IS
    'moves a stopped sync to a time';

CREATE FUNCTION datahub.get_positions(source regclass, target regclass) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_get_positions';
COMMENT ON FUNCTION datahub.get_positions IS 'the next sequence that a sync reads in each shard';

CREATE PROCEDURE datahub.set_positions(source regclass, target regclass, positions jsonb)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_set_positions';
COMMENT ON PROCEDURE datahub.set_positions IS 'moves a stopped sync to exact positions';

CREATE PROCEDURE datahub.move_sync(source regclass, target regclass, new_target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_move_sync';
COMMENT ON PROCEDURE datahub.move_sync IS
    'moves a sync to another table, with its positions, dead letters and properties';

CREATE PROCEDURE datahub.drop_sync(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_drop_sync';
COMMENT ON PROCEDURE datahub.drop_sync IS
    'drops a sync with its positions and dead letters; a NULL source means those that are gone';

CREATE PROCEDURE datahub.set_sync_owner(source regclass, target regclass, new_owner regrole)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_set_sync_owner';
COMMENT ON PROCEDURE datahub.set_sync_owner IS 'hands a sync to a role that you are a member of';

CREATE PROCEDURE datahub.clear_warnings(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_clear_warnings';
COMMENT ON PROCEDURE datahub.clear_warnings IS
    'removes a sync''s warnings from sync_status; a NULL source means those that are gone';
