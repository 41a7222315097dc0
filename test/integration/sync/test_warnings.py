"""Warnings stay in the status until they are cleared."""

import pytest

from harness.stream import Stream, insert


@pytest.fixture
def stream(db, emulator):
    """A sync that has yet to meet the new field `colour`."""
    stream = Stream(db, emulator, new_fields="ignore")
    stream.call()
    stream.append_field("colour")
    stream.publish(insert(1, "a", "red"))
    return stream


def test_a_warning_is_raised_once_and_kept_with_its_hint(db, stream):
    assert stream.call().count("WARNING") == 1
    written = db.rows("SELECT xmin::text FROM datahub.sync_warnings")
    assert "WARNING" not in stream.call()
    assert db.rows("SELECT xmin::text FROM datahub.sync_warnings") == written
    message, hint = stream.status("warning").split("\n", 1)
    assert '"colour"' in message and hint.startswith("HINT:  ") and "ADD COLUMN colour" in hint


def test_a_warning_rolls_back_with_its_transaction(db, stream):
    db.sql(f"BEGIN; {stream.statement()}; ROLLBACK")
    assert stream.status("warning") is None
    assert "colour" in stream.call()


@pytest.mark.parametrize("procedure", ["clear_warnings", "reset_sync"])
def test_values_that_were_passed_over_are_reported_until_cleared(stream, procedure):
    sibling = stream.create_table("u")
    stream.call()
    stream.set(new_fields="add")
    stream.publish(insert(2, "b", "blue"))
    assert stream.synced() == [(1, "a", None), (2, "b", "blue")]
    sibling.set(batch_size=1)
    sibling.call(procedure)
    assert "passed over" in stream.status("warning")
    stream.call(procedure)
    stream.call()
    assert stream.status("warning") is None


def test_a_warning_whose_cause_remains_comes_back(stream):
    stream.call()
    stream.call("clear_warnings")
    assert stream.status("warning") is None
    assert "colour" in stream.call()


def test_only_the_owner_clears_warnings(db, stream):
    stream.call()
    db.sql("CREATE ROLE other; GRANT USAGE ON SCHEMA src TO other")
    with db.as_role("other"):
        assert stream.error("clear_warnings").sqlstate == "42501"
    assert "colour" in stream.status("warning")


def test_a_sync_keeps_a_hundred_warnings_and_says_that_there_were_more(stream):
    for number in range(104):
        stream.append_field(f"f{number}")
    assert stream.call().count("WARNING") == 105
    stream.call()
    warning = stream.status("warning")
    assert warning.count("new field") == 100 and warning.count("more than 100 warnings") == 1


@pytest.mark.parametrize("drop", ["CALL datahub.drop_sync('src.t', 't')", "DROP TABLE t"])
def test_a_dropped_sync_leaves_no_row_in_any_table_of_the_extension(db, stream, drop):
    stream.call()
    db.sql("""CREATE TABLE datahub.added_later AS SELECT id AS sync_id FROM datahub.syncs;
              CREATE TABLE datahub.not_ours AS TABLE datahub.added_later;
              ALTER EXTENSION datahub_fdw ADD TABLE datahub.added_later""")
    db.sql(drop)
    assert [db.value(f"SELECT count(*) FROM datahub.{table}") for table in
            ("sync_warnings", "positions", "added_later", "not_ours")] == [0, 0, 0, 1]
