"""The page of guarantees cites tests that exist."""

import re

from harness.system import CHECKOUT


def test_every_cited_test_exists():
    known = set()
    for path in (CHECKOUT / "test/integration").rglob("test_*.py"):
        known |= {path.name, *re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE)}
    cited = set(re.findall(r"`(test_[\w.]+)`", (CHECKOUT / "docs/guarantees.md").read_text()))
    assert cited and cited - known == set()
