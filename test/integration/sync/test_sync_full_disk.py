"""A sync fills a small disk, the disk is freed, and nothing is lost or repeated."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import pytest

from harness.stream import KEYLESS, Stream, insert
from harness.system import hand_over, private_directory, run

COUNT = 6000
ROOM = 2**20  # what is left free; the rows take six times as much


@contextmanager
def small_disk(megabytes):
    with private_directory() as path:
        mount = ["mount", "-t", "tmpfs", "-o", f"size={megabytes}m,mode=700", "tmpfs", path]
        if subprocess.run(mount, capture_output=True).returncode != 0:
            pytest.skip("cannot mount a tmpfs")
        try:
            yield hand_over(path)
        finally:
            run("umount", "--lazy", path)


def fill(disk):
    ballast = disk / "ballast"
    with open(ballast, "wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(disk).free - ROOM)
    return ballast


def large_stream(db, emulator):
    stream = Stream(db, emulator, KEYLESS, format="none", on_error="dead_letter", batch_size=200)
    stream.call()
    stream.publish(*(insert(n, "x" * 1000) for n in range(COUNT)))
    return stream


def test_a_background_sync_outlasts_a_full_tablespace(new_cluster, new_db, emulator):
    db = new_db(new_cluster())
    stream = large_stream(db, emulator)
    with small_disk(16) as disk:
        db.sql("CREATE TABLESPACE small LOCATION %s", str(disk))
        db.sql("ALTER TABLE t SET TABLESPACE small")
        ballast = fill(disk)
        stream.call("start_sync")
        db.wait_for("SELECT last_error ~ 'No space left' FROM datahub.sync_status")
        assert 0 < len(stream.ids()) < COUNT
        ballast.unlink()
        db.wait_for(f"SELECT count(*) >= {COUNT} FROM t", timeout=180)
        assert (stream.ids(), stream.dead_letters()) == (list(range(COUNT)), [])


def test_a_sync_outlasts_a_full_disk_under_the_cluster(new_cluster, new_db, emulator):
    """The WAL is near the end of a segment. Unless a spare one is ready, the server panics."""
    cluster = new_cluster()
    db = new_db(cluster)
    stream = large_stream(db, emulator)
    with small_disk(160) as disk:
        cluster.stop()
        run("mv", cluster.data, disk)
        cluster.data = disk / "data"
        cluster.start()
        db.reconnect()
        room_in_segment = """SELECT size - mod(pg_current_wal_insert_lsn() - '0/0', size)::int
                             FROM pg_size_bytes(current_setting('wal_segment_size')) size"""
        db.sql(f"SELECT pg_logical_emit_message(true, '', repeat('x', "
               f"greatest(({room_in_segment}) - {ROOM // 2}, 0)::int))")
        ballast = fill(disk)
        stream.error()
        cluster.stop("immediate")
        assert "No space left" in cluster.log()
        assert not any("signal 11" in line for line in cluster.take_crashes())
        ballast.unlink()
        cluster.start()
        db.reconnect()
        assert len(stream.ids()) < COUNT
        stream.call()
        assert (stream.ids(), stream.dead_letters()) == (list(range(COUNT)), [])
        cluster.stop()
