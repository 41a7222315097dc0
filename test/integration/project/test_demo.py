import os
import signal
import subprocess
import sys

import psutil
import pytest

from harness.demo import check_demo
from harness.system import CHECKOUT, private_directory, wait_until


def test_the_demo_script_does_what_it_says(installation):
    check_demo(installation)


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize("ending", [None, signal.SIGTERM, signal.SIGKILL],
                         ids=["quit", "terminated", "killed"])
def test_the_demo_shell_leaves_no_server_behind(ending):
    with private_directory() as temporary, subprocess.Popen(
            [sys.executable, "-m", "harness.demo", "--shell"], cwd=CHECKOUT / "test",
            env=os.environ | {"TMPDIR": str(temporary)},
            stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as demo:
        print("SELECT 'orders: ' || count(*) FROM orders;", file=demo.stdin, flush=True)
        assert any("orders: 3" in line for line in demo.stdout)
        servers = psutil.Process(demo.pid).children(recursive=True)
        assert {"postgres", "datahub-emulator"} <= {server.name() for server in servers}
        if ending:
            demo.send_signal(ending)
        demo.communicate()
        wait_until(lambda: not any(map(is_alive, servers)), what="the servers to end")
        if ending != signal.SIGKILL:
            assert list(temporary.iterdir()) == []
