"""The emulator as a service: access, topics, shards, cursors, formats and limits."""

import email.utils
import hashlib
import json
import struct
import time
import zlib

import pytest

from harness import wire
from harness.emulator import Record
from harness.probe import Probe, error_code

FIELDS = [("id", "BIGINT", True), ("v", "STRING")]
MEGABYTE = 1 << 20


@pytest.fixture
def topic(emulator):
    emulator.create_topic("shop", "t", FIELDS, shards=2)
    return Probe(emulator, "t")


def rows(count):
    return [[i, f"v{i}"] for i in range(count)]


def sequences(page):
    return [record["Sequence"] for record in page["Records"]]


def failures(reply):
    assert reply["FailedRecordCount"] == len(reply["FailedRecords"])
    return [(each["Index"], each["ErrorCode"]) for each in reply["FailedRecords"]]


def test_only_a_right_signature_is_accepted(emulator):
    signed = emulator.sign("GET", "/projects")
    reply = emulator.send_raw("GET", "/projects", b"", signed)
    assert reply.json() == {"ProjectNames": ["shop"]} and reply.headers["x-datahub-request-id"]
    for path, headers in [
            ("/projects", {}),
            ("/projects/shop", signed),
            ("/projects?a=1", signed),
            ("/projects", {**signed, "x-datahub-sub-id": "unsigned"}),
            ("/projects", emulator.sign("GET", "/projects", key=(emulator.access_id, "wrong"))),
            ("/projects", emulator.sign("GET", "/projects", key=("other", emulator.access_key)))]:
        assert error_code(emulator.send_raw, "GET", path, b"", headers) == "Unauthorized"
    sorted_query = emulator.sign("GET", "/projects?a=1&b=2")
    assert emulator.send_raw("GET", "/projects?b=2&a=1", b"", sorted_query).status == 200


def test_the_date_must_be_near_the_clock(emulator):
    def status(days):
        date = email.utils.formatdate(time.time() + days * 86400, usegmt=True)
        return emulator.send("GET", "/projects", headers={"Date": date}).status
    assert (status(0), status(-0.1), status(1)) == (200, 403, 403)
    emulator.advance_clock(days=1)
    assert (status(0), status(1)) == (200, 200)
    emulator.configure(date_check="emulator")
    assert (status(0), status(1)) == (403, 200)
    emulator.configure(date_check="off")
    assert status(9) == 200
    emulator.set_clock(86_400_000, frozen=True)
    assert emulator.send("GET", "/projects").headers["date"] == "Fri, 02 Jan 1970 00:00:00 GMT"


def test_tokens_expire_and_keys_rotate(emulator):
    def ask(token):
        return emulator.send("GET", "/projects", key=("sts", "secret"),
                             headers={"x-datahub-security-token": token} if token else {})
    emulator.set_key("sts", "secret", security_token="a+b/c=", expires_at=emulator.now() + 3600_000)
    assert ask("a+b/c=").status == 200
    assert error_code(ask, None) == error_code(ask, "other") == "Unauthorized"
    emulator.advance_clock(hours=2)
    assert error_code(ask, "a+b/c=") == "ExpiredAccessToken"
    emulator.delete_key("sts")
    assert error_code(ask, "a+b/c=") == "Unauthorized"


def test_a_key_can_be_denied_actions(emulator, topic):
    emulator.set_key(emulator.access_id, emulator.access_key, deny=["read"])
    assert error_code(topic.read, topic.seek()["Cursor"]) == "NoPermission"
    emulator.set_key(emulator.access_id, emulator.access_key, deny=["*"])
    assert error_code(topic.describe) == "NoPermission"


def test_projects_and_topics_ignore_case(emulator):
    emulator.create_topic("Books", "Sales")
    assert emulator.call("GET", "/projects/BOOKS/topics") == {"TopicNames": ["Sales"]}
    assert error_code(emulator.create_topic, "books", "SALES") == "TopicAlreadyExist"
    assert error_code(emulator.call, "POST", "/projects/books", Comment="c") == (
        "ProjectAlreadyExist")
    assert error_code(emulator.call, "DELETE", "/projects/books") == "OperationDenied"
    emulator.call("PUT", "/projects/books/topics/sales", Lifecycle=2, Comment="new")
    assert emulator.describe_topic("books", "sales")["Lifecycle"] == 2
    emulator.call("DELETE", "/projects/books/topics/sales")
    assert error_code(emulator.describe_topic, "books", "sales") == "NoSuchTopic"
    emulator.call("DELETE", "/projects/books")
    assert error_code(emulator.describe_topic, "books", "sales") == "NoSuchProject"


@pytest.mark.parametrize("arguments", [
    {"project": "ab"}, {"project": "p" * 33}, {"topic": "t" * 129}, {"topic": "a-b"},
    {"shards": 0}, {"shards": 257}, {"lifecycle": 0}, {"lifecycle": 8},
    {"comment": "c" * 1025}, {"fields": []}, {"fields": [("f" * 129, "STRING")]},
    {"fields": [("a", "STRING"), ("A", "STRING")]}, {"fields": [("a", "UUID")]}], ids=str)
def test_a_topic_past_a_limit_is_refused(emulator, arguments):
    utmost = {"project": "p" * 32, "topic": "t" * 128, "fields": [("f" * 128, "string")],
              "shards": 256, "lifecycle": 7, "comment": "c" * 1024}
    assert error_code(emulator.create_topic, **{**utmost, **arguments}) == "InvalidParameter"
    emulator.create_topic(**utmost)


def test_reads_and_writes_past_a_limit_are_refused(emulator, topic):
    def record(size):
        return {"Data": ["1", "x" * size]}
    emulator.configure(write_rate_limits=False)
    assert error_code(topic.read, limit=1001) == error_code(topic.read, limit=0) == (
        "InvalidParameter")
    assert error_code(topic.write, *[record(1)] * 10_001) == "InvalidParameter"
    assert error_code(topic.write, *[record(MEGABYTE)] * 4) == "InvalidParameter"
    assert failures(topic.write(record(2 * MEGABYTE + 1))) == [(0, "MalformedRecord")]
    assert topic.values() == []
    assert failures(topic.write(*[record(1)] * 10_000)) == []
    assert failures(topic.write(record(2 * MEGABYTE))) == []


def test_a_shard_takes_five_megabytes_a_second(emulator, topic):
    def write(shard):
        return failures(topic.write(*[{"Data": ["1", "x" * MEGABYTE], "ShardId": shard}] * 3))
    # Two writes in a row that straddle the start of a second both pass.
    refused = next(filter(None, (write("0") for _ in range(30))))
    assert refused == [(i, "LimitExceeded") for i in range(3)]
    assert write("1") == []
    emulator.configure(write_rate_limits=False)
    assert write("0") + write("0") + write("0") == []


@pytest.mark.parametrize("field_type, good, bad", [
    ("TINYINT", ["-128", "127"], ["128", "1.0", ""]),
    ("SMALLINT", ["-32768"], ["32768"]),
    ("INTEGER", ["2147483647"], ["2147483648"]),
    ("BIGINT", ["-9223372036854775808"], ["9223372036854775808", "x"]),
    ("TIMESTAMP", ["-62135798400000000", "253402271999000000"],
     ["2020-01-01", "-62135798400000001", "253402271999000001"]),
    ("FLOAT", ["NaN", "-Infinity", "1e-45"], ["1e39"]),
    ("DOUBLE", ["1.e+308", "+inf", "1E+3", "5e-324"], ["1e309", "one"]),
    ("DECIMAL", ["1E+3", "-0.5", "9" * 400], ["NaN", "1,5", ""]),
    ("BOOLEAN", ["TRUE", "false", "1", "0"], ["t", "2"])])
def test_written_values_must_fit_their_field(emulator, field_type, good, bad):
    emulator.create_topic("shop", "t", [("f", field_type, True)])
    topic = Probe(emulator, "t")
    for data in [[value] for value in bad] + [[None], [], [good[0]] * 2, "AA=="]:
        assert failures(topic.write({"Data": good[:1]}, {"Data": data})) == [(1, "MalformedRecord")]
        assert topic.values() == [good[:1]]
        emulator.expire("shop", "t")
    topic.write(*[{"Data": [value]} for value in good])
    assert topic.values() == [[value] for value in good]


def test_a_record_goes_to_its_shard_or_hash_or_partition_key(emulator, topic):
    keys = [str(i) for i in range(20)]
    reply = topic.write({"Data": ["0", ""], "ShardId": "1", "HashKey": "0" * 32},
                        {"Data": ["0", ""], "HashKey": "f" * 32, "PartitionKey": "1"},
                        {"Data": ["0", ""], "ShardId": "7"}, {"Data": ["0", ""], "ShardId": "-1"},
                        *[{"Data": ["1", key], "PartitionKey": key} for key in keys])
    assert failures(reply) == [(2, "NoSuchShard"), (3, "InvalidShardId")]
    assert topic.values(1) == [["0", ""], ["0", ""]] + [
        ["1", key] for key in keys if hashlib.md5(key.encode()).digest()[0] >= 0x80]


def test_cursors(emulator, topic):
    now = emulator.now()
    emulator.publish("shop", "t", [Record([i], system_time=now - 900 + i * 100) for i in range(5)])
    emulator.expire("shop", "t", 0, before=1)

    def found(kind, **where):
        cursor = topic.seek(kind, **where)
        return cursor["Sequence"], sequences(topic.read(cursor["Cursor"], limit=1))
    assert found("OLDEST") == found("SYSTEM_TIME", SystemTime=0) == (1, [1])
    assert found("LATEST") == (4, [4])
    assert found("SEQUENCE", Sequence=2) == found("SYSTEM_TIME", SystemTime=now - 700) == (2, [2])
    assert found("SYSTEM_TIME", SystemTime=now - 699) == (3, [3])
    assert found("SEQUENCE", Sequence=5) == found("SYSTEM_TIME", SystemTime=now) == (5, [])
    assert topic.seek("LATEST")["RecordTime"] == now - 500
    for where in ({"Sequence": 0}, {"Sequence": 6}):
        assert error_code(topic.seek, "SEQUENCE", **where) == "SeekOutOfRange"
    assert error_code(topic.seek, "SYSTEM_TIME", SystemTime=now + 10**7) == "SeekOutOfRange"
    emulator.configure(seek_past_newest=False, seek_error="InvalidParameter")
    assert error_code(topic.seek, "SEQUENCE", Sequence=5) == "InvalidParameter"
    assert topic.seek("SEQUENCE", shard=1, Sequence=0)["Sequence"] == 0


def test_cursors_of_a_shard_with_no_records(emulator, topic):
    assert topic.seek("LATEST")["Sequence"] == 0
    emulator.configure(empty_latest=-1)
    assert (topic.seek("OLDEST")["Sequence"], topic.seek("LATEST")["Sequence"]) == (0, -1)
    emulator.publish("shop", "t", rows(5))
    emulator.expire("shop", "t")
    for reading, sequence in [("next", 5), ("last", 4), ("zero", 0), ("minus_one", -1)]:
        emulator.configure(expired_sequence=reading)
        assert topic.seek("OLDEST")["Sequence"] == topic.seek("LATEST")["Sequence"] == sequence
    cursor = topic.seek()["Cursor"]
    assert topic.read(cursor)["NextCursor"] == cursor
    emulator.publish("shop", "t", rows(1))
    assert sequences(topic.read(cursor)) == [5]


def test_records_and_cursors_expire(emulator, topic):
    emulator.publish("shop", "t", rows(2))
    emulator.advance_clock(days=4)
    emulator.publish("shop", "t", rows(1))
    first = topic.seek()["Cursor"]
    emulator.configure(retention=False)
    emulator.advance_clock(days=4)
    assert sequences(topic.read(first)) == [0, 1, 2]
    emulator.configure(retention=True)
    assert sequences(topic.read()) == [2]
    last = topic.seek()["Cursor"]
    assert error_code(topic.read, first) == error_code(topic.read, last, shard=1) == "InvalidCursor"
    emulator.expire_cursors("shop", "t")
    assert error_code(topic.read, last) == error_code(topic.read, "rubbish") == "InvalidCursor"
    assert sequences(topic.read()) == [2]


@pytest.mark.parametrize("unmarked", [False, True])
def test_a_topic_created_anew(emulator, unmarked):
    emulator.set_clock(frozen=True)
    emulator.configure(cursors_outlive_topic=unmarked, distinct_create_times=not unmarked)
    topic = Probe(emulator, "t")
    emulator.create_topic("shop", "t", FIELDS)
    emulator.publish("shop", "t", rows(50))
    created, cursor = topic.describe()["CreateTime"], topic.seek()["Cursor"]
    topic.read()  # the page is now cached
    emulator.delete_topic("shop", "t")
    emulator.create_topic("shop", "t", FIELDS)
    emulator.publish("shop", "t", [[7, "new"]] * 50)
    assert topic.read()["Records"][0]["Data"] == ["7", "new"]
    assert (topic.describe()["CreateTime"] == created) == unmarked
    assert (topic.read_reply(cursor).status == 200) == unmarked


def test_split_merge_and_extend(emulator, topic):
    emulator.publish("shop", "t", rows(1))
    assert emulator.split("shop", "t", 0, "4" + "0" * 31) == [2, 3]
    assert error_code(emulator.merge, "shop", "t", 2, 1) == "InvalidParameter"
    assert emulator.merge("shop", "t", 3, 1) == 4
    assert [(each["State"], each["BeginHashKey"][0], each["EndHashKey"][0], each["ParentShardIds"])
            for each in emulator.shards("shop", "t")] == [
        ("CLOSED", "0", "7", []), ("CLOSED", "7", "F", []), ("ACTIVE", "0", "4", ["0"]),
        ("CLOSED", "4", "7", ["0"]), ("ACTIVE", "4", "F", ["3", "1"])]
    assert error_code(topic.read, topic.read()["NextCursor"]) == "InvalidShardOperation"
    assert failures(topic.write({"Data": ["1", ""], "ShardId": "0"})) == [
        (0, "InvalidShardOperation")]
    emulator.extend("shop", "t", 3)
    emulator.configure(shard_order="descending")
    newest = emulator.shards("shop", "t")[0]
    assert (newest["ShardId"], newest["BeginHashKey"], newest["ParentShardIds"]) == (
        "5", "A" * 32, [])


def test_a_topic_that_extends_has_no_hash_ranges(emulator):
    emulator.create_topic("shop", "t", FIELDS, extend=True)
    emulator.extend("shop", "t", 2)
    assert {(each["BeginHashKey"], each["EndHashKey"])
            for each in emulator.shards("shop", "t")} == {("0" * 32, "F" * 32)}
    assert error_code(emulator.split, "shop", "t", 0) == "OperationDenied"
    assert failures(Probe(emulator, "t").write({"Data": ["1", ""], "PartitionKey": "k"})) == [
        (0, "InvalidParameter")]


def test_the_number_of_shards_is_limited(emulator):
    emulator.create_topic("shop", "t", shards=256)
    assert error_code(emulator.split, "shop", "t", 0) == "OperationDenied"
    pair = (0, 1)
    for _ in range(85):
        pair = emulator.split("shop", "t", emulator.merge("shop", "t", *pair))
    last = emulator.merge("shop", "t", *pair)
    assert (last, error_code(emulator.split, "shop", "t", last)) == (511, "OperationDenied")


def test_shards_can_be_held_and_hidden(emulator, topic):
    def states():
        return [each["State"] for each in emulator.shards("shop", "t")]
    emulator.configure(hold_shards=True)
    emulator.split("shop", "t", 0)
    assert states() == ["CLOSING", "ACTIVE", "OPENING", "OPENING"]
    assert error_code(topic.seek) == "InvalidShardOperation"
    emulator.configure(unavailable_error="ShardNotReady")
    assert error_code(topic.seek, shard=2) == "ShardNotReady"
    emulator.settle("shop", "t")
    emulator.set_shard("shop", "t", 0, listed=False)
    emulator.set_shard("shop", "t", 1, state="INACTIVE", parents=[3])
    assert states() == ["INACTIVE", "ACTIVE", "ACTIVE"]
    assert [each["ParentShardIds"] for each in emulator.shards("shop", "t")] == [
        ["3"], ["0"], ["0"]]
    assert error_code(topic.seek) == "NoSuchShard"


def test_records_that_share_a_sequence(emulator, topic):
    for _ in range(3):
        emulator.publish("shop", "t", rows(3), shared_sequence=True)
    page = topic.read(limit=4)
    assert sequences(page) == [0, 0, 0, 1]
    assert sequences(topic.read(page["NextCursor"])) == [1, 1, 2, 2, 2]
    assert sequences(topic.read(topic.seek("LATEST")["Cursor"])) == [2, 2, 2]
    assert len(topic.batches(limit=2)) == 2
    emulator.configure(pages_split_sequences=False, batch_limit="records", batch_sequences="own")
    assert sequences(topic.read(limit=4)) == [0, 0, 0, 1, 1, 1]
    (batch,) = topic.batches(limit=2)
    topic.write_batch(batch)
    assert sequences(topic.read())[9:] == [3, 4, 5]


@pytest.mark.parametrize("version, header", [(0, 40), (1, 36), (1, 40), (1, 48)])
@pytest.mark.parametrize("codec, number", [("none", 0), ("zlib", 1), ("lz4", 2), ("zstd", 3),
                                           ("zlib_as_3", 3)])
def test_a_batch_that_was_read_can_be_written(emulator, topic, version, header, codec, number):
    emulator.configure(batch_codec=codec, batch_header_bytes=header)
    values = [["1", None], ["2", ""], ["3", "7 bytes"], ["4", "8 bytes!"], ["5", b"\xff\0"]]
    emulator.publish("shop", "t", values, shared_sequence=True, attributes={"a": "", "b": "é"})
    emulator.append_field("shop", "t", "later")
    (batch,) = topic.batches(version=["1.1", "1.2"][version])
    assert (batch[4], batch[20] & 3) == (version, number)
    assert version == 0 or struct.unpack_from("<I", batch, 28) == (header,)
    assert topic.write_batch(batch).status == 200
    assert topic.values()[5:] == [row + [None] * (header == 36) for row in values]
    assert emulator.read("shop", "t")[-1].attributes == {"a": "", "b": "é"}


def test_avro_maps_in_several_blocks_and_unchecked_batches(emulator, topic):
    row = b"\x02\x00" + b"\x02" + b"\x01\x08\x02a\x02x" + b"\x02\x02b\x02y" + b"\x00"
    batch = wire.avro_batch(row, 1)
    assert error_code(topic.write_batch, batch[:-2] + b"z\0") == "MalformedRecord"
    emulator.configure(batch_checksum=False)
    assert topic.write_batch(batch[:16] + bytes(4) + batch[20:]).status == 200
    assert emulator.read("shop", "t")[0].attributes == {"a": "x", "b": "y"}
    assert topic.batches(version="1.2")[0][16:20] == bytes(4)


def test_schema_versions(emulator):
    emulator.create_topic("shop", "t", FIELDS, registry=True)
    topic = Probe(emulator, "t")
    for version in (1, 2, 3, 3):
        assert emulator.register_schema("shop", "t", [(f"f{version}", "STRING")]) == version
    assert error_code(emulator.append_field, "shop", "t", "more") == "OperationDenied"
    emulator.publish("shop", "t", rows(1), schema_version=0)
    emulator.publish("shop", "t", [["x"]])
    assert [batch[24] for batch in topic.batches(version="1.2")] == [0, 3]
    emulator.delete_schema("shop", "t", 1)

    def listed(page):
        reply = emulator.call("POST", topic.path, Action="listschema", PageNumber=page, PageSize=9)
        return [each["VersionId"] for each in reply["RecordSchemaList"]], reply.get("PageCount")
    emulator.configure(schema_page_size=2, type_case="lower")
    assert [listed(1), listed(2), listed(-1)] == [([0, 2], 2), ([3], 2), ([0, 2, 3], None)]
    emulator.configure(schema_page_size=0)
    assert listed(1) == ([0, 2, 3], None)
    assert json.loads(topic.describe()["RecordSchema"]) == {
        "fields": [{"name": "f3", "type": "string"}]}


def test_http_compression(emulator, topic):
    emulator.publish("shop", "t", rows(100))
    plain = topic.read_reply().body
    for name in ("lz4", "zstd", "deflate", "zlib"):
        reply = topic.read_reply(headers={"Accept-Encoding": name})
        assert reply.headers["content-encoding"] == name and len(reply.body) < len(plain)
        # The page, sent back as it came, is a request that names no action.
        echoed = emulator.send("POST", topic.path + "/shards", reply.body, {
            "Content-Encoding": name, "x-datahub-content-raw-size": str(len(plain))})
        assert b"There is no 'POST' with action ''" in echoed.body
    assert zlib.decompress(reply.body) == plain
    assert b"InvalidCursor" in zlib.decompress(
        topic.read_reply("rubbish", headers={"Accept-Encoding": "zlib"}).body)
    assert topic.read_reply(headers={"Accept-Encoding": "gzip, lz4"}).body == plain
    emulator.configure(compress_replies=False)
    assert topic.read_reply(headers={"Accept-Encoding": "lz4"}).body == plain


@pytest.mark.parametrize("refusal, words", [("malformed_record", b"MalformedRecord"),
                                            ("parse_failed", b"Parse body failed")])
def test_an_old_server(emulator, topic, refusal, words):
    emulator.publish("shop", "t", rows(1))
    emulator.act_as_old_server(refusal)
    assert words in topic.binary_reply(wire.PROTOBUF).body
    page = topic.read_reply(headers={"Accept-Encoding": "zstd"}).json()
    assert "LatestSeq" not in page and "Sequence" not in page["Records"][0]
    assert "ExtraConfig" not in topic.describe()


def test_readings_of_formats_and_statuses(emulator, topic):
    emulator.create_topic("shop", "batched", FIELDS, batch=True)
    batched = Probe(emulator, "batched")

    def statuses():
        return [each.binary_reply(content_type).status
                for each in (topic, batched) for content_type in (wire.PROTOBUF, wire.BATCH)]
    assert statuses() == [200, 200, 200, 200]
    emulator.configure(wrong_format="refuse")
    assert statuses() == [200, 400, 400, 200]
    emulator.configure(batch_needs_new_client=True, error_status=500)
    assert statuses() == [200, 500, 500, 500]
    assert batched.binary_reply(wire.BATCH, version="1.2").status == 200
    emulator.publish("shop", "t", rows(3))
    for reading, latest in [("present", [2]), ("unknown", [-1]), ("absent", [])]:
        emulator.configure(latest_fields=reading)
        assert topic.read_binary(wire.PROTOBUF)[5] == latest
    emulator.configure(max_page_bytes=1)
    assert sequences(topic.read()) == [0]
