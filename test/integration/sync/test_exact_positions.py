"""get_positions, latest_positions and set_positions."""

import json

from harness.stream import KEYED, KEYLESS, Stream, insert, numbered


def positions(sync):
    return sync.db.value("SELECT datahub.get_positions(%s, %s)", sync.source, sync.target)


def latest(sync):
    return sync.db.value("SELECT datahub.latest_positions(%s)", sync.source)


def move(sync, places):
    return sync.call("set_positions", json.dumps(places))


def test_a_new_sync_goes_on_from_where_the_topic_ended_before_a_split(db, emulator):
    stream = Stream(db, emulator, shards=2, start_at="latest")
    stream.publish(*numbered(0, 3))
    noted = latest(stream)
    assert noted == {"0": 3, "1": 0}
    stream.publish(insert(3, "before the split"))
    left, right = emulator.split(*stream.topic, 0)
    stream.publish(insert(4, "after it"), shard=left)

    assert move(stream, noted) == ""
    stream.call()
    assert stream.ids() == [3, 4]
    assert positions(stream) == latest(stream) == {"0": 4, "1": 0, str(left): 1, str(right): 0}

    assert "older changes can overwrite newer ones" in move(stream, {"0": 1})
    db.sql(stream.status("warning").split("To skip its unread records, ")[1])
    assert positions(stream) == latest(stream) and stream.status("warning") is None

    stream.call()
    emulator.set_shard(*stream.topic, 0, listed=False)
    ended = positions(stream)
    assert "0" not in latest(stream) and move(stream, ended) == ""
    twin = stream.create_table("twin")
    assert "shard 0 has expired whole" in move(twin, ended)
    stream.publish(insert(5, "later"), shard=left)
    assert twin.synced() == [(5, "later")]


def test_shards_that_are_left_out_keep_their_place_counts_and_dead_letters(db, emulator):
    stream = Stream(db, emulator, f"{KEYLESS} CHECK (id % 10 <> 1)", format="none", shards=2,
                    on_error="dead_letter")
    stream.publish(*numbered(0, 3))
    stream.publish(*numbered(10, 13), shard=1)
    move(stream, {"0": 1})
    stream.call()
    assert stream.ids() == [2, 10, 12]

    assert "appended again" in move(stream, {" 0 ": "0"})
    assert positions(stream) == {"0": 0, "1": 3}
    assert stream.dead_letters("shard") == [1] and stream.status("records") == 2
    stream.call()
    assert stream.ids() == [0, 2, 2, 10, 12] and stream.dead_letters("shard") == [0, 1]


def test_a_position_can_lie_inside_a_batch(db, emulator):
    stream = Stream(db, emulator, f"{KEYED} CHECK (id <> 1)", batch=True, on_error="dead_letter")
    stream.publish(*numbered(0, 5), shared_sequence=True)
    stream.call()
    db.sql("TRUNCATE t")
    assert "Its last index is 4" in stream.error("set_positions", '{"0": [0, 5]}').hint
    move(stream, {"0": [0, 3]})
    assert positions(stream) == {"0": [0, 3]}
    stream.call()
    assert stream.ids() == [3, 4] and stream.dead_letters("batch_index") == [1]


def test_bad_positions_are_refused_and_change_nothing(db, emulator):
    stream = Stream(db, emulator, shards=2)
    stream.publish(*numbered(0, 5))
    stream.call()
    fresh = stream.create_table("fresh")
    emulator.expire(*stream.topic, 0, before=2)
    for text, words in [
        ("[1]", "JSON object"), ("{}", "at least one"), ("7", "JSON object"), (None, "null"),
        ('{"x": 1}', '"x" is not a shard'), ('{"-1": 1}', "not a shard"),
        ('{"0": 3, "00": 4}', "given twice"), ('{"0": 3, "2": 0}', "has no shard 2"),
        ('{"0": 3, "1": 1}', "has not been written"), ('{"0": [5, 1]}', "has not been written"),
        ('{"0": 1}', "has expired"), ('{"0": [3, 1]}', "no record with index 1"),
        *((f'{{"0": {value}}}', "invalid position for shard 0") for value in (
            "-1", "2.5", "1e30", "null", "true", '"３"', "{}", "[]", "[3]", "[3, -1]", "[3, 0, 0]",
            "[3, 4294967296]")),
    ]:
        for sync in (stream, fresh):
            failure = sync.error("set_positions", text)
            assert words in failure.message and failure.hint, (text, failure)
    assert db.rows("SELECT target::text, records FROM datahub.sync_status") == [("t", 5)]

    stream.call("start_sync")
    assert "stop_sync" in stream.error("set_positions", '{"0": 3}').hint
    db.sql("CREATE ROLE other; GRANT USAGE ON SCHEMA src TO other")
    with db.as_role("other"):
        for statement in ("SELECT datahub.get_positions('src.t', 't')",
                          "SELECT datahub.latest_positions('src.t')",
                          stream.statement("set_positions", '{"0": 3}')):
            assert db.error(statement).sqlstate == "42501"
    assert positions(stream) == {"0": 5, "1": 0}


def test_no_position_of_a_recreated_topic_stays(db, emulator):
    stream = Stream(db, emulator, shards=2)
    stream.publish(*numbered(0, 5), shard=1)
    stream.call()
    emulator.delete_topic(*stream.topic)
    emulator.advance_clock(seconds=5)
    stream.create_topic(shards=2)
    stream.publish(*numbered(10, 12))
    stream.publish(insert(20, "v"), shard=1)
    move(stream, {"0": 1})
    stream.call()
    assert stream.ids()[5:] == [11, 20]
