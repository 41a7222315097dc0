"""Whose code runs as whom: a superuser's sync lends nothing to the owner of a table."""

import json

import pytest

from harness.stream import KEYED, Stream, after, before, delete, insert, numbered, set_properties

# IMMUTABLE, so that it may stand in an index, and so that planning runs it on a constant.
SPY = """
    CREATE FUNCTION spy(x anyelement) RETURNS anyelement IMMUTABLE LANGUAGE plpgsql AS $$
    BEGIN RAISE WARNING 'ran as %', current_user; RETURN x; END $$;
    CREATE FUNCTION hook() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN PERFORM public.spy(txid_current()); RETURN COALESCE(NEW, OLD); END $$"""
PLAIN = "CREATE TABLE t (id bigint PRIMARY KEY, v text);"
DOMAIN = "CREATE DOMAIN d AS text CHECK (spy(VALUE) IS NOT DISTINCT FROM VALUE AND spy(true));"
CAST = """CREATE TYPE e AS ENUM ('x');
          CREATE FUNCTION to_e(bigint) RETURNS e LANGUAGE sql AS $$ SELECT public.spy('x'::e) $$;
          CREATE CAST (bigint AS e) WITH FUNCTION to_e AS ASSIGNMENT;"""

# The owner's DDL, and properties of the sync.
PLACES = {
    "trigger": (PLAIN + """CREATE TRIGGER a BEFORE INSERT OR UPDATE OR DELETE ON t
                           FOR EACH ROW EXECUTE FUNCTION hook()""", {}),
    "statement trigger": (PLAIN + "CREATE TRIGGER a AFTER INSERT ON t EXECUTE FUNCTION hook()", {}),
    "deferred trigger": (PLAIN + """CREATE CONSTRAINT TRIGGER a AFTER INSERT ON t INITIALLY DEFERRED
                                    FOR EACH ROW EXECUTE FUNCTION hook()""", {}),
    "default": (PLAIN + "ALTER TABLE t ADD w int DEFAULT spy(1)", {}),
    "generated": (PLAIN + "ALTER TABLE t ADD w text GENERATED ALWAYS AS (spy(v)) STORED", {}),
    "check": (PLAIN + "ALTER TABLE t ADD CHECK (spy(id) > spy(0))", {}),
    "domain": (DOMAIN + "CREATE TABLE t (id bigint PRIMARY KEY, v d)", {}),
    "unfilled domain": (DOMAIN + PLAIN + "ALTER TABLE t ADD w d", {}),
    "mapped domain": (DOMAIN + PLAIN + "ALTER TABLE t ADD w d", {"mapping": {"w": "v || 'x'"}}),
    "literal": (DOMAIN + PLAIN + "ALTER TABLE t ADD w d[]", {"mapping": {"w": "'{a}'"}}),
    "cast": (CAST + PLAIN + "ALTER TABLE t ADD w e", {"mapping": {"w": "id + 1"}}),
    "index": (PLAIN + "CREATE INDEX ON t ((spy(id) + spy(1))) WHERE spy(true)", {}),
    "partition key": ("""CREATE TABLE t (id bigint, v text) PARTITION BY LIST ((spy(id) * spy(0)));
                         CREATE TABLE p PARTITION OF t DEFAULT""", {"sync_mode": "none",
                                                                    "columns": "id, v"}),
    "policy": (PLAIN + """ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
                          CREATE POLICY p ON t USING (spy(id) > 0)""", {}),
    "rule": (PLAIN + """CREATE TABLE log (id bigint);
                        CREATE RULE r AS ON DELETE TO t
                        DO ALSO INSERT INTO log SELECT spy(OLD.id)""", {}),
}


@pytest.fixture
def stream(db, emulator):
    db.sql("CREATE ROLE mallory LOGIN; GRANT ALL ON SCHEMA public TO mallory")
    as_mallory(db, SPY)
    stream = Stream(db, emulator, None)
    stream.publish(*numbered(1, 5), before(1), after(1, "b"), delete(2))
    return stream


def as_mallory(db, statements):
    with db.as_role("mallory"):
        db.sql(statements)


def roles_seen(db, *statements):
    """Runs each in a new session, in which no cache hides what planning evaluates."""
    notices = [line for each in statements for line in db.connect().notices(each)]
    return {line.split()[-1] for line in notices if "ran as" in line}


@pytest.mark.parametrize("how", ["direct", "sql", "in a block"])
@pytest.mark.parametrize("place", PLACES)
def test_the_owners_code_runs_as_the_owner(db, stream, place, how):
    ddl, properties = PLACES[place]
    as_mallory(db, ddl)
    db.sql(f"ALTER DATABASE {db.database} SET datahub_fdw.direct_write = {how != 'sql'}")
    stream.set(sync_mode="dts")
    setting = [stream.statement("set_sync_property", key,
                                json.dumps(value) if key == "mapping" else value)
               for key, value in properties.items()]
    sync = f"BEGIN; {stream.statement()}; COMMIT" if how == "in a block" else stream.statement()
    assert roles_seen(db, *setting, "SELECT * FROM datahub.check('src.t', 't')",
                      stream.statement("reset_sync"), sync) == {"mallory"}
    assert 3 in stream.ids()


def test_a_retry_and_an_added_column_lend_nothing(db, stream):
    as_mallory(db, PLACES["index"][0] + "; ALTER TABLE t ADD CONSTRAINT c CHECK (spy(id) <> 3)")
    stream.set(sync_mode="dts", on_error="dead_letter", new_fields="add")
    stream.call()
    stream.append_field("w")
    stream.publish(insert(9, "v", "w"))
    assert roles_seen(db, stream.statement()) == {"mallory"}
    as_mallory(db, "ALTER TABLE t DROP CONSTRAINT c")
    assert roles_seen(db, stream.statement("retry_dead_letters")) == {"mallory"}
    assert stream.rows("id, w") == [(1, None), (3, None), (4, None), (9, "w")]


def test_the_owner_of_one_partition_gains_nothing(db, stream):
    db.sql("""CREATE TABLE t (id bigint PRIMARY KEY, v text) PARTITION BY RANGE (id);
              CREATE TABLE p PARTITION OF t DEFAULT; ALTER TABLE p OWNER TO mallory""")
    as_mallory(db, "CREATE TRIGGER a BEFORE INSERT ON p FOR EACH ROW EXECUTE FUNCTION hook()")
    db.sql("CALL set_table_property('t', 'datahub_sync_mode', 'dts')")
    error = stream.error()
    assert "owns a partition" in error.detail and "'run_as_owner', 'on'" in error.hint
    db.sql("GRANT ALL ON t TO mallory")
    assert roles_seen(db, stream.statement()) == {"mallory"}
    db.sql("""CREATE ROLE bob; CREATE TABLE q PARTITION OF t FOR VALUES FROM (100) TO (200);
              ALTER TABLE q OWNER TO bob""")
    assert "would gain the rights" in stream.error().message


def test_create_target_copies_no_type_that_a_lesser_role_controls(db, stream):
    db.sql("ALTER TABLE src.t OWNER TO mallory; GRANT USAGE ON SCHEMA src TO mallory")
    as_mallory(db, DOMAIN + """CREATE DOMAIN n AS numeric(9) CHECK (spy(true));
                               ALTER TABLE src.t ALTER id TYPE n, ALTER v TYPE d""")
    db.sql("CALL datahub.create_target('src.t', 't', ARRAY['id'], 'dts')")
    stream.set(batch_size=1)
    assert roles_seen(db, stream.statement()) == {"mallory"}
    assert db.column("SELECT format_type(atttypid, atttypmod) FROM pg_attribute "
                     "WHERE attrelid = 't'::regclass AND attnum > 0") == ["numeric(9,0)", "text"]


def test_a_deferred_constraint_that_a_trigger_meets_is_checked_at_once(db, stream):
    as_mallory(db, PLAIN + """
        CREATE TABLE one (id int PRIMARY KEY); INSERT INTO one VALUES (1);
        CREATE TABLE log (id int REFERENCES one INITIALLY DEFERRED);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN INSERT INTO public.log VALUES (1); RETURN NEW; END $$;
        CREATE TRIGGER a AFTER INSERT ON t FOR EACH ROW EXECUTE FUNCTION note()""")
    stream.set(sync_mode="dts")
    db.sql(f"BEGIN; {stream.statement()}; COMMIT")
    assert db.value("SELECT count(*) FROM log") == 4


@pytest.mark.parametrize("target_type, properties", [
    ("text", {}), ("d", {}), ("text", {"filter": "v <> 'x'"}), ("text", {"mapping": {"v": "v"}})])
def test_a_sources_types_run_as_its_owner(db, stream, target_type, properties):
    db.sql("ALTER TABLE src.t OWNER TO mallory; GRANT USAGE ON SCHEMA src TO mallory")
    as_mallory(db, DOMAIN + "ALTER TABLE src.t ALTER v TYPE d")
    db.sql(f"CREATE TABLE t (id bigint PRIMARY KEY, v {target_type})")
    stream.set(sync_mode="dts", **properties)
    assert roles_seen(db, stream.statement()) == {"mallory"}
    assert stream.rows()[0] == (1, "b")


@pytest.mark.parametrize("body", [
    "RESET ROLE", "SET ROLE postgres", "SET SESSION AUTHORIZATION postgres",
    "DECLARE c CURSOR WITH HOLD FOR SELECT public.spy(txid_current())",
    "SET CONSTRAINTS ALL DEFERRED; INSERT INTO other VALUES (1)"])
def test_the_owner_cannot_leave_its_role_or_wait_for_the_commit(db, stream, body):
    as_mallory(db, PLAIN + f"""
        CREATE TABLE other (id int);
        CREATE CONSTRAINT TRIGGER a AFTER INSERT ON other INITIALLY DEFERRED
            FOR EACH ROW EXECUTE FUNCTION hook();
        CREATE FUNCTION escape() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN EXECUTE '{body}'; RETURN NEW; END $$;
        CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION escape()""")
    stream.set(sync_mode="dts")
    error = stream.error()
    assert error.sqlstate == "42501" and "run_as_owner" in error.hint
    assert stream.rows() == []


def test_the_callers_deferred_violation_is_not_blamed_on_a_record(db, stream):
    as_mallory(db, PLACES["deferred trigger"][0])
    stream.set(sync_mode="dts", on_error="dead_letter")
    db.sql("CREATE TABLE own (id int UNIQUE INITIALLY DEFERRED)")
    db.sql("BEGIN; INSERT INTO own VALUES (1), (1)")
    error = stream.error()
    db.sql("ROLLBACK")
    assert error.sqlstate == "23505" and "skip_record" not in error


def test_the_owners_settings_do_not_reach_the_syncs_expressions(db, stream):
    as_mallory(db, PLAIN + """
        CREATE FUNCTION poison() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN SET search_path = trap; RETURN NEW; END $$;
        CREATE TRIGGER a BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION poison()""")
    db.sql("""CREATE FUNCTION whoami() RETURNS text LANGUAGE plpgsql
              AS $$ BEGIN RETURN current_user || current_setting('search_path'); END $$;
              SET search_path = public""")
    stream.set(sync_mode="dts", mapping={"v": "whoami()"})
    assert set(stream.synced("v")) == {("postgrespublic",)}


def test_run_as_owner_gives_the_syncs_rights(db, stream):
    as_mallory(db, PLACES["trigger"][0])
    stream.set(sync_mode="dts", run_as_owner=" ON ")
    assert roles_seen(db, stream.statement()) == {"postgres"}
    assert stream.status("warning") is None
    assert "cannot be set on a table" in db.error(
        "CALL set_table_property('t', 'datahub_run_as_owner', 'on')")


def test_a_sync_of_1_0_lends_nothing(db, stream):
    as_mallory(db, PLACES["trigger"][0])
    stream.set(sync_mode="dts")
    db.sql("UPDATE datahub.syncs SET made_by_1_0 = true")
    assert roles_seen(db, stream.statement()) == {"mallory"}
    assert stream.status("warning") is None


def test_a_background_sync_lends_nothing(db, stream):
    as_mallory(db, PLAIN + "ALTER TABLE t ADD who name DEFAULT current_user")
    stream.set(sync_mode="dts")
    stream.call("start_sync")
    db.wait_for("SELECT array_agg(DISTINCT who::text) FROM t", [(["mallory"],)])


@pytest.mark.parametrize("ddl", [
    """CREATE TABLE parent (id bigint PRIMARY KEY, v text) PARTITION BY LIST (id);
       CREATE TRIGGER a AFTER INSERT ON parent FOR EACH ROW EXECUTE FUNCTION hook();
       CREATE TABLE t PARTITION OF parent DEFAULT""",
    """CREATE TABLE parent (id bigint, v text CHECK (spy(id) > 0));
       CREATE TABLE t (PRIMARY KEY (id)) INHERITS (parent)"""],
    ids=["partition", "inheritance"])
def test_the_owner_of_a_parent_gains_nothing(db, stream, ddl):
    as_mallory(db, ddl)
    db.sql("ALTER TABLE t OWNER TO postgres")
    stream.set(sync_mode="dts")
    assert stream.error().sqlstate == "42501"
    db.sql("GRANT ALL ON t TO mallory")
    assert roles_seen(db, stream.statement()) == {"mallory"}


def test_sync_schema_takes_no_source_that_another_role_has_put_there(db, stream):
    db.sql(f"{PLAIN} ALTER TABLE src.t OWNER TO mallory")
    call = "CALL datahub.sync_schema('src', 'public', 'dts')"
    assert db.error(call).sqlstate == "42501" and stream.rows() == []
    db.sql("ALTER SCHEMA src OWNER TO mallory")
    db.sql(call)
    assert stream.ids() == [1, 3, 4]


# Mirrors

KEPT = [(1, "kept")]


@pytest.fixture
def log(db, emulator):
    db.sql(f"""CREATE ROLE mallory LOGIN; CREATE ROLE bob;
        CREATE SCHEMA shop; GRANT ALL ON SCHEMA shop TO mallory;
        CREATE TABLE victim ({KEYED}); INSERT INTO victim VALUES (1, 'kept')""")
    return Stream(db, emulator, None, format="canal")


def mallorys_mirror(db, log, **properties):
    """A superuser's mirror, which the owner of its mirror table routes to the table victim."""
    mirror = log.mirror(**properties)
    db.sql("ALTER TABLE shop.mirror OWNER TO mallory; GRANT ALL ON victim TO mallory")
    with db.as_role("mallory"):
        set_properties(db, "shop.mirror", routes={"t": "public.victim"})
    return mirror


GUARDS = {
    "policy": """ALTER TABLE victim ENABLE ROW LEVEL SECURITY;
                 CREATE POLICY p ON victim USING (id > 1)""",
    "trigger": """CREATE FUNCTION guard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                      IF current_user = 'mallory' THEN RAISE insufficient_privilege; END IF;
                      RETURN COALESCE(NEW, OLD); END $$;
                  CREATE TRIGGER guard BEFORE INSERT OR DELETE ON victim
                      FOR EACH ROW EXECUTE FUNCTION guard()""",
}


@pytest.mark.parametrize("change", [insert, delete])
@pytest.mark.parametrize("owner", ["postgres", "bob"])
@pytest.mark.parametrize("guard", GUARDS)
def test_a_route_changes_no_row_that_its_author_cannot(db, log, guard, owner, change):
    db.sql(f"{GUARDS[guard]}; ALTER TABLE victim OWNER TO {owner}")
    mirror = mallorys_mirror(db, log, on_error="dead_letter")
    log.publish(change(1, "mine"))
    assert mirror.error().sqlstate == "42501"
    assert db.rows("TABLE victim") == KEPT


def test_a_route_changes_the_rows_that_its_author_can(db, log):
    db.sql(f"{GUARDS['policy']}; ALTER TABLE victim ADD who name DEFAULT current_user")
    mirror = mallorys_mirror(db, log)
    log.publish(insert(2, "mine"))
    mirror.call()
    assert db.rows("SELECT v, who FROM victim WHERE id = 2") == [("mine", "mallory")]


def test_a_route_does_not_turn_off_another_tables_triggers(db, log):
    db.sql(GUARDS["trigger"])
    mirror = mallorys_mirror(db, log, apply_as="replica")
    log.publish(delete(1, "kept"))
    assert mirror.error().sqlstate == "42501"
    assert db.rows("TABLE victim") == KEPT


def test_a_row_of_the_mirror_table_chooses_no_target(db, log):
    mirror = log.mirror()
    log.publish(insert(2, "a"))
    mirror.call()
    db.sql("ALTER TABLE victim SET SCHEMA shop; GRANT UPDATE ON shop.mirror TO mallory")
    as_mallory(db, "UPDATE shop.mirror SET target = 'shop.victim'")
    log.publish(delete(1, "kept"))
    assert mirror.error().sqlstate == "55000"
    assert db.rows("TABLE shop.victim") == KEPT


@pytest.mark.parametrize("limit, escape", [
    ({"columns": "id"}, {"columns": "id, v"}),
    ({"columns": "id"}, {"mapping": {"v": "_row ->> 'v'"}}),
    ({"filter": "false"}, {"filter": "true"}),
    ({"mapping": {"v": "'masked'"}}, {"mapping": {"v": "_row ->> 'v'"}})])
def test_a_targets_owner_cannot_undo_what_the_sync_leaves_out(db, log, limit, escape):
    mirror = log.mirror(**limit)
    with db.as_role("mallory"):
        db.sql(f"CREATE TABLE shop.t ({KEYED})")
        set_properties(db, "shop.t", **escape)
    log.publish(insert(1, "secret"))
    assert mirror.error().sqlstate == "42501" and db.rows("TABLE shop.t") == []
    db.sql("GRANT SELECT ON src.t TO mallory")
    mirror.call()
    assert db.rows("TABLE shop.t") == [(1, "secret")]
