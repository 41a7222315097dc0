"""Collects results, shows each as it comes, and ends with two Markdown tables."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median

from .meter import Sample

Samples = Sequence[Sample]


def _medians(samples: Samples, field: str) -> float:
    return float(median(getattr(sample, field) for sample in samples))


def _verdict(target: str, met: bool) -> str:
    return target if met else f"{target}, **missed**"


class Report:
    def __init__(self) -> None:
        self._ratios = [["Work", "Seconds", "Emulator CPU", "Against", "Seconds", "Speed", "Spread",
                         "Target"]]
        self._figures = [["Figure", "Measured", "Target"]]

    @contextmanager
    def case(self, name: str) -> Iterator[None]:
        print(f"\n{name}", flush=True)
        start = time.monotonic()
        yield
        print(f"  ({time.monotonic() - start:.0f} s)", flush=True)

    def ratio(self, work: str, ours: Samples, baseline: str, theirs: Samples,
              target: float | None = None) -> None:
        """Each round gives a ratio of its own, so that drift between rounds cancels."""
        ratios = [other.seconds / own.seconds for own, other in zip(ours, theirs, strict=True)]
        row = [work, f"{_medians(ours, 'seconds'):.2f}", f"{_medians(ours, 'emulator_cpu'):.2f}",
               baseline, f"{_medians(theirs, 'seconds'):.2f}", f"{median(ratios):.2f}x",
               f"{min(ratios):.2f} to {max(ratios):.2f}",
               "" if target is None else _verdict(f"{target:g}x", median(ratios) >= target)]
        self._ratios.append(row)
        print(f"  {' | '.join(row)} | backend CPU {_medians(ours, 'cpu'):.2f} s against "
              f"{_medians(theirs, 'cpu'):.2f} s", flush=True)

    def figure(self, what: str, value: float, unit: str, at_most: float | None = None) -> None:
        def show(number: float) -> str:
            return f"{number:,.{0 if abs(number) >= 100 or number % 1 == 0 else 2}f}{unit}"
        target = "" if at_most is None else _verdict(f"at most {show(at_most)}", value <= at_most)
        self._figures.append([what, show(value), target])
        print(f"  {' | '.join(self._figures[-1])}", flush=True)

    def print(self) -> None:
        for header, *rows in (self._ratios, self._figures):
            if rows:
                lines = [f"| {' | '.join(row)} |" for row in (header, *rows)]
                print("", lines[0], "|---" * len(header) + "|", *lines[1:], sep="\n")
