"""The law of replay, spelt out: random changes, and the plain statements that they stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import psycopg2

from .changes import Values
from .formats import Fields
from .session import Session
from .stream import Change, Stream, after, before, delete, insert, update

Statements = list[tuple[str, Values]]

FOREIGN_KEY_VIOLATION = "23503"
BAD_RECORD = "22000"
WOULD_RUN_ACTION = "09000"


@dataclass(frozen=True)
class Shape:
    """A kind of target. Its table is `t`, and `{s}` in its SQL stands for the schema."""

    ddl: str
    fields: Fields  # the key's fields come first
    row: Callable[[Random], Values]
    key_types: Sequence[str] = ("bigint",)
    key_order: Sequence[str] = ("id",)  # as the table declares it
    defaulted: Sequence[str] = ()  # unfilled columns that a replacement resets
    observe: Sequence[str] = ("SELECT t::text FROM {s}.t",)
    between_rounds: str = ""
    # Selects the rows that refer to the row `t`, by a foreign key with an ON DELETE action.
    referrers: str = ""


def random_changes(random: Random, shape: Shape, stream: Stream, *,
                   flawed: bool = True) -> list[Change]:
    """What the stream's producer makes of one change. Without `flawed`, every update is whole and
    every operation is a known one."""
    old, new = shape.row(random), shape.row(random)
    width = len(shape.key_types)
    choices = [(30, insert(*new))]
    if stream.format.can("changes"):
        choices += [(4, Change("load", after=new)), (18, delete(*old)),
                    (28, update(*old, to=(*old[:width], *new[width:]))), (12, update(*old, to=new))]
    if flawed and stream.format.can("changes"):
        choices += [(1, Change("unknown", after=new)), (1, insert(None, *new[1:]))]
    if flawed and stream.format.can("pairs"):
        choices += [(3, before(*old)), (3, after(*new))]
    weights, changes = zip(*choices)
    return stream.format.as_sent(random.choices(changes, weights)[0].of(stream.upstream))


def images(change: Change) -> tuple[Values, Values]:
    """The old row and the new one. One that the change lacks is empty."""
    return tuple((change.old or {}).values()), tuple((change.new or {}).values())


class Model:
    """Applies changes to a table with one statement each."""

    def __init__(self, db: Session, schema: str, shape: Shape, upsert_mode: str) -> None:
        self.db, self.shape, self.upsert_mode = db, shape, upsert_mode
        self.table = f"{schema}.t"
        self.referrers = shape.referrers.replace("{s}", schema)
        self.filled = [name for name, _ in shape.fields]
        self.key = self.filled[:len(shape.key_types)]
        self.has_key = " AND ".join(f"{name} = %s" for name in self.key)
        self.reset = () if upsert_mode == "insert_or_update" else shape.defaulted

    def apply(self, change: Change) -> str | None:
        """Returns the SQLSTATE if the change fails, in which case it has changed nothing."""
        if not self._is_well_formed(change):
            return BAD_RECORD
        try:
            statements = self._statements(change)
            if self._would_run_action(change, statements):
                return WOULD_RUN_ACTION
            self.db.sql("; ".join(text for text, _ in statements),
                        *(value for _, values in statements for value in values))
        except psycopg2.Error as error:
            if str(error.pgcode)[:2] not in ("22", "23"):
                raise
            return str(error.pgcode)
        return None

    def _would_run_action(self, change: Change, statements: Statements) -> bool:
        """Whether an update would delete a row that another refers to."""
        old, new = images(change)
        if not (self.referrers and change.operation == "update" and old):
            return False
        partition = self.db.column(
            f"SELECT NULLIF(tableoid, '{self.table}'::regclass) FROM {self.table} t "
            f"WHERE {self.has_key} AND EXISTS ({self.referrers})", *self._key(old))
        if not partition or self._delete(old) in statements:
            return bool(partition)
        # To move a row to another partition is to delete it from the first.
        return partition != [None] and partition != self._partition_after(statements[-1])

    def _partition_after(self, statement: tuple[str, Values]) -> list[int]:
        self.db.sql("BEGIN")
        try:
            return self.db.column(f"{statement[0]} RETURNING tableoid", *statement[1])
        finally:
            self.db.sql("ROLLBACK")

    def _is_well_formed(self, change: Change) -> bool:
        return change.operation != "unknown" and all(
            None not in self._key(row) for row in images(change))

    def _statements(self, change: Change) -> Statements:
        old, new = images(change)
        if not (old and new):
            return [self._delete(old) if old else self._write(new)]
        if self._have_one_key(old, new):
            return [self._update(new, new) if self._exists(new)
                    else self._write(new, overwrite=True)]
        if self.shape.referrers and self._exists(old) and not self._exists(new):
            return [self._update(old, new)]
        return [self._delete(old), self._write(new)]

    def _have_one_key(self, old: Values, new: Values) -> bool:
        key = ", ".join(f"%s::{kind}" for kind in self.shape.key_types)
        return bool(self.db.value(f"SELECT ({key}) = ({key})", *self._key(old), *self._key(new)))

    def _exists(self, row: Values) -> bool:
        return bool(self.db.rows(f"SELECT FROM {self.table} WHERE {self.has_key}", *self._key(row)))

    def _key(self, row: Values) -> Values:
        return row[:len(self.key)]

    def _delete(self, row: Values) -> tuple[str, Values]:
        return f"DELETE FROM {self.table} WHERE {self.has_key}", self._key(row)

    def _update(self, old: Values, new: Values) -> tuple[str, Values]:
        assignments = [f"{name} = %s" for name in self.filled]
        assignments += [f"{name} = DEFAULT" for name in self.reset]
        return (f"UPDATE {self.table} SET {', '.join(assignments)} WHERE {self.has_key}",
                (*new, *self._key(old)))

    def _write(self, row: Values, overwrite: bool = False) -> tuple[str, Values]:
        text = (f"INSERT INTO {self.table} ({', '.join(self.filled)}) OVERRIDING SYSTEM VALUE "
                f"VALUES ({', '.join('%s' for _ in self.filled)})")
        if self.key:
            text += f" ON CONFLICT ({', '.join(self.key)}) DO {self._on_conflict(overwrite)}"
        return text, row

    def _on_conflict(self, overwrite: bool) -> str:
        if self.upsert_mode == "insert_or_ignore" and not overwrite:
            return "NOTHING"
        return "UPDATE SET " + ", ".join(f"{name} = excluded.{name}"
                                         for name in (*self.filled, *self.reset))


def observe(db: Session, schema: str, shape: Shape) -> list[list[str]]:
    """All that a user could see of the target and the tables around it."""
    return [sorted(db.column(query.replace("{s}", schema))) for query in shape.observe]
