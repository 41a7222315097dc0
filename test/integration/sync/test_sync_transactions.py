"""Exactly once: cancels, concurrent calls, transaction blocks, and conflicts with other writers."""

import pytest

from harness.stream import KEYLESS, Stream, insert, numbered
from harness.system import wait_until

COUNT = 60
ALL = list(range(COUNT))


@pytest.fixture
def log(db, emulator):
    """A keyless target, in which a repeat would show."""
    stream = Stream(db, emulator, KEYLESS, format="none", batch_size=10)
    stream.publish(*numbered(0, 25))
    stream.publish(*numbered(25, COUNT), shared_sequence=True)
    return stream


def on_row(db, row_id, statement):
    db.sql(f"""CREATE FUNCTION on_row() RETURNS trigger LANGUAGE plpgsql
                   AS $$ BEGIN {statement}; RETURN NEW; END $$;
               CREATE TRIGGER on_row BEFORE INSERT ON t FOR EACH ROW WHEN (NEW.id = {row_id})
                   EXECUTE FUNCTION on_row()""")


def wait_for_lock(db, call):
    db.wait_for(f"SELECT wait_event_type FROM pg_stat_activity WHERE pid = {call.pid}", "Lock")


def held_at(stream, row_id):
    """A call that waits inside the batch of this row until release()."""
    on_row(stream.db, row_id, "PERFORM pg_advisory_xact_lock_shared(1)")
    stream.db.sql("SELECT pg_advisory_lock(1)")
    call = stream.background()
    wait_for_lock(stream.db, call)
    return call


def release(db):
    db.sql("SELECT pg_advisory_unlock(1)")


def test_sync_commits_batch_by_batch_and_says_what_it_did(db, log):
    assert str(COUNT) in log.call()
    sizes = db.column("SELECT count(*) FROM t GROUP BY xmin::text")
    assert sum(sizes) == COUNT and max(sizes) <= 10
    assert log.status("records") == COUNT


@pytest.mark.parametrize("ending", ["pg_cancel_backend", "pg_terminate_backend"])
@pytest.mark.parametrize("row_id", [15, 45], ids=["between sequences", "inside a sequence"])
def test_an_interrupted_sync_goes_on_where_it_committed(db, log, ending, row_id):
    log.set(on_error="dead_letter")
    call = held_at(log, row_id)
    db.sql(f"SELECT {ending}({call.pid})")
    call.error()
    release(db)
    kept = log.ids()
    assert row_id - 10 < len(kept) <= row_id and kept == ALL[:len(kept)]
    log.call()
    assert log.ids() == ALL


def test_a_call_that_joins_another_ends_only_when_all_is_applied(db, log):
    first = held_at(log, 15)
    second = log.background()
    wait_for_lock(db, second)
    release(db)
    second.result()
    assert log.ids() == ALL
    first.result()
    assert log.ids() == ALL


@pytest.mark.parametrize("isolation", ["read committed", "repeatable read", "serializable"])
def test_many_first_calls_at_once_apply_each_record_once(db, emulator, isolation):
    stream = Stream(db, emulator, KEYLESS, format="none", shards=3, batch_size=7)
    stream.publish(*numbered(0, 600), shard=None)
    db.sql(f"ALTER DATABASE {db.database} SET default_transaction_isolation = '{isolation}'")
    for call in [stream.background() for _ in range(4)]:
        call.result()
    assert stream.ids() == list(range(600))
    assert stream.status("records") == 600


def test_sync_stops_at_what_was_published_before_the_call(db, log):
    call = held_at(log, 5)
    log.publish(*numbered(COUNT, 5000))
    release(db)
    call.result()
    assert log.ids() == ALL


def test_a_property_holds_from_the_next_transaction(db, log):
    call = held_at(log, 15)
    change = db.background(log.statement("set_sync_property", "filter", "id < 0"))
    wait_until(lambda: change.done() or db.value(
        f"SELECT wait_event_type = 'Lock' FROM pg_stat_activity WHERE pid = {change.pid}"))
    release(db)
    change.result()
    call.result()
    assert 15 in log.ids() and COUNT - 1 not in log.ids()


def test_inside_a_transaction_block_sync_uses_the_callers(db, log):
    db.sql("BEGIN")
    assert len(log.synced()) == COUNT
    assert log.by(db.connect()).rows() == []
    db.sql("ROLLBACK")
    assert db.rows("SELECT FROM datahub.sync_status") == []
    db.sql("BEGIN; SAVEPOINT s")
    log.call()
    db.sql("ROLLBACK TO s")
    log.call()
    log.call()
    db.sql("COMMIT")
    log.call()
    assert log.ids() == ALL


def test_a_sync_leaves_the_callers_transaction_as_it_was(db, log):
    db.sql("""CREATE TABLE parent (id int PRIMARY KEY);
              CREATE TABLE child (id int REFERENCES parent DEFERRABLE INITIALLY DEFERRED)""")
    log.set(timezone="Asia/Tokyo")
    settings = "SELECT name, setting FROM pg_settings WHERE name !~ '^datahub' ORDER BY name"
    db.sql("BEGIN; SET LOCAL DateStyle = German; INSERT INTO child VALUES (1)")
    expected = db.rows(settings)
    log.call()
    assert db.rows(settings) == expected
    db.sql("INSERT INTO child VALUES (2); INSERT INTO parent VALUES (1), (2); COMMIT")
    assert log.ids() == ALL


def test_a_target_with_a_deferred_foreign_key_syncs_in_a_transaction_block(db, log):
    db.sql("""CREATE TABLE parent (id bigint PRIMARY KEY);
              ALTER TABLE t ADD FOREIGN KEY (id) REFERENCES parent INITIALLY DEFERRED""")
    db.sql(f"""BEGIN; INSERT INTO parent SELECT generate_series(0, {COUNT});
               {log.statement()}; COMMIT""")
    assert log.ids() == ALL


def test_a_stale_snapshot_cannot_apply_records_again(db, log):
    log.set(on_error="dead_letter")
    stale = log.by(db.connect())
    stale.db.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t")
    log.call()
    assert stale.error().sqlstate == "40001"
    stale.db.sql("COMMIT")
    assert log.ids() == ALL


def test_a_stale_snapshot_cannot_create_the_sync_again(db, log):
    stale = log.by(db.connect())
    stale.db.sql("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t")
    log.call()
    stale.error()
    stale.db.sql("COMMIT")
    assert log.ids() == ALL


def test_where_it_cannot_commit_failing_undoes_everything(db, log):
    db.sql("ALTER TABLE t ADD CHECK (id <> 20)")
    db.sql("BEGIN")
    assert "sequence 20" in log.error()
    db.sql("COMMIT")
    assert log.rows() == []
    db.sql(f"DO $$ BEGIN {log.statement()}; EXCEPTION WHEN check_violation THEN END $$")
    assert log.rows() == []


@pytest.mark.parametrize("caller", [
    "DO $$ BEGIN FOR i IN 1..2 LOOP {call}; END LOOP; END $$",
    "DO $$ DECLARE r record; BEGIN FOR r IN SELECT generate_series(1, 2) LOOP {call}; END LOOP; "
    "END $$",
    "CREATE FUNCTION f() RETURNS void LANGUAGE plpgsql AS $$ BEGIN {call}; END $$; SELECT f()"])
def test_sync_can_be_called_from_plpgsql(db, log, caller):
    db.sql(caller.format(call=log.statement()))
    assert log.ids() == ALL


def test_a_partition_that_a_crash_would_empty_is_refused(db, emulator):
    stream = Stream(db, emulator, partition_by="RANGE (id)")
    db.sql("CREATE UNLOGGED TABLE rest PARTITION OF t DEFAULT")
    assert "unlogged" in stream.error()


def test_sync_needs_no_preloading(db_without_preload, emulator):
    stream = Stream(db_without_preload, emulator)
    stream.publish(insert(1, "a"))
    assert stream.synced() == [(1, "a")]


def test_a_read_only_transaction_is_refused(db, log):
    log.set(on_error="dead_letter")
    db.sql("SET default_transaction_read_only = on")
    assert log.error().sqlstate == "25006"
    assert log.rows() == []


@pytest.mark.parametrize("condition", ["deadlock_detected", "serialization_failure"])
def test_conflicts_are_retried(db, log, condition):
    db.sql("CREATE SEQUENCE tries")
    on_row(db, 15, f"IF nextval('tries') < 3 THEN RAISE {condition}; END IF")
    log.call()
    assert log.ids() == ALL


@pytest.mark.parametrize("direct_write", ["on", "off"])
@pytest.mark.parametrize("mode, value", [("replace", "v1"), ("ignore", "theirs")])
def test_a_key_that_another_session_is_inserting(db, emulator, direct_write, mode, value):
    stream = Stream(db, emulator, upsert_mode=mode)
    db.sql(f"ALTER DATABASE {db.database} SET datahub_fdw.direct_write = {direct_write}")
    stream.publish(*numbered(0, 3))
    other = db.connect()
    other.sql("BEGIN; INSERT INTO t VALUES (1, 'theirs')")
    call = stream.background()
    wait_for_lock(db, call)
    other.sql("COMMIT")
    call.result()
    assert stream.rows() == [(0, "v0"), (1, value), (2, "v2")]


def test_a_server_that_never_answers_holds_up_no_cancel_and_no_snapshot(db, emulator, log):
    emulator.fault("stall", action="read")
    call = log.background()
    wait_until(lambda: emulator.stats()["stalled"])
    db.wait_for("SELECT backend_xmin IS NULL AND backend_xid IS NULL FROM pg_stat_activity "
                f"WHERE pid = {call.pid}")
    call.cancel()
    assert call.error(timeout=30).sqlstate == "57014"
    db.sql("SET statement_timeout = '200ms'")
    assert "statement timeout" in log.error()
    db.sql("RESET statement_timeout")
    emulator.clear_faults()
    assert len(log.synced()) == COUNT


def test_a_long_run_reports_progress(db, cluster, emulator, log):
    """psycopg2 holds notices back until a statement ends, so they are read from the log."""
    db.sql(f"ALTER DATABASE {db.database} SET log_min_messages = notice")
    emulator.fault("stall", action="read")
    call = log.background()
    wait_until(lambda: f"{db.database} NOTICE:" in cluster.log())
    assert not call.done()
    emulator.clear_faults()
    call.result()


def test_a_trigger_cannot_run_its_own_sync(db, log):
    on_row(db, 15, log.statement())
    assert log.background().error(timeout=20).sqlstate.startswith("55")
    db.sql("DROP TRIGGER on_row ON t")
    log.call()
    assert log.ids() == ALL


def test_a_retry_does_not_hide_that_the_callers_work_was_lost(db, emulator):
    stream = Stream(db, emulator)
    stream.publish(*numbered(0, 3))
    db.sql("""CREATE TABLE journal (entry text);
        CREATE FUNCTION conflict() RETURNS trigger LANGUAGE plpgsql AS
            'BEGIN RAISE serialization_failure; END';
        CREATE CONSTRAINT TRIGGER conflict AFTER INSERT ON journal INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION conflict()""")
    failure = db.error(f"DO $$ BEGIN INSERT INTO journal VALUES (1); {stream.statement()}; END $$")
    assert failure.sqlstate == "40001"
    assert stream.ids() == []
