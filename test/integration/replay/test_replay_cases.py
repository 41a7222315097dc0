"""Small inputs of the kinds that have broken other stream-to-database sinks."""

from functools import partial

import pytest

from harness.stream import KEYED, KEYLESS, Change, Stream, after, delete, insert, numbered, update

needs = pytest.mark.needs

REPLACED_TWICE = [insert(1, "a"), delete(1), insert(1, "b"), delete(1), insert(1, "c")]
IGNORE = {"upsert_mode": "insert_or_ignore"}

# keywords of Stream, changes, the rows that result
CASES = {
    "written twice": ({}, [insert(1, "a"), insert(1, "b")], [(1, "b")]),
    "written twice, ignoring": (IGNORE, [insert(1, "a"), insert(1, "b")], [(1, "a")]),
    "deleted between writes": ({}, REPLACED_TWICE, [(1, "c")]),
    "deleted between writes, ignoring": (IGNORE, REPLACED_TWICE, [(1, "c")]),
    "updated, ignoring": (IGNORE, [insert(1, "a"), update(1, to=(1, "b"))], [(1, "b")]),
    "keys shift": (
        {}, [insert(1, "a"), insert(2, "b"), update(2, to=(3, "b")), update(1, to=(2, "a"))],
        [(2, "a"), (3, "b")]),
    "all key": (
        {"columns": "id bigint, v text, PRIMARY KEY (id, v)", "upstream_key": ["id", "v"]},
        [insert(1, "2"), insert(1, "2")], [(1, "2")]),
    "unique values swap": (
        {"columns": "id bigint PRIMARY KEY, v text UNIQUE"},
        [insert(1, "a"), insert(2, "b"), update(1, to=(1, "x")), update(2, to=(2, "a")),
         update(1, to=(1, "b"))], [(1, "b"), (2, "a")]),
    "full load": ({}, [Change("load", after=(1, "a"))], [(1, "a")]),
    "a missing row is deleted": ({}, [delete(1), insert(2, "a")], [(2, "a")]),
    "a missing row is updated": (IGNORE, [update(1, to=(1, "a"))], [(1, "a")]),
    "an update has no old row": ({}, [insert(1, "a"), after(1, "b")], [(1, "b")]),
    "a delete and an insert are no update": (
        IGNORE, [insert(1, "a"), insert(2, "a"), delete(1), insert(2, "b")], [(2, "a")]),
    "a delete reads only its key": (
        {"columns": "id bigint PRIMARY KEY, v int NOT NULL"},
        [insert(1, "1"), insert(2, "2"), delete(1, "junk"), update(2, "junk", to=(2, "3"))],
        [(2, 3)]),
}


@pytest.fixture(params=[1, None], ids=["one by one", "batched"])
def new_stream(request, db, emulator, format_name):
    return partial(Stream, db, emulator, format=format_name, batch_size=request.param)


def test_small_streams(new_stream):
    for number, (case, (keywords, changes, rows)) in enumerate(CASES.items()):
        stream = new_stream(name=f"case_{number}", **keywords)
        stream.publish(*changes)
        assert stream.synced() == rows, case


@needs("pairs")
def test_a_lone_after_image_is_a_write(new_stream):
    stream = new_stream(**IGNORE)
    stream.publish(insert(1, "a"), after(1, "b"))
    assert stream.synced() == [(1, "a")]


@pytest.mark.parametrize("key", [2, pytest.param(3, marks=needs("key_changes"))])
def test_no_update_runs_an_on_delete_action(db, new_stream, key):
    stream = new_stream()
    db.sql("""CREATE TABLE child (id bigint REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE);
              INSERT INTO t VALUES (1, 'a'), (2, 'a'); INSERT INTO child VALUES (1), (2)""")
    stream.publish(update(1, to=(1, "b")), update(2, to=(key, "a")))
    assert stream.synced() == [(1, "b"), (key, "a")]
    assert db.column("SELECT id FROM child ORDER BY id") == [1, key]
    assert stream.status("warning") is None


@needs("key_changes")
def test_an_update_is_rejected_as_one(new_stream):
    stream = new_stream("id bigint PRIMARY KEY, v int", on_error="dead_letter")
    stream.publish(insert(2, "2"), update(2, to=(3, "bad")))
    assert stream.synced() == [(2, 2)]
    assert stream.rejected() == [1]


@needs("inserts")
def test_null_and_the_empty_string_are_not_the_default(db, new_stream):
    for protocol in "json", "protobuf", "batch":
        stream = new_stream(f"{KEYED} DEFAULT 'd'", name=protocol, batch=protocol == "batch")
        db.sql(f"ALTER FOREIGN TABLE {stream.source} OPTIONS (ADD protocol %s)", protocol)
        stream.publish(insert(1, None), insert(2, ""))
        assert stream.synced() == [(1, None), (2, "")], protocol


@needs("plain")
def test_a_keyless_table_keeps_equal_rows(new_stream):
    stream = new_stream(KEYLESS)
    stream.publish(insert(1, "a"), insert(1, "a"))
    assert stream.synced() == [(1, "a"), (1, "a")]
    assert stream.synced() == [(1, "a"), (1, "a")]


def test_a_child_shard_follows_its_parent(emulator, new_stream):
    emulator.set_clock(frozen=True)
    emulator.configure(shard_order="descending")
    for event in "split", "merge", "empty_parent":
        stream = new_stream(name=f"after_{event}", shards=2)
        stream.publish(insert(1, "a"), shard=1)
        if event == "merge":
            child = emulator.merge(*stream.topic, 0, 1)
        else:
            child = emulator.split(*stream.topic, 1)[0]
        if event == "empty_parent":
            child = emulator.split(*stream.topic, child)[1]
        stream.publish(update(1, to=(1, "b")), shard=child)
        assert stream.synced() == [(1, "b")], event


def test_a_later_delete_in_another_shard_wins(emulator, new_stream):
    stream = new_stream(shards=2)
    stream.publish(insert(1, "a"), insert(2, "a"), shard=1)
    emulator.advance_clock(seconds=1)
    stream.publish(delete(1), shard=0)
    emulator.fault("latency", ms=100, action="read", shard=1)
    assert stream.synced() == [(2, "a")]


@pytest.mark.parametrize("text", [b"ab\0cd", b"ab\xffcd"])
def test_text_that_cannot_be_stored_is_never_cut_short(db, new_stream, text):
    stream = new_stream()
    stream.publish(insert(1, "a"), insert(2, text))
    assert "sequence 1" in stream.error()
    assert stream.rows() == [(1, "a")]
    db.sql("ALTER FOREIGN TABLE src.t OPTIONS (ADD invalid_text 'strip')")
    assert stream.synced() == [(1, "a"), (2, "abcd")]


def test_mysqls_zero_date_is_a_bad_record(new_stream):
    stream = new_stream("id bigint PRIMARY KEY, v timestamptz", timezone="UTC")
    stream.publish(insert(1, "0000-00-00 00:00:00"))
    assert "sequence 0" in stream.error()
    stream.set(on_error="dead_letter")
    assert stream.synced() == []
    assert ["0000-00-00 00:00:00" in each for each in stream.dead_letters("record::text")] == [True]


@pytest.mark.parametrize("on_error", ["stop", "dead_letter"])
def test_a_missing_partition_loses_nothing(db, new_stream, on_error):
    stream = new_stream(partition_by="RANGE (id)", on_error=on_error)
    db.sql("CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)")
    stream.publish(insert(1, "a"), insert(4711, "b"), insert(2, "c"))
    assert "4711" in stream.error()
    db.sql("CREATE TABLE high PARTITION OF t DEFAULT")
    assert stream.synced() == [(1, "a"), (2, "c"), (4711, "b")]
    assert stream.dead_letters() == []


def test_changes_reach_the_tables_that_inherit_from_the_target(db, new_stream):
    stream = new_stream()
    db.sql("CREATE TABLE heir () INHERITS (t); INSERT INTO heir VALUES (1, 'a'), (2, 'a')")
    stream.publish(update(1, to=(1, "b")), delete(2), insert(3, "c"))
    assert stream.synced("id, v, tableoid::regclass::text") == [(1, "b", "heir"), (3, "c", "t")]


def test_a_slow_server_gives_all_the_rows(emulator, new_stream):
    stream = new_stream(shards=2)
    stream.publish(*numbered(0, 12), shard=None)
    emulator.fault("short_page", records=0, times=3)
    emulator.fault("short_page", records=2, skip=3)
    emulator.fault("trickle", action="read", bytes=64, ms=10)
    stream.call()
    assert stream.ids() == list(range(12))


def test_a_domain_that_runs_queries_sees_the_earlier_rows(db, emulator):
    db.sql("""CREATE FUNCTION is_new(bigint) RETURNS boolean LANGUAGE plpgsql
                  AS 'BEGIN RETURN NOT EXISTS (SELECT FROM public.t WHERE v = $1); END';
              CREATE DOMAIN once AS bigint CHECK (is_new(VALUE))""")
    t = Stream(db, emulator, "id bigint PRIMARY KEY, v once", on_error="dead_letter")
    t.publish(insert(1, "0"), insert(2, "0"))
    assert t.synced() == [(1, 0)] and t.dead_letters() == [1]
