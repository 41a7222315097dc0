"""Runs each page's ```sql blocks in order, except those after a line `<!-- not run -->`."""

import re
from pathlib import Path

import pytest

from harness.system import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("README*.md"), *CHECKOUT.glob("docs/**/*.md")])
SETUP = Path(__file__).with_name("docs_setup.sql")
BLOCK = re.compile(r"(<!-- not run -->\s*)?^ *```sql\n(.*?)^ *```", re.MULTILINE | re.DOTALL)


def examples(page):
    """The page with all but its examples blanked, so that psql reports the page's line numbers."""
    text = page.read_text()
    script = ""
    for block in BLOCK.finditer(text):
        if not block[1]:
            script += "\n" * (text.count("\n", 0, block.start(2)) - script.count("\n")) + block[2]
    return script


def aim_at(emulator, script):
    for option in ("endpoint", "access_id", "access_key"):
        script = re.sub(rf"\b{option}\s+'[^']*'", f"{option} '{getattr(emulator, option)}'",
                        script, flags=re.IGNORECASE)
    assert "aliyuncs" not in script, "an example that names the real service must not be run"
    return script


@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_examples_run(page, cluster, db, emulator, tmp_path):
    def psql(path):
        cluster.run("psql", "-X", "--set=ON_ERROR_STOP=1", "--file", path, database=db.database)

    script = aim_at(emulator, examples(page))
    psql(SETUP)
    if "CREATE EXTENSION datahub_fdw" in script:
        db.sql("DROP SCHEMA src, canal CASCADE; DROP EXTENSION datahub_fdw CASCADE")
    (tmp_path / page.name).write_text(script)
    psql(tmp_path / page.name)


def test_links_between_pages_lead_somewhere():
    broken = [(page.name, target) for page in PAGES
              for target in re.findall(r"\]\((?!\w+:)([^)#\s]+)[^)]*\)", page.read_text())
              if not (page.parent / target).exists()]
    assert broken == []
