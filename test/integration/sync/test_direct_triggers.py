"""Row triggers, foreign keys and other constraints cannot tell the direct path from SQL."""

import pytest

from harness.memory import MEGABYTE, memory_limit
from write_paths import (FILLER, PLAIN, SHUFFLED_PARTITIONS, SYNC, both_ways, check_indexes, delete,
                         insert, make_source, make_target, paths_of, random_changes, update)

FILLED = PLAIN + "; INSERT INTO t SELECT i, 'old' FROM generate_series(0, 299, 3) i"

LOG = """
    CREATE TABLE log (place serial, entry text);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
    BEGIN
        INSERT INTO log (entry) VALUES (concat_ws(' ', TG_NAME, TG_OP, TG_TABLE_NAME,
            md5(to_jsonb(OLD)::text), md5(to_jsonb(NEW)::text), (SELECT count(*) FROM t)));
        RETURN coalesce(NEW, OLD);
    END $$"""


def trigger(body, when="BEFORE INSERT OR UPDATE"):
    return f"""
        CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN {body}; RETURN coalesce(NEW, OLD); END $$;
        CREATE TRIGGER act {when} ON t FOR EACH ROW EXECUTE FUNCTION act()"""


WATCHERS = """
    CREATE TRIGGER before BEFORE INSERT OR UPDATE OR DELETE ON t
        FOR EACH ROW EXECUTE FUNCTION note();
    CREATE TRIGGER after AFTER INSERT OR UPDATE OR DELETE ON t FOR EACH ROW EXECUTE FUNCTION note();
    CREATE TRIGGER of_v AFTER UPDATE OF v ON t FOR EACH ROW EXECUTE FUNCTION note();
    CREATE TRIGGER of_id BEFORE UPDATE OF id ON t FOR EACH ROW EXECUTE FUNCTION note();
    CREATE TRIGGER longer AFTER UPDATE ON t FOR EACH ROW WHEN (length(NEW.v) > length(OLD.v))
        EXECUTE FUNCTION note();
    CREATE CONSTRAINT TRIGGER late AFTER INSERT ON t INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION note()"""

ADDITIONS = {
    "watches": WATCHERS,
    "changes values": trigger("NEW.v = left(NEW.v, 9) || '+' || TG_OP"),
    "changes the key": trigger("NEW.id = NEW.id / 2 * 2", "BEFORE INSERT"),
    "moves the row": trigger("IF NEW.id % 5 = 0 THEN NEW.id = NEW.id + 97; END IF",
                             "BEFORE UPDATE"),
    "skips": trigger("IF coalesce(NEW.id, OLD.id) % 7 = length(TG_OP || TG_OP) % 7 THEN "
                     "RETURN NULL; END IF", "BEFORE INSERT OR UPDATE OR DELETE"),
    "raises": trigger("IF NEW.id % 11 = 0 THEN RAISE check_violation; END IF",
                      "AFTER INSERT OR UPDATE"),
    "deletes a neighbour": trigger("DELETE FROM t WHERE id = NEW.id + 1", "AFTER UPDATE"),
    "deletes its own row": trigger("IF NEW.id % 3 = 0 THEN DELETE FROM t WHERE id = NEW.id; END IF",
                                   "BEFORE INSERT"),
    "is referenced": """
        CREATE TABLE child (id bigint REFERENCES t ON DELETE CASCADE);
        INSERT INTO child SELECT id FROM t;
        CREATE TRIGGER gone AFTER DELETE ON child FOR EACH ROW EXECUTE FUNCTION note()""",
}
MOVERS = ["changes the key", "moves the row"]


@pytest.mark.parametrize("addition", MOVERS)
def test_a_trigger_cannot_move_an_upserted_row_on_either_path(db, emulator, addition):
    make_source(db, emulator, random_changes(400, seed=addition))
    direct, through_sql = both_ways(
        db, f"{SHUFFLED_PARTITIONS}; {ADDITIONS[addition]}",
        lambda _: (db.error(SYNC).message, db.rows("SELECT tableoid::regclass::text, t::text "
                                                   "FROM t ORDER BY id")))
    assert direct == through_sql
    assert "another partition" in direct[0] or "invalid ON UPDATE" in direct[0]


@pytest.mark.parametrize("table, addition", [
    pytest.param(table, addition, id=f"{addition}-{name}") for addition in ADDITIONS
    for name, table in (("plain", FILLED), ("partitions", SHUFFLED_PARTITIONS))
    if table == FILLED or addition not in MOVERS])
def test_triggers_see_and_do_the_same_on_both_paths(db, emulator, table, addition):
    make_source(db, emulator, random_changes(400, seed=addition))

    def observe(direct):
        assert set(paths_of(db)) == ({"directly"} if direct else set())
        check_indexes(db)
        return (db.rows("SELECT tableoid::regclass::text, t::text FROM t ORDER BY id"),
                db.column("SELECT entry FROM log ORDER BY place"),
                db.rows("SELECT sequence, sqlstate, message FROM datahub.dead_letters ORDER BY 1"))

    direct, through_sql = both_ways(db, f"{table}; {LOG}; {ADDITIONS[addition]}", observe,
                                    on_error="dead_letter", batch_size=150)
    assert direct == through_sql
    assert len(direct[0]) > 50
    assert bool(direct[1]) == (addition in ("watches", "is referenced"))


@pytest.mark.parametrize("constraint, records, sqlstate", [
    ("FOREIGN KEY (id) REFERENCES parent", insert(2, "b"), "23503"),
    ("UNIQUE (v) DEFERRABLE", insert(2, "a") + update(1, "b"), "23505"),
    ("EXCLUDE (v WITH =)", insert(2, "a") + update(1, "b"), "23P01"),
    ("EXCLUDE (v WITH =) DEFERRABLE", insert(2, "b") + update(2, "a"), "23P01"),
])
def test_both_paths_check_constraints_alike(db, emulator, constraint, records, sqlstate):
    make_source(db, emulator, records + FILLER)
    definition = f"""{PLAIN}; CREATE TABLE parent (id bigint PRIMARY KEY);
                     INSERT INTO parent VALUES (1); INSERT INTO t VALUES (1, 'a');
                     ALTER TABLE t ADD {constraint}"""
    direct, through_sql = both_ways(db, definition, lambda _: db.error(SYNC))
    assert direct.sqlstate == sqlstate
    assert (direct.message, direct.detail) == (through_sql.message, through_sql.detail)


@pytest.mark.parametrize("option", ["SET search_path = public", "SECURITY DEFINER"])
@pytest.mark.parametrize("time", ["BEFORE", "AFTER"])
def test_an_audit_trigger_with_settings_of_its_own(db, emulator, time, option):
    make_source(db, emulator, [record for key in range(200) for record in insert(key, "a")])
    make_target(db, f"""{PLAIN}; {LOG} {option};
        CREATE TRIGGER audit {time} INSERT ON t FOR EACH ROW EXECUTE FUNCTION note()""")
    with memory_limit(db.pid, 256 * MEGABYTE, "data"):
        assert paths_of(db) == ["directly"]
    assert db.row("SELECT count(*), (SELECT count(*) FROM log) FROM t") == (200, 200)


@pytest.mark.parametrize("table", [
    FILLED, SHUFFLED_PARTITIONS,
    FILLED.replace(";", " PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT;"),
], ids=["plain", "shuffled", "partitioned"])
def test_an_old_row_that_a_trigger_keeps_has_its_later_columns(db, emulator, table):
    make_source(db, emulator, update(3, "new") + update(6, "new") + FILLER)
    make_target(db, f"""{table}; ALTER TABLE t ADD later int DEFAULT 5;
        ALTER TABLE t ADD CHECK (later IS NOT NULL); {trigger("RETURN OLD", "BEFORE UPDATE")}""")
    assert paths_of(db) == ["directly"]
    assert db.rows("SELECT v, later FROM t WHERE id IN (3, 6)") == [("old", 5)] * 2


def test_a_row_is_gone_that_a_triggers_last_command_deleted(db, emulator):
    make_source(db, emulator, insert(3, "new") + insert(6, "new") + FILLER)
    make_target(db, f"""{FILLED};
        CREATE FUNCTION evict(bigint) RETURNS text LANGUAGE sql
            AS 'DELETE FROM t WHERE id = $1 RETURNING v';
        CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.v = NEW.v || evict(NEW.id); RETURN NEW; END';
        CREATE TRIGGER act BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION act()""",
                upsert_mode="ignore")
    db.sql("SET statement_timeout = '30s'")
    assert paths_of(db) == ["directly"]
    assert db.column("SELECT v FROM t WHERE id IN (3, 6)") == ["newold"] * 2


def test_an_update_draws_a_default_only_for_a_row_that_it_finds(db, emulator):
    make_source(db, emulator, update(1, "missing") + update(3, "found") + FILLER)
    make_target(db, f"""{FILLED}; CREATE SEQUENCE draws; {trigger("NULL")};
        ALTER TABLE t ADD n bigint; ALTER TABLE t ALTER n SET DEFAULT -nextval('draws')""")
    assert paths_of(db) == ["directly"]
    assert db.rows("SELECT id, n FROM t WHERE n < 0 ORDER BY id") == [(1, -1), (3, -2)]


def test_a_key_that_is_set_to_itself_needs_the_privilege(db, emulator):
    make_source(db, emulator, insert(1, "a") + insert(2, "b"))
    make_target(db, f"""CREATE TABLE t (id bigint PRIMARY KEY); INSERT INTO t VALUES (1), (2);
        {trigger("NULL")}; CREATE ROLE clerk; ALTER TABLE t OWNER TO clerk;
        REVOKE UPDATE ON t FROM clerk""", columns="id")
    assert db.error(SYNC).sqlstate == "42501"


def test_a_row_that_is_referenced_cannot_be_deleted(db, emulator):
    make_source(db, emulator, delete(3) + insert(3, "again") + FILLER)
    make_target(db, FILLED + "; CREATE TABLE child (id bigint REFERENCES t);"
                             "INSERT INTO child VALUES (3)")
    assert db.error(SYNC).sqlstate == "23503"
    assert db.value("SELECT v FROM t WHERE id = 3") == "old"


def test_triggers_on_more_partitions_than_buffers(new_cluster, new_db, emulator):
    db = new_db(new_cluster(shared_buffers="512kB"))
    make_source(db, emulator, [record for key in range(600) for record in update(key, "new")])
    make_target(db, PLAIN + " PARTITION BY HASH (id);" + "".join(
        f"CREATE TABLE t{n} PARTITION OF t FOR VALUES WITH (MODULUS 100, REMAINDER {n});"
        for n in range(100)) + "INSERT INTO t SELECT generate_series(0, 599), 'old';"
        + trigger("NULL", "AFTER UPDATE"))
    assert set(paths_of(db)) == {"directly"}
    assert db.value("SELECT count(*) FROM t WHERE v = 'new'") == 600


def test_a_subscriber_sees_changes_in_order_across_partitions(new_cluster, new_db, emulator):
    db = new_db(new_cluster(wal_level="logical"))
    keys = [1, 2, 3, 4, 5, 6]
    make_source(db, emulator, [record for key in keys for record in insert(key, "new")])
    make_target(db, PLAIN + """ PARTITION BY LIST (id);
        CREATE TABLE odd PARTITION OF t FOR VALUES IN (1, 3, 5);
        CREATE TABLE even PARTITION OF t DEFAULT;
        INSERT INTO t VALUES (3, 'old'); CREATE PUBLICATION p FOR TABLE t""")
    db.sql("SELECT pg_create_logical_replication_slot('s', 'test_decoding')")
    assert paths_of(db) == ["directly"]
    assert db.column(r"""SELECT substring(data, 'id\[bigint\]:(\d+)')::int
                         FROM pg_logical_slot_get_changes('s', NULL, NULL)
                         WHERE data ~ '^table public.(odd|even):'""") == keys
