"""What a real build of 1.0 stored or ran, on this version. `make test-release` builds it."""

import os
import re
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from harness.cluster import running_cluster
from harness.demo import check_demo
from harness.emulator import Emulator
from harness.hub import PROJECT, attach_hub
from harness.installation import private_installation, private_postgres
from harness.stream import KEYED, KEYLESS, Stream, Sync, after, before, delete, insert, numbered
from harness.system import CHECKOUT, hand_over, run, wait_until

RELEASE = Path(os.environ["RELEASE"])
UPDATE = "ALTER EXTENSION datahub_fdw UPDATE"


@pytest.fixture(scope="module")
def current():
    with private_installation() as installation:
        yield installation


@pytest.fixture
def old():
    """A cluster on an installation of its own, which has 1.0 until a test replaces it."""
    with private_postgres() as installation:
        shutil.copy(os.environ["RELEASE_LIBRARY"], installation.pkglibdir)
        for name in ("datahub_fdw.control", "build/datahub_fdw--1.0.sql"):
            shutil.copy(RELEASE / name, installation.extensiondir)
        with running_cluster(installation) as cluster:
            yield cluster
            print(cluster.log()[-8000:])
            assert cluster.take_crashes() == []


@pytest.fixture
def shop(current, old):
    with Emulator(current.emulator) as emulator, old.create_database("shop") as db:
        emulator.create_project(PROJECT)
        attach_hub(db, emulator)
        assert db.value("SELECT datahub.version()") == "1.0"
        yield Shop(db, emulator)


class Shop:
    """Two started syncs. `log` has no key, so a repeat would show; it has a dead letter and a skip
    that is still ahead. `orders` is a change stream that ignores a new field."""

    def __init__(self, db, emulator):
        self.db = db
        self.log = Stream(db, emulator, f"{KEYLESS} CHECK (v <> 'bad')", layout="none", name="log",
                          shards=2, on_error="dead_letter")
        self.log.set(filter="id <> 6", workers=2)
        self.log.publish(*numbered(0, 2), insert(2, "bad"))
        self.log.publish(insert(3, "v3"), shard=1)
        self.orders = Stream(db, emulator, name="orders")
        self.orders.call()
        self.orders.append_field("colour")
        self.orders.publish(insert(1, "new", "red"), insert(2, "new"))
        for sync in (self.log, self.orders):
            sync.call()
            sync.call("start_sync")
        self.log.call("skip_record", 0, 4)
        db.wait_for("SELECT bool_and(state = 'running') FROM datahub.sync_status")
        assert "colour" in self.orders.status("warning")
        self.stored = answers(db)
        assert all(self.stored)

    def publish_more(self):
        self.log.publish(*numbered(4, 8), insert(8, "bad"))
        self.orders.publish(before(1), after(1, "paid"), delete(2))

    def assert_catches_up(self, db):
        db.wait_for("SELECT array_agg(id ORDER BY id) FROM log", [([0, 1, 3, 4, 7],)])
        db.wait_for("TABLE orders", [(1, "paid")])
        db.wait_for("SELECT state, last_error FROM datahub.sync_status", [("running", None)] * 2)
        log, orders = self.log.by(db), self.orders.by(db)
        assert log.dead_letters() == [2, 4, 7]
        assert orders.status("warning").count("new field") == 1
        db.sql("ALTER TABLE log DROP CONSTRAINT log_v_check")
        log.call("retry_dead_letters")
        assert log.ids() == [0, 1, 2, 3, 4, 5, 7, 8]


def answers(db):
    return [db.rows(query) for query in (
        "SELECT * FROM hologres.hg_table_properties ORDER BY 1, 2, 3",
        "SELECT target::text, key, value, set_on FROM datahub.sync_properties ORDER BY 1, 2",
        "SELECT target::text, source::text, owner::text, records, rejected, lost "
        "FROM datahub.sync_status ORDER BY 1",
        "SELECT target::text, shard, sequence, system_time FROM datahub.shard_status ORDER BY 1, 2",
        "SELECT shard, sequence, record, sqlstate, message, failed_at FROM datahub.dead_letters")]


def upgrade_package(cluster, db):
    cluster.stop()
    cluster.installation.install_extension(CHECKOUT)
    cluster.start()
    db.reconnect()


def test_an_upgrade_in_place(old, shop):
    db = shop.db
    upgrade_package(old, db)
    db.sql(UPDATE)
    assert answers(db) == shop.stored
    assert "colour" in shop.orders.status("warning")
    shop.publish_more()
    shop.assert_catches_up(db)


def test_the_new_library_on_the_old_catalog(old, shop):
    db = shop.db
    upgrade_package(old, db)
    shop.publish_more()
    db.wait_for(f"SELECT state, last_error LIKE '%HINT: % {UPDATE}%' FROM datahub.sync_status",
                [("blocked", True)] * 2)
    for procedure in ("sync", "start_sync", "stop_sync", "retry_dead_letters", "drop_sync"):
        assert shop.log.error(procedure).hint.endswith(UPDATE)
    assert answers(db) == shop.stored and shop.log.ids() == [0, 1, 3]
    assert db.value("SELECT count(*) FROM src.log") == 9
    db.sql("CREATE TABLE scratch (); DROP TABLE scratch")
    db.sql(UPDATE)
    shop.assert_catches_up(db)


def install_deb(installation, folder):
    """With dpkg itself, but into the private installation, and with a database of its own."""
    (deb,) = folder.glob("postgresql-*.deb")
    root = installation.root
    (root / "var/lib/dpkg").mkdir(parents=True, exist_ok=True)
    run("env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "dpkg", f"--root={root}", "--log=/dev/null",
        "--force-depends,not-root", "--install", deb)
    hand_over(root)
    return run("dpkg-query", f"--root={root}", "--show", "--showformat=${Version}")


@contextmanager
def publishing(stream):
    """Gives the ids that have been published so far, until the block ends."""
    ids, stop = [], threading.Event()

    def publish():
        while not stop.wait(0.01):
            stream.publish(insert(len(ids)), shard=len(ids) % 2)
            ids.append(len(ids))

    with ThreadPoolExecutor(1) as thread:
        outcome = thread.submit(publish)
        try:
            yield ids
        finally:
            stop.set()
        outcome.result()


@pytest.mark.skipif(not os.environ["PACKAGES"], reason="it needs Debian's PostgreSQL")
def test_the_debian_package_is_upgraded_under_a_running_sync(current):
    with ExitStack() as stack:
        postgres = stack.enter_context(private_postgres())
        assert install_deb(postgres, RELEASE / "build/dist") == "1.0-1"
        cluster = stack.enter_context(running_cluster(postgres))
        emulator = stack.enter_context(Emulator(current.emulator))
        db = stack.enter_context(cluster.create_database("shop"))
        emulator.create_project(PROJECT)
        attach_hub(db, emulator)
        log = Stream(db, emulator, KEYLESS, layout="none", shards=2)
        log.call("start_sync")

        def goes_on():
            rows = len(log.ids())
            wait_until(lambda: len(log.ids()) > rows + 20, what="more rows")

        with publishing(log) as published:
            goes_on()
            assert install_deb(postgres, Path(os.environ["PACKAGES"])) == "1.1-1"
            db.sql("SELECT pg_terminate_backend(pid) FROM datahub.shard_status")
            goes_on()  # in a new worker, which still has the old library
            assert db.error(UPDATE).hint.startswith("Restart the server")
            goes_on()
            cluster.restart()
            db.reconnect()
            db.wait_for("SELECT state FROM datahub.sync_status", "blocked")
            db.sql(UPDATE)
            goes_on()
        db.wait_for("SELECT records FROM datahub.sync_status", len(published))
        assert log.ids() == published
        assert db.value("SELECT datahub.version()") == "1.1"
        assert cluster.take_crashes() == []


@pytest.mark.parametrize("jobs", [1, 4])
def test_a_dump_restores_into_this_version(current, old, shop, tmp_path, jobs):
    old.run("pg_dump", "-Fc", "-f", tmp_path / "dump", database="shop")
    old.stop()
    shop.publish_more()
    with running_cluster(current) as new, new.create_database("shop") as db:
        new.run("pg_restore", "--exit-on-error", f"--jobs={jobs}", "-d", "shop", tmp_path / "dump")
        assert db.value("SELECT extversion = datahub.version() FROM pg_extension "
                        "WHERE extname = 'datahub_fdw'")
        assert answers(db) == shop.stored
        assert db.column("SELECT state FROM datahub.sync_status") == ["stopped"] * 2
        for name in ("log", "orders"):
            Sync(db, f"src.{name}", name).call("start_sync")
        shop.assert_catches_up(db)
        assert new.take_crashes() == []


@pytest.mark.parametrize("route", ["in place", "dump"])
def test_an_old_sync_writes_as_the_tables_owner(current, old, tmp_path, route):
    with Emulator(current.emulator) as emulator, ExitStack() as stack:
        db = stack.enter_context(old.create_database("shop"))
        emulator.create_project(PROJECT)
        attach_hub(db, emulator)
        stream = Stream(db, emulator, f"{KEYED}, writer name DEFAULT current_user")
        db.sql("CREATE ROLE clerk; ALTER TABLE t OWNER TO clerk")
        stream.publish(insert(1))
        assert stream.synced("writer") == [("postgres",)]

        if route == "dump":
            old.run("pg_dump", "-Fc", "-f", tmp_path / "dump", database="shop")
        upgrade_package(old, db)
        if route == "dump":
            db = stack.enter_context(old.create_database("restored"))
            old.run("pg_restore", "--exit-on-error", "-d", "restored", tmp_path / "dump")
        else:
            db.sql(UPDATE)
        sync = stream.by(db)

        def next_writer(key):
            stream.publish(insert(key))
            return sync.synced("id, writer")[key - 1][1]

        assert (next_writer(2), sync.status("warning")) == ("clerk", None)
        sync.set(run_as_owner="on")
        assert (next_writer(3), sync.status("warning")) == ("postgres", None)


def test_the_demo_script(current):
    check_demo(current, RELEASE / "demo/demo.sql")


def run_regression_scripts(cluster, emulator_program):
    """Gives what the scripts print, and the file, line and SQLSTATE of each error."""
    scripts = sorted(f"--file=sql/{path.name}" for path in (RELEASE / "sql").glob("*.sql"))
    with cluster.create_database("regression") as db:
        db.sql("CREATE EXTENSION datahub_fdw")
    printed, errors = [], set()
    for script in scripts:
        done = subprocess.run(
            [CHECKOUT / "scripts/with-emulator", emulator_program,
             cluster.installation.bindir / "psql", "-Xaq", "--set=VERBOSITY=sqlstate", script],
            cwd=RELEASE, env=cluster.environment("regression"), capture_output=True, text=True,
            check=True)
        printed += done.stdout.splitlines()
        errors |= set(re.findall(r"^psql:(.* ERROR: .*)$", done.stderr, re.MULTILINE))
    return printed, errors


def test_the_regression_scripts(current, old):
    """Messages may be reworded, and what 1.0 refused may now be accepted. Results stay."""
    printed, errors = run_regression_scripts(old, current.emulator)
    assert len(errors) == sum(path.read_text().count("\nERROR: ")
                              for path in (RELEASE / "expected").glob("*.out"))
    with running_cluster(current) as new:
        now_printed, now_errors = run_regression_scripts(new, current.emulator)
        assert new.take_crashes() == []
    assert now_printed == printed
    assert now_errors - errors == set()
