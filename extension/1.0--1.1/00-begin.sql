\echo Use "ALTER EXTENSION datahub_fdw UPDATE" to load this file. \quit

-- Holds until the script ends, so that no name below can resolve to a user's object.
SET LOCAL search_path = pg_catalog, pg_temp;

-- Otherwise the first function below would fail, with no word of the cause.
DO $$
BEGIN
    IF datahub.version() = '1.0' THEN
        RAISE EXCEPTION 'version 1.0 of the datahub_fdw library is still loaded'
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Restart the server, and run ALTER EXTENSION datahub_fdw UPDATE again.';
    END IF;
END $$;
