"""Replay into each kind of table, against the simplest loop that gives the same rows."""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from statistics import median

from .changes import Workload, define_loop, delete, each_change, publish_stream, same_key, upsert
from .growth import GROWTH, MEMORY_BOUND
from .meter import Sample
from .report import Report, Samples
from .rig import Digest, Rig, expect, sync
from .shapes import KEY_AND_TEXT, LARGE_VALUE, VERSION, WIDE, Shape

RECORDS_PER_COMMIT = 1600  # 1,000 changes, since six in ten are pairs
ROWS_PER_MILLION = 73_000
RECORDS_PER_MILLION = 160_000
LOOP = "the loop"

# What each feature adds to the table `target`. The others change its columns or the stream.
FEATURES = {
    "foreign key": "ALTER TABLE target ADD FOREIGN KEY (id) REFERENCES parent",
    "trigger": "CREATE TRIGGER pass BEFORE INSERT OR UPDATE OR DELETE ON target "
               "FOR EACH ROW EXECUTE FUNCTION pass()",
    "unique index": "CREATE UNIQUE INDEX ON target (v, id)",
    "row security": "CREATE POLICY own ON target USING (v <> '');"
                    "ALTER TABLE target ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    "subquery": "CREATE POLICY own ON target USING (v <> (SELECT ''));"
                "ALTER TABLE target ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY",
    "check and index": "ALTER TABLE target ADD CHECK (v <> ''); CREATE INDEX ON target (v)",
    "replica": "RESET ROLE; CALL set_table_property('target', 'datahub_apply_as', 'replica')",
    "marks": """ALTER TABLE target ADD _deleted boolean DEFAULT false;
                CALL set_table_property('target', 'datahub_on_delete', 'mark');
                CALL set_table_property('target', 'datahub_version_column', 'version')""",
}
CROSSED = ("partitions", "trigger", "foreign key", "unique index", "row security", "wide rows",
           "large values", "hot keys")


@dataclass(frozen=True)
class Kind:
    features: tuple[str, ...]
    partitions: int = 365  # if they are among the features

    @property
    def shape(self) -> Shape:
        extra = {"wide rows": WIDE.columns[1:41], "large values": (LARGE_VALUE,),
                 "marks": (VERSION,)}
        added = (column for name in extra if name in self.features for column in extra[name])
        return replace(KEY_AND_TEXT, columns=(*KEY_AND_TEXT.columns, *added))

    @property
    def loop(self) -> str:
        if "marks" not in self.features:
            return each_change(delete(self.shape), upsert(self.shape))
        return each_change(
            f"UPDATE target SET _deleted = true, version = r.version "
            f"WHERE {same_key(self.shape)} AND version <= r.version",
            f"{upsert(self.shape)}, _deleted = false WHERE target.version <= excluded.version")


def _workload(rows: int, hot: bool = False) -> Workload:
    return Workload(rows * ROWS_PER_MILLION // 10**6, rows * RECORDS_PER_MILLION // 10**6,
                    hot_keys=10 * hot, hot_share=0.9 * hot, shards=4)


class Trial:
    """One stream, for any kind of table that has its columns. An ordinary role owns the table."""

    def __init__(self, rig: Rig, shape: Shape, work: Workload) -> None:
        self.rig, self.shape, self.work = rig, shape, work
        rig.start_afresh()
        self.outcome: Digest = publish_stream(rig, shape, work)
        rig.db.sql(f"""
            CREATE TABLE parent (id bigint PRIMARY KEY);
            INSERT INTO parent SELECT generate_series(0, {2 * work.rows});
            CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN RETURN coalesce(NEW, OLD); END';
            GRANT ALL ON SCHEMA work TO app; GRANT ALL ON ALL TABLES IN SCHEMA work TO app""")
        rig.db.sql("VACUUM (FREEZE, ANALYZE) parent")

    def _create_target(self, kind: Kind) -> None:
        db, is_partitioned = self.rig.db, "partitions" in kind.features
        db.sql(f"""DROP TABLE IF EXISTS target; SET ROLE app;
                   CREATE TABLE target ({self.shape.definition(keyed=True)})
                   {'PARTITION BY RANGE (id)' * is_partitioned}""")
        step = -(-2 * self.work.rows // kind.partitions)
        db.sql("".join(f"CREATE TABLE part{n} PARTITION OF target "
                       f"FOR VALUES FROM ({n * step}) TO ({(n + 1) * step});"
                       for n in range(kind.partitions * is_partitioned))
               + "INSERT INTO target TABLE base;"
                 "CALL set_table_property('target', 'datahub_sync_mode', 'dts')")
        for name in kind.features:
            if name in FEATURES:
                db.sql(FEATURES[name])
        db.sql("RESET ROLE")
        db.sql("VACUUM ANALYZE target")

    def run(self, kind: Kind, statement: str = sync(), prelude: str = "") -> Sample:
        self._create_target(kind)
        sample = self.rig.measure(statement, prelude=prelude)
        live = "target WHERE NOT _deleted" if "marks" in kind.features else "target"
        self.rig.verify(live, self.shape, self.outcome)
        return sample

    def run_loop(self, kind: Kind) -> Sample:
        define_loop(self.rig.db, "each_change", kind.loop, RECORDS_PER_COMMIT)
        return self.run(kind, "CALL each_change()", "SET ROLE app")

    def compare(self, report: Report, label: str, target: float, *features: str) -> Samples:
        kind = Kind(features)
        ours, loop = self.rig.in_turn(partial(self.run, kind), partial(self.run_loop, kind))
        report.ratio(label, ours, LOOP, loop, target)
        return ours


def kinds(rig: Rig, report: Report) -> None:
    compare = partial(Trial(rig, KEY_AND_TEXT, _workload(rig.rows)).compare, report)
    compare("Plain table", 3.7)
    compare("Foreign key", 1.5, "foreign key")
    compare("Foreign key, `apply_as` = `replica`", 3, "foreign key", "replica")
    compare("Row trigger", 1.5, "trigger")
    compare("365 partitions", 3.5, "partitions")
    compare("365 partitions, foreign key", 1.5, "partitions", "foreign key")
    compare("365 partitions, row trigger", 1.5, "partitions", "trigger")


def through_sql(rig: Rig, report: Report) -> None:
    compare = partial(Trial(rig, KEY_AND_TEXT, _workload(rig.rows)).compare, report)
    compare("Policy with a subquery", 1, "subquery")
    compare("365 partitions, policy with a subquery", 1, "partitions", "subquery")
    compare("365 partitions, policy with a subquery, row trigger", 1, "partitions", "subquery",
            "trigger")


def marks(rig: Rig, report: Report) -> None:
    trial = Trial(rig, Kind(("marks",)).shape, _workload(rig.rows))
    trial.compare(report, "Marks and versions", 2.5, "marks")


def one_row(rig: Rig, report: Report) -> None:
    work = replace(_workload(rig.rows), records=rig.rows // 50, hot_keys=1, hot_share=1,
                   operations="U")
    Trial(rig, KEY_AND_TEXT, work).compare(
        report, f"{work.records // 2:,} updates of one row, CHECK, second index", 1.5,
        "check and index")


def many_partitions(rig: Rig, report: Report) -> None:
    trial = Trial(rig, KEY_AND_TEXT, _workload(rig.rows))
    few, many = rig.in_turn(*(partial(trial.run, Kind(("partitions", "trigger"), partitions))
                              for partitions in (365, 3650)))
    report.figure("Peak memory: 3,650 partitions with a row trigger",
                  max(sample.memory for sample in many), " MB", MEMORY_BOUND)
    report.figure("Time a change, 3,650 partitions against 365",
                  median(b.seconds / a.seconds for a, b in zip(few, many)), "x", 2)


def subtransactions(rig: Rig, report: Report) -> None:
    """Nothing else writes, so the XIDs between those of two transactions are subtransactions."""
    rig.topic(rig.data(KEY_AND_TEXT, 10_000))
    rig.db.sql("""CREATE TABLE target (id bigint PRIMARY KEY, v text, CHECK (id % 10 <> 0),
                                       written_by xid8 DEFAULT pg_current_xact_id());
                  CALL set_table_property('target', 'datahub_on_error', 'dead_letter')""")
    rig.db.sql(sync())
    xids = rig.db.column("""SELECT written_by::text::bigint FROM target
                            UNION SELECT pg_current_xact_id()::text::bigint ORDER BY 1""")
    expect("the dead letters", rig.db.value("SELECT count(*) FROM datahub.dead_letters"), 1000)
    report.figure("Subtransactions with XIDs in one transaction, among 1,000 bad records",
                  max(b - a - 1 for a, b in zip(xids, xids[1:])), "", 64)


def crossed(rig: Rig, report: Report) -> None:
    """Every pair of features, and all at once. Each runs once, and once at a tenth of the size."""
    by_stream: dict[tuple[Shape, bool], list[Kind]] = {}
    for kind in map(Kind, (*combinations(CROSSED, 2), CROSSED)):
        by_stream.setdefault((kind.shape, "hot keys" in kind.features), []).append(kind)
    speeds: dict[str, float] = {}
    growths: dict[str, float] = {}
    for (shape, hot), alike in by_stream.items():
        small = Trial(rig, shape, _workload(rig.rows // GROWTH, hot))
        runs = [small.run(kind) for kind in alike]
        large = Trial(rig, shape, _workload(rig.rows, hot))
        for kind, tenth in zip(alike, runs):
            label = " and ".join(kind.features) if kind.features != CROSSED else "all at once"
            ours = large.run(kind)
            speeds[label] = large.run_loop(kind).seconds / ours.seconds
            growths[label] = ours.seconds / GROWTH / tenth.seconds
            print(f"  {label}: {speeds[label]:.2f}x the loop, time a change {growths[label]:.2f}x",
                  flush=True)
    slowest, steepest = min(speeds, key=speeds.__getitem__), max(growths, key=growths.__getitem__)
    report.figure(f"Time against the loop's, worst combination ({slowest})", 1 / speeds[slowest],
                  "x", 1)
    report.figure(f"Time a change at ten times the size, worst combination ({steepest})",
                  growths[steepest], "x", 1.15)
