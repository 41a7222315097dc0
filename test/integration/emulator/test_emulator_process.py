"""The emulator as a process: flags, TLS, many connections, and input that must not end it."""

import json
import random
import resource
import socket
import struct
import subprocess
import zlib
from contextlib import ExitStack, closing, suppress

import pytest

from harness import wire
from harness.emulator import Emulator, make_certificate
from harness.probe import Probe, error_code
from harness.system import wait_until


@pytest.mark.parametrize("flags, words", [
    ("", "--access-id and --access-key are required"),
    ("--access-id a --access-key b --listen 8080", "HOST:PORT"),
    ("--access-id a --access-key b --listen 127.0.0.1:{port}", "in use"),
    ("--access-id a --access-key b --tls-cert absent.pem", "go together"),
    ("--access-id a --access-key b --tls-cert absent.pem --tls-key absent.pem", "absent.pem")])
def test_a_bad_start_is_explained(installation, emulator, flags, words):
    result = subprocess.run([installation.emulator, *flags.format(port=emulator.port).split()],
                            capture_output=True, text=True, timeout=60)
    assert result.returncode in (1, 2) and result.stdout == "" and words in result.stderr


def test_tls(installation, tmp_path):
    with Emulator(installation.emulator, tls=make_certificate(tmp_path)) as emulator:
        assert emulator.endpoint == f"https://127.0.0.1:{emulator.port}"
        exchange(emulator, b"GET /projects HTTP/1.1\r\n\r\n")
        emulator.create_topic("shop", "t")
        emulator.publish("shop", "t", [b"x" * 100_000])
        assert len(Probe(emulator, "t").read()["Records"][0]["Data"]) == 133_336


def test_a_thousand_connections_are_kept_stalled_and_left_at_exit(emulator):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    headers = emulator.sign("GET", "/projects")
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(emulator.connect())) for _ in range(1100)]

        def ask_all():
            for connection in connections:
                connection.request("GET", "/projects", headers=headers)
        before = emulator.stats()["connections"]
        for _ in range(6):  # one more than cpp-httplib's default for a connection
            ask_all()
            for connection in connections:
                assert json.load(connection.getresponse()) == {"ProjectNames": ["shop"]}
        assert emulator.stats()["connections"] - before == 1101
        emulator.fault("stall")
        ask_all()
        wait_until(lambda: emulator.stats()["stalled"] == 1100)
        emulator.process.terminate()
        assert emulator.process.wait(60) == 0


def exchange(emulator, request):
    """Sends bytes, and returns what comes back until the emulator closes the connection."""
    with socket.create_connection(("127.0.0.1", emulator.port), 60) as client:
        with suppress(ConnectionError):
            client.sendall(request)
            with suppress(OSError):  # already closed
                client.shutdown(socket.SHUT_WR)
            return client.makefile("rb").read()
    return b""


def test_broken_http_ends_only_its_connection(emulator):
    post = b"POST /_emulator/clock HTTP/1.1\r\n"
    for request in [
            b"\0\xff\r\n\r\n", b"GET\r\n\r\n", b"GET /" + b"a" * 1_000_000,
            post + b"a: b\r\n" * 100_000 + b"\r\n",
            post + b"Range: bytes=" + b"0-1," * 2000 + b"x\r\n\r\n",
            post + b"Content-Length: 99999999999999999999999\r\n\r\n",
            post + b"Content-Length: 50\r\n\r\n{}",
            post + b"Transfer-Encoding: chunked\r\n\r\nffffffffffffff\r\n{}",
            b"GET /projects/" + b"%0a../" * 1000 + b" HTTP/1.1\r\n\r\n"]:
        assert not exchange(emulator, request).startswith(b"HTTP/1.1 200"), request[:80]
    assert exchange(emulator, (post + b"\r\n") * 2).count(b"HTTP/1.1 200") == 2


def test_bodies_built_to_exhaust_it_are_refused(emulator):
    emulator.create_topic("shop", "t", [(f"f{i}", "STRING") for i in range(64)])
    topic = Probe(emulator, "t")
    assert error_code(emulator.send, "POST", topic.path, b"[" * 200_000) == "InvalidParameter"
    bomb = zlib.compress(bytes(50_000_000))
    for size in ("100", str(1 << 32), "-1"):
        assert error_code(emulator.send, "POST", topic.path, bomb, {
            "Content-Encoding": "zlib", "x-datahub-content-raw-size": size}) == "InvalidParameter"
    assert error_code(topic.write_batch, wire.avro_batch(b"", 1, codec=2, raw_size=2**32 - 1)) == (
        "InvalidParameter")
    assert error_code(topic.write_batch, wire.avro_batch(bytes(65), 2**32 - 1)) == (
        "InvalidParameter")
    assert error_code(emulator.load, "shop", "t", "\t" * 63, repeat=10**12) == "InvalidParameter"
    # Every slot of a version 0 row points at the same long string.
    values = struct.pack("<I", 64) + b"\xff" * 8 + struct.pack("<II", 9000, 0) * 64 + bytes(9000)
    row = struct.pack("<iiII", 0, 0, 16 + len(values), 12 + len(values)) + values
    header = struct.pack("<IIIIHI", 0, 26 + len(row), len(row), wire.crc32c(row), 8, 1)
    assert topic.write_batch(b"DHUB" + header + row).status == 200
    assert b"does not parse" in topic.read_reply().body


def test_mutated_writes_get_an_answer(emulator):
    emulator.create_topic("shop", "t", [("i", "INTEGER"), ("d", "DOUBLE"), ("s", "STRING")])
    emulator.configure(batch_codec="none")
    emulator.publish("shop", "t", [[1, 0.5, "a long string"], [None, 2, ""]], shared_sequence=True,
                     attributes={"k": "v"})
    topic = Probe(emulator, "t")
    (slots,), (avro,) = topic.batches(), topic.batches(version="1.2")
    record = topic.read_binary(wire.PROTOBUF)[4][0]
    text = json.dumps({"Action": "pub", "Records": topic.read()["Records"]}).encode()
    chance = random.Random(1)

    def mutated(data):
        at = chance.randrange(len(data))
        return data[:at] + bytes([chance.choice([0, 1, 0x7F, 0x80, 0xFF])]) + data[at + 1:]

    def with_checksum(batch, body_start):
        return batch[:16] + struct.pack("<I", wire.crc32c(batch[body_start:])) + batch[20:]
    statuses = {reply.status for _ in range(250) for reply in (
        topic.write_batch(with_checksum(mutated(slots), 26)),
        topic.write_batch(with_checksum(mutated(avro), 40)),
        topic.send_binary(wire.PROTOBUF, "pub", mutated(wire.message((1, record)))),
        emulator.send("POST", topic.path + "/shards", mutated(text)))}
    assert statuses == {200, 400}
    assert topic.batches() and topic.batches(version="1.2")
    assert error_code(topic.read) == "OperationDenied"  # some of the stored batches do not parse
