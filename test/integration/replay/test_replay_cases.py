"""Small inputs of the kinds that have broken other stream-to-database sinks."""

from functools import partial

import pytest

from harness.stream import KEYLESS, Change, Stream, after, before, delete, insert, numbered

REPLACED_TWICE = [insert(1, "a"), delete(1), insert(1, "b"), delete(1), insert(1, "c")]
IGNORE = {"upsert_mode": "insert_or_ignore"}

# keywords of Stream, changes, the rows that result
CASES = {
    "written twice": ({}, [insert(1, "a"), insert(1, "b")], [(1, "b")]),
    "written twice, ignoring": (IGNORE, [insert(1, "a"), insert(1, "b")], [(1, "a")]),
    "deleted between writes": ({}, REPLACED_TWICE, [(1, "c")]),
    "deleted between writes, ignoring": (IGNORE, REPLACED_TWICE, [(1, "c")]),
    "updated, ignoring": (IGNORE, [insert(1, "a"), before(1), after(1, "b")], [(1, "b")]),
    "keys shift": (
        {}, [insert(1, "a"), insert(2, "b"), before(2), after(3, "b"), before(1), after(2, "a")],
        [(2, "a"), (3, "b")]),
    "all key": (
        {"columns": "id bigint, v text, PRIMARY KEY (id, v)"}, [insert(1, "2"), insert(1, "2")],
        [(1, "2")]),
    "unique values swap": (
        {"columns": "id bigint PRIMARY KEY, v text UNIQUE"},
        [insert(1, "a"), insert(2, "b"), before(1), after(1, "x"), before(2), after(2, "a"),
         before(1), after(1, "b")], [(1, "b"), (2, "a")]),
    "flags as typed": (
        {}, [Change("i", "n", "y", (1, "a")), Change(" I ", None, None, (2, "a")),
             Change("u", " y", "n", (1,)), Change("u ", "N ", "y ", (3, "b")),
             Change(" d", "y", "n", (2,))], [(3, "b")]),
    "full load": ({}, [Change("F", "N", "Y", (1, "a"))], [(1, "a")]),
    "a missing row is deleted": ({}, [delete(1), insert(2, "a")], [(2, "a")]),
    "a missing row is updated": (IGNORE, [before(1), after(1, "a")], [(1, "a")]),
    "a delete and an insert are no pair": (
        IGNORE, [insert(1, "a"), insert(2, "a"), delete(1), insert(2, "b")], [(2, "a")]),
    "a lone after image is a write": (IGNORE, [insert(1, "a"), after(1, "b")], [(1, "a")]),
    "a delete reads only its key": (
        {"columns": "id bigint PRIMARY KEY, v int NOT NULL"},
        [insert(1, "1"), insert(2, "2"), delete(1, "junk"), before(2, "junk"), after(2, "3")],
        [(2, 3)]),
}


@pytest.fixture(params=[1, None], ids=["one by one", "batched"])
def new_stream(request, db, emulator):
    return partial(Stream, db, emulator, batch_size=request.param)


def test_small_streams(new_stream):
    for number, (case, (keywords, changes, rows)) in enumerate(CASES.items()):
        stream = new_stream(name=f"case_{number}", **keywords)
        stream.publish(*changes)
        assert stream.synced() == rows, case


def test_no_update_runs_an_on_delete_action(db, new_stream):
    stream = new_stream()
    db.sql("""CREATE TABLE child (id bigint REFERENCES t ON UPDATE CASCADE ON DELETE CASCADE);
              INSERT INTO t VALUES (1, 'a'), (2, 'a'); INSERT INTO child VALUES (1), (2)""")
    stream.publish(before(1), after(1, "b"), before(2), after(3, "a"))
    assert stream.synced() == [(1, "b"), (3, "a")]
    assert db.column("SELECT id FROM child ORDER BY id") == [1, 3]


def test_a_pair_is_rejected_as_one(new_stream):
    stream = new_stream("id bigint PRIMARY KEY, v int", on_error="dead_letter")
    stream.publish(insert(2, "2"), before(2), after(3, "bad"))
    assert stream.synced() == [(2, 2)]
    assert stream.dead_letters() == [1, 2]


@pytest.mark.parametrize("protocol", ["json", "protobuf", "batch"])
def test_null_and_the_empty_string_are_not_the_default(db, new_stream, protocol):
    stream = new_stream("id bigint PRIMARY KEY, v text DEFAULT 'd'", batch=protocol == "batch")
    db.sql("ALTER FOREIGN TABLE src.t OPTIONS (ADD protocol %s)", protocol)
    stream.publish(insert(1, None), insert(2, ""))
    assert stream.synced() == [(1, None), (2, "")]


def test_a_keyless_table_keeps_equal_rows(new_stream):
    stream = new_stream(KEYLESS, layout="none")
    stream.publish(insert(1, "a"), insert(1, "a"))
    assert stream.synced() == [(1, "a"), (1, "a")]
    assert stream.synced() == [(1, "a"), (1, "a")]


def test_records_from_before_a_field_was_appended_have_null_there(db, new_stream):
    stream = new_stream("id bigint PRIMARY KEY, v text, w text DEFAULT 'd'")
    stream.publish(insert(1, "a"))
    stream.append_field("w")
    stream.publish(insert(2, "b", "c"))
    db.sql("ALTER FOREIGN TABLE src.t ADD w text")
    assert stream.synced() == [(1, "a", None), (2, "b", "c")]


@pytest.mark.parametrize("event", ["split", "merge", "empty parent"])
def test_a_child_shard_follows_its_parent(emulator, new_stream, event):
    emulator.set_clock(frozen=True)
    emulator.configure(shard_order="descending")
    stream = new_stream(shards=2)
    stream.publish(insert(1, "a"), shard=1)
    if event == "merge":
        child = emulator.merge(*stream.topic, 0, 1)
    else:
        child = emulator.split(*stream.topic, 1)[0]
    if event == "empty parent":
        child = emulator.split(*stream.topic, child)[1]
    stream.publish(before(1), after(1, "b"), shard=child)
    assert stream.synced() == [(1, "b")]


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
    stream = new_stream("id bigint PRIMARY KEY, v timestamptz")
    stream.publish(insert(1, "0000-00-00 00:00:00"))
    assert "sequence 0" in stream.error()
    stream.set(on_error="dead_letter")
    assert stream.synced() == []
    assert stream.dead_letters("record->>'v'") == ["0000-00-00 00:00:00"]


def test_values_take_the_targets_types(new_stream):
    uuid = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
    stream = new_stream("id uuid PRIMARY KEY, j jsonb, b boolean",
                        fields=[("id", "STRING"), ("j", "STRING"), ("b", "BIGINT")])
    stream.publish(insert(uuid.upper(), '{"a": [1]}', 1))
    assert stream.synced("id::text, j, b") == [(uuid, {"a": [1]}, True)]


def test_odd_and_dropped_columns(db, new_stream):
    stream = new_stream('"order" bigint PRIMARY KEY, gone int, "User Name" text, "订单号" text',
                        fields=[("order", "BIGINT"), ("a", "STRING"), ("b", "STRING")])
    db.sql("""ALTER TABLE t DROP gone;
              ALTER FOREIGN TABLE src.t ALTER a OPTIONS (field 'a'), ALTER b OPTIONS (field 'b');
              ALTER FOREIGN TABLE src.t RENAME a TO "User Name";
              ALTER FOREIGN TABLE src.t RENAME b TO "订单号" """)
    stream.publish(insert(1, "x", "y"), insert(2), before(1), after(1, "张", "三"), delete(2))
    assert stream.synced() == [(1, "张", "三")]


@pytest.mark.parametrize("on_error", ["stop", "dead_letter"])
def test_a_missing_partition_loses_nothing(db, new_stream, on_error):
    stream = new_stream(partition_by="RANGE (id)", on_error=on_error)
    db.sql("CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)")
    stream.publish(insert(1, "a"), insert(4711, "b"), insert(2, "c"))
    assert "4711" in stream.error()
    db.sql("CREATE TABLE high PARTITION OF t DEFAULT")
    assert stream.synced() == [(1, "a"), (2, "c"), (4711, "b")]
    assert stream.dead_letters() == []


def test_a_slow_server_gives_all_the_rows(emulator, new_stream):
    stream = new_stream(shards=2)
    stream.publish(*numbered(0, 12), shard=None)
    emulator.fault("short_page", records=0, times=3)
    emulator.fault("short_page", records=2, skip=3)
    emulator.fault("trickle", action="read", bytes=64, ms=10)
    stream.call()
    assert stream.ids() == list(range(12))
