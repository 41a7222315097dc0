CREATE PROCEDURE datahub.start_sync(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_start_sync';
COMMENT ON PROCEDURE datahub.start_sync IS
    'follows the topic in the background, from commit on and across restarts';

CREATE PROCEDURE datahub.stop_sync(source regclass, target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_stop_sync';
COMMENT ON PROCEDURE datahub.stop_sync IS
    'stops following the topic, and keeps the positions';
