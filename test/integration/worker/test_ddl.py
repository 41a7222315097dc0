"""Altering, renaming and dropping things while a sync runs."""

import pytest

from background import WORKERS, Pipe, add_trigger, no_workers
from harness.emulator import Emulator
from harness.hub import PROJECT, attach_hub
from harness.system import hand_over, wait_until


@pytest.fixture
def t(db, emulator):
    db.sql("CREATE ROLE ann LOGIN; SET statement_timeout = '60s'")
    return Pipe(db, emulator, owner="ann").start()


def breaks_and_mends(t, breaking, words, mending):
    t.db.sql(breaking)
    t.fails("blocked", words)
    t.send()
    t.db.sql(mending)
    t.arrives()
    t.is_well()


def test_harmless_changes_go_unnoticed(t):
    for change in (
            "ALTER TABLE t ADD COLUMN extra int DEFAULT 7",
            "ALTER TABLE t ALTER COLUMN v TYPE varchar(20)",
            "ALTER TABLE t DROP COLUMN extra",
            "CREATE INDEX CONCURRENTLY ON t (v)",
            "REINDEX TABLE CONCURRENTLY t",
            "VACUUM FULL",
            "ALTER FOREIGN TABLE t_src RENAME TO renamed",
            "ALTER FOREIGN TABLE renamed OPTIONS (ADD fetch_size '7')",
            "ALTER SERVER hub RENAME TO hub2",
            "ALTER ROLE ann RENAME TO anne"):
        t.db.sql(change)
        t.flows()
    t.is_well()
    assert t.status("source::text, owner::text") == ("renamed", "anne")


def test_the_sync_stays_with_a_renamed_target(t):
    t.db.sql("""CREATE SCHEMA moved; GRANT USAGE ON SCHEMA moved TO ann;
                ALTER TABLE t RENAME TO renamed; ALTER TABLE renamed SET SCHEMA moved;
                CREATE TABLE t (LIKE moved.renamed INCLUDING ALL)""")
    t.send()
    t.db.wait_for("SELECT count(*) FROM moved.renamed", 2)
    assert t.count() == 0


def test_truncating_the_target_does_not_move_the_positions(t):
    t.db.sql("TRUNCATE t")
    t.send()
    t.db.wait_for("SELECT id FROM t", 2)


def test_a_target_that_no_longer_fits_blocks_the_sync(t):
    t.db.sql("ALTER TABLE t RENAME v TO w")
    t.send()
    t.fails("blocked", "Import field not found in dest schema")
    t.db.sql("ALTER TABLE t RENAME w TO v")
    t.arrives()
    assert t.db.value("SELECT v FROM t WHERE id = 2") == "v2"


def test_dropping_the_target_drops_the_sync(t):
    t.send(1000)
    t.db.sql("DROP TABLE t")
    assert t.db.rows("SELECT FROM datahub.sync_status") == []
    no_workers(t.db)


def test_a_dropped_source_blocks_the_sync_until_its_name_is_back(t):
    breaks_and_mends(t, "DROP FOREIGN TABLE t_src", "public.t_src no longer exists",
                     f"{t.source_ddl}; GRANT SELECT ON t_src TO ann")


def test_a_sync_whose_source_is_gone_can_be_stopped(t):
    t.db.sql("DROP SERVER hub CASCADE; CALL datahub.stop_sync(NULL, 't')")
    no_workers(t.db)
    assert t.status("source, state, started") == (None, "blocked", False)


def test_a_source_that_names_another_topic_blocks_the_sync(t):
    Pipe(t.db, t.emulator, "other").send(5)
    breaks_and_mends(t, "ALTER FOREIGN TABLE t_src OPTIONS (SET topic 'other')", "reset_sync",
                     "ALTER FOREIGN TABLE t_src OPTIONS (SET topic 't')")


def test_a_changed_mapping_takes_effect(t):
    mapping = "USER MAPPING FOR PUBLIC SERVER hub"
    key = f"access_key '{t.emulator.access_key}'"
    breaks_and_mends(t, f"ALTER {mapping} OPTIONS (SET access_key 'wrong')", "Unauthorized",
                     f"ALTER {mapping} OPTIONS (SET {key})")
    breaks_and_mends(t, f"DROP {mapping}", "user mapping",
                     f"CREATE {mapping} OPTIONS (access_id '{t.emulator.access_id}', {key})")


def test_a_changed_server_takes_effect(t, installation):
    with Emulator(installation.emulator) as empty:
        breaks_and_mends(t, f"ALTER SERVER hub OPTIONS (SET endpoint '{empty.endpoint}')", PROJECT,
                         f"ALTER SERVER hub OPTIONS (SET endpoint '{t.emulator.endpoint}')")


def test_an_owner_that_cannot_connect_blocks_the_sync(t):
    database = f"DATABASE {t.db.database}"
    for breaking, words, mending in (
            ("ALTER ROLE ann NOLOGIN", "not permitted to log in", "ALTER ROLE ann LOGIN"),
            (f"REVOKE CONNECT ON {database} FROM PUBLIC", "not permitted to connect",
             f"GRANT CONNECT ON {database} TO ann")):
        t.db.sql(breaking)
        t.fails("blocked", words)
        no_workers(t.db)
        assert words in t.db.notices(t.statement("start_sync"))[0]
        t.db.sql(mending)
        t.flows()


def test_a_dropped_owner_blocks_the_sync_until_it_is_handed_on(t):
    t.db.sql("DROP OWNED BY ann; DROP ROLE ann; CREATE ROLE ann LOGIN")
    t.fails("blocked", "owner of the sync no longer exists")
    no_workers(t.db)
    t.db.sql("GRANT ALL ON t, t_src TO ann")
    t.db.sql(f"CALL datahub.set_sync_owner({t.pair}, 'ann')")
    t.flows()


def test_a_new_owner_gets_its_own_worker(t):
    t.db.sql("CREATE ROLE bob LOGIN; GRANT ALL ON t, t_src TO bob")
    add_trigger(t.db, "t", "NEW.v = session_user")
    t.db.sql(f"CALL datahub.set_sync_owner({t.pair}, 'bob')")
    t.flows()
    assert t.db.value("SELECT v FROM t WHERE id = 2") == "bob"
    t.db.wait_for(f"SELECT usename {WORKERS}", "bob")


def test_the_extension_can_be_dropped_and_created_again(t):
    t.send(1000)
    t.db.sql("DROP EXTENSION datahub_fdw CASCADE")
    no_workers(t.db)
    attach_hub(t.db, t.emulator)
    Pipe(t.db, t.emulator, "again").start()


@pytest.fixture
def admin(cluster):
    with cluster.connect() as session:
        session.sql("SET statement_timeout = '60s'")
        yield session


@pytest.mark.parametrize("force", ["", "WITH (FORCE)"])
def test_drop_database_does_not_wait_for_the_network(cluster, admin, t, force):
    t.db.sql("ALTER SERVER hub OPTIONS (ADD request_timeout '1h')")
    t.flows()
    t.emulator.fault("stall")
    wait_until(lambda: t.emulator.stats()["stalled"])
    t.db.close()
    admin.sql(f"CREATE ROLE boss LOGIN; ALTER DATABASE {t.db.database} OWNER TO boss")
    admin.wait_for("SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend'", 1)
    admin.connect("boss").sql(f"DROP DATABASE {t.db.database} {force}")
    assert admin.rows(f"SELECT {WORKERS}") == []


def test_the_database_can_be_renamed_moved_and_copied(cluster, admin, t):
    space = cluster.directory / f"space_{t.db.database}"
    space.mkdir()
    admin.sql("CREATE TABLESPACE space LOCATION %s", str(hand_over(space)))
    for command, database in ((f"ALTER DATABASE {t.db.database} RENAME TO renamed", "renamed"),
                              ("ALTER DATABASE renamed SET TABLESPACE space", "renamed"),
                              ("ALTER DATABASE renamed SET TABLESPACE pg_default", "renamed"),
                              ("CREATE DATABASE copy TEMPLATE renamed", "copy")):
        t.db.close()
        admin.sql(command)
        t.db = cluster.connect(database)
        t.flows()
    t.db.close()
    admin.sql("DROP TABLESPACE space")
    with cluster.connect("renamed") as t.db:
        t.arrives()


def test_syncs_resume_when_a_database_command_fails(admin, t):
    before = t.pids()
    assert admin.error(f"ALTER DATABASE {t.db.database} RENAME TO postgres").sqlstate == "42P04"
    t.flows()
    assert t.pids() != before


def test_a_command_without_the_privilege_stops_no_worker(admin, t):
    admin.sql("CREATE ROLE bob LOGIN CREATEDB")
    bob, before, name = admin.connect("bob"), t.pids(), t.db.database
    for command in (f"DROP DATABASE {name}", f"ALTER DATABASE {name} RENAME TO mine",
                    f"ALTER DATABASE {name} SET TABLESPACE pg_default",
                    f"CREATE DATABASE mine TEMPLATE {name}"):
        assert bob.error(command).sqlstate == "42501"
    t.flows()
    assert t.pids() == before


def test_no_worker_starts_in_a_database_that_takes_no_connections(admin, t):
    admin.sql(f"ALTER DATABASE {t.db.database} ALLOW_CONNECTIONS false")
    admin.sql(f"SELECT pg_terminate_backend(pid) {WORKERS}")
    t.fails("blocked", "not accepting connections")
    admin.sql(f"ALTER DATABASE {t.db.database} ALLOW_CONNECTIONS true")
    t.flows()
