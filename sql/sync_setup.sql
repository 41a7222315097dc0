-- Set-up mistakes are refused before any record is read, with a hint that mends them.
\set endpoint `echo $DATAHUB_ENDPOINT`
\set access_id `echo $DATAHUB_ACCESS_ID`
\set access_key `echo $DATAHUB_ACCESS_KEY`
CREATE SCHEMA sync_setup;
SET search_path = sync_setup;
CREATE SERVER sync_setup FOREIGN DATA WRAPPER datahub_fdw
    OPTIONS (endpoint :'endpoint', project 'sync_setup');
CREATE USER MAPPING FOR CURRENT_USER SERVER sync_setup
    OPTIONS (access_id :'access_id', access_key :'access_key');
CALL datahub.create_project('sync_setup', 'sync_setup');
CREATE FOREIGN TABLE plain (id bigint, v text) SERVER sync_setup;
CREATE FOREIGN TABLE changes (id bigint, v text, new_dts_sync_dts_operation_flag text,
    new_dts_sync_dts_before_flag text, new_dts_sync_dts_after_flag text) SERVER sync_setup;
CALL datahub.create_topic('plain');
CALL datahub.create_topic('changes');

-- The four errors of the Hologres connector.
CREATE TABLE narrow (id bigint);
CALL datahub.sync('plain', 'narrow');
CREATE TABLE as_none (id bigint PRIMARY KEY, v text);
CALL set_table_property('as_none', 'datahub_sync_mode', 'none');
CALL datahub.sync('changes', 'as_none');
CREATE TABLE with_extras (LIKE changes, PRIMARY KEY (id));
CALL set_table_property('with_extras', 'datahub_sync_mode', 'dts');
CALL datahub.sync('changes', 'with_extras');
CREATE TABLE mistyped (id point, v text);
CALL datahub.sync('plain', 'mistyped');
CREATE TABLE unfilled (id bigint, v text, required text NOT NULL);
CALL datahub.sync('plain', 'unfilled');

-- A change stream whose mode was never set, also when the extra fields are left out.
CREATE TABLE modeless (id bigint PRIMARY KEY, v text);
CALL datahub.sync('changes', 'modeless');
CALL set_table_property('modeless', 'datahub_columns', 'id,v');
CALL datahub.sync('changes', 'modeless');

-- A change mode needs its flags, a primary key, and a value for all of the key.
CREATE TABLE keyed (id bigint PRIMARY KEY, v text);
CALL set_table_property('keyed', 'datahub_sync_mode', 'dts');
CALL datahub.sync('plain', 'keyed');
CALL set_table_property('keyed', 'datahub_sync_mode', 'dts_old');
CALL datahub.sync('changes', 'keyed');
CREATE TABLE keyless (id bigint UNIQUE, v text);
CALL set_table_property('keyless', 'datahub_sync_mode', 'dts');
CALL datahub.sync('changes', 'keyless');
CREATE TABLE half_keyed (id bigint, v text, n serial, PRIMARY KEY (id, n));
CALL set_table_property('half_keyed', 'datahub_sync_mode', 'dts');
CALL datahub.sync('changes', 'half_keyed');

-- `columns` names a column that the target, or the source, does not have.
CREATE TABLE listed (id bigint, v text, w text);
CALL set_table_property('listed', 'datahub_columns', 'id, nothing');
CALL datahub.sync('plain', 'listed');
CALL set_table_property('listed', 'datahub_columns', 'id, w');
CALL datahub.sync('plain', 'listed');

-- Targets that could not keep the promises.
CREATE TABLE deferring (id bigint PRIMARY KEY DEFERRABLE, v text);
CALL datahub.sync('plain', 'deferring');
CREATE UNLOGGED TABLE unlogged (id bigint, v text);
CALL datahub.sync('plain', 'unlogged');
CREATE TEMPORARY TABLE temporary (id bigint, v text);
\set VERBOSITY sqlstate
CALL datahub.sync('plain', 'temporary');
\set VERBOSITY default

-- Arguments in the wrong order, or missing.
CALL datahub.sync('keyed', 'plain');
CALL datahub.sync(NULL, 'keyed');
CALL datahub.sync('plain', NULL);
CALL datahub.set_sync_property('plain', 'narrow', 'orientation', 'column');

SET client_min_messages = warning;
DROP SCHEMA sync_setup CASCADE;
DROP SERVER sync_setup CASCADE;
