"""sync_schema, and an import that can be repeated."""

import json

import pytest

from harness.stream import Stream, insert

IMPORT = "IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO src OPTIONS (existing ' Skip ')"
SETTINGS = "SELECT target::text, key, value FROM datahub.sync_properties ORDER BY 1, 2"


@pytest.fixture
def streams(db, emulator):
    """The change streams a, b and c with one row each, and their empty tables."""
    made = [Stream(db, emulator, name=name, sync_mode=None) for name in "abc"]
    for stream in made:
        stream.publish(insert(1, "1"))
    return made


def call(properties=None, **arguments):
    if properties is not None:
        arguments["properties"] = json.dumps(properties)
    named = "".join(f", {name} => $${value}$$" for name, value in arguments.items())
    return f"CALL datahub.sync_schema(' SRC', 'public', 'DTS'{named})"


def test_new_topics_are_added_by_repeating_the_import_and_the_call(db, emulator, streams):
    db.sql("DROP TABLE c; CREATE VIEW c AS SELECT 1")
    notices = "".join(db.notices(call({"Datahub_Batch_Size": 7, "columns": ["id", "v"],
                                       "mapping": {"v": "v || '!'"}})))
    assert 'schema "public" has no table for src.c\n' in notices
    assert "sync of src.b into public.b: 1 record applied" in notices
    assert streams[0].rows() == streams[1].rows() == [(1, "1!")]
    assert ("b", "batch_size", "7") in db.rows(SETTINGS)

    newcomer = Stream(db, emulator, name="d")
    db.sql("DROP FOREIGN TABLE src.d; COMMENT ON FOREIGN TABLE src.a IS 'kept'")
    assert db.error(IMPORT.replace("Skip", "error")).sqlstate == "42P07"
    assert db.notices(IMPORT) == []
    assert db.value("SELECT obj_description('src.a'::regclass)") == "kept"
    for stream in (streams[0], newcomer):
        stream.publish(insert(2, "2"))
    db.sql(call({"mapping": None}))
    assert streams[0].rows() == [(1, "1!"), (2, "2")] and newcomer.rows() == [(2, "2")]

    db.sql("""ALTER FOREIGN TABLE src.a OPTIONS (SET topic 'b');
              DROP FOREIGN TABLE src.b; CREATE TABLE src.b ()""")
    warnings = db.notices(IMPORT)
    assert len(warnings) == 2 and all("is not imported" in warning for warning in warnings)


def test_a_mistake_in_the_arguments_changes_nothing(db, streams):
    streams[0].set(batch_size=5)
    db.sql("ALTER FOREIGN TABLE src.c DROP v; ALTER TABLE c DROP v; CREATE SCHEMA empty")
    for statement, sqlstate, words in [
        (call({"batch_size": 9, "colour": "red"}), "22023", "unknown property"),
        (call({"batch_size": 9, "on_gap": "maybe"}), "22023", "maybe"),
        (call({"batch_size": 9, "filter": "v <> ''"}), "42703", "sync of src.c into public.c"),
        (call({"sync_mode": "none"}), "22023", "given twice"),
        (call(["batch_size"]), "22023", "JSON object"),
        ("CALL datahub.sync_schema('src', 'nowhere')", "3F000", "nowhere"),
        ("CALL datahub.sync_schema('src', 'empty')", "42P01", "src.a, src.b, src.c"),
        ("CALL datahub.sync_schema('public', 'src')", "42P01", "no foreign table"),
        ("CALL datahub.sync_schema('src', NULL)", "22004", "target_schema"),
    ]:
        failure = db.error(statement)
        assert failure.sqlstate == sqlstate and words in failure, failure
        assert db.rows(SETTINGS) == [("a", "batch_size", "5")]
        assert db.column("SELECT records FROM datahub.sync_status") == [0]


def test_failures_are_listed_and_the_other_tables_go_on(db, streams):
    a, b, c = streams
    db.sql("ALTER TABLE a DROP CONSTRAINT a_pkey; ALTER TABLE b ADD CHECK (id < 2)")
    b.publish(insert(2, "2"))

    db.sql("BEGIN")
    assert "The others are rolled back" in db.error(call())
    db.sql("ROLLBACK")
    assert c.rows() == []

    failure = db.error(call())
    assert failure.message == "2 of 3 syncs failed"
    first, second, rest = failure.detail.split("\n")
    assert first.startswith("sync of src.a into public.a failed: ") and "key" in first
    assert second.startswith("sync of src.b into public.b failed with 1 record applied: ")
    assert rest == "The others have caught up and committed."
    assert "skip_record" in "".join(db.connection.notices)
    assert (a.ids(), b.ids(), c.ids()) == ([], [1], [1])
    assert "b_id_check" in b.status("last_error")
    assert db.value("SELECT count(*) FROM datahub.sync_status") == 2


def test_a_call_in_which_no_sync_can_be_set_up_commits_nothing(db, streams):
    db.sql("""CREATE ROLE other; GRANT USAGE ON SCHEMA src TO other;
              CREATE TABLE notes AS SELECT 1; GRANT ALL ON notes TO other""")
    with db.as_role("other"):
        failure = db.error(f"DO $do$ BEGIN TRUNCATE notes; {call()}; END $do$")
    assert (failure.sqlstate, failure.message) == ("42501", "3 of 3 syncs failed")
    assert db.rows("TABLE notes") == [(1,)]


def test_a_child_gets_another_turn_after_its_parent(db, streams):
    db.sql("ALTER TABLE a ADD FOREIGN KEY (id) REFERENCES b;"
           "ALTER TABLE b ADD FOREIGN KEY (id) REFERENCES c")
    db.sql(call())
    assert [stream.ids() for stream in streams] == [[1]] * 3
    assert db.column("SELECT last_error FROM datahub.sync_status") == [None] * 3
    streams[0].publish(insert(2, "an orphan"))
    assert db.error(call()).sqlstate == "23503"


def test_started_syncs_have_their_properties_from_the_first_record(db, streams):
    db.sql("ALTER TABLE b DROP CONSTRAINT b_pkey")
    assert "The others are started" in db.error(call({"mapping": {"v": "'set'"}}, start="true"))
    db.wait_for("SELECT v FROM a UNION ALL SELECT v FROM c", [("set",)] * 2)
    assert db.rows("SELECT target::text, started FROM datahub.sync_status ORDER BY 1") == [
        ("a", True), ("c", True)]
