"""A table `t` with a DTS source, and the means to write it directly or through SQL."""

import random
import re
from concurrent.futures import ThreadPoolExecutor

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


def check_indexes(db, schema="s"):
    db.sql("CREATE EXTENSION IF NOT EXISTS amcheck SCHEMA public")
    db.sql("""SELECT bt_index_parent_check(c.oid, heapallindexed => true)
              FROM pg_class c JOIN pg_am a ON a.oid = c.relam
              WHERE relkind = 'i' AND amname = 'btree' AND relnamespace = %s::regnamespace""",
           schema)
    assert db.rows("""SELECT v.* FROM pg_class c, verify_heapam(c.oid, check_toast => true) v
                      WHERE relkind = 'r' AND relnamespace = %s::regnamespace""", schema) == []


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


def start_and_wait_behind(db, other_statement):
    """Another session runs the statement, and the sync comes to wait for its transaction."""
    other = db.connect()
    other.sql(f"BEGIN; {other_statement}")
    syncing = db.connect()
    paths = ThreadPoolExecutor(1).submit(paths_of, syncing)
    db.wait_for(f"SELECT pg_blocking_pids({syncing.pid}) = ARRAY[{other.pid}]")
    return other, syncing, paths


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
