"""Foreign keys between targets, apply_as, and a change of key."""

import pytest

from harness.stream import KEYED, Stream, Table, after, before, delete, insert, truncate, update

needs = pytest.mark.needs

CHILD_FIELDS = (("id", "BIGINT"), ("pid", "BIGINT"))
REFUSED, WOULD_RUN_ACTION = "55000", "09000"


def family(new_stream, actions="", parent=KEYED, **properties):
    p = new_stream(parent, name="p", **properties)
    c = new_stream(f"id bigint PRIMARY KEY, pid bigint REFERENCES p {actions}", name="c",
                   fields=CHILD_FIELDS)
    return p, c


def wait_for(sync, condition):
    sync.db.wait_for(f"SELECT {condition} FROM datahub.sync_status "
                     f"WHERE target = '{sync.target}'::regclass")


def test_a_child_of_a_row_that_came_and_went_is_blocked_until_the_hint_is_followed(new_stream):
    p, c = family(new_stream)
    p.publish(insert(1), delete(1))
    records = c.publish(insert(10, 1), delete(10))
    assert "apply_as" in p.call()
    assert "apply_as" in c.call("start_sync")
    wait_for(c, "state = 'blocked'")
    assert "apply_as" in c.status("warning")

    c.follow(c.status("last_error"), "'replica'")
    wait_for(c, f"records = {len(records)} AND state = 'running' AND warning IS NULL")
    assert p.rows() == c.rows() == []


def test_a_child_keeps_retrying_while_its_parent_is_behind(db, emulator, new_stream):
    p, c = family(new_stream)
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


def test_tables_that_wait_for_each_other_are_blocked(db, new_stream):
    a, b = (new_stream("id bigint PRIMARY KEY, pid bigint", name=name,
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


def test_check_names_apply_as_until_it_is_set(db, new_stream):
    _, c = family(new_stream)
    report = "SELECT string_agg(c::text, '') FROM datahub.check('src.c', 'c') c"
    assert "apply_as" in db.value(report)
    c.set(apply_as="origin")
    assert "apply_as" not in db.value(report)
    assert "apply_as" not in c.call()


@needs("key_changes")
def test_a_change_of_key_runs_on_update_actions(db, new_stream):
    p, c = family(new_stream, "ON UPDATE CASCADE ON DELETE CASCADE", apply_as="origin")
    db.sql("INSERT INTO p VALUES (1, 'a'); INSERT INTO c VALUES (10, 1)")
    p.publish(update(1, to=(2, "b")))
    assert p.synced() == [(2, "b")]
    assert c.rows() == [(10, 2)]
    assert p.status("warning") is None


@needs("key_changes")
@pytest.mark.parametrize("key, changes, ids", [
    ("PRIMARY KEY", [update(1, to=(2,))], [2]),
    ("GENERATED ALWAYS AS IDENTITY PRIMARY KEY", [update(1, to=(3,))], [2, 3]),
    pytest.param("PRIMARY KEY", [before(1), insert(3)], [2, 3], marks=needs("pairs"))])
@pytest.mark.parametrize("action", ["CASCADE", "SET NULL", "SET DEFAULT"])
def test_an_update_stops_before_an_on_delete_action(db, new_stream, key, changes, ids, action):
    p, c = family(new_stream, f"ON UPDATE CASCADE ON DELETE {action} NOT NULL",
                  f"id bigint {key}, v text", apply_as="origin", on_error="dead_letter")
    db.sql("INSERT INTO p OVERRIDING SYSTEM VALUE VALUES (1), (2); INSERT INTO c VALUES (10, 1)")
    p.publish(*changes)
    assert p.error().sqlstate == WOULD_RUN_ACTION
    assert (p.ids(), c.rows(), p.dead_letters()) == ([1, 2], [(10, 1)], [])
    db.sql("UPDATE c SET pid = 2")
    p.call()
    assert (p.ids(), c.rows(), p.status("warning")) == (ids, [(10, 2)], None)


@needs("pairs")
def test_a_child_that_the_sync_may_not_read_is_kept_too(db, new_stream):
    p, c = family(new_stream, "ON DELETE CASCADE", apply_as="origin")
    db.sql("""INSERT INTO p VALUES (1), (2); INSERT INTO c VALUES (10, 1);
        CREATE ROLE ann; CREATE ROLE bob; ALTER TABLE p OWNER TO ann;
        ALTER TABLE c OWNER TO bob, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY""")
    p.publish(before(2), insert(3), before(1), insert(4))
    assert p.error().sqlstate == WOULD_RUN_ACTION
    assert (p.ids(), c.ids()) == ([1, 3], [10])


@needs("key_changes")
def test_a_key_that_moves_to_another_partition_keeps_its_children(db, new_stream):
    p = new_stream(name="p", partition_by="RANGE (id)")
    db.sql("""CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (5);
        CREATE TABLE high PARTITION OF p DEFAULT; INSERT INTO p VALUES (1), (3);
        CREATE TABLE c (pid bigint REFERENCES p ON UPDATE CASCADE ON DELETE CASCADE);
        INSERT INTO c VALUES (1)""")
    p.publish(update(3, to=(8,)), update(1, to=(2,)), update(2, to=(9,)))
    if db.value("SELECT current_setting('server_version_num')::int < 150000"):
        assert p.error().sqlstate == WOULD_RUN_ACTION
        assert (p.ids(), db.column("TABLE c")) == ([2, 8], [2])
    else:
        assert (p.synced("id"), db.column("TABLE c")) == ([(8,), (9,)], [9])


@pytest.mark.parametrize("action", ["ON DELETE CASCADE", "ON DELETE SET NULL",
                                    "ON UPDATE CASCADE", "ON UPDATE SET DEFAULT"])
def test_syncs_that_an_action_joins_are_refused_until_apply_as_is_set(db, new_stream, action):
    p, c = family(new_stream, action)
    p.publish(insert(1), delete(1), insert(1))
    c.publish(insert(10, 1))
    for each in c, p:
        assert {each.error(call).sqlstate for call in ("sync", "start_sync")} == {REFUSED}
        assert db.rows(f"SELECT FROM datahub.check('{each.source}', '{each.target}') "
                       "WHERE NOT ok AND hint LIKE '%%apply_as%%'")
    for each in c, p:
        each.set(apply_as="replica")
        each.call()
    assert (p.ids(), c.rows()) == ([1], [(10, 1)])


PARTITIONED = f"""
    CREATE TABLE p ({KEYED}) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p DEFAULT;
    CREATE TABLE c (id bigint PRIMARY KEY, v text) PARTITION BY LIST (id);
    CREATE TABLE c1 PARTITION OF c DEFAULT"""


def bare_syncs(db, emulator, *targets):
    """Nothing marks a target as synced before its sync is created."""
    return [Stream(db, emulator, None, name=f"to_{target}").into(target) for target in targets]


@pytest.mark.parametrize("key", ["c ADD FOREIGN KEY (id) REFERENCES p",
                                 "c1 ADD FOREIGN KEY (id) REFERENCES p1"])
@pytest.mark.parametrize("targets", [("p", "c"), ("c1", "p"), ("p1", "c"), ("c1", "p1")])
def test_an_action_between_partitions_is_found(db, emulator, key, targets):
    db.sql(f"{PARTITIONED}; ALTER TABLE {key} ON DELETE CASCADE")
    first, second = bare_syncs(db, emulator, *targets)
    first.set(sync_mode="dts")
    first.call()
    second.set(sync_mode="dts")
    assert first.error().sqlstate == second.error().sqlstate == REFUSED


@pytest.mark.parametrize("last", ["key", "sync"])
def test_a_running_sync_is_blocked_when_the_key_or_the_other_sync_appears(db, emulator, last):
    p = Stream(db, emulator, name="p")
    db.sql(f"CREATE TABLE c ({KEYED}); INSERT INTO p VALUES (1); INSERT INTO c VALUES (1)")
    [c] = bare_syncs(db, emulator, "c")
    steps = {"key": "ALTER TABLE c ADD FOREIGN KEY (id) REFERENCES p ON DELETE CASCADE",
             "sync": c.statement("set_sync_property", "apply_as", "origin")}
    final = steps.pop(last)
    db.sql(*steps.values())
    p.publish(insert(2))
    p.call("start_sync")
    wait_for(p, "records = 1")
    db.sql(final)
    p.publish(delete(1))
    wait_for(p, "state = 'blocked'")
    assert c.ids() == [1]
    p.set(apply_as="replica")
    wait_for(p, "records = 2")


def test_a_mirror_and_another_sync_are_refused(db, emulator):
    log = Stream(db, emulator, None, format="canal", name="binlog")
    mirror = log.mirror()
    parent = Table("db", "p", {"id": "BIGINT"})
    log.publish(insert(1, table=parent))
    mirror.call()
    db.sql("CREATE TABLE c (id bigint PRIMARY KEY REFERENCES shop.p ON DELETE CASCADE, v text);"
           "INSERT INTO c VALUES (1)")
    [c] = bare_syncs(db, emulator, "c")
    c.set(sync_mode="dts")
    log.publish(delete(1, table=parent))
    assert c.error().sqlstate == mirror.error().sqlstate == REFUSED
    assert c.ids() == [1]


def test_sync_schema_refuses_both_ends_of_an_action(db, emulator):
    db.sql(f"""CREATE TABLE p ({KEYED}); CREATE TABLE other ({KEYED});
               CREATE TABLE c ({KEYED}, FOREIGN KEY (id) REFERENCES p ON DELETE CASCADE)""")
    for name in "c", "other", "p":
        Stream(db, emulator, None, name=name).publish(insert(1))
    call = "CALL datahub.sync_schema('src', 'public', 'dts', properties => %s)"
    assert db.error(call, "{}").sqlstate == REFUSED
    assert db.column("SELECT target::text FROM datahub.sync_status") == ["other"]
    db.sql(call, '{"apply_as": "origin"}')
    assert db.column("SELECT id FROM c") == [1]


def test_an_action_within_one_sync_or_to_a_local_table_needs_no_setting(db, new_stream):
    p = new_stream("id bigint PRIMARY KEY, pid bigint REFERENCES p ON DELETE CASCADE",
                   name="p", fields=CHILD_FIELDS)
    db.sql("CREATE TABLE local (id bigint REFERENCES p ON DELETE CASCADE)")
    p.publish(insert(1), insert(2, 1), insert(3), delete(1))
    assert (p.synced("id"), p.status("warning")) == ([(3,)], None)


def test_a_replica_leaves_the_session_as_it_was(db, new_stream):
    p, c = family(new_stream, "ON DELETE CASCADE", apply_as="replica", on_error="dead_letter")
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
def test_a_replica_is_refused_for_a_deferrable_constraint(new_stream, constraint):
    t = new_stream(f"id bigint PRIMARY KEY, v text, {constraint} DEFERRABLE",
                   apply_as="replica")
    assert "deferrable" in t.error()


@needs("truncates")
@pytest.mark.parametrize("action", ["CASCADE", "SET NULL"])
def test_a_truncate_runs_no_action(db, new_stream, action):
    t = new_stream(f"{KEYED}, own bigint DEFAULT 1 REFERENCES t ON DELETE CASCADE",
                   on_truncate="apply")
    t.publish(insert(1, "a"))
    t.call()
    db.sql(f"CREATE TABLE child (id bigint REFERENCES t ON DELETE {action});"
           "INSERT INTO child VALUES (1), (NULL)")
    t.publish(truncate())
    assert t.error().sqlstate == WOULD_RUN_ACTION
    db.sql("DELETE FROM child WHERE id = 1")
    assert t.synced() == [] and db.rows("TABLE child") == [(None,)]


@needs("pairs")
@pytest.mark.parametrize("action", ["", "ON DELETE RESTRICT"])
def test_a_pair_with_a_record_between_is_an_update_to_a_foreign_key(db, new_stream, action):
    t = new_stream()
    t.publish(insert(1, "a"))
    t.call()
    db.sql(f"CREATE TABLE child (id bigint REFERENCES t {action}); INSERT INTO child VALUES (1)")
    t.publish(before(1, "a"), insert(5, "x"), after(1, "b"))
    t.call_past("23503 23001")
    assert t.rows() == [(1, "b"), (5, "x")]
