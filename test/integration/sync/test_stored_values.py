"""A stored value that this version would refuse blocks its sync, until the hint is followed."""

import pytest

from harness.releases import store_unchecked
from harness.stream import KEYED, Stream, insert

START = "2024-06-10 12:00"


def on_sync(db, key, value):
    db.sql("INSERT INTO datahub.sync_settings SELECT id, %s, %s FROM datahub.syncs", key, value)


def on_table(db, key, value):
    store_unchecked(db, "t", key, value)


def from_session(db, _, value):
    db.sql("UPDATE datahub.syncs SET timezone = %s", value)


@pytest.mark.parametrize("store, key, invalid, valid", [
    (on_sync, "timezone", "UTC8", "Asia/Shanghai"),
    (on_table, "datahub_timezone", "Mars/Olympus", "8"),
    (from_session, "timezone", "UTC+8", "Asia/Shanghai"),
    (on_sync, "start_at", f"{START} UTC8", f"{START}+08"),
    (on_table, "datahub_start_at", "06/10/24", START),
    (on_table, "auto_partitioning.num_retention", "7 days", "7"),
])
def test_it_blocks_until_its_hint_is_followed(db, emulator, store, key, invalid, valid):
    stream = Stream(db, emulator, KEYED, partition_by="HASH (id)", on_error="dead_letter")
    db.sql("CREATE TABLE part PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0)")
    stream.call()
    store(db, key, invalid)
    stream.publish(insert(1, "a"))
    error = stream.error()
    assert error.sqlstate == "55000" and invalid in error
    assert error.hint in db.column("SELECT hint FROM datahub.check('src.t', 't') WHERE NOT ok")

    # An upgrade finds it started.
    db.sql("""INSERT INTO datahub.sync_states SELECT id, true FROM datahub.syncs
              ON CONFLICT (sync_id) DO UPDATE SET started = true""")
    stream.set(batch_size=10)
    db.wait_for("SELECT state FROM datahub.sync_status", "blocked")
    assert error.hint in stream.status("last_error")
    assert (stream.rows(), stream.dead_letters()) == ([], [])

    command = next(line for line in error.hint.splitlines() if "CALL" in line).partition(": ")[2]
    db.sql(command.replace("<value>", valid))
    db.wait_for("TABLE t", [(1, "a")])


def test_such_a_sync_can_be_seen_stopped_and_dropped(db, emulator):
    stream = Stream(db, emulator)
    stream.call("start_sync")
    on_sync(db, "timezone", "UTC8")
    on_table(db, "datahub_start_at", "06/10/24")
    for view in ("sync_status", "shard_status", "sync_stats", "sync_properties", "dead_letters"):
        db.sql(f"TABLE datahub.{view}")
    stream.call("stop_sync")
    assert stream.status("state") == "stopped"
    stream.call("drop_sync")
    assert db.rows("TABLE datahub.sync_status") == []


def test_the_sessions_zone_does_not_matter_if_timezone_is_set(db, emulator):
    db.sql("SET TimeZone = 'UTC+8'")
    stream = Stream(db, emulator, "id bigint PRIMARY KEY, v timestamptz", timezone="Asia/Shanghai")
    stream.publish(insert(1, START))
    assert stream.synced("id, (v AT TIME ZONE 'UTC')::text") == [(1, "2024-06-10 04:00:00")]
