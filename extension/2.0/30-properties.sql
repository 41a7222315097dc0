-- The properties of tables and syncs.

-- In pg_catalog, so that it resolves under any search path, as it does in Hologres.
CREATE PROCEDURE pg_catalog.set_table_property(table_name regclass, key text, value text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_set_table_property';
COMMENT ON PROCEDURE pg_catalog.set_table_property IS
    'sets a property of a table, or unsets it if the value is NULL';

CREATE FUNCTION datahub.set_table_property(table_name regclass, key text, value text) RETURNS void
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_set_table_property';
COMMENT ON FUNCTION datahub.set_table_property IS 'set_table_property as a function';

CREATE PROCEDURE datahub.set_sync_property(source regclass, target regclass, key text, value text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_set_sync_property';
COMMENT ON PROCEDURE datahub.set_sync_property IS
    'sets a property of one sync, or unsets it if the value is NULL';

CREATE VIEW hologres.hg_table_properties AS
SELECT n.nspname AS table_namespace, c.relname AS table_name,
       p.key COLLATE pg_catalog."default" AS property_key, p.value AS property_value
FROM datahub.table_properties p
JOIN pg_catalog.pg_class c ON c.oid = p.relation
JOIN pg_catalog.pg_namespace n ON n.oid = c.relnamespace;
GRANT SELECT ON hologres.hg_table_properties TO PUBLIC;
COMMENT ON VIEW hologres.hg_table_properties IS 'the properties set by set_table_property';

CREATE VIEW datahub.sync_properties WITH (security_barrier) AS
SELECT s.source::regclass, s.target::regclass, p.key COLLATE pg_catalog."default", p.value, p.set_on
FROM datahub.own_syncs s JOIN datahub.resolved_properties p ON p.sync_id = s.id;
GRANT SELECT ON datahub.sync_properties TO PUBLIC;
COMMENT ON VIEW datahub.sync_properties IS
    'the properties in force for each of your syncs, other than defaults';
