"""Row security allows a sync what it allows to SQL, and no more."""

import pytest

from write_paths import (FILLER, PLAIN, SHUFFLED_PARTITIONS, SYNC, both_ways, insert,
                         make_source, make_target, random_changes, update)

DENIED = "42501"
PARTITIONED = """
    CREATE TABLE t (id bigint PRIMARY KEY, v text) PARTITION BY LIST (id);
    CREATE TABLE part (gone int, v text, id bigint NOT NULL); ALTER TABLE part DROP gone;
    ALTER TABLE t ATTACH PARTITION part DEFAULT"""
ROWS = "INSERT INTO t (id, v) VALUES (1, 'open'), (2, 'secret')"
REWRITING = """
    CREATE FUNCTION rewrite() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW.v = replace(NEW.v, ''soon'', ''secret''); RETURN NEW; END';
    CREATE TRIGGER g BEFORE {} ON t FOR EACH ROW EXECUTE FUNCTION rewrite()"""
NO_SECRETS = "CREATE POLICY p ON t USING (v <> 'secret')"
BY_SUBQUERY = "CREATE POLICY p ON t USING (v <> (SELECT 'secret'))"


def only(command, clause):
    """Everything is allowed, except by one command's policy."""
    return f"""CREATE POLICY all_rows ON t USING (true);
               CREATE POLICY p ON t AS RESTRICTIVE FOR {command} {clause} (v <> 'secret')"""


def guarded(table, policies):
    return f"""{table}; {policies};
        ALTER TABLE t ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY;
        DO $$ DECLARE member regclass; BEGIN
            FOR member IN SELECT relid FROM pg_partition_tree('t') UNION SELECT 't' LOOP
                EXECUTE format('ALTER TABLE %s OWNER TO clerk', member);
            END LOOP;
            EXECUTE format('GRANT USAGE ON SCHEMA %I TO clerk', current_schema);
        END $$"""


@pytest.fixture(autouse=True)
def clerk(db):
    db.sql("CREATE ROLE clerk")


REFUSED = {
    "no policy": ("SELECT", insert(3, "a")),
    "another role's policy": ("CREATE POLICY p ON t TO postgres USING (true)", insert(3, "a")),
    "new row": (NO_SECRETS, insert(3, "secret")),
    "whole row": ("CREATE POLICY p ON t USING (t::text NOT LIKE '(3,secret%')",
                  insert(3, "secret")),
    "hidden row": (NO_SECRETS, insert(2, "a")),
    "insert's check": (only("INSERT", "WITH CHECK"), insert(3, "secret")),
    "select's, of a new row": (only("SELECT", "USING"), insert(3, "secret")),
    "select's, of an old row": (only("SELECT", "USING"), update(2, "a")),
    "update's, of an old row": (only("UPDATE", "USING"), insert(2, "a")),
    "update's, of a pair": (only("UPDATE", "USING"), update(2, "a")),
    "none for update": ("""CREATE POLICY s ON t FOR SELECT USING (true);
                           CREATE POLICY i ON t FOR INSERT WITH CHECK (true)""", update(1, "a")),
    "update's check": (only("UPDATE", "WITH CHECK"), update(1, "secret")),
    "a subquery's, of an old row": (BY_SUBQUERY, update(2, "a")),
    "a subquery's, of a new row": (BY_SUBQUERY, update(1, "secret")),
    "insert trigger": (f"{NO_SECRETS}; {REWRITING.format('INSERT')}", insert(3, "soon")),
    "update trigger": (f"{NO_SECRETS}; {REWRITING.format('UPDATE')}", update(1, "soon")),
    "hidden from an update": (f"{NO_SECRETS}; {REWRITING.format('UPDATE')}", update(2, "a")),
}


@pytest.mark.parametrize("table", [PLAIN, PARTITIONED], ids=["plain", "partitioned"])
@pytest.mark.parametrize("case", REFUSED)
def test_a_policy_refuses_a_change(db, emulator, case, table):
    policies, records = REFUSED[case]
    make_source(db, emulator, records + FILLER)
    make_target(db, guarded(f"{table}; {ROWS}", policies))
    assert db.error(SYNC).sqlstate == DENIED
    assert db.rows("SELECT id, v FROM t ORDER BY id") == [(1, "open"), (2, "secret")]


@pytest.mark.parametrize("policies, commands", [
    (BY_SUBQUERY, {"INSERT", "UPDATE"}),
    ("CREATE POLICY p ON t USING ((SELECT random()) < 2)", {"UPDATE"}),
    (f"{BY_SUBQUERY}; CREATE POLICY i ON t AS RESTRICTIVE FOR INSERT WITH CHECK (false)",
     {"UPDATE"}),
], ids=["subquery", "volatile", "one command"])
def test_an_update_is_an_upsert_unless_a_policy_could_tell(db, emulator, policies, commands):
    """An upsert needs no new plan for each row of a partitioned table."""
    make_source(db, emulator, update(1, "a") + update(1, "b"))
    make_target(db, guarded(f"""{PARTITIONED}; {ROWS};
        CREATE TABLE fired (command text); GRANT ALL ON fired TO clerk;
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
            AS 'BEGIN INSERT INTO fired VALUES (TG_OP); RETURN NULL; END';
        CREATE TRIGGER g AFTER INSERT OR UPDATE ON t EXECUTE FUNCTION note()""", policies))
    db.sql(SYNC)
    assert db.rows("SELECT id, v FROM t ORDER BY id") == [(1, "b"), (2, "secret")]
    assert set(db.column("TABLE fired")) == commands


def test_a_subquery_allows_what_an_earlier_change_permits(db, emulator):
    make_source(db, emulator, update(1, "3") + update(2, "4") + update(1, "5"))
    make_target(db, guarded(f"""{PARTITIONED}; INSERT INTO t (id, v) VALUES (1, '1'), (2, '2');
        CREATE VIEW greatest AS SELECT max(v::int) FROM part; GRANT SELECT ON greatest TO clerk""",
                            "CREATE POLICY p ON t USING (v::int <= (TABLE greatest) + 1)"))
    db.sql(SYNC)
    assert db.rows("SELECT id, v FROM t ORDER BY id") == [(1, "5"), (2, "4")]


def test_a_subquery_refuses_what_an_earlier_change_forbids(db, emulator):
    """Both changes would pass if they shared a statement."""
    make_source(db, emulator, update(1, "5") + update(2, "4"))
    make_target(db, guarded(
        f"""{PARTITIONED}; INSERT INTO t (id, v) VALUES (1, '1'), (2, '2');
            CREATE VIEW greatest AS SELECT max(v::int) FROM part;
            GRANT SELECT ON greatest TO clerk""",
        "CREATE POLICY p ON t USING (true) WITH CHECK (v::int > (TABLE greatest))"))
    assert db.error(SYNC).sqlstate == DENIED
    assert db.value("SELECT v FROM t WHERE id = 2") == "2"


def test_a_policy_that_is_not_used_needs_no_privilege(db, emulator):
    db.sql("""CREATE FUNCTION public.old(bigint) RETURNS bool IMMUTABLE LANGUAGE plpgsql
                  AS 'BEGIN RETURN $1 < 0; END';
              REVOKE ALL ON FUNCTION old FROM PUBLIC""")
    make_source(db, emulator, [record for key in range(9) for record in insert(key, "a")])
    make_target(db, guarded(PLAIN, """CREATE POLICY all_rows ON t USING (true);
        CREATE POLICY p ON t AS RESTRICTIVE FOR DELETE USING (old(id))"""))
    db.sql(SYNC)
    assert db.value("SELECT count(*) FROM t") == 9


@pytest.mark.parametrize("rule", [
    "CREATE POLICY p ON t USING ({})",
    "CREATE POLICY p ON t USING (true); ALTER TABLE t ADD CHECK ({})",
], ids=["policy", "check"])
def test_a_wrong_setting_is_no_fault_of_the_record(db, emulator, rule):
    make_source(db, emulator, insert(1, "a") + insert(2, "b"))
    db.sql("SET app.most = 9")
    make_target(db, guarded(PLAIN, rule.format("id < current_setting('app.most')::int")),
                on_error="dead_letter")
    db.sql("SET app.most = ''")
    assert db.error(SYNC).sqlstate == "22P02"
    assert db.rows("TABLE datahub.dead_letters") == []
    db.sql("SET app.most = 9")
    db.sql(SYNC)
    assert db.column("SELECT id FROM t ORDER BY id") == [1, 2]


def test_an_append_needs_no_policy_for_select(db, emulator):
    make_source(db, emulator, [(n, "a") for n in range(9)], mode="none")
    make_target(db, guarded("CREATE TABLE t (id bigint, v text)",
                            "CREATE POLICY p ON t FOR INSERT WITH CHECK (true)"), sync_mode="none")
    db.sql(SYNC)
    assert db.value("SELECT count(*) FROM t") == 9


@pytest.mark.parametrize("kind", ["STORED", "VIRTUAL"])
def test_a_policy_sees_generated_columns(db, emulator, kind):
    if kind == "VIRTUAL" and db.connection.server_version < 180000:
        pytest.skip("PostgreSQL 18 added virtual columns")
    make_source(db, emulator, insert(3, "secret") + FILLER)
    make_target(db, guarded(f"{PLAIN}; ALTER TABLE t ADD w text GENERATED ALWAYS AS (v) {kind}",
                            "CREATE POLICY p ON t USING (w IS DISTINCT FROM 'secret')"))
    assert db.error(SYNC).sqlstate == DENIED
    assert db.rows("TABLE t") == []


@pytest.mark.parametrize("upsert_mode", ["replace", "ignore"])
def test_a_subquery_gives_the_same_rows_as_its_value(db, emulator, upsert_mode):
    make_source(db, emulator, random_changes(1000, seed=upsert_mode))

    def observe(direct):
        if not direct:
            db.sql("ALTER POLICY p ON t USING (id > (SELECT -100))")
        db.sql(SYNC)
        return (db.rows("SELECT tableoid::regclass::text, t::text FROM t ORDER BY id"),
                db.rows("SELECT sequence, sqlstate, message FROM datahub.dead_letters ORDER BY 1"))

    table = guarded(SHUFFLED_PARTITIONS, "CREATE POLICY p ON t USING (id > -100)")
    by_value, by_subquery = both_ways(db, table, observe, upsert_mode=upsert_mode,
                                      on_error="dead_letter", batch_size=300)
    assert by_value == by_subquery
    assert len(by_value[0]) > 100
