"""What the official SDKs and their tests expect of the service."""

import json

import pytest

from harness import wire
from harness.probe import Probe, error_code

FIELDS = [("id", "BIGINT"), ("s", "STRING")]
ROW = b"\x02\x02" + b"\x02\x02v" + b"\x00"  # (1, 'v') with no attributes, in Avro
SUBSCRIPTIONS = "/projects/shop/topics/t/subscriptions"


@pytest.fixture
def topic(emulator):
    emulator.create_topic("shop", "t", FIELDS, shards=2)
    return Probe(emulator, "t")


def create_topic(emulator, name="t", field="f"):
    return emulator.call(
        "POST", f"/projects/shop/topics/{name}", ShardCount=1, Lifecycle=1, RecordType="TUPLE",
        Comment="",
        RecordSchema=json.dumps({"fields": [{"name": field, "type": "STRING", "comment": False}]}))


def test_a_comment_may_be_empty_and_a_name_begins_with_a_letter(emulator):
    assert error_code(emulator.call, "POST", "/projects/1st", Comment="") == "InvalidParameter"
    for names in [{"name": "_t"}, {"field": "1f"}, {"field": "System_Time"}]:
        assert error_code(create_topic, emulator, **names) == "InvalidParameter"
    create_topic(emulator, field="_operation_type_")
    assert emulator.describe_topic("shop", "t")["Comment"] == ""
    assert '"comment":false' in emulator.describe_topic("shop", "t")["RecordSchema"]
    assert error_code(emulator.call, "POST", "/projects/shop/topics/t", Action="appendfield",
                      FieldName="1f", FieldType="string") == "InvalidParameter"


def test_a_new_shard_cannot_be_split_for_five_seconds(emulator):
    def split(shard):
        return emulator.call("POST", "/projects/shop/topics/t/shards", Action="split",
                             ShardId=shard)
    emulator.set_clock(frozen=True)
    create_topic(emulator)
    emulator.advance_clock(milliseconds=4999)
    assert error_code(split, "0") == "LimitExceeded"
    emulator.advance_clock(milliseconds=1)
    split("0")
    assert error_code(split, "1") == "LimitExceeded"


def test_a_short_row_fails_alone_unless_the_path_names_a_shard(topic):
    request = wire.message(*((1, wire.message((9, wire.cells(*values))))
                             for values in [(b"1", b"a"), (b"2",), (b"3", None)]))
    assert b"Record field size not match" in topic.send_binary(wire.PROTOBUF, "pub", request).body
    assert topic.values() == []
    reply = wire.fields(wire.unframe(topic.send_binary(wire.PROTOBUF, "pub", request, None).body))
    assert [wire.fields(each)[1] + wire.fields(each)[2] for each in reply[2]] == [
        [1, b"MalformedRecord"]]
    assert sorted(topic.values()) == [["1", "a"], ["3", None]]


def test_batches_are_served_as_written_even_if_they_do_not_parse(emulator, topic):
    batches = [wire.avro_batch(ROW * 2, 2), wire.avro_batch(ROW, 2), wire.avro_batch(ROW, 1)]
    for batch in batches:
        assert topic.write_batch(batch).status == 200
    assert topic.batches(version="1.1") == topic.batches(version="1.2") == batches
    assert [each["Data"] for each in topic.read(limit=2)["Records"]] == [["1", "v"]] * 2
    assert [sorted(wire.fields(each)) for each in topic.read_binary(wire.PROTOBUF, 1)[4]] == [
        [4, 5, 6, 7, 9, 10]]
    assert error_code(topic.read) == "OperationDenied"
    emulator.configure(batch_version="0")
    assert [batch[4] for batch in topic.batches()] == [0, 1, 0]


def test_the_life_of_a_subscription(emulator, topic):
    def listed(**keys):
        reply = emulator.call("POST", SUBSCRIPTIONS, Action="list",
                              **{"PageIndex": 1, "PageSize": 2, **keys})
        return reply["TotalCount"], [each["Comment"] for each in reply["Subscriptions"]]
    ids = [emulator.call("POST", SUBSCRIPTIONS, Action="create", Comment=comment)["SubId"]
           for comment in ("one", "two", "three")]
    assert [listed(), listed(PageIndex=2), listed(Search="tw")] == [
        (3, ["one", "two"]), (3, ["three"]), (1, ["two"])]
    assert error_code(listed, PageIndex=0) == "InvalidParameter"
    path = f"{SUBSCRIPTIONS}/{ids[0]}"
    emulator.call("PUT", path, State=0)
    emulator.call("PUT", path, Comment="new")
    found = emulator.call("GET", path)
    assert (found["SubId"], found["State"], found["Comment"]) == (ids[0], 0, "new")
    assert error_code(emulator.call, "GET", path.lower()) == "NoSuchSubscription"
    emulator.call("DELETE", path)
    assert error_code(emulator.call, "GET", path) == "NoSuchSubscription"


@pytest.mark.parametrize("quoted", [False, True])
def test_a_commit_needs_the_current_session_and_version(emulator, topic, quoted):
    emulator.configure(quote_session_ids=quoted)
    subscription = emulator.create_subscription("shop", "t")
    path = f"{SUBSCRIPTIONS}/{subscription}"

    def open_shard(shard="0"):
        return emulator.call("POST", f"{path}/offsets", Action="open",
                             ShardIds=[shard])["Offsets"][shard]

    def put(action, offset, shards="0", **changes):
        emulator.call("PUT", f"{path}/offsets", Action=action,
                      Offsets={shard: {**offset, **changes} for shard in shards})

    def sequences():
        return {shard: offset["Sequence"]
                for shard, offset in emulator.offsets("shop", "t", subscription).items()}

    first = open_shard()
    assert (first["Sequence"], first["Timestamp"], first["SessionId"]) == (
        -1, -1, "1" if quoted else 1)
    assert error_code(open_shard, "7") == "NoSuchShard"
    assert error_code(put, "commit", first, "01", Sequence=5) == "OffsetSessionClosed"
    assert sequences() == {0: -1, 1: -1}
    put("commit", first, Sequence=99)
    second = open_shard()
    assert error_code(put, "commit", first) == "OffsetSessionChanged"
    put("reset", {"Sequence": 3, "Timestamp": 0})
    assert error_code(put, "commit", second) == "OffsetReseted"
    emulator.configure(list_unused_offsets=False)
    assert (second["Sequence"], sequences()) == (99, {0: 3})
    put("commit", second, Version=second["Version"] + 1, Sequence=4)
    emulator.call("PUT", path, State=0)
    assert error_code(put, "commit", second) == error_code(open_shard) == "SubscriptionOffline"
    assert sequences() == {0: 4}


def test_subscription_calls_of_the_sdks_are_answered_with_the_keys_they_read(emulator, topic,
                                                                             vectors):
    bodies = json.loads((vectors / "subscriptions/bodies.json").read_text())
    routes = {  # by the name of the SDK's test
        "createsubscription": ("POST", ""), "listsubscription": ("POST", ""),
        "updatesubscription": ("PUT", "/{}"), "updatesubscriptionstate": ("PUT", "/{}"),
        "opensubscriptionsession": ("POST", "/{}/offsets"),
        "getsubscriptionoffset": ("POST", "/{}/offsets"),
        "commitsubscriptionoffset": ("PUT", "/{}/offsets"),
        "resetsubscriptionoffset": ("PUT", "/{}/offsets"),
        "resetsubscriptionoffsets": ("PUT", "/{}/offsets")}

    def shape(value, path=""):
        if isinstance(value, dict):
            return {each for key in value for each in shape(value[key], f"{path}/{key}")}
        return shape(value[0], path) if isinstance(value, list) else {(path, type(value))}

    requests = [each for each in bodies
                if each["kind"] == "request" and each["test"].lower()[4:] in routes]
    assert len(requests) == 14
    for request in requests:
        subscription = emulator.create_subscription("shop", "t")
        emulator.subscription("POST", "shop", "t", f"{subscription}/offsets", Action="open",
                              ShardIds=["0"])
        method, path = routes[request["test"].lower()[4:]]
        reply = emulator.call(method, SUBSCRIPTIONS + path.format(subscription), **request["body"])
        for each in bodies:
            if (each["kind"], each["test"]) == ("reply", request["test"]):
                assert shape(each["body"]) <= shape(reply), each["source"]
