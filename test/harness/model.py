"""The law of replay, spelt out: random changes, and the plain statements that they stand for."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random

import psycopg2

from .emulator import Value
from .session import Session
from .stream import Change, Fields, after, before, delete, insert

Unit = tuple[Change, ...]  # one record, or a pair
Values = tuple[Value, ...]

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
    defaulted: Sequence[str] = ()  # unfilled columns that a replacement resets
    observe: Sequence[str] = ("SELECT t::text FROM {s}.t",)
    between_rounds: str = ""
    # Selects the rows that refer to the row `t`, by a foreign key with an ON DELETE action.
    referrers: str = ""


def random_unit(random: Random, shape: Shape, *, flawed: bool = True) -> Unit:
    """Without `flawed`, every update is a pair and every operation is a known one."""
    old, new = shape.row(random), shape.row(random)
    width = len(shape.key_types)
    sound: list[tuple[int, Unit]] = [
        (30, (insert(*new),)),
        (4, (Change("F", "N", "Y", new),)),
        (18, (delete(*old),)),
        (28, (before(*old), after(*old[:width], *new[width:]))),
        (12, (before(*old), after(*new)))]
    flaws: list[tuple[int, Unit]] = [
        (3, (before(*old),)),
        (3, (after(*new),)),
        (1, (Change(random.choice(["X", "U", None]), "Y", "Y", new),)),
        (1, (insert(None, *new[1:]),))]
    weights, units = zip(*(sound + flaws if flawed else sound))
    unit: Unit = random.choices(units, weights)[0]
    return unit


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

    def apply(self, unit: Unit) -> str | None:
        """Returns the SQLSTATE if the unit fails, in which case it has changed nothing."""
        if not all(map(self._is_well_formed, unit)):
            return BAD_RECORD
        try:
            statements = self._statements(unit)
            if self._would_run_action(unit, statements):
                return WOULD_RUN_ACTION
            self.db.sql("; ".join(text for text, _ in statements),
                        *(value for _, values in statements for value in values))
        except psycopg2.Error as error:
            if str(error.pgcode)[:2] not in ("22", "23"):
                raise
            return str(error.pgcode)
        return None

    def _would_run_action(self, unit: Unit, statements: list[tuple[str, Values]]) -> bool:
        """Whether an update would delete a row that another refers to."""
        return bool(self.referrers and unit[0].operation == "U"
                    and self._delete(unit[0]) in statements
                    and self.db.rows(f"SELECT FROM {self.table} t WHERE {self.has_key} "
                                     f"AND EXISTS ({self.referrers})", *self._key(unit[0])))

    def _is_well_formed(self, change: Change) -> bool:
        known = change.operation in ("I", "F", "D") or (
            change.operation == "U" and change.before != change.after)
        return known and None not in self._key(change)

    def _statements(self, unit: Unit) -> list[tuple[str, Values]]:
        if len(unit) == 2 and self._have_one_key(*unit):
            new = unit[1]
            return [self._update(new) if self._exists(new) else self._write(new, overwrite=True)]
        if len(unit) == 2 and self.shape.referrers and self._exists(unit[0]) \
                and not self._exists(unit[1]):
            return [self._update(unit[1], unit[0])]
        return [self._delete(each) if each.before == "Y" else self._write(each) for each in unit]

    def _have_one_key(self, old: Change, new: Change) -> bool:
        key = ", ".join(f"%s::{kind}" for kind in self.shape.key_types)
        return bool(self.db.value(f"SELECT ({key}) = ({key})", *self._key(old), *self._key(new)))

    def _exists(self, change: Change) -> bool:
        return bool(self.db.rows(f"SELECT FROM {self.table} WHERE {self.has_key}",
                                 *self._key(change)))

    def _key(self, change: Change) -> Values:
        return change.values[:len(self.key)]

    def _delete(self, change: Change) -> tuple[str, Values]:
        return f"DELETE FROM {self.table} WHERE {self.has_key}", self._key(change)

    def _update(self, change: Change, old: Change | None = None) -> tuple[str, Values]:
        assignments = [f"{name} = %s" for name in self.filled]
        assignments += [f"{name} = DEFAULT" for name in self.reset]
        return (f"UPDATE {self.table} SET {', '.join(assignments)} WHERE {self.has_key}",
                (*change.values, *self._key(old or change)))

    def _write(self, change: Change, overwrite: bool = False) -> tuple[str, Values]:
        text = (f"INSERT INTO {self.table} ({', '.join(self.filled)}) OVERRIDING SYSTEM VALUE "
                f"VALUES ({', '.join('%s' for _ in self.filled)})")
        if self.key:
            text += f" ON CONFLICT ({', '.join(self.key)}) DO {self._on_conflict(overwrite)}"
        return text, change.values

    def _on_conflict(self, overwrite: bool) -> str:
        if self.upsert_mode == "insert_or_ignore" and not overwrite:
            return "NOTHING"
        return "UPDATE SET " + ", ".join(f"{name} = excluded.{name}"
                                         for name in (*self.filled, *self.reset))


def observe(db: Session, schema: str, shape: Shape) -> list[list[str]]:
    """All that a user could see of the target and the tables around it."""
    return [sorted(db.column(query.replace("{s}", schema))) for query in shape.observe]
