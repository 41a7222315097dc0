-- Managing topics. The service's errors are shown without their detail, which has a request id.
\set project fdw_topics
\i sql/include/server.sql

SELECT * FROM datahub.projects('fdw_topics') WHERE project = 'fdw_topics';
CREATE FOREIGN TABLE orders (id bigint, _shard integer) SERVER fdw_topics;
CALL datahub.create_topic('orders', shards => 2, lifecycle_days => 1);
SELECT * FROM datahub.topics('fdw_topics', 'fdw_topics');
INSERT INTO orders VALUES (1, 0), (2, 0);

CALL datahub.split_shard('orders', 0);
CALL datahub.merge_shards('orders', 3, 1);
SELECT shard, state, parents, oldest_sequence, latest_sequence, oldest_time <= latest_time AS timed,
       left(begin_hash_key, 2) AS first_hash
FROM datahub.shards('orders');

ALTER FOREIGN TABLE orders ADD "Note" text;
CALL datahub.append_field('orders', 'note');
INSERT INTO orders VALUES (3, 4, 'new');
SELECT * FROM orders ORDER BY id;
CALL datahub.append_field('orders', 'nothing');
CALL datahub.append_field('orders', '_shard');

-- What cannot be a topic.
CREATE TABLE plain (id bigint);
CALL datahub.create_topic('plain');
CREATE FOREIGN TABLE odd (_sequence bigint) SERVER fdw_topics;
CALL datahub.create_topic('odd');
ALTER FOREIGN TABLE odd ADD _data bytea, ADD id bigint;
CALL datahub.create_topic('odd');
ALTER FOREIGN TABLE odd DROP _data, ADD "User Name" text;
CALL datahub.create_topic('odd');
CALL datahub.create_topic('orders', shards => 0);
CALL datahub.create_topic(NULL);
BEGIN READ ONLY;
CALL datahub.drop_topic('orders');
ROLLBACK;

\set VERBOSITY sqlstate
CALL datahub.create_topic('orders');
CALL datahub.drop_topic('orders');
SELECT * FROM orders;
CALL datahub.drop_project('fdw_topics', 'fdw_topics');
SELECT * FROM datahub.topics('fdw_topics');

SET client_min_messages = warning;
DROP SCHEMA fdw_topics CASCADE;
DROP SERVER fdw_topics CASCADE;
