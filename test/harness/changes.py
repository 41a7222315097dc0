"""What happens to an upstream table, in no format. formats.py writes it as each producer would.

    insert(1, "a")                    values for the first columns; the others are NULL
    update(1, "a", to=(2, "b"))       the old row, and the new one
    update({"id": 1}, to={"v": "b"})  a column that a dict leaves out is absent from a message
    delete(2, table=orders)           of another table than the stream's own
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

# "load" is a row of a producer's first, full copy. No producer sends "unknown".
Operation = Literal["insert", "load", "update", "delete", "truncate", "drop", "unknown"]
Values = tuple[Any, ...]
Row = Mapping[str, Any]

DEFAULT_TIME = 1_718_000_000_000

# The types are DataHub's, and these four, whose values are a Decimal, a date, bytes, and a dict
# or list. A TIMESTAMP with no zone is in UTC.
SCALE = 4
FIXED_DECIMAL = f"DECIMAL(38,{SCALE})"
OTHER_TYPES = (FIXED_DECIMAL, "DATE", "BYTES", "DOCUMENT")


@dataclass(frozen=True)
class Table:
    """To add a column, go on with a new Table of the same name."""

    database: str
    name: str
    columns: Mapping[str, str] = field(default_factory=lambda: {"id": "BIGINT", "v": "STRING"})
    key: Sequence[str] = ("id",)

    def row(self, image: Values | Row) -> Row:
        if isinstance(image, Mapping):
            return image
        assert len(image) <= len(self.columns), f"{image} has more values than {self.columns}"
        return {**dict.fromkeys(self.columns), **dict(zip(self.columns, image))}


@dataclass(frozen=True)
class Change:
    operation: Operation
    before: Values | Row | None = None
    after: Values | Row | None = None
    table: Table | None = None
    time: int = DEFAULT_TIME  # milliseconds since 1970

    def of(self, table: Table) -> "Change":
        """The same change, of that table unless it has its own."""
        return self if self.table else replace(self, table=table)

    @property
    def origin(self) -> Table:
        assert self.table
        return self.table

    @property
    def old(self) -> Row | None:
        return None if self.before is None else self.origin.row(self.before)

    @property
    def new(self) -> Row | None:
        return None if self.after is None else self.origin.row(self.after)

    @property
    def row(self) -> Row:
        """The newest image."""
        return (self.old if self.after is None else self.new) or {}

    @property
    def changed(self) -> Row:
        """The old values of the columns that an update changes."""
        row = self.row
        return {name: value for name, value in (self.old or {}).items()
                if name not in row or repr(row[name]) != repr(value)}


def _image(values: Values) -> Values | Row | None:
    return values[0] if len(values) == 1 and isinstance(values[0], Mapping) else values or None


def insert(*values: Any, **origin: Any) -> Change:
    """`origin` is the table and the time, here and below."""
    return Change("insert", None, _image(values), **origin)


def update(*old: Any, to: Values | Row, **origin: Any) -> Change:
    return Change("update", _image(old), to, **origin)


def delete(*values: Any, **origin: Any) -> Change:
    return Change("delete", _image(values), None, **origin)


def before(*values: Any, **origin: Any) -> Change:
    """The first half of an update, in a format that has pairs."""
    return Change("update", _image(values), None, **origin)


def after(*values: Any, **origin: Any) -> Change:
    """The second half of a pair. In other formats, an update that does not give the old row."""
    return Change("update", None, _image(values), **origin)


def truncate(**origin: Any) -> Change:
    return Change("truncate", **origin)


def drop(**origin: Any) -> Change:
    return Change("drop", **origin)


def numbered(start: int, stop: int) -> list[Change]:
    return [insert(n, f"v{n}") for n in range(start, stop)]
