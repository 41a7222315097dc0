-- Which conditions become seeks. The server has no mapping, as planning needs none.
CREATE SERVER s FOREIGN DATA WRAPPER datahub_fdw OPTIONS (endpoint '127.0.0.1', project 'shop');
CREATE FOREIGN TABLE t (id bigint, _shard integer, _sequence bigint, _system_time timestamptz)
    SERVER s OPTIONS (topic 'orders');

EXPLAIN (COSTS OFF) SELECT * FROM t WHERE id = 1;
EXPLAIN (COSTS OFF) SELECT * FROM t WHERE _shard IN (1, 2) AND 10 < _sequence AND id = 1;
EXPLAIN (COSTS OFF) SELECT * FROM t WHERE _system_time > now();
EXPLAIN (COSTS OFF) SELECT * FROM t WHERE _shard = 0 AND id = 1 OR _shard = 1 AND _sequence > 7;

-- These cannot be.
EXPLAIN (COSTS OFF) SELECT * FROM t WHERE _shard = 0 OR id = 1;
EXPLAIN (COSTS OFF) SELECT * FROM t WHERE _sequence = id AND _system_time < clock_timestamp();

-- A value from another node.
EXPLAIN (COSTS OFF) SELECT (SELECT id FROM t WHERE _sequence = n) FROM generate_series(1, 3) n;

SET client_min_messages = warning;
DROP SERVER s CASCADE;
