"""A DTS change stream: as a topic, as a local table for PL/pgSQL, and the rows that must result."""

import io
import random
from dataclasses import dataclass

from harness.session import Session

from .rig import SHARDS, Digest, Rig
from .shapes import Shape

DTS_FIELDS = {"record_id": "position", "operation_flag": "operation", "instance_id": "'dts1'",
              "db_name": "'tpch'", "table_name": "'lineitem'", "utc_timestamp": "'1767225600'",
              "before_flag": "before", "after_flag": "after"}


@dataclass(frozen=True)
class Workload:
    rows: int  # in the table at the start
    records: int  # an update is two
    hot_keys: int = 0
    hot_share: float = 0
    operations: str = "UUUUUUIIID"
    shards: int = SHARDS


def _script(work: Workload) -> tuple[list[str], dict[int, int]]:
    """Records as lines for COPY, and the version in which each row ends.

    The table starts with the even row numbers, so that new keys fall between the old ones.
    """
    chance = random.Random(5)
    live = list(range(0, 2 * work.rows, 2))
    versions = dict.fromkeys(live, 0)
    free = list(range(1, 2 * work.rows, 2))
    chance.shuffle(live)
    chance.shuffle(free)
    hot = [live.pop() for _ in range(work.hot_keys)]
    lines: list[str] = []

    def emit(operation: str, before: str, after: str, row: int) -> None:
        version = versions.get(row, 0)
        lines.append(f"{len(lines)}\t{operation}\t{before}\t{after}\t{row}\t{version}\n")

    def pick(operation: str) -> int:
        if chance.random() < work.hot_share:
            return chance.choice(hot)
        if operation == "I":
            live.append(free.pop())
        else:
            place = chance.randrange(len(live))
            live[place], live[-1] = live[-1], live[place]
        return live.pop() if operation == "D" else live[-1]

    while len(lines) < work.records:
        operation = chance.choice(work.operations)
        row = pick(operation)
        if operation != "I":
            emit(operation, "Y", "N", row)
        if operation == "D":
            versions.pop(row, None)
        else:
            versions[row] = len(lines) + 1
            emit(operation, "N", "Y", row)
    return lines, versions


def _copy_in(session: Session, table: str, lines: list[str]) -> None:
    with session.connection.cursor() as cursor:
        cursor.copy_expert(f"COPY {table} FROM STDIN", io.StringIO("".join(lines)))


def define_loop(session: Session, name: str, body: str, records_per_commit: int) -> None:
    """The procedure runs `body` for each row `r` of the table `changes`."""
    session.sql(f"""
        CREATE OR REPLACE PROCEDURE {name}() LANGUAGE plpgsql AS $$
        DECLARE
            r changes;
        BEGIN
            FOR low IN 0 .. (SELECT max(position) FROM changes) BY {records_per_commit} LOOP
                FOR r IN SELECT * FROM changes WHERE position >= low
                         AND position < low + {records_per_commit} ORDER BY position LOOP
                    {body}
                END LOOP;
                COMMIT;
            END LOOP;
        END $$""")


def same_key(shape: Shape) -> str:
    return " AND ".join(f"{name} = r.{name}" for name in shape.key)


def delete(shape: Shape) -> str:
    return f"DELETE FROM target WHERE {same_key(shape)}"


def upsert(shape: Shape) -> str:
    values = ", ".join(f"r.{name}" for name in shape.names)
    return f"INSERT INTO target VALUES ({values}) {shape.upsert}"


def each_change(on_delete: str, on_write: str) -> str:
    """A loop's body that skips before images."""
    return f"IF r.operation = 'D' THEN {on_delete}; ELSIF r.after = 'Y' THEN {on_write}; END IF;"


def publish_stream(rig: Rig, shape: Shape, work: Workload) -> Digest:
    """Makes the tables `base` and `changes` and the topic `source`. Gives what must result."""
    lines, versions = _script(work)
    rig.db.sql("""CREATE UNLOGGED TABLE script (position integer, operation text, before text,
                                                after text, n bigint, v integer);
                  CREATE UNLOGGED TABLE outcome (n bigint, v integer)""")
    _copy_in(rig.db, "script", lines)
    _copy_in(rig.db, "outcome", [f"{row}\t{version}\n" for row, version in versions.items()])
    rig.db.sql(f"""
        CREATE TABLE base AS SELECT {shape.values}
            FROM generate_series(0, {2 * work.rows - 1}::bigint, 2) AS n, (SELECT 0 AS v) AS first;
        CREATE TABLE changes AS SELECT position, operation, before, after, {shape.values}
            FROM script ORDER BY position;
        CREATE INDEX ON changes (position)""")
    rig.db.sql("VACUUM (FREEZE, ANALYZE) base, changes")

    fields = [(f"new_dts_sync_dts_{name}", "STRING") for name in DTS_FIELDS] + shape.fields
    values = ", ".join([*DTS_FIELDS.values(), *shape.names])
    rig.publish("source", fields, f"SELECT {values} FROM changes ORDER BY position",
                key=shape.key[0], shards=work.shards)
    rig.db.sql("SELECT count(*) FROM source")  # leaves its pages encoded
    return rig.digest(f"(SELECT {shape.values} FROM outcome) AS o", shape)
