"""Messages from other projects' tests, which are read where they are."""

import json

import pytest

from harness.system import CHECKOUT


@pytest.fixture(scope="session")
def samples():
    """samples(pattern) gives the messages of the matching files, in the order of their names."""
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
