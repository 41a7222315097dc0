"""Rows are published when their transaction commits, and a rollback publishes nothing."""

import io
import re
from pathlib import Path
from random import Random

import psycopg2
import pytest

from harness.emulator import Emulator
from harness.memory import MEGABYTE, OUT_OF_MEMORY, memory_limit
from harness.stream import Stream, insert
from harness.system import wait_until

UNPUBLISHED, CANCELED = "55000", "57014"


def create(db, emulator, name="out", **kind):
    emulator.configure(write_rate_limits=False)
    emulator.create_topic("shop", name, [("id", "BIGINT"), ("v", "STRING")], **kind)
    db.sql(f"CREATE FOREIGN TABLE {name} (id bigint, v text, _shard int) SERVER hub")


def ids(emulator, name="out"):
    return [int(record.values[0]) for record in emulator.read("shop", name)]


def add_alias(db, emulator):
    """The foreign table `alias` has another server, endpoint, protocol and spelling."""
    db.sql("""CREATE SERVER other FOREIGN DATA WRAPPER datahub_fdw
                  OPTIONS (endpoint %s, project 'SHOP');
              CREATE USER MAPPING FOR PUBLIC SERVER other OPTIONS (access_id %s, access_key %s);
              CREATE FOREIGN TABLE alias (v text, id bigint)
                  SERVER other OPTIONS (topic 'OUT', protocol 'json')""",
           emulator.endpoint.replace("127.0.0.1", "localhost"), emulator.access_id,
           emulator.access_key)


def test_nothing_is_published_before_the_commit(db, emulator):
    create(db, emulator)
    for end, published in [("ROLLBACK", []), ("COMMIT", [1, 2, 3])]:
        db.sql("BEGIN; INSERT INTO out VALUES (1)")
        assert db.value("WITH w AS (INSERT INTO out VALUES (2) RETURNING id) TABLE w") == 2
        db.connection.cursor().copy_expert("COPY out (id) FROM STDIN", io.StringIO("3\n"))
        assert ids(emulator) == []
        db.sql(end)
        assert ids(emulator) == published


@pytest.mark.parametrize("seed", range(4))
def test_a_topic_ends_like_a_table_under_random_savepoints(db, emulator, seed):
    for name in ("out", "second"):
        create(db, emulator, name)
    add_alias(db, emulator)
    db.sql("CREATE TABLE model (topic text, id bigserial, v text)")
    random = Random(seed)

    def write(fails=False):
        table = random.choice(["out", "out", "alias", "second"])
        rows, width = random.choice([(1, 0), (3, 5), (40, 3000), (2, 200_000)])
        return f"""WITH kept AS (
            INSERT INTO model (topic, v)
            SELECT '{table.replace("alias", "out")}',
                   nullif(repeat(n::text, {width}), repeat('2', 5))
            FROM generate_series(1, {rows}) n RETURNING id, v)
            INSERT INTO {table} (id, v)
            SELECT id, v FROM kept UNION ALL SELECT (random() || 'x')::int, '' WHERE {fails}"""

    for end in ["COMMIT", "ROLLBACK", "COMMIT"]:
        db.sql("BEGIN; SAVEPOINT s0")
        depth = 0
        for _ in range(50):
            step = random.choice(["write", "save"] * 3 + ["undo", "release", "fail", "catch"])
            if step == "write":
                db.sql(write())
            elif step == "save":
                depth += 1
                db.sql(f"SAVEPOINT s{depth}")
            elif step == "catch":
                db.sql(f"""DO $$ BEGIN {write()}; {write(random.random() < 0.5)};
                           EXCEPTION WHEN invalid_text_representation THEN END $$""")
            elif step == "release" and depth > 0:
                depth = random.randrange(max(0, depth - 3), depth)
                db.sql(f"RELEASE s{depth + 1}")
            else:
                if step == "fail":
                    db.error(write(fails=True))
                depth = random.randint(max(0, depth - 2), depth)
                db.sql(f"ROLLBACK TO s{depth}")
        assert db.notices(f"{write()}; {end}") == []
    for name in ("out", "second"):
        assert [(int(each.values[0]), each.values[1]) for each in emulator.read("shop", name)] == \
            db.rows("SELECT id, v FROM model WHERE topic = %s ORDER BY id", name)


def test_rows_routed_to_many_foreign_partitions(db, emulator):
    db.sql("CREATE TABLE parent (id bigint, v text, _shard int) PARTITION BY LIST ((id % 19))")
    for n in range(19):
        create(db, emulator, f"part{n}")
        db.sql(f"ALTER TABLE parent ATTACH PARTITION part{n} FOR VALUES IN ({n})")
    fill = "INSERT INTO parent SELECT n, repeat('x', 1000) FROM generate_series(0, 999) n"
    db.sql(f"BEGIN; {fill}; ROLLBACK; {fill}")
    for n in range(19):
        assert ids(emulator, f"part{n}") == list(range(n, 1000, 19))


def test_a_procedure_publishes_at_each_commit(db, emulator):
    create(db, emulator)
    db.error("""DO $$ BEGIN
        INSERT INTO out VALUES (1); COMMIT;
        INSERT INTO out VALUES (2); ROLLBACK;
        INSERT INTO out SELECT 2 + count(*) FROM out; COMMIT;
        INSERT INTO out VALUES (4); RAISE 'the end';
    END $$""")
    assert ids(emulator) == [1, 3]


def test_deferred_triggers_and_constraints_come_first(db, emulator):
    create(db, emulator)
    db.sql("""CREATE TABLE local (id int UNIQUE DEFERRABLE INITIALLY DEFERRED);
              CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql
                  AS 'BEGIN INSERT INTO out VALUES (NEW.id); RETURN NULL; END';
              CREATE CONSTRAINT TRIGGER tell AFTER INSERT ON local INITIALLY DEFERRED
                  FOR EACH ROW EXECUTE FUNCTION tell()""")
    db.sql("BEGIN; INSERT INTO local VALUES (1), (1); INSERT INTO out VALUES (2)")
    assert db.error("COMMIT").sqlstate == "23505"
    db.sql("BEGIN; INSERT INTO local VALUES (4); INSERT INTO out VALUES (3); COMMIT")
    assert ids(emulator) == [3, 4]


def test_a_serialization_failure_at_commit_publishes_nothing(db, emulator):
    create(db, emulator)
    db.sql("CREATE TABLE local (id int)")
    first, second = db.connect(), db.connect()
    for session in (first, second):
        session.sql("BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE local")
    first.sql("INSERT INTO local VALUES (1); INSERT INTO out VALUES (1)")
    second.sql("INSERT INTO local VALUES (2); INSERT INTO out VALUES (2)")
    first.sql("COMMIT")
    assert second.error("COMMIT").sqlstate == "40001"
    assert ids(emulator) == [1]


def test_a_conflict_while_rows_are_on_their_way_fails_the_other_transaction(db, emulator):
    create(db, emulator)
    db.sql("CREATE TABLE local (id int)")
    begin = "BEGIN ISOLATION LEVEL SERIALIZABLE; TABLE local"
    db.sql(begin)
    stall = emulator.fault("stall", action="write")
    running = db.background(
        f"{begin}; INSERT INTO local VALUES (1); INSERT INTO out VALUES (1); COMMIT")
    wait_until(lambda: emulator.fired(stall))
    assert db.error("INSERT INTO local VALUES (2); COMMIT").sqlstate == "40001"
    emulator.clear_faults()
    running.result()
    assert ids(emulator) == [1]


def test_the_commit_fails_if_publishing_does(db, emulator):
    create(db, emulator)
    db.sql("CREATE TABLE local (id int)")
    emulator.fault("error", action="write", code="NoPermission", status=403)
    db.sql("BEGIN; INSERT INTO local VALUES (1); INSERT INTO out VALUES (1)")
    assert db.error("COMMIT").sqlstate == "42501"
    emulator.clear_faults()
    db.sql("INSERT INTO out VALUES (2)")
    assert (ids(emulator), db.rows("TABLE local")) == ([2], [])


def test_rows_are_numbered_through_the_transaction(db, emulator):
    create(db, emulator)
    add_alias(db, emulator)
    emulator.fault("fail_records", action="write", skip=1, indexes=[1], code="MalformedRecord")
    db.sql("BEGIN; INSERT INTO out VALUES (1), (2); INSERT INTO alias (id) VALUES (3), (4)")
    error = db.error("COMMIT")
    assert "rejected row 4 " in error.message and error.detail.endswith(": 1 to 3.")
    assert ids(emulator) == [1, 2, 3]


@pytest.mark.parametrize("how", ["cancel", "terminate", "timeout", "timeout in a procedure"])
def test_the_wait_at_commit_can_be_ended(db, emulator, how):
    create(db, emulator)
    db.sql("CREATE TABLE local (id int)")
    stall = emulator.fault("stall", action="write")
    work = "INSERT INTO local VALUES (1); INSERT INTO out VALUES (1)"
    if how == "timeout":
        db.sql(f"BEGIN; {work}; SET LOCAL statement_timeout = 500")
        assert db.error("COMMIT").sqlstate == CANCELED
    elif how == "timeout in a procedure":
        db.sql("SET statement_timeout = 500")
        assert db.error(f"DO 'BEGIN {work}; COMMIT; END'").sqlstate == CANCELED
        db.reconnect()
    else:
        running = db.background(f"BEGIN; {work}; COMMIT")
        wait_until(lambda: emulator.fired(stall))
        db.sql(f"SELECT pg_{how}_backend({running.pid})")
        error = running.error()
        assert how == "terminate" or error.sqlstate == CANCELED
    assert db.rows("TABLE local") == []


def test_prepare_is_refused_while_rows_are_held(new_cluster, new_db, emulator):
    db = new_db(new_cluster(max_prepared_transactions=1))
    create(db, emulator)
    fill = "INSERT INTO out SELECT generate_series(1, 20000)"
    db.sql(f"BEGIN; {fill}")
    assert db.error("PREPARE TRANSACTION 'p'").sqlstate == "0A000"
    assert db.notices(f"BEGIN; SAVEPOINT s; {fill}; ROLLBACK TO s; PREPARE TRANSACTION 'p'") == []
    db.sql("COMMIT PREPARED 'p'")
    db.sql("INSERT INTO out VALUES (0)")
    assert ids(emulator) == [0]


@pytest.mark.parametrize("statement", [
    "TABLE out", "TABLE alias", "ANALYZE out", "INSERT INTO out TABLE out",
    "CALL datahub.sync('alias', 'copy')", "CALL datahub.drop_topic('alias')",
    "SELECT id FROM out", "SELECT count_in_worker()"])
def test_a_topic_with_unpublished_rows_cannot_be_read(db, emulator, statement):
    create(db, emulator, shards=2)
    create(db, emulator, "second")
    add_alias(db, emulator)
    db.sql("""CREATE TABLE copy (id bigint, v text);
              CREATE FUNCTION count_in_worker() RETURNS bigint LANGUAGE plpgsql PARALLEL SAFE
                  AS 'BEGIN RETURN count(*) FROM out; END'""")
    if statement.startswith("SELECT"):
        db.sql("INSERT INTO out SELECT generate_series(1, 2000)")
        db.sql("""SET parallel_setup_cost = 0; SET parallel_tuple_cost = 0;
                  SET min_parallel_table_scan_size = 0; ANALYZE out;
                  SELECT set_config(name, 'on', false) FROM pg_settings
                  WHERE name IN ('force_parallel_mode', 'debug_parallel_query')""")
        assert "Gather" in db.column(f"EXPLAIN {statement}")[0]
    db.sql("BEGIN; INSERT INTO second VALUES (1); SAVEPOINT s; INSERT INTO out VALUES (1)")
    assert db.error(statement).sqlstate == UNPUBLISHED
    db.sql(f"ROLLBACK TO s; {statement}; COMMIT")


def test_a_namesake_in_another_region_can_be_read(db, emulator, installation):
    create(db, emulator)
    add_alias(db, emulator)
    with Emulator(installation.emulator) as far:
        far.create_project("shop")
        far.advance_clock(minutes=1)
        far.create_topic("shop", "out", [("id", "BIGINT"), ("v", "STRING")])
        far.publish("shop", "out", [[2, None]])
        db.sql("ALTER SERVER other OPTIONS (SET endpoint %s)", far.endpoint)
        db.sql("INSERT INTO out VALUES (1); INSERT INTO out SELECT id FROM alias")
    assert ids(emulator) == [1, 2]


def test_a_cursor_that_was_opened_before_the_rows_goes_on(db, emulator):
    create(db, emulator)
    db.sql("INSERT INTO out VALUES (1)")
    db.sql("BEGIN; DECLARE c CURSOR FOR SELECT id FROM out; INSERT INTO out VALUES (2)")
    assert db.column("FETCH ALL FROM c") == [1]
    db.sql("COMMIT")
    assert ids(emulator) == [1, 2]


def test_rows_go_where_their_statement_sent_them(db, emulator):
    create(db, emulator)
    create(db, emulator, "second")
    db.sql("""BEGIN; INSERT INTO out VALUES (1);
              ALTER FOREIGN TABLE out ADD later text; CALL datahub.append_field('out', 'later');
              INSERT INTO out (id, later) VALUES (2, 'x');
              ALTER FOREIGN TABLE out DROP later, OPTIONS (topic 'second');
              INSERT INTO out VALUES (3);
              DROP EXTENSION datahub_fdw CASCADE; COMMIT""")
    assert [list(each.values) for each in emulator.read("shop", "out")] == [
        ["1", None, None], ["2", None, "x"]]
    assert ids(emulator, "second") == [3]


def test_each_row_is_published_with_the_key_of_its_role(db, emulator):
    create(db, emulator)
    db.sql("""CREATE ROLE stranger; GRANT INSERT ON out TO stranger;
              CREATE USER MAPPING FOR stranger SERVER hub
                  OPTIONS (access_id 'a', access_key 'b')""")
    assert db.error("""INSERT INTO out VALUES (1); SET LOCAL ROLE stranger;
                       INSERT INTO out VALUES (2)""").sqlstate == "28000"
    assert ids(emulator) == []


@pytest.mark.parametrize("row", [
    "repeat('x', 2100000), NULL", "repeat(chr(1), 800000), NULL", "'', 7", "'', -1", "'', 0"])
def test_what_the_service_would_refuse_fails_its_statement(db, emulator, row):
    create(db, emulator)
    emulator.split("shop", "out", 0)
    db.sql("ALTER FOREIGN TABLE out OPTIONS (protocol 'json')")
    db.sql("BEGIN; INSERT INTO out VALUES (1); SAVEPOINT s")
    db.error(f"INSERT INTO out VALUES (2, '', NULL), (3, {row})")
    db.sql("ROLLBACK TO s; INSERT INTO out VALUES (4, repeat('x', 2000000)); COMMIT")
    assert ids(emulator) == [1, 4]


def test_temp_file_limit_applies_and_a_rollback_gives_the_room_back(db, emulator):
    create(db, emulator)
    fill = "INSERT INTO out SELECT n, repeat('x', 10000) FROM generate_series({}, {}) n".format
    db.sql(f"BEGIN; SET LOCAL temp_file_limit = '2MB'; {fill(1, 40)}; SAVEPOINT s")
    assert db.error(fill(1000, 2000)).sqlstate == "53400"
    db.sql("ROLLBACK TO s")
    spilled = "SELECT coalesce(sum(size), 0) FROM pg_ls_tmpdir() WHERE name LIKE %s"
    assert 0 < db.value(spilled, f"pgsql_tmp{db.pid}.%") < 500_000
    db.sql(f"{fill(41, 150)}; COMMIT")
    assert ids(emulator) == list(range(1, 151))
    assert db.value(spilled, f"pgsql_tmp{db.pid}.%") == 0


def resident_peak(db):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{db.pid}/status").read_text())[1]) * 1024


@pytest.mark.parametrize("work, small, large, allowed", [
    ("COPY out (v) FROM PROGRAM 'yes $(printf %010000d 0) | head -n {}'", 4000, 16000, 24),
    ("""DO $$ BEGIN FOR n IN 1..{} LOOP
            BEGIN INSERT INTO out VALUES (n); PERFORM 1 / (n % 2);
            EXCEPTION WHEN division_by_zero THEN END;
        END LOOP; END $$""", 2, 30000, 12)], ids=["copy", "savepoints"])
def test_memory_stays_flat(db, emulator, work, small, large, allowed):
    create(db, emulator)
    db.sql(work.format(small))
    before = resident_peak(db)
    db.sql(work.format(large))
    if "asan" not in Path(f"/proc/{db.pid}/maps").read_text():  # which holds freed memory back
        assert resident_peak(db) - before < allowed * MEGABYTE
    assert db.value("SELECT count(*) FROM out") == (small + large) // (1 + ("LOOP" in work))


def test_a_caught_lack_of_memory_publishes_nothing_of_its_block(db, emulator):
    create(db, emulator)
    caught = []
    for room in range(0, 24, 2):
        with db.connect() as session:
            session.sql(f"BEGIN; DO 'BEGIN END'; INSERT INTO out VALUES ({room})")
            session.sql("SAVEPOINT s")
            try:
                with memory_limit(session.pid, room * MEGABYTE):
                    session.sql("""INSERT INTO out SELECT -n, repeat('x', n * 400000)
                                   FROM generate_series(1, 5) n""")
            except psycopg2.Error as error:
                caught.append(error.pgcode)
            session.sql("ROLLBACK TO s; COMMIT")
    assert set(caught) == {OUT_OF_MEMORY}
    assert ids(emulator) == list(range(0, 24, 2))


def test_a_commit_that_runs_out_of_memory_fails(db, emulator):
    create(db, emulator)
    db.sql("CREATE TABLE local (id int)")
    failed = []
    for room in range(0, 40, 3):
        with db.connect() as session:
            session.sql(f"""BEGIN; INSERT INTO local VALUES ({room});
                            INSERT INTO out VALUES ({room}, repeat('x', 500000))""")
            try:
                with memory_limit(session.pid, room * MEGABYTE):
                    session.sql("COMMIT")
            except psycopg2.Error:
                failed.append(room)
    committed = db.column("TABLE local")
    assert failed and sorted(failed + committed) == list(range(0, 40, 3))
    assert set(committed) <= set(ids(emulator))


@pytest.mark.parametrize("background", [False, True])
def test_a_trigger_on_a_target_publishes_each_applied_row_once(db, emulator, background):
    create(db, emulator)
    stream = Stream(db, emulator, "id bigint PRIMARY KEY, v text CHECK (v <> 'bad')",
                    on_error="dead_letter")
    db.sql("""CREATE FUNCTION tell() RETURNS trigger LANGUAGE plpgsql
                  AS 'BEGIN INSERT INTO public.out VALUES (NEW.id); RETURN NEW; END';
              CREATE TRIGGER tell BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION tell()""")
    stream.publish(*(insert(n, "bad" if n % 17 == 9 else "good") for n in range(60)))
    if background:
        emulator.fault("error", action="write", code="NoPermission", status=403, times=1)
    stream.call("start_sync" if background else "sync")
    good = [n for n in range(60) if n % 17 != 9]
    db.wait_for("SELECT count(*) FROM t", len(good))
    assert ids(emulator) == good


def test_a_sync_that_fails_to_start_does_not_commit_its_callers_rows(db, emulator):
    create(db, emulator)
    db.sql("CREATE TABLE copy (id bigint, v text); CREATE VIEW no_target AS TABLE copy")
    call = "DO $$ BEGIN INSERT INTO out VALUES ({}); CALL datahub.sync('out', '{}'); END $$".format
    db.error(call(1, "no_target"))
    db.sql(call(2, "copy"))
    assert ids(emulator) == db.column("SELECT id FROM copy") == [2]
