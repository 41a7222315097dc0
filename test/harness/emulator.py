"""Starts datahub-emulator and drives it. docs/emulator.md describes routes, faults and settings.

Only send() and call() are signed. The other methods use the control routes, so they are not
counted, and work whatever faults, keys and clock are in force.
"""

from __future__ import annotations

import base64
import email.utils
import hmac
import http.client
import json
import os
import ssl
import subprocess
import urllib.parse
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from typing import Any, Union

from .system import spawn
from .wire import BATCH, frame, message

Value = Union[None, str, bytes, bool, int, float, Decimal, datetime]
# (name, type), (name, type, not null), or DataHub's own {"name": ..., "type": ..., "comment": ...}
Field = Union[tuple[str, str], tuple[str, str, bool], Mapping[str, Any]]
# Milliseconds since 1970, or an aware datetime.
Time = Union[int, datetime]

BUILT_BINARY = Path(__file__).resolve().parents[2] / "build" / "datahub-emulator"
EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


class EmulatorError(Exception):
    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(f"{code}: {message}")
        self.status, self.code, self.message = status, code, message


@dataclass
class Reply:
    status: int
    headers: dict[str, str]  # names in lower case
    body: bytes

    def raise_error(self) -> None:
        """Raises EmulatorError for an error status."""
        if self.status >= 400:
            error = self._parsed() or {}
            raise EmulatorError(self.status, error.get("ErrorCode", ""),
                                error.get("ErrorMessage", ""))

    def json(self) -> Any:
        """The parsed body; raises EmulatorError for an error status."""
        self.raise_error()
        return self._parsed()

    def _parsed(self) -> Any:
        return json.loads(self.body.decode(errors="surrogateescape")) if self.body else None


@dataclass
class Record:
    """What read() and publish() return; publish() takes it too, and then ignores the position."""

    values: Sequence[Value]
    attributes: Mapping[str, str | bytes] = field(default_factory=dict)
    system_time: Time | None = None
    partition_key: str | None = None
    shard: int = -1
    sequence: int = -1


def make_certificate(directory: Path, name: str = "IP:127.0.0.1") -> tuple[Path, Path]:
    """Writes a self-signed certificate, which is also its own CA file, and its key."""
    directory.mkdir(parents=True, exist_ok=True)
    certificate, key = directory / "certificate.pem", directory / "key.pem"
    subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                    "ec_paramgen_curve:prime256v1", "-nodes", "-days", "2", "-subj", "/CN=emulator",
                    "-addext", f"subjectAltName={name}", "-out", certificate, "-keyout", key],
                   check=True, capture_output=True)
    return certificate, key


def _milliseconds(time: Time | None) -> int | None:
    return (time - EPOCH) // timedelta(milliseconds=1) if isinstance(time, datetime) else time


def _encode(value: Value) -> Any:
    if isinstance(value, bytes):
        return {"base64": base64.b64encode(value).decode()}
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime):
        return str((value - EPOCH) // timedelta(microseconds=1))
    return None if value is None else str(value)


def _decode(value: Any) -> Any:
    return base64.b64decode(value["base64"]) if isinstance(value, dict) else value


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _schema(fields: Iterable[Field]) -> str:
    return json.dumps({"fields": [
        dict(zip(("name", "type", "notnull"), each)) if isinstance(each, tuple) else each
        for each in fields]})


class Emulator:
    """A running emulator. Use it in `with`, or call stop(). Threads may share it."""

    def __init__(self, binary: str | Path | None = None, *, access_id: str = "test-id",
                 access_key: str = "test-secret-key", port: int = 0,
                 tls: tuple[Path, Path] | None = None) -> None:
        self.access_id, self.access_key = access_id, access_key
        command = [str(binary or os.environ.get("DATAHUB_EMULATOR", BUILT_BINARY)),
                   "--listen", f"127.0.0.1:{port}",
                   "--access-id", access_id, "--access-key", access_key]
        if tls:
            command += ["--tls-cert", str(tls[0]), "--tls-key", str(tls[1])]
        self.process = spawn(*command, stdout=subprocess.PIPE, text=True)
        assert self.process.stdout
        with self.process.stdout as output:
            self.endpoint: str = output.readline().strip()
        if not self.endpoint:
            raise RuntimeError(f"{command[0]} exited with status {self.process.wait()}")
        self.port = int(self.endpoint.rsplit(":", 1)[1])
        self._certificate = tls[0] if tls else None

    def stop(self) -> None:
        self.process.terminate()
        self.process.wait()

    def __enter__(self) -> Emulator:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    # Requests

    def connect(self, timeout: float = 300) -> http.client.HTTPConnection:
        if not self._certificate:
            return http.client.HTTPConnection("127.0.0.1", self.port, timeout=timeout)
        context = ssl.create_default_context(cafile=self._certificate)
        context.check_hostname = False  # tests serve certificates for the wrong name on purpose
        return http.client.HTTPSConnection("127.0.0.1", self.port, timeout=timeout, context=context)

    def send_raw(self, method: str, path: str, body: bytes = b"",
                 headers: Mapping[str, str] | None = None) -> Reply:
        connection = self.connect()
        try:
            connection.request(method, path, body, dict(headers or {}))
            reply = connection.getresponse()
            return Reply(reply.status, {k.lower(): v for k, v in reply.getheaders()}, reply.read())
        finally:
            connection.close()

    def sign(self, method: str, path: str, headers: Mapping[str, str] | None = None,
             key: tuple[str, str] | None = None) -> dict[str, str]:
        """The headers of a signed request; `key` is (access id, secret)."""
        access_id, secret = key or (self.access_id, self.access_key)
        signed = {"content-type": "application/json", "date": email.utils.formatdate(usegmt=True),
                  "x-datahub-client-version": "1.1",
                  **{name.lower(): value for name, value in (headers or {}).items()}}
        own = [f"{name}:{signed[name]}" for name in sorted(signed) if name.startswith("x-datahub-")]
        text = "\n".join([method, signed["content-type"], signed["date"], *own, path])
        signature = base64.b64encode(hmac.digest(secret.encode(), text.encode(), "sha1")).decode()
        return {**signed, "authorization": f"DATAHUB {access_id}:{signature}"}

    def send(self, method: str, path: str, body: bytes | Mapping[str, Any] = b"",
             headers: Mapping[str, str] | None = None, key: tuple[str, str] | None = None) -> Reply:
        """A signed request, as a client would make it."""
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.send_raw(method, path, data, self.sign(method, path, headers, key))

    def call(self, method: str, path: str, **body: Any) -> Any:
        """A signed JSON request; returns the parsed reply or raises EmulatorError."""
        return self.send(method, path, body or b"").json()

    def control(self, method: str, route: str, /, **body: Any) -> Any:
        """A request to /_emulator/<route>; keys that are None are left out."""
        data = json.dumps(_given(**body)).encode() if body else b""
        return self.send_raw(method, f"/_emulator/{route}", data).json()

    def _topic(self, method: str, project: str, topic: str, tail: str = "", **body: Any) -> Any:
        return self.control(method, f"api/projects/{project}/topics/{topic}{tail}", **body)

    # Projects, topics and shards

    def create_project(self, project: str) -> None:
        """Does nothing if the project exists."""
        try:
            self.control("POST", f"api/projects/{project}", Comment="test")
        except EmulatorError as error:
            if error.code != "ProjectAlreadyExist":
                raise

    def create_topic(self, project: str, topic: str, fields: Iterable[Field] | None = None, *,
                     shards: int = 1, lifecycle: int = 7, batch: bool = False,
                     registry: bool = False, extend: bool = False, comment: str = "test") -> None:
        """Creates the project too if need be. Without fields the topic is a BLOB topic."""
        self.create_project(project)
        self._topic("POST", project, topic, ShardCount=shards, Lifecycle=lifecycle, Comment=comment,
                    RecordType="BLOB" if fields is None else "TUPLE",
                    RecordSchema=None if fields is None else _schema(fields),
                    ExpandMode="extend" if extend else "split", EnableSchemaRegistry=registry,
                    ExtraConfig={"DataProtocolType": "BATCH"} if batch else None)

    def describe_topic(self, project: str, topic: str) -> Any:
        return self._topic("GET", project, topic)

    def delete_topic(self, project: str, topic: str) -> None:
        self._topic("DELETE", project, topic)

    def append_field(self, project: str, topic: str, name: str, field_type: str = "STRING") -> None:
        self._topic("POST", project, topic, Action="appendfield", FieldName=name,
                    FieldType=field_type)

    def register_schema(self, project: str, topic: str, fields: Iterable[Field]) -> int:
        return int(self._topic("POST", project, topic, Action="RegisterSchema",
                               RecordSchema=_schema(fields))["VersionId"])

    def delete_schema(self, project: str, topic: str, version: int) -> None:
        self._topic("POST", project, topic, Action="DeleteSchema", VersionId=version)

    def shards(self, project: str, topic: str) -> list[dict[str, Any]]:
        """The list of shards as the service gives it."""
        return list(self._topic("GET", project, topic, "/shards")["Shards"])

    def active_shards(self, project: str, topic: str) -> list[int]:
        """In order of hash range, so that neighbours can be merged."""
        shards = sorted(self.shards(project, topic), key=lambda shard: str(shard["BeginHashKey"]))
        return [int(shard["ShardId"]) for shard in shards if shard["State"] == "ACTIVE"]

    def split(self, project: str, topic: str, shard: int, key: str | None = None) -> list[int]:
        """Splits at `key`, or in the middle; returns the two children."""
        reply = self._topic("POST", project, topic, "/shards", Action="split", ShardId=str(shard),
                            SplitKey=key)
        return [int(child["ShardId"]) for child in reply["NewShards"]]

    def merge(self, project: str, topic: str, shard: int, adjacent: int) -> int:
        return int(self._topic("POST", project, topic, "/shards", Action="merge",
                               ShardId=str(shard), AdjacentShardId=str(adjacent))["ShardId"])

    def extend(self, project: str, topic: str, total: int) -> None:
        self._topic("POST", project, topic, "/shards", Action="extend", ExtendMode="TO",
                    ShardNumber=total)

    def set_shard(self, project: str, topic: str, shard: int, *, state: str | None = None,
                  listed: bool | None = None, parents: Sequence[int] | None = None) -> None:
        self.control("POST", "shard", project=project, topic=topic, shard=shard, state=state,
                     listed=listed, parents=parents)

    def settle(self, project: str, topic: str) -> None:
        """Ends the OPENING and CLOSING states that configure(hold_shards=True) holds."""
        self.control("POST", "settle", project=project, topic=topic)

    # Records

    def publish(self, project: str, topic: str,
                records: Iterable[Record | Sequence[Value] | bytes | str], shard: int | None = 0, *,
                shared_sequence: bool = False, attributes: Mapping[str, str | bytes] | None = None,
                system_time: Time | None = None, schema_version: int | None = None,
                validate: bool = True) -> list[Record]:
        """Adds records: rows of values, BLOB payloads or Records. Returns them with positions.

        With shard=None they go by partition key, or to the active shards in turn.
        """
        given = [each if isinstance(each, Record)
                 else Record([each] if isinstance(each, (bytes, str)) else each)
                 for each in records]
        encoded = [_given(
            values=[_encode(value) for value in each.values],
            attributes={k: _encode(v) for k, v in (each.attributes or attributes or {}).items()},
            system_time=_milliseconds(system_time if each.system_time is None
                                      else each.system_time),
            partition_key=each.partition_key) for each in given]
        reply = self.control("POST", "publish", project=project, topic=topic, records=encoded,
                             shard=shard, shared_sequence=shared_sequence,
                             schema_version=schema_version, validate=validate)
        return [Record(each.values, each.attributes or attributes or {}, **position)
                for each, position in zip(given, reply["records"])]

    def load(self, project: str, topic: str, data: bytes | str, *, csv: bool = False,
             shard: int | None = None, key: str | None = None, repeat: int = 1,
             per_sequence: int = 1, start_time: Time | None = None,
             end_time: Time | None = None) -> int:
        """Adds the rows of COPY's text or CSV output, over all shards; returns how many."""
        query = urllib.parse.urlencode(_given(
            project=project, topic=topic, format="csv" if csv else "text", shard=shard, key=key,
            repeat=repeat, per_sequence=per_sequence, start_time=_milliseconds(start_time),
            end_time=_milliseconds(end_time)))
        body = data.encode() if isinstance(data, str) else data
        return int(self.send_raw("POST", f"/_emulator/load?{query}", body).json()["records"])

    def read(self, project: str, topic: str, shard: int | None = None) -> list[Record]:
        """The retained records by shard. Values are None, text, or bytes if BLOB or not UTF-8."""
        reply = self.control("POST", "records", project=project, topic=topic, shard=shard)
        return [Record([_decode(value) for value in each["values"]],
                       {k: _decode(v) for k, v in each["attributes"].items()}, each["system_time"],
                       shard=each["shard"], sequence=each["sequence"])
                for each in reply["records"]]

    def expire(self, project: str, topic: str, shard: int | None = None,
               before: int | None = None) -> None:
        """Expires the sequences below `before` (default: all) in one shard (default: all)."""
        self.control("POST", "expire", project=project, topic=topic, shard=shard, before=before)

    def expire_cursors(self, project: str, topic: str) -> None:
        self.control("POST", "expire_cursors", project=project, topic=topic)

    def write_batch(self, project: str, topic: str, batch: bytes, shard: int = 0) -> None:
        """Stores a batch as it is, even one that does not parse."""
        self.send_raw("POST", f"/_emulator/api/projects/{project}/topics/{topic}/shards/{shard}",
                      frame(message((1, message((6, batch))))),
                      {"Content-Type": BATCH, "x-datahub-request-action": "pub"}).raise_error()

    def warm(self, project: str, topic: str, wire_format: str = "protobuf",
             compression: str = "none", limit: int = 1000) -> int:
        """Fills the page cache; returns the number of pages."""
        return int(self.control("POST", "warm", project=project, topic=topic, format=wire_format,
                                compression=compression, limit=limit)["pages"])

    # Subscriptions

    def create_subscription(self, project: str, topic: str, comment: str = "") -> str:
        return str(self._topic("POST", project, topic, "/subscriptions", Action="create",
                               Comment=comment)["SubId"])

    def subscription(self, method: str, project: str, topic: str, path: str, **body: Any) -> Any:
        """A call on a subscription. `path` is its id, with "/offsets" for those."""
        return self._topic(method, project, topic, f"/subscriptions/{path}", **body)

    def offsets(self, project: str, topic: str, subscription: str) -> dict[int, dict[str, int]]:
        """The offsets by shard. It opens no session."""
        reply = self.subscription("POST", project, topic, f"{subscription}/offsets", Action="get")
        return {int(shard): offset for shard, offset in reply["Offsets"].items()}

    # Settings, clock and keys

    def reset(self) -> None:
        self.control("POST", "reset")

    def configure(self, **settings: bool | int | str) -> dict[str, Any]:
        """Changes the settings given; returns them all."""
        return dict(self.control("POST", "settings", **settings))

    def act_as_old_server(self, refusal: str = "malformed_record") -> None:
        """JSON only, with none of the newer keys. The other refusal is "parse_failed"."""
        self.configure(binary_formats=refusal, record_sequences=False, latest_fields="absent",
                       topic_extras=False, zstd=False)

    def now(self) -> int:
        """The emulator's clock, in milliseconds."""
        return int(self.control("GET", "clock")["now"])

    def set_clock(self, now: Time | None = None, *, frozen: bool | None = None) -> None:
        self.control("POST", "clock", now=_milliseconds(now), frozen=frozen)

    def advance_clock(self, **span: float) -> None:
        """Takes the keywords of timedelta: advance_clock(days=8)."""
        self.control("POST", "clock", advance=timedelta(**span) // timedelta(milliseconds=1))

    def set_key(self, access_id: str, access_key: str, *, security_token: str | None = None,
                expires_at: Time | None = None, deny: Sequence[str] = ()) -> None:
        """Adds or replaces a key; expires_at=0 makes it an expired one."""
        self.control("POST", "keys", access_id=access_id, access_key=access_key,
                     security_token=security_token, expires_at=_milliseconds(expires_at), deny=deny)

    def delete_key(self, access_id: str) -> None:
        self.control("DELETE", "keys", access_id=access_id)

    # Faults and counters

    def fault(self, kind: str, **rule: Any) -> int:
        """Adds a rule, such as fault("throttle", action="read", skip=1, times=3); gives its id."""
        return int(self.control("POST", "faults", kind=kind, **rule)["id"])

    def fired(self, rule: int | None = None) -> int:
        """How often one rule, or all those in force, have fired."""
        return sum(each["fired"] for each in self.control("GET", "faults")["faults"]
                   if rule in (None, each["id"]))

    def clear_faults(self, rule: int | None = None) -> None:
        self.control("DELETE", "faults", id=rule)

    def stats(self) -> dict[str, Any]:
        return dict(self.control("GET", "stats"))

    def count(self, what: str = "requests", **scope: str | int) -> int:
        """Sums requests, errors, records or bytes over a project, topic, shard or action."""
        return sum(each[what] for each in self.stats()["counters"]
                   if all(each[key] == value for key, value in scope.items()))

    def requests(self, **scope: str | int) -> list[dict[str, Any]]:
        """Those of the last 1,000 answered requests that have these values, oldest first."""
        return [each for each in self.control("GET", "requests")["requests"]
                if all(each[key] == value for key, value in scope.items())]

    def reset_stats(self) -> None:
        self.control("DELETE", "stats")
