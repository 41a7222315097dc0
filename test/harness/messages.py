"""Writes changes to named tables as each producer's JSON messages. It shares nothing with the
extension's decoders.

    orders = Table("shop", "orders", {"id": "bigint", "total": "numeric"}, key=("id",))
    changes = [insert(orders, {"id": 1, "total": Decimal("9.50")}), truncate(orders)]
    emulator.publish(PROJECT, "binlog", write("canal", changes))
"""

import base64
import json
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Decimal
from itertools import groupby
from typing import Any, Literal

from .emulator import Record

# Their values are int, Decimal with at most SCALE decimals, float, str, bytes, bool, date,
# datetime with no zone, and a dict or list. Any can be None.
Type = Literal["bigint", "numeric", "float8", "text", "bytea", "boolean", "date", "timestamp",
               "jsonb"]
Operation = Literal["insert", "update", "delete", "truncate", "drop"]
Row = Mapping[str, Any]
Json = dict[str, Any]

SCALE = 4
EPOCH = datetime(1970, 1, 1)
DEFAULT_TIME = 1_718_000_000_000


@dataclass(frozen=True)
class Table:
    """To add a column, go on with a new Table of the same name."""

    database: str
    name: str
    columns: Mapping[str, Type]
    key: Sequence[str] = ()


@dataclass(frozen=True)
class RowChange:
    """A column that a row leaves out is absent from the message."""

    operation: Operation
    table: Table
    before: Row | None = None
    after: Row | None = None
    time: int = DEFAULT_TIME  # milliseconds since 1970

    @property
    def row(self) -> Row:
        return (self.before if self.after is None else self.after) or {}


def insert(table: Table, row: Row, time: int = DEFAULT_TIME) -> RowChange:
    return RowChange("insert", table, None, row, time)


def update(table: Table, before: Row, after: Row, time: int = DEFAULT_TIME) -> RowChange:
    return RowChange("update", table, before, after, time)


def delete(table: Table, row: Row, time: int = DEFAULT_TIME) -> RowChange:
    return RowChange("delete", table, row, None, time)


def truncate(table: Table, time: int = DEFAULT_TIME) -> RowChange:
    return RowChange("truncate", table, time=time)


def drop(table: Table, time: int = DEFAULT_TIME) -> RowChange:
    return RowChange("drop", table, time=time)


@dataclass(frozen=True)
class Message:
    value: Json | None  # None is a tombstone
    key: Json | None = None

    def record(self, *, blob: bool) -> Record:
        value = None if self.value is None else dumps(self.value)
        key = None if self.key is None else dumps(self.key)
        if not blob:
            return Record([key, value])
        return Record([(value or "null").encode()], {"__kafka_key__": key} if key else {})


def dumps(value: Any) -> str:
    """JSON in which a Decimal is a number with all its digits."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{dumps(name)}:{dumps(each)}" for name, each in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(dumps, value)) + "]"
    return f"{value:f}" if isinstance(value, Decimal) else json.dumps(value, ensure_ascii=False)


Encoders = Mapping[Type, Callable[[Any], Any]]


def _encode(table: Table, row: Row | None, encoders: Encoders) -> Json | None:
    if row is None:
        return None
    return {name: value if value is None or table.columns[name] not in encoders
            else encoders[table.columns[name]](value) for name, value in row.items()}


def _changed(change: RowChange) -> Row:
    """The old values of the columns that an update changed."""
    return {name: value for name, value in (change.before or {}).items()
            if name not in change.row or repr(change.row[name]) != repr(value)}


def _key(change: RowChange) -> Row:
    return {name: change.row[name] for name in change.table.key if name in change.row}


def _base64(value: bytes) -> str:
    return base64.b64encode(value).decode()


def _ticks(value: date, **tick: int) -> int:
    moment = value if isinstance(value, datetime) else datetime(value.year, value.month, value.day)
    return (moment - EPOCH) // timedelta(**tick)


def _unscaled(value: Decimal) -> str:
    numerator, denominator = value.as_integer_ratio()
    integer, rest = divmod(numerator * 10**SCALE, denominator)
    assert rest == 0, f"{value} has more than {SCALE} decimals"
    return _base64(integer.to_bytes(integer.bit_length() // 8 + 1, "big", signed=True))


_MYSQL_TYPES: Mapping[Type, str] = {
    "bigint": "bigint(20)", "numeric": f"decimal(38,{SCALE})", "float8": "double",
    "text": "varchar(1000)", "bytea": "blob", "boolean": "bit(1)", "date": "date",
    "timestamp": "datetime(6)", "jsonb": "json"}
_STATEMENTS = {"truncate": "TRUNCATE", "drop": "ERASE"}
_UNTYPED: Encoders = {"bytea": _base64, "date": str, "timestamp": str}


def _canal(changes: Sequence[RowChange]) -> Iterator[Message]:
    encoders: Encoders = {
        "bigint": str, "numeric": "{:f}".format, "float8": repr, "date": str, "timestamp": str,
        "bytea": lambda value: value.decode("latin1"), "boolean": lambda value: str(int(value)),
        "jsonb": dumps}
    first, table = changes[0], changes[0].table
    message: Json = {
        "data": None, "database": table.database, "es": first.time, "id": 1, "isDdl": True,
        "mysqlType": None, "old": None, "pkNames": None, "sql": "", "sqlType": None,
        "table": table.name, "ts": first.time,
        "type": _STATEMENTS.get(first.operation, first.operation.upper())}
    if first.operation in _STATEMENTS:
        message["sql"] = f"{first.operation.upper()} TABLE `{table.name}`"
    else:
        message.update(
            data=[_encode(table, each.row, encoders) for each in changes], isDdl=False,
            mysqlType={name: _MYSQL_TYPES[kind] for name, kind in table.columns.items()},
            pkNames=list(table.key) or None, sqlType=dict.fromkeys(table.columns, 12))
    if first.operation == "update":
        message["old"] = [_encode(table, _changed(each), encoders) for each in changes]
    yield Message(message)


_DEBEZIUM_TYPES: Mapping[Type, Json] = {
    "bigint": {"type": "int64"}, "float8": {"type": "double"}, "text": {"type": "string"},
    "bytea": {"type": "bytes"}, "boolean": {"type": "boolean"},
    "numeric": {"type": "bytes", "name": "org.apache.kafka.connect.data.Decimal",
                "parameters": {"scale": str(SCALE)}},
    "date": {"type": "int32", "name": "io.debezium.time.Date"},
    "timestamp": {"type": "int64", "name": "io.debezium.time.MicroTimestamp"},
    "jsonb": {"type": "string", "name": "io.debezium.data.Json"}}


def _debezium_events(change: RowChange) -> Iterator[Message]:
    """A change of key is a delete and an insert, and a tombstone follows each delete."""
    table = change.table
    if change.operation == "update" and any(name in _changed(change) for name in table.key):
        yield from _debezium_events(delete(table, change.before or {}, change.time))
        yield from _debezium_events(insert(table, change.row, change.time))
        return
    encoders: Encoders = {
        "numeric": _unscaled, "bytea": _base64, "jsonb": dumps,
        "date": lambda value: _ticks(value, days=1),
        "timestamp": lambda value: _ticks(value, microseconds=1)}
    source = {"connector": "mysql", "ts_ms": change.time, "db": table.database, "table": table.name}
    if change.operation == "drop":
        yield Message({"source": source, "databaseName": table.database, "ddl": "DROP TABLE",
                       "tableChanges": [{"type": "DROP", "id": table.name, "table": None}]})
        return
    key = _encode(table, _key(change), encoders) or None
    yield Message({"before": _encode(table, change.before, encoders),
                   "after": _encode(table, change.after, encoders), "source": source,
                   "op": "c" if change.operation == "insert" else change.operation[0],
                   "ts_ms": change.time}, key)
    if change.operation == "delete":
        yield Message(None, key)


def _debezium(change: RowChange) -> Iterator[Message]:
    def struct(names: Iterable[str]) -> Json:
        return {"type": "struct", "fields": [
            {**_DEBEZIUM_TYPES[change.table.columns[name]], "optional": True, "field": name}
            for name in names]}

    schema = {"type": "struct", "fields": [{**struct(change.table.columns), "field": image}
                                           for image in ("before", "after")]}
    for event in _debezium_events(change):
        yield Message(event.value and {"schema": schema, "payload": event.value},
                      event.key and {"schema": struct(event.key), "payload": event.key})


def _maxwell(change: RowChange) -> Iterator[Message]:
    table = change.table
    message: Json = {"database": table.database, "table": table.name}
    if change.operation == "truncate":
        raise ValueError("Maxwell sends no truncate")
    if change.operation == "drop":
        message.update(type="table-drop", ts=change.time)
    else:
        message.update(type=change.operation, ts=change.time // 1000,
                       data=_encode(table, change.row, _UNTYPED),
                       primary_key_columns=list(table.key))
    if change.operation == "update":
        message["old"] = _encode(table, _changed(change), _UNTYPED)
    yield Message(message)


def _ogg(change: RowChange) -> Iterator[Message]:
    if change.operation == "drop":
        raise ValueError("GoldenGate sends no drop")
    table = change.table
    encoders: Encoders = {**_UNTYPED, "timestamp": lambda value: value.isoformat(":")}
    images = {"before": change.before, "after": change.after}
    yield Message({
        "table": f"{table.database}.{table.name}", "op_type": change.operation[0].upper(),
        "op_ts": (EPOCH + timedelta(milliseconds=change.time)).isoformat(" ", "microseconds"),
        "primary_keys": list(table.key),
        **{name: _encode(table, row, encoders) for name, row in images.items() if row is not None}})


def _dataworks(change: RowChange) -> Iterator[Message]:
    """An update is two messages. Times have only milliseconds, and are counted as if in UTC."""
    table = change.table
    types = {"bigint": "LONG", "numeric": "DOUBLE", "float8": "DOUBLE", "boolean": "BOOLEAN",
             "bytea": "BYTES", "date": "DATE", "timestamp": "DATE"}
    encoders: Encoders = {
        "numeric": "{:f}".format, "float8": repr, "bytea": _base64, "jsonb": dumps,
        "date": lambda value: _ticks(value, milliseconds=1),
        "timestamp": lambda value: _ticks(value, milliseconds=1)}
    schema = {"dataColumn": [{"name": name, "type": types.get(kind, "STRING")}
                             for name, kind in table.columns.items()],
              "primaryKey": list(table.key) or None,
              "source": {"dbType": "MySQL", "dbName": table.database, "tableName": table.name}}

    def message(op: str, **rows: Row | None) -> Message:
        images = {name: {"dataColumn": _encode(table, row, encoders)}
                  for name, row in rows.items() if row is not None}
        return Message({"schema": schema, "version": "0.0.1", "payload": {
            "before": None, "after": None, **images, "op": op, "ddl": None,
            "timestamp": {"eventTime": change.time}}})

    if change.operation == "update":
        yield message("UPDATE_BEFOR", before=change.before)
        yield message("UPDATE_AFTER", after=change.after)
    else:
        yield message(_STATEMENTS.get(change.operation, change.operation.upper()),
                      before=change.before, after=change.after)


def _dataworks_2(change: RowChange) -> Iterator[Message]:
    table = change.table
    types: Mapping[Type, str] = {**_MYSQL_TYPES, "bigint": "int64", "boolean": "boolean"}
    encoders: Encoders = {**_UNTYPED, "boolean": int, "jsonb": dumps}
    images = {"before": change.before, "after": change.after}
    yield Message({
        "version": "2.0",
        "schema": {
            "source": {"dbType": "ob_mysql", "dbName": table.database, "table": table.name},
            "column": [{"name": name, "type": types[kind].upper()}
                       for name, kind in table.columns.items()],
            "pk": list(table.key) or None},
        "payload": {
            **{name: None if row is None else {"data": _encode(table, row, encoders)}
               for name, row in images.items()},
            "op": _STATEMENTS.get(change.operation, change.operation.upper()),
            "timestamp": {"eventTime": change.time}}})


_ONE_ROW_WRITERS = {
    "debezium": _debezium, "debezium_schemaless": _debezium_events, "maxwell": _maxwell,
    "ogg": _ogg, "dataworks": _dataworks, "dataworks_2": _dataworks_2}
FORMATS = ("canal", *_ONE_ROW_WRITERS)


def sync_mode(format_name: str) -> str:
    return format_name.partition("_")[0]


def messages(format_name: str, changes: Iterable[RowChange],
             rows_per_message: int = 1) -> Iterator[Message]:
    """Only Canal puts several rows in a message: neighbours of one table, operation and time."""
    if format_name != "canal":
        for change in changes:
            yield from _ONE_ROW_WRITERS[format_name](change)
        return
    for _, group in groupby(changes, lambda each: (each.table, each.operation, each.time)):
        run = list(group)
        step = 1 if run[0].operation in _STATEMENTS else rows_per_message
        for start in range(0, len(run), step):
            yield from _canal(run[start:start + step])


def write(format_name: str, changes: Iterable[RowChange], *, rows_per_message: int = 1,
          blob: bool = True) -> list[Record]:
    """Records for a BLOB topic, or else for a topic of two STRING fields: key and value."""
    return [each.record(blob=blob) for each in messages(format_name, changes, rows_per_message)]
