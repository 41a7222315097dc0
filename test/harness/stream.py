"""A topic of changes in any format, the foreign table over it, and syncs from it."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from dataclasses import replace
from random import Random
from typing import Any

import psycopg2

from .changes import Change, Table, after, before, delete, drop, insert, numbered, truncate, update
from .emulator import Emulator, Record
from .formats import FORMATS, Fields, Flat
from .hub import PROJECT
from .session import Background, Failure, Row, Session

__all__ = ["ID_AND_V", "KEYED", "KEYLESS", "UPSERT_MODES", "Change", "Stream", "Sync", "Table",
           "after", "before", "delete", "drop", "insert", "numbered", "set_properties", "truncate",
           "update"]

Position = tuple[int, int, int]  # shard, sequence, index in the batch

ID_AND_V: Fields = (("id", "BIGINT"), ("v", "STRING"))
KEYED = "id bigint PRIMARY KEY, v text"
KEYLESS = "id bigint, v text"
UPSERT_MODES = ("insert_or_replace", "insert_or_ignore", "insert_or_update")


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

    def call_past(self, sqlstates: str, procedure: str = "sync") -> None:
        """A batch can end between two images, while another shard is being read. A worker would
        then try again, and so does this."""
        for _ in range(4):
            try:
                self.call(procedure)
                return
            except psycopg2.Error as error:
                if error.pgcode not in sqlstates.split():
                    raise
        self.call(procedure)

    def error(self, procedure: str = "sync", *arguments: object) -> Failure:
        return self.db.error(self.statement(procedure, *arguments))

    def background(self) -> Background:
        return self.db.background(self.statement())

    def set(self, **properties: object) -> None:
        for key, value in properties.items():
            self.call("set_sync_property", key, _property_text(value))

    def follow(self, hint: str, words: str = "") -> None:
        """Runs the statement in the first line of the hint that has those words."""
        line = next(line for line in hint.splitlines() if words in line)
        self.db.sql(line[min(line.index(word) for word in ("CALL", "ALTER") if word in line):])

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

    The topic has the changes of the upstream table shop.`name`, which has `fields`. The first is
    its key, unless `upstream_key` is given. Other keywords are the target's properties, without
    their prefix; one that is None is not set. In an expression, @v is the upstream column v.
    """

    def __init__(self, db: Session, emulator: Emulator, columns: str | None = KEYED, *,
                 format: str = "dts", fields: Fields = ID_AND_V,
                 upstream_key: Sequence[str] | None = None, name: str = "t", partition_by: str = "",
                 shards: int = 1, batch: bool = False, extend: bool = False, blob: bool = True,
                 **properties: object) -> None:
        super().__init__(db, f"src.{name}", name)
        self.emulator = emulator
        self.topic = (PROJECT, name)
        self.format = FORMATS[format]
        self.upstream = Table("shop", name, dict(fields),
                              [fields[0][0]] if upstream_key is None else upstream_key)
        self.positions: list[list[Position]] = []  # of the records of each change, as published
        self._extends, self._blob = extend, blob
        self.create_topic(shards=shards, batch=batch, extend=extend)
        self.import_source()
        if columns is not None:
            self.create_table(name, columns, partition_by, **properties)

    @property
    def properties(self) -> dict[str, object]:
        """Those that the format needs."""
        return self.format.properties(self.upstream)

    def create_topic(self, **options: Any) -> None:
        self.emulator.create_topic(*self.topic, self.format.fields(self.upstream, self._blob),
                                   **options)

    def import_source(self) -> None:
        self.db.sql(f"""CREATE SCHEMA IF NOT EXISTS src;
            IMPORT FOREIGN SCHEMA {PROJECT} LIMIT TO ({self.topic[1]}) FROM SERVER hub INTO src""")

    def into(self, target: str) -> "Stream":
        """The sync of this source into another table."""
        other = copy(self)
        other.target = target
        return other

    def create_table(self, name: str, columns: str = KEYED, partition_by: str = "",
                     **properties: object) -> "Stream":
        partitioning = f"PARTITION BY {partition_by}" if partition_by else ""
        self.db.sql(f"CREATE TABLE {name} ({columns}) {partitioning}")
        if self.format.can("members", "tables") and name != self.upstream.name:
            properties.setdefault("tables", self.upstream.name)  # else it takes only its namesake
        set_properties(self.db, name, **self.spelt({**self.properties, **properties}))
        return self.into(name)

    def mirror(self, schema: str = "shop", **properties: object) -> "Stream":
        self.db.sql(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        mirror = self.into(f"{schema}.mirror")
        mirror.call("create_mirror", self.format.sync_mode)
        mirror.set(**properties)
        return mirror

    def set(self, **properties: object) -> None:
        super().set(**self.spelt(properties))

    def spelt(self, value: Any) -> Any:
        """Puts the format's own expression in the place of each @column."""
        if isinstance(value, dict):
            return {key: self.spelt(each) for key, each in value.items()}
        if not isinstance(value, str):
            return value
        return re.sub(r"@(\w+)", lambda name: self.format.column(self.upstream, name[1]), value)

    def append_field(self, name: str, kind: str = "STRING") -> None:
        """Adds a column to the upstream table."""
        if isinstance(self.format, Flat):
            self.emulator.append_field(*self.topic, self.format.prefix + name, kind)
        self.upstream = replace(self.upstream, columns={**self.upstream.columns, name: kind})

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

    def records(self, *changes: Change) -> list[Record]:
        return self.format.records([each.of(self.upstream) for each in changes], blob=self._blob)

    def publish(self, *changes: Change, rows_per_message: int = 1, **options: Any) -> list[Record]:
        """Takes the keywords of Emulator.publish."""
        written = self.format.write([each.of(self.upstream) for each in changes], blob=self._blob,
                                    rows_per_message=rows_per_message)
        return self._publish(list(written), len(changes), **options)

    def publish_by_key(self, changes: Iterable[Change], **options: Any) -> list[Record]:
        """Sends each change to the shard that the first value of its newest image hashes to."""
        owned = [each.of(self.upstream) for each in changes]
        written = list(self.format.write(owned, blob=self._blob))
        for record, indexes in written:
            if indexes:  # a tombstone follows its delete
                key = str(next(iter(owned[indexes[0]].row.values())))
            record.partition_key = key
        return self._publish(written, len(owned), shard=None, **options)

    def publish_raw(self, *messages: object, **options: Any) -> None:
        """Each is bytes, or a value to write as JSON. It counts as one change."""
        self._publish([(Record([each if isinstance(each, bytes) else json.dumps(each).encode()]),
                        [index]) for index, each in enumerate(messages)], len(messages), **options)

    def rejected(self) -> list[int]:
        """The changes that are dead letters, counted from 0 as they were published."""
        letters = self.dead_letters("shard, sequence, batch_index")
        numbers = [n for n, records in enumerate(self.positions) if records[0] in letters]
        assert letters == sorted({each for n in numbers for each in self.positions[n]}), (
            "the dead letters are not the records of whole changes")
        return numbers

    def _publish(self, written: Sequence[tuple[Record, Sequence[int]]], count: int,
                 **options: Any) -> list[Record]:
        for record, _ in written:
            record.attributes = {**record.attributes, **options.get("attributes", {})}
        records = self.emulator.publish(*self.topic, [record for record, _ in written], **options)
        positions: list[list[Position]] = [[] for _ in range(count)]
        batches: Counter[tuple[int, int]] = Counter()
        for record, (_, indexes) in zip(records, written):
            batch = record.shard, record.sequence
            for index in indexes:
                positions[index].append((*batch, batches[batch]))
            batches[batch] += 1
        self.positions += positions
        return records


def set_properties(db: Session, table: str, **properties: object) -> None:
    for key, value in properties.items():
        if value is not None:
            db.sql("CALL set_table_property(%s, %s, %s)", table, f"datahub_{key}",
                   _property_text(value))


def _property_text(value: object) -> str | None:
    if isinstance(value, dict):
        return json.dumps(value)
    return None if value is None else str(value)
