"""The emulator against bytes that the project did not produce."""

import base64
import email.utils
import itertools
import json
from decimal import Decimal

import pytest

from harness import wire
from harness.emulator import Record
from harness.probe import Probe

BATCHES = ["service/read-tuple.batch0", "service/read-blob.batch0"] + [
    f"constructed/read-{name}.batch1"
    for name in ("plain", "deflate", "lz4", "zstd", "appended-field", "blob")]


def comparable(values, fields):
    """Floating-point values as numbers, BLOBs as bytes, and NULL for fields appended since."""
    if fields is None:
        return [value if isinstance(value, bytes) else base64.b64decode(value) for value in values]
    return [Decimal(repr(float(value))) if value and field["type"] in ("FLOAT", "DOUBLE") else value
            for value, field in itertools.zip_longest(values, fields)]


def recorded(vectors, emulator, name):
    """The description of a recorded reply, its bytes, and a topic with its fields."""
    (reply,) = [each for each in json.loads((vectors / "replies.json").read_text())
                if each["file"] == name]
    if name == "service/read-tuple.batch0":  # its rows have schema version 1
        emulator.create_topic("shop", "t", [("first", "STRING")], registry=True)
        emulator.register_schema("shop", "t", reply["fields"])
    else:
        emulator.create_topic("shop", "t", reply["fields"])
    return reply, (vectors / name).read_bytes(), Probe(emulator, "t")


def publish_recorded(emulator, reply):
    emulator.configure(retention=False)
    for _, group in itertools.groupby(reply["records"], lambda record: record["sequence"]):
        emulator.publish("shop", "t", [
            Record(record["values"] if reply["fields"] else comparable(record["values"], None),
                   record["attributes"], record["system_time"]) for record in group],
            shared_sequence=True)


def entries(body):
    return [wire.fields(entry) for entry in wire.fields(wire.unframe(body))[4]]


def test_every_request_of_the_sdk_is_accepted_and_its_values_come_back(emulator, vectors):
    requests = json.loads((vectors / "requests.json").read_text())
    emulator.reset()
    emulator.set_clock(email.utils.parsedate_to_datetime(requests[0]["headers"]["Date"]))
    emulator.configure(date_check="emulator", split_wait_ms=0)
    writes = 0
    for request in requests:
        emulator.set_key("example-id", "example-secret",
                         security_token=request["headers"].get("x-datahub-security-token"))
        before = emulator.read("shop", "orders") if "values" in request else []
        reply = emulator.send_raw(request["method"], request["path"],
                                  base64.b64decode(request["body_base64"]), request["headers"])
        assert reply.status in (200, 201), (request["what"], reply.body)
        if "values" in request:
            fields = json.loads(emulator.describe_topic("shop", "orders")["RecordSchema"])["fields"]
            added = [record for record in emulator.read("shop", "orders") if record not in before]
            assert [comparable(record.values, fields) for record in added] == [
                comparable(values, fields) for values in request["values"]], request["what"]
            assert all(record.attributes == {"origin": "shop"} for record in added)
            writes += 1
    assert writes == 10


@pytest.mark.parametrize("name", BATCHES)
def test_recorded_batches_can_be_written(emulator, vectors, name):
    reply, body, topic = recorded(vectors, emulator, name)
    for entry in entries(body):
        assert topic.write_batch(entry[6][0]).status == 200
    assert [(comparable(record.values, reply["fields"]), record.attributes)
            for record in emulator.read("shop", "t")] == [
        (comparable(record["values"], reply["fields"]), record["attributes"])
        for record in reply["records"]]


@pytest.mark.parametrize("name", BATCHES[:3])
def test_batches_are_served_as_recorded(emulator, vectors, name):
    reply, body, topic = recorded(vectors, emulator, name)
    emulator.configure(batch_codec="none", batch_version=name[-1])
    publish_recorded(emulator, reply)

    def fixed_part(batch):  # version 1 may give its number of fields, or 0 for all
        return batch[:36] + batch[40:] if name.endswith("1") else batch
    assert [fixed_part(batch) for batch in topic.batches()] == [
        fixed_part(entry[6][0]) for entry in entries(body)]


@pytest.mark.parametrize("name", ["tuple", "two-fields", "blob"])
def test_protobuf_records_are_served_as_recorded(emulator, vectors, name):
    reply, body, topic = recorded(vectors, emulator, f"service/read-{name}.protobuf")
    publish_recorded(emulator, reply)

    def content(records):  # an empty list of attributes is as good as none
        return [(each[6], each[7], b"".join(each[8]), each[9]) for each in records]
    assert content(entries(topic.binary_reply(wire.PROTOBUF).body)) == content(entries(body))


@pytest.mark.parametrize("name", ["tuple", "blob"])
def test_json_records_are_served_as_recorded(emulator, vectors, name):
    reply, body, topic = recorded(vectors, emulator, f"service/read-{name}.json")
    publish_recorded(emulator, reply)

    def content(page):
        return [{**record, "NextCursor": None} for record in page["Records"]]
    assert content(topic.read()) == content(json.loads(body))


def test_a_write_is_answered_as_recorded(emulator, vectors):
    emulator.create_topic("shop", "t")
    record = wire.message((9, wire.cells(b"payload")))
    reply = Probe(emulator, "t").send_binary(wire.PROTOBUF, "pub", wire.message((1, record)), None)
    assert reply.body == (vectors / "service/write.protobuf").read_bytes()
