"""Publishing and reading agree with the official SDKs, and with what the service refuses."""

import struct
from decimal import Decimal

import pytest

from harness import wire
from harness.probe import Probe
from harness.system import wait_until

FIELDS = [("id", "BIGINT"), ("s", "STRING")]
ROW = b"\x02\x02" + b"\x02\x02v" + b"\x00"  # (1, 'v') with no attributes, in Avro
GO_FIELDS = [("id", "BIGINT", True), ("ti", "TINYINT"), ("si", "SMALLINT"), ("i", "INTEGER"),
             ("f", "FLOAT"), ("d", "DOUBLE"), ("de", "DECIMAL"), ("s", "STRING"), ("b", "BOOLEAN"),
             ("ts", "TIMESTAMP"), ("j", "JSON")]
GO_ROWS = [
    (1, -128, -32768, -2147483648, "0.1", "0.1", Decimal("-12345678901234567890.0123456789"),
     "数据 ü", True, 1700000000123456, {"a": [1, None]}, {"k1": "v1", "键": "值"}),
    (-9223372036854775807, *[None] * 10, {}),
    (9223372036854775807, 127, 32767, 2147483647, "Infinity", "NaN", 1000, "", False, 0, "s", {})]
GO_COLUMNS = """id, ti, si, i, f::text, d::text, de, s, b, extract(epoch FROM ts) * 1000000, j,
                _attributes"""


def create(db, emulator, options="", **kind):
    emulator.create_topic("shop", "t", FIELDS, **kind)
    db.sql(f"""CREATE FOREIGN TABLE t (id bigint, s text, _shard int, _sequence bigint)
               SERVER hub OPTIONS (topic 't'{options and ', ' + options})""")


def import_all(db):
    db.sql("IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO public")


@pytest.mark.parametrize("registry", [False, True])
def test_batches_of_the_go_sdk_are_read(db, emulator, vectors, registry):
    emulator.create_topic("shop", "t", GO_FIELDS, batch=True, registry=registry)
    if registry:
        emulator.register_schema("shop", "t", GO_FIELDS + [("extra", "STRING")])
        names = ["registry-v0-zstd", "registry-v1-lz4"]
    else:
        emulator.append_field("shop", "t", "extra")
        names = ["tuple-none", "tuple-lz4", "tuple-zstd", "tuple-deflate", "tuple-appended-zstd"]
    batches = [(vectors / f"go/{name}.bin").read_bytes() for name in names]
    for batch in batches:
        emulator.write_batch("shop", "t", batch)
    assert Probe(emulator, "t").batches() == batches
    import_all(db)
    for protocol in ("batch", "protobuf"):  # the client's decoder, and then the emulator's
        db.sql(f"ALTER SERVER hub OPTIONS (protocol '{protocol}')")
        assert db.rows(f"SELECT {GO_COLUMNS} FROM t") == GO_ROWS * len(names)
        assert db.column("SELECT extra FROM t") == [None] * (3 * len(names) - 3) + ["x", None, None]
        db.sql("ALTER SERVER hub OPTIONS (DROP protocol)")


def test_blob_batches_of_the_go_sdk_are_read(db, emulator, vectors):
    emulator.create_topic("shop", "t", batch=True)
    for codec in ("none", "lz4", "zstd", "deflate"):
        emulator.write_batch("shop", "t", (vectors / f"go/blob-{codec}.bin").read_bytes())
    import_all(db)
    assert db.rows("SELECT encode(_data, 'hex'), _attributes FROM t") == [
        ("00ff01", {"k": "v"}), ("", {}), ("6162" * 100, {})] * 4


@pytest.mark.parametrize("name, fields, columns", [
    ("tuple", GO_FIELDS, ", ".join(field[0] for field in GO_FIELDS)), ("blob", None, "_data")])
def test_version_1_has_the_header_of_the_go_sdk(db, emulator, vectors, name, fields, columns):
    recorded = (vectors / f"go/{name}-none.bin").read_bytes()
    emulator.create_topic("shop", "t", fields, batch=True)
    emulator.write_batch("shop", "t", recorded)
    import_all(db)
    db.sql(f"""ALTER FOREIGN TABLE t OPTIONS (batch_version '1', compression 'none');
               INSERT INTO t ({columns}, _attributes) SELECT {columns}, _attributes FROM t""")
    published = Probe(emulator, "t").batches()[1]
    assert published[:8] + published[20:40] == recorded[:8] + recorded[20:40]
    rows = db.column(f"SELECT ({columns}, _attributes)::text FROM t")
    assert rows[3:] == rows[:3]


@pytest.mark.parametrize("version, client_version, codecs", [(0, "1.1", [0, 2, 2, 2, 2]),
                                                             (1, "1.2", [0, 2, 2, 3, 1])])
def test_batch_version_decides_the_codecs_and_the_client_version(db, emulator, version,
                                                                 client_version, codecs):
    create(db, emulator, "compression 'auto'" + ", batch_version '1'" * version, batch=True)
    for compression in ("none", "auto", "lz4", "zstd", "deflate"):
        db.sql(f"""ALTER FOREIGN TABLE t OPTIONS (SET compression '{compression}');
                   INSERT INTO t VALUES (1, repeat('x', 500)), (NULL, NULL)""")
    assert [(batch[4], batch[20] & 3) for batch in Probe(emulator, "t").batches()] == [
        (version, codec) for codec in codecs]
    assert {each["client_version"] for each in emulator.requests(action="write")} == {
        client_version}
    assert [list(each.values) for each in emulator.read("shop", "t")] == [
        ["1", "x" * 500], [None, None]] * 5


def test_a_version_1_batch_has_one_schema_version(db, emulator):
    emulator.create_topic("shop", "t", FIELDS, registry=True)
    emulator.register_schema("shop", "t", [("id", "BIGINT"), ("other", "STRING")])
    db.sql("""CREATE FOREIGN TABLE t (id bigint, s text, other text)
                  SERVER hub OPTIONS (batch_version '1');
              INSERT INTO t VALUES (1, 'a', NULL), (2, 'b', NULL), (3, NULL, 'c')""")
    assert [struct.unpack_from("<iII", batch, 24) for batch in Probe(emulator, "t").batches()] == [
        (0, 40, 2), (1, 40, 1)]
    assert db.rows("TABLE t") == [(1, "a", None), (2, "b", None), (3, None, "c")]


def test_check_says_when_the_newest_batch_has_the_other_version(db, emulator):
    def finding():
        return db.row("SELECT ok, detail, hint FROM datahub.check('t') WHERE step = 'format batch'")
    create(db, emulator, batch=True)
    db.sql("INSERT INTO t VALUES (1)")
    assert finding() == (True, "readable", None)
    emulator.write_batch("shop", "t", wire.avro_batch(ROW, 1))
    ok, detail, hint = finding()
    assert ok and "newest batch has version 1" in detail and "batch_version to 1" in hint
    db.sql("ALTER FOREIGN TABLE t OPTIONS (batch_version '1')")
    assert finding() == (True, "readable", None)
    assert db.error("ALTER FOREIGN TABLE t OPTIONS (SET batch_version '2')").sqlstate == "22023"


@pytest.mark.parametrize("kind", ["python", "too few rows", "no field count", "too many values"])
def test_a_scan_names_a_malformed_batch_and_can_leave_it_out(db, emulator, request, kind):
    batch = {
        "python": lambda: (request.getfixturevalue("vectors") / "constructed"
                           / "python-nonascii-attribute.batch0.bin").read_bytes(),
        "too few rows": lambda: wire.avro_batch(ROW, 2, field_count=2),
        "too many values": lambda: wire.avro_batch(b"\x00" + ROW, 1, field_count=3),
        "no field count": lambda: wire.avro_batch(ROW, 2)}[kind]()
    create(db, emulator, batch=True, shards=2)
    emulator.publish("shop", "t", [[1, "a"]])
    emulator.write_batch("shop", "t", batch)
    emulator.publish("shop", "t", [[2, "b"]])
    emulator.publish("shop", "t", [[3, "c"], [4, "d"]], shard=1)
    error = db.error("SELECT count(*) FROM t")
    assert (error.sqlstate, error.message) == (
        "22P03", 'could not read topic "shop.t", shard 0, sequence 1: the batch is malformed')
    condition = error.hint[error.hint.index("("):-1]
    assert db.column(f"SELECT id FROM t WHERE {condition} ORDER BY id") == [1, 2, 3, 4]


@pytest.mark.parametrize("protocol", ["auto", "json", "protobuf", "batch"])
def test_publishing_survives_a_field_appended_meanwhile(db, emulator, protocol):
    create(db, emulator, f"protocol '{protocol}', shard_key 'id'", shards=2)
    stall = emulator.fault("stall", action="write")
    insert = db.background("INSERT INTO t SELECT n, 'v' FROM generate_series(1, 50) n")
    wait_until(lambda: emulator.fired(stall))
    emulator.append_field("shop", "t", "later")
    emulator.clear_faults()
    insert.result()
    db.sql("ALTER FOREIGN TABLE t ADD later text")
    assert db.rows("SELECT id, s, later FROM t ORDER BY id") == [
        (n, "v", None) for n in range(1, 51)]
    assert {each["format"] for each in emulator.requests(action="write")} == {
        protocol.replace("auto", "protobuf")}


@pytest.mark.parametrize("protocol, published, ids", [
    ("json", "1 to 6, 8 to 10", [1, 2, 3, 4, 5, 6, 8, 9, 10]),
    ("protobuf", "1 to 6", [1, 2, 3, 4, 5, 6])])
def test_a_rejected_row_is_named_with_those_that_were_published(db, emulator, protocol, published,
                                                                ids):
    create(db, emulator, f"protocol '{protocol}'")
    stall = emulator.fault("stall", action="write")
    insert = db.background("""INSERT INTO t SELECT n, CASE n WHEN 7 THEN 'seven' ELSE '0' END
                              FROM generate_series(1, 10) n""")
    wait_until(lambda: emulator.fired(stall))
    # The service's schema now differs from the one that the rows were checked against.
    emulator.delete_topic("shop", "t")
    emulator.create_topic("shop", "t", [("id", "BIGINT"), ("s", "BIGINT")])
    emulator.clear_faults()
    error = insert.error()
    assert error.message == 'DataHub rejected row 7 for topic "shop.t"'
    assert "[seven]" in error.detail and error.detail.endswith(f"rolled back: {published}.")
    assert [int(each.values[0]) for each in emulator.read("shop", "t")] == ids


def test_published_rows_are_counted_over_requests_and_shards(db, emulator):
    create(db, emulator, "protocol 'json'", shards=2)
    emulator.fault("fail_records", action="write", skip=1, indexes=[2], code="MalformedRecord")
    error = db.error("""INSERT INTO t SELECT n, NULL, (n > 10000 AND n % 2 = 0)::int
                        FROM generate_series(1, 10008) n""")
    assert "rejected row 10005 " in error.message
    assert error.detail.endswith(": 1 to 10004, 10007 to 10008.")
    assert len(emulator.read("shop", "t")) == 10006


def test_times_outside_the_range_of_timestamp_are_not_sent(db, emulator):
    emulator.create_topic("shop", "t", [("at", "TIMESTAMP")])
    db.sql("CREATE FOREIGN TABLE t (at timestamptz) SERVER hub")
    ends = ["0001-12-29 16:00:00+00 BC", "9999-12-31 15:59:59+00"]
    for end, step in zip(ends, ["-1 us", "1 us"]):
        error = db.error("INSERT INTO t VALUES (%s::timestamptz + %s)", end, step)
        assert error.sqlstate == "22008" and '"at"' in error.message and end in error.detail
    assert emulator.count(action="write") == 0
    db.sql("INSERT INTO t VALUES (%s), (%s)", *ends)
    assert len(emulator.read("shop", "t")) == 2


def test_new_names_are_checked_before_they_are_sent(db, emulator):
    db.sql("""CREATE FOREIGN TABLE "1st" (id int) SERVER hub;
              CREATE FOREIGN TABLE a (_operation_type_ text, "1st" int) SERVER hub;
              CREATE FOREIGN TABLE b (id int, "System_Time" int) SERVER hub""")
    for call, rule in [("create_project('hub', 'ab')", "3 to 32"),
                       (f"create_project('hub', '{'p' * 33}')", "3 to 32"),
                       ("create_project('hub', '_shop')", "begin with a letter"),
                       ("create_topic('\"1st\"')", "begin with a letter"),
                       ("create_topic('a')", "begin with a letter"),
                       ("create_topic('b')", "reserves"),
                       ("append_field('b', 'System_Time')", "reserves")]:
        error = db.error(f"CALL datahub.{call}")
        assert error.sqlstate == "HV024" and rule in error.detail and error.hint
    assert emulator.count() == 0
    db.sql("""ALTER FOREIGN TABLE a ALTER "1st" OPTIONS (field 'first');
              CALL datahub.create_topic('a')""")


def test_a_split_waits_until_the_shard_is_old_enough(db, emulator):
    emulator.set_clock(frozen=True)
    db.sql("""ALTER SERVER hub OPTIONS (max_retries '0');
              CREATE FOREIGN TABLE t (id int) SERVER hub; CALL datahub.create_topic('t')""")
    split = db.background("CALL datahub.split_shard('t', 0)")
    wait_until(lambda: emulator.count("errors", action="split"))
    emulator.advance_clock(seconds=5)
    split.result()
    assert emulator.active_shards("shop", "t") == [1, 2]


# The hashes of the two keys are those in the Go SDK's own tests.
@pytest.mark.parametrize("options, extend, shards", [
    ("", True, [0x47bce5c74f589f4867dbd57e9ca9f808 % 7, 0x098f6bcd4621d373cade4e832627b4f6 % 7]),
    (", shard_key_hash 'FNV1a'", True, [876991330 % 7, 2949673445 % 7]),
    (", shard_key_hash 'fnv1a'", False, [1, 0])], ids=["1.0", "Go SDK", "hash ranges"])
def test_the_shard_of_a_key(db, emulator, options, extend, shards):
    create(db, emulator, "shard_key 's'" + options, shards=7, extend=extend)
    db.sql("INSERT INTO t VALUES (1, 'aaa'), (2, 'test')")
    assert db.column("SELECT _shard FROM t ORDER BY id") == shards


def test_the_status_says_that_an_inactive_shard_needs_a_person(db, emulator):
    create(db, emulator)
    emulator.publish("shop", "t", [[1, "a"]])
    emulator.set_shard("shop", "t", 0, state="INACTIVE")
    db.sql("""ALTER SERVER hub OPTIONS (request_timeout '1s');
              CREATE TABLE target (id bigint, s text)""")
    db.sql("CALL datahub.start_sync('t', 'target')")
    wait_until(lambda: "INACTIVE, and someone must activate it" in db.value(
        "SELECT coalesce(max(last_error), '') FROM datahub.sync_status"))
    emulator.set_shard("shop", "t", 0, state="ACTIVE")
    wait_until(lambda: db.value("SELECT count(*) FROM target") == 1)
