"""A sync creates the partitions that its rows need."""

import os
import signal
from datetime import date, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest

from background import WORKERS, add_trigger
from harness.session import Background
from harness.system import wait_until
from partitioned import Feed, partitions, with_clause

SYNC = "CALL datahub.sync('s', 't')"
WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted"


def create(db, key="text", by="LIST", table="t", **keys):
    db.sql(f"CREATE TABLE {table} (id bigint, ds {key}, PRIMARY KEY (id, ds)) "
           f"PARTITION BY {by} (ds) {with_clause(**keys)}")


def hold_writers(db):
    """Makes an insert wait until the returned session is closed."""
    add_trigger(db, "t", "PERFORM pg_advisory_xact_lock_shared(NEW.id)")
    holder = db.connect()
    holder.sql("SELECT pg_advisory_lock(1)")
    return holder


# The key's type, the strategy, the properties, a value, its partition's suffix, and its bounds.
PERIODS = [
    ("text", "LIST", {}, "20240229", "20240229", "IN ('20240229')"),
    ("varchar(13)", "LIST", {"time_unit": " hour", "time_format": "yyyy-mm-dd-hh24"},
     "2024-12-31-23", "2024-12-31-23", "IN ('2024-12-31-23')"),
    ("integer", "LIST", {"time_unit": "HOUR"}, "2024010100", "2024010100", "IN (2024010100)"),
    ("bigint", "LIST", {"time_unit": "QUARTER"}, "20244", "20244", "IN ('20244')"),
    ("text", "LIST", {"time_unit": "QUARTER", "time_format": "YYYY-Q"}, "2024-1", "2024-1",
     "IN ('2024-1')"),
    ("text", "LIST", {"time_unit": "YEAR"}, "1969", "1969", "IN ('1969')"),
    ("date", "LIST", {}, "1999-12-31", "19991231", "IN ('1999-12-31')"),
    ("date", "LIST", {"time_unit": "MONTH"}, "2024-02-10", "202402",
     "IN (" + ", ".join(f"'2024-02-{day:02}'" for day in range(1, 30)) + ")"),
    ("date", "RANGE", {"time_unit": "QUARTER"}, "2024-12-31", "20244",
     "FROM ('2024-10-01') TO ('2025-01-01')"),
    ("timestamp", "RANGE", {}, "1969-12-31 23:59:59.999999", "19691231",
     "FROM ('1969-12-31 00:00:00') TO ('1970-01-01 00:00:00')"),
    ("timestamp", "RANGE", {"time_unit": "MONTH", "time_format": "YYYY-MM"}, "2024-03-01",
     "2024-03", "FROM ('2024-03-01 00:00:00') TO ('2024-04-01 00:00:00')"),
    ("timestamptz", "RANGE", {"time_zone": "Asia/Shanghai"}, "2024-12-31 16:00Z", "20250101",
     "FROM ('2024-12-31 16:00:00+00') TO ('2025-01-01 16:00:00+00')"),
    ("timestamptz", "RANGE", {"time_zone": "8", "time_unit": "YEAR"},
     "2024-12-31 15:59:59.999999Z", "2024",
     "FROM ('2023-12-31 16:00:00+00') TO ('2024-12-31 16:00:00+00')"),
    ("timestamptz", "RANGE", {"time_zone": "America/New_York"}, "2024-03-10 12:00Z", "20240310",
     "FROM ('2024-03-10 05:00:00+00') TO ('2024-03-11 04:00:00+00')"),
    ("timestamptz", "RANGE", {"time_zone": "America/New_York", "time_unit": "HOUR"},
     "2024-11-03 06:30Z", "2024110301",
     "FROM ('2024-11-03 05:00:00+00') TO ('2024-11-03 07:00:00+00')"),
    # This clock goes back by two hours, from 03:00 to 01:00.
    ("timestamptz", "RANGE", {"time_zone": "Antarctica/Troll", "time_unit": "HOUR"},
     "2024-10-27 01:30Z", "2024102702",
     "FROM ('2024-10-27 00:00:00+00') TO ('2024-10-27 03:00:00+00')"),
]


def test_each_kind_of_key_gets_the_partition_of_its_period(db, emulator):
    db.sql("SET timezone = 'UTC'")
    for n, (key, by, keys, value, suffix, bounds) in enumerate(PERIODS):
        emulator.create_topic("shop", f"s{n}", [("id", "BIGINT"), ("ds", "STRING")])
        emulator.publish("shop", f"s{n}", [(1, value), (2, value)])
        db.sql(f"CREATE FOREIGN TABLE s{n} (id bigint, ds {key}) SERVER hub")
        create(db, key, by, f"t{n}", **keys)
        db.sql(f"CALL datahub.sync('s{n}', 't{n}')")
        assert partitions(db, f"t{n}") == {f"t{n}_{suffix}": bounds}
        assert db.value(f"SELECT count(*) FROM t{n}") == 2


@pytest.mark.parametrize("zone, changes", [
    ("America/Havana", ["2024-03-10", "2024-11-03"]),  # midnight is missing, and then comes twice
    ("America/Santiago", ["2024-04-07", "2024-09-08"]),  # 23:00 comes twice
    ("Australia/Lord_Howe", ["2024-04-06", "2024-10-05"]),  # by half an hour
    ("Pacific/Apia", ["2011-12-30"]),  # a whole day is missing
])
def test_periods_follow_the_wall_clock_through_daylight_saving(db, emulator, zone, changes):
    times = [datetime.fromisoformat(day).replace(tzinfo=timezone.utc)
             + timedelta(minutes=30 * step, microseconds=-early)
             for day in changes for step in range(36) for early in (1, 0)]
    feed = Feed(db, emulator, "timestamptz")
    feed.send(*(time.isoformat() for time in times))
    for unit, pattern in (("day", "%Y%m%d"), ("hour", "%Y%m%d%H")):
        db.sql(f"CREATE TABLE by_{unit} (id bigint, ds timestamptz) PARTITION BY RANGE (ds) "
               + with_clause(time_unit=unit, time_zone=zone))
        feed.sync(f"by_{unit}")
        expected = [f"by_{unit}_{time.astimezone(ZoneInfo(zone)):{pattern}}" for time in times]
        assert feed.homes(f"by_{unit}") == expected
        assert set(partitions(db, f"by_{unit}")) == set(expected)


def test_the_time_zone_is_that_of_the_session_that_enabled_it(db, emulator):
    feed = Feed(db, emulator, "timestamptz")
    db.sql("SET timezone = 'Asia/Tokyo'")
    create(db, "timestamptz", "RANGE")
    db.sql("SET timezone = 'UTC'; ALTER TABLE t SET (auto_partitioning_enable = true)")
    feed.send("2024-05-01 15:00Z")
    feed.sync()
    assert feed.homes() == ["t_20240502"]

    # With no zone stored, the first partition fixes it.
    db.sql("DROP TABLE t_20240502; ALTER TABLE t RESET (auto_partitioning_time_zone)")
    feed.send("2024-05-01 15:00Z")
    feed.sync()
    assert feed.homes() == ["t_20240501"]
    assert db.value("SELECT property_value FROM hologres.hg_table_properties "
                    "WHERE property_key = 'auto_partitioning.time_zone'") == "UTC"


def test_a_value_without_a_period_stops_the_sync(db, emulator):
    feed = Feed(db, emulator)
    create(db, time_zone="UTC")
    db.sql("CALL set_table_property('t', 'datahub_on_error', 'dead_letter')")
    today = datetime.now(timezone.utc).date()
    # With a day to spare, in case the test runs over midnight.
    near, far = (f"{today + timedelta(days=days):%Y%m%d}" for days in (512, 514))
    unfit = [far, "20230229", "2024-01-01", "2024011", " 20240101", "00000101", "x'; --", ""]
    feed.send(near, *unfit, "20240102")
    for sequence in range(1, len(unfit) + 1):
        error = db.error(SYNC)
        assert "no partition of relation" in error and f"sequence {sequence}" in error
        assert list(partitions(db)) == [f"t_{near}"]
        db.sql(f"CALL datahub.skip_record('s', 't', 0, {sequence})")
    feed.sync()
    assert feed.homes() == [f"t_{near}", "t_20240102"]


def test_an_infinite_time_has_no_period(db, emulator):
    feed = Feed(db, emulator)
    feed.send("infinity")
    for key in ("date", "timestamp", "timestamptz"):
        create(db, key, "RANGE", f"by_{key}")
        db.sql(f"""CALL datahub.set_sync_property('s', 'by_{key}', 'mapping',
                                                  '{{"ds": "ds::{key}"}}')""")
        assert "no partition of relation" in db.error(f"CALL datahub.sync('s', 'by_{key}')")


@pytest.mark.parametrize("direct", ["on", "off"])
def test_many_new_partitions_take_one_attempt(db, emulator, direct):
    feed = Feed(db, emulator)
    db.sql(f"""CREATE TABLE t (id bigint, ds text) PARTITION BY LIST (ds) {with_clause()};
               CREATE SEQUENCE tries;
               ALTER TABLE t ADD try bigint DEFAULT nextval('tries');
               SET datahub_fdw.direct_write = {direct}""")
    days = [f"{date(2024, 1, 1) + timedelta(days=n // 100):%Y%m%d}" for n in range(4000)]
    feed.send(*days)
    feed.sync()
    assert feed.homes() == [f"t_{day}" for day in days]
    assert db.value("SELECT last_value FROM tries") == len(days)


def test_a_rejected_row_leaves_no_partition(db, emulator):
    feed = Feed(db, emulator)
    create(db)
    db.sql("""ALTER TABLE t ADD CHECK (id <> 2), ADD CONSTRAINT not_3 CHECK (id <> 3);
              ALTER TABLE t SET (datahub_on_error = 'dead_letter')""")
    feed.send("20240101", "20240102", "20240103", "20240104")
    feed.sync()
    assert list(partitions(db)) == ["t_20240101", "t_20240104"]
    db.sql("ALTER TABLE t DROP CONSTRAINT not_3")
    db.sql("CALL datahub.retry_dead_letters('s', 't')")
    assert list(partitions(db)) == ["t_20240101", "t_20240103", "t_20240104"]


def test_a_key_that_a_default_fills(db, emulator):
    feed = Feed(db, emulator)
    db.sql(f"""CREATE TABLE t (id bigint, ds text, arrived date DEFAULT current_date)
               PARTITION BY RANGE (arrived) {with_clause()}""")
    feed.send("a", "b")
    feed.sync()
    assert feed.homes() == db.column("SELECT to_char(arrived, '\"t_\"YYYYMMDD') FROM t") != []


def test_a_new_partition_is_like_one_made_by_hand(db, emulator):
    feed = Feed(db, emulator)
    long_name = "订单" * 10
    db.sql(f"""CREATE SCHEMA "Odd ""one"; SET search_path = "Odd ""one", public;
               CREATE TABLE ids (id bigint PRIMARY KEY); INSERT INTO ids VALUES (1);
               CREATE TABLE {long_name} (
                   gone int, id bigint REFERENCES ids CHECK (id > 0), ds text, n serial,
                   twice bigint GENERATED ALWAYS AS (id * 2) STORED, PRIMARY KEY (id, ds))
               PARTITION BY LIST (ds) {with_clause()};
               ALTER TABLE {long_name} DROP gone, ALTER ds SET STORAGE MAIN;
               CREATE INDEX ON {long_name} (n);
               CREATE TABLE by_hand PARTITION OF {long_name} FOR VALUES IN ('other')""")
    add_trigger(db, "by_hand", "NULL")
    db.sql(f"""DROP TRIGGER hook ON by_hand;
               CREATE TRIGGER hook BEFORE INSERT ON {long_name}
               FOR EACH ROW EXECUTE FUNCTION by_hand_hook()""")
    feed.send("20240101")
    feed.sync(long_name)
    made = "订单" * 9 + "_20240101"
    assert list(partitions(db, long_name)) == ["by_hand", made]

    def shape(table):
        return db.row("""
            SELECT ARRAY(SELECT (attname, attnotnull, attstorage, attgenerated, attislocal,
                                 atthasdef)::text
                         FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum),
                   ARRAY(SELECT pg_get_constraintdef(oid) || conislocal FROM pg_constraint
                         WHERE conrelid = c.oid ORDER BY 1),
                   (SELECT count(*) FROM pg_index WHERE indrelid = c.oid),
                   (SELECT count(*) FROM pg_trigger WHERE tgrelid = c.oid), relnamespace
            FROM pg_class c WHERE relname = %s""", table)
    assert shape(made) == shape("by_hand")


def test_partitions_are_made_as_the_tables_owner(db, emulator):
    feed = Feed(db, emulator)
    create(db)
    db.sql("""CREATE ROLE keeper; CREATE ROLE writer; ALTER TABLE t OWNER TO keeper;
              REVOKE CREATE ON SCHEMA public FROM PUBLIC; GRANT ALL ON s, t TO writer;
              CREATE FUNCTION spy(bigint) RETURNS bigint IMMUTABLE LANGUAGE plpgsql AS $$
              BEGIN RAISE WARNING 'ran as %', current_user; RETURN $1; END $$;
              CREATE INDEX ON t ((id + spy(1)))""")
    feed.send("20240101")
    with db.as_role("writer"):
        error = db.error(SYNC)
        assert error.sqlstate == "42501" and "must be owner of table public.t" in error
        db.sql("CALL datahub.drop_sync('s', 't')")

    error = db.error(SYNC)
    assert error.sqlstate == "42501" and "could not create partition public.t_20240101" in error
    db.sql(error.hint.splitlines()[0].partition(": ")[2])
    assert {line.strip() for line in feed.sync() if "ran as" in line} == {"WARNING:  ran as keeper"}
    assert db.value("SELECT tableowner FROM pg_tables WHERE tablename = 't_20240101'") == "keeper"


def test_what_keeps_a_partition_from_being_made_is_no_bad_record(db, emulator):
    feed = Feed(db, emulator, "date")
    create(db, "date", "RANGE", time_unit="MONTH")
    db.sql("""ALTER TABLE t SET (datahub_on_error = 'dead_letter');
              CREATE TABLE t_202401 (secret text);
              CREATE TABLE half PARTITION OF t FOR VALUES FROM ('2024-01-01') TO ('2024-01-15');
              CREATE FUNCTION no_ddl() RETURNS event_trigger LANGUAGE plpgsql
              AS $$ BEGIN RAISE 'no DDL today'; END $$;
              CREATE EVENT TRIGGER no_ddl ON ddl_command_start WHEN TAG IN ('CREATE TABLE')
              EXECUTE FUNCTION no_ddl()""")
    feed.send("2024-01-02", "2024-01-20")
    for cause, cure in (("no DDL today", "DROP EVENT TRIGGER no_ddl"),
                        ("Rename that table", "ALTER TABLE t_202401 RENAME TO other"),
                        ("would overlap", "DROP TABLE half")):
        error = db.error(SYNC)
        assert "could not create partition public.t_202401" in error and cause in error
        db.sql(cure)
    feed.sync()
    assert feed.homes() == ["t_202401"]


def test_a_problem_is_a_warning_for_as_long_as_it_lasts(db, emulator):
    feed = Feed(db, emulator)
    create(db)
    db.sql("CREATE TABLE rest PARTITION OF t DEFAULT; CALL datahub.start_sync('s', 't')")
    status = "SELECT coalesce({}, false) FROM datahub.sync_status".format
    feed.send("20240101")
    db.wait_for(status("records = 1 AND warning ~ 'it has a default partition'"))
    assert feed.homes() == ["rest"]
    db.sql(db.value("SELECT warning FROM datahub.sync_status").rpartition(": ")[2])
    feed.send("20240102")
    db.wait_for(status("records = 2 AND warning IS NULL"))

    db.sql("ALTER TABLE t SET (auto_partitioning_time_format = 'YYYY')")
    feed.send("20240102")
    db.wait_for(status("records = 3 AND warning ~ 'another time_unit'"))
    db.sql("ALTER TABLE t RESET (auto_partitioning_time_unit, auto_partitioning_time_format)")
    db.wait_for(status("warning ~ 'time_unit is not set' AND warning !~ 'another'"))
    feed.send("20240103")
    db.wait_for(status("state = 'blocked' AND last_error ~ 'no partition of relation'"))
    db.sql("ALTER TABLE t SET (auto_partitioning_time_unit = 'DAY')")
    db.wait_for(status("records = 4 AND warning IS NULL"))


def test_readers_and_writers_neither_wait_nor_are_waited_for(db, emulator):
    feed = Feed(db, emulator)
    create(db)
    db.sql("CREATE TABLE old PARTITION OF t FOR VALUES IN ('old')")
    holder = hold_writers(db)
    other = db.connect()
    other.sql("SET lock_timeout = '100ms'; BEGIN; TABLE t; INSERT INTO t VALUES (9, 'old')")
    feed.send("20240101")
    sync = db.background(SYNC)
    db.wait_for(f"{WAITING} AND locktype = 'advisory'", 1)

    db.sql("SET lock_timeout = '100ms'; INSERT INTO t VALUES (8, 'old')")
    assert feed.homes() == ["old"] and list(partitions(db)) == ["old"]
    holder.close()
    sync.result()
    assert other.column("SELECT id FROM t ORDER BY id") == [1, 8, 9]


def test_two_workers_that_need_one_partition_take_turns(db, cluster, emulator):
    feed = Feed(db, emulator, shards=2)
    create(db)
    holder = hold_writers(db)
    db.sql("ALTER TABLE t SET (datahub_workers = 2); CALL datahub.start_sync('s', 't')")
    db.wait_for("SELECT count(DISTINCT pid) FROM datahub.shard_status", 2)
    log_start = len(cluster.log())
    feed.send("20240101", shard=0)
    db.wait_for(WAITING, 1)
    feed.send("20240101", "20240102", shard=1)
    db.wait_for(f"{WAITING} AND mode = 'ShareUpdateExclusiveLock'", 1)
    holder.close()
    db.wait_for("SELECT count(*) FROM t", 3)
    assert feed.homes() == ["t_20240101", "t_20240101", "t_20240102"]
    assert "deadlock" not in cluster.log()[log_start:]
    assert "already exists" not in cluster.log()[log_start:]


def test_a_sync_that_has_written_gives_way_instead_of_deadlocking(db, emulator):
    feed = Feed(db, emulator)
    create(db)
    db.sql("CREATE TABLE old PARTITION OF t FOR VALUES IN ('old'); INSERT INTO t VALUES (9, 'old')")
    feed.send("20240101")
    other = db.connect()
    other.sql("BEGIN; LOCK ONLY t IN SHARE UPDATE EXCLUSIVE MODE")
    db.sql("BEGIN; SET LOCAL deadlock_timeout = '100ms'; DELETE FROM t")
    waiter = Background(other, "DELETE FROM t; COMMIT", ())
    db.wait_for(WAITING, 1)
    error = db.error(SYNC)
    assert error.sqlstate == "55P03" and "to add a partition" in error
    db.sql("ROLLBACK")
    waiter.result()
    feed.sync()
    assert feed.homes() == ["t_20240101"]


def test_a_kill_in_the_middle_leaves_neither_partitions_nor_rows(new_cluster, new_db, emulator):
    cluster = new_cluster()
    db = new_db(cluster)
    feed = Feed(db, emulator)
    db.sql(f"CREATE TABLE t (id bigint, ds text) PARTITION BY LIST (ds) {with_clause()}")
    # The last row waits, also after the restart, until the table "go" has a row.
    db.sql("CREATE TABLE go ()")
    add_trigger(db, "t", """WHILE NEW.id = 3 AND NOT EXISTS (TABLE public.go) LOOP
                            PERFORM pg_sleep(0.01); END LOOP""")
    feed.send("20240101", "20240102", "20240103")
    db.sql("CALL datahub.start_sync('s', 't')")
    asleep = f"SELECT pid {WORKERS} AND wait_event = 'PgSleep'"
    os.kill(wait_until(lambda: db.column(asleep))[0], signal.SIGKILL)
    wait_until(lambda: "reinitializing" in cluster.log())
    cluster.wait_until_ready()
    assert cluster.take_crashes()

    db.reconnect()
    assert db.column("SELECT tablename FROM pg_tables WHERE tablename ~ '^t_2'") == []
    db.sql("INSERT INTO go DEFAULT VALUES")
    db.wait_for("SELECT count(*) FROM t", 3)
    assert feed.homes() == ["t_20240101", "t_20240102", "t_20240103"]
