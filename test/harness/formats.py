"""The formats, what each can express, and how it writes changes as records.

The writers here and in messages.py share nothing with the extension's decoders.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timezone
from itertools import groupby
from typing import Any

from . import messages
from .changes import FIXED_DECIMAL, OTHER_TYPES, Change, Row, Table
from .emulator import Record, Value

Fields = Sequence[tuple[str, str]]

CAPABILITIES = {
    "inserts": "every format has these",
    "plain": "it has nothing but inserts",
    "changes": "it has updates and deletes",
    "fields": "a row is the fields of a record",
    "members": "a row is a JSON object, which may leave columns out",
    "types": "it declares the types of its values",
    "pairs": "an update is two records, and either can come alone",
    "single_updates": "an update is one record, even if it lacks the old row",
    "old_rows": "an update gives the old values, and not just the old key",
    "key_changes": "a change of key is an update, and not a delete and an insert",
    "tables": "it names the upstream table",
    "databases": "it names the upstream database",
    "dotted_names": "a table's name can have a dot",
    "keyless_tables": "it can say that a table has no key",
    "times": "it gives the time of a change",
    "truncates": "it sends truncates",
    "drops": "it says that a table was dropped",
}


@dataclass(frozen=True)
class Format(ABC):
    sync_mode: str
    capabilities: frozenset[str]

    def can(self, *capabilities: str) -> bool:
        assert set(capabilities) <= set(CAPABILITIES), f"one of {capabilities} is unknown"
        return set(capabilities) <= self.capabilities

    def properties(self, table: Table) -> dict[str, object]:
        """What a sync must be told, to read changes of that table."""
        return {"sync_mode": self.sync_mode}

    def as_sent(self, change: Change) -> list[Change]:
        """What the producer makes of a change."""
        if change.operation != "update" or not (change.old and change.new):
            return [change]
        key = change.origin.key
        if not self.can("key_changes") and set(key) & set(change.changed) & set(change.new):
            return [replace(change, operation="delete", after=None),
                    replace(change, operation="insert", before=None)]
        if not self.can("old_rows"):
            return [replace(change, before={**change.new, **{k: change.old[k] for k in key}})]
        return [change]

    def records(self, changes: Sequence[Change], **options: Any) -> list[Record]:
        return [record for record, _ in self.write(changes, **options)]

    @abstractmethod
    def fields(self, table: Table, blob: bool = True) -> Fields | None:
        """The topic's schema, or None for a BLOB topic."""

    @abstractmethod
    def write(self, changes: Sequence[Change], *, blob: bool = True,
              rows_per_message: int = 1) -> Iterator[tuple[Record, Sequence[int]]]:
        """Gives each record with the indexes of the changes that are in it."""

    @abstractmethod
    def column(self, table: Table, name: str) -> str:
        """How `filter` and `mapping` refer to a column."""

    def _check(self, change: Change) -> None:
        needs = {"truncate": "truncates", "drop": "drops", "update": "changes", "delete": "changes"}
        is_half = change.operation == "update" and change.after is None
        need = "pairs" if is_half else needs.get(change.operation)
        assert not need or self.can(need), f"{change} needs a format with {need}"


def _field_value(value: Any, kind: str) -> Any:
    if isinstance(value, datetime) and not value.tzinfo:
        return value.replace(tzinfo=timezone.utc)
    if value is None or kind not in OTHER_TYPES:
        return value
    return {"BYTES": lambda: f"\\x{value.hex()}", "DOCUMENT": lambda: messages.dumps(value),
            FIXED_DECIMAL: lambda: f"{value:f}", "DATE": lambda: str(value)}[kind]()


@dataclass(frozen=True)
class Flat(Format):
    """Its records have the extra fields first, and then the row. This one has plain rows."""

    extras: tuple[str, ...] = ()
    prefix: str = ""  # of the row's fields

    def fields(self, table: Table, blob: bool = True) -> Fields:
        kinds = {**dict.fromkeys(OTHER_TYPES, "STRING"), FIXED_DECIMAL: "DECIMAL"}
        return [*((name, "STRING") for name in self.extras),
                *((self.prefix + name, kinds.get(kind, kind))
                  for name, kind in table.columns.items())]

    def write(self, changes: Sequence[Change], *, blob: bool = True,
              rows_per_message: int = 1) -> Iterator[tuple[Record, Sequence[int]]]:
        for index, change in enumerate(changes):
            self._check(change)
            for extras, row in self._parts(change):
                yield Record([*extras, *(_field_value(row[name], kind) for name, kind
                                         in change.origin.columns.items())]), [index]

    def column(self, table: Table, name: str) -> str:
        return self.prefix + name

    def _parts(self, change: Change) -> Iterator[tuple[Sequence[Value], Row]]:
        """The extra values and the row of each record."""
        yield [], change.row


_LETTERS = {"insert": "I", "load": "F", "update": "U", "delete": "D", "unknown": "X"}
_WORDS = {"insert": "INSERT", "load": "INSERT", "update": "UPDATE", "delete": "DELETE",
          "unknown": "X"}


@dataclass(frozen=True)
class Flagged(Flat):
    """A record for each image. The operation and the two flags are its first fields."""

    origin: Callable[[Table, int], Sequence[Value]] = lambda table, time: []

    def _parts(self, change: Change) -> Iterator[tuple[Sequence[Value], Row]]:
        is_oms = self.sync_mode == "oms"
        operation = (_WORDS if is_oms else _LETTERS)[change.operation]
        for row, flags in (change.old, "YN"), (change.new, "NY"):
            if row is not None:
                flags = "NN" if is_oms and change.operation != "update" else flags
                yield [operation, *flags, *self.origin(change.origin, change.time)], row


@dataclass(frozen=True)
class OldKey(Flat):
    """One record for each change, with a field for the old value of each column of the key."""

    def properties(self, table: Table) -> dict[str, object]:
        return {**super().properties(table), "operation_field": "op",
                "old_key": ", ".join(f"old_{name}" for name in table.key) or None}

    def fields(self, table: Table, blob: bool = True) -> Fields:
        row = super().fields(table)
        return [("op", "STRING"), *((f"old_{name}", dict(row)[name]) for name in table.key), *row]

    def _parts(self, change: Change) -> Iterator[tuple[Sequence[Value], Row]]:
        table, old = change.origin, change.old or {}
        old_key = [_field_value(old.get(name), table.columns[name]) for name in table.key]
        yield [_WORDS[change.operation][0], *old_key], change.row


@dataclass(frozen=True)
class Json(Format):
    """Its topic is a BLOB topic, or has two STRING fields: the Kafka key and the message."""

    writer: messages.Writer

    def properties(self, table: Table) -> dict[str, object]:
        properties = super().properties(table)
        if self.writer is messages.debezium_schemaless:
            kinds = table.columns.values()
            properties.update(decimal_encoding="base64" if FIXED_DECIMAL in kinds else "text",
                              timestamp_unit="microsecond" if "TIMESTAMP" in kinds else None)
        return properties

    def fields(self, table: Table, blob: bool = True) -> Fields | None:
        return None if blob else [("key", "STRING"), ("value", "STRING")]

    def write(self, changes: Sequence[Change], *, blob: bool = True,
              rows_per_message: int = 1) -> Iterator[tuple[Record, Sequence[int]]]:
        """Only Canal puts several rows in a message: neighbours of one table, operation and time.
        No change is in a tombstone."""
        sent = [(index, each) for index, change in enumerate(changes)
                for each in self.as_sent(change)]
        for _, neighbours in groupby(sent, lambda each: (each[1].table, each[1].operation,
                                                         each[1].time)):
            run = list(neighbours)
            step = rows_per_message if self.writer is messages.canal and run[0][1].row else 1
            for start in range(0, len(run), step):
                indexes, group = zip(*run[start:start + step])
                self._check(group[0])
                for message in self.writer(*group):
                    yield message.record(blob=blob), indexes if message.value else ()

    def column(self, table: Table, name: str) -> str:
        cast = {"BIGINT": "::bigint", "DECIMAL": "::numeric", "STRING": ""}[table.columns[name]]
        return f"(_row ->> '{name}'){cast}"


def _can(*capabilities: str) -> frozenset[str]:
    return frozenset(("inserts", *capabilities))


_UPDATES = _can("changes", "old_rows", "key_changes", "tables", "databases", "dotted_names",
                "times")
_FLAT = _can("fields", "types")
_FLAGGED = _FLAT | _UPDATES | _can("pairs")
_JSON = _UPDATES | _can("members", "types", "truncates", "drops", "single_updates",
                        "keyless_tables")
_DEBEZIUM = _JSON - {"key_changes", "keyless_tables"}
_DTS = ("operation_flag", "before_flag", "after_flag", "record_id", "instance_id", "db_name",
        "table_name", "utc_timestamp")
DTS_EXTRAS = tuple(f"new_dts_sync_dts_{name}" for name in _DTS)


def _dts_origin(table: Table, time: int) -> Sequence[Value]:
    """The record's id never changes, since nothing may depend on that."""
    return ["7", "i", table.database, table.name, str(time // 1000)]


FORMATS: Mapping[str, Format] = {
    "none": Flat("none", _FLAT | {"plain"}),
    "dts": Flagged("dts", _FLAGGED, DTS_EXTRAS, origin=_dts_origin),
    "dts_old": Flagged("dts_old", _FLAGGED, tuple(f"dts_{name}" for name in _DTS), "dts_",
                       _dts_origin),
    "dataworks": Flagged(
        "dataworks", _FLAGGED - {"databases"},
        ("_operation_type_", "_before_image_", "_after_image_", "_sequence_id_", "_source_table_",
         "_execute_time_"), origin=lambda table, time: ["7", table.name, str(time)]),
    "oms": Flagged(
        "oms", _FLAGGED,
        ("oms_record_type", "oms_is_before", "oms_is_after", "oms_database_name", "oms_table_name",
         "oms_timestamp", "oms_sequence"),
        origin=lambda table, time: [table.database, table.name, str(time // 1000), "7"]),
    "flat": OldKey("flat", _FLAT | {"changes", "key_changes", "single_updates"}),
    "json": Json("json", _can("members", "plain"), messages.plain),
    "canal": Json("canal", _JSON, messages.canal),
    "debezium": Json("debezium", _DEBEZIUM, messages.debezium),
    "debezium_schemaless": Json("debezium", _DEBEZIUM - {"types"}, messages.debezium_schemaless),
    "maxwell": Json("maxwell", _JSON - {"types", "truncates"}, messages.maxwell),
    "ogg": Json("ogg", _JSON - {"types", "drops", "dotted_names"}, messages.ogg),
    "dataworks_1": Json("dataworks", _JSON - {"single_updates"} | {"pairs"}, messages.dataworks_1),
    "dataworks_2": Json("dataworks", _JSON, messages.dataworks_2),
}


def formats_with(*capabilities: str) -> list[str]:
    return [name for name, each in FORMATS.items() if each.can(*capabilities)]
