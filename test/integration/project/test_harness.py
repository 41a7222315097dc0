"""The harness itself: other tests are only worth as much as these checks."""

import os
import signal

from harness.system import wait_until


def test_a_killed_backend_is_reported_once(new_cluster):
    cluster = new_cluster()
    with cluster.connect() as session:
        os.kill(session.pid, signal.SIGKILL)
    wait_until(lambda: "reinitializing" in cluster.log())
    assert "signal 9" in cluster.take_crashes()[0]
    assert cluster.take_crashes() == []


def test_a_standby_follows_and_can_be_promoted(new_cluster):
    primary = new_cluster()
    with primary.connect() as writer:
        writer.sql("CREATE TABLE t (n int)")
        with primary.standby() as standby, standby.connect() as reader:
            writer.sql("INSERT INTO t VALUES (1)")
            reader.wait_for("SELECT n FROM t", 1)
            standby.promote()
            assert reader.value("SELECT pg_is_in_recovery()") is False


def test_the_server_runs_from_the_private_installation(cluster, installation):
    with cluster.connect() as session:
        assert session.value("SELECT setting FROM pg_config WHERE name = 'PKGLIBDIR'") == str(
            installation.pkglibdir)


def test_a_background_statement_can_be_cancelled(cluster):
    with cluster.connect() as session:
        sleeper = session.background("SELECT pg_sleep(600)")
        session.wait_for(f"SELECT wait_event FROM pg_stat_activity WHERE pid = {sleeper.pid}",
                         "PgSleep")
        sleeper.cancel()
        assert sleeper.error().sqlstate == "57014"
