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
