-- All that the catalogs say of the extension's objects, as (object, aspect, value), with no OIDs.
WITH extension AS (SELECT * FROM pg_extension WHERE extname = 'datahub_fdw'),
members AS (
    SELECT classid, objid, pg_describe_object(classid, objid, 0) AS name
    FROM pg_depend WHERE deptype = 'e' AND refobjid = (SELECT oid FROM extension)),
aspects (classid, objid, aspect, value) AS (
    SELECT classid, objid, 'member', '' FROM members
    UNION ALL
    SELECT classoid, objoid, 'comment', description FROM pg_description WHERE objsubid = 0
    UNION ALL
    SELECT classoid, objoid, 'initial privileges', initprivs::text FROM pg_init_privs
    UNION ALL
    SELECT tableoid, oid, 'privileges', nspacl::text FROM pg_namespace
    UNION ALL
    SELECT tableoid, oid, 'relation',
           (relkind, relpersistence, relreplident, relrowsecurity, reloptions, relacl)::text
    FROM pg_class
    UNION ALL
    SELECT 'pg_class'::regclass, attrelid,
           'column ' || row_number() OVER (PARTITION BY attrelid ORDER BY attnum),
           (attname, format_type(atttypid, atttypmod), attcollation::regcollation, attnotnull,
            attidentity, attgenerated, attstorage, attacl, pg_get_expr(adbin, adrelid),
            col_description(attrelid, attnum))::text
    FROM pg_attribute LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attnum > 0 AND NOT attisdropped AND attrelid IN (SELECT objid FROM members)
    UNION ALL
    SELECT 'pg_class'::regclass, indrelid, 'index', (pg_get_indexdef(indexrelid), indisreplident)::text
    FROM pg_index
    UNION ALL
    SELECT 'pg_class'::regclass, conrelid, 'constraint ' || conname, pg_get_constraintdef(oid)
    FROM pg_constraint
    UNION ALL
    SELECT 'pg_class'::regclass, tgrelid, 'trigger', (pg_get_triggerdef(oid), tgenabled)::text
    FROM pg_trigger WHERE NOT tgisinternal
    UNION ALL
    SELECT tableoid, oid, 'query', pg_get_viewdef(oid) FROM pg_class
    WHERE relkind = 'v' AND oid IN (SELECT objid FROM members)
    UNION ALL
    SELECT 'pg_class'::regclass, seqrelid, 'sequence', (to_jsonb(s) - 'seqrelid')::text
    FROM pg_sequence s
    UNION ALL
    SELECT 'pg_class'::regclass, relation, 'dumped where', condition
    FROM extension, unnest(extconfig, extcondition) AS dumped (relation, condition)
    UNION ALL
    SELECT tableoid, oid, 'function', (pg_get_functiondef(oid), proacl)::text FROM pg_proc
    WHERE oid IN (SELECT objid FROM members)
    UNION ALL
    SELECT tableoid, oid, 'type', (typtype, typlen, typbyval, typalign, typinput, typoutput,
                                   typreceive, typsend, typacl)::text
    FROM pg_type
    UNION ALL
    SELECT tableoid, oid, 'cast', (castfunc::regprocedure, castcontext, castmethod)::text FROM pg_cast
    UNION ALL
    SELECT tableoid, oid, 'event trigger', (evtevent, evtfoid::regproc, evtenabled, evttags)::text
    FROM pg_event_trigger
    UNION ALL
    SELECT tableoid, oid, 'wrapper',
           (fdwhandler::regproc, fdwvalidator::regproc, fdwoptions, fdwacl)::text
    FROM pg_foreign_data_wrapper)
SELECT name, aspect, value FROM members JOIN aspects USING (classid, objid)
