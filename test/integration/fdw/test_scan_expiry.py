"""Scans of a topic whose records expire, or that is recreated, while they run."""

import time

import pytest

DAY = 86_400_000
TABLE = "CREATE FOREIGN TABLE t (id bigint, _sequence bigint, _system_time timestamptz) SERVER hub"


@pytest.fixture
def start(db, emulator):
    """Loads the ids 0 to 99, a second apart, and gives the first one's time in seconds."""
    first = emulator.now() // 1000 - 100
    emulator.create_topic("shop", "t", [("id", "BIGINT")])
    emulator.load("shop", "t", "".join(f"{i}\n" for i in range(100)), start_time=first * 1000,
                  end_time=(first + 99) * 1000)
    db.sql(TABLE)
    return first


def declare(db, query):
    db.sql(f"BEGIN; DECLARE c CURSOR FOR {query}")


def test_a_busy_topic_older_than_its_retention_is_read_from_its_start(db, emulator):
    emulator.create_topic("shop", "t", lifecycle=1)
    edge = emulator.now() - DAY
    emulator.set_clock(edge + DAY, frozen=True)
    emulator.load("shop", "t", "a\n", repeat=120_000, start_time=edge + 1, end_time=edge + 600_000)
    emulator.set_clock(frozen=False)
    emulator.fault("latency", ms=20)
    db.sql("CREATE FOREIGN TABLE t (_sequence bigint) SERVER hub")
    assert db.value("SELECT _sequence FROM t LIMIT 1") > 0
    first, last, count = db.row("""SELECT min(_sequence), max(_sequence), count(*) FROM t
                                   WHERE _sequence < 20000""")
    assert (last, count) == (19_999, 20_000 - first)
    db.sql("SET default_statistics_target = 10; ANALYZE t")
    assert db.value("SELECT reltuples FROM pg_class WHERE oid = 't'::regclass") > 90_000


@pytest.mark.parametrize("condition, before, expected", [
    ("true", 60, range(60, 100)), ("true", 100, []), ("_sequence < 50", 60, []),
    ("_system_time < to_timestamp({} + 70)", 60, range(60, 70)),
    ("_system_time < to_timestamp({} + 50)", 60, []),
    ("_system_time >= to_timestamp({} + 70)", 60, range(70, 100))])
def test_a_scan_does_without_the_old_edge(db, emulator, start, condition, before, expected):
    emulator.expire("shop", "t", before=4)
    declare(db, f"SELECT id FROM t WHERE {condition.format(start)}")
    emulator.expire("shop", "t", before=before)
    assert db.column("FETCH ALL FROM c") == list(expected)


@pytest.mark.parametrize("before", [60, 100])
@pytest.mark.parametrize("condition", [
    "_sequence >= 10", "_system_time >= to_timestamp({0} + 10)",
    "_system_time BETWEEN to_timestamp({0} + 10) AND to_timestamp({0} + 20)"])
def test_other_records_that_expire_fail_it(db, emulator, start, condition, before):
    declare(db, f"SELECT id FROM t WHERE {condition.format(start)}")
    emulator.expire("shop", "t", before=before)
    assert "expired" in db.error("FETCH ALL FROM c").message


def test_a_rescan_gives_the_same_rows_or_fails(db, emulator, start):
    declare(db, "SELECT (SELECT count(*) FROM t WHERE id > -n) FROM generate_series(1, 3) n")
    emulator.expire("shop", "t", before=60)
    assert db.column("FETCH 2 FROM c") == [40, 40]
    emulator.expire("shop", "t", before=61)
    assert "expired" in db.error("FETCH 1 FROM c").message


@pytest.mark.parametrize("query, fetched", [
    ("SELECT id FROM t", 0),
    ("SELECT id FROM t WHERE _system_time < to_timestamp({} + 50)", 0),
    ("SELECT id FROM t WHERE _system_time > to_timestamp({} + 50)", 0),
    ("SELECT (SELECT id FROM t WHERE _sequence = n) FROM generate_series(1, 3) n", 1)])
def test_a_topic_created_anew_fails_the_scan(db, emulator, start, query, fetched):
    declare(db, query.format(start))
    db.sql(f"MOVE {fetched} IN c")
    emulator.delete_topic("shop", "t")
    emulator.create_topic("shop", "t", [("price", "BIGINT")])
    emulator.load("shop", "t", "999\n", repeat=200)
    time.sleep(0.3)  # a check of the topic holds for a quarter of a second
    assert "was recreated" in db.error("FETCH ALL FROM c").message


def test_a_busy_nested_loop_does_not_check_the_topic_at_each_seek(db, emulator, start):
    began = time.monotonic()
    assert db.value("""SELECT sum((SELECT id FROM t WHERE _sequence = n))
                       FROM generate_series(0, 99) n""") == 4950
    assert emulator.count(action="describe_topic") <= 2 + (time.monotonic() - began) * 4
