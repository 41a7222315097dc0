"""Replies that are damaged or hostile end in the right rows or a clear error, in bounded memory."""

import itertools
import json
import re
import struct
import threading
import zlib
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from harness import wire

MEGABYTE = 1 << 20
MEMORY_BOUND = 256 * MEGABYTE
RECORDS = 300
DAMAGE = [
    *[(protocol, compression, rule)
      for protocol in ("json", "protobuf", "batch") for compression in ("none", "lz4")
      for rule in ({"kind": "cut"}, {"kind": "truncate"}, {"kind": "corrupt"})],
    ("json", "none", {"kind": "truncate", "bytes": 0}),
    ("json", "none", {"kind": "reply", "status": 200}),
    ("protobuf", "none", {"kind": "truncate", "bytes": 5}),
    ("protobuf", "zstd", {"kind": "corrupt", "layer": "wire"}),
    ("json", "deflate", {"kind": "corrupt", "layer": "wire"}),
    ("batch", "none", {"kind": "corrupt", "layer": "batch"}),
    ("protobuf", "auto", {"kind": "drop"}),
    ("protobuf", "auto", {"kind": "reply"})]


@pytest.fixture
def source(db, emulator):
    """source(protocol, ...) makes the foreign table t over a topic of RECORDS records."""
    emulator.create_topic("shop", "t", [("id", "BIGINT"), ("v", "STRING")])
    emulator.load("shop", "t", "".join(f"{i}\tv{i}\n" for i in range(RECORDS)), per_sequence=10)
    db.sql("ALTER SERVER hub OPTIONS (max_retries '1'); SET statement_timeout = '120s'")

    def create(protocol, compression="none"):
        db.sql("CREATE FOREIGN TABLE t (id bigint, v text) SERVER hub "
               "OPTIONS (protocol %s, compression %s, fetch_size '100')", protocol, compression)
    return create


@pytest.fixture
def capped(db):
    """Caps the backend's private memory, and checks afterwards that it stayed well below."""
    def status(key):
        text = Path(f"/proc/{db.pid}/status").read_text()
        return int(re.search(rf"{key}:\s+(\d+) kB", text)[1]) * 1024
    if "libasan" in db.value("SELECT pg_read_file('/proc/self/maps')"):
        yield  # AddressSanitizer holds on to freed memory
        return
    db.sql("COPY (SELECT WHERE false) TO PROGRAM %s",
           f"prlimit --pid {db.pid} --data={status('VmData') + 2 * MEMORY_BOUND}")
    resident = status("VmRSS")
    yield
    assert status("VmHWM") - resident < MEMORY_BOUND


class Relay(BaseHTTPRequestHandler):
    """Passes requests to the emulator, except those that the test answers itself."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.server.emulator.send_raw(self.command, self.path, body, dict(self.headers))
        action = self.server.emulator.requests(
            request_id=reply.headers["x-datahub-request-id"])[0]["action"]
        content, headers = reply.body, {"Content-Type": reply.headers["content-type"]}
        if action == self.server.action and reply.status == 200:
            content = self.server.forge(content)
            headers.update(self.server.headers)
        if isinstance(content, bytes):
            headers, content = {"Content-Length": len(content), **headers}, [content]
        else:
            headers["Connection"] = "close"
        self.send_response(reply.status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        for piece in content:
            self.wfile.write(piece)

    do_GET = do_POST

    def handle(self):
        with suppress(ConnectionError):  # a client does well to hang up
            super().handle()

    def log_message(self, *_):
        pass


@pytest.fixture
def forge(db, emulator):
    """forge(action, function, headers): the function makes a body, or pieces, from the true one."""
    emulator.configure(compress_replies=False)
    with ThreadingHTTPServer(("127.0.0.1", 0), Relay) as server:
        server.emulator = emulator
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        db.sql("ALTER SERVER hub OPTIONS (SET endpoint %s)",
               f"http://127.0.0.1:{server.server_port}")

        def install(action, function, headers=()):
            server.action, server.forge, server.headers = action, function, headers
        yield install
        server.shutdown()


def assert_refused(db, words, query="SELECT count(*), max(v) FROM t"):
    """The error is the extension's own: no timeout, no failed allocation, no internal error."""
    error = db.error(query)
    assert error.sqlstate not in ("57014", "53200", "XX000"), error
    assert re.search(words, str(error), re.IGNORECASE), str(error)
    assert len(str(error)) < 2000


def edited(**changes):
    """A forger that replaces keys of a JSON reply; a function gets the true value."""
    def function(body):
        reply = json.loads(body)
        return json.dumps({**reply, **{key: change(reply[key]) if callable(change) else change
                                       for key, change in changes.items()}}).encode()
    return function


def page_of(*entries, count=None):
    return wire.frame(wire.message((1, b"3" + b"0" * 30 + b"A"), (2, count or len(entries)), (3, 0),
                                   *((4, entry) for entry in entries)))


def page_of_batch(batch):
    return page_of(wire.message((3, 0), (4, 1), (6, batch)))


def zeros_deflated(megabytes):
    """A zlib stream with no end, of which each piece inflates a thousandfold."""
    compressor = zlib.compressobj()
    pieces = [compressor.compress(bytes(MEGABYTE)) + compressor.flush(zlib.Z_FULL_FLUSH)
              for _ in range(2)]
    return pieces[0] + pieces[1] * (megabytes - 1)


@pytest.mark.parametrize("protocol, compression, rule", DAMAGE, ids=str)
def test_a_damaged_reply_is_retried_and_then_an_error(db, emulator, source, protocol, compression,
                                                      rule):
    source(protocol, compression)
    emulator.fault(action="read", times=1, **rule)
    assert db.rows("SELECT id, v FROM t") == [(i, f"v{i}") for i in range(RECORDS)]
    assert emulator.fired() == 1
    always = emulator.fault(action="read", **rule)
    assert_refused(db, "after 2 attempts")
    assert emulator.fired(always) in (2, 3)  # libcurl itself retries once on a kept connection


@pytest.mark.parametrize("protocol, layer", [("json", "body"), ("protobuf", "body"),
                                             ("batch", "batch")])
def test_a_sync_applies_no_record_of_a_damaged_page(db, emulator, source, protocol, layer):
    source(protocol)
    emulator.configure(batch_limit="records")
    db.sql("CREATE TABLE target (id bigint, v text)")
    db.sql("CALL set_table_property('target', 'datahub_batch_size', '10')")
    emulator.fault("corrupt", layer=layer, action="read", skip=1)
    db.error("CALL datahub.sync('t', 'target')")
    first_page = emulator.requests(action="read")[0]["records"]
    assert db.value("SELECT count(*) FROM target") <= first_page < RECORDS
    emulator.clear_faults()
    db.sql("CALL datahub.sync('t', 'target')")
    assert db.column("SELECT id FROM target ORDER BY id") == list(range(RECORDS))


@pytest.mark.parametrize("action", ["describe_topic", "list_shards", "cursor"])
@pytest.mark.parametrize("kind", ["cut", "truncate", "corrupt"])
def test_damaged_metadata_is_retried(db, emulator, source, action, kind):
    source("auto", "auto")
    emulator.fault(kind, action=action, times=1)
    assert (db.value("SELECT count(*) FROM t"), emulator.fired()) == (RECORDS, 1)


def test_empty_and_short_pages_are_not_the_end(db, emulator, source):
    source("protobuf")
    emulator.fault("short_page", action="read", records=0, skip=1, times=1)
    emulator.fault("short_page", action="read", records=7)
    assert db.column("SELECT id FROM t") == list(range(RECORDS))


@pytest.mark.parametrize("protocol", ["json", "protobuf", "batch"])
def test_a_reply_too_large_is_asked_for_again_with_a_lower_limit(db, emulator, source, capped,
                                                                 protocol):
    source(protocol, "lz4")
    db.sql("ALTER FOREIGN TABLE t OPTIONS (SET fetch_size '1000')")
    emulator.configure(max_page_bytes=1024 * MEGABYTE)
    emulator.fault("short_page", action="read", records=1, times=1)  # small records come first
    emulator.expire("shop", "t", before=RECORDS // 10 - 2)
    emulator.load("shop", "t", "0\t" + "x" * (2 * MEGABYTE), repeat=40)
    assert db.row("SELECT count(*), sum(octet_length(v)) FILTER (WHERE id = 0) FROM t") == (
        60, 80 * MEGABYTE)
    assert emulator.count("records", action="read") > 60  # some were served twice


ROW = b"\x02\x02" + b"\x02\x02v" + b"\x00"  # (1, 'v') with no attributes, in Avro
RECORD = wire.message((6, 0), (7, 1), (9, wire.cells(b"1", b"v")))
RAW_SIZE = "x-datahub-content-raw-size"
TOO_LARGE = "larger|too large|exceed|limit"
BAD_READS = {
    # name: protocol, forger, headers, words of the error
    "claims 4 GB": ("protobuf", lambda _: [b"DHUB"], {"Content-Length": 1 << 32}, TOO_LARGE),
    "has no end": ("json", lambda _: itertools.repeat(b" " * MEGABYTE), {}, TOO_LARGE),
    "claims 4 GB once inflated": ("protobuf", zlib.compress,
                                  {"Content-Encoding": "deflate", RAW_SIZE: 1 << 32}, TOO_LARGE),
    "inflates past its claim": ("json", lambda _: zeros_deflated(4096),
                                {"Content-Encoding": "deflate", RAW_SIZE: 1000}, "compress"),
    "inflates with no claim": ("json", lambda _: zeros_deflated(4096),
                               {"Content-Encoding": "deflate"}, "compress|raw-size|" + TOO_LARGE),
    "inflates short of its claim": ("json", zlib.compress,
                                    {"Content-Encoding": "deflate", RAW_SIZE: MEGABYTE},
                                    "compress"),
    "has an unknown encoding": ("json", bytes, {"Content-Encoding": "br", RAW_SIZE: 9}, "br"),
    "nests 200,000 deep": ("json", lambda _: b'{"x":' + b"[" * 200_000, {}, "nest|deep"),
    "goes on after a NUL": ("json", lambda body: body + b"\0{}", {}, "JSON"),
    "miscounts its JSON records": ("json", edited(RecordCount=7), {}, "as many records"),
    "has no JSON records": ("json", edited(Records="none"), {}, "Records"),
    "has a frame of 4 GB": ("protobuf", lambda body: body[:8] + b"\xff" * 4 + body[12:], {},
                            "length|size|bytes"),
    "miscounts its records": ("protobuf", lambda _: page_of(RECORD, count=2), {},
                              "as many records"),
    "has a field past its end": ("protobuf", lambda _: wire.frame(b"\x22\xff\xff\xff\x7f"), {},
                                 "protobuf"),
    "has a record of 20,000 fields": (
        "protobuf", lambda _: page_of(wire.message((6, 0), (7, 1), (9, b"\n\0" * 20_000))), {},
        "fields|values"),
    "has a batch that claims 4 GB": (
        "batch", lambda _: page_of_batch(wire.avro_batch(ROW, 1, codec=2, raw_size=2**32 - 1)), {},
        TOO_LARGE),
    "has a batch that inflates past its claim": (
        "batch", lambda _: page_of_batch(wire.avro_batch(zeros_deflated(16), 1, codec=1,
                                                         raw_size=100)), {}, "stated size"),
    "has a batch of 4 billion records": (
        "batch", lambda _: page_of_batch(wire.avro_batch(ROW, 2**32 - 1)), {}, "records"),
    "has a batch with too few records": (
        "batch", lambda _: page_of_batch(wire.avro_batch(ROW, 2)), {}, "batch|row"),
    "has a batch with too many records": (
        "batch", lambda _: page_of_batch(wire.avro_batch(ROW * 2, 1)), {}, "batch|row"),
    "has a string of 4 GB": (
        "batch", lambda _: page_of_batch(wire.avro_batch(b"\0\x02" + wire.varint(1 << 33), 1)), {},
        "batch|row"),
    "has rows in an unknown encoding": (
        "batch", lambda _: page_of_batch(wire.avro_batch(ROW, 1, row_encoding=3)), {}, "encoding"),
    "has a batch of an unknown version": (
        "batch", lambda _: page_of_batch(b"DHUB" + struct.pack("<I", 9)
                                         + wire.avro_batch(ROW, 1)[8:]), {}, "version"),
    "repeats its page for ever": ("json", edited(NextCursor="3" + "0" * 31), {},
                                  "cursor|sequence|advance"),
    "stays empty for ever": ("json", edited(NextCursor="3" + "0" * 31, Records=[], RecordCount=0),
                             {}, "cursor|advance|no records|progress"),
    "skips sequences": ("json", edited(Records=lambda records: records[:-1] + [
        {**records[-1], "Sequence": records[-1]["Sequence"] + 5}]), {}, "sequence"),
}


@pytest.mark.parametrize("name", BAD_READS)
def test_a_read_is_refused_if_the_reply(db, source, forge, capped, name):
    protocol, forger, headers, words = BAD_READS[name]
    source(protocol)
    forge("read", forger, headers)
    assert_refused(db, words)


@pytest.mark.parametrize("protocol, page", [("protobuf", page_of(RECORD)),
                                            ("batch", page_of_batch(wire.avro_batch(ROW, 1)))],
                         ids=["protobuf", "batch"])
def test_the_forged_pages_are_sound_before_their_damage(db, source, forge, protocol, page):
    source(protocol)
    forge("read", lambda _: page)
    assert db.rows("SELECT * FROM t LIMIT 1") == [(1, "v")]


def schema_of(count):
    names = ["id", "v"] + [f"f{i}" for i in range(count)]
    return json.dumps({"fields": [{"name": name, "type": "STRING"} for name in names]})


BAD_METADATA = {
    "a schema nested 200,000 deep": (
        "describe_topic", edited(RecordSchema='{"x":' + "[" * 200_000), "nest|deep"),
    "100,000 fields": ("describe_topic", edited(RecordSchema=schema_of(100_000)),
                       "fields|" + TOO_LARGE),
    "a description with no end": ("describe_topic", lambda _: itertools.repeat(b" " * MEGABYTE),
                                  TOO_LARGE),
    "millions of small values": ("describe_topic", lambda _: b"[" + b"0," * 4_000_000 + b"0]",
                                 "JSON|" + TOO_LARGE),
    "20,000 shards": ("list_shards", edited(Shards=lambda shards: [
        {**shards[0], "ShardId": str(i)} for i in range(20_000)]), "shards|" + TOO_LARGE),
    "a shard listed twice": ("list_shards", edited(Shards=lambda shards: shards * 2), "shard"),
    "a shard id that is a path": ("list_shards", edited(Shards=lambda shards: [
        {**shards[0], "ShardId": "../0"}]), "shard"),
    "a cursor that is no string": ("cursor", edited(Cursor=[]), "cursor"),
}


@pytest.mark.parametrize("name", BAD_METADATA)
def test_metadata_is_refused_for(db, source, forge, capped, name):
    action, forger, words = BAD_METADATA[name]
    source("json")
    forge(action, forger)
    assert_refused(db, words)


def test_a_body_that_trickles_for_ever_times_out(db, emulator, source):
    source("json")
    db.sql("ALTER SERVER hub OPTIONS (request_timeout '1s', SET max_retries '0')")
    emulator.fault("trickle", action="read", ms=50)
    assert_refused(db, "timeout|timed out")


@pytest.mark.parametrize("parents", [{0: [0]}, {0: [2], 1: [0], 2: [1]}], ids=str)
def test_parents_that_form_a_cycle_are_refused(db, emulator, source, parents):
    source("auto")
    emulator.extend("shop", "t", 3)
    for shard, listed in parents.items():
        emulator.set_shard("shop", "t", shard, parents=listed)
    db.sql("CREATE TABLE target (id bigint, v text)")
    assert_refused(db, "cycle|own ancestor", "CALL datahub.sync('t', 'target')")
