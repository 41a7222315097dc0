"""A random workload on the tables of library.sql, captured into one DTS topic for each table."""

from itertools import groupby
from pathlib import Path
from random import Random

from .emulator import Emulator
from .formats import DTS_EXTRAS
from .hub import PROJECT
from .session import Session

DDL = Path(__file__).with_name("library.sql").read_text()
KEYS = 10

# A BEFORE trigger sees cascaded changes in the order in which they are made.
CAPTURE = """
    CREATE SCHEMA capture;
    CREATE TABLE capture.log (n serial, name text, operation text, old json, new json);
    CREATE FUNCTION capture.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        INSERT INTO capture.log (name, operation, old, new)
        VALUES (TG_ARGV[0], left(TG_OP, 1), to_json(OLD), to_json(NEW));
        RETURN COALESCE(NEW, OLD);
    END $$;
    CREATE PROCEDURE capture.try(statements text[]) LANGUAGE plpgsql AS $$
    DECLARE
        statement text;
    BEGIN
        FOREACH statement IN ARRAY statements LOOP
            BEGIN
                EXECUTE statement;
            EXCEPTION WHEN integrity_constraint_violation THEN
            END;
        END LOOP;
    END $$"""


class Library:
    """The original tables are in the schema `library` of `upstream`."""

    def __init__(self, upstream: Session, emulator: Emulator, random: Random) -> None:
        self.upstream, self.emulator, self.random = upstream, emulator, random
        self.published = 0
        _create_tables(upstream, "library")
        self.columns: dict[str, list[str]] = {row[0]: row[1] for row in upstream.rows("""
            SELECT relname::text, array_agg(attname::text ORDER BY attnum)
            FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
            WHERE relnamespace = 'library'::regnamespace AND relkind IN ('r', 'p')
              AND NOT relispartition GROUP BY 1 ORDER BY 1""")}
        upstream.sql(CAPTURE)
        for name, columns in self.columns.items():
            # Each partition's own trigger would see a moved row a second time.
            when = "AFTER" if name == "payment" else "BEFORE"
            upstream.sql(f"CREATE TRIGGER capture {when} INSERT OR UPDATE OR DELETE "
                         f"ON library.{name} FOR EACH ROW EXECUTE FUNCTION capture.note('{name}')")
            emulator.create_topic(PROJECT, name, [
                *((flag, "STRING") for flag in DTS_EXTRAS[:3]),
                *((column, "STRING" if column == "v" else "INTEGER") for column in columns)])

    def start_copy(self, db: Session, batch_size: int) -> None:
        """From an imported schema and empty tables, it takes one call."""
        _create_tables(db, "copy")
        db.sql(f"CREATE SCHEMA topics; IMPORT FOREIGN SCHEMA {PROJECT} "
               f"LIMIT TO ({', '.join(self.columns)}) FROM SERVER hub INTO topics")
        db.sql("CALL datahub.sync_schema('topics', 'copy', 'dts', start => true, properties => %s)",
               f'{{"apply_as": "replica", "batch_size": {batch_size}}}')

    def work(self, statements: int) -> None:
        self.upstream.sql("CALL capture.try(%s)", [self._statement() for _ in range(statements)])
        log = self.upstream.rows("WITH taken AS (DELETE FROM capture.log RETURNING *) "
                                 "SELECT name, operation, old, new FROM taken ORDER BY name, n")
        for name, changes in groupby(log, lambda change: change[0]):
            records = [[operation, before, after, *row.values()]
                       for _, operation, old, new in changes
                       for before, after, row in (("Y", "N", old), ("N", "Y", new)) if row]
            self.emulator.publish(PROJECT, name, records)
            self.published += len(records)

    def check_copy(self, db: Session) -> None:
        """Waits for the syncs, and then compares every table and validates every foreign key."""
        db.wait_for("SELECT sum(records) FROM datahub.sync_status "
                    "WHERE target::text LIKE 'copy.%'", self.published, timeout=180)
        for name in self.columns:
            query = f"SELECT t::text FROM {{}}.{name} t ORDER BY 1"
            original = self.upstream.column(query.format("library"))
            assert db.column(query.format("copy")) == original, name
        db.sql("BEGIN")
        for statement in db.column("""
                SELECT format('ALTER TABLE %%s ADD %%s', conrelid::regclass,
                              pg_get_constraintdef(oid))
                FROM pg_constraint
                WHERE connamespace = %s::regnamespace AND contype = 'f'""",
                                   "copy"):
            db.sql(statement)
        db.sql("ROLLBACK")

    def _statement(self) -> str:
        name, columns = self.random.choice(list(self.columns.items()))
        table = f"library.{name}"
        one_row = (f"(tableoid, ctid) = (SELECT tableoid, ctid FROM {table} t "
                   f"ORDER BY md5(t::text || {self.random.random()}) LIMIT 1)")
        column = self.random.choice(columns)
        return self.random.choices([
            f"INSERT INTO {table} VALUES ({', '.join(map(self._value, columns))})",
            f"UPDATE {table} SET {column} = {self._value(column)} WHERE {one_row}",
            f"DELETE FROM {table} WHERE {one_row}"], [6, 5, 1])[0]

    def _value(self, column: str) -> str:
        if self.random.random() < 0.15:
            return "NULL"
        if column == "v":
            return f"'v{self.random.randrange(3)}'"
        return str(self.random.randrange(KEYS))


def _create_tables(db: Session, schema: str) -> None:
    db.sql(f"CREATE SCHEMA {schema}; SET LOCAL search_path = {schema}; {DDL}")
