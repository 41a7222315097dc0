"""The law of replay: a target ends as if the plain statements had run one by one.

REPLAY_SEED chooses other streams.
"""

import os
from dataclasses import asdict
from functools import partial
from itertools import cycle, product
from random import Random

import pytest

from harness.formats import formats_with
from harness.model import FOREIGN_KEY_VIOLATION, WOULD_RUN_ACTION, Model, observe, random_changes
from harness.policies import POLICY_SHAPES, Policy, PolicyModel
from harness.shapes import KEYLESS, RARE_SHAPES, SHAPES
from harness.stream import UPSERT_MODES, Stream, delete

needs = pytest.mark.needs

SEED = os.environ.get("REPLAY_SEED", "1")
ROUNDS = (12, 45, 25)  # changes published before each call

# batch_size, datahub_fdw.direct_write, on_error
WAYS = [(1, "on", "dead_letter"), (7, "off", "dead_letter"), (None, "off", "dead_letter"),
        (None, "on", "dead_letter"), (16, "on", "stop")]


class Trial:
    """One stream, replayed into the model and into a target for each of WAYS."""

    def __init__(self, new_stream, shape, upsert_mode, ways=WAYS, policy=None):
        self.stream = stream = new_stream(None, fields=shape.fields, upstream_key=shape.key_order,
                                          name=upsert_mode)
        self.db, self.shape = stream.db, shape
        self.model_schema = f"{upsert_mode}_model"
        self.model = (PolicyModel(self.db, self.model_schema, shape, upsert_mode, policy) if policy
                      else Model(self.db, self.model_schema, shape, upsert_mode))
        self.ways = {f"{upsert_mode}_{size}_{direct}".lower(): (size, direct, on_error)
                     for size, direct, on_error in ways}
        self.in_each_schema("CREATE SCHEMA {s}; " + shape.ddl)
        properties = {**stream.properties, **(asdict(policy) if policy else {})}
        if stream.format.can("members", "tables"):
            properties.update(tables=upsert_mode, columns=self.columns_to_list())
        for schema, (size, _, on_error) in self.ways.items():
            self.sync(schema).set(**properties, upsert_mode=upsert_mode, batch_size=size,
                                  on_error=on_error)
        self.rejected = []

    def columns_to_list(self):
        """Without a list, a column of the target's own is one that each message leaves out."""
        count = self.db.value("SELECT count(*) FROM pg_attribute WHERE attrelid = %s::regclass "
                              "AND attnum > 0 AND attgenerated = ''", self.model.table)
        return ", ".join(self.model.filled) if count > len(self.model.filled) else None

    def sync(self, schema):
        return self.stream.into(f"{schema}.t")

    def in_each_schema(self, statements):
        for schema in (self.model_schema, *self.ways):
            self.db.sql(statements.replace("{s}", schema))

    def changes(self, random, count):
        """Keeps lone images apart, and never ends on a before image, which would wait."""
        for _ in range(count):
            for change in random_changes(random, self.shape, self.stream):
                yield change
                if change.operation == "update" and change.after is None:
                    yield delete(*self.shape.row(random), table=self.stream.upstream)

    def publish(self, random, count):
        """Returns, for each bad change, one of its sequences and what precedes it."""
        changes, bad = [], {}
        for change in self.changes(random, count):
            sqlstate = self.model.apply(change)
            if sqlstate in (FOREIGN_KEY_VIOLATION, WOULD_RUN_ACTION):
                continue  # not the record's fault, so the sync would wait for ever
            if sqlstate:
                bad[len(self.stream.positions) + len(changes)] = self.seen(self.model_schema)
            changes.append(change)
        self.stream.publish(*changes)
        self.rejected += bad
        return [(random.choice(self.stream.positions[number])[1], preceding)
                for number, preceding in bad.items()]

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
            assert sync.rejected() == self.rejected, schema
            assert self.seen(schema) == self.seen(self.model_schema), schema
        if self.shape.between_rounds:
            self.in_each_schema(self.shape.between_rounds)


@pytest.fixture
def run_trials(request, new_stream):
    """The formats of `make test` get every upsert_mode and way. The others get a sample."""
    def run(shape, rounds=ROUNDS, ways=WAYS):
        random = Random(f"{SEED} {request.node.name}")
        is_slow = request.node.get_closest_marker("slow")
        for upsert_mode in random.sample(UPSERT_MODES, 1) if is_slow else UPSERT_MODES:
            trial = Trial(new_stream, shape, upsert_mode,
                          random.sample(ways, 2) if is_slow else ways)
            for count in rounds:
                trial.play(random, count)
    return run


@needs("inserts")
@pytest.mark.parametrize("shape", SHAPES)
def test_a_target_equals_its_model(db, installation, run_trials, shape):
    if shape == "citext_key":
        if not installation.has_extension("citext"):
            pytest.skip("citext is not installed")
        db.sql("CREATE EXTENSION citext")
    run_trials(SHAPES[shape])


@pytest.mark.parametrize("shape", [
    pytest.param(name, marks=[needs("types")] if name == "jsonb_key" else [])
    for name in RARE_SHAPES])
def test_a_rare_target_equals_its_model(run_trials, shape):
    run_trials(RARE_SHAPES[shape])


@needs("plain")
def test_a_keyless_target_equals_its_model(run_trials):
    run_trials(KEYLESS)


def test_a_batch_of_several_pages_equals_its_model(run_trials):
    run_trials(SHAPES["unfilled_default"], rounds=(100, 2000), ways=WAYS[2:4])


POLICY_WAYS = [(1, "on", "dead_letter"), (37, "on", "stop"), (None, "off", "dead_letter"),
               (None, "on", "dead_letter")]


def policy_cases():
    """Every combination on every shape. `make test` runs one in five of them.

    In every format they would take too long, so each takes one at random.
    """
    random = Random(SEED)
    combinations = product(POLICY_SHAPES, ("delete", "ignore", "mark"), (None, "version"),
                           (None, "v", "*"))
    for number, (upsert_mode, case) in enumerate(zip(cycle(UPSERT_MODES * 2 + UPSERT_MODES[1:2]),
                                                     combinations)):
        shape, *keys = case
        is_replica = shape in ("triggers", "referenced") and number % 4 == 3
        policy = Policy(*keys, apply_as="replica" if is_replica else None,
                        key="id" if shape == "unique_key" else None)
        name = "-".join(filter(None, (shape, upsert_mode, *asdict(policy).values())))
        format = random.choice(formats_with("changes"))
        yield pytest.param(shape, upsert_mode, policy, format, id=f"{name}-{format}",
                           marks=[pytest.mark.slow] if number % 5 else [])


@pytest.mark.parametrize("shape, upsert_mode, policy, format", policy_cases())
def test_a_policy_equals_its_model(db, emulator, shape, upsert_mode, policy, format):
    trial = Trial(partial(Stream, db, emulator, format=format), POLICY_SHAPES[shape], upsert_mode,
                  POLICY_WAYS, policy)
    random = Random(f"{SEED} {shape} {policy}")
    for count in (30, 70):
        trial.play(random, count)
