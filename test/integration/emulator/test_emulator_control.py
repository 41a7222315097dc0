"""The emulator's control routes: faults, counters, bulk load, cache and reset."""

import http.client
import json
import re
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import wire
from harness.emulator import EmulatorError, Record
from harness.probe import Probe, error_code
from harness.system import CHECKOUT, wait_until


@pytest.fixture
def topic(emulator):
    emulator.create_topic("shop", "t", [("id", "BIGINT")], shards=2)
    emulator.publish("shop", "t", [[i] for i in range(100)])
    return Probe(emulator, "t")


def test_a_rule_is_scoped_and_counted(emulator, topic):
    emulator.create_topic("shop", "other")
    rule = emulator.fault("throttle", project="SHOP", topic="t", shard=0, action="read", skip=1,
                          times=2)
    assert topic.read_reply(shard=1).status == Probe(emulator, "other").read_reply().status == 200
    assert [topic.read_reply().status for _ in range(4)] == [200, 429, 429, 200]
    assert emulator.fired(rule) == emulator.count("errors") == 2
    assert emulator.count(topic="t", shard=0, action="read") == 4
    assert emulator.count("records", action="read") == 200


def test_a_seed_fixes_the_random_faults(emulator):
    def outcomes(seed):
        rule = emulator.fault("error", probability=0.5, seed=seed)
        statuses = [emulator.send("GET", "/projects").status for _ in range(40)]
        emulator.clear_faults(rule)
        return statuses
    assert outcomes(1) == outcomes(1) != outcomes(2)
    assert 10 <= outcomes(1).count(500) <= 30


def test_faults_that_answer(emulator, topic):
    def answer(kind, **rule):
        emulator.fault(kind, times=1, **rule)
        return emulator.send("DELETE", topic.path)
    reply = answer("error", code="TopicOffline", message="gone", status=418)
    assert (reply.status, json.loads(reply.body)) == (
        418, {"ErrorCode": "TopicOffline", "ErrorMessage": "gone"})
    reply = answer("reply")
    assert (reply.status, reply.headers["content-type"], reply.body[:6]) == (
        502, "text/html", b"<html>")
    assert answer("reply", status=200, body="[").body == b"["
    reply = answer("redirect", location="/elsewhere")
    assert (reply.status, reply.headers["location"]) == (307, "/elsewhere")
    assert topic.describe()["ShardCount"] == 2


@pytest.mark.parametrize("kind, failure, stored", [
    ("drop", http.client.RemoteDisconnected, []),
    ("lose_reply", http.client.RemoteDisconnected, [["7"]]),
    ("cut", http.client.IncompleteRead, [["7"]])])
def test_faults_that_close_the_connection(emulator, topic, kind, failure, stored):
    emulator.fault(kind)
    with pytest.raises(failure):
        topic.write({"Data": ["7"], "ShardId": "1"})
    assert topic.values(1) == stored


@pytest.mark.parametrize("rule", [{"kind": "stall"}, {"kind": "latency", "ms": 10**9},
                                  {"kind": "trickle", "ms": 10**9}], ids=str)
def test_a_held_request_goes_on_when_its_rule_is_removed(emulator, topic, rule):
    emulator.fault(action="read", **rule)
    with ThreadPoolExecutor() as pool:
        page = pool.submit(topic.read)
        wait_until(emulator.fired)
        assert topic.describe() and not page.done()
        emulator.clear_faults()
        assert page.result()["RecordCount"] == 100


def test_a_stalled_request_ends_with_its_client(emulator, topic):
    emulator.fault("stall")
    connection = emulator.connect()
    connection.request("DELETE", topic.path, headers=emulator.sign("DELETE", topic.path))
    wait_until(lambda: emulator.stats()["stalled"] == 1)
    connection.close()
    wait_until(lambda: emulator.stats()["stalled"] == 0)
    assert len(topic.values()) == 100


def test_latency_and_trickle_end_by_themselves(emulator, topic):
    whole = topic.read()
    emulator.fault("latency", ms=1)
    emulator.fault("trickle", bytes=1000, ms=1)
    assert topic.read() == whole and emulator.fired() == 4


def test_damaged_bodies(emulator, topic):
    def damaged(read, kind, **rule):
        emulator.fault(kind, action="read", times=1, **rule)
        return read().body

    def zipped():
        return topic.read_reply(headers={"Accept-Encoding": "zlib"})
    whole = topic.read_reply().body
    assert damaged(topic.read_reply, "truncate", bytes=9) == whole[:9]
    with pytest.raises(json.JSONDecodeError):
        json.loads(zlib.decompress(damaged(zipped, "corrupt")))
    with pytest.raises(zlib.error):
        zlib.decompress(damaged(zipped, "corrupt", layer="wire"))
    with pytest.raises(ValueError, match="header does not fit"):
        wire.unframe(damaged(lambda: topic.binary_reply(wire.PROTOBUF), "corrupt"))
    frame = damaged(lambda: topic.binary_reply(wire.BATCH), "corrupt", layer="batch")
    last_batch = wire.fields(wire.fields(wire.unframe(frame))[4][-1])[6][0]
    assert b"checksum" in topic.write_batch(last_batch).body
    assert topic.read_reply().body == whole  # the cache holds no damage


def test_short_pages(emulator, topic):
    emulator.fault("short_page", action="read", records=0, times=1)
    emulator.fault("short_page", action="read", records=3)
    assert [topic.read()["RecordCount"], topic.read()["RecordCount"]] == [0, 3]


@pytest.mark.parametrize("rule, failed", [({}, [2, 3]), ({"indexes": [0, 2]}, [0, 2]),
                                          ({"from_index": 1}, [1, 2, 3])])
def test_partly_failed_writes(emulator, topic, rule, failed):
    emulator.fault("fail_records", **rule)
    records = wire.message(*[(1, wire.message((1, b"1"), (9, wire.cells(b"%d" % i))))
                             for i in range(4)])
    assert error_code(topic.send_binary, wire.PROTOBUF, "pub", records, 1) == "LimitExceeded"
    reply = wire.fields(wire.unframe(topic.send_binary(wire.PROTOBUF, "pub", records, None).body))
    assert [wire.fields(failure)[1][0] for failure in reply[2]] == failed
    assert topic.values(1) == [[str(i)] for i in range(4) if i not in failed]


def test_requests_are_listed(emulator, topic):
    reply = topic.read_reply(limit=5, headers={"x-datahub-sub-id": "s", "Accept-Encoding": "lz4"})
    (request,) = emulator.requests(action="read")
    assert request.items() >= {
        "format": "json", "subscription_id": "s", "accept_encoding": "lz4", "limit": 5,
        "bytes": len(reply.body), "request_id": reply.headers["x-datahub-request-id"]}.items()
    assert emulator.stats()["cpu_seconds"] > 0
    emulator.reset_stats()
    assert (emulator.requests(), emulator.count()) == ([], 0)


def test_mistakes_in_a_control_call_are_refused(emulator, topic):
    for mistake in [
            lambda: emulator.fault("melt"),
            lambda: emulator.fault("stall", action="sub"),
            lambda: emulator.fault("stall", ms=1),
            lambda: emulator.configure(zstd=False, batch_codec="gzip"),
            lambda: emulator.configure(zstd=False, zsdt=False),
            lambda: emulator.publish("shop", "t", [[1]], system_time=emulator.now() - 60_000),
            lambda: emulator.publish("shop", "t", [[1], Record([2], system_time=5)], shard=1)]:
        assert error_code(mistake) == "InvalidParameter"
    assert emulator.configure()["zstd"] and len(topic.values()) == 100


def test_unvalidated_records_are_served_except_in_batches(emulator, topic):
    assert error_code(emulator.publish, "shop", "t", [["x", "y"]]) == "MalformedRecord"
    emulator.publish("shop", "t", [["x", "y"]], validate=False)
    assert topic.read()["Records"][-1]["Data"] == ["x", "y"]
    assert error_code(topic.binary_reply, wire.BATCH) == "OperationDenied"


@pytest.mark.parametrize("csv", [False, True])
def test_the_output_of_copy_loads(db, emulator, tmp_path, csv):
    emulator.create_topic("shop", "t", [("s", "STRING"), ("b", "BOOLEAN"), ("at", "TIMESTAMP")])
    db.sql(r"""SET TimeZone = 'America/St_Johns';
               CREATE TABLE t (s text, b boolean, at timestamptz);
               INSERT INTO t VALUES (E'a\tb\n"c",\\N\r', true, '2024-02-29 01:02:03.45+08'),
                                    ('', false, '1900-01-01'), ('\N', NULL, NULL), (NULL, true,
                                    '9999-12-31 12:00:00.999999')""")
    with open(tmp_path / "rows", "wb") as out:
        db.connection.cursor().copy_expert("COPY t TO STDOUT" + " CSV" * csv, out)
    assert emulator.load("shop", "t", (tmp_path / "rows").read_bytes(), csv=csv) == 4
    assert [tuple(row) for row in Probe(emulator, "t").values()] == db.rows(
        "SELECT s, b::text, (extract(epoch FROM at) * 1e6)::bigint::text FROM t")


def test_a_load_is_spread_over_shards_sequences_and_time(emulator):
    emulator.create_topic("shop", "t", [("id", "BIGINT")], shards=2)
    with pytest.raises(EmulatorError, match="Row 2: Expected 1 columns"):
        emulator.load("shop", "t", "1\n2\t3\n")
    start_time = emulator.now()
    emulator.load("shop", "t", "1\n2\n", repeat=3, per_sequence=2, start_time=start_time,
                  end_time=start_time + 50)
    assert [(each.shard, each.sequence, each.system_time - start_time, each.values)
            for each in emulator.read("shop", "t")] == [
        (0, 0, 0, ["1"]), (0, 0, 0, ["1"]), (0, 1, 40, ["1"]),
        (1, 0, 10, ["2"]), (1, 0, 10, ["2"]), (1, 1, 50, ["2"])]


def test_a_load_by_key_goes_where_a_write_would(emulator):
    for name in ("loaded", "written"):
        emulator.create_topic("shop", name, [("id", "BIGINT")], shards=4)
    emulator.load("shop", "loaded", "".join(f"{i}\n" for i in range(50)), key="id")
    Probe(emulator, "written").write(*[{"Data": [str(i)], "PartitionKey": str(i)}
                                       for i in range(50)])
    assert Probe(emulator, "loaded").values() == Probe(emulator, "written").values()


def test_the_cache_is_warmed_bounded_and_never_stale(emulator, topic):
    assert emulator.warm("shop", "t", "json", "none", limit=50) == 2
    topic.read(topic.read(limit=50)["NextCursor"], limit=50)
    assert emulator.stats().items() >= {"cache_hits": 2, "cache_misses": 2}.items()
    emulator.publish("shop", "t", [[100]])
    assert topic.read(limit=50)["LatestSeq"] == 100
    emulator.configure(record_sequences=False, cache_bytes=10_000)
    assert "Sequence" not in topic.read(limit=50)["Records"][0]
    assert 0 < emulator.stats()["cache_bytes"] <= 10_000


def test_reset(emulator, topic):
    defaults, now = emulator.configure(), emulator.now()
    emulator.configure(zstd=False)
    emulator.fault("drop")
    emulator.set_clock(0)
    emulator.delete_key(emulator.access_id)
    emulator.reset()
    assert emulator.call("GET", "/projects") == {"ProjectNames": []}
    assert emulator.configure() == defaults and emulator.now() >= now


def test_the_manual_lists_every_setting_with_its_default(emulator):
    section = (CHECKOUT / "docs/emulator.md").read_text().split("## Settings")[1]
    documented = dict(re.findall(r"^\| `(\w+)` \| `?([\w ]+?)[`,;|]", section, re.MULTILINE))
    assert documented == {
        name: f"{value >> 20} MB " if name in ("cache_bytes", "max_page_bytes")
        else json.dumps(value).strip('"') for name, value in emulator.configure().items()}
