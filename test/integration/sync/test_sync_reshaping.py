"""filter, mapping and new_fields."""

import json

import pytest

from harness.stream import ID_AND_V, KEYED, Stream, Sync, after, before, delete, insert, numbered
from harness.system import wait_until


@pytest.fixture
def stream(db, emulator):
    return Stream(db, emulator)


def columns_of(db, table):
    return dict(db.rows("SELECT attname, atttypid::regtype::text FROM pg_attribute WHERE "
                        "attrelid = %s::regclass AND attnum > 0", table))


def test_an_update_can_move_a_row_into_or_out_of_the_filter(stream):
    stream.set(filter="v = 'in'")
    stream.publish(insert(1, "in"), insert(2, "out"), insert(3, "in"),
                   before(1, "in"), after(1, "out"), before(2, "out"), after(2, "in"),
                   delete(3, "out"))
    assert stream.synced() == [(2, "in"), (3, "in")]


def test_a_null_filter_excludes_a_write_but_lets_a_delete_through(stream):
    stream.set(filter="v = 'in'")
    stream.publish(insert(1, "in"), insert(2, None), insert(3, "in"), delete(1), before(3),
                   after(3, None), insert(4, "in"))
    assert stream.synced() == [(4, "in")]


def test_the_filter_judges_a_before_image_alone(db, stream):
    db.sql("INSERT INTO t VALUES (1, 'local'), (2, 'local')")
    stream.set(filter="v = 'in'", upsert_mode="ignore")
    stream.publish(before(1, "out"), after(1, "out"), before(2, "out"), after(3, "in"))
    assert stream.synced() == [(1, "local"), (2, "local"), (3, "in")]


def test_a_filtered_record_need_not_fit_the_target(db, emulator):
    stream = Stream(db, emulator, "id bigint PRIMARY KEY, v int")
    stream.set(filter="v ~ '^[0-9]+$'")
    stream.publish(insert(1, "x"), insert(None, "y"), insert(2, "2"))
    assert stream.synced() == [(2, 2)]


def test_one_topic_feeds_several_tables(db, emulator):
    stream = Stream(db, emulator, None, fields=[*ID_AND_V, ("table_name", "STRING")])
    stream.publish(insert(1, "x", "a"), insert(1, "y", "b"), insert(2, "z", "b"),
                   delete(1, None, "b"))
    for table, rows in [("a", [(1, "x")]), ("b", [(2, "z")])]:
        sync = stream.create_table(table)
        sync.set(filter=f"table_name = '{table}'")
        assert sync.synced() == rows


def test_expressions_see_the_extra_and_reserved_columns(db, emulator):
    stream = Stream(db, emulator, f"{KEYED}, origin text", shards=2)
    stream.set(filter="_shard = 1",
               mapping={"origin": "new_dts_sync_dts_operation_flag || _sequence"})
    stream.publish(insert(1, "a"), shard=0)
    stream.publish(insert(2, "b"), shard=1)
    assert stream.synced() == [(2, "b", "I0")]


def test_mapping_renames_and_computes_columns_and_keys(db, emulator):
    stream = Stream(db, emulator, 'k bigint PRIMARY KEY, "Name" text, size smallint, fixed text')
    stream.set(mapping={"k": "id * 10", "Name": "upper(v)", "size": "100 / length(v)",
                        "fixed": "'f' -- a comment"})
    stream.publish(insert(1, "a"), insert(2, "b"), before(1, ""), after(1, "ab"), delete(2, ""))
    assert stream.synced() == [(10, "AB", 50, "f")]


def test_mapping_wins_over_a_column_of_the_same_name(db, emulator):
    stream = Stream(db, emulator, "id bigint PRIMARY KEY, v date")
    stream.set(mapping={"v": "nullif(v, '0000-00-00')::date"})
    stream.publish(insert(1, "0000-00-00"), insert(2, "2024-01-02"))
    assert stream.synced("id, v::text") == [(1, None), (2, "2024-01-02")]


def test_json_in_a_blob_topic_fills_typed_columns(db, emulator):
    emulator.create_topic("shop", "blobs")
    emulator.publish("shop", "blobs", ['{"id": 1, "v": "a"}', "{", '{"id": "x"}', b"\xff"])
    db.sql(f"CREATE FOREIGN TABLE blobs (_data jsonb) SERVER hub; CREATE TABLE t ({KEYED})")
    sync = Sync(db, "blobs", "t")
    sync.set(mapping={"id": "(_data->>'id')::bigint", "v": "_data->>'v'"}, on_error="dead_letter")
    assert sync.synced() == [(1, "a")]
    assert sync.dead_letters() == [1, 2, 3]
    sync.set(mapping={"id": "2", "v": "_data->>'id'"})
    sync.call("retry_dead_letters")
    assert (sync.rows(), sync.dead_letters()) == ([(1, "a"), (2, "x")], [1, 3])


@pytest.mark.parametrize("key, value", [("filter", "1 / id > 0"), ("mapping", {"v": "1 / id"})])
def test_an_expressions_error_about_the_data_makes_a_bad_record(stream, key, value):
    stream.set(**{key: value})
    stream.publish(insert(0, "0"), insert(1, "1"))
    assert "sequence 0" in stream.error()
    stream.set(on_error="dead_letter")
    assert stream.synced() == [(1, "1")]


def test_expressions_are_checked_when_they_are_set(stream):
    for text in ["nothing = 1", "id =", "true; DROP TABLE t", "true) OR (true", "true, false",
                 "true FROM pg_class", "true UNION SELECT true", "count(*) > 0", "$1",
                 "generate_series(1, 2) > 0", "row_number() OVER () = 1", "true ORDER BY 1"]:
        stream.error("set_sync_property", "filter", text)
        stream.error("set_sync_property", "mapping", json.dumps({"v": text}))
    stream.error("set_sync_property", "filter", "id")
    for text in ["", "[]", '{"v": 1}', '{"nothing": "1"}', '{"id": "now()"}', '{"v": null}']:
        stream.error("set_sync_property", "mapping", text)
    stream.publish(insert(1, "a"))
    assert stream.synced() == [(1, "a")]


def test_an_expression_means_the_same_under_any_search_path(db, stream):
    for schema in ("mine", "theirs"):
        db.sql(f"CREATE SCHEMA {schema}; CREATE FUNCTION {schema}.f(text) RETURNS text "
               f"LANGUAGE sql RETURN '{schema}'")
    db.sql("SET search_path = mine, public")
    stream.set(mapping={"v": r"f(v) || '\'"})
    db.sql("SET search_path = theirs, public; SET standard_conforming_strings = off")
    stream.publish(insert(1, "a"))
    assert stream.synced() == [(1, "mine\\")]


def test_an_expression_whose_column_is_gone_is_no_records_fault(db, stream):
    stream.set(filter="v <> 'x'", on_error="dead_letter")
    stream.publish(insert(1, "a"))
    db.sql("ALTER FOREIGN TABLE src.t DROP v")
    assert "filter" in stream.error()
    db.sql("ALTER FOREIGN TABLE src.t ADD v text")
    assert stream.synced() == [(1, "a")]


def test_a_volatile_mapping_runs_once_for_each_write_in_order(db, stream):
    db.sql("CREATE SEQUENCE numbers")
    stream.set(mapping={"v": "v || nextval('numbers')"})
    stream.publish(insert(2, "a"), insert(1, "b"), insert(2, "c"), delete(3), insert(0, "d"))
    assert stream.synced() == [(0, "d4"), (1, "b2"), (2, "c3")]


def test_a_mapping_that_reads_the_target_sees_the_records_before_it(db, stream):
    db.sql("""CREATE FUNCTION earlier(bigint) RETURNS text STABLE LANGUAGE sql
                  RETURN (SELECT v FROM t WHERE id = $1)""")
    stream.set(mapping={"v": "concat(earlier(id), v)"})
    stream.publish(insert(1, "a"), insert(1, "b"))
    assert stream.synced() == [(1, "ab")]


def test_a_new_field_that_is_ignored_is_named_in_the_status(stream):
    stream.set(new_fields="ignore")
    stream.call()
    stream.append_field("colour")
    stream.publish(insert(1, "a", "red"))
    assert stream.synced() == [(1, "a")]
    assert "colour" in stream.status("warning")


def test_a_field_that_the_source_never_had_is_not_new(db, emulator):
    stream = Stream(db, emulator, "id bigint PRIMARY KEY", new_fields="stop")
    db.sql("ALTER FOREIGN TABLE src.t DROP v")
    stream.publish(insert(1, "a"))
    assert stream.synced() == [(1,)]
    assert stream.status("warning") is None


def test_new_fields_stop_blocks_until_the_source_has_the_field(db, stream):
    stream.set(new_fields="stop")
    stream.call()
    stream.append_field("colour")
    stream.publish(insert(1, "a", "red"))
    assert "colour" in stream.error()
    assert stream.rows() == []
    db.sql("ALTER FOREIGN TABLE src.t ADD colour text; ALTER TABLE t ADD colour text")
    assert stream.synced() == [(1, "a", "red")]


@pytest.mark.parametrize("layout", ["none", "dts", "dts_old"])
def test_new_fields_add_extends_the_source_and_every_target(db, emulator, layout):
    stream = Stream(db, emulator, layout=layout, new_fields="add")
    second = stream.create_table("u", new_fields="add")
    for sync in (stream, second):
        sync.call()
    stream.publish(insert(1, "a"))
    stream.append_field("Weight", "DOUBLE")
    stream.publish(insert(2, "b", 1.5))
    for sync in (stream, second):
        assert sync.synced() == [(1, "a", None), (2, "b", 1.5)]
        assert columns_of(db, sync.target)["weight"] == "double precision"


@pytest.mark.parametrize("batch", [False, True])
def test_a_field_appended_in_the_middle_of_a_call(db, emulator, batch):
    stream = Stream(db, emulator, batch=batch, new_fields="add", pair_timeout="1h")
    stream.publish(*numbered(0, 2), before(1))
    call = stream.background()
    wait_until(lambda: emulator.count("records", action="read"))
    stream.append_field("w")
    stream.publish(after(1, "b", "c"))
    call.result()
    assert stream.rows() == [(0, "v0", None), (1, "b", "c")]
