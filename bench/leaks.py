"""Memory, descriptors and threads after a warm-up, and after ten times as much of the same."""

from collections.abc import Callable

from harness.hub import PROJECT

from .background import empty_topic, following, publish_ids, wait_for_records
from .meter import descriptors, private_megabytes, threads
from .report import Report
from .rig import SHARDS, Rig, expect
from .shapes import NARROW

BATCHES_AN_HOUR = 20 * 3600
# Less than 500 bytes for each failed scan, and 60 for each batch; malloc itself varies by less.
MEMORY_SLACK = 4


def _growth(report: Report, work: str, pid: int, run: Callable[[], None]) -> None:
    """A pooled connection to each shard may or may not be open at the moment of counting."""
    gauges = (("memory", private_megabytes, " MB", MEMORY_SLACK),
              ("descriptors", descriptors, "", SHARDS), ("threads", threads, "", 0))
    before = [gauge(pid) for _, gauge, _, _ in gauges]
    run()
    for (name, gauge, unit, bound), first in zip(gauges, before):
        report.figure(f"Growth over {work}: {name}", gauge(pid) - first, unit, bound)


def failed_scans(rig: Rig, report: Report) -> None:
    data = rig.data(NARROW, 1000)
    for topic in ("source", "silent", "refusing"):
        rig.topic(data, topic)
    rig.emulator.fault("stall", project=PROJECT, topic="silent", action="read")
    rig.emulator.fault("error", project=PROJECT, topic="refusing", action="read",
                       code="NoPermission")
    rig.db.sql("""CREATE FOREIGN TABLE mistyped (label uuid) SERVER hub OPTIONS (topic 'source');
                  CREATE FOREIGN TABLE missing (id bigint) SERVER hub""")
    failures = [("TABLE mistyped", "uuid"),
                ("TABLE missing", "missing"),
                ("TABLE refusing", "NoPermission"),
                ("SELECT 1 / (id - 500) FROM source", "division by zero"),
                ("SET LOCAL statement_timeout = 5; TABLE silent", "statement timeout")]

    with rig.cluster.connect() as session:
        def fail(count: int) -> None:
            for number in range(count):
                statement, words = failures[number % len(failures)]
                failure = session.error(statement)
                expect(statement, words if words in failure else failure, words)

        scans = rig.rows // 100
        fail(scans // 10)
        _growth(report, f"{scans:,} failed or cancelled scans", session.pid, lambda: fail(scans))


def worker_batches(rig: Rig, report: Report) -> None:
    """By default as many as a busy sync commits in an hour, each of one record and not flushed."""
    empty_topic(rig)
    rig.db.sql("CALL set_table_property('target', 'datahub_batch_size', '1')")
    rig.db.sql("ALTER SYSTEM SET synchronous_commit = off")
    rig.db.sql("SELECT pg_reload_conf()")
    batches = BATCHES_AN_HOUR * rig.rows // 1_000_000

    def apply(ids: range) -> None:
        for done in range(0, len(ids), 1000):
            some = ids[done:done + 1000]
            publish_ids(rig, some)
            wait_for_records(rig, some.stop)

    with following(rig):
        warm_up = batches // 10
        apply(range(warm_up))
        pid = rig.db.value("SELECT DISTINCT pid FROM datahub.shard_status")
        _growth(report, f"{batches:,} batches of a worker", pid,
                lambda: apply(range(warm_up, warm_up + batches)))
    expect("target", rig.db.value("SELECT count(DISTINCT id) FROM target"), warm_up + batches)
    rig.db.sql("ALTER SYSTEM RESET synchronous_commit")
    rig.db.sql("SELECT pg_reload_conf()")
