"""The setting datahub_fdw.paused."""

from background import WORKERS, Pipe, no_workers


def set_paused(db, value):
    db.sql(f"ALTER SYSTEM SET datahub_fdw.paused = {value}")
    db.sql("SELECT pg_reload_conf()")
    db.wait_for("SHOW datahub_fdw.paused", value)


def test_started_syncs_wait_through_a_pause_and_a_restart(new_cluster, new_db, emulator):
    cluster = new_cluster()
    db = new_db(cluster)
    running, late, idle = Pipe(db, emulator).start(), *(Pipe(db, emulator, n) for n in "ab")
    idle.call("sync")
    set_paused(db, "on")
    no_workers(db)
    assert "datahub_fdw.paused is on" in db.notices(late.statement("start_sync"))[0]
    for pipe in (running, late, idle):
        pipe.send()

    cluster.restart()
    db.reconnect()
    idle.call("sync")
    idle.send()
    db.sql("SELECT pg_sleep(0.5)")  # time for a worker that should not start
    assert (running.count(), late.count(), idle.count()) == (1, 0, 1)
    assert db.value(f"SELECT count(*) {WORKERS}") == 0
    assert idle.status("state, started, warning") == ("stopped", False, None)
    state, started, warning = running.status("state, started, warning")
    assert (state, started) == ("stopped", True) and "datahub_fdw.paused is on" in warning

    set_paused(db, "off")
    for pipe in (running, late):
        pipe.arrives()
        pipe.is_well()
    assert running.status("warning") == (None,) and idle.count() == 1
