-- pg_dump's output for version 1.0, after store_state() of test_upgrade.py and a skip_record.
-- Its comments and psql's \restrict lines are removed, and @ENDPOINT@ stands for the emulator.

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

CREATE EXTENSION IF NOT EXISTS datahub_fdw WITH SCHEMA pg_catalog;

COMMENT ON EXTENSION datahub_fdw IS 'query Alibaba Cloud DataHub topics and replay them into tables';

CREATE SERVER hub FOREIGN DATA WRAPPER datahub_fdw OPTIONS (
    endpoint '@ENDPOINT@',
    project 'shop'
);

ALTER SERVER hub OWNER TO postgres;

CREATE USER MAPPING FOR public SERVER hub OPTIONS (
    access_id 'test-id',
    access_key 'test-secret-key'
);

CREATE FOREIGN TABLE public.events (
    id bigint
)
SERVER hub;

ALTER FOREIGN TABLE public.events OWNER TO postgres;

SET default_tablespace = '';

SET default_table_access_method = heap;

CREATE TABLE public.t (
    id bigint,
    CONSTRAINT t_id_check CHECK ((id > 0))
);

ALTER TABLE public.t OWNER TO postgres;

COPY datahub.positions (sync_id, shard, next_sequence, next_batch_index, last_time, finished, floats_until, records, rejected, lost, last_applied_at, end_sequence, unread_time, lifecycle_days, checked_at) FROM stdin;
1	0	3	0	1767225600000	f	\N	2	1	0	2026-12-26 12:31:30.678502+00	3	\N	7	2026-12-26 12:31:30.678502+00
1	1	1	0	1767225600000	f	\N	1	0	0	2026-12-26 12:31:30.678541+00	1	\N	7	2026-12-26 12:31:30.678541+00
\.

COPY datahub.rejected_records (id, sync_id, shard, sequence, batch_index, system_time, ends_pair, record, raw, sqlstate, message, failed_at) FROM stdin;
1	1	0	2	0	1767225600000	f	{"id": "-3"}	\N	23514	new row for relation "t" violates check constraint "t_id_check"\nFailing row contains (-3).	2026-12-26 12:31:30.678208+00
\.

COPY datahub.skips (sync_id, shard, sequence, batch_index) FROM stdin;
1	0	5	0
\.

COPY datahub.sync_settings (sync_id, key, value) FROM stdin;
1	filter	(id <> 6)
\.

COPY datahub.syncs (id, source, source_schema, source_name, source_owner, target, owner, timezone, endpoint, project, topic, topic_created, known_fields, resets) FROM stdin;
1	public.events	public	events	postgres	public.t	postgres	UTC	@ENDPOINT@	shop	events	1767225600000	{id}	1
\.

COPY datahub.table_properties (relation, key, value) FROM stdin;
public.t	orientation	column
public.t	datahub_on_error	dead_letter
\.

COPY public.t (id) FROM stdin;
1
2
4
\.

SELECT pg_catalog.setval('datahub.rejected_records_id_seq', 1, true);

SELECT pg_catalog.setval('datahub.syncs_id_seq', 1, true);
