"""The pages of the manual, and the blocks of code in them."""

import re
from pathlib import Path
from typing import NamedTuple

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(
    r"^(?:<!-- not run: (?P<excuse>.+) -->\n+)?```(?P<language>\w*)\n(?P<code>(?s:.*?))^```$",
    re.MULTILINE,
)
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


class Block(NamedTuple):
    language: str
    code: str
    excuse: str | None
    """Why it is not run."""
    line: int


def text_of(page):
    return page.read_text(encoding="utf-8")


def blocks_of(page):
    text = text_of(page)
    return [
        Block(**found.groupdict(), line=text.count("\n", 0, found.start("code")) + 1)
        for found in FENCE.finditer(text)
    ]


def prose_of(page):
    return FENCE.sub("", text_of(page))


def commands_of(block):
    return block.code.replace("\\\n", " ").splitlines() if block.language == "sh" else []
