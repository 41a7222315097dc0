"""Time for each record, and memory, as the work grows."""

from functools import partial
from statistics import median

from harness.hub import PROJECT

from .meter import Sample
from .report import Report, Samples
from .rig import SHARDS, Data, Rig, sync
from .scans import WIDE_SHARE, scanning
from .shapes import LINEITEM, LONG_STRINGS, WIDE

MEMORY_BOUND = 256
GROWTH = 10


def _peak(report: Report, work: str, samples: Samples) -> None:
    report.figure(f"Peak memory: {work}", max(sample.memory for sample in samples), " MB",
                  MEMORY_BOUND)


def _requests_when_caught_up(rig: Rig, source: str) -> float:
    rig.emulator.reset_stats()
    rig.db.sql(sync(source))
    return rig.emulator.count(project=PROJECT) / SHARDS


def more_records(rig: Rig, report: Report) -> None:
    """The longest topic is the middle one ten times over."""
    small, data = rig.data(LINEITEM, rig.rows // GROWTH), rig.data(LINEITEM, rig.rows)
    topics = [(rig.topic(small, "short"), small, 1), (rig.topic(data, "middle"), data, 1),
              (rig.topic(data, "long", copies=GROWTH), data, GROWTH)]
    scans = rig.in_turn(*(scanning(rig, each, name, copies=copies)
                          for name, each, copies in topics))
    requests: dict[str, float] = {}

    def append(name: str, each: Data, copies: int) -> Sample:
        sample = rig.filling(each, sync(name), copies=copies)()
        requests[name] = _requests_when_caught_up(rig, name)
        return sample

    appends = rig.in_turn(*(partial(append, *topic) for topic in topics))
    counts = [f"{each.digest.rows * copies:,}" for _, each, copies in topics]
    for work, samples in (("scan", scans), ("append", appends)):
        costs = [long.seconds / GROWTH / middle.seconds for middle, long in zip(*samples[1:])]
        report.figure(f"Time a record, {counts[2]} against {counts[1]}: {work}", median(costs), "x",
                      1.15)
        for count, runs in zip(counts, samples):
            _peak(report, f"{work} of {count}", runs)
    for count, (name, _, _) in zip(counts[1:], topics[1:]):
        report.figure(f"Requests a shard for a sync with nothing new after {count}", requests[name],
                      "")


def _memory(rig: Rig, report: Report, label: str, data: Data, shards: int) -> None:
    source = rig.topic(data, shards=shards)
    _peak(report, f"scan, {label}", [scanning(rig, data, source)()])
    _peak(report, f"append, {label}", [rig.filling(data, sync())()])
    _peak(report, f"new keys, {label}", [rig.filling(data, sync(), keyed=True)()])
    _peak(report, f"new keys through SQL, {label}",
          [rig.filling(data, sync(), keyed=True, prelude="SET datahub_fdw.direct_write = off")()])


def many_shards(rig: Rig, report: Report) -> None:
    _memory(rig, report, "256 shards", rig.data(LINEITEM, rig.rows), 256)


def many_columns(rig: Rig, report: Report) -> None:
    _memory(rig, report, "200 columns", rig.data(WIDE, rig.rows // WIDE_SHARE), SHARDS)


def long_strings(rig: Rig, report: Report) -> None:
    """By default there are twice as many bytes as the bound on memory."""
    data = rig.data(LONG_STRINGS, rig.rows * 256 // 1_000_000)
    _memory(rig, report, "2 MB strings", data, SHARDS)
