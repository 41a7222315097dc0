"""The servers, the data on them, and the way in which a run is timed and verified."""

import io
import os
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from harness.cluster import Cluster, Settings, running_cluster
from harness.emulator import Emulator
from harness.hub import PROJECT, attach_hub
from harness.installation import Installation
from harness.session import Row, Session

from .meter import PeakMemory, Sample, cpu_seconds
from .shapes import Shape

SHARDS = 8
RECORDS_PER_BATCH = 500  # in topics of the batch format

# The same for every contender. Checkpoints and vacuums come between runs, never within one.
SETTINGS: Settings = {
    "fsync": "on",
    "shared_buffers": "1GB",
    "min_wal_size": "4GB",
    "max_wal_size": "16GB",
    "checkpoint_timeout": "1h",
    "autovacuum": "off",
    "jit": "off",
    "max_locks_per_transaction": 512,
    "max_parallel_workers_per_gather": 0,
}

Contender = Callable[[], Sample]


@dataclass(frozen=True)
class Digest:
    """Tells sets of rows apart, whatever their order."""

    rows: int
    hashes: int

    def __mul__(self, copies: int) -> "Digest":
        return Digest(self.rows * copies, self.hashes * copies)


@dataclass(frozen=True)
class Data:
    """Rows in a local table, from which topics and files are made."""

    shape: Shape
    table: str
    digest: Digest


def expect(what: str, found: object, wanted: object) -> None:
    if found != wanted:
        raise SystemExit(f"wrong result in {what}: {found}, where {wanted} was expected")


class Rig:
    """Each case has the schema `work` and the emulator to itself. Local data outlasts it."""

    def __init__(self, cluster: Cluster, emulator: Emulator, rows: int, rounds: int) -> None:
        self.cluster, self.emulator, self.rows, self.rounds = cluster, emulator, rows, rounds
        self.db = cluster.connect()
        attach_hub(self.db, emulator)
        self.db.sql("CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw")
        self.db.sql("ALTER DATABASE postgres SET search_path = work, public")
        self.db.sql("CREATE ROLE app")
        self.db.reconnect()
        self._data: dict[str, Data] = {}
        self._warm_up()

    def _warm_up(self) -> None:
        """Or the first contender would pay for new WAL files and untouched shared buffers."""
        self.db.sql("CREATE TABLE public.ballast (filler text)")
        self.db.sql("INSERT INTO ballast SELECT repeat('x', 700) FROM generate_series(1, %s)",
                    self.rows)
        self.db.sql("DROP TABLE ballast")

    def describe(self) -> str:
        model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
        return (f"PostgreSQL {self.db.value('SHOW server_version')}, {os.cpu_count()} cores"
                f"{f' of {model[1]}' if model else ''}, {self.rows:,} rows, {self.rounds} rounds")

    @contextmanager
    def case(self) -> Iterator[None]:
        self.start_afresh()
        yield
        expect("the server's log", self.cluster.take_crashes(), [])

    def start_afresh(self) -> None:
        self.db.sql("DROP SCHEMA IF EXISTS work CASCADE; CREATE SCHEMA work")
        self.emulator.reset()
        self.emulator.configure(cache_bytes=4 << 30)

    # Data

    def data(self, shape: Shape, rows: int) -> Data:
        table = f"public.{shape.name}_{rows}"
        if table not in self._data:
            self.db.sql(f"CREATE TABLE {table} AS SELECT {shape.values} "
                        f"FROM generate_series(1, {rows}::bigint) AS n, (SELECT 0 AS v) AS first")
            self.db.sql(f"VACUUM (FREEZE, ANALYZE) {table}")
            self._data[table] = Data(shape, table, self.digest(table, shape))
        return self._data[table]

    def file(self, data: Data, kind: str) -> Path:
        path = self.cluster.directory / f"{data.table}.{kind}"
        if not path.exists():
            self.db.sql(f"COPY {data.table} TO '{path}' (FORMAT {kind})")
        return path

    def publish(self, topic: str, fields: list[tuple[str, str]], query: str, *, key: str,
                shards: int = SHARDS, batch: bool = False, copies: int = 1) -> str:
        """Makes a topic of the query's rows, as if written in the last hour, and imports it."""
        self.emulator.create_topic(PROJECT, topic, fields, shards=shards, batch=batch)
        text = io.BytesIO()
        with self.db.connection.cursor() as cursor:
            cursor.copy_expert(f"COPY ({query}) TO STDOUT", text)
        now = self.emulator.now()
        self.emulator.load(PROJECT, topic, text.getvalue(), key=key, repeat=copies,
                           per_sequence=RECORDS_PER_BATCH if batch else 1,
                           start_time=now - 3_600_000, end_time=now)
        self.db.sql(f"IMPORT FOREIGN SCHEMA {PROJECT} LIMIT TO ({topic}) FROM SERVER hub INTO work")
        return topic

    def topic(self, data: Data, name: str = "source", *, shards: int = SHARDS, batch: bool = False,
              copies: int = 1) -> str:
        """A verified foreign table. Reading it leaves its pages encoded in the emulator."""
        self.publish(name, data.shape.fields, f"TABLE {data.table}", key=data.shape.key[0],
                     shards=shards, batch=batch, copies=copies)
        self.verify(name, data.shape, data.digest * copies)
        return name

    def new_target(self, shape: Shape, keyed: bool = False) -> None:
        self.db.sql("DROP TABLE IF EXISTS target")
        self.db.sql(f"CREATE TABLE target ({shape.definition(keyed)})")

    def digest(self, table: str, shape: Shape) -> Digest:
        hashed = f"hash_record_extended(ROW({', '.join(shape.names)}), 0)"
        rows, hashes = self.db.row(f"SELECT count(*), coalesce(sum({hashed}), 0) FROM {table}")
        return Digest(rows, int(hashes))

    def verify(self, table: str, shape: Shape, wanted: Digest) -> None:
        expect(table, self.digest(table, shape), wanted)

    # Measuring

    def measure(self, statement: str, wanted: list[Row] | None = None, prelude: str = "") -> Sample:
        """Runs it in a new backend, after a checkpoint."""
        self.db.sql("CHECKPOINT")
        with self.cluster.connect() as session:
            if prelude:
                session.sql(prelude)
            return self._measure_in(session, statement, wanted)

    def _measure_in(self, session: Session, statement: str, wanted: list[Row] | None) -> Sample:
        cpu, emulator_cpu = cpu_seconds(session.pid), self.emulator_cpu()
        with PeakMemory(session.pid) as memory:
            start = time.perf_counter()
            rows = session.rows(statement)
            seconds = time.perf_counter() - start
        expect(statement, rows, wanted or [])
        return Sample(seconds, cpu_seconds(session.pid) - cpu, self.emulator_cpu() - emulator_cpu,
                      memory.growth)

    def emulator_cpu(self) -> float:
        return cpu_seconds(self.emulator.process.pid)

    def filling(self, data: Data, statement: str, keyed: bool = False, copies: int = 1,
                prelude: str = "") -> Contender:
        """A run of a statement that must put the data into the empty table `target`."""
        def run() -> Sample:
            self.new_target(data.shape, keyed)
            sample = self.measure(statement, prelude=prelude)
            self.verify("target", data.shape, data.digest * copies)
            return sample
        return run

    def in_turn(self, *contenders: Contender) -> list[list[Sample]]:
        """The samples of each contender. A different one goes first in each round."""
        samples: list[list[Sample]] = [[] for _ in contenders]
        for round_number in range(self.rounds):
            for place in range(len(contenders)):
                turn = (round_number + place) % len(contenders)
                samples[turn].append(contenders[turn]())
        return samples


def sync(source: str = "source") -> str:
    return f"CALL datahub.sync('{source}', 'target')"


@contextmanager
def running_rig(installation: Installation, rows: int, rounds: int) -> Iterator[Rig]:
    with Emulator(installation.emulator) as emulator:
        with running_cluster(installation, SETTINGS) as cluster:
            yield Rig(cluster, emulator, rows, rounds)
