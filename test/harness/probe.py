"""A topic of the emulator as a client sees it, one signed request at a time."""

from collections.abc import Callable, Mapping
from typing import Any

from . import wire
from .emulator import Emulator, EmulatorError, Reply
from .hub import PROJECT


def error_code(action: Callable[..., object], *arguments: Any, **keywords: Any) -> str:
    """The ErrorCode with which a call must fail."""
    try:
        result = action(*arguments, **keywords)
        if isinstance(result, Reply):
            result.json()
    except EmulatorError as error:
        return error.code
    raise AssertionError(f"no error, but {result!r}")


class Probe:
    def __init__(self, emulator: Emulator, topic: str) -> None:
        self.emulator = emulator
        self.name = (PROJECT, topic)
        self.path = f"/projects/{PROJECT}/topics/{topic}"

    def describe(self) -> Any:
        return self.emulator.call("GET", self.path)

    def seek(self, kind: str = "OLDEST", shard: int = 0, **where: int) -> Any:
        return self.emulator.call("POST", f"{self.path}/shards/{shard}", Action="cursor", Type=kind,
                                  **where)

    def read_reply(self, cursor: str | None = None, shard: int = 0, limit: int = 1000,
                   headers: Mapping[str, str] | None = None) -> Reply:
        """Without a cursor, from the oldest record."""
        body = {"Action": "sub", "Cursor": cursor or self.seek(shard=shard)["Cursor"],
                "Limit": limit}
        return self.emulator.send("POST", f"{self.path}/shards/{shard}", body, headers)

    def read(self, cursor: str | None = None, shard: int = 0, limit: int = 1000) -> Any:
        return self.read_reply(cursor, shard, limit).json()

    def write(self, *records: Mapping[str, Any]) -> Any:
        return self.emulator.call("POST", f"{self.path}/shards", Action="pub", Records=records)

    def send_binary(self, content_type: str, action: str, content: bytes, shard: int | None = 0,
                    version: str = "1.1") -> Reply:
        path = f"{self.path}/shards" + ("" if shard is None else f"/{shard}")
        return self.emulator.send("POST", path, wire.frame(content), {
            "Content-Type": content_type, "x-datahub-request-action": action,
            "x-datahub-client-version": version})

    def binary_reply(self, content_type: str, limit: int = 1000, version: str = "1.1") -> Reply:
        request = wire.message((1, self.seek()["Cursor"].encode()), (2, limit))
        return self.send_binary(content_type, "sub", request, version=version)

    def read_binary(self, content_type: str, limit: int = 1000,
                    version: str = "1.1") -> dict[int, list[Any]]:
        return wire.fields(wire.unframe(self.binary_reply(content_type, limit, version).body))

    def batches(self, limit: int = 1000, version: str = "1.1") -> list[bytes]:
        entries = self.read_binary(wire.BATCH, limit, version)[4]
        return [wire.fields(entry)[6][0] for entry in entries]

    def write_batch(self, batch: bytes) -> Reply:
        return self.send_binary(wire.BATCH, "pub", wire.message((1, wire.message((6, batch)))))

    def values(self, shard: int | None = None) -> list[list[Any]]:
        return [list(record.values) for record in self.emulator.read(*self.name, shard)]
