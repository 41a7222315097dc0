"""Parallel scans share the shards and the leader's cut-offs."""

import pytest

from harness.session import Background
from harness.system import wait_until

ROWS = 20_000
TOTAL = "SELECT count(*), count(DISTINCT id), sum(id) FROM t"


@pytest.fixture(autouse=True)
def topic(db, emulator):
    emulator.create_topic("shop", "t", [("id", "BIGINT")], shards=7)
    emulator.load("shop", "t", "".join(f"{i}\n" for i in range(ROWS)))
    db.sql("""CREATE FOREIGN TABLE t (id bigint, _shard int, _sequence bigint) SERVER hub;
              SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
              SET min_parallel_table_scan_size = 0; ANALYZE t""")


def scan_node(db, query):
    node = db.value(f"EXPLAIN (ANALYZE, FORMAT JSON) {query}")[0]["Plan"]
    while node["Node Type"] != "Foreign Scan":
        node = node["Plans"][-1]
    assert node["Parallel Aware"]
    return node


@pytest.mark.parametrize("setting", ["parallel_leader_participation = on",
                                     "parallel_leader_participation = off",
                                     "max_parallel_workers = 0"])
def test_each_record_is_read_once(db, emulator, setting):
    db.sql(f"SET {setting}")
    assert db.row(TOTAL) == (ROWS, ROWS, sum(range(ROWS)))
    emulator.reset_stats()
    node = scan_node(db, TOTAL)
    assert node["Records Read"] == ROWS
    assert node["Requests"] == emulator.count()


def test_workers_stop_at_the_cut_off_of_the_leader(db, emulator):
    db.sql("SET parallel_leader_participation = off")
    stall = emulator.fault("stall", action="describe_topic", skip=1)
    scan = Background(db, "SELECT count(*) FROM t", ())
    wait_until(lambda: emulator.fired(stall))
    emulator.load("shop", "t", "1\n" * 70)
    emulator.clear_faults()
    assert scan.result() == [(ROWS,)]


def test_seeks_and_rescans(db):
    db.sql("SET enable_material = off")
    query = """SELECT n, total FROM generate_series(1, 3) n LEFT JOIN
               (SELECT count(*) total FROM t WHERE _shard < 4 AND _sequence >= (SELECT 2000)) s
               ON true"""
    assert scan_node(db, query)["Records Read"] == 3 * 3429
    assert db.rows(query) == [(n, 3429) for n in (1, 2, 3)]


def test_an_error_in_a_worker_names_the_record(db, emulator):
    emulator.publish("shop", "t", [["x"]], shard=6, validate=False)
    db.sql("SET parallel_leader_participation = off")
    error = db.error(TOTAL)
    assert 'shard 6, sequence 2857, column "id"' in error.message
    assert "parallel worker" in error.context
