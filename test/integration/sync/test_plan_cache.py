"""A plan is kept between batches, and made again when anything that it rests on changes."""

import pytest

from background import Pipe, add_trigger


@pytest.fixture
def pipe(db, emulator):
    db.sql("CREATE ROLE alice LOGIN")
    return Pipe(db, emulator, owner="alice").start()


def test_a_batch_locks_only_the_partitions_that_it_writes(db, emulator):
    pipe = Pipe(db, emulator, table="""(id bigint PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE near PARTITION OF t FOR VALUES FROM (0) TO (100);
        CREATE TABLE far PARTITION OF t FOR VALUES FROM (100) TO (200)""").start()
    db.connect().sql("BEGIN; LOCK far")
    pipe.send()
    db.wait_for("SELECT count(*) FROM near", 2)


def test_a_new_default_and_a_dropped_column_take_effect(db, pipe):
    db.sql("ALTER TABLE t ADD gone int, ADD w int; ALTER TABLE t ALTER w SET DEFAULT 7")
    pipe.flows()
    db.sql("ALTER TABLE t DROP gone, ALTER w SET DEFAULT 8")
    pipe.send(2)
    pipe.arrives()
    assert db.column("SELECT w FROM t ORDER BY id") == [None, 7, 8, 8]


@pytest.mark.parametrize("revoke, restore", [
    ("REVOKE INSERT ON t FROM alice", "GRANT INSERT ON t TO alice"),
    ("REVOKE SELECT ON t_src FROM alice", "GRANT SELECT ON t_src TO alice"),
    ("REVOKE USAGE ON SCHEMA public FROM PUBLIC", "GRANT USAGE ON SCHEMA public TO PUBLIC")])
def test_a_revoked_privilege_stops_the_next_batch(db, pipe, revoke, restore):
    db.sql(revoke)
    pipe.send(5)
    pipe.fails("blocked", "permission denied")
    assert pipe.count() == 1
    db.sql(restore)
    pipe.call("start_sync")
    pipe.arrives()


def test_a_revoked_membership_stops_the_next_batch(db, pipe):
    db.sql("""CREATE ROLE writers; GRANT ALL ON t TO writers; GRANT writers TO alice;
              REVOKE ALL ON t FROM alice""")
    pipe.flows()
    db.sql("REVOKE writers FROM alice")
    pipe.send(5)
    pipe.fails("blocked", "permission denied")
    assert pipe.count() == 2


def test_a_new_trigger_fires(db, pipe):
    add_trigger(db, "t", "NEW.v = 'seen'")
    pipe.send(3)
    pipe.arrives()
    assert db.column("SELECT v FROM t ORDER BY id") == ["v1", "seen", "seen", "seen"]


def test_a_new_partition_and_its_trigger_are_used(db, emulator):
    pipe = Pipe(db, emulator, table="""(id bigint PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE old PARTITION OF t FOR VALUES FROM (0) TO (2)""").start()
    db.sql("CREATE TABLE new PARTITION OF t FOR VALUES FROM (2) TO (99)")
    pipe.flows()
    add_trigger(db, "new", "NEW.v = (SELECT count(*) FROM new)")
    pipe.send(3)
    pipe.arrives()
    assert db.column("SELECT v FROM new ORDER BY id") == ["v2", "1", "2", "3"]


def test_a_replaced_function_changes_how_rows_are_grouped(db, pipe):
    db.sql("""CREATE FUNCTION f() RETURNS bigint IMMUTABLE LANGUAGE plpgsql
                  AS 'BEGIN RETURN 0; END';
              ALTER TABLE t ADD seen bigint DEFAULT f()""")
    pipe.flows()
    db.sql("""CREATE OR REPLACE FUNCTION f() RETURNS bigint STABLE LANGUAGE plpgsql
              AS 'BEGIN RETURN (SELECT count(*) FROM public.t); END'""")
    pipe.send(3)
    pipe.arrives()
    assert db.column("SELECT seen FROM t ORDER BY id") == [0, 0, 2, 3, 4]


def test_a_domain_that_comes_to_refuse_null_stops_the_next_batch(db, pipe):
    db.sql("CREATE DOMAIN d AS int; ALTER TABLE t ADD w d")
    pipe.flows()
    db.sql("UPDATE t SET w = 1")
    db.sql("ALTER DOMAIN d SET NOT NULL")
    pipe.send(3)
    pipe.fails("blocked", "not allow null")


def test_a_changed_property_of_the_table_takes_effect(db, pipe):
    db.sql("CALL set_table_property('t', 'datahub_columns', 'id')")
    pipe.flows()
    assert db.column("SELECT v FROM t ORDER BY id") == ["v1", None]
