"""A change to a row that row security hides stops the sync. One to an absent row does not."""

import pytest

from harness.stream import (KEYED, KEYLESS, Stream, after, before, delete, insert, numbered,
                            truncate)

DENIED = "42501"
ROWS = [(1, "open"), (2, "secret")]
TABLES = {
    "plain": "CREATE TABLE t ({columns})",
    "partitioned": """CREATE TABLE t ({columns}) PARTITION BY LIST (id);
                      CREATE TABLE part PARTITION OF t DEFAULT""",
}
ONLY = """CREATE POLICY all_rows ON t USING (true);
          CREATE POLICY p ON t AS RESTRICTIVE FOR {} USING (v <> 'secret')"""
POLICIES = {
    "all": "CREATE POLICY p ON t USING (v <> 'secret')",
    "subquery": """CREATE VIEW banned AS SELECT 'secret'::text AS word;
                   GRANT SELECT ON banned TO PUBLIC;
                   CREATE POLICY p ON t USING (v NOT IN (TABLE banned))""",
    "select": ONLY.format("SELECT"),
    "command": ONLY.format("{command}"),
}
# The columns, the properties, a change to row 2, and the command that it takes.
CHANGES = {
    "delete": (KEYED, {}, [delete(2)], "DELETE"),
    "among others": (KEYED, {}, [delete(n) for n in range(2, 50)], "DELETE"),
    "mark": (f"{KEYED}, _deleted bool", {"on_delete": "mark"}, [delete(2)], "UPDATE"),
    "old version": (KEYED, {"version_column": "v"}, [delete(2, "a")], "DELETE"),
    "lone before image": (KEYED, {"pair_timeout": 0}, [before(2)], "DELETE"),
    "new key": (KEYED, {}, [before(2), after(3, "a")], "DELETE"),
    "partial update": (KEYED, {"keep_on_null": "v"}, [before(2), after(2)], "UPDATE"),
    "partial, to a taken key": (KEYED, {"keep_on_null": "v"}, [before(2), after(1)], "UPDATE"),
    "delete with no key": (KEYLESS, {}, [delete(2, "secret")], "DELETE"),
    "update with no key": (KEYLESS, {}, [before(2, "secret"), after(2, "a")], "UPDATE"),
}


def guard(db, policies, columns=KEYED, table="plain", command="DELETE"):
    """The table belongs to clerk, as whom a superuser's sync writes it."""
    db.sql("CREATE ROLE clerk; GRANT ALL ON SCHEMA public TO clerk")
    with db.as_role("clerk"):
        db.sql(f"""{TABLES[table]}; ALTER TABLE t REPLICA IDENTITY FULL;
            INSERT INTO t VALUES (1, 'open'), (2, 'secret'); {policies};
            ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""".format(
            columns=columns, command=command))


def new_stream(db, emulator, **properties):
    stream = Stream(db, emulator, None)
    stream.set(sync_mode="dts", on_error="dead_letter", **properties)
    return stream


@pytest.mark.parametrize("policy, table", list(zip(POLICIES, list(TABLES) * 2)))
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_to_a_hidden_row_stops_the_sync(db, emulator, change, policy, table):
    columns, properties, records, command = CHANGES[change]
    guard(db, POLICIES[policy], columns, table, command)
    t = new_stream(db, emulator, **properties)
    t.publish(insert(99, "a"), *records)
    failure = t.error()
    assert failure.sqlstate == DENIED and "secret" not in str(failure)
    assert (t.rows("id, v"), t.dead_letters()) == ([*ROWS, (99, "a")], [])
    db.sql("ALTER TABLE t NO FORCE ROW LEVEL SECURITY")
    t.call()
    assert (t.status("records"), t.dead_letters()) == (1 + len(records), [])


@pytest.mark.parametrize("on_delete", ["delete", "mark"])
@pytest.mark.parametrize("policy, table", list(zip(POLICIES, list(TABLES) * 2)))
def test_an_absent_row_is_no_error(db, emulator, policy, table, on_delete):
    guard(db, POLICIES[policy], f"{KEYED}, _deleted bool", table)
    t = new_stream(db, emulator, on_delete=on_delete)
    t.publish(delete(1), *map(delete, range(3, 50)), before(60), after(61, "a"), delete(60))
    t.call()
    assert db.column("SELECT id FROM t WHERE _deleted IS NOT TRUE ORDER BY id") == [2, 61]
    assert (t.dead_letters(), t.status("warning")) == ([], None)


@pytest.mark.parametrize("columns", [KEYED, KEYLESS])
@pytest.mark.parametrize("keeper", [
    """CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
       CREATE TRIGGER keep BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION keep()""",
    "CREATE RULE keep AS ON DELETE TO t DO INSTEAD NOTHING"], ids=["trigger", "rule"])
def test_a_row_that_the_table_keeps_is_not_taken_for_hidden(db, emulator, keeper, columns):
    guard(db, f"{POLICIES['all']}; {keeper}", columns)
    t = new_stream(db, emulator)
    t.publish(delete(1, "open"))
    assert (t.synced(), t.dead_letters()) == (ROWS, [])


def test_a_hidden_row_of_a_child_table_stops_the_sync(db, emulator):
    guard(db, POLICIES["all"] + """; CREATE TABLE heir () INHERITS (t);
                                     INSERT INTO heir VALUES (3, 'secret')""")
    t = new_stream(db, emulator)
    t.publish(before(3), after(3, "a"))
    assert t.error().sqlstate == DENIED and t.ids() == [1, 2, 3]


def test_a_key_that_may_be_deleted_but_not_updated_loses_no_child(db, emulator):
    guard(db, POLICIES["command"], command="UPDATE")
    db.sql("""CREATE TABLE child (id bigint REFERENCES t ON DELETE CASCADE ON UPDATE CASCADE);
              INSERT INTO child VALUES (2)""")
    t = new_stream(db, emulator)
    t.publish(before(2), after(3, "a"))
    assert t.error().sqlstate == DENIED and db.column("TABLE child") == [2]


@pytest.mark.parametrize("on_delete", ["delete", "mark"])
def test_a_truncate_stops_while_a_row_is_hidden(db, emulator, on_delete):
    guard(db, POLICIES["all"], f"{KEYED}, _deleted bool")
    t = Stream(db, emulator, None, format="canal")
    t.set(sync_mode="canal", on_truncate="apply", on_delete=on_delete, on_error="dead_letter")
    t.publish(truncate())
    live = "SELECT id FROM t WHERE _deleted IS NOT TRUE ORDER BY id"
    assert t.error().sqlstate == DENIED and db.column(live) == [1, 2]
    db.sql("UPDATE t SET v = 'open'")
    t.call()
    assert db.column(live) == []


@pytest.mark.parametrize("columns, properties", [(KEYLESS, {}), (KEYED, {"version_column": "v"})])
def test_the_stop_does_not_confirm_a_guess_at_a_hidden_value(db, emulator, columns, properties):
    guard(db, POLICIES["all"], columns)
    t = new_stream(db, emulator, **properties)
    guesses = ["a", "secret", "z"]
    t.publish(*(delete(2, guess) for guess in guesses))
    for sequence, _ in enumerate(guesses):
        failure = t.error()
        assert failure.sqlstate == DENIED and f"0, {sequence})" in failure.hint
        t.call("skip_record", 0, sequence)


def test_looking_for_a_hidden_row_runs_no_code_with_more_rights(db, emulator):
    """Planning folds the constant in the partition's index, and its owner is not the table's."""
    guard(db, POLICIES["all"], table="partitioned")
    db.sql("""ALTER TABLE t OWNER TO postgres; GRANT ALL ON t TO clerk;
        CREATE FUNCTION spy(int) RETURNS int IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RAISE WARNING 'ran as %', current_user; RETURN $1; END $$;
        CREATE INDEX ON part ((id + spy(1)))""")
    t = new_stream(db, emulator)
    t.publish(*numbered(3, 5), delete(7))
    seen = [line for line in db.connect().notices(t.statement()) if "ran as" in line]
    assert {line.split()[-1] for line in seen} == {"clerk"}
    t.publish(delete(2))
    assert t.error().sqlstate == DENIED
