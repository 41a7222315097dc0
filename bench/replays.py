"""Replay of a DTS change stream, against a PL/pgSQL loop and against logical replication."""

import io
import random
import time
from collections.abc import Iterator
from contextlib import contextmanager

from harness.cluster import Settings, running_cluster
from harness.session import Session

from .meter import Sample
from .report import Report
from .rig import SETTINGS, Contender, Digest, Rig, sync
from .shapes import LINEITEM

HOT_KEYS = 1000
# The rivals commit seldom enough for it not to count, and often enough to prune dead rows.
RECORDS_PER_COMMIT = 5000

DTS_FIELDS = {"record_id": "position", "operation_flag": "operation", "instance_id": "'dts1'",
              "db_name": "'tpch'", "table_name": "'lineitem'", "utc_timestamp": "'1767225600'",
              "before_flag": "before", "after_flag": "after"}

NEW_ROW = ", ".join(f"r.{name}" for name in LINEITEM.names)
SAME_KEY = " AND ".join(f"{name} = r.{name}" for name in LINEITEM.key)
DELETE = f"DELETE FROM target WHERE {SAME_KEY};"
UPSERT = f"INSERT INTO target VALUES ({NEW_ROW}) {LINEITEM.upsert};"
EACH_RECORD = f"IF r.before = 'Y' THEN {DELETE} ELSE {UPSERT} END IF;"
EACH_CHANGE = f"IF r.operation = 'D' THEN {DELETE} ELSIF r.after = 'Y' THEN {UPSERT} END IF;"


def _changes(rows: int, records: int, hot_share: float) -> tuple[list[str], dict[int, int]]:
    """Records as lines for COPY, and the version in which each row ends.

    The table starts with the even row numbers, so that new keys fall between the old ones.
    """
    chance = random.Random(5)
    live = list(range(0, 2 * rows, 2))
    versions = dict.fromkeys(live, 0)
    free = list(range(1, 2 * rows, 2))
    chance.shuffle(live)
    chance.shuffle(free)
    hot = [live.pop() for _ in range(HOT_KEYS if hot_share else 0)]
    lines: list[str] = []

    def emit(operation: str, before: str, after: str, row: int) -> None:
        version = versions.get(row, 0)
        lines.append(f"{len(lines)}\t{operation}\t{before}\t{after}\t{row}\t{version}\n")

    def pick(operation: str) -> int:
        if chance.random() < hot_share:
            return chance.choice(hot)
        if operation == "I":
            live.append(free.pop())
        else:
            place = chance.randrange(len(live))
            live[place], live[-1] = live[-1], live[place]
        return live.pop() if operation == "D" else live[-1]

    while len(lines) < records:
        operation = chance.choice("UUUUUUIIID")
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


def _define_loop(session: Session, name: str, body: str) -> None:
    session.sql(f"""
        CREATE PROCEDURE {name}() LANGUAGE plpgsql AS $$
        DECLARE
            r changes;
        BEGIN
            FOR low IN 0 .. (SELECT max(position) FROM changes) BY {RECORDS_PER_COMMIT} LOOP
                FOR r IN SELECT * FROM changes WHERE position >= low
                         AND position < low + {RECORDS_PER_COMMIT} ORDER BY position LOOP
                    {body}
                END LOOP;
                COMMIT;
            END LOOP;
        END $$""")


class Stream:
    """The tables `base` and `changes`, the topic `source`, and the rows that must result."""

    def __init__(self, rig: Rig, hot_share: float) -> None:
        self.rig = rig
        rows = rig.rows * 3 // 10
        lines, versions = _changes(rows, rig.rows, hot_share)
        rig.db.sql("""CREATE UNLOGGED TABLE script (position integer, operation text, before text,
                                                    after text, n bigint, v integer);
                      CREATE UNLOGGED TABLE outcome (n bigint, v integer)""")
        _copy_in(rig.db, "script", lines)
        _copy_in(rig.db, "outcome", [f"{row}\t{version}\n" for row, version in versions.items()])
        rig.db.sql(f"""
            CREATE TABLE base AS SELECT {LINEITEM.values}
                FROM generate_series(0, {2 * rows - 1}::bigint, 2) AS n, (SELECT 0 AS v) AS first;
            CREATE TABLE changes AS SELECT position, operation, before, after, {LINEITEM.values}
                FROM script ORDER BY position;
            CREATE INDEX ON changes (position)""")
        rig.db.sql("VACUUM (FREEZE, ANALYZE) base, changes")
        self.outcome: Digest = rig.digest(f"(SELECT {LINEITEM.values} FROM outcome) AS o", LINEITEM)

        fields = [(f"new_dts_sync_dts_{name}", "STRING") for name in DTS_FIELDS] + LINEITEM.fields
        values = ", ".join([*DTS_FIELDS.values(), *LINEITEM.names])
        rig.publish("source", fields, f"SELECT {values} FROM changes ORDER BY position",
                    key=LINEITEM.key[0])
        rig.db.sql("SELECT count(*) FROM source")  # leaves its pages encoded
        _define_loop(rig.db, "each_record", EACH_RECORD)
        _define_loop(rig.db, "each_change", EACH_CHANGE)

    def fresh_target(self) -> None:
        self.rig.new_target(LINEITEM, keyed=True)
        self.rig.db.sql("INSERT INTO target TABLE base;"
                        "CALL set_table_property('target', 'datahub_sync_mode', 'dts')")
        self.rig.db.sql("VACUUM ANALYZE target")

    def replaying(self, statement: str) -> Contender:
        def run() -> Sample:
            self.fresh_target()
            sample = self.rig.measure(statement)
            self.rig.verify("target", LINEITEM, self.outcome)
            return sample
        return run


def _make_changes_on(publisher: Session, rig: Rig) -> None:
    """Leaves the slot `template` just before the changes, which a row in `finished` follows."""
    publisher.sql(f"""
        CREATE SCHEMA work;
        SET search_path = work;
        CREATE TABLE target ({LINEITEM.definition(keyed=True)});
        CREATE TABLE finished (at timestamptz);
        CREATE UNLOGGED TABLE changes (position integer PRIMARY KEY, operation text, before text,
                                       after text, {LINEITEM.definition()});
        CREATE PUBLICATION changes FOR TABLE target, finished""")
    for original, table in (("base", "target"), ("changes", "changes")):
        path = rig.cluster.directory / "transfer"
        rig.db.sql(f"COPY {original} TO '{path}' (FORMAT binary)")
        publisher.sql(f"COPY {table} FROM '{path}' (FORMAT binary)")
    _define_loop(publisher, "each_change", EACH_CHANGE)
    publisher.sql("VACUUM ANALYZE")
    publisher.sql("SELECT pg_create_logical_replication_slot('template', 'pgoutput')")
    publisher.sql("CALL each_change()")
    publisher.sql("INSERT INTO finished VALUES (now())")
    publisher.sql("CHECKPOINT")


@contextmanager
def _subscribing(stream: Stream) -> Iterator[Contender]:
    """The subscription is binary, and is timed from when its worker starts."""
    rig = stream.rig
    settings: Settings = {**SETTINGS, "wal_level": "logical"}
    with running_cluster(rig.cluster.installation, settings) as cluster:
        with cluster.connect() as publisher:
            _make_changes_on(publisher, rig)

            def run() -> Sample:
                stream.fresh_target()
                publisher.sql("SELECT pg_copy_logical_replication_slot('template', 'catch_up')")
                rig.db.sql("CREATE TABLE finished (at timestamptz); CHECKPOINT")
                rig.db.sql(f"""
                    CREATE SUBSCRIPTION catch_up
                    CONNECTION 'host={cluster.directory} port={cluster.port} user={publisher.user}'
                    PUBLICATION changes WITH (create_slot = off, copy_data = off, binary = on)""")
                while not rig.db.rows("TABLE finished"):
                    time.sleep(0.005)
                seconds = rig.db.value("""
                    SELECT extract(epoch FROM now() - backend_start)::float8
                    FROM pg_stat_activity JOIN pg_stat_subscription USING (pid)""")
                rig.db.sql("DROP SUBSCRIPTION catch_up")
                rig.db.sql("DROP TABLE finished")
                rig.verify("target", LINEITEM, stream.outcome)
                return Sample(seconds)

            yield run


def _against_loops(stream: Stream, report: Report, work: str, target: float,
                   subscription: Contender | None = None) -> None:
    statements = (sync(), "CALL each_record()", "CALL each_change()")
    ours, records, changes, *replicated = stream.rig.in_turn(
        *map(stream.replaying, statements), *filter(None, [subscription]))
    report.ratio(work, ours, "PL/pgSQL loop", records, target)
    report.ratio(work, ours, "loop that skips before images", changes)
    for samples in replicated:
        report.ratio(work, ours, "logical replication", samples, 1.5)


def random_keys(rig: Rig, report: Report) -> None:
    stream = Stream(rig, hot_share=0)
    with _subscribing(stream) as subscription:
        _against_loops(stream, report, "DTS replay", 3, subscription)


def hot_keys(rig: Rig, report: Report) -> None:
    _against_loops(Stream(rig, hot_share=0.9), report, "DTS replay, hot keys", 8)
