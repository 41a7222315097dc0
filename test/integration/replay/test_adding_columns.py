"""A sync that adds a column, among other sessions."""

import pytest

from harness.binlog import Binlog
from harness.messages import Table, insert
from harness.stream import Stream
from harness.stream import insert as record

WAITS_FOR = ("SELECT EXISTS (SELECT FROM pg_locks WHERE relation = '{}'::regclass "
             "AND mode = 'AccessExclusiveLock' AND NOT granted)")


def wider_row(name, key=1):
    return insert(Table("db", name, {"id": "bigint", "v": "text"}, ("id",)), {"id": key, "v": "v"})


def test_an_autovacuum_gives_way(new_cluster, new_db, emulator):
    db = new_db(new_cluster(autovacuum_naptime=1, deadlock_timeout="1h"))
    log = Binlog(db, emulator)
    mirror = log.mirror()
    db.sql("""CREATE TABLE shop.a (id bigint PRIMARY KEY) WITH (autovacuum_vacuum_cost_delay = 100,
                                                               autovacuum_vacuum_cost_limit = 1);
              INSERT INTO shop.a SELECT generate_series(2, 200000)""")
    db.reconnect()  # reports the inserts to autovacuum
    db.wait_for("SELECT EXISTS (SELECT FROM pg_stat_progress_vacuum "
                "WHERE relid = 'shop.a'::regclass)")
    log.publish(wider_row("a"))
    mirror.call("start_sync")
    db.wait_for("SELECT count(*) FROM shop.a WHERE id = 1", 1, timeout=30)


def test_readers_do_not_queue_behind_a_call_that_waits_for_a_long_reader(db, emulator):
    log = Binlog(db, emulator)
    mirror = log.mirror()
    db.sql("""CREATE TABLE shop.a (id bigint PRIMARY KEY);
              CREATE TABLE shop.b (id bigint PRIMARY KEY)""")
    log.publish(wider_row("a"), wider_row("b"))
    with db.connect() as long_reader, db.connect() as reader:
        long_reader.sql("BEGIN; TABLE shop.b")
        call = mirror.background()
        reader.wait_for(WAITS_FOR.format("shop.b"))
        reader.sql("SET lock_timeout = '10s'")
        assert reader.rows("TABLE shop.a") == [(1, "v")] and reader.rows("TABLE shop.b") == []
        long_reader.sql("COMMIT")
        call.result()
    assert db.rows("TABLE shop.b") == [(1, "v")]


def test_readers_do_not_queue_behind_a_new_field(db, emulator):
    t = Stream(db, emulator, new_fields="add")
    t.append_field("w")
    t.publish(record(1, "a", "b"))
    with db.connect() as long_reader, db.connect() as reader:
        long_reader.sql("BEGIN; TABLE t")
        call = t.background()
        reader.wait_for(WAITS_FOR.format("t"))
        reader.sql("SET lock_timeout = '10s'")
        assert reader.rows("TABLE t") == [] and reader.value("SELECT count(*) FROM src.t") == 1
        long_reader.sql("COMMIT")
        call.result()
    assert t.rows() == [(1, "a", "b")]


@pytest.mark.parametrize("setting, sqlstate", [("lock_timeout", "55P03"),
                                               ("statement_timeout", "57014")])
def test_the_callers_timeouts_end_the_wait(db, emulator, setting, sqlstate):
    log = Binlog(db, emulator)
    t = log.into("t", "id bigint PRIMARY KEY", new_fields="add")
    log.publish(wider_row("t"))
    with db.connect() as long_reader:
        long_reader.sql("BEGIN; TABLE t")
        db.sql(f"SET {setting} = '1s'")
        assert t.error().sqlstate == sqlstate


def test_deferred_checks_in_the_callers_transaction_get_a_hint_that_helps(db, emulator):
    log = Binlog(db, emulator)
    mirror = log.mirror()
    db.sql("""CREATE TABLE shop.parent (id bigint PRIMARY KEY);
              INSERT INTO shop.parent VALUES (1), (2);
              CREATE TABLE shop.a (id bigint PRIMARY KEY
                                   REFERENCES shop.parent DEFERRABLE INITIALLY DEFERRED)""")
    log.publish(insert(Table("db", "a", {"id": "bigint"}, ("id",)), {"id": 1}), wider_row("a", 2))
    db.sql("BEGIN")
    hint = mirror.error().hint.splitlines()[0]
    db.sql(f"ROLLBACK; {hint[hint.index('ALTER TABLE'):]}")
    db.sql("BEGIN")
    mirror.call()
    db.sql("COMMIT")
    assert db.rows("TABLE shop.a ORDER BY 1") == [(1, None), (2, "v")]
