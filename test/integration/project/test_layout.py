"""The layout linter finds each kind of fault that it looks for."""

import subprocess
from pathlib import Path

import pytest

LINTER = Path(__file__).parents[3] / "scripts" / "check_layout.py"
HEADERS = "include/datahub_fdw/"


def lint(root, files):
    """`files` maps a path to the headers that it includes."""
    for name, headers in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("".join(f'#include "{header}"\n' for header in headers))
    result = subprocess.run([LINTER, root], capture_output=True, text=True)
    assert result.returncode == (1 if result.stderr else 0)
    return result.stderr


def test_dependencies_that_point_one_way_pass(tmp_path):
    assert lint(tmp_path, {
        "src/client/client.cpp": ["datahub_fdw/client/client.hpp", "datahub_fdw/client/io/a.hpp"],
        HEADERS + "client/client.hpp": [],
        HEADERS + "client/io/a.hpp": ["datahub_fdw/client/error.hpp"],
        HEADERS + "client/error.hpp": [],
        HEADERS + "pg/postgres.hpp": ["postgres.h", "datahub_fdw/client/client.hpp"],
        **{f"emulator/api/file{i}.cpp": [] for i in range(20)}}) == ""


def test_a_circle_of_modules_fails_though_the_headers_have_none(tmp_path):
    faults = lint(tmp_path, {
        "src/fdw/a.cpp": ["datahub_fdw/fdw/b.hpp"],
        HEADERS + "fdw/a.hpp": [],
        HEADERS + "fdw/b.hpp": ["datahub_fdw/fdw/a.hpp"]})
    assert faults.count("circle") == 1
    assert "src/fdw/a.cpp includes include/datahub_fdw/fdw/b.hpp" in faults


def test_a_circle_of_folders_fails_though_the_modules_have_none(tmp_path):
    faults = lint(tmp_path, {
        "emulator/api/a.cpp": ["store/b.hpp"], "emulator/store/b.hpp": [],
        "emulator/store/c.cpp": ["api/d.hpp"], "emulator/api/d.hpp": []})
    assert "emulator/api -> emulator/store" in faults
    assert "emulator/store -> emulator/api" in faults


@pytest.mark.parametrize("folder", ["client/io", "stream"])
def test_portable_code_must_not_reach_postgres(tmp_path, folder):
    faults = lint(tmp_path, {
        f"src/{folder}/a.cpp": ["datahub_fdw/pg/error.hpp"],
        HEADERS + "pg/error.hpp": ["datahub_fdw/pg/postgres.hpp"],
        HEADERS + "pg/postgres.hpp": ["postgres.h"]})
    assert faults.startswith(f"reaches PostgreSQL: src/{folder}/a.cpp -> ")
