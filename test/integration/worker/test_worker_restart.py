"""Background syncs through the life of a server."""

import os
import signal

import pytest

from background import LAUNCHER, WORKERS, Pipe, add_trigger
from harness.system import wait_until

KEYLESS = "(id bigint, v text)"  # a record applied twice would show


def kill_a_worker(cluster, pipe):
    os.kill(pipe.pids()[0], signal.SIGKILL)
    wait_until(lambda: "reinitializing" in cluster.log())
    cluster.wait_until_ready()
    assert cluster.take_crashes()


def test_syncs_resume_after_a_restart_or_a_crash(new_cluster, new_db, emulator):
    cluster = new_cluster()
    pipes = [Pipe(new_db(cluster), emulator, name, shards=2, table=KEYLESS) for name in "ab"]
    stopped = Pipe(pipes[0].db, emulator, "stopped").start()
    stopped.call("stop_sync")
    stopped.send()
    for pipe in pipes:
        pipe.set("batch_size", 10)
        pipe.start()

    for interrupt in (cluster.restart, lambda: cluster.restart("immediate"),
                      lambda: kill_a_worker(cluster, pipes[0])):
        for pipe in pipes:
            pipe.send(1000)
        pipes[0].db.wait_for(f"SELECT count(*) > {pipes[0].sent - 1000} FROM a")
        interrupt()
        for pipe in pipes:
            pipe.db.reconnect()
            pipe.flows()
    assert stopped.count() == 1


def test_a_standby_shows_the_status_and_takes_over(new_cluster, new_db, emulator):
    primary = new_cluster()
    t = Pipe(new_db(primary), emulator, table=KEYLESS).start()
    with primary.standby() as standby, standby.connect(t.db.database) as reader:
        t.flows()
        t.db = reader
        t.arrives()
        state, started, records, warning = t.status("state, started, records, warning")
        assert (state, started, records) == ("stopped", True, 2) and "standby" in warning
        assert reader.rows("SELECT sequence, pid FROM datahub.shard_status") == [(1, None)]
        assert reader.rows(f"SELECT {LAUNCHER}") == []
        assert reader.error(t.statement("stop_sync")).sqlstate == "25006"

        primary.stop("immediate")
        t.send(10)
        standby.promote()
        t.arrives()
        t.is_well()
        assert t.status("warning") == (None,)


def test_a_fast_shutdown_does_not_wait_for_the_network(new_cluster, new_db, emulator):
    cluster = new_cluster()
    db = new_db(cluster)
    db.sql("ALTER SERVER hub OPTIONS (ADD request_timeout '1h')")
    Pipe(db, emulator).start()
    emulator.fault("stall")
    wait_until(lambda: emulator.stats()["stalled"])
    cluster.stop("fast")
    assert "database system is shut down" in cluster.log()


def test_without_preloading(new_cluster, new_db, emulator):
    cluster = new_cluster()
    db = new_db(cluster)
    t = Pipe(db, emulator).start()
    cluster.configure({"shared_preload_libraries": ""})
    cluster.restart()
    db.reconnect()

    t.fails("blocked", "shared_preload_libraries")
    t.call("stop_sync")
    failure = db.error(t.statement("start_sync"))
    assert failure.sqlstate == "55000"
    assert "datahub_fdw to shared_preload_libraries" in failure.hint
    t.send()
    t.call("sync")
    assert t.status("state, records, lag_records, last_error") == ("stopped", 2, 0, None)


def test_nothing_runs_during_an_upgrade(new_cluster, new_db, emulator):
    cluster = new_cluster()
    db = new_db(cluster)
    t = Pipe(db, emulator).start()
    cluster.stop()
    t.send()
    cluster.start("-b")
    db.reconnect()
    assert t.status("state, records") == ("blocked", 1)
    assert db.rows("SELECT FROM pg_stat_activity WHERE backend_type ~ 'datahub'") == []


@pytest.mark.parametrize("restart", [False, True])
def test_a_prepared_start_takes_effect_when_it_commits(new_cluster, new_db, emulator, restart):
    cluster = new_cluster(max_prepared_transactions=1)
    db = new_db(cluster)
    t = Pipe(db, emulator)
    t.send()
    db.sql(f"BEGIN; {t.statement('start_sync')}; PREPARE TRANSACTION 'start'")
    if restart:
        cluster.restart()
        db.reconnect()
    Pipe(new_db(cluster), emulator, "witness").start()
    assert t.count() == 0
    db.sql("COMMIT PREPARED 'start'")
    t.arrives()


def test_workers_outlive_the_launcher_which_returns(db, emulator):
    t = Pipe(db, emulator).start()
    pids = t.pids()
    db.sql(f"SELECT pg_cancel_backend(pid) {LAUNCHER}")
    assert db.value(f"SELECT pg_terminate_backend(pid, 60000) {LAUNCHER}")
    db.sql("CREATE ROLE ann LOGIN")
    Pipe(db, emulator, "later", owner="ann").start()
    t.flows()
    assert t.pids() == pids
    assert db.value(f"SELECT count(*) {WORKERS}") == 2


def test_a_reload_reaches_workers_and_an_error_shows_even_if_it_cannot_be_stored(
        new_cluster, new_db, emulator):
    db = new_db(new_cluster())
    t = Pipe(db, emulator)
    add_trigger(db, "t", "NEW.v = current_setting('lock_timeout')")
    t.start()

    def configure(setting):
        db.sql(f"ALTER SYSTEM SET {setting}")
        db.sql("SELECT pg_reload_conf()")

    db.sql("SET default_transaction_read_only = off")
    configure("datahub_fdw.lock_timeout = '3s'")
    configure("default_transaction_read_only = on")
    wait_until(lambda: t.send() and t.status("state") == ("blocked",))
    t.fails("blocked", "read-only")
    assert db.value("SELECT last_error FROM datahub.sync_states") is None

    configure("default_transaction_read_only = off")
    t.flows()
    t.is_well()
    assert db.value("SELECT v FROM t ORDER BY id DESC LIMIT 1") == "3s"
