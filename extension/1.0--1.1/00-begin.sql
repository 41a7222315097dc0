\echo Use "ALTER EXTENSION datahub_fdw UPDATE" to load this file. \quit

-- Holds until the script ends, so that no name below can resolve to a user's object.
SET LOCAL search_path = pg_catalog, pg_temp;
