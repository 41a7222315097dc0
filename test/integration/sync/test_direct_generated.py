"""Generated tables end as plain statements leave them, on the direct path and through SQL.

TABLES_COUNT and TABLES_SEED choose the tables. The nth has the seed TABLES_SEED + n.
"""

import os
from random import Random

import psycopg2

from harness.hub import PROJECT
from harness.memory import MEGABYTE, memory_limit
from harness.model import observe
from harness.stream import Stream
from harness.tables import Judge, Table, prepare
from write_paths import check_indexes, paths_of

COUNT = int(os.environ.get("TABLES_COUNT", 100))
SEED = int(os.environ.get("TABLES_SEED", 1))
TABLES_PER_BACKEND = 20  # a backend keeps what it has compiled of dropped functions

DIRECT_WRITE = {"direct": "on", "through_sql": "off"}  # by schema
SCHEMAS = ("judged", *DIRECT_WRITE)


class Trial:
    def __init__(self, db, emulator, table):
        self.db, self.table = db, table
        self.stream = Stream(db, emulator, None, fields=table.shape.fields, format=table.format)
        for schema in SCHEMAS:
            db.sql(f"CREATE SCHEMA {schema}; {table.shape.ddl}".replace("{s}", schema))
        self.syncs = {name: self.stream.into(f"{name}.t") for name in DIRECT_WRITE}
        for sync in self.syncs.values():
            sync.set(on_error="dead_letter",
                     **{key: value for key, value in table.properties.items() if value})
        self.judge = Judge(db, "judged", table)
        self.rejected = []

    def publish(self, count, with_bad_records):
        changes = []
        for change in (each.of(self.stream.upstream) for each in self.table.changes(count)):
            if not self.judge.can_judge(change):
                continue
            is_bad = self.judge.apply(change) is not None
            if is_bad and not with_bad_records:
                continue
            if is_bad:
                self.rejected.append(len(self.stream.positions) + len(changes))
            changes.append(change)
        self.stream.publish(*changes)

    def play(self, count, with_bad_records):
        """Returns what each attempt said of its path, where the direct one was allowed."""
        self.publish(count, with_bad_records)
        expected = observe(self.db, "judged", self.table.shape)
        paths = {}
        for schema, sync in self.syncs.items():
            self.db.sql(f"SET datahub_fdw.direct_write = {DIRECT_WRITE[schema]}")
            paths[schema] = paths_of(self.db, sync.statement())
            assert sync.rejected() == self.rejected, schema
            for found, wanted in zip(observe(self.db, schema, self.table.shape), expected):
                assert found == wanted, (f"only {schema} has {sorted({*found} - {*wanted})[:3]}\n"
                                         f"and it lacks {sorted({*wanted} - {*found})[:3]}")
        return paths["direct"]

    def run(self):
        """Returns whether the table took the direct path."""
        paths = self.play(60, with_bad_records=False)
        # SQL takes over from a direct attempt that fails, which would hide the fault.
        assert paths.count("directly") <= 1
        self.play(30, with_bad_records=True)
        check_indexes(self.db, "direct")
        return paths == ["directly"]


def outcome_of(db, emulator, seed, abilities):
    table = Table(Random(seed), abilities)
    try:
        return "direct" if Trial(db, emulator, table).run() else "through SQL"
    except (AssertionError, psycopg2.Error) as error:
        print(f"TABLES_SEED={seed} TABLES_COUNT=1", error, table.properties, table.shape.ddl,
              sep="\n")
        return "failed"
    finally:
        db.sql(f"DROP PUBLICATION IF EXISTS {', '.join(SCHEMAS)};"
               f"DROP SCHEMA IF EXISTS src, {', '.join(SCHEMAS)} CASCADE")
        emulator.delete_topic(PROJECT, "t")


def test_generated_tables_end_as_plain_statements_leave_them(db, emulator):
    abilities = prepare(db)
    seeds = range(SEED, SEED + COUNT)
    outcomes = {"direct": [], "through SQL": [], "failed": []}
    for start in range(0, COUNT, TABLES_PER_BACKEND):
        with db.connect() as session, memory_limit(session.pid, 512 * MEGABYTE, "data"):
            session.sql("SET jit = off")
            for seed in seeds[start:start + TABLES_PER_BACKEND]:
                outcomes[outcome_of(session, emulator, seed, abilities)].append(seed)
    print({outcome: len(its_seeds) for outcome, its_seeds in outcomes.items()})
    assert outcomes["failed"] == []
    assert len(outcomes["direct"]) >= 0.8 * COUNT - 2
