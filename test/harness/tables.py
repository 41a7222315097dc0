"""Random tables, changes to them, and the plain statements that those changes stand for.

`prepare(db)` creates what all tables share. `Table(random, abilities)` then draws one, and a
`Judge` applies its changes with one statement each.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from random import Random

from .changes import Values
from .emulator import Value
from .model import Model, Shape, images
from .policies import Policy
from .session import Session
from .stream import UPSERT_MODES, Change, delete, insert, update

KEYS = 90

_EXTENSIONS = ("amcheck", "autoinc", "citext", "insert_username", "lo", "moddatetime", "tcn")
_COMPARISONS = ("<", "<=", "=", ">=", ">")


def _operator_class(name: str, image: str) -> str:
    """Orders integers as their images are ordered."""
    left, right = image.format("$1"), image.format("$2")
    function = "CREATE FUNCTION {}(int, int) RETURNS {} IMMUTABLE STRICT RETURN {};"
    text = function.format(f"{name}_cmp", "int", f"btint4cmp({left}, {right})")
    members = []
    for number, comparison in enumerate(_COMPARISONS, 1):
        symbol = f"#{comparison}{'#' * len(name)}"
        text += function.format(f"{name}_{number}", "bool", f"{left} {comparison} {right}")
        text += (f"CREATE OPERATOR {symbol} "
                 f"(FUNCTION = {name}_{number}, LEFTARG = int, RIGHTARG = int);")
        members.append(f"OPERATOR {number} {symbol}")
    return (f"{text} CREATE OPERATOR CLASS {name}_ops FOR TYPE int USING btree "
            f"AS {', '.join(members)}, FUNCTION 1 {name}_cmp(int, int)")


def prepare(db: Session) -> set[str]:
    """Returns the abilities of this server: its extensions, and "icu", "pg15" and "pg18"."""
    abilities = set(db.column("SELECT name::text FROM pg_available_extensions")) & set(_EXTENSIONS)
    for name in sorted(abilities):
        db.sql(f"CREATE EXTENSION {name}")
    if db.value("SELECT count(*) > 1 FROM pg_collation WHERE collprovider = 'i'"):
        abilities.add("icu")
        db.sql("""CREATE COLLATION caseless
                  (provider = icu, locale = 'und-u-ks-level2', deterministic = false)""")
    abilities |= {f"pg{major}" for major in (15, 18)
                  if db.connection.server_version >= major * 10000}
    labels = ", ".join(f"'l{999 - n}'" for n in range(KEYS))
    db.sql(f"""
        CREATE ROLE definer SUPERUSER;
        CREATE TYPE label AS ENUM ({labels});
        CREATE TYPE pair AS (a int, b text);
        CREATE DOMAIN small AS int CHECK (VALUE < 1000);
        CREATE DOMAIN word AS varchar(9) COLLATE "C" CHECK (VALUE <> '');
        CREATE DOMAIN some_label AS label;
        CREATE DOMAIN seven AS int DEFAULT 7 NOT NULL;
        CREATE FUNCTION size_of(text) RETURNS int LANGUAGE plpgsql IMMUTABLE
            SET search_path = pg_catalog AS 'BEGIN RETURN length($1); END';
        {_operator_class("reverse", "-{}")}; {_operator_class("abs", "abs({})")}""")
    return abilities


@dataclass(frozen=True)
class Type:
    name: str
    spellings: Callable[[int], list[object]]  # of the nth value; an index may find them equal
    # Other operator classes, each with the image by which it tells values apart.
    classes: tuple[tuple[str, str], ...] = ()
    collatable: bool = False
    needs: str = ""
    image: str = "{}"  # by which the default operator class tells values apart


def _integer(n: int) -> list[object]:
    return [3 * n - 40]


def _words(n: int) -> list[object]:
    return [f"k{n:02}", f"K{n:02}", f"k{n:02} "]


def _day(n: int) -> date:
    return date(1999, 12, 1) + timedelta(n)


_TEXT_CLASSES = (("text_pattern_ops", "{}"), ("bpchar_ops", "{}::bpchar"))
_COMMON_TYPES = [
    Type("bigint", _integer),
    Type("int", lambda n: [n, -n], (("reverse_ops", "{}"), ("abs_ops", "abs({})"))),
    Type("text", _words, _TEXT_CLASSES, collatable=True)]
_TYPES = 4 * _COMMON_TYPES + [
    Type("smallint", _integer),
    Type("small", _integer),
    Type("numeric", lambda n: [f"{n}.5", f"{n}.50"]),
    Type("float8", lambda n: [n / 4 - 5]),
    Type("date", lambda n: [_day(n)]),
    Type("timestamptz", lambda n: [f"{_day(n)} 12:00:00+00"]),
    Type("uuid", lambda n: [f"{n:08}-0000-4000-8000-000000000000"]),
    Type("inet", lambda n: [f"10.0.0.{n}"]),
    Type("label", lambda n: [f"l{999 - n}"]),
    Type("some_label", lambda n: [f"l{999 - n}"], image="{}::label"),
    Type("int[]", lambda n: [f"{{{n},NULL}}"]),
    Type("pair", lambda n: [f"({n},)"]),
    Type("char(6)", _words, collatable=True),
    Type("varchar(9)", _words, _TEXT_CLASSES, collatable=True),
    Type("word", _words, _TEXT_CLASSES, collatable=True),
    Type("citext", _words, (("text_ops", "{}::text"),), needs="citext")]


@dataclass
class KeyColumn:
    name: str
    type: Type
    image: str
    own_collation: str = ""  # the column's clause; the others are the index's
    collation: str = ""
    operator_class: str = ""

    @property
    def indexed(self) -> str:
        return f"{self.name} {self.collation} {self.operator_class}"

    def compared(self, value: str) -> str:
        """What the key's index compares of a value."""
        image = self.image.format(f"({value}::{self.type.name})")
        return f"({image} {self.collation or self.own_collation})"


@dataclass(frozen=True)
class Feature:
    """Statements about `{s}.t`, whose columns include k0 (of the key) and v."""

    ddl: str
    reset: str = ""  # a column that it adds, which a replacement gives its default
    unstable: str = ""  # a column that it adds, whose values differ from run to run
    shows: str = ""  # what does not differ of that column
    needs: tuple[str, ...] = ()  # abilities, or facts about the table


def _column(name: str, definition: str, *needs: str) -> Feature:
    return Feature(f"ALTER TABLE {{s}}.t ADD {name} {definition}", reset=name, needs=needs)


def _trigger(name: str, events: str, call: str) -> str:
    return f"CREATE TRIGGER {name} {events} ON {{s}}.t FOR EACH ROW EXECUTE FUNCTION {call}"


def _drawn(name: str, ddl: str, *needs: str, resets: bool = False) -> Feature:
    """A failed attempt uses up numbers of a sequence, so only their order is compared."""
    return Feature(ddl, name if resets else "", name, f"rank() OVER (ORDER BY {name})", needs)


_FEATURES = [
    _column("fixed", "int DEFAULT 5; ALTER TABLE {s}.t ALTER fixed SET DEFAULT 6"),
    _column("late", "text NOT NULL DEFAULT 'late'; CREATE INDEX ON {s}.t (late)"),
    _column("who", "text DEFAULT current_user"),
    _column("bare", "int"),
    _column("by_domain", "seven"),
    _column("list", "int[] DEFAULT array_append('{1}', 0 * pg_backend_pid()) "
                    "CHECK (cardinality(list || 2) = 3)"),
    _drawn("counted", "ALTER TABLE {s}.t ADD counted serial"),
    _drawn("identified", "ALTER TABLE {s}.t ADD identified int GENERATED ALWAYS AS IDENTITY",
           "unpartitioned"),
    _drawn("drawn", "CREATE SEQUENCE {s}.draws; "
           "ALTER TABLE {s}.t ADD drawn bigint DEFAULT -nextval('{s}.draws')", resets=True),
    Feature("ALTER TABLE {s}.t ADD size int GENERATED ALWAYS AS (length(v)) STORED; "
            "CREATE INDEX ON {s}.t (size)"),
    Feature("ALTER TABLE {s}.t ADD twice text GENERATED ALWAYS AS (v || size_of(v)) STORED"),
    Feature("ALTER TABLE {s}.t ADD head text GENERATED ALWAYS AS (left(v, 2)) VIRTUAL "
            "CHECK (head <> 'ba')", needs=("pg18",)),
    Feature("ALTER TABLE {s}.t ADD CHECK (v <> 'bad')"),
    Feature("ALTER TABLE {s}.t ADD CHECK (size_of(v) <> 3 AND tableoid <> 0)"),
    Feature("ALTER TABLE {s}.t ALTER v SET NOT NULL", needs=("keeps no values",)),
    Feature("ALTER TABLE {s}.t ALTER v SET STORAGE EXTERNAL"),
    Feature("ALTER TABLE {s}.t REPLICA IDENTITY FULL"),
    Feature("CREATE INDEX ON {s}.t (v DESC NULLS LAST) INCLUDE (version)"),
    Feature("CREATE INDEX ON {s}.t (size_of(v), w) WHERE version > 2"),
    Feature("CREATE INDEX ON {s}.t USING hash (v)"),
    Feature("CREATE INDEX ON {s}.t USING brin (version)"),
    Feature("CREATE INDEX ON {s}.t USING gin ((ARRAY[version]))"),
    Feature("CREATE UNIQUE INDEX ON {s}.t (md5(v))", needs=("unpartitioned",)),
    Feature("CREATE UNIQUE INDEX ON {s}.t (md5(v)) NULLS NOT DISTINCT",
            needs=("unpartitioned", "pg15")),
    Feature("CREATE UNIQUE INDEX ON {s}.t (k0 COLLATE caseless)",
            needs=("unpartitioned", "collatable", "icu", "primary key")),
    Feature("ALTER TABLE {s}.t ADD EXCLUDE USING hash (v WITH =)", needs=("unpartitioned",)),
    Feature("ALTER TABLE {s}.t ADD UNIQUE (w, version) DEFERRABLE",
            needs=("unpartitioned", "origin", "empty")),
    Feature("CREATE TABLE {s}.versions AS SELECT generate_series(0, 9)::bigint AS n; "
            "ALTER TABLE {s}.versions ADD PRIMARY KEY (n); "
            "ALTER TABLE {s}.t ADD FOREIGN KEY (version) REFERENCES {s}.versions"),
    Feature("CREATE PUBLICATION {s} FOR TABLE {s}.t", needs=("primary key",))]

_C_TRIGGERS = [
    Feature(_trigger("quiet", "BEFORE UPDATE", "suppress_redundant_updates_trigger()")),
    Feature("ALTER TABLE {s}.t ADD words tsvector; " + _trigger(
        "words", "BEFORE INSERT OR UPDATE",
        "tsvector_update_trigger(words, 'pg_catalog.simple', v)"), "words", needs=("short",)),
    Feature("ALTER TABLE {s}.t ADD changed timestamp; "
            + _trigger("changed", "BEFORE UPDATE", "moddatetime(changed)"),
            "changed", "changed", "changed IS NULL", ("moddatetime",)),
    Feature("ALTER TABLE {s}.t ADD author text; "
            + _trigger("author", "BEFORE INSERT OR UPDATE", "insert_username(author)"),
            "author", needs=("insert_username",)),
    _drawn("auto", "ALTER TABLE {s}.t ADD auto int; CREATE SEQUENCE {s}.autos; "
           + _trigger("auto", "BEFORE INSERT OR UPDATE", "autoinc(auto, '{s}.autos')"),
           "autoinc", resets=True),
    Feature(_trigger("notice", "AFTER INSERT OR UPDATE OR DELETE",
                     "triggered_change_notification()"), needs=("tcn", "primary key")),
    # It fires last, or another trigger could keep a row whose large object it has unlinked.
    Feature("ALTER TABLE {s}.t ADD blob lo DEFAULT lo_create(0); "
            + _trigger("zz_blob", "BEFORE UPDATE OR DELETE", "lo_manage(blob)"),
            "blob", "blob", "blob IN (SELECT oid FROM pg_largeobject_metadata)", ("lo",))]

# What a trigger does after it has written to the log, and the times at which it may.
_ACTIONS = [
    ("NULL", "BEFORE AFTER"),
    ("NULL", "AFTER"),
    ("IF TG_OP <> 'DELETE' THEN NEW.v = left(NEW.v, 9) || '+' || TG_OP; END IF", "BEFORE"),
    ("IF coalesce(NEW.version, OLD.version) = 1 THEN RETURN NULL; END IF", "BEFORE"),
    ("IF TG_OP = 'UPDATE' AND NEW.version < 5 THEN RETURN OLD; END IF", "BEFORE"),
    ("IF NEW.version = 7 AND TG_OP = 'UPDATE' THEN RAISE check_violation; END IF", "BEFORE AFTER"),
    ("BEGIN PERFORM 1 / (NEW.version % 2); EXCEPTION WHEN division_by_zero THEN END",
     "BEFORE AFTER"),
    ("IF NEW.version = 2 THEN DELETE FROM {s}.t WHERE {another}; END IF", "AFTER"),
    ("IF NEW.version = 4 THEN UPDATE {s}.t SET version = 5 WHERE {another}; END IF", "AFTER")]
_FUNCTION_OPTIONS = ["", "", "SET search_path = pg_catalog", "SET work_mem = '5MB'",
                     "SECURITY DEFINER", "SECURITY DEFINER SET search_path = ''"]
_ORDERS = ["", "", "DESC", "DESC", "DESC NULLS LAST", "NULLS FIRST"]


class Table:
    """`shape` has its definition, and `properties` are those of a sync into it."""

    def __init__(self, random: Random, abilities: set[str]) -> None:
        self.random = random
        self._facts = set(abilities)
        self._types = [each for each in _TYPES if not each.needs or each.needs in abilities]
        self.format = "none" if self._chance(0.15) else "dts"
        self.keyed = self.format == "dts" or self._chance(0.4)
        self.upsert_mode = random.choice(UPSERT_MODES)
        self._has_primary_key = self.keyed and self._chance(0.4)
        self.key = [self._key_column(f"k{n}") for n in range(random.choice([1, 1, 1, 2, 3]))]
        self._payload = random.choice(self._types)
        self.policy = self._policy()
        # PostgreSQL's foreign keys cannot compare the values of these two domains.
        self._is_referenced = self._has_primary_key and self._chance(0.2) and not any(
            part.type.name in ("some_label", "word") for part in self.key)
        self._note_facts()

        self._columns = [f"{part.name} {part.type.name} {part.own_collation} NOT NULL"
                         for part in self.key]
        self._columns += ["v text", f"w {self._payload.name}", "version bigint", "_deleted boolean"]
        self._ddl: list[str] = []
        self._observed = ["SELECT (row_number() OVER (ORDER BY n), entry)::text FROM {s}.log"]
        self._create()
        self._load()
        self.shape = self._furnish()

    @property
    def properties(self) -> dict[str, object]:
        return {"sync_mode": self.format, "upsert_mode": self.upsert_mode if self.keyed else None,
                **vars(self.policy)}

    def changes(self, count: int) -> Iterator[Change]:
        """A sweep over neighbouring keys, as a bulk change gives, and then some at random."""
        start = self.random.randrange(KEYS // 3)
        kind = self.random.choice(["insert", "delete", "update"])
        sweep = [(kind, n) for n in range(start, start + count // 2)]
        kinds = self.random.choices(["insert", "delete", "update", "move"], [4, 2, 4, 1],
                                    k=count - len(sweep))
        for kind, n in sweep + [(kind, self._any_key()) for kind in kinds]:
            old, new = self._row(n), self._row(n)
            if kind == "insert" or self.format == "none":
                yield insert(*new)
            elif kind == "delete":
                yield delete(*old)
            elif kind == "move" and not self._is_referenced:
                yield update(*old, to=self._row(self._any_key(), "moved"))
            else:
                yield update(*old, to=(*old[:len(self.key)], *new[len(self.key):]))

    def _chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def _any_key(self) -> int:
        return self.random.randrange(8 if self._chance(0.5) else KEYS)

    def _value(self, kind: Type, n: int) -> str:
        spellings = kind.spellings(n)
        return str(self.random.choice(spellings) if self._chance(0.4) else spellings[0])

    def _row(self, n: int, text: str | None = None) -> Values:
        random = self.random
        large = random.randbytes(1200).hex() if "short" not in self._facts else "large"
        usual = f"v{random.randrange(100, 400)}"
        text = text or random.choices([usual, None, "bad", large], [88, 6, 3, 3])[0]
        return (self._value(self.key[0].type, n),
                *(self._value(part.type, random.choice([1, 1, 1, 2])) for part in self.key[1:]),
                text,
                random.choice([None, *[self._value(self._payload, random.randrange(KEYS))] * 5]),
                random.choice([None, *range(8)]))

    def _key_column(self, name: str) -> KeyColumn:
        kind = self.random.choice(self._types)
        part = KeyColumn(name, kind, kind.image)
        collations = ["", "", 'COLLATE "C"', 'COLLATE "POSIX"']
        if "icu" in self._facts:
            collations += ['COLLATE "und-x-icu"', "COLLATE caseless", "COLLATE caseless"]
        if part.type.collatable:
            part.own_collation = self.random.choice(collations)
        if self._has_primary_key:
            return part
        if part.type.collatable:
            part.collation = self.random.choice([*collations, 'COLLATE "default"'])
        if part.type.classes and self._chance(0.5):
            name, image = self.random.choice(part.type.classes)
            if "pattern" not in name or "caseless" not in (part.collation or part.own_collation):
                part.operator_class, part.image = name, image
        return part

    def _policy(self) -> Policy:
        has_changes = self.format == "dts"
        names = ",".join(part.name for part in self.key)
        return Policy(
            on_delete=self.random.choice(["delete"] * 5 + ["mark", "mark", "ignore"])
            if has_changes else "delete",
            version_column="version" if self.keyed and self._chance(0.25) else None,
            keep_on_null="v" if has_changes and self._chance(0.15) else None,
            apply_as="replica" if self._chance(0.1) else None,
            key=names if self.keyed and not self._has_primary_key else None)

    def _note_facts(self) -> None:
        facts = {"unpartitioned": self._chance(0.65), "empty": self._chance(0.1),
                 "short": self._chance(0.5), "primary key": self._has_primary_key,
                 "collatable": self.key[0].type.collatable, "origin": not self.policy.apply_as,
                 "keeps no values": not self.policy.keep_on_null}
        self._facts |= {name for name, holds in facts.items() if holds}

    def _create_table(self, name: str, tail: str = "") -> None:
        """Each has its columns in an order of its own, perhaps with a dropped one."""
        columns = self._columns + ["gone int"]
        self.random.shuffle(columns)
        self._ddl += [f"CREATE TABLE {name} ({', '.join(columns)}) {tail}",
                      f"ALTER TABLE {name} DROP gone"]

    def _create(self) -> None:
        self._included = self.random.choice(["", "", "INCLUDE (version)", "INCLUDE (w, version)"])
        self._nulls = "NULLS NOT DISTINCT" if "pg15" in self._facts and self._chance(0.2) else ""
        self._indexed = self.key if self._chance(0.7) else self.key[::-1]
        if "unpartitioned" in self._facts:
            self._create_table("{s}.t", f"WITH (fillfactor = {self.random.choice([30, 100])})")
        else:
            clause, bounds = self._partitioning(self.key[0])
            self._create_table("{s}.t", clause)
            self._add_partitions("{s}.t", bounds, may_divide=True)
        if self._has_primary_key:
            names = ", ".join(part.name for part in self._indexed)
            self._ddl.append(f"ALTER TABLE {{s}}.t ADD PRIMARY KEY ({names}) {self._included}")
        elif self.keyed:
            self._add_key_index("{s}.t")

    def _add_key_index(self, table: str) -> None:
        parts = ", ".join(f"{part.indexed} {self.random.choice(_ORDERS)}" for part in self._indexed)
        self._ddl.append(f"CREATE UNIQUE INDEX ON {table} ({parts}) {self._included} {self._nulls}")

    def _partitioning(self, part: KeyColumn) -> tuple[str, list[str]]:
        def value(n: int) -> str:
            return f"'{part.type.spellings(n)[0]}'"
        method = self.random.choice(["LIST"] if part.operator_class else ["LIST", "RANGE", "HASH"])
        bounds = {
            "LIST": [f"FOR VALUES IN ({value(1)}, {value(3)}, {value(40)})",
                     f"FOR VALUES IN ({value(2)})", "DEFAULT"],
            "RANGE": [f"FOR VALUES FROM (MINVALUE) TO ({value(4)})",
                      f"FOR VALUES FROM ({value(4)}) TO ({value(50)})", "DEFAULT"],
            "HASH": [f"FOR VALUES WITH (MODULUS 2, REMAINDER {n})" for n in range(2)]}
        return f"PARTITION BY {method} ({part.indexed})", bounds[method]

    def _add_partitions(self, parent: str, all_bounds: list[str], may_divide: bool) -> None:
        for number, bounds in enumerate(all_bounds):
            name = f"{parent}_{number}"
            clause, inner = (self._partitioning(self.random.choice(self.key))
                             if may_divide and self._chance(0.2) else ("", []))
            if self._chance(0.5):
                self._ddl.append(f"CREATE TABLE {name} PARTITION OF {parent} {bounds} {clause}")
            else:
                self._create_table(name, clause)
                self._ddl.append(f"ALTER TABLE {parent} ATTACH PARTITION {name} {bounds}")
            self._add_partitions(name, inner, may_divide=False)
            # The parent's index adopts this one, whatever its order.
            if self.policy.key and not inner and self._chance(0.4):
                self._add_key_index(name)

    def _load(self) -> None:
        """The first rows are older than the columns that features add."""
        names = [part.name for part in self.key]
        if "empty" not in self._facts:
            rows = [self._row(n, f"old{n}") for n in range(KEYS) if n < 8 or n % 30 > 14]
            values = ", ".join(
                "(" + ", ".join("NULL" if each is None else repr(str(each)) for each in row) + ")"
                for row in rows)
            self._ddl.append(f"INSERT INTO {{s}}.t ({', '.join(names)}, v, w, version) "
                             f"VALUES {values}")
        if self._is_referenced:
            action = self.random.choice(["CASCADE", "SET NULL"])
            self._ddl.append(
                f"CREATE TABLE {{s}}.child AS SELECT {', '.join(names)} FROM {{s}}.t; "
                f"ALTER TABLE {{s}}.child ADD FOREIGN KEY ({', '.join(names)}) "
                f"REFERENCES {{s}}.t ({', '.join(names)}) ON DELETE {action} ON UPDATE CASCADE")
            self._observed.append("SELECT child::text FROM {s}.child")

    def _some(self, features: list[Feature], count: int) -> list[Feature]:
        return self.random.sample([each for each in features if self._facts >= set(each.needs)],
                                  count)

    def _furnish(self) -> Shape:
        features = self._some(_FEATURES, self.random.choice([0, 0, 1, 2, 3, 5]))
        has_triggers = self._chance(0.55)
        if has_triggers:
            features += self._some(_C_TRIGGERS, self.random.choice([0, 0, 1]))
        self._ddl += [each.ddl for each in features]
        self._ddl.append("CREATE TABLE {s}.log (n serial, entry text)")
        unstable = f"'{{{','.join(each.unstable for each in features if each.unstable)}}}'::text[]"
        for number in range(self.random.randint(1, 3) if has_triggers else 0):
            self._add_trigger(f"{self.random.choice('az')}{number}", unstable)

        shown = ["(SELECT relname FROM pg_class WHERE oid = t.tableoid)",
                 f"to_jsonb(t) - {unstable}", *(each.shows for each in features if each.shows)]
        names = [part.name for part in self.key]
        reset = [each.reset for each in features if each.reset]
        return Shape(
            ";\n".join(self._ddl),
            [(name, "STRING") for name in (*names, "v", "w")] + [("version", "BIGINT")],
            lambda random: self._row(self._any_key()),
            key_types=[part.type.name for part in self.key if self.keyed],
            defaulted=reset if self.policy.on_delete == "mark" else [*reset, "_deleted"],
            observe=[f"SELECT ROW({', '.join(shown)})::text FROM {{s}}.t", *self._observed])

    def _add_trigger(self, name: str, unstable: str) -> None:
        random = self.random
        # In a partition, ON CONFLICT makes NULLs of the columns that were added after the OLD row.
        action, times = random.choice([each for each in _ACTIONS if "RETURN OLD" not in each[0]
                                       or "unpartitioned" in self._facts])
        # One row, since a statement would come to several in the order in which they are stored.
        action = action.replace("{another}", f"""(tableoid, ctid) = (
            SELECT tableoid, ctid FROM {{s}}.t WHERE version IN (3, 4)
            ORDER BY to_jsonb(t) - {unstable} LIMIT 1)""")
        time = random.choice(times.split())
        on_update = random.choice(["UPDATE"] * 4 + ["UPDATE OF v", "UPDATE OF _deleted"])
        events = random.sample(["INSERT", on_update, "DELETE"], random.choice([1, 2, 3, 3]))
        conditions = ["", "", "WHEN (pg_trigger_depth() = 0)"]
        if "DELETE" not in events:
            conditions.append("WHEN (size_of(NEW.v) > 3)")
        if "INSERT" not in events:
            conditions.append("WHEN (OLD.version IS DISTINCT FROM 6)")
        is_constraint = time == "AFTER" and self._chance(0.2)
        self._ddl.append(f"""
            CREATE FUNCTION {{s}}.{name}() RETURNS trigger LANGUAGE plpgsql
                {random.choice(_FUNCTION_OPTIONS)} AS $$
            BEGIN
                INSERT INTO {{s}}.log (entry) VALUES (concat_ws(' ', TG_NAME, TG_OP, TG_TABLE_NAME,
                    current_user, current_setting('work_mem'), (SELECT count(*) FROM {{s}}.t),
                    to_jsonb(OLD) - {unstable}, to_jsonb(NEW) - {unstable}));
                {action};
                IF TG_OP = 'DELETE' THEN RETURN OLD; END IF;
                RETURN NEW;
            END $$;
            ALTER FUNCTION {{s}}.{name} OWNER TO definer;
            CREATE {'CONSTRAINT' * is_constraint} TRIGGER {name} {time} {' OR '.join(events)}
                ON {{s}}.t {'INITIALLY DEFERRED' * is_constraint} FOR EACH ROW
                {random.choice(conditions)} EXECUTE FUNCTION {{s}}.{name}()""")
        if self._chance(0.25):
            state = random.choice(["ENABLE ALWAYS", "ENABLE ALWAYS", "ENABLE REPLICA", "DISABLE"])
            self._ddl.append(f"ALTER TABLE {{s}}.t {state} TRIGGER {name}")


Statement = tuple[str, Values]


class Judge(Model):
    """The policies are conditions of its statements, so that triggers see what they must."""

    def __init__(self, db: Session, schema: str, table: Table) -> None:
        super().__init__(db, schema, table.shape, table.upsert_mode)
        self.parts, self.policy = table.key, table.policy
        self.has_key = " AND ".join(f"{part.compared(part.name)} = {part.compared('%s')}"
                                    for part in self.parts)
        self.marks = self.policy.on_delete == "mark"

    def can_judge(self, change: Change) -> bool:
        """No statement stands for an update that keeps a value of a missing row. A stale update
        that breaks a constraint changes nothing, but may or may not count as a bad record."""
        old, new = images(change)
        if not (old and new):
            return True
        given = self._given(new, is_update=True)
        if "v" not in given:
            return self._exists(new)
        return given["v"] not in (None, "bad") or not self.db.rows(
            f"SELECT FROM {self.table} WHERE {self.has_key} "
            f"AND NOT {self._is_not_stale(given['version'])}", *self._key(new))

    def _statements(self, change: Change) -> list[Statement]:
        role = "replica" if self.policy.apply_as else "origin"
        statements: list[Statement] = [
            (f"SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL session_replication_role = {role}", ())]
        old, new = images(change)
        if old and new and self._have_one_key(old, new):
            return statements + [self._update(new, new) if self._exists(new)
                                 else self._write(new, overwrite=True)]
        if old:
            statements += self._remove(old, new[-1] if new and new[-1] is not None else old[-1])
        if new:
            statements.append(self._write(new, is_update=bool(old)))
        return statements

    def _have_one_key(self, old: Values, new: Values) -> bool:
        key = ", ".join(part.compared("%s") for part in self.parts)
        return bool(self.db.value(f"SELECT ({key}) = ({key})", *self._key(old), *self._key(new)))

    def _given(self, row: Values, is_update: bool) -> dict[str, Value]:
        given = dict(zip(self.filled, row))
        if self.policy.keep_on_null and is_update and given["v"] is None:
            del given["v"]
        return {**given, "_deleted": False} if self.marks else given

    def _is_not_stale(self, version: object) -> str:
        if not self.policy.version_column or version is None:
            return "true"
        return f"({version} < t.version) IS NOT TRUE"

    def _remove(self, row: Values, version: object) -> list[Statement]:
        if self.policy.on_delete == "ignore":
            return []
        stores = f", version = {version}" * bool(self.policy.version_column and version is not None)
        command = (f"UPDATE {self.table} SET _deleted = true{stores}" if self.marks
                   else f"DELETE FROM {self.table}")
        return [(f"{command} WHERE {self.has_key} AND {self._is_not_stale(version)}",
                 self._key(row))]

    def _update(self, old: Values, new: Values) -> Statement:
        given = self._given(new, is_update=True)
        assignments = [f"{name} = %s" for name in given]
        assignments += [f"{name} = DEFAULT" for name in self.reset]
        return (f"UPDATE {self.table} SET {', '.join(assignments)} WHERE {self.has_key} "
                f"AND {self._is_not_stale(new[-1])}", (*given.values(), *self._key(old)))

    def _write(self, row: Values, overwrite: bool = False, is_update: bool = False) -> Statement:
        given = self._given(row, is_update or overwrite)
        text = (f"INSERT INTO {self.table} ({', '.join(given)}) "
                f"VALUES ({', '.join('%s' for _ in given)})")
        ignores = self.upsert_mode == "insert_or_ignore" and not overwrite
        assignments = ", ".join(f"{name} = excluded.{name}" for name in (*given, *self.reset))
        action = ("NOTHING" if ignores and not self.marks else
                  f"UPDATE SET {assignments} WHERE {self._is_not_stale(row[-1])}"
                  + " AND t._deleted" * ignores)
        if self.key:
            text += f" ON CONFLICT ({self._arbiter()}) DO {action}"
        return text, tuple(given.values())

    def _arbiter(self) -> str:
        """Without a collation, every unique index on these columns would be an arbiter."""
        def collation(part: KeyColumn) -> str:
            own = 'COLLATE "C"' if part.type.name == "word" else 'COLLATE "default"'
            return part.collation or part.own_collation or own * part.type.collatable
        return ", ".join(f"{part.name} {collation(part)}" for part in self.parts)
