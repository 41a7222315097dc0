"""What a process uses, as Linux accounts for it."""

import os
import re
import threading
from dataclasses import dataclass
from pathlib import Path

MEGABYTE = 1 << 20


@dataclass(frozen=True)
class Sample:
    """One verified run."""

    seconds: float
    cpu: float = 0.0  # of the backend, all threads together
    emulator_cpu: float = 0.0
    memory: float = 0.0  # peak private megabytes above the idle backend


def cpu_seconds(pid: int) -> float:
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def _status(pid: int, key: str) -> int:
    found = re.search(rf"^{key}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(), re.MULTILINE)
    assert found, f"process {pid} has no {key}"
    return int(found[1])


def private_megabytes(pid: int) -> float:
    return _status(pid, "RssAnon") * 1024 / MEGABYTE


def threads(pid: int) -> int:
    return _status(pid, "Threads")


def descriptors(pid: int) -> int:
    return len(os.listdir(f"/proc/{pid}/fd"))


class PeakMemory:
    """Polls, since the kernel's own high-water mark counts shared buffers too."""

    def __init__(self, pid: int) -> None:
        self.growth = 0.0
        self._pid = pid
        self._idle = private_megabytes(pid)
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._watch)

    def __enter__(self) -> "PeakMemory":
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _watch(self) -> None:
        while not self._done.wait(0.01):
            self.growth = max(self.growth, private_megabytes(self._pid) - self._idle)
