"""Publishes without pause, and remembers what the targets must end as."""

import threading
from concurrent.futures import ThreadPoolExecutor
from random import Random

from harness.stream import Change, Stream, after, before, delete, insert

KEYS = 300
BURST = 20  # records for each topic at a time
PAUSE = 0.05


class Producer:
    """`events` gets each number once; `orders` gets changes to the keys from 0 to KEYS."""

    def __init__(self, events: Stream, orders: Stream, random: Random) -> None:
        self.events, self.orders, self.random = events, orders, random
        self.event_count = 0
        self.change_count = 0
        self.model: dict[int, str] = {}
        self._lock = threading.Lock()
        self._stopping = threading.Event()
        self._thread = ThreadPoolExecutor(max_workers=1)

    def __enter__(self) -> "Producer":
        self._outcome = self._thread.submit(self._run)
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._thread.shutdown()
        self._outcome.result()

    def publish(self, count: int) -> None:
        with self._lock:
            shared = self.random.random() < 0.5
            numbers = range(self.event_count, self.event_count + count)
            changes = [each for number in numbers for each in self._change(f"v{number}")]
            self.orders.publish_by_key(changes, shared_sequence=shared)
            self.change_count += len(changes)
            self.events.publish_by_key(map(insert, numbers), shared_sequence=shared)
            self.event_count += count

    def publish_wide(self, count: int, width: int) -> int:
        """Publishes events of `width` bytes, and returns how many events there are by then."""
        with self._lock:
            for _ in range(count):
                self.events.publish_by_key([insert(self.event_count, "x" * width)])
                self.event_count += 1
            return self.event_count

    def _change(self, value: str) -> list[Change]:
        key = self.random.randrange(KEYS)
        if key not in self.model:
            self.model[key] = value
            return [insert(key, value)]
        if self.random.random() < 0.25:
            return [delete(key, self.model.pop(key))]
        old, self.model[key] = self.model[key], value
        return [before(key, old), after(key, value)]

    def _run(self) -> None:
        while not self._stopping.wait(PAUSE):
            self.publish(BURST)
