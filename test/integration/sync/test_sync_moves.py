"""Rows that move between shards, as they do when a topic is not sharded by primary key."""

import time
from random import Random

import pytest

from harness.emulator import Record
from harness.stream import Stream, after, before, delete, insert, numbered


def publish_at(stream, timed):
    """Takes (shard, milliseconds, change), in order."""
    start = int(time.time() * 1000) - 60_000
    for shard in sorted({each[0] for each in timed}):
        records = [Record(stream.values(change), system_time=start + offset)
                   for where, offset, change in timed if where == shard]
        stream.emulator.publish(*stream.topic, records, shard=shard)


@pytest.mark.parametrize("between", [0, 2500])
@pytest.mark.parametrize("tick", [0, 1])
def test_halves_of_two_updates_are_not_taken_for_a_pair(db, emulator, between, tick):
    stream = Stream(db, emulator, shards=2, pair_timeout=0)
    db.sql("INSERT INTO t VALUES (1, 'a'), (2, 'a')")
    publish_at(stream, [(0, 0, before(1)),
                        *[(1, tick, each) for each in numbered(10, 10 + between)],
                        (1, 2 * tick, after(1, "b")), (1, 3 * tick, before(2)),
                        (0, 4 * tick, after(2, "b"))])
    assert stream.synced()[:2] == [(1, "b"), (2, "b")]


@pytest.mark.parametrize("seed", range(6))
def test_a_backlog_of_random_moves_equals_its_model(db, emulator, seed):
    random = Random(seed)
    stream = Stream(db, emulator, shards=3, pair_timeout=0, batch_size=random.choice([7, 1000]))
    db.sql("ALTER FOREIGN TABLE src.t OPTIONS (ADD fetch_size '5')")
    homes, model, timed = {}, {}, []
    for now in range(400):
        key, home = random.randrange(8), random.randrange(3)
        if key not in model:
            timed.append((home, now, insert(key, str(now))))
        elif random.random() < 0.1:
            timed.append((homes[key], now, delete(key)))
            del model[key]
            continue
        else:
            timed += [(homes[key], now, before(key)), (home, now, after(key, str(now)))]
        homes[key], model[key] = home, str(now)
    publish_at(stream, timed)
    assert stream.synced() == sorted(model.items())
