CREATE FUNCTION datahub.check(source regclass, target regclass DEFAULT NULL)
    RETURNS TABLE (step text, ok boolean, detail text, hint text)
    LANGUAGE c ROWS 15 AS 'MODULE_PATHNAME', 'datahub_check';
COMMENT ON FUNCTION datahub.check IS
    'tries each step from name lookup to a sync''s set-up; changes nothing and shows no secret';
