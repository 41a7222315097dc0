-- Runs before each page of the manual, in a fresh database beside a fresh emulator. The extension,
-- the server "hub" with a mapping, and the project "shop" exist already.

CREATE SCHEMA src;

-- A DTS change stream. Replayed, it leaves (1, 'paid', 19.90) and (3, 'new', 120.00).
CREATE FOREIGN TABLE src.orders (
    id bigint, status text, total numeric,
    new_dts_sync_dts_record_id text, new_dts_sync_dts_operation_flag text,
    new_dts_sync_dts_instance_id text, new_dts_sync_dts_db_name text,
    new_dts_sync_dts_table_name text, new_dts_sync_dts_utc_timestamp text,
    new_dts_sync_dts_before_flag text, new_dts_sync_dts_after_flag text
) SERVER hub OPTIONS (shard_key 'id');
CALL datahub.create_topic('src.orders', shards => 2);
INSERT INTO src.orders
SELECT id, status, total, n, operation, 'mysql', 'shop', 'orders', 1700000000 + n, before, after
FROM (VALUES (1, 1, 'new', 19.90, 'I', 'N', 'Y'),
             (2, 2, 'new', 5.00, 'I', 'N', 'Y'),
             (3, 3, 'new', 120.00, 'I', 'N', 'Y'),
             (4, 1, 'new', 19.90, 'U', 'Y', 'N'),
             (4, 1, 'paid', 19.90, 'U', 'N', 'Y'),
             (5, 2, 'new', 5.00, 'D', 'Y', 'N'))
    AS change (n, id, status, total, operation, before, after);

-- A second one, of the orders' lines. It leaves (10, 1, 'tea') and (30, 3, 'teapot').
CREATE FOREIGN TABLE src.items (
    id bigint, order_id bigint, product text, new_dts_sync_dts_operation_flag text,
    new_dts_sync_dts_before_flag text, new_dts_sync_dts_after_flag text
) SERVER hub;
CALL datahub.create_topic('src.items');
INSERT INTO src.items VALUES
    (10, 1, 'tea', 'I', 'N', 'Y'),
    (20, 2, 'cup', 'I', 'N', 'Y'),
    (30, 3, 'teapot', 'I', 'N', 'Y'),
    (20, 2, 'cup', 'D', 'Y', 'N');

-- A topic of plain records.
CREATE FOREIGN TABLE src.events (id bigint, kind text, payload text, happened_at timestamptz)
    SERVER hub;
CALL datahub.create_topic('src.events');
INSERT INTO src.events VALUES
    (1, 'view', '{"page": "/"}', '2026-01-01 10:00+00'),
    (2, 'click', '{"page": "/cart"}', '2026-01-01 10:01+00'),
    (3, 'view', '{"page": "/pay"}', '2026-01-01 10:02+00');

-- Canal's messages for a whole database.
CREATE FOREIGN TABLE src.binlog (message text) SERVER hub;
CALL datahub.create_topic('src.binlog');
INSERT INTO src.binlog
SELECT format('{"database": "shop", "table": "%s", "type": "%s", "es": 1718000000000, '
              '"pkNames": ["id"], "mysqlType": %s, "data": %s}', name, type, types, data)
FROM (VALUES ('customers', 'INSERT', '{"id": "bigint", "name": "varchar(50)"}',
              '[{"id": "1", "name": "Li Na"}]'),
             ('orders', 'INSERT', '{"id": "bigint", "status": "char(4)", "total": "decimal(8,2)"}',
              '[{"id": "1", "status": "new", "total": "19.90"}, '
              '{"id": "2", "status": "new", "total": "5.00"}]'),
             ('orders', 'DELETE', '{"id": "bigint", "status": "char(4)", "total": "decimal(8,2)"}',
              '[{"id": "2", "status": "new", "total": "5.00"}]'))
    AS change (name, type, types, data);

-- Once imported, the tables have the reserved columns, as a user's would.
DROP FOREIGN TABLE src.orders, src.items, src.events, src.binlog;
IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO src;
