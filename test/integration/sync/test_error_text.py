"""No error or warning has text that is invalid in the database's encoding."""

import json

import pytest

from harness.stream import Stream, insert

# PostgreSQL's own error for a bad digit quotes one byte of it, or the bytes of a lone surrogate.
BAD_DIGITS = ["\ud800x", "0\udfff"]


def canal_insert(value):
    return json.dumps({"database": "shop", "table": "t", "type": "INSERT", "isDdl": False,
                       "mysqlType": {"id": "bigint", "v": "blob"},
                       "data": [{"id": "1", "v": value}]}).encode()


def assert_restores(cluster, db):
    archive = cluster.directory / f"{db.database}.dump"
    cluster.run("pg_dump", "-Fc", "-f", archive, database=db.database)
    with cluster.create_database("restored") as restored:
        cluster.run("pg_restore", "--exit-on-error", "-d", "restored", archive)
        assert restored.value("SELECT count(*) FROM datahub.dead_letters") > 0


def test_a_value_with_a_lone_surrogate(db, cluster, emulator):
    t = Stream(db, emulator, "id bigint PRIMARY KEY, v bytea", format="canal",
               binary_encoding="hex")
    t.publish_raw(*map(canal_insert, BAD_DIGITS))
    assert t.error().sqlstate.startswith("22")
    assert "sequence 0" in t.status("convert_from(textsend(last_error), 'UTF8')")
    t.set(on_error="dead_letter")
    t.call()
    assert len(t.dead_letters("convert_from(textsend(message), 'UTF8')")) == 2
    assert_restores(cluster, db)


@pytest.mark.parametrize("part", ["MESSAGE", "DETAIL", "HINT"])
def test_an_error_of_other_code_with_half_a_character(db, emulator, part):
    stream = Stream(db, emulator)
    db.sql(f"""
        CREATE FUNCTION unchecked(bytea) RETURNS text AS 'byteasend' LANGUAGE internal;
        CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$
            BEGIN RAISE data_exception USING {part} = unchecked('\\xe8aea2e58d'); END $$;
        CREATE TRIGGER refuse BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION refuse()""")
    stream.publish(insert(1, "a"))
    assert stream.error().sqlstate == "22000"
    assert r"订\xe5\x8d" in stream.status("last_error")
