"""Starting and stopping, and how a background sync gets over what happens to it."""

import re
import threading

import pytest

from background import WORKERS, Pipe, add_trigger, no_workers
from harness.system import wait_until

KEYLESS = "(id bigint, v text)"  # a record applied twice would show


def test_a_sync_follows_until_it_is_stopped(db, emulator):
    t = Pipe(db, emulator, shards=2, table=KEYLESS)
    t.send(100)
    t.start()
    t.call("start_sync")
    t.flows()

    t.call("stop_sync")
    t.send(5)
    assert t.status("state, started") == ("stopped", False)
    no_workers(db)
    assert t.count() == 102
    t.start()


def test_start_and_stop_take_effect_on_commit(db, emulator):
    t, witness = Pipe(db, emulator), Pipe(db, emulator, "witness")
    t.send()
    db.sql(f"BEGIN; {t.statement('start_sync')}; ROLLBACK")
    other = db.connect()
    other.sql(f"BEGIN; {t.statement('start_sync')}")
    witness.start()
    assert t.count() == 0
    other.sql("COMMIT")
    t.arrives()

    db.sql(f"BEGIN; {t.statement('stop_sync')}; ROLLBACK")
    t.flows()


def test_start_refuses_a_set_up_mistake(db, emulator):
    t = Pipe(db, emulator, table="(id bigint PRIMARY KEY)")
    assert "Import field not found in dest schema" in db.error(t.statement("start_sync"))
    assert db.rows("SELECT FROM datahub.sync_status") == []
    assert db.error("CALL datahub.start_sync(NULL, 't')").sqlstate == "22004"


def test_others_cannot_start_or_stop_a_sync(db, emulator):
    db.sql("CREATE ROLE ann LOGIN; CREATE ROLE bob LOGIN")
    t = Pipe(db, emulator, owner="ann").start()
    db.sql("GRANT ALL ON t, t_src TO bob")
    for procedure in ("start_sync", "stop_sync"):
        assert db.connect("bob").error(t.statement(procedure)).sqlstate == "42501"
    t.flows()


def test_the_worker_is_a_session_of_the_owner(db, emulator):
    db.sql("""CREATE ROLE ann LOGIN; CREATE ROLE bob; GRANT bob TO ann;
              ALTER ROLE ann SET role = bob;
              ALTER ROLE ann SET statement_timeout = 1;
              ALTER ROLE ann SET idle_session_timeout = 1;
              ALTER ROLE ann SET default_transaction_isolation = serializable""")
    if db.connection.server_version >= 170000:
        db.sql("ALTER ROLE ann SET transaction_timeout = 1")
    t = Pipe(db, emulator, owner="ann")
    add_trigger(db, "t", """PERFORM pg_sleep(0.05); NOTIFY arrivals;
        NEW.v = concat_ws(' ', session_user, current_user, current_setting('transaction_isolation'))
    """)
    db.sql("LISTEN arrivals")
    t.start()

    assert db.value("SELECT v FROM t") == "ann ann read committed"
    wait_until(lambda: db.value("SELECT true") and db.connection.notifies)
    assert db.row(f"SELECT ARRAY[pid], usename, application_name {WORKERS}") == (
        t.pids(), "ann", "datahub_fdw worker")
    waits_for = "DataHubRecords" if db.connection.server_version >= 170000 else "Extension"
    db.wait_for(f"SELECT wait_event {WORKERS}", waits_for)
    db.wait_for("SELECT n_tup_ins FROM pg_stat_user_tables WHERE relname = 't'", 1)


def test_an_idle_sync_writes_no_wal_and_holds_no_snapshot(new_cluster, new_db, emulator):
    cluster = new_cluster(autovacuum="off", wal_level="minimal", max_wal_senders=0)
    db = new_db(cluster)
    t = Pipe(db, emulator, shards=2).start()
    t.is_well()

    def writes_nothing_between_checks():
        position = db.value("SELECT pg_current_wal_insert_lsn()")
        (checked_at,) = t.status("checked_at")
        emulator.reset_stats()
        t.reaches(f"checked_at > timestamptz '{checked_at}' + interval '3 s'")
        assert emulator.count(action="read") > 0
        return db.value("SELECT pg_current_wal_insert_lsn()") == position

    # At first, any reader may still prune a page that the set-up has changed.
    assert any(writes_nothing_between_checks() for _ in range(3))

    emulator.fault("stall")
    wait_until(lambda: emulator.stats()["stalled"])
    db.wait_for(f"""SELECT state = 'idle' AND backend_xmin IS NULL AND xact_start IS NULL
                       AND pid NOT IN (SELECT pid FROM pg_locks) {WORKERS}""")


def test_it_catches_up_alone_after_an_outage(cluster, db, emulator):
    db.sql("ALTER SERVER hub OPTIONS (ADD max_retries '0')")
    t = Pipe(db, emulator, "outage", table=KEYLESS).start()
    emulator.fault("error", message="down for repairs")
    t.send(50)
    t.fails("retrying", "down for repairs")
    for _ in range(2):
        (planned,) = t.status("next_retry_at")
        t.reaches(f"next_retry_at > '{planned}'")
    assert t.count() == 1

    emulator.clear_faults()
    t.arrives()
    t.is_well()
    assert t.status("last_error_at, next_retry_at") == (None, None)
    logged = re.findall("into public.outage is retrying: .*", cluster.log())
    assert logged and all(one != next_one for one, next_one in zip(logged, logged[1:]))
    assert cluster.log().count("into public.outage has resumed") == 1


def test_a_missing_partition_blocks_until_it_is_made(db, emulator):
    t = Pipe(db, emulator, table="(id bigint PRIMARY KEY, v text) PARTITION BY RANGE (id)")
    db.sql("CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10)")
    t.set("on_error", "dead_letter")
    t.start().send(20)
    t.fails("blocked", "no partition")
    assert "(10)" in t.status("last_error")[0]
    db.sql("CREATE TABLE high PARTITION OF t DEFAULT")
    t.arrives()
    t.is_well()
    assert t.status("records, rejected") == (21, 0)


def test_a_bad_record_blocks_until_it_is_skipped(db, emulator):
    t = Pipe(db, emulator, table="(id bigint PRIMARY KEY, v text CHECK (v <> 'bad'))").start()
    t.publish([(100, "bad")])
    t.send(3)
    t.fails("blocked", "t_v_check")
    t.reaches("lag_records = 4")
    db.sql(f"CALL datahub.skip_record({t.pair}, 0, 1)")
    t.arrives()
    t.is_well()


def test_a_child_table_waits_for_its_parent(db, emulator):
    parent = Pipe(db, emulator, "parent").start()
    child = Pipe(db, emulator, "child", table="(id bigint PRIMARY KEY REFERENCES parent, v text)")
    child.set("on_error", "dead_letter")
    child.start().send(5)
    child.fails("retrying", "child_id_fkey")
    parent.send(5)
    child.arrives()
    child.is_well()


def test_a_revoked_privilege_blocks_until_it_is_granted(db, emulator):
    db.sql("CREATE ROLE ann LOGIN")
    t = Pipe(db, emulator, owner="ann").start()
    for privilege in ("INSERT ON t", "SELECT ON t_src"):
        db.sql(f"REVOKE {privilege} FROM ann")
        t.send()
        t.fails("blocked", "permission denied")
        assert t.count() == t.sent - 1
        db.sql(f"GRANT {privilege} TO ann")
        t.arrives()
        t.is_well()


def test_a_reader_never_sees_a_row_missing(db, emulator):
    t = Pipe(db, emulator, dts=True)
    t.publish([(key, "0", "I", "N", "Y") for key in range(10)])
    t.set("batch_size", 3)
    t.set("pair_timeout", "1h")
    t.call("start_sync")
    db.wait_for("SELECT count(*) FROM t", 10)

    def update():
        for version in range(1, 21):
            for key in range(10):
                t.publish([(key, str(version - 1), "U", "Y", "N")])
                t.publish([(key, str(version), "U", "N", "Y")])

    def updated():
        rows, oldest = db.row("SELECT count(*), min(v::int) FROM t")
        assert rows == 10
        return oldest == 20

    add_trigger(db, "t", "NULL")  # so that updates are not folded away
    writer = threading.Thread(target=update)
    writer.start()
    while writer.is_alive():
        updated()
    wait_until(updated)


@pytest.mark.parametrize("workers", [1, 2])
def test_a_call_is_safe_beside_a_running_sync(db, emulator, workers):
    t = Pipe(db, emulator, shards=4, table=KEYLESS)
    t.set("workers", workers)
    t.set("batch_size", 20)
    t.start()
    for _ in range(8):
        t.send(200)
        t.call("sync")
        assert t.count() == t.sent
    t.flows()
    t.is_well()
    assert t.status("records") == (t.sent,)


def test_a_worker_survives_a_cancel_and_returns_after_termination(db, emulator):
    t = Pipe(db, emulator, table=KEYLESS)
    db.sql("CREATE SEQUENCE calls")
    add_trigger(db, "t", "IF nextval('calls') IN (3, 5) THEN PERFORM pg_sleep(600); END IF")
    t.start()
    (pid,) = t.pids()
    db.sql("SELECT pg_cancel_backend(%s)", pid)
    t.flows()

    def interrupt_a_batch(function):
        t.send()
        db.wait_for(f"SELECT wait_event, query {WORKERS}",
                    [("PgSleep", "sync of public.t_src into public.t")])
        db.sql(f"SELECT {function}({pid})")
        t.arrives()
        t.is_well()

    interrupt_a_batch("pg_cancel_backend")
    assert t.pids() == [pid]
    interrupt_a_batch("pg_terminate_backend")
    assert t.pids() not in ([], [pid])
