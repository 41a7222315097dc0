"""A database that gains tables and columns, and its mirror."""

from random import Random
from typing import Any

from harness.emulator import Emulator
from harness.session import Session
from harness.stream import Change, Stream, Table, delete, insert, update

KEYS = 8
COLUMNS = 6  # that a table ends with
BUSY_TABLES = 4


class GrowingDatabase:
    """Every other table has no key, so that a change that is applied twice shows."""

    def __init__(self, db: Session, emulator: Emulator, random: Random) -> None:
        self.db, self.random = db, random
        self.log = Stream(db, emulator, None, format="canal", name="binlog")
        self.sync = self.log.mirror(batch_size=7, on_error="dead_letter")
        self.tables: list[Table] = []
        self.rows: list[dict[int, dict[str, Any]]] = []
        self.change_count = 0

    def publish(self, count: int, new_tables: int = 0) -> None:
        changes = [self._change(grow=each < new_tables) for each in range(count)]
        self.log.publish(*changes, rows_per_message=3)
        self.change_count += count

    def check_no_table_is_half_made(self) -> None:
        odd = self.db.column("""
            SELECT relname FROM pg_class c LEFT JOIN shop.mirror m ON m.target = c.oid
            WHERE relnamespace = 'shop'::regnamespace AND relkind = 'r' AND relname <> 'mirror'
              AND NOT (COALESCE(changes, 0) > 0 AND (relhasindex OR relreplident = 'f'))""")
        assert not odd, f"these tables are half made: {odd}"

    def check(self) -> None:
        self.sync.call()
        assert self.sync.dead_letters() == [] and self.sync.status("warning") is None
        assert self.db.row("SELECT count(*), sum(changes) FROM shop.mirror") == (
            len(self.tables), self.change_count)
        for table, rows in zip(self.tables, self.rows):
            assert self.db.rows(f"TABLE shop.{table.name} ORDER BY id") == [
                tuple(map(rows[key].get, table.columns)) for key in sorted(rows)], table.name

    def _change(self, grow: bool) -> Change:
        if grow or not self.tables:
            number = len(self.tables)
            self.tables.append(Table("db", f"t{number}", {"id": "BIGINT"}, ("id",) * (number % 2)))
            self.rows.append({})
        else:
            number = self.random.choice(range(len(self.tables))[-BUSY_TABLES:])
        table, rows, key = self.tables[number], self.rows[number], self.random.randrange(KEYS)
        old = {name: rows[key].get(name) for name in table.columns} if key in rows else None
        if old and self.random.random() < 0.3:
            del rows[key]
            return delete(old, table=table)

        if not old and len(table.columns) < COLUMNS and self.random.random() < 0.3:
            table = self.tables[number] = Table(
                "db", table.name, {**table.columns, f"c{len(table.columns)}": "BIGINT"}, table.key)
        rows[key] = {**{name: self.random.randrange(100) for name in table.columns}, "id": key}
        return update(old, to=rows[key], table=table) if old else insert(rows[key], table=table)
