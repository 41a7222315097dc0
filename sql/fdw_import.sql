\set project fdw_import
\i sql/include/server.sql

\set long a_name_that_is_longer_than_the_sixty_three_bytes_that_postgresql_keeps
\set long_1 :long _1
\set long_2 :long _2
CREATE FOREIGN TABLE made (
    "ID" bigint NOT NULL, "order" integer, small smallint, single real, twice float8, exact numeric,
    flag boolean, at timestamp, doc json, day date,
    a text OPTIONS (field :'long_1'), b text OPTIONS (field :'long_2'),
    c text OPTIONS (field '_shard'), d text OPTIONS (field 'xmin'), e text OPTIONS (field '_data')
) SERVER fdw_import OPTIONS (topic 'Orders');
COMMENT ON FOREIGN TABLE made IS 'it''s a topic';
COMMENT ON COLUMN made."ID" IS 'the key';
CALL datahub.create_topic('made');
INSERT INTO made ("ID", a, b, c, d, e) VALUES (1, 'a', 'b', 'c', 'd', 'e');
CREATE FOREIGN TABLE made_blob (_data text) SERVER fdw_import OPTIONS (topic 'files');
CALL datahub.create_topic('made_blob');
DROP FOREIGN TABLE made, made_blob;

CREATE VIEW imported AS
SELECT relname, attname, format_type(atttypid, atttypmod), attnotnull,
       attfdwoptions IS NOT NULL AS has_field, col_description(attrelid, attnum)
FROM pg_class c JOIN pg_attribute ON attrelid = c.oid
WHERE relnamespace = 'fdw_import'::regnamespace AND relkind = 'f' AND attnum > 0
ORDER BY relname, attnum;

IMPORT FOREIGN SCHEMA fdw_import FROM SERVER fdw_import INTO fdw_import;
TABLE imported;
SELECT obj_description(ftrelid), ftoptions FROM pg_foreign_table WHERE ftrelid = 'orders'::regclass;
SELECT :long_1 AS first, _shard_, xmin_, _data, _shard FROM orders;
DROP FOREIGN TABLE orders, files;

IMPORT FOREIGN SCHEMA fdw_import LIMIT TO (files) FROM SERVER fdw_import INTO fdw_import
    OPTIONS (metadata 'off');
SELECT relname, attname FROM imported;
IMPORT FOREIGN SCHEMA fdw_import EXCEPT (files) FROM SERVER fdw_import INTO fdw_import;
SELECT DISTINCT relname FROM imported ORDER BY 1;
IMPORT FOREIGN SCHEMA fdw_import FROM SERVER fdw_import INTO fdw_import OPTIONS (metadata 'some');
\set VERBOSITY terse
IMPORT FOREIGN SCHEMA fdw_import FROM SERVER fdw_import INTO fdw_import;
IMPORT FOREIGN SCHEMA no_project FROM SERVER fdw_import INTO fdw_import;

SET client_min_messages = warning;
DROP SCHEMA fdw_import CASCADE;
DROP SERVER fdw_import CASCADE;
