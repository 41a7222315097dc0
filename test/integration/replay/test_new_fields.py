"""A column that appears upstream, and a sync that adds it among other sessions."""

import pytest

from harness.formats import FORMATS
from harness.stream import KEYED, Stream, Table, after, before, insert, numbered
from harness.system import wait_until

needs = pytest.mark.needs

NEEDS_A_SETTING = "55000"
WAITS_FOR = ("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = '{}'::regclass "
             "AND mode = 'AccessExclusiveLock' AND NOT granted)")


def widened(stream):
    """Applies the row (1, 'a'). Then the column w appears, with the row (2, 'b', 'new')."""
    stream.publish(insert(1, "a"))
    stream.call()
    stream.append_field("w")
    stream.publish(insert(2, "b", "new"))
    return stream


@needs("inserts")
@pytest.mark.parametrize("properties", [
    {}, {"new_fields": "stop"}, {"on_error": "dead_letter"},
    pytest.param({"filter": "jsonb_typeof(_row) = 'object'"}, marks=needs("members"))])
def test_a_new_field_stops_the_sync(new_stream, properties):
    t = widened(new_stream(**properties))
    failure = t.error()
    assert failure.sqlstate == NEEDS_A_SETTING and 'w"' in failure.message
    assert t.ids() == [1] and t.dead_letters() == []
    t.follow(failure.hint, "To copy it")
    assert t.synced() == [(1, "a", None), (2, "b", "new")]


@needs("members")
def test_the_messages_before_a_new_member_are_applied(new_stream):
    t = new_stream("id bigint PRIMARY KEY")
    t.publish(insert({"id": 1}), insert(2, "v"))
    assert t.error().sqlstate == NEEDS_A_SETTING and t.ids() == [1]


@needs("fields")
def test_records_from_before_a_field_was_appended_have_null_there(db, new_stream):
    t = new_stream(f"{KEYED}, w text DEFAULT 'd'")
    t.publish(insert(1, "a"))
    t.append_field("w")
    t.publish(insert(2, "b", "c"))
    assert t.error().sqlstate == NEEDS_A_SETTING and t.rows() == []
    db.sql(f"ALTER FOREIGN TABLE src.t ADD {t.format.column(t.upstream, 'w')} text")
    assert t.synced() == [(1, "a", None), (2, "b", "c")]


def test_a_new_field_that_is_ignored_is_named_in_the_status(new_stream):
    t = widened(new_stream(new_fields="ignore"))
    assert t.synced() == [(1, "a"), (2, "b")] and 'w"' in t.status("warning")


def test_columns_leaves_out_a_new_field_with_no_warning(new_stream):
    t = new_stream()
    t.set(columns="id, v")
    assert widened(t).synced() == [(1, "a"), (2, "b")] and t.status("warning") is None


@pytest.mark.parametrize("properties", [
    {"columns": "id"}, {"filter": "@v = 'v'"}, {"mapping": {"n": "length(@v)"}},
    pytest.param({"mapping": {"n": "length(_row::text)"}}, marks=needs("members"))])
def test_a_field_that_a_property_accounts_for_is_not_new(new_stream, properties):
    t = new_stream("id bigint PRIMARY KEY, n int")
    t.set(**properties)
    t.publish(insert(1, "v"))
    assert t.synced("id") == [(1,)] and t.status("warning") is None


@needs("fields")
def test_a_field_that_the_source_never_had_is_not_new(db, new_stream):
    t = new_stream("id bigint PRIMARY KEY", new_fields="stop")
    db.sql(f"ALTER FOREIGN TABLE src.t DROP {t.format.column(t.upstream, 'v')}")
    t.publish(insert(1, "a"))
    assert t.synced() == [(1,)] and t.status("warning") is None
    assert 'v" is not in' in t.create_table("u", "id bigint PRIMARY KEY", new_fields="add").call()


@needs("inserts")
def test_new_fields_add_extends_the_source_and_every_target(new_stream):
    stream = new_stream(new_fields="add")
    second = stream.create_table("u", new_fields="add")
    for sync in (stream, second):
        sync.call()
    stream.publish(insert(1, "a"))
    stream.append_field("Weight", "DOUBLE")
    stream.publish(insert(2, "b", 1.5))
    # DataWorks' own messages declare decimals as DOUBLE too.
    is_declared = stream.format.can("types") and stream.format != FORMATS["dataworks_1"]
    for sync in (stream, second):
        assert sync.synced() == [(1, "a", None), (2, "b", 1.5)]
        assert set(sync.rows("pg_typeof(weight)::text")) == {
            ("double precision" if is_declared else "numeric",)}


def test_a_field_that_one_sync_adds_does_not_block_another(db, new_stream):
    stream = new_stream(new_fields="add")
    sibling = stream.create_table("u", new_fields="ignore")
    sibling.call()
    assert widened(stream).synced() == [(1, "a", None), (2, "b", "new")]
    assert sibling.synced() == [(1, "a"), (2, "b")] and 'w"' in sibling.status("warning")
    db.sql("ALTER TABLE u ADD w text")
    sibling.call("clear_warnings")
    sibling.call()
    assert sibling.status("warning") is None


@needs("pairs")
@pytest.mark.parametrize("batch", [False, True])
def test_a_field_appended_in_the_middle_of_a_call(emulator, new_stream, batch):
    stream = new_stream(batch=batch, new_fields="add", pair_timeout="1h")
    stream.publish(*numbered(0, 2), before(1))
    call = stream.background()
    wait_until(lambda: emulator.count("records", action="read"))
    stream.append_field("w")
    stream.publish(after(1, "b", "c"))
    call.result()
    assert stream.rows() == [(0, "v0", None), (1, "b", "c")]


def test_readers_do_not_queue_behind_a_new_field(db, new_stream):
    t = widened(new_stream(new_fields="add"))
    with db.connect() as long_reader, db.connect() as reader:
        long_reader.sql("BEGIN; TABLE t")
        call = t.background()
        reader.wait_for(WAITS_FOR.format("t"))
        reader.sql("SET lock_timeout = '10s'")
        assert reader.rows("TABLE t") == [(1, "a")]
        assert reader.value("SELECT count(*) FROM src.t") == 2
        long_reader.sql("COMMIT")
        call.result()
    assert t.rows() == [(1, "a", None), (2, "b", "new")]


@pytest.mark.parametrize("setting, sqlstate", [("lock_timeout", "55P03"),
                                               ("statement_timeout", "57014")])
def test_the_callers_timeouts_end_the_wait(db, new_stream, setting, sqlstate):
    t = widened(new_stream(new_fields="add"))
    with db.connect() as long_reader:
        long_reader.sql("BEGIN; TABLE t")
        db.sql(f"SET {setting} = '1s'")
        assert t.error().sqlstate == sqlstate


def new_mirror(db, emulator):
    return Stream(db, emulator, None, format="canal").mirror()


def wider_row(name, key=1):
    return insert(key, "v", table=Table("db", name))


def test_an_autovacuum_gives_way(new_cluster, new_db, emulator):
    db = new_db(new_cluster(autovacuum_naptime=1, deadlock_timeout="1h"))
    mirror = new_mirror(db, emulator)
    db.sql("""CREATE TABLE shop.a (id bigint PRIMARY KEY) WITH (autovacuum_vacuum_cost_delay = 100,
                                                               autovacuum_vacuum_cost_limit = 1);
              INSERT INTO shop.a SELECT generate_series(2, 200000)""")
    db.reconnect()  # reports the inserts to autovacuum
    db.wait_for("SELECT EXISTS (SELECT FROM pg_stat_progress_vacuum "
                "WHERE relid = 'shop.a'::regclass)")
    mirror.publish(wider_row("a"))
    mirror.call("start_sync")
    db.wait_for("SELECT count(*) FROM shop.a WHERE id = 1", 1, timeout=30)


def test_readers_do_not_queue_behind_a_call_that_waits_for_a_long_reader(db, emulator):
    mirror = new_mirror(db, emulator)
    db.sql("""CREATE TABLE shop.a (id bigint PRIMARY KEY);
              CREATE TABLE shop.b (id bigint PRIMARY KEY)""")
    mirror.publish(wider_row("a"), wider_row("b"))
    with db.connect() as long_reader, db.connect() as reader:
        long_reader.sql("BEGIN; TABLE shop.b")
        call = mirror.background()
        reader.wait_for(WAITS_FOR.format("shop.b"))
        reader.sql("SET lock_timeout = '10s'")
        assert reader.rows("TABLE shop.a") == [(1, "v")] and reader.rows("TABLE shop.b") == []
        long_reader.sql("COMMIT")
        call.result()
    assert db.rows("TABLE shop.b") == [(1, "v")]


def test_deferred_checks_in_the_callers_transaction_get_a_hint_that_helps(db, emulator):
    mirror = new_mirror(db, emulator)
    db.sql("""CREATE TABLE shop.parent (id bigint PRIMARY KEY);
              INSERT INTO shop.parent VALUES (1), (2);
              CREATE TABLE shop.a (id bigint PRIMARY KEY
                                   REFERENCES shop.parent DEFERRABLE INITIALLY DEFERRED)""")
    mirror.publish(insert(1, table=Table("db", "a", {"id": "BIGINT"})), wider_row("a", 2))
    db.sql("BEGIN")
    hint = mirror.error().hint.splitlines()[0]
    db.sql(f"ROLLBACK; {hint[hint.index('ALTER TABLE'):]}")
    db.sql("BEGIN")
    mirror.call()
    db.sql("COMMIT")
    assert db.rows("TABLE shop.a ORDER BY 1") == [(1, None), (2, "v")]
