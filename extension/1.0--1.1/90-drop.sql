-- What goes when a sync, a target or a source is dropped.

-- It covers every table of the extension that has a column sync_id, so a new one needs no code here.
CREATE OR REPLACE FUNCTION datahub.forget_syncs(ids integer[]) RETURNS void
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
