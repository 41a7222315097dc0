"""Each fault strikes syncs that are at work, and returns once the server is up again."""

import os
import signal
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import psycopg2

from harness.memory import MEGABYTE, OUT_OF_MEMORY, memory_limit
from harness.session import Background
from harness.system import wait_until

from .producer import KEYS
from .scene import Scene

QUERY_CANCELED = "57014"
DEADLOCK = "40P01"

WORKERS = "SELECT DISTINCT pid FROM datahub.shard_status WHERE pid IS NOT NULL ORDER BY pid"


@contextmanager
def _second_sync(scene: Scene) -> Iterator[Background]:
    """A call beside the workers, once it is under way."""
    scene.publish_backlog()
    call = scene.any_stream().background()
    try:
        wait_until(lambda: call.done() or scene.db.value(
            f"SELECT state = 'active' FROM pg_stat_activity WHERE pid = {call.pid}"))
        scene.await_commit()
        yield call
        wait_until(call.done, timeout=180, what="the call to end")
    finally:
        call.session.close()


def _any_worker(scene: Scene) -> int:
    workers = wait_until(lambda: scene.db.column(WORKERS))
    return int(scene.random.choice(workers))


def _kill(scene: Scene, pid: int) -> None:
    os.kill(pid, signal.SIGKILL)
    scene.db.error("SELECT pg_sleep(60)")  # ends when the postmaster has noticed
    scene.reconnect()


def kill_backend(scene: Scene) -> None:
    with _second_sync(scene) as call:
        _kill(scene, call.pid)


def kill_worker(scene: Scene) -> None:
    scene.get_busy()
    _kill(scene, _any_worker(scene))


def stop_immediately(scene: Scene) -> None:
    scene.get_busy()
    scene.cluster.restart("immediate")
    scene.reconnect()


def promote_standby(scene: Scene) -> None:
    """Replication is asynchronous, so the last commits may be lost, rows and positions alike."""
    with ExitStack() as stack:
        standby = stack.enter_context(scene.cluster.standby())
        scene.get_busy()
        standby.promote()
        scene.cluster.stop("immediate")
        check_for_crashes(scene)
        scene.servers.close()
        scene.servers.push(stack.pop_all())
    scene.cluster = standby
    scene.reconnect()


def cancel_call(scene: Scene) -> None:
    with _second_sync(scene) as call:
        call.cancel()
        try:
            call.result()
        except psycopg2.Error as error:
            if error.pgcode != QUERY_CANCELED:
                raise


def _signal_worker(function: str, scene: Scene) -> None:
    scene.get_busy()
    scene.db.sql(f"SELECT {function}({_any_worker(scene)})")


def run_second_sync(scene: Scene) -> None:
    with _second_sync(scene) as call:
        call.result()


def reshard(scene: Scene) -> None:
    scene.get_busy()
    scene.any_stream().reshard(scene.random)


def expire_cursors(scene: Scene) -> None:
    scene.get_busy()
    scene.emulator.expire_cursors(*scene.any_stream().topic)


def _spoil_replies(kind: str, scene: Scene) -> None:
    rule = scene.emulator.fault(kind, times=scene.random.randint(1, 3))
    scene.get_busy()
    wait_until(lambda: scene.emulator.fired(rule), what=f"a request to {kind}")


def write_to_targets(scene: Scene) -> None:
    """Adds rows with negative ids, and rewrites the syncs' own rows in an order of its own."""
    keys = scene.random.sample(range(KEYS), 20)
    scene.get_busy()
    try:
        scene.db.sql("INSERT INTO events VALUES (-1); DELETE FROM orders WHERE id = -1; "
                     "INSERT INTO orders VALUES (-1); "
                     + "UPDATE orders SET v = v WHERE id = %s; " * len(keys), *keys)
    except psycopg2.Error as error:
        if error.pgcode != DEADLOCK:
            raise


def starve_call(scene: Scene) -> None:
    """The call's caller catches the error, and commits whatever is left."""
    stream = scene.any_stream()
    scene.publish_backlog()
    with scene.cluster.connect() as session:
        session.sql(f"SELECT FROM {stream.source} LIMIT 1")  # starts the client's thread
        with memory_limit(session.pid, scene.random.randrange(2 * MEGABYTE), "data"):
            try:
                caught = session.notices(f"""BEGIN; DO $$ BEGIN {stream.statement()};
                    EXCEPTION WHEN OTHERS THEN RAISE NOTICE '%', SQLSTATE; END $$; COMMIT""")
                scene.out_of_memory += f"NOTICE:  {OUT_OF_MEMORY}\n" in caught
            except psycopg2.Error as error:
                if error.pgcode != OUT_OF_MEMORY and not session.connection.closed:
                    raise
                scene.out_of_memory += 1


def starve_workers(scene: Scene) -> None:
    """Ever wider records use up the memory that the workers had to spare."""
    scene.get_busy()
    log_start = len(scene.cluster.log())

    def starved() -> bool:
        return "out of memory" in scene.cluster.log()[log_start:]

    with ExitStack() as limits:
        for pid in scene.db.column(WORKERS):
            with suppress(OSError, RuntimeError):  # it has exited
                limits.enter_context(memory_limit(pid, 0, "data"))
        for power in range(13, 20):
            published = scene.producer.publish_wide(8, 2**power)
            wait_until(lambda: starved() or scene.events.status("records") >= published,
                       timeout=180, what="the wide records")
            if starved():
                scene.out_of_memory += 1
                break


def check_for_crashes(scene: Scene) -> None:
    crashes = [line for line in scene.cluster.take_crashes()
               if "signal 9" not in line and "terminating any other" not in line]
    assert not crashes, f"a crash that no fault explains: {crashes}"


# The weights keep the slow faults few, and the splits within the 512 shards of a topic.
FAULTS: dict[str, tuple[int, Callable[[Scene], None]]] = {
    "kill -9 a backend": (7, kill_backend),
    "kill -9 a worker": (7, kill_worker),
    "stop in immediate mode": (5, stop_immediately),
    "promote a standby": (1, promote_standby),
    "cancel a call": (10, cancel_call),
    "cancel a worker": (4, partial(_signal_worker, "pg_cancel_backend")),
    "terminate a worker": (4, partial(_signal_worker, "pg_terminate_backend")),
    "run a second sync": (10, run_second_sync),
    "split or merge shards": (10, reshard),
    "expire cursors": (8, expire_cursors),
    "throttle": (8, partial(_spoil_replies, "throttle")),
    "drop a connection in mid-reply": (8, partial(_spoil_replies, "cut")),
    "corrupt a body": (8, partial(_spoil_replies, "corrupt")),
    "write to the targets": (10, write_to_targets),
    "run a call out of memory": (6, starve_call),
    "run the workers out of memory": (3, starve_workers),
}
