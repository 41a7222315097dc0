"""datahub.sync_status and datahub.shard_status."""

from datetime import timedelta

from background import Pipe
from harness.emulator import EPOCH
from harness.hub import PROJECT

HOUR = 3_600_000


def at(milliseconds):
    return EPOCH + timedelta(milliseconds=milliseconds)


def test_the_columns_are_those_that_scripts_depend_on(db):
    def columns(view):
        return db.value("""SELECT string_agg(attname || ' ' || atttypid::regtype, ', '
                                             ORDER BY attnum)
                           FROM pg_attribute WHERE attrelid = %s::regclass""", view
                        ).replace("timestamp with time zone", "time")

    assert columns("datahub.sync_status").startswith(
        "source regclass, target regclass, owner regrole, state text, sync_mode text, "
        "upsert_mode text, records bigint, rejected bigint, lost bigint, lag_records bigint, "
        "lag interval, checked_at time, expires_at time, last_applied_at time, warning text, "
        "last_error text, last_error_at time, next_retry_at time")
    assert columns("datahub.shard_status").startswith(
        "source regclass, target regclass, shard integer, state text, sequence bigint, "
        "system_time time, latest_sequence bigint, lag_records bigint, lag interval, pid integer")


def test_lag_is_unknown_before_the_first_run(db, emulator):
    t = Pipe(db, emulator, dts=True)
    t.set("upsert_mode", " Ignore")
    assert t.status("source::text, owner = current_user::regrole, state, sync_mode, upsert_mode, "
                    "records, lag_records, lag, checked_at, expires_at, last_applied_at") == (
        "t_src", True, "stopped", "dts", "insert_or_ignore", 0, None, None, None, None, None)
    assert db.rows("SELECT FROM datahub.shard_status") == []


def test_a_sync_that_has_caught_up(db, emulator):
    t = Pipe(db, emulator, shards=2)
    last = t.send(3, shard=1)[-1]
    t.call("sync")
    emulator.reset_stats()
    assert t.status("records, lag_records, lag, expires_at, last_error, "
                    "checked_at <= now(), last_applied_at <= now()") == (
        3, 0, timedelta(0), None, None, True, True)
    assert db.rows("SELECT shard, state, sequence, system_time, latest_sequence, lag_records, lag, "
                   "pid FROM datahub.shard_status ORDER BY shard") == [
        (0, "stopped", None, None, None, 0, timedelta(0), None),
        (1, "stopped", 2, at(last.system_time), 2, 0, timedelta(0), None)]
    assert emulator.count() == 0


def test_a_failed_call_leaves_its_error_and_its_lag(db, emulator):
    t = Pipe(db, emulator, table="(id bigint PRIMARY KEY, v text CHECK (id <> 3))")
    written = emulator.now() - HOUR
    t.send(2, system_time=written - HOUR)
    t.send(4, system_time=written)
    failure = db.error(t.statement("sync"))

    state, error, failed_at, retry = t.status("state, last_error, last_error_at, next_retry_at")
    assert (state, retry) == ("stopped", None) and failed_at
    assert all(part in error for part in (failure.message, failure.detail, failure.hint))
    assert t.status("records, lag_records, checked_at - lag, expires_at") == (
        2, 4, at(written), at(written) + timedelta(days=7))
    assert db.row("SELECT sequence, latest_sequence FROM datahub.shard_status") == (1, 5)

    db.sql("ALTER TABLE t DROP CONSTRAINT t_id_check")
    t.call("sync")
    assert t.status("records, lag_records, last_error") == (6, 0, None)


def test_the_lag_of_a_blocked_sync_keeps_growing(db, emulator):
    t = Pipe(db, emulator, table="(id bigint PRIMARY KEY, v text CHECK (id <> 2))").start()
    (bad,) = t.send()
    t.fails("blocked", "t_id_check")
    t.send(5)
    t.reaches("lag_records = 6")
    assert t.status("checked_at - lag") == (at(bad.system_time),)


def test_rejected_and_lost_records_are_counted(db, emulator):
    t = Pipe(db, emulator, table="(id bigint PRIMARY KEY, v text CHECK (id <> 6))")
    t.set("on_error", "dead_letter")
    t.set("on_gap", "skip")
    t.send()
    t.call("sync")
    t.send(6)
    emulator.expire(PROJECT, "t", before=4)
    t.call("start_sync")
    t.is_well()
    t.reaches("(records, rejected, lost) = (3, 1, 3)")


def test_a_closed_shard_is_finished_once_it_is_read(db, emulator):
    t = Pipe(db, emulator, table="(id bigint PRIMARY KEY, v text CHECK (id <> 2))")
    t.send(2)
    emulator.split(PROJECT, "t", 0)
    t.send(4)
    t.call("start_sync")
    shards = "SELECT state, pid IS NOT NULL FROM datahub.shard_status ORDER BY shard"
    db.wait_for(shards, [("blocked", True)] * 3)
    t.reaches("lag_records = 5")
    db.sql("ALTER TABLE t DROP CONSTRAINT t_id_check")
    db.wait_for(shards, [("finished", False), ("running", True), ("running", True)])


def test_who_sees_a_sync(db, emulator):
    db.sql("""CREATE ROLE ann LOGIN; CREATE ROLE member LOGIN IN ROLE ann;
              CREATE ROLE monitor LOGIN IN ROLE pg_monitor; CREATE ROLE other LOGIN""")
    t = Pipe(db, emulator, owner="ann").start()
    reports = "datahub.worker_states(1, 'ann'::regrole, true)"
    for role, rows in (("ann", 1), ("member", 1), ("monitor", 1), ("other", 0)):
        session = db.connect(role)
        for view in ("datahub.sync_status", "datahub.shard_status", reports):
            assert session.value(f"SELECT count(*) FROM {view}") == rows

    other = db.connect("other")
    other.sql("""CREATE FUNCTION pg_temp.show(regclass) RETURNS boolean LANGUAGE plpgsql COST 0.001
                 IMMUTABLE AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$""")
    for view in ("sync_status", "shard_status"):
        assert other.notices(f"SELECT FROM datahub.{view} WHERE pg_temp.show(target)") == []
    as_its_own = reports.replace("ann", "other")
    assert other.value(f"SELECT pid FROM {as_its_own}") is None
    assert db.connect("monitor").error(t.statement("stop_sync")).sqlstate == "42501"


def test_the_owner_of_a_target_sees_its_syncs_but_nothing_of_the_source(db, emulator):
    db.sql("CREATE ROLE ann LOGIN; CREATE ROLE tom LOGIN")
    t = Pipe(db, emulator, owner="ann", table="(id bigint PRIMARY KEY, v text CHECK (id < 2))")
    Pipe(db, emulator, "unrelated", owner="ann").start()
    db.sql("ALTER TABLE t OWNER TO tom")
    t.set("on_error", "dead_letter")
    t.set("max_dead_letters", 1)
    t.start().send(2)
    t.fails("blocked", "max_dead_letters")
    db.sql("INSERT INTO datahub.sync_warnings SELECT id, 'secret', 'secret' FROM datahub.syncs")
    assert t.status("warning") == ("secret",)

    tom = db.connect("tom")
    assert tom.rows("SELECT target::text, owner::text, state, records, rejected, warning, "
                    "last_error FROM datahub.sync_status") == [
        ("t", "ann", "blocked", 1, 1, None, None)]
    assert tom.rows("SELECT target::text, shard FROM datahub.shard_status") == [("t", 0)]
    assert tom.rows("SELECT FROM datahub.dead_letters") == []

    # An error that cannot be stored comes from shared memory instead.
    db.sql("ALTER TABLE datahub.sync_states ADD CHECK (last_error IS NULL) NOT VALID")
    t.set("max_dead_letters", 2)
    reasons = ("SELECT reason IS NOT NULL FROM generate_series(1, 2) id, "
               "datahub.worker_states(id, 'ann'::regrole, true) WHERE state = 'blocked'")
    db.wait_for(reasons)
    assert tom.column(reasons) == [False]


def test_the_owner_of_a_target_can_drop_its_syncs_and_no_more(db, emulator):
    db.sql("CREATE ROLE ann LOGIN; CREATE ROLE tom LOGIN")
    t, orphan, unrelated = (Pipe(db, emulator, name, owner="ann").start()
                            for name in ("t", "orphan", "unrelated"))
    db.sql("ALTER TABLE t OWNER TO tom; ALTER TABLE orphan OWNER TO tom; "
           "DROP FOREIGN TABLE orphan_src; GRANT ALL ON unrelated TO tom")
    tom = db.connect("tom")
    for procedure in ("sync", "stop_sync", "reset_sync", "purge_dead_letters", "clear_warnings"):
        assert tom.error(t.statement(procedure)).sqlstate == "42501"
    assert tom.error(unrelated.statement("drop_sync")).sqlstate == "42501"
    assert tom.error("CALL datahub.drop_sync(NULL, 't')").sqlstate == "42704"
    tom.sql(t.statement("drop_sync"))
    tom.sql("CALL datahub.drop_sync(NULL, 'orphan')")
    assert db.column("SELECT target::text FROM datahub.sync_status") == ["unrelated"]
