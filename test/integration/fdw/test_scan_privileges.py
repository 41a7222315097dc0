"""A role reads, publishes and manages through foreign tables only what it was granted."""

import json

import pytest

DENIED = "42501"


@pytest.fixture(autouse=True)
def roles(db, emulator):
    """Alice owns t and has a mapping. Bob has nothing."""
    emulator.create_topic("shop", "t", [("id", "BIGINT"), ("secret", "STRING")])
    emulator.publish("shop", "t", [[1, "s"]])
    emulator.set_key("alice-id", "alice-key")
    db.sql("""CREATE ROLE alice; CREATE ROLE bob; DROP USER MAPPING FOR PUBLIC SERVER hub;
              GRANT CREATE ON SCHEMA public TO alice, bob;
              GRANT USAGE ON FOREIGN SERVER hub TO alice""")
    with db.as_role("alice"):
        db.sql("""CREATE USER MAPPING FOR alice SERVER hub
                      OPTIONS (access_id 'alice-id', access_key 'alice-key');
                  IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO public""")


def map_bob(db):
    db.sql("""CREATE USER MAPPING FOR bob SERVER hub
              OPTIONS (access_id 'alice-id', access_key 'alice-key')""")


def test_usage_on_the_server_is_enough_for_the_whole_job(db):
    with db.as_role("alice"):
        db.sql("CREATE FOREIGN TABLE mine (id int) SERVER hub")
        db.sql("CALL datahub.create_topic('mine'); INSERT INTO mine VALUES (7)")
        db.sql("ANALYZE mine")
        assert db.column("SELECT id FROM mine") == [7]
        assert db.column("SELECT datahub.topics('hub')") == ["mine", "t"]


def test_a_view_uses_the_mapping_of_its_owner(db, emulator):
    with db.as_role("alice"):
        db.sql("""CREATE VIEW v AS SELECT id FROM t;
                  CREATE TABLE parent (LIKE t) PARTITION BY LIST (id);
                  ALTER TABLE parent ATTACH PARTITION t DEFAULT;
                  CREATE VIEW routed AS SELECT id FROM parent;
                  GRANT SELECT, INSERT ON v, routed TO bob; GRANT SELECT ON t TO bob""")
    with db.as_role("bob"):
        db.sql("INSERT INTO v VALUES (2); INSERT INTO routed VALUES (3)")
        assert db.column("SELECT * FROM v") == db.column("SELECT * FROM routed") == [1, 2, 3]
        error = db.error("SELECT id FROM t")
    assert "user mapping not found" in error.message and "CREATE USER MAPPING FOR bob" in error.hint
    assert {request["access_id"] for request in emulator.requests()} == {"alice-id"}


def test_table_and_column_privileges_hold(db, emulator):
    map_bob(db)
    emulator.reset_stats()
    with db.as_role("bob"):
        for statement in ["SELECT id FROM t", "INSERT INTO t VALUES (2)",
                          "SELECT datahub.shards('t')", "SELECT datahub.projects('hub')",
                          "SELECT datahub.topics('hub')"]:
            assert db.error(statement).sqlstate == DENIED, statement
    assert emulator.count() == 0
    db.sql("GRANT SELECT (id) ON t TO bob")
    with db.as_role("bob"):
        assert db.column("SELECT id FROM t") == [1]
        assert db.error("SELECT secret FROM t").sqlstate == DENIED
        assert db.error("SELECT id FROM t WHERE _sequence = 0").sqlstate == DENIED


def test_management_needs_ownership(db, emulator):
    map_bob(db)
    db.sql("GRANT ALL ON t TO bob; GRANT USAGE ON FOREIGN SERVER hub TO bob")
    emulator.reset_stats()
    with db.as_role("bob"):
        for call in ["create_project('hub', 'other')", "drop_project('hub', 'shop')",
                     "create_topic('t')", "drop_topic('t')", "append_field('t', 'id')",
                     "split_shard('t', 0)", "merge_shards('t', 0, 1)", "extend_shards('t', 2)"]:
            error = db.error(f"CALL datahub.{call}")
            assert error.sqlstate == DENIED and "must be owner" in error.message, call
    assert emulator.count() == 0


def test_only_a_superuser_names_files(db):
    db.sql("GRANT USAGE ON FOREIGN DATA WRAPPER datahub_fdw TO alice")
    with db.as_role("alice"):
        for statement in [
                """CREATE SERVER own FOREIGN DATA WRAPPER datahub_fdw
                   OPTIONS (endpoint '127.0.0.1', ca_file 'ca.pem')""",
                "ALTER USER MAPPING FOR alice SERVER hub OPTIONS (credentials_file 'keys.json')"]:
            assert "only a superuser" in db.error(statement).message


def test_a_credentials_file_never_goes_where_an_ordinary_role_points(db, emulator, cluster):
    file = cluster.write_file("alice.json", json.dumps(
        {"AccessKeyId": "alice-id", "AccessKeySecret": "alice-key"}))
    db.sql("""ALTER USER MAPPING FOR alice SERVER hub
              OPTIONS (DROP access_id, DROP access_key, credentials_file %s)""", str(file))
    with db.as_role("alice"):
        assert db.column("SELECT id FROM t") == [1]
        assert db.error("""ALTER USER MAPPING FOR alice SERVER hub
                           OPTIONS (SET credentials_file 'other.json')""").sqlstate == DENIED

    db.sql("ALTER SERVER hub OWNER TO alice")
    emulator.reset_stats()
    with db.as_role("alice"):
        error = db.error("SELECT id FROM t")
    assert error.sqlstate == DENIED and "owner is not a superuser" in error.message
    assert emulator.count() == 0


@pytest.mark.parametrize("catalog, option", [
    ("pg_foreign_server", "endpoint"), ("pg_user_mapping", "access_key"),
    ("pg_foreign_table", "fetch_size"), ("pg_attribute", "field")])
def test_the_validator_refuses_an_option_without_a_value(db, catalog, option):
    error = db.error(f"SELECT datahub.fdw_validator(ARRAY['{option}'], '{catalog}'::regclass)")
    assert error.message == f'option "{option}" must not be empty'


def test_a_misspelt_secret_in_the_wrong_place_stays_out_of_the_log(db, cluster):
    assert db.error("ALTER SERVER hub OPTIONS (accesskey 'Misplaced')").sqlstate == "HV00D"
    assert '"accesskey"' in cluster.log() and "Misplaced" not in cluster.log()
