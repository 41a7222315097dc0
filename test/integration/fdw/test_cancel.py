"""Every wait can be cancelled, and a scan that fails or is cancelled leaves nothing behind.

Each wait here would last for ever, or for an hour, if the cancel were missed.
"""

import os
import re
import socket
import subprocess
from pathlib import Path

import pytest

from harness.system import wait_until

CANCELED = "57014"
SCAN = "SELECT count(v) FROM t"

SILENT_RESOLVER = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

int getaddrinfo(const char *name, const char *service, const struct addrinfo *hints,
                struct addrinfo **found)
{
    if (name && strcmp(name, "silent.test") == 0) {
        sleep(3600);
        return EAI_AGAIN;
    }
    if (name && strcmp(name, "unknown.test") == 0)
        return EAI_NONAME;
    return ((typeof(getaddrinfo) *)dlsym(RTLD_NEXT, "getaddrinfo"))(name, service, hints, found);
}
"""


def prepare(db):
    db.sql("""CREATE FOREIGN TABLE t (v text) SERVER hub;
              ALTER SERVER hub OPTIONS (connect_timeout '1h', request_timeout '1h',
                                        max_retries '1000')""")


@pytest.fixture(autouse=True)
def table(db, emulator):
    emulator.create_topic("shop", "t", [("v", "STRING")], shards=2)
    emulator.load("shop", "t", "x\n" * 100)
    prepare(db)


def cancel_when_waiting(db, statement, reached=lambda: True):
    running = db.background(statement)
    db.wait_for(f"SELECT wait_event_type FROM pg_stat_activity WHERE pid = {running.pid}",
                "Extension")
    wait_until(reached)
    running.cancel()
    assert running.error().sqlstate == CANCELED
    return running.session


@pytest.mark.parametrize("kind, action, statement", [
    ("stall", "describe_topic", SCAN),
    ("stall", "read", SCAN),
    ("trickle", "read", SCAN),
    ("throttle", "read", SCAN),
    ("stall", "read", "ANALYZE t"),
    ("stall", "write", "INSERT INTO t SELECT repeat('x', 10000) FROM generate_series(1, 20000)"),
    ("stall", "list_topics", "IMPORT FOREIGN SCHEMA shop FROM SERVER hub INTO public"),
])
def test_cancel_while_the_service_is_slow(db, emulator, kind, action, statement):
    emulator.fault(kind, action=action, **({"ms": 5000} if kind == "trickle" else {}))
    session = cancel_when_waiting(db, statement, emulator.fired)
    wait_until(lambda: emulator.stats()["stalled"] == 0)
    emulator.clear_faults()
    assert session.value(SCAN) >= 100


def test_statement_timeout_and_termination(db, emulator):
    emulator.fault("stall", action="read")
    assert db.error(f"SET LOCAL statement_timeout = 100; {SCAN}").sqlstate == CANCELED
    before = emulator.fired()
    running = db.background(SCAN)
    wait_until(lambda: emulator.fired() > before)
    assert db.value("SELECT pg_terminate_backend(%s, 60000)", running.pid)


def test_cancel_in_the_tls_handshake_and_in_connect(db):
    with socket.create_server(("127.0.0.1", 0), backlog=0) as mute:
        db.sql("ALTER SERVER hub OPTIONS (SET endpoint %s)", f"127.0.0.1:{mute.getsockname()[1]}")
        cancel_when_waiting(db, SCAN)
        # That connection was never accepted and fills the backlog, so the next is not answered.
        cancel_when_waiting(db, SCAN)


def test_cancel_exit_and_failure_in_name_lookup(new_cluster, new_db):
    cluster = new_cluster()
    library = cluster.directory / "resolver.so"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-o", library, "-", "-ldl"],
                   input=SILENT_RESOLVER, text=True, check=True)
    environment = cluster.server_environment
    environment["LD_PRELOAD"] = f"{environment.get('LD_PRELOAD', '')} {library}"
    environment["no_proxy"] = "*"
    cluster.restart()
    db = new_db(cluster)
    prepare(db)
    db.sql("ALTER SERVER hub OPTIONS (SET endpoint 'silent.test')")

    pid = cancel_when_waiting(db, SCAN).pid
    assert db.value("SELECT pg_terminate_backend(%s, 60000)", pid)

    db.sql("ALTER SERVER hub OPTIONS (SET endpoint 'unknown.test')")
    assert db.column("SELECT step FROM datahub.check('t') WHERE NOT ok") == ["name lookup"]


def footprint(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    sizes = {key: int(re.search(rf"{key}:\s*(\d+)", status)[1]) for key in ("Threads", "RssAnon")}
    return sizes | {"descriptors": len(os.listdir(f"/proc/{pid}/fd"))}


def test_scans_that_fail_or_are_cancelled_leak_nothing(db, emulator):
    emulator.load("shop", "t", ("y" * 100 + "\n") * 2000)
    db.sql("""CREATE FOREIGN TABLE bad (v int) SERVER hub OPTIONS (topic 't');
              CREATE FOREIGN TABLE absent (v int) SERVER hub""")
    failing = ["TABLE bad", "TABLE absent",
               "INSERT INTO t SELECT 1 / n FROM generate_series(-9, 0) n",
               "SELECT pg_cancel_backend(pg_backend_pid()) FROM t"]

    def fail(rounds):
        for number in range(rounds):
            db.error(failing[number % len(failing)])
        return footprint(db.pid)

    before = fail(100)
    after = fail(400)
    assert after["Threads"] == before["Threads"]
    assert after["descriptors"] <= before["descriptors"] + 4  # connections that are kept
    if "asan" not in Path(f"/proc/{db.pid}/maps").read_text():  # which holds freed memory back
        assert after["RssAnon"] < before["RssAnon"] + 4096
