"""The ways in which producers spell the extra fields of a flat format, and their values."""

import pytest

from harness.stream import KEYED, Stream, before, delete, insert


def publish_flagged(stream, *records):
    """Each is the operation, the two flags, and the row."""
    stream.emulator.publish(*stream.topic, [
        [*each[:3], *stream.records(insert(*each[3:]))[0].values[3:]] for each in records])


@pytest.mark.needs("fields", "pairs")
def test_flags_as_people_type_them(new_stream):
    stream = new_stream()
    publish_flagged(stream, ("i", "n", "y", 1, "a"), (" I ", None, None, 2, "a"),
                    ("u", " y", "n", 1), ("u ", "N ", "y ", 3, "b"), (" d", "y", "n", 2))
    assert stream.synced() == [(3, "b")]


@pytest.mark.needs("fields", "pairs")
def test_unknown_operations_and_flags_are_bad(new_stream):
    stream = new_stream(on_error="dead_letter")
    bad = [("X", "N", "Y"), (None, "N", "Y"), ("", "N", "Y"), ("INSERTED", "N", "Y"),
           ("U", "Y", "Y"), ("U", "N", "N"), ("U", None, None)]
    publish_flagged(stream, *((*flags, 1, "a") for flags in bad), ("I", "N", "Y", 2, "b"))
    assert stream.synced() == [(2, "b")]
    assert stream.dead_letters() == list(range(len(bad)))


def test_mode_flat_takes_words_and_either_field_of_the_key(db, emulator):
    stream = Stream(db, emulator, format="flat")
    emulator.publish(*stream.topic, [["I", None, 1, "a"], ["insert", None, 2, "b"],
                                     ["U", 1, 3, "c"], ["D", 2, None, None]])
    assert stream.synced() == [(3, "c")]


@pytest.mark.parametrize("mode, fields, values", [
    ("dts", ["new_dts_sync_dts_id", "new_dts_sync_dts_v"], ["1", "a"]),
    ("dts_old", ["id", "v"], ["1", "a"]),
    ("dts_old", ["dts_id", "dts_table_name", "v"], ["1", "orders", "a"]),
    ("dataworks", ["id", "v", "_excute_time_"], ["1", "a", "0"])])
def test_other_spellings_of_a_layout(db, emulator, mode, fields, values):
    prefix = "new_dts_sync_dts_" if mode == "dts" else "dts_"
    flags = (["_operation_type_", "_before_image_", "_after_image_"] if mode == "dataworks"
             else [f"{prefix}{name}_flag" for name in ("operation", "before", "after")])
    stream = Stream(db, emulator, format="none", sync_mode=mode,
                    fields=[(name, "STRING") for name in flags + fields])
    stream.publish(insert("I", "N", "Y", *values), insert("I", "N", "Y", "2"),
                   insert("D", "Y", "N", "2"))
    assert stream.synced() == [(1, "a")]


def test_an_extra_field_never_matches_as_data(db, emulator):
    stream = Stream(db, emulator, f"{KEYED}, table_name text DEFAULT 'd'", format="dts_old")
    stream.publish(insert(1, "a"))
    assert stream.synced() == [(1, "a", "d")]


def test_mode_none_keeps_a_change_stream_as_a_log(db, emulator):
    stream = Stream(db, emulator, "id bigint, new_dts_sync_dts_operation_flag text",
                    sync_mode="default")
    stream.set(columns="id, new_dts_sync_dts_operation_flag")
    stream.publish(insert(1), delete(1), before(2))
    assert stream.synced() == [(1, "D"), (1, "I"), (2, "U")]
