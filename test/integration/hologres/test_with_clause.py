"""Properties in CREATE TABLE ... WITH, and in ALTER TABLE ... SET and RESET."""

import pytest

SCRIPT = """
    CREATE TABLE t (id bigint PRIMARY KEY, v text) WITH (
        orientation = column, distribution_key = id, fillfactor = 70, "Table_Group" = 'g',
        binlog_level = 'replica', binlog.ttl = 86400, toast.autovacuum_enabled = off,
        datahub_upsert_mode = ' Ignore', keep_alive)"""
STORED = {"orientation": "column", "distribution_key": "id", "table_group": "g",
          "binlog.level": "replica", "binlog.ttl": "86400", "keep_alive": "true",
          "datahub_upsert_mode": "insert_or_ignore"}
COLUMNAR = {"orientation": "column"}


def properties(db, table="t"):
    return dict(db.rows("SELECT property_key, property_value FROM hologres.hg_table_properties "
                        "WHERE table_name = %s", table))


def parameters(db, table="t"):
    """Those of the table, and then those of its TOAST table."""
    return db.row("SELECT c.reloptions, toast.reloptions FROM pg_class c LEFT JOIN pg_class toast "
                  "ON toast.oid = c.reltoastrelid WHERE c.oid = %s::regclass", table)


def test_keys_become_properties_and_the_rest_passes_through(db):
    assert db.notices(SCRIPT) == []
    assert properties(db) == STORED
    assert parameters(db) == (["fillfactor=70"], ["autovacuum_enabled=off"])

    db.sql("""ALTER TABLE t SET (orientation = 'row', fillfactor = 50), ADD w int,
                            RESET (binlog_ttl, toast.autovacuum_enabled, segment_key),
                            SET (datahub_batch_size = 10)""")
    assert set(properties(db).items()) ^ set(STORED.items()) == {
        ("orientation", "column"), ("orientation", "row"), ("binlog.ttl", "86400"),
        ("datahub_batch_size", "10")}
    assert parameters(db) == (["fillfactor=50"], None)


def test_a_mistake_is_an_error_and_leaves_nothing(db):
    db.sql("CREATE TABLE t (); CREATE ROLE other; CREATE VIEW v AS SELECT")
    for clause, words in [("orientaton = 'column'", 'unrecognized parameter "orientaton"'),
                          ("auto_partitioning_unit = 'DAY'", "unrecognized parameter"),
                          ("other.orientation = 'row'", 'parameter namespace "other"'),
                          ("datahub_sync_mod = 'dts'", 'unknown property "datahub_sync_mod"'),
                          ("datahub_on_gap = 'maybe'", '"maybe" is not valid'),
                          ("binlog_ttl = 1, binlog.ttl = 2", "specified more than once"),
                          ("fillfactor = 1", "out of bounds")]:
        assert words in db.error(f"CREATE TABLE u () WITH (segment_key = 'a', {clause})")
        assert words in db.error(f"ALTER TABLE t SET (segment_key = 'a', {clause})")
    assert "must not include values" in db.error("ALTER TABLE t RESET (orientation = 'row')")
    assert "is not a table" in db.error("ALTER TABLE v SET (orientation = 'row')")
    for statement in ("CREATE MATERIALIZED VIEW m WITH (orientation = 'row') AS SELECT",
                      "ALTER VIEW v SET (orientation = 'row')"):
        assert "unrecognized parameter" in db.error(statement)
    with db.as_role("other"):
        assert db.error("ALTER TABLE t SET (orientation = 'row')").sqlstate == "42501"
    db.sql(f"BEGIN; DROP TABLE t; {SCRIPT}; ROLLBACK")
    assert db.rows("TABLE datahub.table_properties") == []
    assert db.value("SELECT to_regclass('u')") is None


def test_every_way_to_create_a_table(db):
    clause = "WITH (orientation = 'column')"
    db.sql(f"""CREATE TABLE parent (ds text) PARTITION BY LIST (ds) {clause};
               CREATE TABLE child PARTITION OF parent FOR VALUES IN ('a') {clause};
               CREATE TABLE plain_child PARTITION OF parent FOR VALUES IN ('b');
               CREATE TABLE copy (LIKE child INCLUDING ALL) {clause};
               CREATE TABLE plain_copy (LIKE child INCLUDING ALL);
               CREATE TABLE result {clause} AS SELECT generate_series(1, 3);
               CREATE SCHEMA other CREATE TABLE in_schema (n serial PRIMARY KEY) {clause};
               CREATE TEMP TABLE shadowed () {clause}; CREATE TABLE shadowed () {clause}""")
    assert db.column("SELECT relation::oid::regclass::text FROM datahub.table_properties") == [
        "parent", "child", "copy", "result", "other.in_schema", "public.shadowed"]
    assert db.value("SELECT count(*) FROM result") == 3


def test_a_statement_that_does_nothing_sets_nothing(db):
    db.sql("""CREATE TABLE t () WITH (orientation = 'column');
              CREATE TABLE IF NOT EXISTS t () WITH (orientation = 'row');
              CREATE TABLE IF NOT EXISTS t WITH (orientation = 'row') AS SELECT;
              ALTER TABLE IF EXISTS absent SET (orientation = 'row')""")
    assert properties(db) == COLUMNAR


def test_a_cached_statement_keeps_its_keys(db):
    db.sql("""CREATE FUNCTION again() RETURNS void LANGUAGE plpgsql AS $$ BEGIN
                  DROP TABLE IF EXISTS t;
                  CREATE TABLE t () WITH (orientation = 'column');
                  ALTER TABLE t SET (table_group = 'g');
              END $$""")
    for _ in range(3):
        db.sql("SELECT again()")
        assert properties(db) == {**COLUMNAR, "table_group": "g"}


def test_setting_a_property_does_not_wait_for_writers(db):
    db.sql("CREATE TABLE t (); SET lock_timeout = '100ms'")
    db.connect().sql("BEGIN; INSERT INTO t DEFAULT VALUES")
    db.sql("ALTER TABLE t SET (orientation = 'column')")
    assert properties(db) == COLUMNAR


def test_a_dump_has_no_trace_of_the_clause(db, cluster):
    db.sql(SCRIPT)
    assert "orientation" not in cluster.run("pg_dump", "--schema-only", database=db.database)
    dump = cluster.write_file("with.sql", cluster.run("pg_dump", database=db.database))
    with cluster.create_database("restored") as restored:
        cluster.run("psql", "-v", "ON_ERROR_STOP=1", "-f", dump, database="restored")
        assert properties(restored) == STORED and parameters(restored) == parameters(db)


def test_a_database_without_the_extension_is_untouched(cluster):
    with cluster.create_database("plain") as db:
        assert "unrecognized parameter" in db.error("CREATE TABLE t () WITH (orientation = 'row')")
        db.sql("CREATE TABLE t (); ALTER TABLE t RESET (orientation, datahub_nothing)")
        assert "unrecognized parameter" in db.error("ALTER TABLE t SET (datahub_on_gap = 'skip')")


def test_it_needs_the_library_to_be_preloaded(db_without_preload):
    db_without_preload.sql("SELECT datahub.version()")
    assert "unrecognized parameter" in db_without_preload.error(SCRIPT)


@pytest.mark.parametrize("libraries", ["datahub_fdw, pg_stat_statements",
                                       "pg_stat_statements, datahub_fdw"])
def test_other_hooks_and_event_triggers_see_each_statement_once(new_cluster, new_db, libraries):
    db = new_db(new_cluster(shared_preload_libraries=libraries))
    db.sql("""CREATE EXTENSION pg_stat_statements;
              CREATE FUNCTION tell() RETURNS event_trigger LANGUAGE plpgsql
              AS $$ BEGIN RAISE NOTICE '%', tg_tag; END $$;
              CREATE EVENT TRIGGER tell ON ddl_command_end EXECUTE FUNCTION tell()""")
    for statement, tag in (("CREATE TABLE t () WITH (orientation = 'row')", "CREATE TABLE"),
                           ("ALTER TABLE t SET (orientation = 'column')", "ALTER TABLE")):
        assert db.notices(statement) == [f"NOTICE:  {tag}\n"]
        assert db.value("SELECT calls FROM pg_stat_statements WHERE query = %s", statement) == 1
    assert properties(db) == COLUMNAR
