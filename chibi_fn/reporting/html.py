"""The report as HTML. Every text is escaped, and every picture is inside the page."""

from base64 import b64encode
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2


class Picture(NamedTuple):
    description: str
    png: bytes

    @property
    def address(self) -> str:
        return "data:image/png;base64," + b64encode(self.png).decode()


class Section(NamedTuple):
    title: str
    text: str
    pictures: Sequence[Picture]
    table: Sequence[Sequence[str]]
    """Its first row is the headings."""


def page_html(sections: Sequence[Section], **facts: Any) -> str:
    """`facts` are the other names in page.html."""
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    template = files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(sections=sections, **facts)
