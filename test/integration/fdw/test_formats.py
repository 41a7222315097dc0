"""One data set gives the same rows through every format, codec and reading of the protocol."""

import itertools
from datetime import datetime, timezone
from decimal import Decimal

import pytest

from harness.emulator import Record
from harness.system import wait_until

FIELDS = [("tiny", "TINYINT"), ("small", "SMALLINT"), ("regular", "INTEGER"),
          ("id", "BIGINT", True), ("single", "FLOAT"), ("twice", "DOUBLE"), ("exact", "DECIMAL"),
          ("words", "STRING"), ("flag", "BOOLEAN"), ("at", "TIMESTAMP"), ("doc", "JSON")]
COLUMNS = """tiny smallint, small smallint, regular integer, id bigint, single real,
             twice double precision, exact numeric, words text, flag boolean, at timestamptz,
             doc jsonb, later text"""
ALL = "tiny, small, regular, id, single, twice, exact, words, flag, at, doc, later, _attributes"
ROWS = [
    (-128, -32768, -2**31, -2**63, 1.5, "1.0000000000000001e-01",
     Decimal("12345678901234567890.0123456789"), '订单 héllo 😀 "q" \\ \n\t', True,
     datetime(9999, 12, 31, 15, 59, 58, 999999, timezone.utc), '{"a": [1, null]}'),
    (127, 32767, 2**31 - 1, 2**63 - 1, "-Infinity", "1.e+308", "1E+3", "", "FALSE",
     datetime(1, 1, 2, tzinfo=timezone.utc), "null"),
    (None, None, None, 0, None, None, None, None, None, None, None),
    (0, 0, 0, 1, "NaN", "inf", "-0.010", "7 bytes", "1", datetime(1969, 12, 31, 23, 59, 59, 999999,
                                                                  timezone.utc), '""'),
    (1, 1, 1, 2, "3.4028235e38", "5e-324", "0", "8 bytes!", "0", None, None),
    (1, 1, 1, 3, "0.1", "-0", "1234567", "long " * 20_000, None, None, None),
] + [(i % 100, i, -i, i, i / 4, i / 7, Decimal(i) / 8, f"row {i}", i % 2 == 0, None, f"[{i}]")
     for i in range(10, 70)]
PROTOCOLS = ["json", "protobuf", "batch"]
COMPRESSIONS = ["none", "lz4", "zstd", "deflate"]

READINGS = [
    {}, {"batch_version": 0}, {"batch_header_bytes": 36}, {"batch_header_bytes": 64},
    {"batch_checksum": False}, {"batch_needs_new_client": True}, {"batch_limit": "records"},
    {"pages_split_sequences": False}, {"wrong_format": "refuse"}, {"latest_fields": "absent"},
    {"latest_fields": "unknown"}, {"zstd": False}, {"compress_replies": False},
    {"seek_past_newest": False}, {"seek_past_newest": False, "seek_error": "InvalidParameter"},
    {"empty_latest": -1}, {"expired_sequence": "last"}, {"expired_sequence": "zero"},
    {"expired_sequence": "minus_one"}, {"error_status": 400}, {"error_status": 500},
    {"shard_order": "descending"}, {"type_case": "lower"}, {"max_page_bytes": 1}]


def create_source(db, name, columns=COLUMNS, **options):
    listed = ", ".join(f"{key} '{value}'" for key, value in {"topic": "t", **options}.items())
    db.sql(f"""DROP FOREIGN TABLE IF EXISTS {name};
               CREATE FOREIGN TABLE {name} ({columns}, _attributes jsonb, _shard integer,
                   _sequence bigint, _batch_index integer, _system_time timestamptz)
               SERVER hub OPTIONS ({listed})""")


def as_text(db, table, columns=ALL):
    """As text, which tells 1.0 from 1.00 and -0 from 0, and has NaN equal to itself."""
    return sorted(db.column(f"SELECT ROW({columns})::text FROM {table}"))


def expect(db, rows):
    """Adds rows to the table `expected`, which PostgreSQL's own input functions fill."""
    db.sql(f"CREATE TABLE IF NOT EXISTS expected ({COLUMNS}, _attributes jsonb)")
    for row in rows:
        values = [None if value is None else str(value) for value in (*row, None)[:12]]
        db.sql(f"INSERT INTO expected VALUES ({'%s, ' * 12} %s)", *values,
               '{"k": "é", "empty": ""}' if row[3] % 2 else '{"n": "1"}')


def publish(db, emulator, rows, shard):
    """In sequences of five records."""
    expect(db, rows)
    for start in range(0, len(rows), 5):
        emulator.publish("shop", "t", [
            Record(row, {"k": "é", "empty": ""} if row[3] % 2 else {"n": "1"})
            for row in rows[start:start + 5]], shard, shared_sequence=True)


def fill_topic(db, emulator, **mode):
    """Shard 0 is closed, 1 and 3 are active and 2 is empty. A field is appended on the way."""
    emulator.create_topic("shop", "t", FIELDS, shards=3, **mode)
    publish(db, emulator, ROWS[:23], 0)
    publish(db, emulator, ROWS[23:40], 1)
    emulator.split("shop", "t", 0)
    emulator.append_field("shop", "t", "later")
    publish(db, emulator, [(*row, "appended") for row in ROWS[40:50]], 1)
    publish(db, emulator, [(*row, None) for row in ROWS[50:]], 3)


def reads(emulator, key):
    """The values of one key among the reads that gave a page of records."""
    return {request[key] for request in emulator.requests(action="read") if request["records"] > 1}


def test_every_format_and_compression(db, emulator):
    fill_topic(db, emulator)
    positions = set()
    for protocol, compression in itertools.product(PROTOCOLS, COMPRESSIONS):
        emulator.reset_stats()
        create_source(db, "src", protocol=protocol, compression=compression, fetch_size=7)
        assert as_text(db, "src") == as_text(db, "expected"), (protocol, compression)
        assert reads(emulator, "format") == {protocol}
        if protocol != "batch":  # batches are compressed inside
            assert reads(emulator, "accept_encoding") == {compression.replace("none", "")}
        positions.add(str(as_text(db, "src", "id, _shard, _sequence, _batch_index, _system_time")))
    assert len(positions) == 1


def test_every_batch_version_and_codec(db, emulator):
    fill_topic(db, emulator, batch=True)
    create_source(db, "src")
    for version, codec in itertools.product([0, 1], ["none", "zlib", "lz4", "zstd", "zlib_as_3"]):
        emulator.configure(batch_version=version, batch_codec=codec)
        assert as_text(db, "src") == as_text(db, "expected"), (version, codec)
        assert as_text(db, "src", "later, twice") == as_text(db, "expected", "later, twice")
    assert reads(emulator, "format") == {"batch"}


@pytest.mark.parametrize("batch", [False, True], ids=["plain", "batch"])
@pytest.mark.parametrize("reading", READINGS, ids=lambda each: ",".join(
    f"{key}={value}" for key, value in each.items()) or "default")
def test_scans_and_syncs_under_each_reading(db, emulator, reading, batch):
    emulator.configure(**reading)
    fill_topic(db, emulator, batch=batch)
    create_source(db, "src", fetch_size=3)
    assert as_text(db, "src") == as_text(db, "expected")
    assert db.value("SELECT count(*) FROM src WHERE _shard = 1 AND _sequence >= 5") == 5
    assert db.value("SELECT count(*) FROM src WHERE _sequence >= 6") == 0

    db.sql("CREATE TABLE target (LIKE expected)")
    db.sql("CALL set_table_property('target', 'datahub_batch_size', '8')")

    def sync():
        db.sql("CALL datahub.sync('src', 'target')")
        assert as_text(db, "target") == as_text(db, "expected")
    sync()
    emulator.expire("shop", "t", 1)  # all of it was read, so nothing is lost
    sync()
    assert db.value("SELECT count(*) FROM src WHERE _shard = 1") == 0
    for shard in (1, 2, 3):
        publish(db, emulator, ROWS[:2], shard)
    sync()


@pytest.mark.parametrize("seek_past_newest", [True, False])
@pytest.mark.parametrize("empty, expired", [(0, "next"), (-1, "last"), (0, "zero"),
                                            (-1, "minus_one")])
def test_shards_with_no_records_hide_no_loss_and_invent_none(db, emulator, seek_past_newest, empty,
                                                             expired):
    emulator.configure(seek_past_newest=seek_past_newest, empty_latest=empty,
                       expired_sequence=expired)
    emulator.create_topic("shop", "t", [("id", "BIGINT")], shards=2)
    emulator.publish("shop", "t", [[1], [2], [3]])
    emulator.expire("shop", "t")
    create_source(db, "src", "id bigint")
    db.sql("CREATE TABLE target (id bigint)")
    db.sql("CALL set_table_property('target', 'datahub_start_at', 'latest')")
    sync = "CALL datahub.sync('src', 'target')"
    db.sql(sync)
    emulator.publish("shop", "t", [[4], [5]], shard=None)
    db.sql(sync)
    assert db.column("SELECT id FROM target ORDER BY id") == [4, 5]

    emulator.publish("shop", "t", [[6], [7]])
    emulator.expire("shop", "t")
    emulator.publish("shop", "t", [[8]])
    assert "expired" in db.error(sync)
    assert db.column("SELECT id FROM target ORDER BY id") == [4, 5]


@pytest.mark.parametrize("code", ["InvalidShardOperation", "ShardNotReady", "InternalServerError"])
def test_a_scan_waits_for_unavailable_shards_whatever_they_answer(db, emulator, code):
    fill_topic(db, emulator)
    create_source(db, "src")
    emulator.configure(hold_shards=True, unavailable_error=code)
    emulator.split("shop", "t", 1)
    scan = db.background("SELECT count(*) FROM src")
    wait_until(lambda: scan.done() or emulator.count(action="list_shards") >= 2)
    emulator.settle("shop", "t")
    assert scan.result() == [(len(ROWS),)]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_published_rows_come_back_through_every_format(db, emulator, protocol):
    expect(db, ROWS)
    for compression in COMPRESSIONS:
        emulator.create_topic("shop", compression, FIELDS + [("later", "STRING")], shards=2)
        create_source(db, "sink", topic=compression, protocol=protocol, compression=compression)
        db.sql(f"INSERT INTO sink ({ALL}) SELECT {ALL} FROM expected")
        for reader in PROTOCOLS:
            create_source(db, "src", topic=compression, protocol=reader)
            assert as_text(db, "src") == as_text(db, "expected"), (compression, reader)
    assert {request["format"] for request in emulator.requests(action="write")} == {protocol}


@pytest.mark.parametrize("sequences", ["shared", "own"])
def test_a_batch_topic_that_refuses_other_formats_takes_rows(db, emulator, sequences):
    emulator.configure(wrong_format="refuse", batch_needs_new_client=True,
                       batch_sequences=sequences)
    emulator.create_topic("shop", "t", FIELDS + [("later", "STRING")], batch=True)
    expect(db, ROWS)
    create_source(db, "src")
    db.sql(f"INSERT INTO src ({ALL}) SELECT {ALL} FROM expected")
    assert as_text(db, "src") == as_text(db, "expected")


def test_blobs_through_every_format(db, emulator):
    payloads = [b"", b"\0", b"7 bytes", b"8 bytes!", bytes(range(256)) * 300]
    emulator.create_topic("shop", "t")
    emulator.publish("shop", "t", payloads, shared_sequence=True, attributes={"k": "v"})
    for protocol, version in [("json", 0), ("protobuf", 0), ("batch", 0), ("batch", 1)]:
        emulator.configure(batch_version=version)
        create_source(db, "src", "_data bytea", protocol=protocol)
        assert [(bytes(data), attributes) for data, attributes in db.rows(
            "SELECT _data, _attributes FROM src ORDER BY _batch_index")] == [
            (payload, {"k": "v"}) for payload in payloads], (protocol, version)


@pytest.mark.parametrize("version", [0, 1])
@pytest.mark.parametrize("page_size", [0, 1, 100])
def test_schema_versions_are_matched_by_name(db, emulator, version, page_size):
    emulator.configure(batch_version=version, schema_page_size=page_size)
    emulator.create_topic("shop", "t", [("id", "INTEGER"), ("old", "STRING")], registry=True)
    emulator.publish("shop", "t", [[1, "a"]])
    emulator.register_schema("shop", "t", [("new", "DOUBLE"), ("ID", "BIGINT", True)])
    emulator.publish("shop", "t", [[0.5, 2]])
    emulator.publish("shop", "t", [[3, "c"]], schema_version=0)
    create_source(db, "src", "id bigint, old text, new float8")
    query = "SELECT id, old, new FROM src ORDER BY id"
    assert db.rows(query) == [(1, "a", None), (2, None, 0.5), (3, "c", None)]

    emulator.register_schema("shop", "t", [("old", "STRING"), ("new", "FLOAT"), ("id", "STRING")])
    emulator.publish("shop", "t", [["d", 2, "4"]])
    assert db.rows(query)[3:] == [(4, "d", 2)]
    emulator.delete_schema("shop", "t", 1)
    assert "version 1" in db.connect().error(query)


@pytest.mark.parametrize("refusal", ["malformed_record", "parse_failed"])
def test_an_old_server_is_read_and_written_as_json(db, emulator, refusal):
    emulator.act_as_old_server(refusal)
    emulator.create_topic("shop", "t", FIELDS + [("later", "STRING")])
    expect(db, ROWS)
    create_source(db, "src", fetch_size=7)
    db.sql(f"INSERT INTO src ({ALL}) SELECT {ALL} FROM expected")
    reader = db.connect()
    assert as_text(reader, "src") == as_text(db, "expected")
    assert reader.column("SELECT _sequence FROM src ORDER BY 1") == list(range(len(ROWS)))
    assert reads(emulator, "format") == {"json"}
    create_source(db, "src", protocol="protobuf")
    assert "MalformedRecord" in (error := db.error("TABLE src")) or "Parse body failed" in error
