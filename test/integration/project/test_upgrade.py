"""What one version stored, the next must understand: of the extension and of PostgreSQL.

The tests that need builds of the releases are in test/release.
"""

import os
from contextlib import contextmanager
from datetime import datetime, timezone
from pathlib import Path

import pytest

from harness.cluster import running_cluster
from harness.hub import attach_hub
from harness.installation import private_installation
from harness.releases import RELEASES, create_old_extension, pg_upgrade
from harness.system import wait_until

DUMP_OF_1_0 = Path(__file__).with_name("dump_of_1_0.sql")
DUMPED_AT = datetime(2026, 1, 1, tzinfo=timezone.utc)
DESCRIBE_EXTENSION = Path(__file__).with_name("describe_extension.sql").read_text()
UPDATE = "ALTER EXTENSION datahub_fdw UPDATE"


@pytest.mark.parametrize("release", RELEASES)
def test_an_update_gives_the_catalog_of_a_fresh_install(cluster, db, release):
    with cluster.create_database("updated") as updated:
        create_old_extension(cluster.installation, updated, release)
        updated.sql(UPDATE)
        assert set(updated.rows(DESCRIBE_EXTENSION)) == set(db.rows(DESCRIBE_EXTENSION))


def test_a_difference_in_the_catalog_would_be_noticed(db):
    described = set(db.rows(DESCRIBE_EXTENSION))
    for change in (
            "ALTER TABLE datahub.skips ADD later text",
            "ALTER TABLE datahub.skips DROP later, ADD later text DEFAULT ''",
            "ALTER TABLE datahub.skips ADD last text",
            "ALTER TABLE datahub.skips DROP later, ADD later text DEFAULT ''",  # only its place
            "ALTER TABLE datahub.skips ADD CHECK (shard >= 0)",
            "ALTER TABLE datahub.skips SET (fillfactor = 90)",
            "CREATE INDEX ON datahub.skips (shard)",
            "GRANT SELECT ON datahub.skips TO PUBLIC",
            "COMMENT ON TABLE datahub.skips IS 'other'",
            "ALTER SEQUENCE datahub.syncs_id_seq CYCLE",
            "CREATE OR REPLACE VIEW datahub.own_syncs AS TABLE datahub.resolved_syncs",
            "ALTER FUNCTION datahub.version() VOLATILE",
            "REVOKE ALL ON FUNCTION datahub.version() FROM PUBLIC",
            "ALTER EVENT TRIGGER datahub_fdw_drop ENABLE",
            "ALTER EXTENSION datahub_fdw DROP FUNCTION datahub.version()",
            "UPDATE pg_extension SET extconfig = extconfig[2:], extcondition = extcondition[2:]"):
        db.sql(change)
        before, described = described, set(db.rows(DESCRIBE_EXTENSION))
        assert described != before, change


def fill_topic(emulator):
    emulator.create_topic("shop", "events", [("id", "BIGINT")], shards=2)
    for shard, ids in enumerate(([1, 2, -3], [4])):
        emulator.publish("shop", "events", [(each,) for each in ids], shard)


def store_state(db, emulator):
    """A keyless target, so that a repeated record would show, and one dead letter."""
    fill_topic(emulator)
    attach_hub(db, emulator)
    db.sql("""CREATE FOREIGN TABLE events (id bigint) SERVER hub;
              CREATE TABLE t (id bigint CHECK (id > 0));
              CALL set_table_property('t', 'orientation', 'column');
              CALL set_table_property('t', 'datahub_on_error', 'dead_letter');
              CALL datahub.set_sync_property('events', 't', 'filter', 'id <> 6')""")
    db.sql("CALL datahub.sync('events', 't')")


def answers(db):
    return [db.rows(query) for query in (
        "SELECT * FROM hologres.hg_table_properties ORDER BY 1, 2, 3",
        "SELECT source::text, target::text, owner::text, records, rejected "
        "FROM datahub.sync_status",
        "SELECT shard, sequence, system_time FROM datahub.shard_status ORDER BY shard",
        "SELECT shard, sequence, record, sqlstate, failed_at FROM datahub.dead_letters")]


def assert_goes_on(db, emulator, before):
    assert all(before) and answers(db) == before
    emulator.publish("shop", "events", [(5,), (6,), (-7,)])
    db.sql("CALL datahub.sync('events', 't')")
    assert db.column("SELECT id FROM t ORDER BY id") == [1, 2, 4, 5]
    assert db.value("SELECT count(*) FROM datahub.dead_letters") == 2


@contextmanager
def next_version(installation, db, statement):
    """Offers a version after the newest, whose script does `statement` to each stored table."""
    newest = db.value("SELECT default_version FROM pg_available_extensions "
                      "WHERE name = 'datahub_fdw'")
    tables = db.column("SELECT c.oid::regclass::text FROM pg_extension, pg_class AS c WHERE "
                       "extname = 'datahub_fdw' AND c.oid = ANY (extconfig) AND relkind = 'r'")
    script = installation.extensiondir / f"datahub_fdw--{newest}--next.sql"
    script.write_text("".join(map(statement.format, tables)))
    yield
    script.unlink()


def test_an_update_keeps_the_answers(installation, cluster, emulator):
    with cluster.create_database("updated") as db:
        store_state(db, emulator)
        before = answers(db)
        with next_version(installation, db, "ALTER TABLE {} ADD added_later text;"):
            db.sql("ALTER EXTENSION datahub_fdw UPDATE TO next")
        assert_goes_on(db, emulator, before)


def test_an_update_that_loses_state_would_be_noticed(installation, cluster, emulator):
    with cluster.create_database("damaged") as db:
        store_state(db, emulator)
        before = answers(db)
        with next_version(installation, db, "DELETE FROM {};"):
            db.sql("ALTER EXTENSION datahub_fdw UPDATE TO next")
        assert all(now != then for now, then in zip(answers(db), before))


@pytest.mark.parametrize("release", RELEASES)
def test_what_needs_the_old_catalog_asks_for_the_update(cluster, emulator, release):
    emulator.create_topic("shop", "events", [("id", "BIGINT")])
    emulator.publish("shop", "events", [(1,)])
    arguments = {"set_table_property": "'t', 'datahub_batch_size', '1'",
                 "set_sync_property": "'events', 't', 'batch_size', '1'",
                 "reset_sync": "'events', 't', now()",
                 "skip_record": "'events', 't', 0, 0",
                 "set_sync_owner": "'events', 't', 'postgres'",
                 "move_sync": "'events', 't', 'other'",
                 "sync_schema": "'src', 'public'"}
    with cluster.create_database("outdated") as db:
        create_old_extension(cluster.installation, db, release)
        attach_hub(db, emulator)
        db.sql("""CREATE SCHEMA src; SET search_path = public, src;
                  CREATE FOREIGN TABLE src.events (id bigint) SERVER hub;
                  CREATE FOREIGN TABLE src.t (id bigint) SERVER hub OPTIONS (topic 'events');
                  CREATE TABLE t (id bigint); CREATE TABLE other (id bigint)""")
        assert db.rows("SELECT id FROM events") == [(1,)]
        procedures = db.rows("""SELECT DISTINCT pronamespace::regnamespace::text, proname
            FROM pg_proc WHERE prokind = 'p' AND proname ~ 'sync|property|record|dead_letters'""")
        assert len(procedures) >= 11
        statements = ["CALL {}.{}({})".format(schema, name, arguments.get(name, "'events', 't'"))
                      for schema, name in procedures]
        for statement in [*statements, "IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO public"]:
            failure = db.error(statement)
            assert failure.sqlstate == "55000", statement
            assert failure.hint.endswith(f": {UPDATE}"), statement
        assert db.column("SELECT DISTINCT hint FROM datahub.check('events', 't') "
                         "WHERE NOT ok") == [failure.hint]

        db.sql(UPDATE)
        db.sql("CALL datahub.sync('events', 't')")
        assert db.rows("TABLE t") == [(1,)]


@pytest.mark.parametrize("release", [*RELEASES, None])
def test_what_1_0_dumped_goes_on(cluster, emulator, tmp_path, release):
    """Needs no build of a release, so it also runs where git's history is absent."""
    emulator.set_clock(DUMPED_AT, frozen=True)
    fill_topic(emulator)
    emulator.set_clock(frozen=False)
    script = tmp_path / "dump.sql"
    script.write_text(DUMP_OF_1_0.read_text().replace("@ENDPOINT@", emulator.endpoint))
    with cluster.create_database("restored") as db:
        if release:
            create_old_extension(cluster.installation, db, release)
        cluster.run("psql", "-X", "--set=ON_ERROR_STOP=1", "-f", script, database="restored")
        emulator.publish("shop", "events", [(5,), (6,), (7,), (-8,)])
        if release:
            db.sql("INSERT INTO datahub.sync_states SELECT id, true FROM datahub.syncs")
            cluster.stop()
            logged = len(cluster.log())
            cluster.start()
            db.reconnect()
            wait_until(lambda: UPDATE in cluster.log()[logged:], what="the reason in the log")
            assert db.error("TABLE datahub.sync_status").hint.endswith(UPDATE)
            assert db.column("SELECT id FROM t ORDER BY id") == [1, 2, 4]
            db.sql(UPDATE)
        else:
            db.sql("CALL datahub.start_sync('events', 't')")
        # The filter leaves out 6, and 7 is skipped.
        db.wait_for("SELECT array_agg(record->>'id' ORDER BY sequence) FROM datahub.dead_letters",
                    [(["-3", "7", "-8"],)])
        assert db.column("SELECT id FROM t ORDER BY id") == [1, 2, 4, 5]


# The encoding, and texts as they were stored and as they must become.
DAMAGED_TEXTS = {
    "UTF8": [(b"\xed\xa0\x80x \xe4\xb8\xad\xf0\x9f\x98\x80", r"\xed\xa0\x80x 中😀"),
             (b"a\\b \xe4\xb8", r"a\b \xe4\xb8"), (b"a\0b", r"a\x00b"), ("中".encode(), "中")],
    "EUC_CN": [(b"\xd6\xd0\x80x\xce\xc4\xed", r"中\x80x文\xed"), (b"\xd6\xd0", "中")],
    "LATIN1": [(b"\xed\xa0\x80x", "\xed\xa0\x80x"), (b"\xe9\0", r"é\x00")],
}


@pytest.mark.parametrize("encoding", DAMAGED_TEXTS)
def test_the_update_repairs_error_texts_that_a_dump_could_not_restore(cluster, encoding):
    with cluster.create_database("damaged", f"TEMPLATE template0 ENCODING '{encoding}'") as db:
        create_old_extension(cluster.installation, db, "1.1")
        db.sql("CREATE CAST (bytea AS text) WITHOUT FUNCTION; CREATE TABLE texts (n int, t text)")
        for n, (stored, _) in enumerate(DAMAGED_TEXTS[encoding]):
            db.sql("INSERT INTO texts VALUES (%s, %s::text)", n, stored)
        db.sql("""DROP CAST (bytea AS text);
            INSERT INTO datahub.rejected_records
            SELECT n, n, 0, 0, 0, 0, false, '{}', NULL, '22023', t, now() FROM texts;
            INSERT INTO datahub.sync_states (sync_id, last_error) TABLE texts;
            INSERT INTO datahub.sync_warnings SELECT n, t, t, t FROM texts;
            INSERT INTO datahub.sync_warnings VALUES (0, 'run_as_owner', 'its cause is gone');
            DROP TABLE texts""")
        db.sql(UPDATE)
        expected = [text for _, text in DAMAGED_TEXTS[encoding]]
        for table, column in (("rejected_records", "message"), ("sync_states", "last_error"),
                              ("sync_warnings", "subject"), ("sync_warnings", "message"),
                              ("sync_warnings", "hint")):
            found = db.column(f"SELECT convert_to({column}, 'UTF8') FROM datahub.{table} "
                              "ORDER BY sync_id")
            assert [bytes(text).decode() for text in found] == expected, (table, column)


@pytest.mark.skipif(not {"OLD_PG_CONFIG", "NEW_PG_CONFIG"} <= os.environ.keys(),
                    reason="OLD_PG_CONFIG and NEW_PG_CONFIG do not name two versions")
def test_pg_upgrade_keeps_the_answers(emulator):
    with (private_installation(os.environ["OLD_PG_CONFIG"]) as older,
          private_installation(os.environ["NEW_PG_CONFIG"]) as newer,
          running_cluster(older) as old, running_cluster(newer) as new):
        with old.create_database("upgraded") as db:
            store_state(db, emulator)
            db.sql("CALL datahub.start_sync('events', 't')")
            before = answers(db)
        old.stop()
        new.stop()
        pg_upgrade(old, new)
        new.start()
        with new.connect("upgraded") as db:
            assert_goes_on(db, emulator, before)
            db.wait_for("SELECT state FROM datahub.sync_status", "running")
            emulator.publish("shop", "events", [(8,)])
            db.wait_for("SELECT array_agg(id ORDER BY id) FROM t", [([1, 2, 4, 5, 8],)])
        assert new.take_crashes() == []
