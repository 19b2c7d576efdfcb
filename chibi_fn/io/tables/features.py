"""The table of features: its CSV form, and the parts that let an interrupted job continue."""

import csv
import io
import json
import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.io.places import Place

# What a spreadsheet would run as a formula, or turn into a number, a date or a truth value.
_NOT_TEXT = re.compile(r"\s*[=+\-@]|[\t\r\n]|[\d\s.,:/%$()eE+-]+$|(?i:true|false)$")


class Rows(NamedTuple):
    status: list[str]
    values: HostArray
    """`[rows, columns]`."""


def table_csv(columns: dict[str, Any]) -> bytes:
    """UTF-8, with every digit of the numbers. An apostrophe keeps text from changing."""
    data = io.BytesIO()
    text = io.TextIOWrapper(data, encoding="utf-8", errors="backslashreplace", newline="")
    csv.writer(text, lineterminator="\n").writerow(map(_cell, columns))
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerows(map(_cell, row) for row in zip(*columns.values(), strict=True))
    text.flush()
    return data.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return f"'{value}" if _NOT_TEXT.match(value) else value
    return value.item()


@dataclass(frozen=True)
class PartialTable:
    """A table on its way to `final`: a folder beside it holds one file per finished chunk.

    A part is named after all that decides its rows, so any number of jobs can share the folder.
    One that was cut short does not parse, and is computed again.
    """

    final: Place

    @property
    def folder(self) -> Place:
        return self.final + ".chibi-partial"

    def begin(self) -> None:
        """Fail now, not after the work, if the table cannot be written."""
        # With both there, a job was killed while tidying up. `finish` accepts the same table.
        if self.final.exists() and not self.folder.exists():
            raise self.final.taken()
        self.folder.make_folder()

    def load(self, key: str) -> Rows | None:
        try:
            status, values = json.loads(self._part(key).read())
        except (FileNotFoundError, ValueError):
            return None
        return Rows(status, np.array(values, dtype=float))

    def save(self, key: str, rows: Rows) -> None:
        self.folder.make_folder()  # A job that has finished meanwhile took it away.
        self._part(key).write(json.dumps([rows.status, rows.values.tolist()]).encode())

    def finish(self, columns: dict[str, Any]) -> None:
        self.final.publish(table_csv(columns), scratch=self.folder)
        self.folder.remove_folder()

    def _part(self, key: str) -> Place:
        return self.folder + f"/{key}.json"
