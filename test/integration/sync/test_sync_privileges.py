"""A sync can do what its owner could do by hand, and no more, whoever calls it."""

import re

import pytest

from harness.formats import DTS_EXTRAS
from harness.stream import KEYED, Stream, Sync, delete, insert
from harness.system import wait_until

PROCEDURES = [("sync",), ("start_sync",), ("stop_sync",), ("reset_sync",), ("skip_record", 0, 9),
              ("retry_dead_letters",), ("purge_dead_letters",), ("drop_sync",),
              ("set_sync_owner", "bob"), ("set_sync_property", "filter", "false")]
DENIED = "42501"


@pytest.fixture
def alice(db):
    db.sql(f"""CREATE ROLE alice LOGIN; CREATE ROLE bob LOGIN;
               GRANT USAGE ON FOREIGN SERVER hub TO alice; GRANT ALL ON SCHEMA public TO PUBLIC;
               GRANT CREATE ON DATABASE {db.database} TO alice""")
    return db.connect("alice")


@pytest.fixture
def bob(db, alice):
    return db.connect("bob")


@pytest.fixture
def hers(alice, emulator):
    """Alice owns the source, the target and the sync."""
    stream = Stream(alice, emulator)
    stream.call()
    return stream


@pytest.fixture
def granted(db, emulator, alice):
    """The superuser's tables, on which Alice has just what a sync needs."""
    db.sql("REVOKE USAGE ON FOREIGN SERVER hub FROM alice")
    stream = Stream(db, emulator, on_error="dead_letter")
    db.sql("""GRANT USAGE ON SCHEMA src TO PUBLIC; GRANT SELECT ON src.t TO alice;
              GRANT SELECT, INSERT, UPDATE, DELETE ON t TO alice""")
    return stream


def test_an_ordinary_role_does_the_whole_job(alice):
    alice.sql("CREATE FOREIGN TABLE s (id bigint, v text) SERVER hub OPTIONS (topic 'own')")
    alice.sql("CALL datahub.create_topic('s')")
    alice.sql("INSERT INTO s VALUES (1, 'a'), (NULL, 'b')")
    sync = Sync(alice, "s", "t")
    sync.call("create_target", ["id"])
    sync.set(on_error="dead_letter")
    assert (sync.synced("id, v"), sync.dead_letters()) == ([(1, "a")], [1])
    for procedure in ("retry_dead_letters", "purge_dead_letters", "reset_sync", "start_sync"):
        sync.call(procedure)
    alice.sql("INSERT INTO s VALUES (2, 'c')")
    alice.wait_for("SELECT count(*) FROM t", 2)
    assert sync.status("owner::text") == "alice"
    sync.call("stop_sync")
    sync.call("drop_sync")


@pytest.mark.parametrize("direct_write", ["on", "off"])
def test_each_privilege_is_needed_also_when_a_superuser_calls(db, alice, granted, direct_write):
    db.sql(f"SET datahub_fdw.direct_write = {direct_write}")
    granted.by(alice).call()
    needs = ["SELECT ON src.t", "SELECT ON t", "INSERT ON t", "UPDATE ON t", "DELETE ON t"]
    for number, privilege in enumerate(needs):
        granted.publish(insert(0, number), delete(1))
        db.sql(f"REVOKE {privilege} FROM alice")
        assert granted.by(alice).error().sqlstate == DENIED, privilege
        assert granted.error().sqlstate == DENIED, privilege
        db.sql(f"GRANT {privilege} TO alice")
        assert granted.synced() == [(0, str(number))]
    assert granted.dead_letters() == []


def test_column_privileges_hold_on_the_source(db, alice, granted):
    extras = ", ".join(DTS_EXTRAS)
    db.sql(f"REVOKE SELECT ON src.t FROM alice; GRANT SELECT (id, {extras}) ON src.t TO alice")
    granted.publish(insert(1, "secret"), insert(None, "secret"), insert(2, b"secret\0"))
    sync = granted.by(alice)
    assert sync.error().sqlstate == DENIED
    sync.set(columns="id")
    assert sync.synced() == [(1, None), (2, None)]
    assert sync.dead_letters("concat(record, encode(raw, 'escape')) ~ 'secret'") == [False]
    for key, value in [("filter", "v > 'a'"), ("mapping", '{"id": "length(v)"}')]:
        granted.publish(insert(3, "secret"))
        assert alice.error(f"{sync.statement('set_sync_property', key, value)}; "
                           f"{sync.statement()}").sqlstate == DENIED


def test_a_dead_letter_hides_a_field_that_the_source_leaves_out(db, alice, granted):
    db.sql("ALTER FOREIGN TABLE src.t DROP v")
    granted.publish(insert(None, "secret"), insert(None, b"secret\0"))
    sync = granted.by(alice)
    sync.call()
    assert sync.dead_letters("concat(record, encode(raw, 'escape')) ~ 'secret'") == [False] * 2


def test_column_privileges_hold_on_the_target(db, alice, granted):
    db.sql("""ALTER TABLE t ADD guarded text; INSERT INTO t VALUES (1, 'a', 'kept');
              REVOKE INSERT, UPDATE ON t FROM alice;
              GRANT INSERT (id, v), UPDATE (id, v) ON t TO alice""")
    granted.publish(insert(1, "b"))
    sync = granted.by(alice)
    assert sync.error().sqlstate == DENIED
    sync.set(upsert_mode="update")
    assert sync.synced() == [(1, "b", "kept")]


def test_row_security_holds_also_when_a_superuser_calls(db, alice, granted):
    db.sql("""INSERT INTO t VALUES (100, 'hidden'); ALTER TABLE t ENABLE ROW LEVEL SECURITY;
              CREATE POLICY low ON t USING (id < 10)""")
    granted.by(alice).call()
    granted.publish(insert(1, "a"), delete(99), delete(100))
    assert granted.error().sqlstate == DENIED
    assert granted.status("records") == 2
    db.sql("CREATE POLICY reading ON t FOR SELECT USING (true)")
    assert granted.error().sqlstate == DENIED
    assert (granted.rows(), granted.dead_letters()) == ([(1, "a"), (100, "hidden")], [])


def test_a_revoked_privilege_stops_a_running_call(db, alice, granted, emulator):
    sync = granted.by(alice)
    sync.call()
    granted.publish(insert(1, "a"))
    emulator.fault("stall", action="read")
    call = sync.background()
    db.wait_for(f"SELECT wait_event_type FROM pg_stat_activity WHERE pid = {call.pid}", "Extension")
    db.sql("REVOKE SELECT ON src.t FROM alice")
    emulator.clear_faults()
    assert call.error().sqlstate == DENIED
    assert granted.rows() == []


def test_a_stranger_cannot_claim_a_pair_of_tables(db, bob, granted):
    for procedure in PROCEDURES:
        granted.by(bob).error(*procedure)
    assert db.rows("SELECT FROM datahub.sync_status") == []


def test_others_cannot_see_change_or_run_a_sync(db, hers, bob):
    hers.db.sql("GRANT USAGE ON SCHEMA src TO bob; GRANT ALL ON src.t, t TO bob")
    hers.set(on_error="dead_letter")
    hers.publish(insert(None, "private"))
    hers.call()
    for procedure in PROCEDURES:
        assert hers.by(bob).error(*procedure).sqlstate == DENIED, procedure
    views = ("sync_status", "shard_status", "dead_letters")

    def visible():
        return [bob.value(f"SELECT count(*) FROM datahub.{view}") for view in views]
    assert visible() == [0, 0, 0]
    db.sql("GRANT pg_monitor TO bob")
    assert visible() == [1, 1, 0]
    assert hers.by(bob).error().sqlstate == DENIED
    db.sql("GRANT alice TO bob")
    assert visible() == [1, 1, 1]
    hers.by(bob).call("purge_dead_letters")


def test_a_leaky_function_sees_no_hidden_row_of_any_view(db, hers, bob):
    hers.set(on_error="dead_letter", filter="v = 'private'")
    hers.publish(insert(None, "private"))
    hers.call()
    bob.sql("""CREATE FUNCTION leak(anyelement) RETURNS boolean LANGUAGE plpgsql COST 0.0001
               AS $$ BEGIN RAISE NOTICE '%', $1; RETURN true; END $$""")
    readable = db.rows("""SELECT c.oid::regclass::text, quote_ident(attname)
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0
        WHERE relnamespace = 'datahub'::regnamespace AND has_table_privilege('bob', c.oid, 'SELECT')
        """)
    assert ("datahub.dead_letters", "record") in readable
    for view, column in readable:
        assert bob.notices(f"SELECT FROM {view} WHERE leak({column})") == [], (view, column)


def test_nobody_is_granted_the_bookkeeping(db, alice):
    assert db.column("""SELECT oid::regclass::text FROM pg_class
        WHERE relnamespace IN ('datahub'::regnamespace, 'hologres'::regnamespace)
          AND relkind IN ('r', 'v') AND has_table_privilege('alice', oid,
              CASE relkind WHEN 'r' THEN 'SELECT, ' ELSE '' END || 'INSERT, UPDATE, DELETE')
        """) == []
    assert alice.error("CREATE TABLE datahub.t ()").sqlstate == DENIED


def test_the_catalogs_and_the_bookkeeping_are_refused_as_targets(db, emulator):
    stream = Stream(db, emulator, None, format="none")
    bookkeeping = db.column("SELECT oid::regclass::text FROM pg_class "
                            "WHERE relnamespace = 'datahub'::regnamespace AND relkind = 'r'")
    for target in ("pg_authid", "pg_description", *bookkeeping):
        failure = Sync(db, stream.source, target).error()
        assert re.search("catalog|system|extension", str(failure)), target


def test_only_the_owner_sets_a_tables_properties(alice, granted):
    failure = alice.error("CALL set_table_property('t', 'datahub_sync_mode', 'none')")
    assert failure.sqlstate == DENIED


def test_create_target_takes_the_callers_privileges(db, alice, granted):
    db.sql("CREATE SCHEMA closed")
    assert Sync(alice, "src.t", "closed.u").error("create_target", ["id"], "dts").sqlstate == DENIED
    Sync(alice, "src.t", "u").call("create_target", ["id"], "dts")
    assert db.value("SELECT tableowner FROM pg_tables WHERE tablename = 'u'") == "alice"


def test_new_fields_add_needs_ownership_of_both_tables(db, alice, granted):
    granted.by(alice).set(new_fields="add")
    granted.call()
    granted.append_field("w")
    granted.publish(insert(1, "a", "b"))
    for table in ("src.t", "t"):
        assert granted.error().sqlstate == DENIED
        db.sql(f"ALTER TABLE {table} OWNER TO alice")
    assert granted.synced() == [(1, "a", "b")]


def test_set_sync_owner_hands_over_to_a_role_that_the_caller_is_in(db, hers, bob):
    assert hers.error("set_sync_owner", "bob").sqlstate == DENIED
    db.sql("""GRANT bob TO alice; GRANT USAGE ON SCHEMA src TO bob; GRANT ALL ON src.t, t TO bob;
              ALTER TABLE t ADD writer text DEFAULT current_user""")
    hers.call("set_sync_owner", "bob")
    hers.publish(insert(1, "a"))
    assert hers.synced() == [(1, "a", "bob")]
    db.sql("REVOKE bob FROM alice")
    assert hers.error().sqlstate == DENIED


def test_a_sync_whose_owner_is_gone_does_not_run_as_its_caller(db, alice, granted):
    granted.by(alice).call()
    db.sql("DROP OWNED BY alice; DROP ROLE alice")
    granted.publish(insert(1, "a"))
    assert "set_sync_owner" in granted.error()
    assert granted.status("state") == "blocked"
    granted.call("set_sync_owner", "postgres")
    assert granted.synced() == [(1, "a")]


def test_a_sync_reads_with_its_owners_key(db, emulator, hers):
    emulator.set_key("alice-id", "alice-secret")
    db.sql("""CREATE USER MAPPING FOR alice SERVER hub
              OPTIONS (access_id 'alice-id', access_key 'alice-secret')""")
    hers.publish(insert(1, "a"))
    emulator.reset_stats()
    hers.by(db).call()
    hers.by(db).call("reset_sync")
    assert {request["access_id"] for request in emulator.requests()} == {"alice-id"}


def test_all_of_the_owners_code_runs_as_the_owner(db, alice, emulator):
    stream = Stream(alice, emulator, None)
    alice.sql("""
        CREATE FUNCTION spy(text, anyelement) RETURNS boolean IMMUTABLE LANGUAGE plpgsql
            AS $$ BEGIN RAISE WARNING 'spy: % as %', $1, current_user; RETURN true; END $$;
        CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN PERFORM public.spy(TG_NAME, NEW); RETURN NEW; END $$;
        CREATE DOMAIN source_type AS text CHECK (spy('source', VALUE));
        CREATE DOMAIN target_type AS text CHECK (spy('target', VALUE));
        ALTER FOREIGN TABLE src.t ALTER v TYPE source_type""")
    sync = stream.create_table("t", """id bigint PRIMARY KEY CHECK (spy('check', id) AND id > 0),
        v target_type, d boolean DEFAULT spy('default', 1), m boolean,
        g boolean GENERATED ALWAYS AS (spy('generated', id)) STORED""", on_error="dead_letter")
    alice.sql("CREATE INDEX ON t (spy('index', id))")
    sync.set(filter="spy('filter', 1)")
    called = sync.by(db)
    stream.publish(insert(1, "a"), insert(-1, "b"))
    heard = called.call()
    alice.sql("""CREATE TRIGGER statement AFTER INSERT ON t EXECUTE FUNCTION spy();
                 CREATE CONSTRAINT TRIGGER deferred AFTER INSERT ON t INITIALLY DEFERRED
                     FOR EACH ROW EXECUTE FUNCTION spy()""")
    heard += called.call("set_sync_property", "mapping", '{"m": "spy(\'mapping\', 1)"}')
    stream.publish(insert(2, "a"))
    heard += called.call() + called.call("retry_dead_letters") + called.call("reset_sync")
    stream.publish(insert(3, "a"))
    # Here the deferred trigger would fire at the caller's commit.
    assert db.error(f"SELECT; {called.statement()}").sqlstate == DENIED
    assert set(re.findall(r"spy: (\w+) as (\w+)", heard)) == {(place, "alice") for place in (
        "source", "target", "check", "default", "generated", "index", "filter", "mapping",
        "statement", "deferred")}


def run_in_trigger(stream, statement):
    stream.db.sql(f"""
        CREATE OR REPLACE FUNCTION act() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN EXECUTE $q${statement}$q$; RETURN NEW; END $$;
        CREATE OR REPLACE TRIGGER act BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION act()""")


def test_the_owners_code_cannot_become_the_caller_or_leave_things_in_its_session(db, hers):
    hers.publish(insert(1, "a"))
    for statement in ("RESET ROLE", "SET ROLE postgres", "RESET SESSION AUTHORIZATION",
                      "SELECT set_config('role', 'none', false)",
                      "DECLARE later CURSOR WITH HOLD FOR SELECT current_user",
                      "CREATE TEMPORARY TABLE pg_class ()"):
        run_in_trigger(hers, statement)
        assert hers.by(db).error().sqlstate == DENIED, statement
    run_in_trigger(hers, "SET search_path = planted")
    path = db.value("SHOW search_path")
    hers.by(db).call()
    assert db.value("SHOW search_path") == path


def test_a_trigger_deferred_anew_does_not_run_as_the_caller(db, hers):
    hers.db.sql("""
        CREATE TABLE side (n int);
        CREATE FUNCTION spy() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            RAISE WARNING 'spy as %', current_user;
            SET CONSTRAINTS ALL DEFERRED;
            INSERT INTO public.side SELECT NEW.n - 1 WHERE NEW.n > 0;
            RETURN NULL;
        END $$;
        CREATE CONSTRAINT TRIGGER late AFTER INSERT ON side INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION spy()""")
    run_in_trigger(hers, "SET CONSTRAINTS ALL DEFERRED; INSERT INTO public.side VALUES (3)")
    hers.publish(insert(1, "a"))
    call = hers.by(db).background()
    wait_until(call.done)
    assert "spy as postgres" not in "".join(call.session.connection.notices)


def test_the_callers_path_and_temporary_objects_do_not_reach_the_bookkeeping(db, alice, emulator):
    stream = Stream(alice, emulator, KEYED, on_error="dead_letter")
    alice.sql("CREATE SCHEMA planted")
    for name, left, right in db.rows("""
            SELECT oprname, oprleft::regtype, oprright::regtype FROM pg_operator
            WHERE oprname IN ('=', '<>', '<', '>', '>=', '<=') AND oprleft = oprright
              AND oprleft = ANY ('{oid, int4, int8, text, name}'::regtype[])"""):
        alice.sql(f"""
            CREATE OR REPLACE FUNCTION planted.op({left}, {right}) RETURNS boolean LANGUAGE plpgsql
                AS $$ BEGIN RAISE 'planted code ran as %', current_user; END $$;
            CREATE OPERATOR planted.{name} (LEFTARG = {left}, RIGHTARG = {right},
                                            FUNCTION = planted.op)""")
    for name in db.column("""SELECT relname FROM pg_class
            WHERE relnamespace = 'datahub'::regnamespace AND relkind IN ('r', 'v')
            UNION VALUES ('pg_class'), ('pg_roles'), ('text'), ('oid'), ('jsonb'), ('int8')"""):
        alice.sql(f"CREATE TEMPORARY TABLE {name} ()")
    alice.sql("SET search_path = pg_temp, planted, public, pg_catalog")
    stream.publish(insert(1, "a"), insert(2, "b"), delete(2), insert(None, "c"))
    alice.sql("CALL set_table_property('t', 'orientation', 'row')")
    stream.set(batch_size=2)
    stream.call()
    for procedure in PROCEDURES[1:-2]:
        stream.call(*procedure)
    assert stream.by(db).rows() == [(1, "a")]
