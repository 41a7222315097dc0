-- What goes when a sync, a target or a source is dropped.

-- It covers every table of the extension that has a column sync_id, so a new one needs no code here.
CREATE FUNCTION datahub.forget_syncs(ids integer[]) RETURNS void
    LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    bookkeeping regclass;
BEGIN
    DELETE FROM datahub.syncs WHERE id = ANY (ids);
    FOR bookkeeping IN
        SELECT c.oid
        FROM pg_extension e
        JOIN pg_depend d ON (d.refclassid, d.refobjid, d.deptype) = (e.tableoid, e.oid, 'e')
        JOIN pg_class c ON (c.tableoid, c.oid) = (d.classid, d.objid)
        JOIN pg_attribute a ON a.attrelid = c.oid
        WHERE e.extname = 'datahub_fdw' AND c.relkind = 'r' AND a.attname = 'sync_id'
        ORDER BY c.oid
    LOOP
        EXECUTE format('DELETE FROM %s WHERE sync_id = ANY ($1)', bookkeeping) USING ids;
    END LOOP;
END
$$;
REVOKE ALL ON FUNCTION datahub.forget_syncs FROM PUBLIC;
COMMENT ON FUNCTION datahub.forget_syncs IS 'internal: deletes all that is stored for some syncs';

CREATE FUNCTION datahub.forget_dropped_tables() RETURNS event_trigger
    LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp
AS $$
DECLARE
    tables oid[] := ARRAY(SELECT objid FROM pg_event_trigger_dropped_objects()
                          WHERE object_type IN ('table', 'foreign table'));
    running record;
BEGIN
    IF tables = '{}' THEN
        RETURN;
    END IF;

    -- After two tables are swapped by renaming, the sync still feeds the old one.
    FOR running IN
        SELECT s.source_schema, s.source_name, d.object_identity AS target
        FROM datahub.syncs s
        JOIN datahub.sync_states t ON t.sync_id = s.id AND t.started
        JOIN pg_event_trigger_dropped_objects() d ON d.object_type = 'table' AND d.objid = s.target
        ORDER BY s.id
    LOOP
        RAISE WARNING USING
            MESSAGE = format('dropping %s also drops the started sync from %I.%I',
                             running.target, running.source_schema, running.source_name),
            DETAIL = 'Its positions and dead letters are deleted, and no other table takes its place.',
            HINT = 'To replace a target, call datahub.move_sync before dropping the old table. '
                   'If the transaction is still open, ROLLBACK brings the sync back.';
    END LOOP;

    DELETE FROM datahub.table_properties WHERE relation = ANY (tables) AND relation <> 0;
    DELETE FROM datahub.imported_fields WHERE source = ANY (tables);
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
