"""Foreign keys between targets, apply_as, and a change of key."""

import pytest

from harness.stream import Stream, after, before, delete, insert

CHILD_FIELDS = (("id", "BIGINT"), ("pid", "BIGINT"))


def family(db, emulator, actions="", parent="id bigint PRIMARY KEY, v text", **properties):
    p = Stream(db, emulator, parent, name="p", **properties)
    c = Stream(db, emulator, f"id bigint PRIMARY KEY, pid bigint REFERENCES p {actions}", name="c",
               fields=CHILD_FIELDS)
    return p, c


def wait_for(sync, condition):
    sync.db.wait_for(f"SELECT {condition} FROM datahub.sync_status "
                     f"WHERE target = '{sync.target}'::regclass")


def test_a_child_of_a_row_that_came_and_went_is_blocked_until_the_hint_is_followed(db, emulator):
    p, c = family(db, emulator)
    p.publish(insert(1), delete(1))
    c.publish(insert(10, 1), delete(10))
    assert "apply_as" in p.call()
    assert "apply_as" in c.call("start_sync")
    wait_for(c, "state = 'blocked'")
    assert "apply_as" in c.status("warning")

    hint = next(line for line in c.status("last_error").splitlines() if "'replica'" in line)
    db.sql(hint[hint.index("CALL"):])
    wait_for(c, "records = 2 AND state = 'running' AND warning IS NULL")
    assert p.rows() == c.rows() == []


def test_a_child_keeps_retrying_while_its_parent_is_behind(db, emulator):
    p, c = family(db, emulator)
    p.call()
    c.publish(insert(10, 1))
    emulator.advance_clock(seconds=30)
    c.publish(insert(11, 1))
    p.publish(insert(1))
    db.sql("UPDATE datahub.positions SET checked_at = checked_at - interval '1 hour'")
    c.call("start_sync")
    wait_for(c, "state <> 'running'")
    assert c.status("state") == "retrying"
    p.call()
    wait_for(c, "records = 2")


def test_tables_that_wait_for_each_other_are_blocked(db, emulator):
    a, b = (Stream(db, emulator, "id bigint PRIMARY KEY, pid bigint", name=name,
                   fields=CHILD_FIELDS)
            for name in "ab")
    db.sql("ALTER TABLE a ADD FOREIGN KEY (pid) REFERENCES b;"
           "ALTER TABLE b ADD FOREIGN KEY (pid) REFERENCES a")
    for each in a, b:
        each.publish(insert(1, 1))
        each.call("start_sync")
    for each in a, b:
        wait_for(each, "state = 'blocked' AND last_error LIKE '%%apply_as%%'")
    for each in a, b:
        each.set(apply_as="replica")
    for each in a, b:
        wait_for(each, "records = 1")


def test_check_names_apply_as_until_it_is_set(db, emulator):
    _, c = family(db, emulator)
    report = "SELECT string_agg(c::text, '') FROM datahub.check('src.c', 'c') c"
    assert "apply_as" in db.value(report)
    c.set(apply_as="origin")
    assert "apply_as" not in db.value(report)
    assert "apply_as" not in c.call()


def test_a_change_of_key_runs_on_update_actions(db, emulator):
    p, c = family(db, emulator, "ON UPDATE CASCADE ON DELETE CASCADE", apply_as="origin")
    db.sql("INSERT INTO p VALUES (1, 'a'); INSERT INTO c VALUES (10, 1)")
    p.publish(before(1), after(2, "b"))
    assert p.synced() == [(2, "b")]
    assert c.rows() == [(10, 2)]
    assert p.status("warning") is None


@pytest.mark.parametrize("key, changes, cause", [
    ("PRIMARY KEY", [before(1), after(2)], "could not be an UPDATE"),
    ("GENERATED ALWAYS AS IDENTITY PRIMARY KEY", [before(1), after(3)], "could not be an UPDATE"),
    ("PRIMARY KEY", [before(1), insert(3)], "after image did not follow")])
def test_an_update_that_cascades_as_a_delete_draws_a_warning(db, emulator, key, changes, cause):
    p, c = family(db, emulator, "ON UPDATE CASCADE ON DELETE CASCADE", f"id bigint {key}, v text",
                  apply_as="origin")
    db.sql("INSERT INTO p OVERRIDING SYSTEM VALUE VALUES (1), (2); INSERT INTO c VALUES (10, 1)")
    p.publish(*changes)
    p.call()
    assert 1 not in p.ids() and c.rows() == []
    assert cause in p.status("warning")


def test_a_key_that_moves_to_another_partition_keeps_its_children_or_warns(db, emulator):
    p = Stream(db, emulator, name="p", partition_by="RANGE (id)")
    db.sql("""CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (5);
        CREATE TABLE high PARTITION OF p DEFAULT; INSERT INTO p VALUES (1);
        CREATE TABLE c (pid bigint REFERENCES p ON UPDATE CASCADE ON DELETE CASCADE);
        INSERT INTO c VALUES (1)""")
    p.publish(before(1), after(9))
    assert p.synced("id") == [(9,)]
    if db.value("SELECT current_setting('server_version_num')::int < 150000"):
        assert "another partition" in p.status("warning")
    else:
        assert db.column("SELECT pid FROM c") == [9] and p.status("warning") is None


def test_a_replica_leaves_the_session_as_it_was(db, emulator):
    p, c = family(db, emulator, "ON DELETE CASCADE", apply_as="replica", on_error="dead_letter")
    db.sql("INSERT INTO p VALUES (1); INSERT INTO c VALUES (10, 1)")
    p.publish(delete(1), insert(None), insert(2))
    db.sql("BEGIN")
    p.call()
    assert db.value("SHOW session_replication_role") == "origin"
    db.sql("COMMIT")
    assert p.ids() == [2] and c.ids() == [10]


def test_a_replica_needs_the_right_of_both_roles(db, emulator):
    t = Stream(db, emulator)
    db.sql("""CREATE ROLE ann; ALTER TABLE t OWNER TO ann; GRANT USAGE ON SCHEMA src TO ann;
              GRANT SELECT ON src.t TO ann; GRANT USAGE ON FOREIGN SERVER hub TO ann""")
    t.publish(insert(1))
    with db.as_role("ann"):
        assert t.error("set_sync_property", "apply_as", "replica").sqlstate == "42501"
        assert "session_replication_role" in db.error(
            "CALL set_table_property('t', 'datahub_apply_as', 'replica')")
    db.sql("CALL set_table_property('t', 'datahub_apply_as', ' Replica')")
    with db.as_role("ann"):
        assert "session_replication_role" in t.error()
        if db.value("SELECT current_setting('server_version_num')::int < 150000"):
            return
    db.sql("GRANT SET ON PARAMETER session_replication_role TO ann")
    with db.as_role("ann"):
        assert t.synced("id") == [(1,)]
    db.sql("REVOKE SET ON PARAMETER session_replication_role FROM ann")


@pytest.mark.parametrize("constraint", ["UNIQUE (v)", "EXCLUDE (v WITH =)"])
def test_a_replica_is_refused_for_a_deferrable_constraint(db, emulator, constraint):
    t = Stream(db, emulator, f"id bigint PRIMARY KEY, v text, {constraint} DEFERRABLE",
               apply_as="replica")
    assert "deferrable" in t.error()
