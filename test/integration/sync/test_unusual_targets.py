"""Targets that other features and extensions have a hand in, and those that are refused."""

import pytest

FIELDS = [("id", "BIGINT"), ("region", "STRING"), ("v", "STRING"),
          *((f"new_dts_sync_dts_{name}_flag", "STRING")
            for name in ("operation", "before", "after"))]
CHANGES = [(1, "eu", "a", *"INY"), (2, "us", "b", *"INY"), (15, "eu", "c", *"INY"),
           (1, "eu", "a", *"UYN"), (1, "eu", "d", *"UNY"),
           (2, "us", "b", *"UYN"), (12, "eu", "e", *"UNY"),
           (15, "eu", "c", *"DYN")]
RESULT = [(1, "eu", "d"), (12, "eu", "e")]
COLUMNS = "(id bigint, region text, v text, PRIMARY KEY (id, region))"


def make_source(db, emulator):
    emulator.create_topic("shop", "s", FIELDS)
    emulator.publish("shop", "s", CHANGES)
    db.sql("IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO public")


def sync(db):
    db.sql("CALL set_table_property('t', 'datahub_sync_mode', 'dts')")
    db.sql("CALL datahub.sync('s', 't')")


def require(installation, extension):
    if not installation.has_extension(extension):
        pytest.skip(f"{extension} is not installed")


def test_partitions_of_partitions(db, emulator):
    make_source(db, emulator)
    db.sql(f"""
        CREATE TABLE t {COLUMNS} PARTITION BY LIST (region);
        CREATE TABLE us PARTITION OF t FOR VALUES IN ('us');
        CREATE TABLE eu PARTITION OF t FOR VALUES IN ('eu') PARTITION BY RANGE (id);
        CREATE TABLE eu_low PARTITION OF eu FOR VALUES FROM (0) TO (10);
        CREATE TABLE eu_high (v text, region text NOT NULL, id bigint NOT NULL);
        ALTER TABLE eu ATTACH PARTITION eu_high FOR VALUES FROM (10) TO (20)""")
    sync(db)
    assert db.rows("SELECT * FROM t ORDER BY id") == RESULT
    assert db.column("SELECT tableoid::regclass::text FROM t ORDER BY id") == ["eu_low", "eu_high"]


def test_partitions_made_by_pg_partman(installation, db, emulator):
    require(installation, "pg_partman")
    make_source(db, emulator)
    db.sql(f"CREATE EXTENSION pg_partman; CREATE TABLE t {COLUMNS} PARTITION BY RANGE (id)")
    old = db.value("SELECT extversion < '5' FROM pg_extension WHERE extname = 'pg_partman'")
    db.sql("SELECT create_parent('public.t', 'id', p_type => %s, p_interval => '10', "
           "p_premake => 1)", "native" if old else "range")
    sync(db)
    db.sql("SELECT run_maintenance()")
    emulator.publish("shop", "s", [(25, "us", "f", *"INY")])
    sync(db)
    assert db.rows("SELECT * FROM t ORDER BY id") == [*RESULT, (25, "us", "f")]
    assert db.column("SELECT tableoid::regclass::text FROM t ORDER BY id") == [
        "t_p0", "t_p10", "t_p20"]


@pytest.mark.parametrize("batch_size", [1, 1000])
def test_a_published_table_reaches_its_subscriber(new_cluster, new_db, cluster, emulator,
                                                  batch_size):
    publisher = new_cluster(wal_level="logical")
    db = new_db(publisher)
    make_source(db, emulator)
    db.sql(f"CREATE TABLE t {COLUMNS}; CREATE PUBLICATION p FOR ALL TABLES")
    db.sql("CALL set_table_property('t', 'datahub_batch_size', %s)", str(batch_size))
    with cluster.create_database("subscriber") as subscriber:
        subscriber.sql(f"CREATE EXTENSION datahub_fdw; CREATE TABLE t {COLUMNS}")
        subscriber.sql("CREATE SUBSCRIPTION p CONNECTION %s PUBLICATION p WITH (copy_data = off)",
                       f"host={db.host} port={db.port} dbname={db.database} user={db.user}")
        try:
            sync(db)
            subscriber.wait_for("SELECT * FROM t ORDER BY id", RESULT)
        finally:
            subscriber.sql("DROP SUBSCRIPTION p")


def test_a_published_table_without_a_replica_identity_is_not_the_records_fault(db, emulator):
    make_source(db, emulator)
    db.sql(f"""CREATE TABLE t {COLUMNS};
               INSERT INTO t VALUES (1, 'eu', 'old');
               ALTER TABLE t REPLICA IDENTITY NOTHING;
               CREATE PUBLICATION p FOR TABLE t;
               CALL set_table_property('t', 'datahub_sync_mode', 'dts');
               CALL set_table_property('t', 'datahub_on_error', 'dead_letter')""")
    assert "replica identity" in db.error("CALL datahub.sync('s', 't')")
    db.sql("ALTER TABLE t REPLICA IDENTITY DEFAULT")
    sync(db)
    assert db.rows("SELECT * FROM t ORDER BY id") == RESULT


@pytest.mark.parametrize("background_workers", ["on", "off"])
def test_pg_cron_can_schedule_a_sync(installation, new_cluster, new_db, emulator,
                                     background_workers):
    require(installation, "pg_cron")
    cluster = new_cluster(shared_preload_libraries="pg_cron")
    db = new_db(cluster)
    cluster.configure({"cron.database_name": db.database, "cron.host": cluster.directory,
                       "cron.use_background_workers": background_workers})
    cluster.restart()
    db.reconnect()
    make_source(db, emulator)
    db.sql(f"""CREATE EXTENSION pg_cron;
               CREATE TABLE t {COLUMNS};
               CALL set_table_property('t', 'datahub_sync_mode', 'dts');
               CALL set_table_property('t', 'datahub_batch_size', '2')""")
    # Before version 1.5 the shortest period is a minute, but a job can run at start-up.
    db.sql("SELECT cron.schedule('@reboot', $$CALL datahub.sync('s', 't')$$)")
    cluster.restart()
    db.reconnect()
    db.wait_for("SELECT status FROM cron.job_run_details ORDER BY runid DESC LIMIT 1", "succeeded")
    assert db.rows("SELECT * FROM t ORDER BY id") == RESULT


@pytest.mark.parametrize("kind, definition", [
    ("foreign table", "CREATE FOREIGN TABLE t (id bigint) SERVER hub"),
    ("view", "CREATE TABLE base (id bigint); CREATE VIEW t AS TABLE base"),
    ("view", "CREATE MATERIALIZED VIEW t AS SELECT 1::bigint AS id"),
    ("foreign", """CREATE TABLE t (id bigint) PARTITION BY RANGE (id);
                   CREATE FOREIGN TABLE part PARTITION OF t DEFAULT SERVER hub"""),
    ("unlogged", """CREATE TABLE t (id bigint) PARTITION BY RANGE (id);
                    CREATE UNLOGGED TABLE part PARTITION OF t DEFAULT"""),
], ids=["foreign table", "view", "materialized view", "foreign partition", "unlogged partition"])
def test_a_target_that_cannot_keep_the_promises_is_refused(db, emulator, kind, definition):
    emulator.create_topic("shop", "s", [("id", "BIGINT")])
    emulator.publish("shop", "s", [(1,)])
    db.sql(f"CREATE FOREIGN TABLE s (id bigint) SERVER hub; {definition}")
    error = db.error("CALL datahub.sync('s', 't')")
    assert kind in error and (error.detail or error.hint)
    assert emulator.count(action="read") == 0
