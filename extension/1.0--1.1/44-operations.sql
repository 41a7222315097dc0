-- Replacing a target, cutting over, and exact positions.

CREATE PROCEDURE datahub.move_sync(source regclass, target regclass, new_target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_move_sync';
COMMENT ON PROCEDURE datahub.move_sync IS
    'moves a sync to another table, with its positions, dead letters and properties';

CREATE PROCEDURE datahub.advance_sequences(target regclass)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_advance_sequences';
COMMENT ON PROCEDURE datahub.advance_sequences IS
    'moves the sequences of a table''s columns past the values that it holds';

CREATE FUNCTION datahub.get_positions(source regclass, target regclass) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_get_positions';
COMMENT ON FUNCTION datahub.get_positions IS 'the next sequence that a sync reads in each shard';

CREATE FUNCTION datahub.latest_positions(source regclass) RETURNS jsonb
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_latest_positions';
COMMENT ON FUNCTION datahub.latest_positions IS
    'the sequence that the next record will have in each shard';

CREATE PROCEDURE datahub.set_positions(source regclass, target regclass, positions jsonb)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_set_positions';
COMMENT ON PROCEDURE datahub.set_positions IS 'moves a stopped sync to exact positions';
