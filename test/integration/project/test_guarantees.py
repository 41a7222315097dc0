"""The page of guarantees cites tests that exist."""

import re

from harness.system import CHECKOUT


def test_every_cited_test_exists():
    known = set()
    for path in (CHECKOUT / "test").rglob("test_*.py"):
        known |= {path.name, *re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE)}
    for path in (CHECKOUT / "test/unit").glob("*.cpp"):
        known |= set(map(".".join, re.findall(r"^TEST\((\w+), (\w+)", path.read_text(), re.M)))
    page = (CHECKOUT / "docs/guarantees.md").read_text()
    cited = set(re.findall(r"`(test_[\w.]+|[A-Z]\w+\.\w+)`", page))
    assert cited and cited - known == set()
