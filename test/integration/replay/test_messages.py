"""JSON change messages into one table."""

import pytest

from harness.binlog import Binlog
from harness.messages import Table, delete, drop, insert, truncate, update

T = Table("shop", "t", {"id": "bigint", "v": "text", "w": "text"}, ("id",))
COLUMNS = "id bigint PRIMARY KEY, v text, w text DEFAULT 'default'"
PLACEHOLDER = "__debezium_unavailable_value"


def row(key, v="v", w="w"):
    return {"id": key, "v": v, "w": w}


def follow(db, hint, line=0):
    text = hint.splitlines()[line]
    db.sql(text[min(text.index(word) for word in ("CALL", "ALTER") if word in text):])


def test_the_rows_of_a_message_are_rejected_together(db, emulator):
    log = Binlog(db, emulator)
    t = log.into("t", "id bigint PRIMARY KEY CHECK (id <> 3), v text, w text",
                 on_error="dead_letter")
    log.publish(*(insert(T, row(n)) for n in range(6)), rows_per_message=2)
    log.publish_raw(b'{"data": [{"id"')
    t.call()
    assert t.ids() == [0, 1, 4, 5] and t.dead_letters() == [1, 3]
    db.sql("ALTER TABLE t DROP CONSTRAINT t_id_check")
    assert "1 applied, 1 failed again" in t.call("retry_dead_letters")
    assert t.ids() == [0, 1, 2, 3, 4, 5]


def test_a_topic_in_the_wrong_mode_names_the_right_one(db, emulator):
    log = Binlog(db, emulator, "maxwell")
    t = log.into("t", COLUMNS, sync_mode="debezium")
    log.publish(insert(T, row(1)))
    follow(db, t.error().hint)
    assert t.synced() == [(1, "v", "w")]


@pytest.mark.parametrize("batch_size, direct", [(1, "on"), (None, "on"), (None, "off")])
def test_an_unchanged_value_survives_folding_and_a_change_of_key(db, emulator, batch_size, direct):
    db.sql(f"SET datahub_fdw.direct_write = {direct}")
    log = Binlog(db, emulator, "ogg")
    t = log.into("t", COLUMNS, batch_size=batch_size, on_error="dead_letter")
    log.publish(insert(T, row(1)), update(T, {"id": 1}, {"v": "v2"}),
                update(T, {"id": 1}, {"id": 1, "w": None}),
                update(T, {"id": 1}, {"id": 1, "w": "w2"}),
                update(T, {"id": 1}, {"id": 2, "v": "v3"}), insert(T, {"id": 3}),
                update(T, {"id": 4}, {"id": 4, "v": "lost"}), delete(T, {"id": 4}))
    assert t.synced() == [(2, "v3", "w2"), (3, None, "default")]
    assert t.dead_letters("sequence, sqlstate") == [(6, "P0002")]


def test_the_placeholder_of_debezium_is_never_stored(db, emulator):
    log = Binlog(db, emulator, "debezium")
    t = log.into("t", f"{COLUMNS}, size int", on_error="dead_letter",
                 mapping={"size": "length(_row ->> 'w')"})
    log.publish(insert(T, row(1, w="large")), update(T, None, row(1, "new", PLACEHOLDER)),
                update(T, None, row(2, "new", PLACEHOLDER)))
    assert t.synced() == [(1, "new", "large", 5)]
    assert t.dead_letters() == [2]


@pytest.mark.parametrize("expression, value", [
    ("concat(_row #>> '{v}', _row['w'] #>> '{}')", "vw"), ("_row - 'w'", '{"v": "v", "id": 1}')])
def test_an_expression_is_not_computed_from_part_of_its_members(db, emulator, expression, value):
    log = Binlog(db, emulator, "ogg")
    t = log.into("t", f"{COLUMNS}, two text", mapping={"two": expression})
    log.publish(insert(T, row(1)), update(T, {"id": 1}, {"id": 1, "v": "new"}))
    assert 'needs member "w"' in t.error()
    assert t.rows() == [(1, "v", "w", value)]


@pytest.mark.parametrize("format_name, has_before", [("canal", True), ("debezium", False)])
def test_an_update_moves_a_row_in_and_out_of_the_filter(db, emulator, format_name, has_before):
    log = Binlog(db, emulator, format_name)
    t = log.into("t", COLUMNS, filter="_row ->> 'v' = 'in'")
    log.publish(insert(T, row(1, "in")), insert(T, row(2, "out")), insert(T, row(3, "in")),
                update(T, row(1, "in") if has_before else None, row(1, "out")),
                update(T, row(2, "out") if has_before else None, row(2, "in")),
                delete(T, {"id": 3}))
    assert t.synced("id") == [(2,)]


def test_another_table_stops_the_sync_until_tables_is_set(db, emulator):
    log = Binlog(db, emulator)
    t = log.into("t", COLUMNS, on_error="dead_letter")
    other = Table("shop", "other", T.columns, T.key)
    log.publish(insert(T, row(1)), drop(other), insert(other, row(2)), insert(T, row(3)))
    failure = t.error()
    assert '"shop.other"' in failure and t.ids() == [1]
    follow(db, failure.hint)
    assert t.synced("id") == [(1,), (3,)] and t.status("warning") is None


@pytest.mark.parametrize("line, ids", [(0, [1]), (1, [1, 2])])
def test_tables_of_one_name_are_not_merged_unasked(db, emulator, line, ids):
    log = Binlog(db, emulator)
    t = log.into("t", COLUMNS)
    log.publish(insert(T, row(1)))
    t.call()
    log.publish(insert(Table("depot", "T", T.columns, T.key), row(2)))
    follow(db, t.error().hint, line)
    t.call()
    assert t.ids() == ids


def test_patterns_choose_the_tables(db, emulator):
    log = Binlog(db, emulator)
    t = log.into("t", COLUMNS, tables=' SHOP_*.order_* , `a.b` ,', exclude_tables="*_9")
    names = [("shop_1", "Order_1"), ("shop_2", "order_"), ("x", "a.b"), ("a", "b"),
             ("shop_1", "order_9"), ("shop", "order_1"), ("shop_1", "an_order_1")]
    log.publish(*(insert(Table(*name, T.columns), row(n)) for n, name in enumerate(names)))
    t.call()
    assert t.ids() == [0, 1, 2]


def test_a_new_member_falls_under_new_fields(db, emulator):
    log = Binlog(db, emulator)
    ignore, add, stop = (log.into(mode + "_t", "id bigint PRIMARY KEY", tables="t", new_fields=mode)
                         for mode in ("ignore", "add", "stop"))
    log.publish(insert(T, {"id": 1}), insert(T, {"id": 2, "v": "new"}))
    assert ignore.synced() == [(1,), (2,)] and 'member "v"' in ignore.status("warning")
    assert add.synced() == [(1, None), (2, "new")]
    failure = stop.error()
    assert stop.ids() == [1]
    follow(db, failure.hint)
    assert stop.synced() == [(1, None), (2, "new")]


def test_a_value_that_no_longer_fits_has_the_alter_table_as_its_hint(db, emulator):
    log = Binlog(db, emulator)
    t = log.into("t", "id int PRIMARY KEY, v varchar(2), w text")
    log.publish(insert(T, row(1)), insert(T, row(2**40)), insert(T, row(2, "long")))
    for _ in range(2):
        follow(db, t.error().hint)
    assert t.synced("id, v") == [(1, "v"), (2, "long"), (2**40, "v")]


def test_plain_objects_get_the_defaults_of_what_they_lack(db, emulator):
    log = Binlog(db, emulator)
    db.sql("CREATE DOMAIN word AS text NOT NULL")
    t = log.into("t", "id serial PRIMARY KEY, v word, w text DEFAULT 'default'", sync_mode="json",
                 on_error="dead_letter")
    log.publish_raw({"V": "a"}, [{"v": "b", "w": None}, {"id": 1, "v": "c", "w": "x"}], {"v": "d"})
    assert t.synced() == [(1, "c", "x"), (2, "b", None), (3, "d", "default")]
    log.publish_raw({"w": "no v"}, {"w": "nor here"})
    assert len(t.synced()) == 3 and t.dead_letters() == [3, 4]


def test_a_partial_before_image_is_bad_under_full_identity(db, emulator):
    log = Binlog(db, emulator, "ogg")
    t = log.into("t", "id bigint, v text, w text", on_error="dead_letter")
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    log.publish(insert(T, row(1)), insert(T, row(1)), delete(T, {"id": 1}), update(T, None, row(2)),
                update(T, row(1), {"v": "new"}))
    assert t.synced() == [(1, "new", "w"), (1, "v", "w")] and t.dead_letters() == [2, 3]


def test_part_of_a_row_cannot_enter_the_filter_of_a_keyless_table(db, emulator):
    log = Binlog(db, emulator, "ogg")
    t = log.into("t", "id bigint, v text, w text", on_error="dead_letter",
                 filter="_row ->> 'v' = 'in'")
    db.sql("ALTER TABLE t REPLICA IDENTITY FULL")
    log.publish(insert(T, row(1, "in")), update(T, row(2, "out"), {"v": "in"}))
    assert t.synced() == [(1, "in", "w")] and t.dead_letters() == [1]


def test_the_message_must_be_readable_through_the_source(db, emulator):
    log = Binlog(db, emulator)
    t = log.into("t", COLUMNS)
    db.sql("""CREATE ROLE ann; GRANT USAGE ON SCHEMA src TO ann; GRANT ALL ON t TO ann;
              GRANT SELECT (_shard) ON src.binlog TO ann""")
    log.publish(insert(T, row(1)))
    with db.as_role("ann"):
        assert "SELECT (_data)" in t.error()
    db.sql("ALTER FOREIGN TABLE src.binlog DROP _data")
    assert "ADD COLUMN _data" in t.error()


@pytest.mark.parametrize("line, ids", [(0, [1, 2]), (1, [2])])
def test_a_truncate_stops_the_sync_by_default(db, emulator, line, ids):
    log = Binlog(db, emulator)
    t = log.into("t", COLUMNS, on_error="dead_letter")
    log.publish(insert(T, row(1)), truncate(T), insert(T, row(2)))
    failure = t.error()
    assert t.ids() == [1]
    follow(db, failure.hint, line)
    t.call()
    assert t.ids() == ids


def test_a_truncate_follows_on_delete(db, emulator):
    log = Binlog(db, emulator)
    marks, keeps = (log.into(mode + "_t", f"{COLUMNS}, _deleted boolean", tables="shop.t",
                             on_truncate="apply", on_delete=mode) for mode in ("mark", "ignore"))
    log.publish(insert(T, row(1)), insert(T, row(2)), truncate(T), insert(T, row(2)))
    assert marks.synced("id, _deleted") == [(1, True), (2, False)]
    assert keeps.synced("id") == [(1,), (2,)]


def test_a_truncate_comes_after_the_earlier_changes_of_every_shard(db, emulator):
    log = Binlog(db, emulator, shards=2)
    t = log.into("t", COLUMNS, on_truncate="apply")
    emulator.set_clock(frozen=True)
    log.publish(truncate(T), shard=0)
    log.publish(insert(T, row(1)), shard=1)
    emulator.advance_clock(seconds=1)
    log.publish(insert(T, row(2)), shard=1)
    assert t.synced("id") == [(2,)]


@pytest.mark.parametrize("cause",
                         ["several workers", "Another source table", "or sync", "later change"])
def test_a_truncate_that_might_delete_too_much_stops_the_sync(db, emulator, cause):
    log = Binlog(db, emulator, shards=2)
    t = log.into("t", COLUMNS, on_truncate="apply", tables="*",
                 workers=2 if cause == "several workers" else None)
    if cause == "or sync":
        db.sql("CALL datahub.sync(%s, 't')", Binlog(db, emulator, name="second").source)
    table = Table("shop", "other", T.columns) if cause == "Another source table" else T
    log.publish(insert(table, row(1), 2_000_000_000_000 if cause == "later change" else 10**12),
                shard=1)
    t.call()
    log.publish(truncate(T))
    assert cause in t.error() and t.ids() == [1]


def test_a_retry_refuses_a_truncate(db, emulator):
    log = Binlog(db, emulator)
    t = log.into("t", COLUMNS, on_truncate="apply")
    log.publish(truncate(T), insert(T, row(1)))
    t.set(on_truncate="stop")
    t.error()
    t.call("skip_record", 0, 0)
    t.set(on_truncate="apply")
    t.call()
    assert "1 failed again" in t.call("retry_dead_letters") and t.ids() == [1]


def test_a_drop_and_a_moved_key_draw_warnings(db, emulator):
    log = Binlog(db, emulator, shards=2)
    t = log.into("t", COLUMNS)
    log.publish(insert(T, row(1)), update(T, row(1), row(1, "new")))
    t.call()
    assert t.status("warning") is None
    log.publish(update(T, row(1), row(2)), drop(T))
    assert t.synced("id") == [(2,)]
    assert "changed a key" in t.status("warning") and "was dropped upstream" in t.status("warning")
