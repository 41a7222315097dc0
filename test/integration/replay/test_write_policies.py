"""Keys, marks, versions and expressions, case by case. test_replay_law.py combines them."""

from datetime import datetime, timezone

import pytest

from harness.emulator import Record
from harness.stream import KEYLESS, Stream, after, before, delete, insert, set_properties

VERSIONED = (("id", "BIGINT"), ("v", "STRING"), ("version", "BIGINT"))


def test_upsert_mode_without_a_key_names_key(db, emulator):
    t = Stream(db, emulator, "id bigint UNIQUE, v text", layout="none",
               upsert_mode="insert_or_ignore")
    t.publish(insert(1, "a"), insert(1, "b"))
    assert t.error().sqlstate == "23505"
    assert 'property "key"' in t.status("warning")
    t.set(key=" `ID` ")
    assert t.synced() == [(1, "a")]
    assert t.status("warning") is None


def test_a_natural_key_keeps_the_serial_primary_key(db, emulator):
    t = Stream(db, emulator, "n serial PRIMARY KEY, id bigint, v text, UNIQUE (v, id)", key="id, v")
    t.publish(insert(1, "a"), insert(2, "a"), insert(1, "a"), delete(2, "a"))
    assert t.synced() == [(1, 1, "a")]


def test_a_replica_identity_index_is_the_key_of_a_change_stream(db, emulator):
    t = Stream(db, emulator, "id bigint NOT NULL, v text")
    db.sql("CREATE UNIQUE INDEX i ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX i")
    t.publish(insert(1, "a"), insert(2, "b"), before(1), after(1, "c"), delete(2))
    assert t.synced() == [(1, "c")]


@pytest.mark.parametrize("partition_by", ["", "LIST (v)"])
def test_under_full_identity_one_of_equal_rows_changes(db, emulator, partition_by):
    t = Stream(db, emulator, "id bigint, v text, doc json, _sequence bigint, at timestamptz",
               fields=(("id", "BIGINT"), ("v", "STRING"), ("doc", "STRING")),
               partition_by=partition_by)
    if partition_by:
        db.sql("CREATE TABLE a PARTITION OF t FOR VALUES IN ('a'); "
               "CREATE TABLE others PARTITION OF t DEFAULT")
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    t.set(mapping={"at": "clock_timestamp()"})
    t.publish(*[insert(1, "a", "{}")] * 3, insert(2, None, None), insert(2, "b", None),
              delete(1, "a", "{}"), before(1, "a", "{}"), after(1, "b", "[]"),
              delete(2, None, None))
    assert t.synced("id, v, doc::text") == [(1, "a", "{}"), (1, "b", "[]"), (2, "b", None)]
    assert t.status("warning") is None

    t.set(on_error="dead_letter")
    t.publish(delete(1, "a", "[]"), after(1, "c", None))
    assert len(t.synced()) == 3
    assert t.dead_letters("sqlstate") == ["P0002", "22000"]


@pytest.mark.parametrize("changes, rows", [
    ([delete(2, "b")], [(1, "a")]), ([before(2, "b"), after(2, "c")], [(1, "a"), (2, "c")])])
def test_under_full_identity_a_change_that_matches_no_row_stops(db, emulator, changes, rows):
    t = Stream(db, emulator, "id bigint, v text")
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    t.publish(delete(0, "the table is empty"), insert(1, "a"), *changes)
    assert t.error().sqlstate == "P0002" and t.rows() == [(1, "a")]
    db.sql("INSERT INTO t VALUES (2, 'b')")
    assert t.synced() == rows


def test_under_full_identity_a_filter_that_is_null_excludes_both_images(db, emulator):
    t = Stream(db, emulator, "id bigint, v text", filter="v <> 'x'")
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    t.publish(insert(1, "a"), insert(2), insert(3), delete(2), before(3), after(3, "c"))
    assert t.synced() == [(1, "a"), (3, "c")]


def test_a_lower_version_is_passed_over_also_in_a_retry(db, emulator):
    t = Stream(db, emulator, "id bigint PRIMARY KEY, v text CHECK (v <> 'bad'), version int",
               fields=VERSIONED, version_column="Version", on_error="dead_letter")
    t.publish(insert(1, "bad", 2), insert(1, "five", 5), insert(1, "three", 3), delete(1, None, 4))
    assert t.synced() == [(1, "five", 5)]
    db.sql("ALTER TABLE t DROP CONSTRAINT t_v_check")
    assert "1 applied" in t.call("retry_dead_letters")
    assert t.rows() == [(1, "five", 5)]


@pytest.mark.parametrize("direct", ["on", "off"])
def test_a_mark_can_be_the_time_of_the_change(db, emulator, direct):
    db.sql(f"SET datahub_fdw.direct_write = {direct}")
    t = Stream(db, emulator, "id bigint PRIMARY KEY, v text, gone timestamptz", on_delete="mark",
               deleted_column="gone", upsert_mode="insert_or_ignore")
    t.publish(insert(1, "a"), insert(2, "b"), delete(2), insert(2, "c"), delete(3))
    emulator.publish(*t.topic, [["D", "Y", "N", "7", "i", "d", "n", "1718000000", 1, None]])
    assert t.synced() == [(1, "a", datetime.fromtimestamp(1718000000, timezone.utc)),
                          (2, "c", None)]


def test_a_kept_null_does_not_meet_the_domain_of_its_column(db, emulator):
    db.sql("CREATE DOMAIN word AS text NOT NULL")
    t = Stream(db, emulator, "id bigint PRIMARY KEY, v word", keep_on_null="v",
               on_error="dead_letter")
    t.publish(insert(1, "a"), before(1), after(1, None), before(1), after(2, None),
              before(3), after(3, None))
    assert t.synced() == [(2, "a")]
    assert all("has no row with its key" in message for message in t.dead_letters("message"))
    db.sql("INSERT INTO t VALUES (3, 'loaded')")
    t.call("retry_dead_letters")
    assert t.rows() == [(2, "a"), (3, "loaded")] and t.dead_letters() == []


@pytest.mark.parametrize("columns, properties, words", [
    ("id bigint, v text", {"key": "id"}, "no unique index"),
    ("id bigint UNIQUE DEFERRABLE, v text", {"key": "id"}, "no unique index"),
    ("id bigint PRIMARY KEY, v text", {"key": "nope"}, '"nope"'),
    ("id bigint PRIMARY KEY, v text", {"on_delete": "mark"}, "ADD COLUMN _deleted boolean"),
    ("id bigint PRIMARY KEY, v text, _deleted int", {"on_delete": "mark"}, "cannot mark"),
    ("id bigint PRIMARY KEY, v text, _deleted timestamptz NOT NULL", {"on_delete": "mark"},
     "cannot mark"),
    ("id bigint PRIMARY KEY, v boolean", {"on_delete": "mark", "deleted_column": "v"},
     "the stream fills it too"),
    ("id bigint PRIMARY KEY, v text, n int", {"version_column": "n"}, "is not filled"),
    ("id bigint PRIMARY KEY, v json", {"version_column": "v"}, "no order"),
    ("id bigint PRIMARY KEY, v text", {"keep_on_null": "w"}, '"w"'),
    (f"{KEYLESS}, _deleted boolean", {"on_delete": "mark"}, "needs a key"),
    (KEYLESS, {"version_column": "v"}, "needs a key"),
    (KEYLESS, {"keep_on_null": "*"}, "needs a key"),
    ("id bigint PRIMARY KEY, v text", {"filter": "_row IS NULL"}, "there is no _row")])
def test_an_impossible_combination_is_refused_before_any_record(db, emulator, columns, properties,
                                                                words):
    t = Stream(db, emulator, columns, on_error="dead_letter", **properties)
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    t.publish(insert(1, "t"))
    failure = t.error()
    assert words in failure and failure.hint
    assert t.rows() == t.dead_letters() == []
    assert db.value("SELECT bool_or(NOT ok) FROM datahub.check('src.t', 't')")


def test_expressions_see_the_change(db, emulator):
    t = Stream(db, emulator, "id bigint PRIMARY KEY, v text, at timestamptz")
    t.set(tables="*")
    t.set(mapping={"v": "concat_ws(' ', _operation, _source_database, _source_table, '$1')",
                   "at": "_event_time"}, filter="_source_table IS DISTINCT FROM 'other'")
    assert "_source_table" in db.value(
        "SELECT value FROM datahub.sync_properties WHERE key = 'filter'")
    emulator.publish(*t.topic, [
        Record(["I", "N", "Y", "1", "i", "shop", "t", "1718000000", 1, None]),
        Record(["U", "N", "Y", "2", "i", None, None, None, 2, None]),
        Record(["I", "N", "Y", "3", "i", "shop", "other", None, 3, None])])
    assert t.synced() == [(1, "insert shop t $1", datetime.fromtimestamp(1718000000, timezone.utc)),
                          (2, "update $1", None)]


def test_a_source_column_hides_a_value_of_the_change(db, emulator):
    t = Stream(db, emulator, "id bigint PRIMARY KEY, w text")
    db.sql("ALTER FOREIGN TABLE src.t ALTER v OPTIONS (ADD field 'v');"
           "ALTER FOREIGN TABLE src.t RENAME v TO _operation")
    t.set(mapping={"w": "_operation"})
    t.publish(insert(1, "mine"))
    assert t.synced() == [(1, "mine")]


def test_the_expressions_of_a_table_run_as_its_owner(db, emulator):
    t = Stream(db, emulator)
    db.sql("CREATE ROLE ann; ALTER TABLE t OWNER TO ann")
    with db.as_role("ann"):
        assert "syntax error" in db.error("CALL set_table_property('t', 'datahub_filter', 'id >')")
        set_properties(db, "t", mapping={"v": "current_user || v"}, filter="id > 1")
    t.set(run_as_owner="on")
    t.publish(insert(1, "!"), insert(2, "!"))
    assert t.synced() == [(2, "ann!")]


def test_a_sync_that_cannot_become_the_owner_needs_its_own_expressions(db, emulator):
    t = Stream(db, emulator, filter="id > 1")
    db.sql("CREATE ROLE bob; GRANT USAGE ON SCHEMA src TO bob; GRANT ALL ON t, src.t TO bob")
    t.publish(insert(1), insert(2))
    with db.as_role("bob"):
        failure = t.error()
        assert failure.sqlstate == "42501"
        db.sql(failure.hint[failure.hint.index("CALL"):])
        assert t.synced("id") == [(1,), (2,)]
