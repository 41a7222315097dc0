"""Fixtures for the tests of JSON messages."""

import itertools
import json

import pytest

from harness.system import CHECKOUT


@pytest.fixture(scope="session")
def samples():
    """samples(pattern) gives the messages in the matching files of other projects' test data."""
    folder = CHECKOUT.parent / "shared/changes"
    if not folder.is_dir():
        pytest.skip(f"{folder} is absent")

    def read(pattern):
        paths = sorted(folder.glob(pattern))
        assert paths, f"no file matches {pattern}"
        if paths[0].suffix == ".json":
            return [json.dumps(each) for each in json.loads(paths[0].read_text()).values()]
        return [line for path in paths for line in path.read_text().split("\n")
                if line.strip().startswith("{")]
    return read


@pytest.fixture
def replay(db, emulator):
    """replay(mode, records, columns, key=value, ...) syncs a new topic into a new table.

    It returns the table's name. With `run=False` it returns the CALL instead of running it.
    """
    numbers = itertools.count()

    def replay(mode, records, columns, *, fields=None, run=True, **properties):
        name = f"t{next(numbers)}"
        emulator.create_topic("shop", f"{name}_topic", fields)
        emulator.publish("shop", f"{name}_topic", records)
        db.sql(f"""IMPORT FOREIGN SCHEMA shop LIMIT TO ({name}_topic) FROM SERVER hub INTO public;
                   CREATE TABLE {name} ({columns})""")
        defaults = {"timezone": "UTC"} if mode in ("oms", "flat") else {"timezone": "UTC",
                                                                        "tables": "*"}
        for key, value in {"sync_mode": mode, **defaults, **properties}.items():
            db.sql("CALL set_table_property(%s, %s, %s)", name, f"datahub_{key}", value)
        call = f"CALL datahub.sync('{name}_topic', '{name}')"
        if not run:
            return call
        db.sql(call)
        return name
    return replay
