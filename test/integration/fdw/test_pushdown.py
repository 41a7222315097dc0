"""Conditions on the reserved columns save requests and never change a result."""

import random

import pytest

from harness.emulator import Record

START = 1_700_000_000_000  # 2023-11-14 22:13:20 UTC
BASE = "timestamptz '2023-11-14 22:13:20+00'"
TABLE = """CREATE FOREIGN TABLE t (id bigint, _shard int, _sequence bigint,
                                   _system_time timestamptz) SERVER hub"""


@pytest.fixture
def small(db, emulator):
    """Three shards with repeated times, gaps in time, shared sequences and expired records."""
    emulator.configure(retention=False)
    emulator.create_topic("shop", "t", [("id", "BIGINT")], shards=4)
    for shard in range(3):
        emulator.publish("shop", "t", [Record([i], system_time=START + i // 2 * (shard + 1))
                                       for i in range(20)], shard=shard)
    emulator.publish("shop", "t", [[20], [21]], shared_sequence=True, system_time=START + 12)
    emulator.expire("shop", "t", shard=2, before=5)
    db.sql(TABLE + "; CREATE TABLE copy AS SELECT * FROM t")


@pytest.fixture
def large(db, emulator):
    """A million records in four shards, over the last hour."""
    emulator.create_topic("shop", "t", [("id", "BIGINT")], shards=4)
    now = emulator.now()
    emulator.load("shop", "t", "".join(f"{i}\n" for i in range(1000)), repeat=1000,
                  start_time=now - 3_600_000, end_time=now)
    db.sql(TABLE)


def same_as_copy(db, query):
    rows = sorted(db.rows(query.format(t="t")), key=repr)
    assert rows == sorted(db.rows(query.format(t="copy")), key=repr), query
    return rows


def scan_node(db, query, options="ANALYZE,"):
    node = db.value(f"EXPLAIN ({options} FORMAT JSON) {query}")[0]["Plan"]
    while node["Node Type"] != "Foreign Scan":
        node = node["Plans"][-1]
    return node


def random_condition(rng, depth):
    if depth and rng.random() < 0.7:
        parts = [random_condition(rng, depth - 1) for _ in range(2)]
        return rng.choice(["({} AND {})", "({} AND {})", "({} OR {})", "({} OR NOT {})"]).format(
            *parts)
    column, value = rng.choice([
        ("_shard", lambda: str(rng.randint(-1, 4))),
        ("_sequence", lambda: str(rng.randint(-1, 22))),
        ("id", lambda: str(rng.randint(0, 20))),
        ("_system_time", lambda: f"{BASE} + interval '"
         f"{rng.randint(-1, 28) * 1000 + rng.choice([-1, 0, 0, 1])} us'")])
    operator = rng.choice(["<", "<=", "=", ">=", ">", "<>"])
    return rng.choice([f"{column} {operator} {value()}", f"{value()} {operator} {column}",
                       f"{column} IN ({value()}, {value()}, NULL)",
                       f"{column} NOT IN ({value()}, {value()})",
                       f"{column} {operator} {rng.choice(['ANY', 'ALL'])} "
                       f"(ARRAY[{value()}, {value()}])"])


def test_random_conditions_equal_a_local_copy(db, small):
    rng = random.Random(1)
    sizes = {len(same_as_copy(db, f"SELECT * FROM {{t}} WHERE {random_condition(rng, 3)}"))
             for _ in range(250)}
    assert len(sizes) > 20


def test_a_seek_reads_exactly_the_matching_records_at_each_boundary(db, small):
    values = [("_system_time", f"{BASE} + interval '{us} us'")
              for us in (-1, 0, 1, 5999, 6000, 6001, 12000, 27000, 27001)]
    values += [("_sequence", n) for n in (0, 5, 19, 20, 21)] + [("_shard", 1), ("_shard", 9)]
    for column, value in values:
        for operator in ["<", "<=", "=", ">=", ">"]:
            query = f"SELECT * FROM {{t}} WHERE {column} {operator} {value}"
            rows = same_as_copy(db, query)
            assert scan_node(db, query.format(t="t"))["Records Read"] == len(rows), query


def test_extreme_and_odd_values(db, small):
    db.sql("SET TimeZone = 'Asia/Shanghai'")
    times = ["timestamptz 'infinity'", "timestamptz '-infinity'", "timestamptz '1960-01-01'",
             "timestamptz '294276-01-01'", "date '2023-11-15'", "date '5874897-01-01'",
             "date '-infinity'", "timestamp '2023-11-15 06:13:20.005'", "nullif(now(), now())"]
    numbers = ["9223372036854775807", "(-9223372036854775807 - 1)", "2::int2", "1.5", "(SELECT 1)",
               "(SELECT NULL::int)", "_shard", "id", "(SELECT max(n) FROM (VALUES (id)) v (n))"]
    for column, values in [("_system_time", times), ("_sequence", numbers), ("_shard", numbers)]:
        for value in values:
            for operator in ["<", "=", "<>", ">"]:
                same_as_copy(db, f"SELECT * FROM {{t}} WHERE {column} {operator} {value}")


def test_a_condition_can_step_over_bad_records(db, emulator, small):
    emulator.publish("shop", "t", [["bad"], [100], ["bad"], [101]], shard=1, validate=False)
    assert "shard 1, sequence 20" in db.error("SELECT id FROM t").message
    assert db.column("""SELECT id FROM t WHERE (_shard, _sequence) NOT IN ((1, 20), (1, 22))
                        AND _sequence NOT IN (0, 19) AND id > 18 ORDER BY 1""") == \
        [20, 21, 100, 101]


def test_a_column_that_rounds_the_time_is_not_sought(db, small):
    db.sql("ALTER FOREIGN TABLE t ALTER _system_time TYPE timestamptz(0)")
    assert db.value(f"SELECT count(*) FROM t WHERE _system_time = {BASE}") == 57


def test_parameters_of_a_generic_plan(db, small):
    db.sql("""SET plan_cache_mode = force_generic_plan;
              PREPARE q (int[], bigint) AS
              SELECT * FROM t WHERE _shard = ANY ($1) AND _sequence >= $2""")
    for arguments, count in [("'{0,1}', 18", 6), ("'{2}', 0", 15), ("'{}', 0", 0), ("NULL, 0", 0),
                             ("'{1}', NULL", 0)]:
        assert len(db.rows(f"EXECUTE q ({arguments})")) == count
        assert scan_node(db, f"EXECUTE q ({arguments})")["Records Read"] == count


def test_correlated_subqueries(db, small):
    same_as_copy(db, f"""SELECT n, (SELECT count(*) FROM {{t}} WHERE _shard = n % 4 AND
                                    _system_time > {BASE} + n * interval '1 ms')
                         FROM generate_series(0, 12) n""")


def test_a_join_looks_records_up(db, large):
    db.sql("""CREATE TABLE wanted AS SELECT n AS shard, n * 50000::bigint AS sequence
              FROM generate_series(0, 2) n; ANALYZE wanted""")
    query = "SELECT id FROM wanted JOIN t ON _shard = shard AND sequence = _sequence"
    assert len(db.rows(query)) == 3
    node = scan_node(db, query)
    assert (node["Actual Loops"], node["Records Read"]) == (3, 3)


def test_a_join_with_many_rows_reads_the_topic_once(db, small):
    db.sql("CREATE TABLE many AS SELECT generate_series(1, 5000) n; ANALYZE many")
    for _ in ("before ANALYZE", "after"):
        plan = db.column("EXPLAIN SELECT * FROM many JOIN t ON _sequence = n")
        assert "Nested Loop" not in "".join(plan)
        db.sql("ANALYZE t")


def test_the_last_minute_costs_a_few_requests_for_each_shard(db, emulator, large):
    count = db.value("""SELECT count(*) FROM t WHERE _system_time > now() - interval '1 minute'""")
    assert 0 < count <= 16_667
    assert emulator.count() <= 2 + 4 * 10


def test_a_small_limit_reads_little(db, emulator, large):
    assert len(db.rows("SELECT * FROM t LIMIT 5")) == 5
    assert emulator.count("records", action="read") <= 100


def test_one_shard_is_all_that_is_asked_about(db, emulator, large):
    assert db.value("SELECT count(*) FROM t WHERE _shard = 2 AND _sequence IN (1, 3, 200000)") == 3
    assert emulator.count("records", action="read") < 10
    assert emulator.count(shard=0) == 0


def test_planning_and_explain_stay_off_the_network(db, emulator, small):
    emulator.reset_stats()
    db.sql("DROP USER MAPPING FOR PUBLIC SERVER hub")
    node = scan_node(db, "SELECT * FROM t WHERE _system_time > now()", options="")
    assert (node["Topic"], node["Seek"]) == ("shop.t", "(_system_time > now())")
    db.sql("EXPLAIN INSERT INTO t SELECT * FROM t")
    assert emulator.count() == 0


def test_explain_analyze_counts_what_the_service_saw(db, emulator, small):
    emulator.reset_stats()
    emulator.fault("throttle", action="read", times=2)
    emulator.fault("latency", action="list_shards", ms=50)
    node = scan_node(db, "SELECT * FROM t")
    assert (node["Requests"], node["Retries"]) == (emulator.count(), 2)
    assert node["Bytes"] >= emulator.count("bytes", action="read") > 0
    assert node["Time Waited"] >= 50
    assert node["Protocol"] == "protobuf"


def test_a_stable_value_that_changes_before_the_first_fetch(db, small):
    db.sql("""BEGIN; SET LOCAL my.shard = 1;
              DECLARE c CURSOR FOR
              SELECT count(*) FROM t WHERE _shard = current_setting('my.shard')::int;
              SET LOCAL my.shard = 2""")
    assert db.value("FETCH c") == 15
