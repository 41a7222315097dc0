"""filter and mapping."""

import json
from datetime import datetime, timezone

import pytest

from harness.changes import DEFAULT_TIME
from harness.stream import (ID_AND_V, KEYED, Stream, Sync, Table, after, delete, insert,
                            set_properties, update)

needs = pytest.mark.needs


@pytest.fixture
def stream(new_stream):
    return new_stream()


@pytest.mark.parametrize("change", [
    pytest.param(lambda key, old, new: update(key, old, to=(key, new)), id="with the old row"),
    pytest.param(lambda key, old, new: after(key, new), id="without",
                 marks=needs("single_updates"))])
def test_an_update_can_move_a_row_into_or_out_of_the_filter(stream, change):
    stream.set(filter="@v = 'in'")
    stream.publish(insert(1, "in"), insert(2, "out"), insert(3, "in"), change(1, "in", "out"),
                   change(2, "out", "in"), delete(3, "out"))
    assert stream.synced() == [(2, "in"), (3, "in")]


def test_a_null_filter_excludes_a_write_but_lets_a_delete_through(stream):
    stream.set(filter="@v = 'in'")
    stream.publish(insert(1, "in"), insert(2, None), insert(3, "in"), delete(1),
                   update(3, to=(3, None)), insert(4, "in"))
    assert stream.synced() == [(4, "in")]


@needs("old_rows")
def test_the_filter_judges_a_before_image_alone(db, stream):
    db.sql("INSERT INTO t VALUES (1, 'local'), (2, 'local')")
    stream.set(filter="@v = 'in'", upsert_mode="ignore")
    stream.publish(update(1, "out", to=(1, "out")), update(2, "out", to=(3, "in")))
    assert stream.synced() == [(1, "local"), (2, "local"), (3, "in")]


def test_a_filtered_record_need_not_fit_the_target(new_stream):
    stream = new_stream("id bigint PRIMARY KEY, v int")
    stream.set(filter="@v ~ '^[0-9]+$'")
    stream.publish(insert(1, "x"), insert(None, "y"), insert(2, "2"))
    assert stream.synced() == [(2, 2)]


def test_one_topic_feeds_several_tables(new_stream):
    stream = new_stream(None, fields=[*ID_AND_V, ("kind", "STRING")])
    stream.publish(insert(1, "x", "a"), insert(1, "y", "b"), insert(2, "z", "b"),
                   delete(1, None, "b"))
    for table, rows in [("a", [(1, "x")]), ("b", [(2, "z")])]:
        sync = stream.create_table(table)
        sync.set(filter=f"@kind = '{table}'")
        assert sync.synced() == rows


def test_expressions_see_the_reserved_columns(new_stream):
    stream = new_stream(f"{KEYED}, origin text", shards=2)
    stream.set(filter="_shard = 1", mapping={"origin": "_operation || _sequence"})
    stream.publish(insert(1, "a"), shard=0)
    stream.publish(insert(2, "b"), shard=1)
    assert stream.synced() == [(2, "b", "insert0")]


@needs("databases", "tables", "times")
def test_expressions_see_the_change(db, new_stream):
    t = new_stream(f"{KEYED}, at timestamptz")
    t.set(mapping={"v": "concat_ws(' ', _operation, _source_database, _source_table, '$1')",
                   "at": "_event_time"},
          filter="_source_table IS DISTINCT FROM 'other'", tables="*")
    assert "_source_table" in db.value(
        "SELECT value FROM datahub.sync_properties WHERE key = 'filter'")
    t.publish(insert(1), after(2), insert(3, table=Table("shop", "other")))
    time = datetime.fromtimestamp(DEFAULT_TIME / 1000, timezone.utc)
    assert t.synced() == [(1, "insert shop t $1", time), (2, "update shop t $1", time)]


def test_expressions_see_the_extra_fields_and_null_where_the_stream_does_not_say(db, emulator):
    t = Stream(db, emulator, f"{KEYED}, at timestamptz")
    t.set(mapping={"at": "_event_time", "v": """concat_ws(' ', new_dts_sync_dts_operation_flag,
                                                _operation, _source_database, _source_table)"""})
    emulator.publish(*t.topic, [["U", "N", "Y", "2", "i", None, None, None, 2, None]])
    assert t.synced() == [(2, "U update", None)]


@needs("fields")
def test_a_source_column_hides_a_value_of_the_change(db, new_stream):
    t = new_stream("id bigint PRIMARY KEY, w text")
    v = t.format.column(t.upstream, "v")
    db.sql(f"""ALTER FOREIGN TABLE src.t ALTER {v} OPTIONS (ADD field '{v}');
               ALTER FOREIGN TABLE src.t RENAME {v} TO _operation""")
    t.set(mapping={"w": "_operation"})
    t.publish(insert(1, "mine"))
    assert t.synced() == [(1, "mine")]


def test_mapping_renames_and_computes_columns_and_keys(new_stream):
    stream = new_stream('k bigint PRIMARY KEY, "Name" text, size smallint, fixed text',
                        upstream_key=[])
    stream.set(mapping={"k": "@id * 10", "Name": "upper(@v)", "size": "100 / length(@v)",
                        "fixed": "'f' -- a comment"})
    stream.publish(insert(1, "a"), insert(2, "b"), update(1, "", to=(1, "ab")), delete(2, ""))
    assert stream.synced() == [(10, "AB", 50, "f")]


def test_mapping_wins_over_a_column_of_the_same_name(new_stream):
    stream = new_stream("id bigint PRIMARY KEY, v date")
    stream.set(mapping={"v": "nullif(@v, '0000-00-00')::date"})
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


@pytest.mark.parametrize("key, value", [("filter", "1 / @id > 0"), ("mapping", {"v": "1 / @id"})])
def test_an_expressions_error_about_the_data_makes_a_bad_record(stream, key, value):
    stream.set(**{key: value})
    stream.publish(insert(0, "0"), insert(1, "1"))
    assert "sequence 0" in stream.error()
    stream.set(on_error="dead_letter")
    assert stream.synced() == [(1, "1")]


def test_expressions_are_checked_when_they_are_set(stream):
    key = stream.format.column(stream.upstream, "id")
    for text in ["nothing = 1", "id =", "true; DROP TABLE t", "true) OR (true", "true, false",
                 "true FROM pg_class", "true UNION SELECT true", "count(*) > 0", "$1",
                 "generate_series(1, 2) > 0", "row_number() OVER () = 1", "true ORDER BY 1"]:
        stream.error("set_sync_property", "filter", text)
        stream.error("set_sync_property", "mapping", json.dumps({"v": text}))
    stream.error("set_sync_property", "filter", key)
    for text in ["", "[]", '{"v": 1}', '{"nothing": "1"}', '{"id": "now()"}', '{"v": null}']:
        stream.error("set_sync_property", "mapping", text)
    for name, text in ("filter", "*"), ("mapping", '{"v": "*"}'):
        assert stream.error("set_sync_property", name, text).sqlstate == "42601"
    stream.publish(insert(1, "a"))
    assert stream.synced() == [(1, "a")]


def test_an_expression_means_the_same_under_any_search_path(db, stream):
    for schema in ("mine", "theirs"):
        db.sql(f"CREATE SCHEMA {schema}; CREATE FUNCTION {schema}.f(text) RETURNS text "
               f"LANGUAGE sql RETURN '{schema}'")
    db.sql("SET search_path = mine, public")
    stream.set(mapping={"v": r"f(@v) || '\'"})
    db.sql("SET search_path = theirs, public; SET standard_conforming_strings = off")
    stream.publish(insert(1, "a"))
    assert stream.synced() == [(1, "mine\\")]


@needs("fields")
def test_an_expression_whose_column_is_gone_is_no_records_fault(db, stream):
    v = stream.format.column(stream.upstream, "v")
    stream.set(filter="@v <> 'x'", on_error="dead_letter")
    stream.publish(insert(1, "a"))
    db.sql(f"ALTER FOREIGN TABLE src.t DROP {v}")
    assert "filter" in stream.error()
    db.sql(f"ALTER FOREIGN TABLE src.t ADD {v} text")
    assert stream.synced() == [(1, "a")]


def test_a_whole_row_mapping_survives_a_rename_of_the_source(db, emulator):
    stream = Stream(db, emulator)
    stream.set(mapping={"v": "upper(to_jsonb(t) ->> 'v')"})
    stream.publish(insert(1, "a"))
    db.sql("ALTER FOREIGN TABLE src.t RENAME TO renamed")
    assert Sync(db, "src.renamed", "t").synced() == [(1, "A")]


def test_a_volatile_mapping_runs_once_for_each_write_in_order(db, stream):
    db.sql("CREATE SEQUENCE numbers")
    stream.set(mapping={"v": "@v || nextval('numbers')"})
    stream.publish(insert(2, "a"), insert(1, "b"), insert(2, "c"), delete(3), insert(0, "d"))
    assert stream.synced() == [(0, "d4"), (1, "b2"), (2, "c3")]


def test_a_mapping_that_reads_the_target_sees_the_records_before_it(db, stream):
    db.sql("""CREATE FUNCTION earlier(bigint) RETURNS text STABLE LANGUAGE sql
                  RETURN (SELECT v FROM t WHERE id = $1)""")
    stream.set(mapping={"v": "concat(earlier(@id), @v)"})
    stream.publish(insert(1, "a"), insert(1, "b"))
    assert stream.synced() == [(1, "ab")]


def test_the_expressions_of_a_table_run_as_its_owner(db, stream):
    db.sql("CREATE ROLE ann; ALTER TABLE t OWNER TO ann")
    with db.as_role("ann"):
        assert "syntax error" in db.error("CALL set_table_property('t', 'datahub_filter', 'id >')")
        set_properties(db, "t", **stream.spelt({"mapping": {"v": "current_user || @v"},
                                                "filter": "@id > 1"}))
    stream.set(run_as_owner="on")
    stream.publish(insert(1, "!"), insert(2, "!"))
    assert stream.synced() == [(2, "ann!")]


def test_a_sync_that_cannot_become_the_owner_needs_its_own_expressions(db, new_stream):
    t = new_stream(filter="@id > 1")
    db.sql("CREATE ROLE bob; GRANT USAGE ON SCHEMA src TO bob; GRANT ALL ON t, src.t TO bob")
    t.publish(insert(1), insert(2))
    with db.as_role("bob"):
        failure = t.error()
        assert failure.sqlstate == "42501"
        t.follow(failure.hint, "CALL")
        assert t.synced("id") == [(1,), (2,)]
