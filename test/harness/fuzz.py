"""Usage: python3 -m harness.fuzz MODULE [libFuzzer's options] CORPUS_FOLDER_OR_INPUT

Runs a fuzzer inside a single-user backend. As root that is another user's process, so it works on
copies, and what it finds is copied back."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from .installation import private_postgres
from .system import as_server_user, clean_environment, hand_over, run, unwind_on_signals


def sanitizer_libraries(folder: Path) -> str:
    """The server was built without the sanitizer, so it is preloaded. An empty library starts it
    early: started by the first malloc, it would deadlock inside p11-kit's call of newlocale."""
    runtime = run("clang++", f"-print-file-name=libclang_rt.asan-{os.uname().machine}.so").strip()
    starter = folder / "starter.so"
    run("clang++", "-xc++", os.devnull, "-fPIC", "-fsanitize=address", "-shared", "-shared-libsan",
        "-Wl,-z,initfirst", "-o", starter)
    return f"{runtime} {starter}"


def main() -> int:
    module, *options, inputs = sys.argv[1:]
    unwind_on_signals()
    with private_postgres() as postgres:
        data, copy = postgres.template, postgres.root / "inputs"
        run("cp", "-r", Path(inputs).absolute(), copy)
        words = ["fuzzer", *options, f"-artifact_prefix={data}/found-", str(hand_over(copy))]
        command_line = "\\n".join(words)
        script = (f"CREATE FUNCTION fuzz(text) RETURNS int LANGUAGE c"
                  f" AS '{shutil.copy(module, postgres.root)}', 'datahub_fuzz'\n"
                  f"SELECT fuzz(E'{command_line}')\n")
        backend = subprocess.run(
            as_server_user("env", f"LD_PRELOAD={sanitizer_libraries(postgres.root)}",
                           "ASAN_OPTIONS=detect_leaks=0:quarantine_size_mb=32",
                           postgres.bindir / "postgres", "--single", "-D", data,
                           "-c", "exit_on_error=on", "-c", "log_min_messages=error", "postgres"),
            input=script, text=True, stdout=subprocess.DEVNULL, cwd="/", env=clean_environment())
        if copy.is_dir():
            shutil.copytree(copy, inputs, dirs_exist_ok=True)
        for found in data.glob("found-*"):
            kept = shutil.copy(found, f"{Path(module).with_suffix('')}-{found.name}")
            print(f"The input is in {kept}", file=sys.stderr)
    return backend.returncode


if __name__ == "__main__":
    sys.exit(main())
