"""Replay equals its model while shards split, merge and extend at random."""

import os
from random import Random

import pytest

from harness.model import Model, observe, random_changes
from harness.shapes import SHAPES
from harness.stream import UPSERT_MODES

pytestmark = pytest.mark.sampled

SEED = os.environ.get("REPLAY_SEED", "1")
SHAPE = SHAPES["plain"]
STEPS = 60


class Trial:
    """A keyed target for the model to judge, and a keyless one that lists what was read."""

    def __init__(self, db, emulator, new_stream, number, **topic):
        self.db, self.emulator = db, emulator
        self.random = random = Random(f"{SEED} {number} {topic}")
        upsert_mode = UPSERT_MODES[number % len(UPSERT_MODES)]
        emulator.set_clock(frozen=True)
        emulator.configure(shard_order=random.choice(["ascending", "descending"]),
                           seek_past_newest=random.random() < 0.5,
                           empty_latest=random.choice([0, -1]))
        emulator.fault("short_page", records=random.randint(1, 4), probability=0.5, seed=number)
        self.stream = new_stream(shards=2, batch=number % 2 == 1, upsert_mode=upsert_mode,
                                 batch_size=random.choice([1, 3, 10, None]), **topic)
        db.sql(f"""CREATE SCHEMA model; {SHAPE.ddl.format(s="model")};
                   CREATE TABLE seen (_shard int, _sequence bigint, _batch_index int, n serial)""")
        self.model = Model(db, "model", SHAPE, upsert_mode)
        self.seen = self.stream.into("seen")
        self.seen.set(sync_mode="none", columns="_shard,_sequence,_batch_index",
                      batch_size=random.choice([2, 5, None]))

    def changes(self, *, keys_may_change):
        changes = [change for _ in range(self.random.randint(1, 6))
                   for change in random_changes(self.random, SHAPE, self.stream, flawed=False)
                   if keys_may_change or change.operation != "update" or "id" not in change.changed]
        assert [self.model.apply(change) for change in changes] == [None] * len(changes)
        return changes

    def check(self):
        self.stream.call()
        assert observe(self.db, "public", SHAPE) == observe(self.db, "model", SHAPE)
        self.seen.call()
        order = self.db.rows("SELECT _shard, _sequence, _batch_index FROM seen ORDER BY n")
        by_shard = sorted(order, key=lambda position: position[0])
        assert [position[:2] for position in by_shard] == sorted(
            (record.shard, record.sequence) for record in self.emulator.read(*self.stream.topic))
        assert by_shard == sorted(set(order))
        self.check_parents_came_first([shard for shard, _, _ in order])

    def check_parents_came_first(self, shards):
        for child in self.emulator.shards(*self.stream.topic):
            if int(child["ShardId"]) in shards:
                later = shards[shards.index(int(child["ShardId"])):]
                assert not set(map(int, child["ParentShardIds"])) & set(later)


@pytest.mark.parametrize("number", range(3))
def test_keys_follow_their_lineage(db, emulator, new_stream, number):
    """The clock stands still, so only the shards' ancestry tells the order."""
    trial = Trial(db, emulator, new_stream, number)
    random, calls = trial.random, []
    for _ in range(STEPS):
        trial.stream.publish_by_key(trial.changes(keys_may_change=False),
                                    shared_sequence=random.random() < 0.5)
        if random.random() < 0.3:
            trial.stream.reshard(random)
        if random.random() < 0.1:
            calls += [trial.stream.background(), trial.seen.background()]
        if random.random() < 0.05:
            trial.check()
    for call in calls:
        call.result()
    trial.check()


@pytest.mark.parametrize("number, extend", [(0, False), (1, True), (2, False), (3, True)])
def test_keys_that_move_between_shards_follow_the_clock(db, emulator, new_stream, number, extend):
    trial = Trial(db, emulator, new_stream, number, extend=extend)
    random = trial.random
    for _ in range(STEPS):
        emulator.advance_clock(milliseconds=1)
        trial.stream.publish(*trial.changes(keys_may_change=True),
                             shard=random.choice(emulator.active_shards(*trial.stream.topic)),
                             shared_sequence=random.random() < 0.5)
        if random.random() < 0.2:
            trial.stream.reshard(random)
        if random.random() < 0.08:
            trial.check()
    trial.check()
