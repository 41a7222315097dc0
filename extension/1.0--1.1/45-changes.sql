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
