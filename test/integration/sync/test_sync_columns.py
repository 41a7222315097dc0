"""Which field fills which column, and with what value."""

from datetime import datetime, timezone
from decimal import Decimal

import pytest

from harness.stream import (ID_AND_V, KEYED, Stream, Sync, after, before, delete, insert,
                            set_properties)

NOON = datetime(2024, 3, 1, 12, tzinfo=timezone.utc)
SECONDS = int(NOON.timestamp())


def test_names_match_in_any_case_and_order(db, emulator):
    stream = Stream(db, emulator, '"V" text, "Id" bigint PRIMARY KEY',
                    fields=[("ID", "BIGINT"), ("v", "STRING")])
    stream.publish(insert(1, "a"))
    assert stream.synced() == [("a", 1)]


@pytest.mark.parametrize("spelling", ["id,v", " ID , V ", '"id","v"', "v,\n  id"])
def test_columns_chooses_what_is_filled(db, emulator, spelling):
    stream = Stream(db, emulator, f"{KEYED}, w text DEFAULT 'd'",
                    fields=[*ID_AND_V, ("w", "STRING"), ("unwanted", "STRING")])
    set_properties(db, "t", columns=spelling)
    stream.publish(insert(1, "a", "b", "c"))
    assert stream.synced() == [(1, "a", "d")]


def test_reserved_columns_are_copied_where_the_target_has_them(db, emulator):
    stream = Stream(db, emulator, f"""{KEYED}, _shard int, _sequence bigint, _batch_index int,
                                      _system_time timestamptz, _attributes jsonb""", shards=2)
    stream.publish(insert(1, "a"), shard=1)
    _, last = stream.publish(insert(1, "b"), insert(1, "c"), shard=1, shared_sequence=True,
                             attributes={"k": "x"})
    assert stream.synced("v, _shard, _sequence, _batch_index, _attributes, "
                         "extract(epoch FROM _system_time) * 1000") == [
        ("c", 1, 1, 1, {"k": "x"}, last.system_time)]


def test_a_filled_identity_column_takes_the_sources_value(db, emulator):
    stream = Stream(db, emulator, """id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, v text,
                                     n int GENERATED ALWAYS AS IDENTITY""",
                    fields=[*ID_AND_V, ("n", "BIGINT")])
    stream.publish(insert(50, "a", 7))
    assert stream.synced() == [(50, "a", 7)]
    stream.publish(before(50), after(50, "b", 7))
    assert stream.synced() == [(50, "b", 7)]


def test_mode_none_appends_to_a_table_whose_key_is_a_serial(db, emulator):
    stream = Stream(db, emulator, "n serial PRIMARY KEY, id bigint, v text", layout="none")
    stream.publish(insert(2, "a"), insert(1, "b"), insert(2, "a"))
    assert stream.synced() == [(1, 2, "a"), (2, 1, "b"), (3, 2, "a")]


def test_a_domains_default_fills_a_column_that_forbids_null(db, emulator):
    db.sql("CREATE DOMAIN given AS text NOT NULL DEFAULT 'd'; CREATE DOMAIN owed AS text NOT NULL")
    stream = Stream(db, emulator, f"{KEYED}, d given NOT NULL, e owed", on_error="dead_letter")
    stream.publish(insert(1, "a"), insert(2, "b"))
    assert "not allow null and no default value" in stream.error()
    db.sql("ALTER TABLE t DROP e")
    assert stream.synced() == [(1, "a", "d"), (2, "b", "d")]


def test_a_field_for_a_generated_column_is_left_to_postgres(db, emulator):
    stream = Stream(db, emulator, "id bigint PRIMARY KEY, v text GENERATED ALWAYS AS (id) STORED")
    stream.publish(insert(1, "a"))
    assert stream.synced() == [(1, "1")]


def test_typmods_domains_enums_and_assignment_casts_apply(db, emulator):
    db.sql("CREATE DOMAIN small AS int CHECK (VALUE < 10); CREATE TYPE mood AS ENUM ('ok')")
    stream = Stream(db, emulator, """id smallint PRIMARY KEY, n numeric(4, 1), c varchar(3),
                                     d small, e mood, a int[], f numeric""", on_error="dead_letter",
                    fields=[("id", "BIGINT"), ("n", "DECIMAL"), ("c", "STRING"), ("d", "BIGINT"),
                            ("e", "STRING"), ("a", "STRING"), ("f", "DOUBLE")])
    stream.publish(insert(1, "1.25", "abc", 9, "ok", "{1,2}", 0.5), insert(70000), insert(2, 1000),
                   insert(3, 1, "abcd"), insert(4, 1, "", 10), insert(5, 1, "", 1, "sad"))
    assert stream.synced() == [(1, Decimal("1.3"), "abc", 9, "ok", [1, 2], Decimal("0.5"))]
    assert stream.dead_letters("sqlstate") == ["22003", "22003", "22001", "23514", "22P02"]


def test_a_delete_ignores_a_domain_that_forbids_null(db, emulator):
    db.sql("CREATE DOMAIN given AS text NOT NULL")
    stream = Stream(db, emulator, "id bigint PRIMARY KEY, v given", on_error="dead_letter")
    stream.publish(insert(1, "a"), insert(2, "b"), delete(1), insert(3, None))
    assert stream.synced() == [(2, "b")]
    assert stream.dead_letters() == [3]


def test_keys_are_compared_after_conversion(db, emulator):
    stream = Stream(db, emulator, "id numeric(3, 0) PRIMARY KEY, v text",
                    fields=[("id", "DECIMAL"), ("v", "STRING")])
    stream.publish(insert("1.2", "a"), insert("0.9", "b"))
    assert stream.synced() == [(1, "b")]


@pytest.mark.parametrize("kind", ["TIMESTAMP", "BIGINT"])
def test_timestamp_unit_overrides_the_sources(db, emulator, kind):
    stream = Stream(db, emulator, None, fields=[("id", "BIGINT"), ("at", kind)])
    db.sql("ALTER FOREIGN TABLE src.t OPTIONS (ADD timestamp_unit 'millisecond')")
    stream.publish(insert(1, SECONDS), insert(2, SECONDS * 1000))
    columns = "id bigint PRIMARY KEY, at timestamptz"
    assert stream.create_table("inherits", columns).synced()[1] == (2, NOON)
    overrides = stream.create_table("overrides", columns, timestamp_unit=" Second")
    overrides.set(filter="id = 1")
    assert overrides.synced() == [(1, NOON)]


def test_the_time_zone_is_the_creators_whoever_runs_the_sync(db, emulator):
    stream = Stream(db, emulator, "id int, at timestamp, day date, written timestamptz, shown text",
                    layout="none", fields=[("id", "BIGINT"), ("at", "TIMESTAMP"),
                                           ("day", "TIMESTAMP"), ("written", "STRING")])
    db.sql("SET TimeZone = 'Asia/Shanghai'")
    stream.set(mapping={"shown": "at::text"})
    db.sql("SET TimeZone = 'America/Denver'; SET DateStyle = 'German, DMY'")
    evening = NOON.replace(hour=17)
    stream.publish(insert(1, evening, evening, "2024-03-01 20:00"))
    stream.call()
    stream.set(timezone="UTC")
    stream.publish(insert(2, evening, evening, "2024-03-01 12:00"))
    stream.call()
    assert db.row("SELECT current_setting('TimeZone'), current_setting('DateStyle')") == (
        "America/Denver", "German, DMY")
    db.sql("RESET ALL")
    assert stream.rows("id, at::text, day::text, written, shown") == [
        (1, "2024-03-02 01:00:00", "2024-03-02", NOON, "2024-03-02 01:00:00+08"),
        (2, "2024-03-01 17:00:00", "2024-03-01", NOON, "2024-03-01 17:00:00+00")]


def test_the_callers_settings_do_not_change_the_values(db, emulator):
    stream = Stream(db, emulator, "id int, day date, f float8, shown text, span interval",
                    layout="none", fields=[("id", "BIGINT"), ("day", "STRING"), ("f", "DOUBLE"),
                                           ("span", "STRING")])
    stream.set(mapping={"shown": "f::text"})
    for number, settings in enumerate(["RESET ALL", """SET DateStyle = 'SQL, DMY';
            SET extra_float_digits = -10; SET IntervalStyle = sql_standard"""]):
        db.sql(settings)
        stream.publish(insert(number, "01/02/03", 0.1 + 0.2, "-1 2:00:00"))
        stream.call()
    db.sql("RESET ALL")
    first, second = stream.rows()
    assert first[1:] == second[1:]
    assert first[2] == 0.1 + 0.2


@pytest.mark.parametrize("mode, fields, values", [
    ("dts", ["new_dts_sync_dts_id", "new_dts_sync_dts_v"], ["1", "a"]),
    ("dts_old", ["id", "v"], ["1", "a"]),
    ("dts_old", ["dts_id", "dts_table_name", "v"], ["1", "orders", "a"]),
    ("dataworks", ["id", "v", "_excute_time_"], ["1", "a", "0"])])
def test_other_spellings_of_a_layout(db, emulator, mode, fields, values):
    prefix = "new_dts_sync_dts_" if mode == "dts" else "dts_"
    flags = (["_operation_type_", "_before_image_", "_after_image_"] if mode == "dataworks"
             else [f"{prefix}{name}_flag" for name in ("operation", "before", "after")])
    stream = Stream(db, emulator, layout="none", sync_mode=mode,
                    fields=[(name, "STRING") for name in flags + fields])
    stream.publish(insert("I", "N", "Y", *values), insert("I", "N", "Y", "2"),
                   insert("D", "Y", "N", "2"))
    assert stream.synced() == [(1, "a")]


def test_an_extra_field_never_matches_as_data(db, emulator):
    stream = Stream(db, emulator, f"{KEYED}, table_name text DEFAULT 'd'", layout="dts_old")
    stream.publish(insert(1, "a"))
    assert stream.synced() == [(1, "a", "d")]


def test_mode_none_keeps_a_change_stream_as_a_log(db, emulator):
    stream = Stream(db, emulator, "id bigint, new_dts_sync_dts_operation_flag text",
                    sync_mode="default")
    stream.set(columns="id, new_dts_sync_dts_operation_flag")
    stream.publish(insert(1), delete(1), before(2))
    assert stream.synced() == [(1, "D"), (1, "I"), (2, "U")]


def test_the_syncs_property_wins_over_the_tables_and_holds_from_the_next_call(db, emulator):
    stream = Stream(db, emulator, upsert_mode="ignore")
    for value, setting, kept in [("a", None, "a"), ("b", None, "a"), ("c", "replace", "c"),
                                 ("d", None, "c")]:
        stream.set(datahub_upsert_mode=setting)
        stream.publish(insert(1, value))
        assert stream.synced() == [(1, kept)]


@pytest.mark.parametrize("layout", ["dts", "dts_old", "dataworks"])
def test_create_target_makes_a_table_that_fits(db, emulator, layout):
    stream = Stream(db, emulator, None, layout=layout)
    db.sql("CALL datahub.create_target('src.t', %s, ARRAY['id'], %s)", 'public."A b"', layout)
    stream.publish(insert(1, "a"), insert(2, "b"), before(1), after(1, "c"), delete(2))
    assert Sync(db, "src.t", '"A b"').synced("to_jsonb(whole)") == [({"id": 1, "v": "c"},)]


def test_create_target_is_keyless_by_default(db, emulator):
    stream = Stream(db, emulator, None, layout="none")
    stream.call("create_target")
    stream.publish(insert(1, "a"), insert(1, "a"))
    assert stream.synced("id, v") == [(1, "a"), (1, "a")]
    assert stream.error("create_target").sqlstate == "42P07"


@pytest.mark.parametrize("arguments, words", [((["nothing"], "dts"), "nothing"),
                                              ((None, "dts"), "primary key"),
                                              ((["id"], "dtx"), "dts_old"),
                                              ((["id"], "dataworks"), "sync_mode => 'dts'")])
def test_create_target_refuses_what_could_not_be_synced(db, emulator, arguments, words):
    assert words in Stream(db, emulator, None).error("create_target", *arguments)
    assert db.value("SELECT to_regclass('t')") is None
