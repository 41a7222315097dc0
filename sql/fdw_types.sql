-- Columns whose type is not that of their field.
\set project fdw_types
\i sql/include/server.sql

CREATE FOREIGN TABLE words (v text, _sequence bigint) SERVER fdw_types;
CALL datahub.create_topic('words');
INSERT INTO words VALUES ('a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11'), ('{"a":  [1]}'), ('happy'),
    ('0000-00-00 00:00:00'), (NULL), (''), ('{1,2}');

-- A STRING goes through the column's input function.
CREATE TYPE mood AS ENUM ('happy');
CREATE DOMAIN short AS varchar(5) NOT NULL CHECK (VALUE <> '');
CREATE FOREIGN TABLE parsed (
    u uuid OPTIONS (field 'v'), j jsonb OPTIONS (field 'v'), m mood OPTIONS (field 'v'),
    at timestamptz OPTIONS (field 'v'), s short OPTIONS (field 'v'),
    list integer[] OPTIONS (field 'v'), _sequence bigint
) SERVER fdw_types OPTIONS (topic 'words');
SELECT u FROM parsed WHERE _sequence = 0;
SELECT j FROM parsed WHERE _sequence = 1;
SELECT m, s FROM parsed WHERE _sequence = 2;
SELECT list FROM parsed WHERE _sequence = 6;
SELECT u FROM parsed WHERE _sequence = 2;
SELECT s FROM parsed WHERE _sequence = 0;
SELECT s FROM parsed WHERE _sequence = 4;
SELECT s FROM parsed WHERE _sequence = 5;
\set VERBOSITY terse
SELECT at FROM parsed WHERE _sequence = 3;
\set VERBOSITY default

CREATE FOREIGN TABLE numbers (n bigint, d float8, flag boolean) SERVER fdw_types;
CALL datahub.create_topic('numbers');
INSERT INTO numbers VALUES (0, 1, true), (1, 0, false), (1700000000, 1e10, NULL);
CREATE FOREIGN TABLE converted (
    n boolean, d boolean, small smallint OPTIONS (field 'n'), whole integer OPTIONS (field 'd'),
    narrow numeric(5, 1) OPTIONS (field 'n'), seconds timestamptz OPTIONS (field 'n'),
    millis timestamp OPTIONS (field 'n', timestamp_unit 'millisecond'), _sequence bigint
) SERVER fdw_types OPTIONS (topic 'numbers', timestamp_unit 'second');
SELECT * FROM converted WHERE _sequence < 2;
SELECT seconds, millis FROM converted WHERE _sequence = 2;
SELECT n FROM converted;
SELECT small FROM converted;
SELECT whole FROM converted;
SELECT narrow FROM converted;
INSERT INTO numbers VALUES (1700000000000000);
SELECT seconds FROM converted;

-- Mistakes show before any record is read, whether or not the query uses the column.
ALTER FOREIGN TABLE converted ADD flag date;
SELECT count(*) FROM converted;
ALTER FOREIGN TABLE converted RENAME flag TO banner;
SELECT count(*) FROM converted;

SET client_min_messages = warning;
DROP SCHEMA fdw_types CASCADE;
DROP SERVER fdw_types CASCADE;
