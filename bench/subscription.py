"""Logical replication from a second cluster, as a baseline."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from harness.cluster import Settings, running_cluster
from harness.session import Session

from .meter import Sample
from .rig import SETTINGS, Contender, Rig

Step = Callable[[Session], None]


def copy_table(rig: Rig, original: str, publisher: Session, table: str) -> None:
    path = rig.cluster.directory / "transfer"
    rig.db.sql(f"COPY {original} TO '{path}' (FORMAT binary)")
    publisher.sql(f"COPY {table} FROM '{path}' (FORMAT binary)")


def _record(publisher: Session, load: Step, change: Step) -> None:
    """Leaves the slot `template` just before the changes, which a row in `finished` follows."""
    publisher.sql("""CREATE SCHEMA work; SET search_path = work;
                     CREATE TABLE finished (at timestamptz);
                     CREATE PUBLICATION changes FOR ALL TABLES""")
    load(publisher)
    publisher.sql("VACUUM ANALYZE")
    publisher.sql("SELECT pg_create_logical_replication_slot('template', 'pgoutput')")
    change(publisher)
    publisher.sql("INSERT INTO finished VALUES (now())")
    publisher.sql("CHECKPOINT")


@contextmanager
def subscribing(rig: Rig, load: Step, change: Step) -> Iterator[Contender]:
    """The subscription is binary, and is timed from when its worker starts."""
    settings: Settings = {**SETTINGS, "wal_level": "logical"}
    with running_cluster(rig.cluster.installation, settings) as cluster:
        with cluster.connect() as publisher:
            _record(publisher, load, change)

            def catch_up() -> Sample:
                publisher.sql("SELECT pg_copy_logical_replication_slot('template', 'catch_up')")
                rig.db.sql("CREATE TABLE finished (at timestamptz); CHECKPOINT")
                rig.db.sql(f"""
                    CREATE SUBSCRIPTION catch_up
                    CONNECTION 'host={cluster.directory} port={cluster.port} user={publisher.user}'
                    PUBLICATION changes WITH (create_slot = off, copy_data = off, binary = on)""")
                while not rig.db.rows("TABLE finished"):
                    time.sleep(0.005)
                seconds = rig.db.value("""
                    SELECT extract(epoch FROM now() - backend_start)::float8
                    FROM pg_stat_activity JOIN pg_stat_subscription USING (pid)""")
                rig.db.sql("DROP SUBSCRIPTION catch_up")
                rig.db.sql("DROP TABLE finished")
                return Sample(seconds)

            yield catch_up
