"""Under default settings a sync stores what upstream had, or stops."""

from dataclasses import replace

import pytest

from harness import messages
from harness.binlog import Binlog
from harness.messages import Table
from harness.stream import KEYED, Stream, after, before, delete, insert

NEEDS_A_SETTING = "55000"
T = Table("shop", "t", {"id": "bigint", "v": "text"}, ("id",))


def row(key, v="v"):
    return {"id": key, "v": v}


def follow(db, failure, words):
    [line] = [line for line in failure.hint.splitlines() if words in line]
    db.sql(line[min(line.index(word) for word in ("CALL", "ALTER") if word in line):])


@pytest.mark.parametrize("on_error", ["stop", "dead_letter"])
def test_a_new_field_stops_the_sync(db, emulator, on_error):
    t = Stream(db, emulator, on_error=on_error)
    t.append_field("w")
    t.publish(insert(1, "a", "kept"))
    failure = t.error()
    assert failure.sqlstate == NEEDS_A_SETTING and t.rows() == t.dead_letters() == []
    follow(db, failure, "To copy it")
    assert t.synced() == [(1, "a", "kept")]


@pytest.mark.parametrize("format_name", messages.FORMATS)
@pytest.mark.parametrize("properties", [{}, {"filter": "jsonb_typeof(_row) = 'object'"}])
def test_a_new_member_stops_the_sync(db, emulator, format_name, properties):
    log = Binlog(db, emulator, format_name)
    t = log.into("t", "id bigint PRIMARY KEY", on_error="dead_letter", **properties)
    log.publish(messages.insert(T, {"id": 1}), messages.insert(T, row(2)))
    failure = t.error()
    assert failure.sqlstate == NEEDS_A_SETTING and t.ids() == [1] and t.dead_letters() == []
    follow(db, failure, "To copy it")
    assert t.synced() == [(1, None), (2, "v")]


def test_columns_leaves_out_a_new_field_with_no_warning(db, emulator):
    t = Stream(db, emulator)
    t.set(columns="id, v")
    t.append_field("w")
    t.publish(insert(1, "a", "left out"))
    assert t.synced() == [(1, "a")] and t.status("warning") is None


@pytest.mark.parametrize("properties", [
    {"columns": "id"}, {"filter": "_row ->> 'v' = 'v'"},
    {"mapping": {"n": "length(_row ->> 'v')"}}, {"mapping": {"n": "length(_row::text)"}}])
def test_a_member_that_a_property_accounts_for_is_not_new(db, emulator, properties):
    log = Binlog(db, emulator)
    t = log.into("t", "id bigint PRIMARY KEY, n int")
    t.set(**properties)
    log.publish(messages.insert(T, row(1)))
    assert t.synced("id") == [(1,)] and t.status("warning") is None


@pytest.mark.parametrize("layout", ["dts", "dts_old", "dataworks"])
@pytest.mark.parametrize("in_one_batch", [True, False])
@pytest.mark.parametrize("way_on, ids", [("all but the first", [1, 3]), ("merge", [1, 2, 3])])
def test_a_flat_topic_stops_at_its_second_table(db, emulator, layout, in_one_batch, way_on, ids):
    t = Stream(db, emulator, layout=layout, on_error="dead_letter")
    t.publish(insert(1, "a"))
    if not in_one_batch:
        t.call()
    t.publish(replace(insert(2, "b"), table="other"), insert(3, "c"))
    failure = t.error()
    assert failure.sqlstate == NEEDS_A_SETTING and t.ids() == [1]
    follow(db, failure, way_on)
    t.call()
    assert t.ids() == ids


@pytest.mark.parametrize("first, second, ids", [("other", "n", [1, 2]), ("n", "other", [])])
def test_the_images_of_two_tables_are_no_pair(db, emulator, first, second, ids):
    t = Stream(db, emulator, tables="n")
    t.publish(insert(1, "a"), replace(before(1, "a"), table=first),
              replace(after(2, "b"), table=second))
    t.call()
    assert t.ids() == ids


@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_pair_of_messages_that_a_split_divides_is_one_update(db, emulator, is_mirror):
    log = Binlog(db, emulator, "dataworks")
    sync = log.into("t", KEYED)
    if is_mirror:
        sync = log.mirror("public")
    db.sql("""CREATE TABLE child (t bigint REFERENCES t ON DELETE CASCADE);
              INSERT INTO t VALUES (1, 'old'); INSERT INTO child VALUES (1)""")
    old, new = messages.write("dataworks", [messages.update(T, row(1, "old"), row(1, "new"))])
    emulator.publish(*log.topic, [old])
    child = emulator.split(*log.topic, 0)[0]
    log.publish(messages.insert(T, row(7)), shard=child)
    emulator.publish(*log.topic, [new], shard=child)
    sync.call()
    assert db.rows("TABLE t ORDER BY 1") == [(1, "new"), (7, "v")]
    assert db.rows("TABLE child") == [(1,)]


@pytest.mark.parametrize("patterns", ["orders_*", "orders_1", "*.orders_1",
                                      "shop.orders_1, shop.orders_2"])
@pytest.mark.parametrize("is_mirror", [False, True])
def test_a_truncate_spares_the_rows_of_tables_not_yet_met(db, emulator, patterns, is_mirror):
    log = Binlog(db, emulator)
    orders_1 = replace(T, name="orders_1")
    sync = log.into("t", KEYED, on_truncate="apply", tables=patterns)
    if is_mirror:
        sync = log.mirror("public", routes=dict.fromkeys(patterns.split(", "), "t"))
    db.sql("INSERT INTO t VALUES (1, 'of this table'), (2, 'of another')")
    log.publish(messages.truncate(orders_1))
    for _ in range(2):
        assert sync.error().sqlstate == NEEDS_A_SETTING and db.value("SELECT count(*) FROM t") == 2
        sync.call("reset_sync")
    sync.set(**{"routes": {"shop.orders_1": "t"}} if is_mirror else {"tables": "shop.orders_1"})
    sync.call()
    assert db.rows("TABLE t") == []


def debezium(op, connector, **images):
    return {"op": op, "source": {"connector": connector, "db": "shop", "table": "t"}, **images}


@pytest.mark.parametrize("properties", [
    {"filter": "_row ->> 'v' = 'in'"}, {"filter": "_row @> '{\"v\": \"in\"}'"},
    {"version_column": "n"}, {"version_column": "n", "mapping": {"n": "(_row -> 'n')::int"}}])
def test_only_the_key_of_a_debezium_delete_is_believed(db, emulator, properties):
    log = Binlog(db, emulator, "debezium")
    t = log.into("t", f"{KEYED}, n int", **properties)
    log.publish_raw(debezium("c", "postgresql", after={"id": 1, "v": "in", "n": 5}))
    assert t.synced("id") == [(1,)]
    log.publish_raw(debezium("d", "postgresql", before={"id": 1, "v": "", "n": 0}))
    assert t.synced() == []


@pytest.mark.parametrize("connector, properties", [
    ("mysql", {"version_column": "n"}),
    ("postgresql", {"filter": "_row ->> 'v' = 'in' AND _operation <> 'delete'"}),
    ("postgresql", {"filter": "_row ->> 'id' <> '1'"})])
def test_what_can_be_believed_still_holds_a_delete_back(db, emulator, connector, properties):
    log = Binlog(db, emulator, "debezium")
    t = log.into("t", f"{KEYED}, n int", **properties)
    db.sql("INSERT INTO t VALUES (1, 'in', 5)")
    log.publish_raw(debezium("d", connector, before={"id": 1, "v": "", "n": 0}))
    assert t.synced("id") == [(1,)]


@pytest.mark.parametrize("between", ["nothing", "a call", "a split", "a call and a split"])
def test_with_the_event_time_as_version_a_later_change_in_the_shard_wins(db, emulator, between):
    t = Stream(db, emulator, f"{KEYED}, at timestamptz", mapping={"at": "_event_time"},
               version_column="at")
    t.publish(*(replace(insert(key, "first"), time=1_718_000_010) for key in (1, 2)))
    if "call" in between:
        t.call()
    shard = emulator.split(*t.topic, 0)[0] if "split" in between else 0
    t.publish(*(replace(change, time=1_718_000_005)
                for change in (before(1, "first"), after(1, "waited"), delete(2))), shard=shard)
    assert t.synced("id, v") == [(1, "waited")]


def test_with_the_event_time_as_version_an_older_change_in_another_shard_loses(db, emulator):
    t = Stream(db, emulator, f"{KEYED}, at timestamptz", mapping={"at": "_event_time"},
               version_column="at", shards=2)
    t.publish(replace(insert(1, "new"), time=1_718_000_010))
    t.call()
    t.publish(replace(insert(1, "old"), time=1_718_000_005), shard=1)
    assert t.synced("id, v") == [(1, "new")]
