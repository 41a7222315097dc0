"""Runs `make installcheck` against a throwaway cluster; arguments are passed on to make."""

import subprocess
import sys

from .cluster import running_cluster
from .installation import private_installation
from .system import CHECKOUT, unwind_on_signals


def main() -> int:
    unwind_on_signals()
    with private_installation() as installation, running_cluster(installation) as cluster:
        status = subprocess.call(
            ["make", "-s", "installcheck", f"PG_CONFIG={installation.pg_config}", *sys.argv[1:]],
            cwd=CHECKOUT, env=cluster.environment())
        if cluster.take_crashes():
            print(cluster.log()[-20000:])
            return 1
    return status


if __name__ == "__main__":
    sys.exit(main())
