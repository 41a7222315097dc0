-- What goes when a sync, a target or a source is dropped.

CREATE FUNCTION datahub.forget_syncs(ids integer[]) RETURNS void
    LANGUAGE sql SET search_path = pg_catalog, pg_temp
AS $$
    DELETE FROM datahub.syncs WHERE id = ANY (ids);
    DELETE FROM datahub.sync_settings WHERE sync_id = ANY (ids);
    DELETE FROM datahub.positions WHERE sync_id = ANY (ids);
    DELETE FROM datahub.skips WHERE sync_id = ANY (ids);
    DELETE FROM datahub.rejected_records WHERE sync_id = ANY (ids);
    DELETE FROM datahub.sync_states WHERE sync_id = ANY (ids);
$$;
REVOKE ALL ON FUNCTION datahub.forget_syncs FROM PUBLIC;
COMMENT ON FUNCTION datahub.forget_syncs IS 'internal: deletes all that is stored for some syncs';

CREATE FUNCTION datahub.forget_dropped_tables() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    tables oid[] := ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects()
                          WHERE object_type IN ('table', 'foreign table'));
BEGIN
    IF tables = '{}' THEN
        RETURN;
    END IF;
    DELETE FROM datahub.table_properties WHERE relation = ANY (tables) AND relation <> 0;
    PERFORM datahub.forget_syncs(array_agg(id)) FROM datahub.syncs WHERE target = ANY (tables)
    HAVING count(*) > 0;
    UPDATE datahub.syncs s
    SET source = 0::oid, source_schema = d.schema_name, source_name = d.object_name
    FROM pg_event_trigger_dropped_objects() d
    WHERE d.object_type = 'foreign table' AND d.objid = s.source;
END
$$;
REVOKE ALL ON FUNCTION datahub.forget_dropped_tables FROM PUBLIC;
COMMENT ON FUNCTION datahub.forget_dropped_tables IS
    'internal: drops the properties and syncs of dropped tables';

CREATE EVENT TRIGGER datahub_fdw_drop ON sql_drop EXECUTE FUNCTION datahub.forget_dropped_tables();
ALTER EVENT TRIGGER datahub_fdw_drop ENABLE ALWAYS;
COMMENT ON EVENT TRIGGER datahub_fdw_drop IS 'drops the properties and syncs of dropped tables';
