-- References to tables and roles that survive a restore in which some of them are missing.
-- A regclass or regrole that does not resolve would fail the whole COPY, and every position with
-- it. These types print as names too, but read an unknown name as 0.

CREATE TYPE datahub.table_ref;

CREATE FUNCTION datahub.table_ref_in(cstring) RETURNS datahub.table_ref
    AS 'MODULE_PATHNAME', 'datahub_table_ref_in' LANGUAGE c STRICT STABLE PARALLEL SAFE;
COMMENT ON FUNCTION datahub.table_ref_in IS 'internal: input function';

CREATE FUNCTION datahub.table_ref_out(datahub.table_ref) RETURNS cstring
    AS 'regclassout' LANGUAGE internal STRICT STABLE PARALLEL SAFE;
COMMENT ON FUNCTION datahub.table_ref_out IS 'internal: output function';

CREATE TYPE datahub.table_ref (
    INPUT = datahub.table_ref_in, OUTPUT = datahub.table_ref_out, LIKE = pg_catalog.oid);
COMMENT ON TYPE datahub.table_ref IS 'internal: like regclass, but an unknown name reads as 0';

CREATE CAST (datahub.table_ref AS pg_catalog.oid) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (datahub.table_ref AS pg_catalog.oid) IS 'internal: the table''s OID';
CREATE CAST (pg_catalog.oid AS datahub.table_ref) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON CAST (pg_catalog.oid AS datahub.table_ref) IS 'internal: a reference to the table';

-- A mirror table lists its targets as table_ref, so that it can be restored without one of them.
CREATE CAST (datahub.table_ref AS pg_catalog.regclass) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (datahub.table_ref AS pg_catalog.regclass) IS 'lets a mirror''s target stand for a table';

CREATE TYPE datahub.role_ref;

CREATE FUNCTION datahub.role_ref_in(cstring) RETURNS datahub.role_ref
    AS 'MODULE_PATHNAME', 'datahub_role_ref_in' LANGUAGE c STRICT STABLE PARALLEL SAFE;
COMMENT ON FUNCTION datahub.role_ref_in IS 'internal: input function';

CREATE FUNCTION datahub.role_ref_out(datahub.role_ref) RETURNS cstring
    AS 'regroleout' LANGUAGE internal STRICT STABLE PARALLEL SAFE;
COMMENT ON FUNCTION datahub.role_ref_out IS 'internal: output function';

CREATE TYPE datahub.role_ref (
    INPUT = datahub.role_ref_in, OUTPUT = datahub.role_ref_out, LIKE = pg_catalog.oid);
COMMENT ON TYPE datahub.role_ref IS 'internal: like regrole, but an unknown name reads as 0';

CREATE CAST (datahub.role_ref AS pg_catalog.oid) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (datahub.role_ref AS pg_catalog.oid) IS 'internal: the role''s OID';
CREATE CAST (pg_catalog.oid AS datahub.role_ref) WITHOUT FUNCTION AS ASSIGNMENT;
COMMENT ON CAST (pg_catalog.oid AS datahub.role_ref) IS 'internal: a reference to the role';
