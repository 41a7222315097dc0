"""The law of replay: a target ends as if the plain statements had run one by one.

REPLAY_SEED chooses other streams.
"""

import os
from dataclasses import asdict
from itertools import cycle, product
from random import Random

import pytest

from harness.model import FOREIGN_KEY_VIOLATION, WOULD_RUN_ACTION, Model, observe, random_unit
from harness.policies import POLICY_SHAPES, Policy, PolicyModel
from harness.shapes import KEYLESS, RARE_SHAPES, SHAPES
from harness.stream import LAYOUTS, UPSERT_MODES, Stream, Sync, delete, insert

SEED = os.environ.get("REPLAY_SEED", "1")
ROUNDS = (12, 45, 25)  # units published before each call

# batch_size, datahub_fdw.direct_write, on_error
WAYS = [(1, "on", "dead_letter"), (7, "off", "dead_letter"), (None, "off", "dead_letter"),
        (None, "on", "dead_letter"), (16, "on", "stop")]


class Trial:
    """One stream, replayed into the model and into a target for each of WAYS."""

    def __init__(self, db, emulator, shape, layout, upsert_mode, ways=WAYS, policy=None):
        self.db, self.shape = db, shape
        self.stream = Stream(db, emulator, None, fields=shape.fields, layout=layout,
                             name=upsert_mode)
        self.model_schema = f"{upsert_mode}_model"
        self.model = (PolicyModel(db, self.model_schema, shape, upsert_mode, policy) if policy
                      else Model(db, self.model_schema, shape, upsert_mode))
        self.ways = {f"{upsert_mode}_{size}_{direct}".lower(): (size, direct, on_error)
                     for size, direct, on_error in ways}
        self.in_each_schema("CREATE SCHEMA {s}; " + shape.ddl)
        for schema, (size, _, on_error) in self.ways.items():
            self.sync(schema).set(sync_mode=layout, upsert_mode=upsert_mode, batch_size=size,
                                  on_error=on_error, **(asdict(policy) if policy else {}))
        self.published, self.rejected = 0, []

    def sync(self, schema):
        return Sync(self.db, self.stream.source, f"{schema}.t")

    def in_each_schema(self, statements):
        for schema in (self.model_schema, *self.ways):
            self.db.sql(statements.replace("{s}", schema))

    def units(self, random, count):
        """Keeps lone images apart, and never ends on a before image, which would wait."""
        for _ in range(count):
            if self.stream.layout == "none":
                yield (insert(*self.shape.row(random)),)
                continue
            unit = random_unit(random, self.shape)
            yield unit
            if (unit[-1].operation, unit[-1].after) == ("U", "N"):
                yield (delete(*self.shape.row(random)),)

    def publish(self, random, count):
        """Returns, for each bad unit, one of its sequences and what precedes it."""
        changes, stops = [], []
        for unit in self.units(random, count):
            sqlstate = self.model.apply(unit)
            if sqlstate in (FOREIGN_KEY_VIOLATION, WOULD_RUN_ACTION):
                continue  # not the record's fault, so the sync would wait for ever
            sequences = range(self.published, self.published + len(unit))
            self.published += len(unit)
            changes += unit
            if sqlstate:
                self.rejected += sequences
                stops.append((random.choice(sequences), self.seen(self.model_schema)))
        self.stream.publish(*changes)
        return stops

    def seen(self, schema):
        return observe(self.db, schema, self.shape)

    def play(self, random, count):
        stops = self.publish(random, count)
        for schema, (_, direct, on_error) in self.ways.items():
            sync = self.sync(schema)
            self.db.sql(f"SET datahub_fdw.direct_write = {direct}")
            for sequence, preceding in stops if on_error == "stop" else []:
                failure = sync.error()
                assert self.seen(schema) == preceding, f"{schema} at {sequence}: {failure}"
                sync.call("skip_record", 0, sequence)
            sync.call()
            assert sync.dead_letters() == self.rejected, schema
            assert self.seen(schema) == self.seen(self.model_schema), schema
        if self.shape.between_rounds:
            self.in_each_schema(self.shape.between_rounds)


def run_trials(db, emulator, shape, layout, seed):
    for upsert_mode in UPSERT_MODES:
        random = Random(f"{SEED} {seed} {upsert_mode}")
        trial = Trial(db, emulator, shape, layout, upsert_mode)
        for count in ROUNDS:
            trial.play(random, count)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", SHAPES)
def test_a_target_equals_its_model(db, emulator, installation, shape, layout):
    if shape == "citext_key":
        if not installation.has_extension("citext"):
            pytest.skip("citext is not installed")
        db.sql("CREATE EXTENSION citext")
    run_trials(db, emulator, SHAPES[shape], layout, f"{shape} {layout}")


@pytest.mark.parametrize("shape", RARE_SHAPES)
def test_a_rare_target_equals_its_model(db, emulator, shape):
    run_trials(db, emulator, RARE_SHAPES[shape], "dts", shape)


def test_a_keyless_target_equals_its_model(db, emulator):
    run_trials(db, emulator, KEYLESS, "none", "keyless")


@pytest.mark.parametrize("upsert_mode", UPSERT_MODES)
def test_a_batch_of_several_pages_equals_its_model(db, emulator, upsert_mode):
    trial = Trial(db, emulator, SHAPES["unfilled_default"], "dts", upsert_mode, WAYS[2:4])
    random = Random(f"{SEED} long {upsert_mode}")
    for count in (100, 2000):
        trial.play(random, count)


POLICY_WAYS = [(1, "on", "dead_letter"), (37, "on", "stop"), (None, "off", "dead_letter"),
               (None, "on", "dead_letter")]


def policy_cases():
    """Every combination on every shape. `make test` runs one in five of them."""
    combinations = product(POLICY_SHAPES, ("delete", "ignore", "mark"), (None, "version"),
                           (None, "v", "*"))
    for number, (upsert_mode, case) in enumerate(zip(cycle(UPSERT_MODES * 2 + UPSERT_MODES[1:2]),
                                                     combinations)):
        shape, *keys = case
        is_replica = shape in ("triggers", "referenced") and number % 4 == 3
        policy = Policy(*keys, apply_as="replica" if is_replica else None,
                        key="id" if shape == "unique_key" else None)
        name = "-".join(filter(None, (shape, upsert_mode, *asdict(policy).values())))
        yield pytest.param(shape, upsert_mode, policy, id=name,
                           marks=[pytest.mark.slow] if number % 5 else [])


@pytest.mark.parametrize("shape, upsert_mode, policy", policy_cases())
def test_a_policy_equals_its_model(db, emulator, shape, upsert_mode, policy):
    trial = Trial(db, emulator, POLICY_SHAPES[shape], "dts", upsert_mode, POLICY_WAYS, policy)
    random = Random(f"{SEED} {shape} {policy}")
    for count in (30, 70):
        trial.play(random, count)
