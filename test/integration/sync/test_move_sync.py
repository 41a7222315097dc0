"""Replacing a sync's target."""

import pytest

from background import Pipe
from harness.stream import KEYED, Stream, Sync, insert, set_properties

PROPERTIES = "SELECT key, value, set_on FROM datahub.sync_properties WHERE target = %s::regclass"


def test_a_started_sync_follows_a_swap_and_misses_nothing(db, emulator):
    pipe = Pipe(db, emulator, table="(id bigint, v text)", shards=2).start()
    for _ in range(3):
        pipe.send(50)
        notices = db.notices("""BEGIN; CREATE TABLE rebuilt (LIKE t);
                                CALL datahub.move_sync('t_src', 't', 'rebuilt');
                                INSERT INTO rebuilt TABLE t""")
        pipe.send(50)
        notices += db.notices("DROP TABLE t; ALTER TABLE rebuilt RENAME TO t; COMMIT")
        assert notices == []
        pipe.arrives()
    assert pipe.status("started, records") == (True, pipe.sent)

    db.sql("CREATE TABLE early AS TABLE t")
    move = "CALL datahub.move_sync('t_src', 't', 'early')"
    assert "copy the rows after move_sync" in db.notices(f"BEGIN; {move}; ROLLBACK")[0]
    assert db.notices(f"BEGIN; LOCK t IN SHARE MODE; {move}; ROLLBACK") == []
    pipe.flows()


def test_dropping_the_target_of_a_started_sync_warns_in_the_log_too(cluster, db, emulator):
    Pipe(db, emulator, "idle").call("sync")
    Pipe(db, emulator).start()
    assert db.notices("DROP TABLE idle") == []
    start = len(cluster.log())
    (warning,) = db.notices("DROP TABLE t")
    for text in (warning, cluster.log()[start:]):
        assert "WARNING:  dropping public.t also drops the started sync from public.t_src" in text
        assert "datahub.move_sync" in text


def test_positions_dead_letters_and_properties_move_with_the_sync(db, emulator):
    stream = Stream(db, emulator, f"{KEYED} CHECK (v <> 'bad')", on_error="dead_letter",
                    batch_size=7)
    stream.set(on_gap="skip")
    stream.publish(insert(1, "old"), insert(2, "bad"))
    stream.call()
    db.sql(f"CREATE TABLE u ({KEYED})")
    set_properties(db, "u", batch_size=9, new_fields="add")

    assert "keeps batch_size = '7'" in stream.call("move_sync", "u")
    assert sorted(db.rows(PROPERTIES, "u")) == [
        ("batch_size", "7", "sync"), ("new_fields", "add", "table"),
        ("on_error", "dead_letter", "table"), ("on_gap", "skip", "sync"),
        ("sync_mode", "dts", "table")]
    assert stream.rows() == [(1, "old")]
    db.sql("DROP TABLE t")
    moved = Sync(db, "src.t", "u")
    stream.publish(insert(3, "new"))
    moved.call("retry_dead_letters")
    assert moved.synced() == [(2, "bad"), (3, "new")]


def test_a_move_does_not_change_the_properties_of_another_sync(db, emulator):
    stream = Stream(db, emulator, on_gap="skip")
    other = Stream(db, emulator, name="u")
    for each in (stream, other):
        each.call()
    stream.call("move_sync", "u")
    assert db.column("SELECT source::text FROM datahub.sync_properties WHERE key = 'on_gap'") == [
        "src.t"]


def test_an_unfit_new_target_is_refused_and_changes_nothing(db, emulator):
    stream = Stream(db, emulator)
    stream.publish(insert(1, "a"))
    stream.call()
    stream.create_table("taken").call()
    db.sql(f"""CREATE TABLE keyless (id bigint, v text);
               CREATE TABLE narrow (id bigint PRIMARY KEY);
               CREATE TABLE mistyped (id bigint[] PRIMARY KEY, v text);
               CREATE UNLOGGED TABLE unlogged ({KEYED});
               CREATE VIEW a_view AS TABLE t""")
    stored = "SELECT s::text FROM datahub.syncs s UNION ALL " \
             "SELECT p::text FROM datahub.table_properties p ORDER BY 1"
    before = db.rows(stored)
    for table, words in [("t", "target already"), ("taken", "already synced"), ("keyless", "key"),
                         ("narrow", "not found"), ("mistyped", "type not match"),
                         ("unlogged", "unlogged"), ("a_view", "a_view"), (None, "new_target")]:
        failure = stream.error("move_sync", table)
        assert words in failure.message and failure.hint, failure
    assert Sync(db, "src.t", "narrow").error("move_sync", "t").sqlstate == "42704"
    assert db.rows(stored) == before


def test_a_move_works_during_an_outage_and_says_what_it_could_not_check(db, emulator):
    stream = Stream(db, emulator)
    stream.call()
    db.sql(f"CREATE TABLE u ({KEYED})")
    emulator.fault("error")
    assert "could not check the new target's column types" in stream.call("move_sync", "u")
    assert db.column("SELECT target::text FROM datahub.sync_status") == ["u"]


@pytest.mark.parametrize("grant, caller", [("ALL", "other"), ("SELECT", "feeder"),
                                           ("INSERT", "feeder"), ("INSERT", "postgres")])
def test_a_move_needs_the_syncs_owner_and_its_privileges(db, emulator, grant, caller):
    db.sql("CREATE ROLE feeder; CREATE ROLE other")
    pipe = Pipe(db, emulator, owner="feeder")
    pipe.call("sync")
    db.sql(f"CREATE TABLE u ({KEYED}); GRANT {grant} ON u TO feeder, other")
    with db.as_role(caller):
        assert db.error("CALL datahub.move_sync('t_src', 't', 'u')").sqlstate == "42501"
    assert db.column("SELECT target::text FROM datahub.sync_status") == ["t"]


def test_a_move_warns_if_partitions_would_no_longer_be_made(db, emulator):
    stream = Stream(db, emulator, None, format="none")
    db.sql("""CREATE TABLE t (id bigint, v text) PARTITION BY LIST (v)
                  WITH (auto_partitioning_enable = 'true', auto_partitioning_time_unit = 'DAY');
              CREATE TABLE rebuilt (LIKE t) PARTITION BY LIST (v)""")
    stream.call()
    assert "has automatic partitions" in stream.call("move_sync", "rebuilt")
    stream.publish(insert(1, "20260101"))
    assert "auto_partitioning.enable" in Sync(db, "src.t", "rebuilt").error().hint
