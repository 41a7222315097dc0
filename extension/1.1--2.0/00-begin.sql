\echo Use "ALTER EXTENSION datahub_fdw UPDATE" to load this file. \quit

-- Holds until the script ends, so that no name below can resolve to a user's object.
SET LOCAL search_path = pg_catalog, pg_temp;

-- An older library lacks the new functions, and its workers would misread the new tables.
DO $$
BEGIN
    IF datahub.version() IN ('1.0', '1.1') THEN
        RAISE EXCEPTION 'version % of the datahub_fdw library is still loaded', datahub.version()
            USING ERRCODE = 'object_not_in_prerequisite_state',
                  HINT = 'Restart the server, and run ALTER EXTENSION datahub_fdw UPDATE again.';
    END IF;
END $$;
