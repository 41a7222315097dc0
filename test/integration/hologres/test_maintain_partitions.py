"""datahub.maintain_partitions, and what setting its properties says."""

from datetime import datetime, timedelta, timezone

import pytest

from harness.releases import store_unchecked
from partitioned import partitions, with_clause

MAINTAIN = "CALL datahub.maintain_partitions('t')"


@pytest.fixture
def day(db):
    """day(n) labels the nth day from today, in a zone of the session where it is about noon."""
    now = datetime.now(timezone.utc)
    db.sql(f"SET timezone = {12 - now.hour}")
    return lambda n: f"{now + timedelta(days=n):%Y%m%d}"


def create(db, **keys):
    return db.notices("CREATE TABLE t (id bigint, ds text, PRIMARY KEY (id, ds)) "
                      f"PARTITION BY LIST (ds) {with_clause(**keys)}")


def attach(db, name, *values):
    db.sql(f"CREATE TABLE {name} PARTITION OF t FOR VALUES IN %s", values)


def said(notices):
    return [notice.splitlines()[0].partition(":  ")[2] for notice in notices]


def test_it_creates_and_drops_and_says_so(db, day):
    create(db, num_precreate=3, num_retention=2)
    for n in range(-6, 1):
        attach(db, f"t_{day(n)}", day(n))
    attach(db, "by_hand", day(-7))
    attach(db, f"u_{day(-8)}", day(-8))
    attach(db, f"t_{day(-9)}", day(-9), day(30))
    attach(db, f"t_{day(-10)}", day(-10), None)
    attach(db, f"t_{day(-11)}", day(2))
    db.sql(f"""ALTER TABLE t_{day(-4)} SET (keep_alive = 'true');
               ALTER TABLE t_{day(-5)} SET (keep_alive = 'false');
               CALL set_table_property('t_{day(-6)}', 'keep_alive', 'yes')""")
    before = set(partitions(db))
    assert said(db.notices(MAINTAIN)) == [f"dropped partition public.t_{day(-5)}",
                                          f"dropped partition public.t_{day(-3)}",
                                          f"created partition public.t_{day(1)}"]
    assert set(partitions(db)) ^ before == {f"t_{day(n)}" for n in (-5, -3, 1)}
    assert db.value(f"SELECT to_regclass('t_{day(-3)}')") is None
    assert db.notices(MAINTAIN) == []


def test_by_default_it_makes_four_and_keeps_all(db, day):
    create(db)
    attach(db, "t_19990101", "19990101")
    db.sql(MAINTAIN)
    assert list(partitions(db)) == ["t_19990101"] + [f"t_{day(n)}" for n in range(4)]


@pytest.mark.parametrize("key", ["date", "timestamp", "timestamptz"])
def test_a_range_is_dropped_only_if_it_lies_within_its_period(db, day, key):
    db.sql(f"CREATE TABLE t (ds {key}) PARTITION BY RANGE (ds) "
           + with_clause(num_precreate=2, num_retention=0))
    for name, lower, upper in (("19690101", "MINVALUE", "'19690102'"),
                               ("19690105", "'19690105'", "'19690106'"),
                               ("20200101", "'20200101'", "'20200103'"),
                               (day(-1), f"'{day(-1)}'", f"'{day(0)}'")):
        db.sql(f"CREATE TABLE t_{name} PARTITION OF t FOR VALUES FROM ({lower}) TO ({upper})")
    db.sql(MAINTAIN)
    assert list(partitions(db)) == ["t_19690101", "t_20200101", f"t_{day(0)}", f"t_{day(1)}"]
    assert db.value("INSERT INTO t VALUES (now()) RETURNING tableoid::regclass") == f"t_{day(0)}"


def test_it_drops_nothing_that_is_still_needed(db, day):
    create(db, num_retention=0, num_precreate=0)
    attach(db, "t_20200101", "20200101")
    db.sql("""CREATE TABLE notes (id bigint, ds text, FOREIGN KEY (id, ds) REFERENCES t);
              INSERT INTO t VALUES (1, '20200101'); INSERT INTO notes TABLE t;
              CREATE VIEW v AS TABLE t_20200101""")
    assert db.error(MAINTAIN).sqlstate == "23503"
    db.sql("DELETE FROM notes")
    assert db.error(MAINTAIN).sqlstate == "2BP01"
    db.sql(f"DROP VIEW v; {MAINTAIN}")
    assert partitions(db) == {}


def test_readers_wait_only_when_there_is_something_to_drop(db, day):
    create(db, num_retention=1)
    db.connect().sql("BEGIN; TABLE t")
    db.sql(f"SET lock_timeout = '50ms'; {MAINTAIN}")
    assert len(partitions(db)) == 4
    db.sql("""CREATE TABLE t_20200101 (LIKE t);
              ALTER TABLE t ATTACH PARTITION t_20200101 FOR VALUES IN ('20200101')""")
    assert db.error(MAINTAIN).sqlstate == "55P03"


INVALID = [("keep_alive", "for ever"), *((f"auto_partitioning.{key}", value) for key, value in [
    ("enable", "maybe"), ("time_unit", "WEEK"), ("time_format", "DD/MM"), ("time_zone", "UTC+8"),
    ("time_zone", "Mars"), ("num_precreate", "513"), ("num_retention", "7 days")])]


def test_an_invalid_value_is_refused(db):
    create(db)
    stored = db.rows("TABLE hologres.hg_table_properties")
    for key, value in INVALID:
        for statement in (f"CALL set_table_property('t', '{key}', '{value}')",
                          f"ALTER TABLE t SET ({key.replace('.', '_')} = '{value}')"):
            assert db.error(statement).sqlstate == "22023", statement
    assert db.rows("TABLE hologres.hg_table_properties") == stored


def test_an_invalid_value_that_is_stored_drops_nothing(db):
    create(db, num_retention=0)
    attach(db, "t_19990101", "19990101")
    for key, value in INVALID:
        db.sql("BEGIN")
        store_unchecked(db, "t_19990101" if key == "keep_alive" else "t", key, value)
        error = db.error(MAINTAIN)
        assert error.sqlstate == "55000" and f"'{key}', '<value>')" in error.hint
        db.sql("ROLLBACK")


def test_a_sessions_posix_zone_does_not_become_the_tables(db):
    db.sql("SET TimeZone = 'UTC+8'")
    create(db)
    error = db.error(MAINTAIN)
    assert error.sqlstate == "55000" and partitions(db) == {}
    db.sql(error.hint.rpartition(": ")[2].replace("<value>", "Asia/Shanghai"))
    db.sql(MAINTAIN)
    assert len(partitions(db)) == 4


def test_each_problem_is_named_when_it_is_set_and_when_it_matters(db):
    for definition, keys, words in [
        ("(ds text)", {}, "no partition key that holds a time"),
        ("(ds text) PARTITION BY HASH (ds)", {}, "no partition key that holds a time"),
        ("(ds text) PARTITION BY RANGE (ds)", {}, "no partition key that holds a time"),
        ("(ds text) PARTITION BY LIST (lower(ds))", {}, "no partition key that holds a time"),
        ("(ds date, n int) PARTITION BY RANGE (ds, n)", {}, "no partition key that holds a time"),
        ("(ds date) PARTITION BY LIST (ds)", {"time_unit": "HOUR"}, "cannot hold an hour"),
        ("(ds int) PARTITION BY LIST (ds)", {"time_format": "YYYY-MM-DD"}, "cannot hold hyphens"),
        ("(ds text) PARTITION BY LIST (ds)", {"time_format": "YYYYMM"}, "another time_unit"),
    ]:
        (warning,) = db.notices(f"CREATE TABLE t {definition} {with_clause(**keys)}")
        assert warning.startswith("WARNING") and words in warning
        error = db.error(MAINTAIN)
        assert error.sqlstate == "55000" and words in error
        if error.hint.startswith("CALL"):
            db.sql(f"{error.hint}; {MAINTAIN}")
        db.sql("DROP TABLE t")


def test_its_hints_lead_from_a_plain_table_to_partitions(db):
    db.sql("CREATE TABLE t (ds text) PARTITION BY LIST (ds); CREATE ROLE other")
    for _ in ("enable", "time_unit"):
        db.sql("CALL" + db.error(MAINTAIN).hint.partition("CALL")[2])
    with db.as_role("other"):
        assert db.error(MAINTAIN).sqlstate == "42501"
    assert db.error("CALL datahub.maintain_partitions(NULL)").sqlstate == "22004"
    assert db.error("CALL datahub.maintain_partitions(1)").sqlstate == "42P01"
    db.sql(MAINTAIN)
    assert len(partitions(db)) == 4


def test_the_pg_cron_line_runs_as_printed(installation, new_cluster, new_db):
    if not installation.has_extension("pg_cron"):
        pytest.skip("pg_cron is not installed")
    cluster = new_cluster(shared_preload_libraries="pg_cron, datahub_fdw")
    db = new_db(cluster)
    (notice,) = create(db, num_retention=7)
    with cluster.connect() as admin:
        admin.sql("CREATE EXTENSION pg_cron; SELECT" + notice.partition("SELECT")[2])
        database, command = admin.row("SELECT database, command FROM cron.job")
    assert database == db.database
    db.sql(command)
    assert len(partitions(db)) == 4
