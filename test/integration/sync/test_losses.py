"""Data that a sync does not copy is reported."""

import pytest

from harness.stream import KEYED, KEYLESS, Stream, insert, numbered


def expiring(db, emulator, columns=KEYED, **options):
    """A stream of five inserts, of which the first three have expired."""
    stream = Stream(db, emulator, columns, **options)
    stream.publish(*numbered(0, 5))
    emulator.expire(*stream.topic, before=3)
    return stream


def checked(db, step):
    return db.row("SELECT ok, detail, hint FROM datahub.check('src.t', 't') WHERE step = %s", step)


@pytest.mark.parametrize("reset", [False, True])
def test_each_gap_on_an_expiring_shard_is_counted_and_reported(db, emulator, reset):
    stream = expiring(db, emulator, KEYLESS, format="none", on_gap="skip")
    if reset:
        stream.call("reset_sync")
    assert stream.synced("id") == [(3,), (4,)]
    for gaps in (1, 2, 3):
        stream.publish(*numbered(0, 10))
        emulator.expire(*stream.topic)
        assert "10 records" in stream.call()
        assert stream.status("lost") == 10 * gaps
        assert stream.status("warning").count("10 records") == gaps


def test_a_second_gap_stops_a_sync_that_skipped_the_first(db, emulator):
    stream = expiring(db, emulator, KEYLESS, format="none", on_gap="skip")
    stream.call()
    stream.publish(*numbered(0, 10))
    emulator.expire(*stream.topic)
    stream.call()
    stream.set(on_gap="stop")
    stream.publish(*numbered(0, 7))
    emulator.expire(*stream.topic)
    assert "7 records" in stream.error()


def test_check_stores_no_warning_for_a_gap(db, emulator):
    stream = Stream(db, emulator, on_gap="skip")
    stream.call()
    stream.publish(*numbered(0, 10))
    emulator.expire(*stream.topic)
    assert checked(db, "positions")[0] and stream.status("warning") is None
    assert "10 records" in stream.call()


@pytest.mark.parametrize("first", ["sync", "reset_sync"])
def test_an_empty_target_of_an_expiring_change_stream_needs_an_initial_load(db, emulator, first):
    stream = expiring(db, emulator)
    ok, detail, _ = checked(db, "positions")
    assert ok and "initial load" in detail
    assert "initial load" in stream.call(first)
    assert "WARNING" not in stream.call()
    assert stream.ids() == [3, 4] and "initial load" in stream.status("warning")


def test_no_initial_load_is_asked_for_without_cause(db, emulator):
    stream = expiring(db, emulator)
    db.sql("INSERT INTO t VALUES (0)")
    latest = stream.create_table("latest", start_at="latest")
    log = expiring(db, emulator, name="log", format="none")
    whole = Stream(db, emulator, name="whole")
    whole.publish(insert(1))
    assert "initial load" not in checked(db, "positions")[1]
    for sync in (stream, latest, log, whole):
        assert "WARNING" not in sync.call()
        assert sync.status("warning") is None


@pytest.fixture
def grown(db, emulator):
    """Its topic gained a field between the import and the first run."""
    stream = Stream(db, emulator)
    stream.append_field("colour")
    stream.publish(insert(1, "a", "red"))
    return stream


def test_a_field_from_before_the_first_run_is_ignored_with_a_warning(grown):
    grown.set(new_fields="ignore")
    assert grown.synced() == [(1, "a")]
    assert "colour" in grown.status("warning")


def test_a_field_from_before_the_first_run_is_added(grown):
    grown.set(new_fields="add")
    assert grown.synced() == [(1, "a", "red")]
    assert grown.status("warning") is None


def test_a_field_from_before_the_first_run_stops_the_sync(db, grown):
    assert "colour" in grown.error() and grown.rows() == []
    db.sql("ALTER FOREIGN TABLE src.t ADD colour text; ALTER TABLE t ADD colour text")
    assert grown.synced() == [(1, "a", "red")]


def test_a_source_written_by_hand_may_leave_fields_out(db, emulator):
    stream = Stream(db, emulator, "id bigint", format="none", new_fields="stop")
    db.sql("DROP FOREIGN TABLE src.t; CREATE FOREIGN TABLE src.t (id bigint) SERVER hub")
    assert db.rows("TABLE datahub.imported_fields") == []
    stream.publish(insert(1, "a"))
    assert stream.synced() == [(1,)] and stream.status("warning") is None


@pytest.mark.parametrize("started", [True, False])
def test_dropping_the_target_of_a_started_sync_draws_a_warning(db, cluster, emulator, started):
    stream = Stream(db, emulator)
    stream.call("start_sync" if started else "sync")
    logged = len(cluster.log())
    db.sql("CREATE TABLE fresh (LIKE t); ALTER TABLE t RENAME TO old; "
           "ALTER TABLE fresh RENAME TO t")
    notices = "".join(db.notices("DROP TABLE old"))
    for text in (notices, cluster.log()[logged:]):
        assert all((word in text) == started for word in ("WARNING", "public.old", "move_sync"))


@pytest.mark.parametrize("started", [True, False])
def test_start_at_on_the_table_warns_for_each_sync_that_has_begun(db, emulator, started):
    stream = Stream(db, emulator)
    stream.publish(insert(1, "a"))
    setting = "CALL set_table_property('t', 'datahub_start_at', 'oldest')"
    stream.set(batch_size=10)
    assert db.notices(setting) == []
    stream.call()
    if started:
        stream.call("start_sync")
    (warning,) = db.notices(setting)
    assert "start_at has no effect" in warning
    assert warning == stream.call("set_sync_property", "start_at", "oldest")
    assert db.notices(setting) == []  # the sync's own value hides the table's

    db.sql("TRUNCATE t")
    db.sql(warning[warning.index("CALL"):])
    assert stream.status("started") == started
    assert stream.synced() == [(1, "a")]
