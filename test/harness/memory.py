"""Takes memory away from a server's process."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from .system import run_as_server_user

OUT_OF_MEMORY = "53200"
MEGABYTE = 1 << 20

_USAGE = {"as": "VmSize", "data": "VmData"}


@contextmanager
def memory_limit(pid: int, room: int, kind: Literal["as", "data"] = "as") -> Iterator[None]:
    """Lets the process's address space, or its data, grow by only `room` bytes."""
    usage = re.findall(rf"{_USAGE[kind]}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    run_as_server_user("prlimit", f"--pid={pid}", f"--{kind}={int(usage[0]) * 1024 + room}:")
    try:
        yield
    finally:
        with suppress(RuntimeError):  # the process has exited
            run_as_server_user("prlimit", f"--pid={pid}", f"--{kind}=unlimited:")
