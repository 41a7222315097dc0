"""Usage: tally.py OUTCOMES REPORT...  Adds up a CI run, and fails if anything did."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from xml.etree import ElementTree

Result = tuple[str, str]  # passed, failed or skipped; and what did

# pg_regress writes "test NAME ... ok" up to version 15, and "ok 1 - NAME" after.
REGRESS_LINES = (r"^test (?P<name>\S+) +\.\.\. (?P<verdict>\w+)",
                 r"^(?P<verdict>ok|not ok) \d+ +- (?P<name>\S+)")


def junit_results(report: Path) -> Iterator[Result]:
    for case in ElementTree.parse(report).iter("testcase"):
        tags = {child.tag for child in case}
        outcome = ("failed" if tags & {"failure", "error"} else
                   "skipped" if "skipped" in tags or case.get("status") == "notrun" else "passed")
        yield outcome, f"{case.get('classname')}.{case.get('name')}"


def regress_results(report: Path) -> Iterator[Result]:
    for pattern in REGRESS_LINES:
        for line in re.finditer(pattern, report.read_text(), re.MULTILINE):
            yield ("passed" if line["verdict"] == "ok" else "failed",
                   f"regression test {line['name']} on {report.parents[1].name}")


def main(outcomes: Path, *reports: Path) -> int:
    results = [result for report in reports if report.exists() for result in
               (junit_results if report.suffix == ".xml" else regress_results)(report)]
    tests_failed = any(outcome == "failed" for outcome, _ in results)
    for line in outcomes.read_text().splitlines():
        kind, outcome, name = line.split(" ", 2)
        # A suite can also fail with no failed test to show for it, as when it does not build.
        if kind == "check" or (outcome == "failed" and not tests_failed):
            results.append((outcome, name))
    for outcome, name in sorted(results):
        if outcome != "passed":
            print(f"{outcome}: {name}")
    counts = Counter(outcome for outcome, _ in results)
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(*map(Path, sys.argv[1:])))
