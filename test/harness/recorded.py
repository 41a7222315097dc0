"""Serves one recorded read reply, byte for byte, as the only page of a topic with one shard."""

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from .wire import frame, message

JSON = "application/json"
FIRST_CURSOR = "recorded-page"


class Recording:
    """An entry of replies.json, with just enough of the service around it to be read."""

    def __init__(self, vectors: Path, entry: Mapping[str, Any]) -> None:
        self.page = (vectors / entry["file"]).read_bytes()
        self.fields = entry["fields"]
        self.records = entry["records"]
        self.end_cursor: str = entry["next_cursor"]
        self.protocol = Path(entry["file"]).suffix.strip(".01")  # json, protobuf or batch

    def answer(self, method: str, path: str, content_type: str, body: bytes) -> bytes:
        at_start = FIRST_CURSOR.encode() in body
        action = json.loads(body)["Action"].lower() if body and content_type == JSON else None
        if method == "GET":
            reply = self._shards() if path.endswith("/shards") else self._topic()
        elif action == "listschema":  # the recordings use versions 0 and 1
            reply = {"RecordSchemaList": [
                {"VersionId": version, "RecordSchema": self._topic()["RecordSchema"]}
                for version in (0, 1)]}
        elif action == "cursor":
            reply = self._cursor(json.loads(body))
        elif at_start and (content_type == JSON) == (self.protocol == "json"):
            return self.page
        elif content_type == JSON:
            reply = self._hollow_page(self.records if at_start else [])
        else:
            return frame(message((1, self.end_cursor.encode()), (2, 0)))
        return json.dumps(reply).encode()

    def _hollow_page(self, records: list[Any]) -> dict[str, Any]:
        """Positions without values, as the client may ask in JSON whether a shard is empty."""
        return {"NextCursor": self.end_cursor, "RecordCount": len(records),
                "StartSeq": records[0]["sequence"] if records else self.records[-1]["sequence"] + 1,
                "Records": [{"Sequence": record["sequence"], "SystemTime": record["system_time"],
                             "Data": [] if self.fields else ""} for record in records]}

    def _topic(self) -> dict[str, Any]:
        topic: dict[str, Any] = {
            "Comment": "recorded", "CreateTime": 1, "LastModifyTime": 1, "Lifecycle": 7,
            "ShardCount": 1, "RecordType": "TUPLE" if self.fields else "BLOB"}
        if self.fields:
            topic["RecordSchema"] = json.dumps({"fields": self.fields})
        if self.protocol == "batch":
            topic["ExtraConfig"] = {"DataProtocolType": "BATCH"}
            topic["EnableSchemaRegistry"] = bool(self.fields)
        return topic

    def _shards(self) -> dict[str, Any]:
        return {"Shards": [{"ShardId": "0", "State": "ACTIVE", "ParentShardIds": [],
                            "BeginHashKey": "0" * 32, "EndHashKey": "F" * 32}]}

    def _cursor(self, request: Mapping[str, Any]) -> dict[str, Any]:
        last = self.records[-1]
        if request.get("Sequence", -1) > last["sequence"]:
            return {"Cursor": self.end_cursor, "RecordTime": last["system_time"],
                    "Sequence": last["sequence"] + 1}
        record = last if request["Type"].upper() == "LATEST" else self.records[0]
        return {"Cursor": FIRST_CURSOR, "RecordTime": record["system_time"],
                "Sequence": record["sequence"]}


def recordings(vectors: Path) -> list[Recording]:
    entries = json.loads((vectors / "replies.json").read_text())
    return [Recording(vectors, entry) for entry in entries]


@contextmanager
def serving(handler: type[BaseHTTPRequestHandler]) -> Iterator[str]:
    """Runs an HTTP server on loopback, and gives its endpoint."""
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class Responder(BaseHTTPRequestHandler):
    """Answers GET and POST with what respond() returns: status, headers and body."""

    def respond(self, body: bytes) -> tuple[int, Mapping[str, str], bytes]:
        raise NotImplementedError

    def do_GET(self) -> None:
        status, headers, body = self.respond(
            self.rfile.read(int(self.headers.get("Content-Length", 0))))
        self.send_response_only(status)
        for name, value in {**headers, "content-length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    do_POST = do_GET


@contextmanager
def replaying(recording: Recording) -> Iterator[str]:
    """Gives an endpoint at which every topic is the recording. Read it with its `protocol`."""
    class Replayer(Responder):
        def respond(self, body: bytes) -> tuple[int, Mapping[str, str], bytes]:
            content_type = self.headers["Content-Type"]
            return (200, {"content-type": content_type},
                    recording.answer(self.command, self.path, content_type, body))

    with serving(Replayer) as endpoint:
        yield endpoint
