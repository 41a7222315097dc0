CREATE FUNCTION datahub.fdw_handler() RETURNS fdw_handler
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'datahub_fdw_handler';
COMMENT ON FUNCTION datahub.fdw_handler IS 'the handler of the foreign-data wrapper datahub_fdw';

CREATE FUNCTION datahub.fdw_validator(options text[], catalog oid) RETURNS void
    LANGUAGE c STRICT AS 'MODULE_PATHNAME', 'datahub_fdw_validator';
COMMENT ON FUNCTION datahub.fdw_validator IS 'checks the options of datahub_fdw';

CREATE FOREIGN DATA WRAPPER datahub_fdw HANDLER datahub.fdw_handler VALIDATOR datahub.fdw_validator;
COMMENT ON FOREIGN DATA WRAPPER datahub_fdw IS 'reads and writes Alibaba Cloud DataHub topics';
