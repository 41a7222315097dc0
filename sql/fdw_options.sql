-- Options are checked when they are set. Nothing here makes a request.
CREATE SERVER s FOREIGN DATA WRAPPER datahub_fdw;
CREATE SERVER s FOREIGN DATA WRAPPER datahub_fdw OPTIONS (endpoint 'ftp://127.0.0.1');
CREATE SERVER s FOREIGN DATA WRAPPER datahub_fdw OPTIONS (host '127.0.0.1');
CREATE SERVER s FOREIGN DATA WRAPPER datahub_fdw OPTIONS (endpoint '127.0.0.1', access_key 'k');
CREATE SERVER s FOREIGN DATA WRAPPER datahub_fdw OPTIONS (
    endpoint ' 127.0.0.1/ ', connect_timeout '5', request_timeout ' 1.5 Min', max_retries '0',
    protocol ' Protobuf ', compression 'LZ4', fetch_size ' 10 ');
ALTER SERVER s OPTIONS (SET connect_timeout '250ms');
ALTER SERVER s OPTIONS (SET connect_timeout '0');
ALTER SERVER s OPTIONS (SET connect_timeout '5 parsecs');
ALTER SERVER s OPTIONS (SET connect_timeout 'infinity');
ALTER SERVER s OPTIONS (SET max_retries '-1');
ALTER SERVER s OPTIONS (SET fetch_size '0');
ALTER SERVER s OPTIONS (SET fetch_size '10 rows');
ALTER SERVER s OPTIONS (SET protocol 'avro');
ALTER SERVER s OPTIONS (SET compression ' ');
ALTER SERVER s OPTIONS (DROP endpoint);
ALTER FOREIGN DATA WRAPPER datahub_fdw OPTIONS (project 'shop');

CREATE FOREIGN TABLE t (id bigint OPTIONS (topic 't')) SERVER s;
CREATE FOREIGN TABLE t (id bigint OPTIONS (timestamp_unit 'ns')) SERVER s;
CREATE FOREIGN TABLE t (id bigint) SERVER s OPTIONS (invalid_text 'ignore');
CREATE FOREIGN TABLE t (id bigint) SERVER s OPTIONS (shard_key 'a,,b');

-- What is missing is named when the table is used.
CREATE FOREIGN TABLE t (id bigint) SERVER s;
SELECT * FROM t;
ALTER FOREIGN TABLE t OPTIONS (project 'shop');
CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (user 'me');
CREATE USER MAPPING FOR PUBLIC SERVER s OPTIONS (access_id 'me');
SELECT * FROM t;
ALTER FOREIGN TABLE t RENAME TO "no topic";
SELECT * FROM "no topic";

SET client_min_messages = warning;
DROP SERVER s CASCADE;
