"""For tests of upgrades: what earlier releases left in a database, with no build of them."""

from pathlib import Path

from .cluster import Cluster
from .installation import SUPERUSER, Installation
from .session import Session
from .system import run_as_server_user

RELEASES = ("1.0", "1.1")
SCRIPT_OF_1_0 = Path(__file__).with_name("script_of_1_0.sql")


def create_old_extension(installation: Installation, db: Session, version: str) -> None:
    """1.1 was installed as 1.0 and its update. The library lacks one function that 1.0's script
    looks up, so another stands in for it."""
    script = installation.extensiondir / "datahub_fdw--1.0.sql"
    script.write_text(
        SCRIPT_OF_1_0.read_text().replace("'datahub_worker_reports'", "'datahub_worker_states'"))
    try:
        db.sql(f"CREATE EXTENSION datahub_fdw VERSION '{version}'")
    finally:
        script.unlink()


def store_unchecked(db: Session, table: str, key: str, value: str) -> None:
    """Sets a table's property as a release with laxer rules did."""
    db.sql("""INSERT INTO datahub.table_properties VALUES (%s::regclass::oid, %s, %s)
              ON CONFLICT (relation, key) WHERE relation <> 0
              DO UPDATE SET value = excluded.value""",
           table, key, value)


def pg_upgrade(old: Cluster, new: Cluster) -> None:
    try:
        run_as_server_user(new.installation.bindir / "pg_upgrade", f"--username={SUPERUSER}",
                           "--no-sync", "-b", old.installation.bindir, "-d", old.data,
                           "-D", new.data, "-p", str(old.port), "-P", str(new.port),
                           cwd=new.directory)
    finally:
        for log in new.directory.rglob("pg_upgrade_dump_*.log"):
            print(log.read_text()[-2000:])
