"""Creating and dropping the extension, and what its scripts must keep to."""

import hashlib

import pytest

from harness.system import CHECKOUT

MEMBERS = """pg_depend WHERE deptype = 'e'
             AND refobjid = (SELECT oid FROM pg_extension WHERE extname = 'datahub_fdw')"""


def test_the_library_and_the_scripts_have_one_version(db):
    assert db.value("SELECT datahub.version()") == db.value(
        "SELECT extversion FROM pg_extension WHERE extname = 'datahub_fdw'")


def test_every_object_has_a_comment(db):
    # A table's row type and a type's array type are not objects of their own to a reader.
    uncommented = f"""
        SELECT pg_describe_object(classid, objid, 0) FROM {MEMBERS}
        AND obj_description(objid, classid::regclass::name) IS NULL
        AND (classid, objid) NOT IN (SELECT classid, objid FROM pg_depend WHERE deptype = 'i')"""
    assert db.column(uncommented) == []
    db.sql("COMMENT ON FUNCTION datahub.version() IS NULL")
    assert db.column(uncommented) == ["function datahub.version()"]


def test_every_security_definer_function_pins_its_search_path(db):
    assert db.column(f"""
        SELECT oid::regprocedure::text FROM pg_proc
        WHERE oid IN (SELECT objid FROM {MEMBERS}) AND prosecdef
        AND prolang <> (SELECT oid FROM pg_language WHERE lanname = 'c')
        AND coalesce(proconfig::text, '') NOT LIKE '%search_path%'""") == []


def test_dropping_leaves_nothing_behind(db):
    db.sql("DROP EXTENSION datahub_fdw CASCADE")
    assert db.row("SELECT to_regnamespace('datahub'), to_regnamespace('hologres')") == (None, None)
    db.sql("CREATE EXTENSION datahub_fdw")


def test_creating_leaves_the_search_path_alone(cluster):
    with cluster.create_database("fresh") as db:
        assert db.value("SET search_path = mine; CREATE EXTENSION datahub_fdw; "
                        "SHOW search_path") == "mine"


@pytest.mark.parametrize("schema", ["datahub", "hologres"])
def test_an_existing_schema_is_not_adopted(cluster, schema):
    with cluster.create_database("fresh") as db:
        db.sql(f"CREATE ROLE other; CREATE SCHEMA {schema} AUTHORIZATION other")
        error = db.error("CREATE EXTENSION datahub_fdw")
        assert error.sqlstate == "42P06"
        assert f"ALTER SCHEMA {schema} RENAME" in error.hint


def edited_scripts(checksums, directory):
    released = [line.split() for line in checksums.splitlines() if line and line[0] != "#"]
    return [name for checksum, name in released
            if hashlib.sha256((directory / name).read_bytes()).hexdigest() != checksum]


def test_released_scripts_are_unchanged(installation):
    checksums = (CHECKOUT / "extension/released.sha256").read_text()
    assert edited_scripts(checksums, installation.extensiondir) == []


def test_an_edit_to_a_released_script_would_be_noticed(tmp_path):
    script = tmp_path / "datahub_fdw--0.1.sql"
    script.write_bytes(b"SELECT 1;")
    checksums = f"{hashlib.sha256(script.read_bytes()).hexdigest()}  {script.name}"
    assert edited_scripts(checksums, tmp_path) == []
    script.write_bytes(b"SELECT 2;")
    assert edited_scripts(checksums, tmp_path) == [script.name]
