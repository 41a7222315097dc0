"""The pages of the manual, and what the tests read from them."""

import re

from harness.system import CHECKOUT

DOCS = CHECKOUT / "docs"
ENGLISH = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(DOCS.glob("*.md"))]
CHINESE = [CHECKOUT / "README.zh-CN.md", *sorted(DOCS.glob("zh/*.md"))]

# Pages for developers have no translation. Measured figures stand only in the English page.
NOT_TRANSLATED = {"CHANGELOG.md", "architecture.md", "development.md", "emulator.md",
                  "protocol.md", "performance.md"}
TRANSLATED = [page for page in ENGLISH if page.name not in NOT_TRANSLATED]

BLOCK = re.compile(r"^(?:<!-- (?P<mark>[^\n]*) -->\s*)?^ *```(?P<kind>\w*)\n(?P<text>.*?)^ *```\n",
                   re.MULTILINE | re.DOTALL)
HEADING = re.compile(r"^(#+) (.*)\n", re.MULTILINE)


def name_of(page):
    return str(page.relative_to(CHECKOUT))


def read(page):
    return page.read_text(encoding="utf-8")


def translation(page):
    return CHECKOUT / "README.zh-CN.md" if page.name == "README.md" else DOCS / "zh" / page.name


def prose(page):
    return BLOCK.sub("", read(page))


def headings(page):
    """The level and the title of each."""
    return HEADING.findall(prose(page))


def anchors(page):
    """The names that GitHub gives to the headings."""
    return [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for _, title in headings(page)]


def sections(name, language):
    """The text under each heading of a page, by the heading's English title."""
    english = DOCS / name
    page = english if language == "en" else translation(english)
    texts = HEADING.split(prose(page))[3::3]
    return dict(zip([title for _, title in headings(english)], texts, strict=True))


def entries(text):
    """The table rows and list items that begin with code, each on one line."""
    found = re.findall(r"^(?:\| |- )(`.*(?:\n  .*)*)", text, re.MULTILINE)
    return [" ".join(entry.split()) for entry in found]


def names(entry):
    """The pieces of code that an entry begins with."""
    return re.findall(r"`([^`]+)`", re.match(r"(`[^`]+`(, ?|、 ?)?)+", entry)[0])
