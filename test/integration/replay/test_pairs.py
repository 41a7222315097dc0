"""Before and after images, and the order of records in different shards."""

import pytest

from harness.stream import after, before, delete, insert, update
from harness.system import wait_until

pytestmark = pytest.mark.needs("pairs")


@pytest.fixture
def stream(db, new_stream):
    """Holds the row (1, 'a'), which a lone before image would delete."""
    stream = new_stream(shards=2, pair_timeout="1h")
    db.sql("INSERT INTO t VALUES (1, 'a')")
    return stream


def read_to_the_end(emulator):
    wait_until(lambda: any(each["records"] == 0 for each in emulator.requests(action="read")))


def test_sync_reads_past_its_cut_off_to_finish_a_pair(db, emulator, stream):
    stream.set(upsert_mode="update")
    db.sql("ALTER TABLE t ADD kept text; UPDATE t SET kept = 'yes'")
    stream.publish(before(1))
    call = stream.background()
    read_to_the_end(emulator)
    assert not call.done()
    assert db.rows("SELECT * FROM t FOR UPDATE NOWAIT") == [(1, "a", "yes")]
    stream.publish(after(1, "b"))
    call.result()
    assert stream.rows() == [(1, "b", "yes")]


def test_a_before_image_is_applied_alone_once_it_is_old(emulator, stream):
    stream.publish(before(1), system_time=emulator.now() - 2 * 3600 * 1000)
    assert stream.synced() == []


def test_a_before_image_is_applied_alone_after_pair_timeout(stream):
    stream.set(pair_timeout="200ms")
    stream.publish(before(1))
    assert stream.synced() == []
    stream.publish(after(1, "b"))
    assert stream.synced() == [(1, "b")]


def test_a_before_image_that_ends_a_closed_shard_is_applied_alone_in_time(emulator, stream):
    stream.set(pair_timeout="200ms")
    stream.publish(before(1))
    emulator.split(*stream.topic, 0)
    assert stream.synced() == []


@pytest.fixture
def child(db, stream):
    db.sql("""INSERT INTO t VALUES (2, 'a');
              CREATE TABLE child (id bigint REFERENCES t ON DELETE CASCADE);
              INSERT INTO child VALUES (1), (2)""")
    return lambda: db.column("SELECT id FROM child ORDER BY id")


def finish(db, stream, procedure, records):
    stream.call_past("09000", procedure)
    db.wait_for("SELECT records FROM datahub.sync_status", records)


@pytest.mark.parametrize("procedure, workers", [("sync", 1), ("start_sync", 1), ("start_sync", 2)])
@pytest.mark.parametrize("heir", [0, 1])
def test_a_split_does_not_divide_a_pair(db, emulator, stream, child, procedure, workers, heir):
    stream.set(workers=workers)
    stream.publish(before(1))
    heirs = emulator.split(*stream.topic, 0)
    stream.publish(after(1, "b"), insert(3), shard=heirs[heir])
    finish(db, stream, procedure, 3)
    assert (stream.rows()[0], child()) == ((1, "b"), [1, 2])


def test_a_merge_does_not_divide_two_pairs(db, emulator, stream, child):
    stream.publish(before(1), shard=0)
    stream.publish(before(2), shard=1)
    merged = emulator.merge(*stream.topic, 0, 1)
    stream.publish(insert(3), after(2, "c"), after(1, "b"), shard=merged)
    assert (stream.synced(), child()) == ([(1, "b"), (2, "c"), (3, None)], [1, 2])


@pytest.mark.parametrize("is_mirror",
                         [False, pytest.param(True, marks=pytest.mark.needs("members"))])
def test_a_divided_pair_is_one_update_with_a_record_between(emulator, stream, child, is_mirror):
    stream.publish(before(1, "a"))
    stream.publish(insert(7), after(1, "b"), shard=emulator.split(*stream.topic, 0)[0])
    (stream.mirror("public") if is_mirror else stream).call()
    assert (stream.rows(), child()) == ([(1, "b"), (2, "a"), (7, None)], [1, 2])


@pytest.mark.parametrize("procedure", ["sync", "start_sync"])
def test_a_waiting_before_image_follows_its_shard_through_a_split(db, emulator, stream, child,
                                                                  procedure):
    stream.publish(before(1))
    call = db.background(stream.statement(procedure))
    read_to_the_end(emulator)
    heir = emulator.split(*stream.topic, 0)[1]
    wait_until(lambda: emulator.count(action="read", shard=heir) > 0)
    stream.publish(after(1, "b"), shard=heir)
    call.result()
    db.wait_for("SELECT records FROM datahub.sync_status", 2)
    assert (stream.rows()[0], child()) == ((1, "b"), [1, 2])


def wait_past_timeout(db, stream, child, procedure):
    stream.set(pair_timeout="100ms", on_error="dead_letter")
    stream.publish(before(1))
    if procedure == "sync":
        assert stream.error().sqlstate == "09000"
    else:
        stream.call(procedure)
        db.wait_for("SELECT state FROM datahub.sync_status", "blocked")
    assert (stream.ids(), child(), stream.dead_letters()) == ([1, 2], [1, 2], [])


@pytest.mark.parametrize("procedure", ["sync", "start_sync"])
@pytest.mark.parametrize("where", ["next", "later", "other shard", "child shard"])
def test_a_before_image_whose_delete_would_cascade_waits_for_its_after_image(
        db, emulator, stream, child, procedure, where):
    wait_past_timeout(db, stream, child, procedure)
    shard = emulator.split(*stream.topic, 0)[0] if where == "child shard" else (
        int(where == "other shard"))
    changes = [insert(3)] * (where != "next") + [after(1, "b")]
    stream.publish(*changes, shard=shard)
    finish(db, stream, procedure, 1 + len(changes))
    assert (stream.rows()[0], child(), stream.dead_letters()) == ((1, "b"), [1, 2], [])


def test_a_before_image_whose_delete_would_cascade_can_be_skipped(db, stream, child):
    wait_past_timeout(db, stream, child, "sync")
    stream.call("skip_record", 0, 0)
    stream.publish(insert(3))
    assert (stream.synced("id"), child()) == ([(1,), (2,), (3,)], [1, 2])


@pytest.mark.parametrize("later", [[after(5)], [after(5), after(1)], [delete(1), after(1)]])
def test_a_change_of_key_across_shards_loses_no_child(db, stream, child, later):
    wait_past_timeout(db, stream, child, "sync")
    stream.publish(*later, shard=1)
    assert stream.error().sqlstate == "09000" and child() == [1, 2]
    db.sql("UPDATE child SET id = 2")
    finish(db, stream, "sync", 1 + len(later))


def test_a_divided_pair_is_rejected_as_one(db, emulator, stream):
    db.sql("ALTER TABLE t ADD CONSTRAINT c CHECK (v <> 'b')")
    stream.set(on_error="dead_letter")
    stream.publish(before(1))
    heir = emulator.split(*stream.topic, 0)[0]
    stream.publish(after(1, "b"), shard=heir)
    assert stream.synced() == [(1, "a")]
    assert stream.dead_letters("shard") == [0, heir]
    db.sql("ALTER TABLE t DROP CONSTRAINT c")
    stream.call("retry_dead_letters")
    assert stream.rows() == [(1, "b")]


def test_a_cancelled_wait_leaves_the_pair_whole(emulator, stream):
    stream.set(upsert_mode="ignore")
    stream.publish(insert(2, "a"), before(1))
    call = stream.background()
    read_to_the_end(emulator)
    call.cancel()
    assert call.error().sqlstate == "57014"
    assert stream.ids()[0] == 1
    stream.publish(after(2, "b"), before(2), after(2, "c"))
    assert stream.synced() == [(2, "c")]


@pytest.mark.parametrize("before_shard", [0, 1])
@pytest.mark.parametrize("followed", [False, True], ids=["at the end", "in a backlog"])
def test_before_images_come_first_at_equal_times(emulator, stream, before_shard, followed):
    stream.set(pair_timeout="200ms")
    now = emulator.now()
    stream.publish(after(1, "b"), shard=1 - before_shard, system_time=now)
    stream.publish(before(1), *[insert(2)] * followed, shard=before_shard, system_time=now)
    assert stream.synced()[:1] == [(1, "b")]


@pytest.mark.parametrize("shared_sequence", [False, True])
def test_no_page_or_commit_divides_a_pair(db, emulator, stream, shared_sequence):
    db.sql("""CREATE TABLE child (id bigint REFERENCES t ON DELETE CASCADE);
              INSERT INTO child VALUES (1)""")
    stream.set(batch_size=3)
    emulator.fault("short_page", records=1)
    stream.publish(*(update(1, to=(1, n)) for n in range(9)), shared_sequence=shared_sequence)
    assert stream.synced() == [(1, "8")]
    assert db.column("SELECT id FROM child") == [1]
