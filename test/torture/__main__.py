"""The command behind `make torture`."""

import argparse
import random
import time

from harness.installation import private_installation
from harness.system import unwind_on_signals

from .run import torture


def main() -> None:
    parser = argparse.ArgumentParser(prog="torture")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    arguments = parser.parse_args()
    print(f"Seed {arguments.seed}", flush=True)
    unwind_on_signals()
    with private_installation() as installation:
        began = time.monotonic()
        torture(installation, arguments.faults, arguments.seed)
        print(f"Passed in {time.monotonic() - began:.0f} s")


main()
