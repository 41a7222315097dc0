-- Mirrors, and what any sync remembers of the upstream tables in its topic.

CREATE TABLE datahub.source_tables (
    sync_id integer,
    source_database text COLLATE "C",
    source_table text COLLATE "C",
    target datahub.table_ref, -- only in a mirror
    passed_over boolean NOT NULL, -- a mirror left out changes to it, and has not warned of that
    last_change bigint, -- the latest that was applied, in microseconds since 2000
    PRIMARY KEY (sync_id, source_database, source_table)
) WITH (fillfactor = 50);
COMMENT ON TABLE datahub.source_tables IS 'internal: the upstream tables that each sync has met';
SELECT pg_catalog.pg_extension_config_dump('datahub.source_tables', '');

-- A mirror table lists its targets as table_ref, so that it can be restored without one of them.
CREATE CAST (datahub.table_ref AS pg_catalog.regclass) WITHOUT FUNCTION AS IMPLICIT;
COMMENT ON CAST (datahub.table_ref AS pg_catalog.regclass) IS 'lets a mirror''s target stand for a table';

CREATE PROCEDURE datahub.create_mirror(source regclass, mirror text, sync_mode text)
    LANGUAGE c AS 'MODULE_PATHNAME', 'datahub_create_mirror';
COMMENT ON PROCEDURE datahub.create_mirror IS
    'creates a sync that replays a topic with many tables, and the table that lists them';
