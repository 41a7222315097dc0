"""The tables that are measured. A row is a function of its number `n` and its version `v`."""

from dataclasses import dataclass

_FIELD_TYPES = {"bigint": "BIGINT", "numeric(20,10)": "DECIMAL", "text": "STRING",
                "timestamptz": "TIMESTAMP", "double precision": "DOUBLE", "boolean": "BOOLEAN"}


@dataclass(frozen=True)
class Column:
    name: str
    type: str
    value: str
    not_null: bool = False


@dataclass(frozen=True)
class Shape:
    name: str
    columns: tuple[Column, ...]
    key: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    @property
    def fields(self) -> list[tuple[str, str]]:
        return [(column.name, _FIELD_TYPES[column.type]) for column in self.columns]

    @property
    def values(self) -> str:
        return ", ".join(f"({each.value})::{each.type} AS {each.name}" for each in self.columns)

    @property
    def upsert(self) -> str:
        """The clause that makes an INSERT replace the whole row."""
        changes = (f"{name} = excluded.{name}" for name in self.names if name not in self.key)
        return f"ON CONFLICT ({', '.join(self.key)}) DO UPDATE SET {', '.join(changes)}"

    def definition(self, keyed: bool = False) -> str:
        parts = [f"{each.name} {each.type}{' NOT NULL' * each.not_null}" for each in self.columns]
        return ", ".join(parts + [f"PRIMARY KEY ({', '.join(self.key)})"] * keyed)


def _below(limit: int, salt: int) -> str:
    return f"((hashint8extended(n * 1000003 + v, {salt}) >> 1 & 2147483647) % {limit})::integer"


def _one_of(words: str, salt: int) -> str:
    return f"('{{{words}}}'::text[])[1 + {_below(words.count(',') + 1, salt)}]"


def _day(salt: int) -> str:
    return f"timestamptz '1992-01-02 00:00+00' + {_below(2526, salt)} * interval '1 day'"


_WORDS = ("furiously,slyly,carefully,blithely,quickly,regular,final,ironic,even,bold,express,"
          "pending,special,deposits,requests,accounts,packages,foxes,ideas,theodolites,pinto beans,"
          "sleep,wake,haggle,nag,cajole,above the,among the,after the,across the")
_SENTENCE = " || ' ' || ".join(_one_of(_WORDS, salt) for salt in range(14, 20))

# The ranges and lengths are those of TPC-H at scale factor 1.
LINEITEM = Shape("lineitem", (
    Column("l_orderkey", "bigint", "n / 4", True),
    Column("l_partkey", "bigint", f"1 + {_below(200_000, 1)}", True),
    Column("l_suppkey", "bigint", f"1 + {_below(10_000, 2)}", True),
    Column("l_linenumber", "bigint", "1 + n % 4", True),
    Column("l_quantity", "numeric(20,10)", f"1 + {_below(50, 3)}"),
    Column("l_extendedprice", "numeric(20,10)", f"901 + {_below(10_400_000, 4)} * 0.01"),
    Column("l_discount", "numeric(20,10)", f"{_below(11, 5)} * 0.01"),
    Column("l_tax", "numeric(20,10)", f"{_below(9, 6)} * 0.01"),
    Column("l_returnflag", "text", _one_of("A,N,R", 7)),
    Column("l_linestatus", "text", _one_of("F,O", 8)),
    Column("l_shipdate", "timestamptz", _day(9)),
    Column("l_commitdate", "timestamptz", _day(10)),
    Column("l_receiptdate", "timestamptz", _day(11)),
    Column("l_shipinstruct", "text",
           _one_of("DELIVER IN PERSON,COLLECT COD,NONE,TAKE BACK RETURN", 12)),
    Column("l_shipmode", "text", _one_of("REG AIR,AIR,RAIL,SHIP,TRUCK,MAIL,FOB", 13)),
    Column("l_comment", "text", f"left({_SENTENCE}, 10 + {_below(34, 20)})"),
), ("l_orderkey", "l_linenumber"))

_ID = Column("id", "bigint", "n", True)

NARROW = Shape("narrow", (
    _ID,
    Column("amount", "bigint", _below(1_000_000, 1)),
    Column("label", "text", _one_of(_WORDS, 2)),
), ("id",))

KEY_AND_TEXT = Shape("key_and_text", (_ID, Column("v", "text", "'value ' || n || ' at ' || v")),
                     ("id",))
VERSION = Column("version", "bigint", "v")
# One row in twenty has 8 kB that barely compress, and so are stored out of line.
LARGE_VALUE = Column("body", "text", "SELECT string_agg(md5(n || ':' || v || ':' || i), '') "
                                     f"FROM generate_series(1, 256) AS i WHERE {_below(20, 1)} = 0")


def _wide_column(number: int) -> Column:
    kind, value = (("bigint", _below(1_000_000, number)),
                   ("text", _one_of(_WORDS, number)),
                   ("numeric(20,10)", f"{_below(1_000_000, number)} * 0.01"),
                   ("timestamptz", _day(number)),
                   ("double precision", f"{_below(1_000_000, number)} / 64::float8"))[number % 5]
    return Column(f"c{number}", kind, f"CASE WHEN {_below(4, -number)} > 0 THEN {value} END")


WIDE = Shape("wide", (_ID, *map(_wide_column, range(1, 200))), ("id",))

# Hexadecimal digits of hashes, which barely compress: 2 MB, the longest that DataHub takes.
LONG_STRINGS = Shape("long_strings", (
    _ID,
    Column("body", "text", "SELECT string_agg(md5(n || ':' || i), '') "
                           "FROM generate_series(1, 65536) AS i"),
), ("id",))
