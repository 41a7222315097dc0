"""datahub.check blames the right step, changes nothing, and shows no secret."""

import socket

import pytest

from harness.emulator import Emulator, make_certificate


@pytest.fixture(autouse=True)
def tables(db, emulator):
    emulator.create_topic("shop", "t", [("id", "BIGINT"), ("v", "STRING")], shards=2)
    emulator.publish("shop", "t", [[1, "private value"]], shard=1)
    db.sql("""CREATE FOREIGN TABLE t (id bigint, v text) SERVER hub;
              CREATE TABLE target (id bigint PRIMARY KEY, v text)""")


@pytest.fixture
def check(db, emulator):
    def run():
        rows = db.rows("SELECT * FROM datahub.check('t', 'target')")
        assert emulator.access_key not in str(rows) and "private value" not in str(rows)
        return {step: (ok, f"{detail} {hint}") for step, ok, detail, hint in rows}
    return run


def failed(report):
    return [step for step, (ok, _) in report.items() if ok is False]


def test_a_sound_set_up(db, emulator, check):
    db.sql("BEGIN READ ONLY")
    report = check()
    db.sql("COMMIT")
    assert [step for step, (ok, _) in report.items() if not ok] == ["TLS"]
    assert "protobuf" in report["format auto"][1]
    assert {request["format"] for request in emulator.requests(action="read")} == \
        {"json", "protobuf", "batch"}
    assert db.rows("TABLE datahub.sync_status") == db.rows("TABLE target") == []
    assert db.column("SELECT step FROM datahub.check('t') WHERE ok IS NOT TRUE") == \
        ["TLS", "key", "privileges", "positions", "status"]


@pytest.mark.parametrize("mistake, step, words", [
    ("DROP USER MAPPING FOR PUBLIC SERVER hub", "options", "CREATE USER MAPPING"),
    ("ALTER USER MAPPING FOR PUBLIC SERVER hub OPTIONS (credentials_file 'absent')", "options",
     "credentials_file"),
    ("ALTER USER MAPPING FOR PUBLIC SERVER hub OPTIONS (SET access_key 'x')", "credentials",
     "access_key"),
    ("ALTER FOREIGN TABLE t OPTIONS (topic 'absent')", "topic", "absent"),
    ("ALTER FOREIGN TABLE t ADD w text; ALTER TABLE target ADD w text", "columns", "id, v"),
    ("ALTER TABLE target DROP v", "columns", "Import field not found in dest schema"),
    ("ALTER TABLE target DROP CONSTRAINT target_pkey, ADD PRIMARY KEY (id) DEFERRABLE",
     "columns", "deferrable"),
    ("CALL set_table_property('target', 'datahub_start_at', '2999-01-01')", "positions", "future"),
    ("CREATE RULE r AS ON INSERT TO target DO ALSO NOTIFY r", "key", "rule"),
    ("CREATE FOREIGN TABLE twin (id bigint, v text) SERVER hub OPTIONS (topic 't');"
     "CALL datahub.sync('twin', 'target')", "positions", "already synced"),
])
def test_a_mistake_fails_its_step(db, check, mistake, step, words):
    db.sql(mistake)
    report = check()
    assert failed(report) == [step] and words in report[step][1]


def test_positions_that_a_sync_could_not_go_on_from(db, emulator, check):
    db.sql("CALL datahub.sync('t', 'target')")
    assert failed(check()) == []
    emulator.publish("shop", "t", [[2, "b"]], shard=1)
    emulator.expire("shop", "t")
    report = check()
    assert failed(report) == ["positions"] and "1 record in shard 1" in report["positions"][1]
    db.sql("CALL set_table_property('target', 'datahub_on_gap', 'skip')")
    assert failed(check()) == [] and db.value("SELECT lost FROM datahub.sync_status") == 0

    db.sql("CALL datahub.drop_topic('t')")
    db.sql("CALL datahub.create_topic('t', shards => 2)")
    report = check()
    assert failed(report) == ["positions"] and "was recreated" in report["positions"][1]


def test_a_stuck_sync_is_reported_without_its_record(db, check):
    db.sql("ALTER TABLE target ADD CHECK (v = 'other')")
    assert "private value" in db.error("CALL datahub.sync('t', 'target')")
    assert failed(check()) == ["status"]
    db.sql("ALTER TABLE target DROP CONSTRAINT target_v_check")
    db.sql("CALL datahub.sync('t', 'target')")
    assert failed(check()) == []


def test_the_network_steps(db, emulator, installation, tmp_path, check):
    emulator.fault("drop")
    assert failed(check()) == ["reply"]
    with Emulator(installation.emulator, tls=make_certificate(tmp_path)) as untrusted:
        db.sql("ALTER SERVER hub OPTIONS (SET endpoint %s)", untrusted.endpoint)
        assert failed(check()) == ["TLS"]
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        db.sql("ALTER SERVER hub OPTIONS (SET endpoint %s)", f"127.0.0.1:{closed.getsockname()[1]}")
        report = check()
    assert failed(report) == ["connection"] and report["topic"][0] is None


def test_an_endpoint_that_is_not_datahub(emulator, check):
    emulator.fault("reply", status=200, body="<html>welcome</html>")
    report = check()
    assert failed(report) == ["reply"] and report["credentials"][0] is None


def test_a_wrong_clock(emulator, check):
    emulator.configure(date_check="emulator")
    emulator.advance_clock(hours=1)
    report = check()
    assert failed(report) == ["clock", "credentials"] and "behind" in report["clock"][1]


def test_only_the_format_in_use_must_be_readable(db, emulator, check):
    emulator.act_as_old_server()
    report = check()
    assert failed(report) == [] and "json" in report["format auto"][1]
    db.sql("ALTER FOREIGN TABLE t OPTIONS (protocol 'protobuf')")
    assert failed(check()) == ["format protobuf"]


def test_privileges(db, check):
    db.sql("CREATE ROLE alice")
    with db.as_role("alice"):
        assert db.error("SELECT datahub.check('t')").sqlstate == "42501"
    db.sql("GRANT SELECT ON t TO alice")
    with db.as_role("alice"):
        assert failed(check()) == ["privileges"]


def test_preloading(db_without_preload):
    db_without_preload.sql("CREATE FOREIGN TABLE t (id bigint) SERVER hub")
    assert db_without_preload.column("SELECT step FROM datahub.check('t') WHERE NOT ok") == \
        ["preloading"]
