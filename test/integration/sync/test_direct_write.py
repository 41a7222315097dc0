"""The direct write path must not show: it is taken only where it agrees with SQL."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

DTS_FIELDS = [(f"new_dts_sync_dts_{name}", "STRING")
              for name in ("operation_flag", "before_flag", "after_flag")]
FIELDS = [("id", "BIGINT"), ("v", "STRING")]
PLAIN = "CREATE TABLE t (id bigint PRIMARY KEY, v text)"
SYNC = "CALL datahub.sync('public.source', 't')"


def insert(*values):
    return [("I", "N", "Y", *values)]


def delete(key):
    return [("D", "Y", "N", key, None)]


def update(key, *values):
    return [("U", "Y", "N", key, None), ("U", "N", "Y", key, *values)]


# A change that is alone goes through SQL. With these beside it, even half the batch is not alone,
# so a direct attempt that fails shows as a second one.
FILLER = delete(901) + delete(902) + delete(903)


def make_source(db, emulator, records, mode="dts"):
    emulator.create_topic("shop", "source", DTS_FIELDS + FIELDS if mode == "dts" else FIELDS)
    emulator.publish("shop", "source", records)
    db.sql("IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO public")


def make_target(db, definition, **properties):
    db.sql(definition)
    for key, value in {"sync_mode": "dts", **properties}.items():
        db.sql("CALL set_table_property('t', %s, %s)", f"datahub_{key}", str(value))


def paths_of(db, statement=SYNC):
    """Runs a sync, and gives what each attempt at writing said of its path."""
    db.sql("SET client_min_messages = debug1")
    said = re.findall(r"writing to \S+ (.*)", "".join(db.notices(statement)))
    db.sql("RESET client_min_messages")
    return said


def both_ways(db, definition, observe, **properties):
    """Makes the target twice, and gives what `observe` finds with and without the direct path."""
    found = []
    for setting in ("on", "off"):
        db.sql(f"CREATE SCHEMA s; SET search_path = s, public;"
               f"SET datahub_fdw.direct_write = {setting}")
        make_target(db, definition, **properties)
        found.append(observe(setting == "on"))
        db.sql("DROP SCHEMA s CASCADE")
    return found


def check_indexes(db):
    db.sql("CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA public")
    db.sql("""SELECT bt_index_parent_check(c.oid, heapallindexed => true)
              FROM pg_class c JOIN pg_am a ON a.oid = c.relam
              WHERE relkind = 'i' AND amname = 'btree' AND relnamespace = 's'::regnamespace""")
    assert db.rows("""SELECT v.* FROM pg_class c, verify_heapam(c.oid, check_toast => true) v
                      WHERE relkind = 'r' AND relnamespace = 's'::regnamespace""") == []


def random_changes(count, seed):
    chance = random.Random(seed)
    records = []
    for _ in range(count):
        key = chance.randrange(-20, 300)
        toasted = chance.randbytes(4000).hex()
        (value,) = chance.choices([f"v{chance.randrange(400)}", None, "bad", toasted],
                                  weights=[90, 2, 1, 2])
        records += chance.choice([insert(key, value), insert(key, value), update(key, value),
                                  delete(key)])
    return records


SHUFFLED_PARTITIONS = """
    CREATE TABLE t (gone int, id bigint PRIMARY KEY, v text, n int DEFAULT 7)
        PARTITION BY RANGE (id);
    ALTER TABLE t DROP gone;
    CREATE INDEX ON t (left(v, 9));
    CREATE TABLE low (n int DEFAULT 8, v text CHECK (v <> 'bad'), id bigint NOT NULL);
    ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (MINVALUE) TO (100);
    CREATE TABLE high (v text, n int, id bigint NOT NULL) PARTITION BY HASH (id);
    CREATE TABLE even PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE odd PARTITION OF high FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (100) TO (200);
    CREATE TABLE rest PARTITION OF t DEFAULT PARTITION BY LIST (id);
    CREATE TABLE few PARTITION OF rest FOR VALUES IN (200, 201, 250);
    CREATE TABLE others PARTITION OF rest DEFAULT;
    INSERT INTO t SELECT i, 'old', i FROM generate_series(0, 299, 3) i"""

TABLES = {
    "constraints": """
        CREATE TABLE t (id bigint PRIMARY KEY, v text NOT NULL CHECK (v <> 'bad'), n int DEFAULT 7,
                        size int GENERATED ALWAYS AS (length(v) + n) STORED CHECK (size <> 202));
        INSERT INTO t SELECT i, 'old', i FROM generate_series(0, 299, 3) i""",
    "indexes": PLAIN + """ WITH (fillfactor = 50);
        CREATE UNIQUE INDEX ON t (md5(v)) WHERE id > 50;
        CREATE INDEX ON t USING hash (v);
        CREATE INDEX ON t USING brin (id)""",
    "altered": """
        CREATE TABLE t (gone text, v text, id numeric PRIMARY KEY);
        INSERT INTO t SELECT 'x', 'old', i + 0.00 FROM generate_series(0, 299, 3) i;
        ALTER TABLE t DROP gone, ADD later int DEFAULT 5;
        ALTER TABLE t ALTER later SET DEFAULT 6""",
    "partitions": SHUFFLED_PARTITIONS,
}


@pytest.mark.parametrize("upsert_mode", ["replace", "ignore", "update"])
@pytest.mark.parametrize("table", TABLES)
def test_both_paths_give_the_same_rows_and_dead_letters(db, emulator, table, upsert_mode):
    make_source(db, emulator, random_changes(1000, seed=table + upsert_mode))

    def observe(direct):
        assert set(paths_of(db)) == ({"directly"} if direct else set())
        check_indexes(db)
        return (db.rows("SELECT tableoid::regclass::text, t::text FROM t ORDER BY id"),
                db.rows("SELECT sequence, sqlstate, message FROM datahub.dead_letters ORDER BY 1"))

    direct, through_sql = both_ways(db, TABLES[table], observe, upsert_mode=upsert_mode,
                                    on_error="dead_letter", batch_size=300)
    assert direct == through_sql
    assert len(direct[0]) > 100
    assert bool(direct[1]) == (table != "altered")


@pytest.mark.parametrize("partitioning", ["", """PARTITION BY LIST ((id % 2));
    CREATE TABLE even PARTITION OF t FOR VALUES IN (0); CREATE TABLE odd PARTITION OF t DEFAULT"""])
def test_appended_rows_get_their_defaults_in_order(db, emulator, partitioning):
    make_source(db, emulator, [(n, f"v{n}") for n in range(1, 3001)], mode="none")
    make_target(db, f"""
        CREATE TABLE t (id bigint, v text, a serial, b bigint GENERATED BY DEFAULT AS IDENTITY,
                        c text DEFAULT repeat(current_user, 2), d uuid DEFAULT gen_random_uuid(),
                        e text GENERATED ALWAYS AS (upper(v)) STORED) {partitioning}""",
                sync_mode="none")
    assert set(paths_of(db)) == {"directly"}
    assert db.row("""SELECT count(*), count(DISTINCT d) FROM t WHERE a = id AND b = id
                     AND c = 'postgrespostgres' AND e = 'V' || id""") == (3000, 3000)


@pytest.mark.parametrize("definition, records, sqlstate", [
    ("CREATE TABLE t (id bigint PRIMARY KEY, v text NOT NULL); INSERT INTO t VALUES (1, 'a')",
     insert(1, None), "23502"),
    (PLAIN + "; ALTER TABLE t ADD CHECK (v <> 'b'); INSERT INTO t VALUES (1, 'a')",
     insert(1, "b"), "23514"),
    ("CREATE TABLE t (id bigint PRIMARY KEY, v text UNIQUE); INSERT INTO t VALUES (1, 'a')",
     insert(2, "a") + update(1, "b"), "23505"),
    ("""CREATE DOMAIN known AS int CHECK (VALUE IS NOT NULL);
        CREATE TABLE t (id bigint PRIMARY KEY, v text, n known)""", insert(1, "a"), "23502"),
    (PLAIN + " PARTITION BY RANGE (id)", insert(1, "a"), "23514"),
    ("""CREATE TABLE whole (id bigint PRIMARY KEY, v text) PARTITION BY RANGE (id);
        CREATE TABLE t PARTITION OF whole FOR VALUES FROM (0) TO (10)""", insert(10, "a"), "23514"),
    (PLAIN + """; ALTER TABLE t REPLICA IDENTITY NOTHING; DROP PUBLICATION IF EXISTS p;
        CREATE PUBLICATION p FOR TABLE t""", delete(1), "55000"),
], ids=["ignored null", "ignored check", "unique in order", "domain", "no partition", "bounds",
        "replica identity"])
def test_both_paths_fail_alike(db, emulator, definition, records, sqlstate):
    make_source(db, emulator, records + FILLER)
    direct, through_sql = both_ways(db, definition, lambda _: db.error(SYNC), upsert_mode="ignore")
    assert direct.sqlstate == sqlstate
    assert (direct.sqlstate, direct.message, direct.detail) == (
        through_sql.sqlstate, through_sql.message, through_sql.detail)


@pytest.mark.parametrize("bounds, kept", [("RANGE (id)", "FROM (5) TO (6)"),
                                          ("LIST (id)", "IN (5)"),
                                          ("HASH (id)", "WITH (MODULUS 4, REMAINDER 1)")])
def test_a_delete_needs_no_partition(db, emulator, bounds, kept):
    make_source(db, emulator, [record for key in range(12) for record in delete(key)])
    make_target(db, f"""{PLAIN} PARTITION BY {bounds};
                        CREATE TABLE one PARTITION OF t FOR VALUES {kept};
                        INSERT INTO t VALUES (5, 'a')""")
    assert paths_of(db) == ["directly"]
    assert db.rows("TABLE t") == []


@pytest.mark.parametrize("key", ["id", "id, v"])
def test_old_keys_are_found_among_runs_of_new_ones(db, emulator, key):
    old = [-500, 0, 7, 8, 9, 17, 40, 41, 300, 999]
    make_source(db, emulator, [record for n in range(-500, 1000) for v in "abc"
                               for record in insert(n, v)])
    make_target(db, f"""CREATE TABLE t (id bigint, v text, n int, PRIMARY KEY ({key}));
                        INSERT INTO t SELECT unnest(ARRAY{old}), 'c', 1""", upsert_mode="update")
    assert set(paths := paths_of(db)) == {"directly"}
    assert len(paths) <= db.value("SELECT count(DISTINCT xmin::text) FROM t WHERE n IS NULL")
    assert db.column("SELECT id FROM t WHERE n = 1 AND v = 'c' ORDER BY id") == old
    assert db.value("SELECT count(*) FROM t") == (1500 if key == "id" else 4500)


def test_more_partitions_than_buffers(new_cluster, new_db, emulator):
    db = new_db(new_cluster(shared_buffers="512kB"))
    make_source(db, emulator, [record for key in range(600) for record in insert(key, "a")])
    make_target(db, PLAIN + " PARTITION BY HASH (id);" + "".join(
        f"CREATE TABLE t{n} PARTITION OF t FOR VALUES WITH (MODULUS 100, REMAINDER {n});"
        for n in range(100)))
    assert paths_of(db) == ["directly"]
    assert db.value("SELECT count(*) FROM t") == 600


FUNCTIONS = """
    CREATE FUNCTION pass() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
    CREATE FUNCTION peek() RETURNS int LANGUAGE plpgsql AS 'BEGIN RETURN 1; END';
    CREATE ACCESS METHOD other_heap TYPE TABLE HANDLER heap_tableam_handler;
    CREATE EXTENSION bloom"""

# Each is a statement about {0}, which is the target or its partition, and words of the reason.
OBSTACLES = [
    ("CREATE TRIGGER g BEFORE INSERT ON {0} FOR EACH ROW EXECUTE FUNCTION pass()", "triggers"),
    ("CREATE TABLE child (id bigint REFERENCES {0})", "foreign keys"),
    ("ALTER TABLE {0} ADD UNIQUE (v) DEFERRABLE", "triggers"),
    ("ALTER TABLE {0} ENABLE ROW LEVEL SECURITY", "row security"),
    ("ALTER TABLE {0} ADD EXCLUDE (v WITH =)", "exclusion"),
    ("ALTER TABLE {0} ADD CHECK (peek() = 1)", "may run queries"),
    ("CREATE INDEX ON {0} USING bloom (v)", "access method"),
    ("CREATE RULE r AS ON DELETE TO {0} DO ALSO NOTIFY deleted", "rules"),
]


@pytest.mark.parametrize("partitioned", [False, True])
def test_an_obstacle_is_seen_from_the_next_batch(db, emulator, partitioned):
    make_source(db, emulator, [])
    db.sql(FUNCTIONS)
    make_target(db, PLAIN + " PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT"
                if partitioned else PLAIN)
    for key, (statement, reason) in enumerate(OBSTACLES):
        emulator.publish("shop", "source", insert(key, f"v{key}") + FILLER)
        db.sql("BEGIN")
        db.sql(statement.format("part" if partitioned else "t"))
        (path,) = paths_of(db)
        assert path.startswith("through SQL") and reason in path
        db.sql("ROLLBACK")
        assert paths_of(db) == ["directly"]
    assert db.value("SELECT count(*) FROM t") == len(OBSTACLES)


@pytest.mark.parametrize("statement, reason", [
    (f"DROP TABLE t; {PLAIN} USING other_heap", "not stored as a heap"),
    ("CREATE TABLE heir () INHERITS (t)", "inherit"),
    ("ALTER TABLE t ADD n int DEFAULT peek()", "may run queries"),
    ("ALTER EXTENSION plpgsql ADD TABLE t", "belongs to an extension"),
    ("SET default_transaction_isolation = 'repeatable read'", "isolation level"),
])
def test_other_obstacles(db, emulator, statement, reason):
    make_source(db, emulator, insert(1, "a") + FILLER)
    db.sql(FUNCTIONS)
    make_target(db, f"{PLAIN}; {statement}")
    (path,) = paths_of(db)
    assert path.startswith("through SQL") and reason in path
    assert db.rows("SELECT id, v FROM t") == [(1, "a")]


def test_a_read_only_transaction_is_refused(db, emulator):
    make_source(db, emulator, [])
    make_target(db, PLAIN)
    db.sql(SYNC)
    emulator.publish("shop", "source", insert(1, "a") + FILLER)
    db.sql("SET default_transaction_read_only = on")
    assert db.error(SYNC).sqlstate == "25006"
    assert db.rows("TABLE t") == []


def start_and_wait_behind(db, other_statement):
    """Another session runs the statement, and the sync comes to wait for its transaction."""
    other = db.connect()
    other.sql(f"BEGIN; {other_statement}")
    syncing = db.connect()
    paths = ThreadPoolExecutor(1).submit(paths_of, syncing)
    db.wait_for(f"SELECT pg_blocking_pids({syncing.pid}) = ARRAY[{other.pid}]")
    return other, syncing, paths


CHANGE = "UPDATE t SET v = 'theirs', n = 1"


@pytest.mark.parametrize("theirs, ending, ours, mode, rows", [
    ("INSERT INTO t VALUES (2, 'theirs', 1)", "COMMIT", insert(2, "ours"), "update",
     [(1, "old", 0), (2, "ours", 1)]),
    ("INSERT INTO t VALUES (2, 'theirs', 1)", "COMMIT", insert(2, "ours"), "ignore",
     [(1, "old", 0), (2, "theirs", 1)]),
    ("INSERT INTO t VALUES (2, 'theirs', 1)", "ROLLBACK", insert(2, "ours"), "ignore",
     [(1, "old", 0), (2, "ours", None)]),
    (CHANGE, "COMMIT", insert(1, "ours"), "update", [(1, "ours", 1)]),
    (CHANGE, "ROLLBACK", insert(1, "ours"), "update", [(1, "ours", 0)]),
    (CHANGE, "COMMIT", insert(1, "ours"), "replace", [(1, "ours", None)]),
    (CHANGE, "COMMIT", insert(1, "ours"), "ignore", [(1, "theirs", 1)]),
    (CHANGE, "COMMIT", delete(1), "replace", []),
    ("UPDATE t SET id = 3", "COMMIT", delete(1), "replace", [(3, "old", 0)]),
    ("UPDATE t SET id = 3", "COMMIT", insert(1, "ours"), "update",
     [(1, "ours", None), (3, "old", 0)]),
    ("DELETE FROM t", "COMMIT", insert(1, "ours"), "replace", [(1, "ours", None)]),
    ("DELETE FROM t", "COMMIT", insert(1, "ours"), "ignore", [(1, "ours", None)]),
    ("DELETE FROM t", "ROLLBACK", insert(1, "ours"), "ignore", [(1, "old", 0)]),
    ("DELETE FROM t", "COMMIT", delete(1), "replace", []),
    ("SELECT FROM t FOR SHARE", "COMMIT", insert(1, "ours"), "update", [(1, "ours", 0)]),
    ("SELECT FROM t FOR KEY SHARE", "COMMIT", delete(1), "replace", []),
])
def test_another_session_has_the_key(db, emulator, theirs, ending, ours, mode, rows):
    make_source(db, emulator, ours + FILLER)
    make_target(db, "CREATE TABLE t (id bigint PRIMARY KEY, v text, n int);"
                    "INSERT INTO t VALUES (1, 'old', 0)", upsert_mode=mode, on_error="dead_letter")
    other, _, paths = start_and_wait_behind(db, theirs)
    other.sql(ending)
    lost_the_race = theirs.startswith("INSERT") and ending == "COMMIT"
    assert (paths.result(60) == ["directly"]) != lost_the_race
    assert db.rows("SELECT * FROM t ORDER BY id") == rows
    assert db.rows("TABLE datahub.dead_letters") == []


def test_a_trigger_made_on_a_partition_in_mid_batch_fires(db, emulator):
    make_source(db, emulator, insert(1, "a") + FILLER)
    make_target(db, PLAIN + """ PARTITION BY LIST (id); CREATE TABLE part PARTITION OF t DEFAULT;
        CREATE FUNCTION mark() RETURNS trigger LANGUAGE plpgsql
            AS 'BEGIN NEW.v = ''marked''; RETURN NEW; END'""")
    other, _, paths = start_and_wait_behind(
        db, "CREATE TRIGGER g BEFORE INSERT ON part FOR EACH ROW EXECUTE FUNCTION mark()")
    other.sql("COMMIT")
    assert paths.result(60) == ["directly", "through SQL: it has triggers or foreign keys"]
    assert db.rows("TABLE t") == [(1, "marked")]


def test_a_wait_for_a_row_can_be_cancelled(db, emulator):
    make_source(db, emulator, insert(0, "a") + insert(1, "b"))
    make_target(db, PLAIN + "; INSERT INTO t VALUES (1, 'old')")
    other, syncing, paths = start_and_wait_behind(db, "SELECT FROM t FOR UPDATE")
    syncing.connection.cancel()
    assert paths.exception(60).pgcode == "57014"
    other.sql("COMMIT")
    syncing.sql(SYNC)
    assert db.rows("SELECT * FROM t ORDER BY id") == [(0, "a"), (1, "b")]


def test_the_callers_transaction_sees_and_is_seen(db, emulator):
    make_source(db, emulator, update(1, "b") + insert(2, "c"))
    make_target(db, PLAIN)
    db.sql("BEGIN; INSERT INTO t VALUES (1, 'a'); DECLARE earlier CURSOR FOR TABLE t")
    assert paths_of(db) == ["directly"]
    assert db.rows("SELECT * FROM t ORDER BY id") == [(1, "b"), (2, "c")]
    assert db.rows("FETCH ALL earlier") == [(1, "a")]
    db.sql("ROLLBACK")
    assert db.rows("TABLE t") == []


THREE_CHANGES = insert(1, "a") + insert(2, "b") + update(3, "c") + delete(4)
TWO_ROWS = PLAIN + "; INSERT INTO t VALUES (3, 'old'), (4, 'old')"


def test_logical_decoding_sees_every_change(new_cluster, new_db, emulator):
    db = new_db(new_cluster(wal_level="logical"))
    make_source(db, emulator, THREE_CHANGES)
    make_target(db, TWO_ROWS)
    db.sql("SELECT pg_create_logical_replication_slot('s', 'test_decoding')")
    assert paths_of(db) == ["directly"]
    assert sorted(db.column("""SELECT data FROM pg_logical_slot_get_changes('s', NULL, NULL)
                               WHERE starts_with(data, 'table public.t:')""")) == [
        "table public.t: DELETE: id[bigint]:4",
        "table public.t: INSERT: id[bigint]:1 v[text]:'a'",
        "table public.t: INSERT: id[bigint]:2 v[text]:'b'",
        "table public.t: UPDATE: id[bigint]:3 v[text]:'c'"]


def test_the_statistics_count_every_change(db, emulator):
    make_source(db, emulator, THREE_CHANGES)
    make_target(db, TWO_ROWS)
    assert paths_of(db) == ["directly"]
    db.reconnect()  # a backend that ends reports what it has counted
    db.wait_for("""SELECT n_tup_ins, n_tup_upd, n_tup_hot_upd, n_tup_del, n_live_tup
                   FROM pg_stat_user_tables WHERE relname = 't'""", [(4, 1, 1, 1, 3)])
