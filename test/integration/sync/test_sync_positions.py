"""Where a sync starts, and what it does when the topic no longer has what it needs."""

import re
from datetime import datetime, timedelta, timezone

import pytest

from harness.stream import KEYLESS, Stream, Sync, insert, numbered
from harness.system import wait_until

HOUR_AGO = datetime.now(timezone.utc).replace(microsecond=0) - timedelta(hours=1)


@pytest.fixture
def log(db, emulator):
    """A keyless target, in which a repeat would show."""
    return Stream(db, emulator, KEYLESS, format="none", shards=2)


def publish_around_an_hour_ago(stream):
    for offset in (-1, 0, 1):
        stream.publish(insert(offset), system_time=HOUR_AGO + timedelta(milliseconds=offset))


@pytest.mark.parametrize("settings", [{}, {"empty_latest": -1, "seek_past_newest": False}])
def test_latest_is_resolved_once_for_every_shard(emulator, log, settings):
    emulator.configure(**settings)
    log.publish(insert(1), insert(2), shared_sequence=True)
    log.set(start_at=" Latest ")
    assert log.synced() == []
    log.publish(insert(3), shard=0)
    log.publish(insert(4), shard=1)
    log.publish(insert(5), shard=emulator.split(*log.topic, 1)[0])
    assert log.synced("id") == [(3,), (4,), (5,)]


def test_start_at_is_resolved_at_the_first_run_and_not_when_it_is_set(log):
    log.set(start_at="latest")
    log.publish(insert(1))
    assert log.synced() == []
    log.set(start_at="oldest")
    assert log.synced() == []


def test_start_at_a_time_in_its_usual_spellings(db, log):
    publish_around_an_hour_ago(log)
    shanghai = HOUR_AGO.astimezone(timezone(timedelta(hours=8)))
    spellings = [shanghai.isoformat(), f"{HOUR_AGO:%Y-%m-%dT%H:%M:%SZ}", f" {HOUR_AGO} ",
                 f"{shanghai:%Y-%m-%d %H:%M:%S}", f"{shanghai:%Y/%m/%d %H:%M:%S}",
                 str(HOUR_AGO - timedelta(microseconds=999))]
    for number, spelling in enumerate(spellings):
        sync = log.create_table(f"t{number}", KEYLESS)
        sync.set(timezone="Asia/Shanghai", start_at=spelling)
        assert sync.synced("id") == [(0,), (1,)], spelling


def test_start_at_a_time_after_the_newest_record(log):
    log.publish(insert(1), system_time=HOUR_AGO - timedelta(hours=1))
    log.set(start_at=HOUR_AGO)
    assert log.synced() == []
    log.publish(insert(2), insert(3), shard=None)
    assert log.synced("id") == [(2,), (3,)]


def test_start_at_a_time_to_come_applies_nothing_earlier(emulator, log):
    log.set(start_at=HOUR_AGO + timedelta(days=1))
    log.publish(insert(1))
    call = log.background()
    wait_until(call.done)
    log.publish(insert(2))
    wait_until(log.background().done)
    assert log.rows() == []


def test_start_at_beyond_retention_stops_only_if_records_have_expired(emulator, log):
    log.publish(*numbered(0, 5))
    long_ago = HOUR_AGO - timedelta(days=30)
    assert len(log.create_table("complete", KEYLESS, start_at=long_ago).synced()) == 5
    emulator.expire(*log.topic, before=2)
    log.set(start_at=long_ago)
    assert "shard 0" in log.error()
    assert log.rows() == []
    log.set(on_gap="skip")
    assert "WARNING" in log.call()
    assert log.ids() == [2, 3, 4]


def test_oldest_starts_at_what_is_left(emulator, log):
    log.publish(*numbered(0, 5))
    emulator.expire(*log.topic, before=3)
    assert log.synced("id") == [(3,), (4,)]
    assert log.status("lost") == 0


@pytest.mark.parametrize("seek_error", ["SeekOutOfRange", "InvalidParameter"])
@pytest.mark.parametrize("expired, left", [(19, [19]), (20, [])])
def test_a_gap_stops_the_sync_until_it_is_skipped(emulator, log, seek_error, expired, left):
    emulator.configure(seek_error=seek_error)
    log.publish(*numbered(0, 2), shard=1)
    log.call()
    log.publish(*numbered(2, 20), shard=1)
    emulator.expire(*log.topic, before=expired)
    for _ in range(2):
        failure = log.error()
        assert "shard 1" in failure and str(expired - 2) in failure and "on_gap" in failure.hint
    assert log.ids() == [0, 1]
    log.set(on_gap="skip")
    assert re.search(rf"WARNING:.*\b{expired - 2}\b", log.call())
    assert "WARNING" not in log.call()
    assert (log.ids(), log.status("lost")) == ([0, 1, *left], expired - 2)


@pytest.mark.parametrize("reading", ["next", "last", "zero", "minus_one"])
def test_the_expiry_of_what_was_applied_is_no_gap(emulator, log, reading):
    emulator.configure(expired_sequence=reading, seek_past_newest=False)
    log.publish(*numbered(0, 3))
    log.call()
    emulator.expire(*log.topic)
    log.call()
    log.publish(insert(3))
    assert log.synced("id") == [(0,), (1,), (2,), (3,)]


@pytest.mark.parametrize("on_gap", ["stop", "skip"])
def test_records_that_expire_during_a_call_are_a_gap(emulator, log, on_gap):
    log.set(on_gap=on_gap)
    log.publish(*numbered(0, 10))
    emulator.fault("short_page", records=3)
    stall = emulator.fault("stall", action="read", shard=0, skip=1)
    call = log.background()
    wait_until(lambda: emulator.stats()["stalled"])
    emulator.expire(*log.topic, before=8)
    emulator.clear_faults(stall)
    if on_gap == "stop":
        assert "5 records" in call.error()
        assert log.ids() == [0, 1, 2]
    else:
        call.result()
        assert (log.ids(), log.status("lost")) == ([0, 1, 2, 8, 9], 5)


def test_the_rest_of_a_half_applied_sequence_that_expires_is_a_gap(db, emulator, log):
    db.sql("ALTER TABLE t ADD CONSTRAINT early CHECK (id < 2)")
    log.publish(*numbered(0, 4), shared_sequence=True)
    log.error()
    db.sql("ALTER TABLE t DROP CONSTRAINT early")
    emulator.expire(*log.topic)
    log.publish(insert(4))
    assert "expired" in log.error()
    log.set(on_gap="skip")
    assert log.synced("id") == [(0,), (1,), (4,)]


def test_a_gap_is_never_a_dead_letter(emulator, log):
    log.set(on_error="dead_letter")
    log.call()
    log.publish(*numbered(0, 3))
    emulator.expire(*log.topic, before=2)
    assert "shard 0" in log.error()
    assert log.dead_letters() == []


def test_a_shard_born_later_that_lost_its_first_records_is_a_gap(emulator, log):
    log.call()
    child = emulator.split(*log.topic, 0)[0]
    log.publish(*numbered(0, 5), shard=child)
    emulator.expire(*log.topic, shard=child, before=3)
    assert f"shard {child}" in log.error()


@pytest.mark.parametrize("finished", [True, False])
def test_a_parent_that_left_the_list_is_a_gap_unless_it_was_finished(emulator, log, finished):
    log.call()
    log.publish(insert(1))
    child = emulator.split(*log.topic, 0)[0]
    if finished:
        log.call()
    emulator.expire(*log.topic, shard=0)
    emulator.set_shard(*log.topic, 0, listed=False)
    log.publish(insert(2), shard=child)
    if finished:
        assert log.synced("id") == [(1,), (2,)]
    else:
        assert "shard 0" in log.error()
        log.set(on_gap="skip")
        assert log.synced("id") == [(2,)]


@pytest.mark.parametrize("count, distinct_times", [(1, True), (9, True), (1, False)])
def test_a_topic_created_anew_stops_the_sync_until_it_is_reset(emulator, log, count,
                                                               distinct_times):
    """Where the creation time does not tell, the position past the shard's end does."""
    emulator.set_clock(frozen=True)
    emulator.configure(distinct_create_times=distinct_times)
    emulator.delete_topic(*log.topic)
    log.create_topic(shards=2)
    log.set(on_gap="skip")
    log.publish(*numbered(0, 5))
    log.call()
    emulator.delete_topic(*log.topic)
    log.create_topic(shards=2)
    log.publish(*numbered(5, 5 + count))
    assert "reset_sync" in log.error()
    assert log.ids() == list(range(5))
    log.call("reset_sync")
    log.call()
    assert log.ids() == list(range(5 + count))


def test_a_source_that_names_another_topic_stops_the_sync_until_it_is_reset(db, emulator, log):
    other = Stream(db, emulator, None, format="none", name="other", shards=2)
    other.publish(*numbered(1, 4))
    log.publish(insert(0))
    log.call()
    db.sql("""DROP FOREIGN TABLE src.t; ALTER FOREIGN TABLE src.other RENAME TO t""")
    if not db.value("SELECT ftoptions::text ~ 'topic=' FROM pg_foreign_table"):
        db.sql("ALTER FOREIGN TABLE src.t OPTIONS (ADD topic 'other')")
    assert "reset_sync" in log.error()
    log.call("reset_sync")
    assert log.synced("id") == [(0,), (1,), (2,), (3,)]


def test_positions_outlive_renames_truncation_and_a_dropped_source(db, log):
    log.publish(insert(1))
    log.call()
    db.sql("DROP FOREIGN TABLE src.t; TRUNCATE t")
    assert db.value("SELECT state FROM datahub.sync_status") == "blocked"
    log.import_source()
    log.publish(insert(2))
    assert log.synced("id") == [(2,)]
    db.sql("ALTER SCHEMA src RENAME TO moved; ALTER TABLE t RENAME TO u")
    log.publish(insert(3))
    assert Sync(db, "moved.t", "u").synced("id") == [(2,), (3,)]


def test_dropping_the_target_drops_its_syncs(db, log):
    log.publish(insert(1))
    log.call()
    db.sql("DROP TABLE t")
    assert db.rows("SELECT FROM datahub.sync_status") == []
    assert log.create_table("t", KEYLESS).synced("id") == [(1,)]


def test_a_second_sync_of_one_topic_into_one_target_is_refused(db, log):
    log.publish(insert(1))
    log.call()
    db.sql("CREATE FOREIGN TABLE twin (id bigint, v text) SERVER hub OPTIONS (topic 'T')")
    assert "src.t" in Sync(db, "twin", "t").error()
    assert log.ids() == [1]


def test_several_sources_feed_one_target(db, emulator, log):
    other = Stream(db, emulator, None, format="none", name="other")
    for number in (0, 2):
        log.publish(insert(number))
        other.publish(insert(number + 1))
        log.call()
        Sync(db, other.source, "t").call()
    assert log.ids() == [0, 1, 2, 3]


def test_reset_sync_takes_a_keyword_or_a_time(db, log):
    publish_around_an_hour_ago(log)
    for start_at, ids in [("latest", []), (HOUR_AGO, [0, 1]), (str(HOUR_AGO), [0, 1]),
                          (" OLDEST", [-1, 0, 1])]:
        db.sql("TRUNCATE t")
        assert "WARNING" not in log.call("reset_sync", start_at)
        log.call()
        assert log.ids() == ids
    assert "latest" in log.error("reset_sync", "soon")


def test_reset_sync_to_latest_means_the_moment_of_the_reset(log):
    log.publish(insert(1))
    log.call("reset_sync", "latest")
    log.publish(insert(2))
    assert log.synced("id") == [(2,)]


def test_reset_sync_warns_of_repeats_and_of_expired_history(db, emulator, log):
    log.publish(*numbered(0, 3))
    log.call()
    assert re.search("WARNING:.*(key|rows)", log.call("reset_sync"))
    db.sql("TRUNCATE t")
    emulator.expire(*log.topic, before=1)
    assert re.search("WARNING:.*expired", log.call("reset_sync"))
    assert log.synced("id") == [(1,), (2,)]


def test_reset_sync_rolls_back_and_needs_a_stopped_sync(db, log):
    log.publish(insert(1))
    log.call()
    db.sql(f"BEGIN; {log.statement('reset_sync')}; ROLLBACK")
    assert log.synced("id") == [(1,)]
    log.call("start_sync")
    assert "stop_sync" in log.error("reset_sync")


def test_drop_sync_forgets_the_positions_and_settings_but_not_the_rows(db, log):
    log.set(filter="id = 1")
    log.publish(insert(1), insert(2))
    log.call()
    log.call("drop_sync")
    assert db.rows("SELECT FROM datahub.sync_status") == []
    assert log.synced("id") == [(1,), (1,), (2,)]


def test_a_null_source_means_the_syncs_whose_source_is_gone(db, emulator, log):
    other = Stream(db, emulator, None, format="none", name="other")
    other.publish(insert(1, b"\0"))
    orphan = Sync(db, other.source, "t")
    orphan.set(on_error="dead_letter")
    orphan.call()
    log.call()
    db.sql("DROP FOREIGN TABLE src.other")
    assert db.value("SELECT count(*) FROM datahub.dead_letters") == 1
    db.sql("CALL datahub.purge_dead_letters(NULL, 't')")
    assert db.value("SELECT count(*) FROM datahub.dead_letters") == 0
    db.sql("CALL datahub.drop_sync(NULL, 't')")
    assert db.column("SELECT source::text FROM datahub.sync_status") == ["src.t"]
