"""Runs each page's ```sql blocks in order, and compares the translations with the English pages.

A block after the line `<!-- not run -->` is left out. One after `<!-- wait -->` runs when the
started syncs have caught up. An ```output block has what psql prints for the block before it,
without command tags. It may be an error, and `…` in it stands for any text within a line.
"""

import re
import subprocess
import textwrap
from pathlib import Path

import pytest

import manual
from harness.system import CHECKOUT

SETUP = Path(__file__).with_name("docs_setup.sql")
CONNECTION = ("endpoint", "access_id", "access_key")
SEPARATOR = "-- next block --"
WAIT = """DO $$ BEGIN
    FOR attempt IN 1..1200 LOOP
        EXIT WHEN NOT EXISTS (
            SELECT FROM datahub.sync_status WHERE started
            AND datahub.get_positions(source, target) <> datahub.latest_positions(source));
        PERFORM pg_sleep(0.05);
    END LOOP;
END $$;""".replace("\n", " ")


def examples(page):
    """Each block that is run, with the output that the page shows for it, or None."""
    blocks = list(manual.BLOCK.finditer(manual.read(page)))
    for block, following in zip(blocks, [*blocks[1:], None]):
        if block["kind"] == "sql" and block["mark"] != "not run":
            shown = following and following["kind"] == "output"
            yield block, textwrap.dedent(following["text"]) if shown else None


def script_of(page):
    """The page with all but its examples blanked, so that psql reports the page's line numbers."""
    script = ""
    for block, output in examples(page):
        line = block.string.count("\n", 0, block.start("text"))
        script += "\n" * (line - 1 - script.count("\n"))
        script += WAIT if block["mark"] == "wait" else ""
        script += f"\\set ON_ERROR_STOP {'ERROR:' not in (output or '')} \\echo {SEPARATOR}\n"
        script += block["text"]
    return script


def aim_at(emulator, script):
    for option in CONNECTION:
        script = re.sub(rf"\b{option}\s+'[^']*'", f"{option} '{getattr(emulator, option)}'",
                        script, flags=re.IGNORECASE)
    assert "aliyuncs" not in script, "an example that names the real service must not be run"
    return script


def tidy(output):
    """Without psql's file names and the spaces at the ends of lines."""
    return re.sub(r"^psql:\S+:\d+: | +$", "", output, flags=re.MULTILINE).strip("\n")


def matches(shown, printed):
    return re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed)


@pytest.mark.parametrize("page", [
    pytest.param(page, id=manual.name_of(page), marks=[pytest.mark.slow] * (page in manual.CHINESE))
    for page in manual.ENGLISH + manual.CHINESE if any(examples(page))])
def test_examples_run(page, cluster, db, emulator, tmp_path):
    def psql(path):
        done = subprocess.run(
            [cluster.installation.bindir / "psql", "-X", "--quiet", "--set=ON_ERROR_STOP=1",
             *(f"--set={option}={getattr(emulator, option)}" for option in CONNECTION),
             "--file", path],
            env=cluster.environment(db.database), encoding="utf-8",
            stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        assert done.returncode == 0, done.stdout
        return done.stdout

    script = aim_at(emulator, script_of(page))
    psql(SETUP)
    if "CREATE EXTENSION datahub_fdw" in script:
        db.sql("DROP SCHEMA src CASCADE; DROP EXTENSION datahub_fdw CASCADE")
    (tmp_path / page.name).write_text(script, encoding="utf-8")
    outputs = psql(tmp_path / page.name).split(SEPARATOR)[1:]

    for (block, shown), printed in zip(examples(page), outputs, strict=True):
        assert shown is None or matches(tidy(shown), tidy(printed)), (
            f"{block['text']}\nprints\n\n{tidy(printed)}\n\nbut the page shows\n\n{shown}")


def test_links_lead_to_a_page_and_a_heading():
    broken = []
    for page in manual.ENGLISH + manual.CHINESE:
        for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)]*)\)", manual.prose(page)):
            target = page.parent / path if path else page
            if not target.exists() or anchor and anchor not in manual.anchors(target):
                broken.append(f"{manual.name_of(page)}: {path}#{anchor}")
    assert broken == []


@pytest.mark.parametrize("page", manual.TRANSLATED, ids=manual.name_of)
def test_a_translation_has_the_same_examples_and_headings(page):
    def outline(page):
        blocks = [(block["mark"], block["kind"], re.sub(r"(?m)(^| )-- .*", "", block["text"]))
                  for block in manual.BLOCK.finditer(manual.read(page))]
        return blocks, [level for level, _ in manual.headings(page)]

    assert outline(manual.translation(page)) == outline(page)


def test_each_chinese_page_says_that_it_is_machine_translated():
    assert [page.name for page in manual.CHINESE if "机器翻译" not in manual.read(page)] == []


def string_literals(path):
    """The text of a source file's strings, one a line, with adjacent ones joined."""
    if path.suffix == ".sql":
        return re.sub(r"'\s*\n\s*'", "", manual.read(path))
    literal = r'"(?:[^"\\\n]|\\.)*"'
    runs = re.findall(rf'R"\(.*?\)"|{literal}(?:\s*{literal})*', manual.read(path))
    return "\n".join(re.sub(r'(?<!\\)"\s+"', "", run).replace('\\"', '"') for run in runs)


@pytest.mark.parametrize("language", ["en", "zh"])
def test_troubleshooting_quotes_messages_that_exist(language):
    """A `…` stands for a name or a number. The parts around it must come from one file."""
    of_postgres = {"violates foreign key constraint", "canceling statement due to lock timeout",
                   "deadlock detected", "row-level security"}
    sources = [string_literals(path)
               for path in [*CHECKOUT.glob("src/**/*.cpp"), *CHECKOUT.glob("extension/*/*.sql")]]
    page = "".join(manual.sections("troubleshooting.md", language).values())
    quoted = {text for entry in manual.entries(page) for text in manual.names(entry)}

    assert of_postgres < quoted
    assert [text for text in sorted(quoted - of_postgres) if not any(
        all(part.strip() in source for part in text.split("…")) for source in sources)] == []
