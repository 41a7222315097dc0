"""A topic of changes, the foreign table over it, and syncs from it."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

from .emulator import Emulator, Record, Value
from .hub import PROJECT
from .session import Background, Failure, Row, Session

Fields = Sequence[tuple[str, str]]

ID_AND_V: Fields = (("id", "BIGINT"), ("v", "STRING"))
KEYED = "id bigint PRIMARY KEY, v text"
KEYLESS = "id bigint, v text"
UPSERT_MODES = ("insert_or_replace", "insert_or_ignore", "insert_or_update")


@dataclass(frozen=True)
class Change:
    """One record: the operation, the two flags, and values for the first fields."""

    operation: str | None
    before: str | None
    after: str | None
    values: tuple[Value, ...]
    table: str = "n"
    time: int = 0  # seconds since 1970


def insert(*values: Value) -> Change:
    return Change("I", "N", "Y", values)


def delete(*values: Value) -> Change:
    return Change("D", "Y", "N", values)


def before(*values: Value) -> Change:
    return Change("U", "Y", "N", values)


def after(*values: Value) -> Change:
    return Change("U", "N", "Y", values)


def numbered(start: int, stop: int) -> list[Change]:
    return [insert(n, f"v{n}") for n in range(start, stop)]


@dataclass(frozen=True)
class Layout:
    """The names that a writer gives its fields. The operation and the flags come first."""

    extras: tuple[str, ...]
    data_prefix: str = ""


_DTS = ("operation_flag", "before_flag", "after_flag", "record_id", "instance_id", "db_name",
        "table_name", "utc_timestamp")
LAYOUTS = {
    "none": Layout(()),
    "dts": Layout(tuple(f"new_dts_sync_dts_{name}" for name in _DTS)),
    "dts_old": Layout(tuple(f"dts_{name}" for name in _DTS), "dts_"),
    "dataworks": Layout(("_operation_type_", "_before_image_", "_after_image_", "_sequence_id_",
                         "_source_table_", "_execute_time_")),
}


class Sync:
    """A source and a target, as one session sees them."""

    def __init__(self, db: Session, source: str, target: str) -> None:
        self.db, self.source, self.target = db, source, target

    def by(self, session: Session) -> "Sync":
        return Sync(session, self.source, self.target)

    def statement(self, procedure: str = "sync", *arguments: object) -> str:
        values = (self.source, self.target, *arguments)
        with self.db.connection.cursor() as cursor:
            return str(cursor.mogrify(f"CALL datahub.{procedure}%s", (values,)).decode())

    def call(self, procedure: str = "sync", *arguments: object) -> str:
        """Returns the notices and warnings."""
        return "".join(self.db.notices(self.statement(procedure, *arguments)))

    def error(self, procedure: str = "sync", *arguments: object) -> Failure:
        return self.db.error(self.statement(procedure, *arguments))

    def background(self) -> Background:
        return self.db.background(self.statement())

    def set(self, **properties: object) -> None:
        for key, value in properties.items():
            self.call("set_sync_property", key, _property_text(value))

    def rows(self, columns: str = "*") -> list[Row]:
        return self.db.rows(f"SELECT {columns} FROM {self.target} AS whole ORDER BY 1, whole::text")

    def ids(self) -> list[Any]:
        return [row[0] for row in self.rows()]

    def synced(self, columns: str = "*") -> list[Row]:
        """Catches up, and returns the target's rows."""
        self.call()
        return self.rows(columns)

    def status(self, column: str) -> Any:
        return self.db.value(f"SELECT {column} FROM datahub.sync_status WHERE {self._condition()}")

    def dead_letters(self, columns: str = "sequence") -> list[Any]:
        rows = self.db.rows(f"SELECT {columns} FROM datahub.dead_letters WHERE {self._condition()} "
                            "ORDER BY shard, sequence, batch_index")
        return [row[0] if len(row) == 1 else row for row in rows]

    def _condition(self) -> str:
        source, target = (name.replace("'", "''") for name in (self.source, self.target))
        return f"source = '{source}'::regclass AND target = '{target}'::regclass"


class Stream(Sync):
    """Creates the topic `name`, the foreign table src.`name` and the table `name`.

    `layout` names the topic's extra fields and is the default sync_mode. Other keywords are the
    table's properties, without their prefix; one that is None is not set.
    """

    def __init__(self, db: Session, emulator: Emulator, columns: str | None = KEYED, *,
                 fields: Fields = ID_AND_V, layout: str = "dts", name: str = "t",
                 partition_by: str = "", shards: int = 1, batch: bool = False,
                 extend: bool = False, **properties: object) -> None:
        super().__init__(db, f"src.{name}", name)
        self.emulator = emulator
        self.topic = (PROJECT, name)
        self.layout = layout
        self._names = LAYOUTS[layout]
        self._fields = list(fields)
        self._extends = extend
        self.create_topic(shards=shards, batch=batch, extend=extend)
        self.import_source()
        if columns is not None:
            self.create_table(name, columns, partition_by, **properties)

    def create_topic(self, **options: Any) -> None:
        fields = [(name, "STRING") for name in self._names.extras]
        fields += [(self._names.data_prefix + name, kind) for name, kind in self._fields]
        self.emulator.create_topic(*self.topic, fields, **options)

    def import_source(self) -> None:
        self.db.sql(f"""CREATE SCHEMA IF NOT EXISTS src;
            IMPORT FOREIGN SCHEMA {PROJECT} LIMIT TO ({self.topic[1]}) FROM SERVER hub INTO src""")

    def create_table(self, name: str, columns: str = KEYED, partition_by: str = "",
                     **properties: object) -> Sync:
        """Another target of this source."""
        partitioning = f"PARTITION BY {partition_by}" if partition_by else ""
        self.db.sql(f"CREATE TABLE {name} ({columns}) {partitioning}")
        properties.setdefault("sync_mode", self.layout)
        set_properties(self.db, name, **properties)
        return Sync(self.db, self.source, name)

    def append_field(self, name: str, kind: str = "STRING") -> None:
        self.emulator.append_field(*self.topic, self._names.data_prefix + name, kind)
        self._fields.append((name, kind))

    def reshard(self, random: Random) -> None:
        """Adds a shard if the topic is of that kind; else splits or merges, keeping to a few."""
        active = self.emulator.active_shards(*self.topic)
        if self._extends:
            self.emulator.extend(*self.topic, len(active) + 1)
        elif len(active) > random.randint(1, 5):
            left = random.randrange(len(active) - 1)
            self.emulator.merge(*self.topic, active[left], active[left + 1])
        else:
            self.emulator.split(*self.topic, random.choice(active))

    def values(self, change: Change) -> list[Value]:
        """The record's values. Its id never changes, since nothing may depend on that."""
        origin = [change.table, str(change.time)]
        extras = [change.operation, change.before, change.after, "7",
                  *(origin if self.layout == "dataworks" else ["i", "d", *origin])]
        missing = [None] * (len(self._fields) - len(change.values))
        return [*extras[:len(self._names.extras)], *change.values, *missing]

    def publish(self, *changes: Change, **options: Any) -> list[Record]:
        """Takes the keywords of Emulator.publish."""
        return self.emulator.publish(*self.topic, map(self.values, changes), **options)

    def publish_by_key(self, changes: Iterable[Change], **options: Any) -> list[Record]:
        """Sends each record to the shard that its first value hashes to."""
        records = [Record(self.values(each), partition_key=str(each.values[0])) for each in changes]
        return self.emulator.publish(*self.topic, records, shard=None, **options)


def set_properties(db: Session, table: str, **properties: object) -> None:
    for key, value in properties.items():
        if value is not None:
            db.sql("CALL set_table_property(%s, %s, %s)", table, f"datahub_{key}",
                   _property_text(value))


def _property_text(value: object) -> str | None:
    if isinstance(value, dict):
        return json.dumps(value)
    return None if value is None else str(value)
