"""Small tables of numbers, as spreadsheets save them in any country."""

import csv
import io
import math
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from chibi_fn.errors import ChibiError

MAX_BYTES = 2**20
_SEPARATORS = ",;\t|"
_BLANKS = {"", "-", "–", "—", "na", "n/a", "#n/a", "nan", "none", "null"}
_NUMBER = r"[-+]?(?:(?:\d+|[1-9]\d?\d?(?:[{group} ']\d\d\d)+)(?:[{mark}]\d*)?|[{mark}]\d+)"
_PATTERNS = {
    mark: re.compile(_NUMBER.format(mark=mark, group=group) + r"(?:[eE][-+]?\d\d?)?")
    for mark, group in (".,", ",.")
}
_TYPOGRAPHY = str.maketrans({"−": "-", "’": "'", "\xa0": " ", "\u202f": " ", "\u2009": " "})


class Cell(NamedTuple):
    line: int
    column: str
    text: str

    @property
    def is_blank(self) -> bool:
        return self.text.lower() in _BLANKS

    def __str__(self) -> str:
        return f"line {self.line}, column {self.column}: {self.text!r}"


class Sheet(NamedTuple):
    headings: list[str]
    rows: list[list[Cell]]
    separator: str


def read_sheet(path: Path, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    """The rows under the first line that `is_header`, without empty rows and `#` comments."""
    if path.stat().st_size > MAX_BYTES:
        raise ChibiError(f"the file is over the limit of {MAX_BYTES:,} bytes")
    try:
        text = path.read_text(encoding="utf-8-sig").translate(_TYPOGRAPHY)
        for separator in _SEPARATORS:
            if sheet := _split(text, separator, is_header):
                return sheet
    except (UnicodeDecodeError, csv.Error) as error:
        raise ChibiError("not a UTF-8 text table: save it as CSV UTF-8") from error
    return None


def _split(text: str, separator: str, is_header: Callable[[list[str]], bool]) -> Sheet | None:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    lines = ([cell.strip() for cell in line] for line in reader)
    if (headings := next(filter(is_header, lines), None)) is None:
        return None
    while not headings[-1]:
        headings.pop()
    rows = []
    for cells in lines:
        if any(cells) and not cells[0].startswith("#") and cells[: len(headings)] != headings:
            if any(cells[len(headings) :]):
                raise ChibiError(f"line {reader.line_num} has more cells than the header")
            padded = [*cells, *[""] * len(headings)]
            rows.append(
                [Cell(reader.line_num, *each) for each in zip(headings, padded, strict=False)]
            )
    return Sheet(headings, rows, separator)


def parse_numbers(limits: Mapping[Cell, tuple[float, float]], separator: str) -> dict[Cell, float]:
    """The value of each cell that is not blank, which must lie within its limits.

    The cells together decide the decimal mark. Where both marks fit, only a table separated by
    commas can be taken to use points.
    """
    cells = [cell for cell in limits if not cell.is_blank]
    point, comma = ({cell: _number(cell.text, mark) for cell in cells} for mark in ".,")
    point_faults, comma_faults = _faults(point, limits), _faults(comma, limits)
    if point_faults and (comma_faults or not any("," in cell.text for cell in cells)):
        raise ChibiError(min(point_faults, comma_faults or point_faults, key=len)[0])
    if point_faults or comma_faults or separator == ",":
        return comma if point_faults else point
    for cell in cells:
        if point[cell] != comma[cell]:
            raise ChibiError(
                f"{cell} could be {point[cell]:g} or {comma[cell]:g}: "
                "save it without thousands separators, and not with three decimals"
            )
    return point


def _faults(values: dict[Cell, float], limits: Mapping[Cell, tuple[float, float]]) -> list[str]:
    return [
        f"{cell} is not a number written like the others"
        if math.isnan(value)
        else f"{cell} must lie between {limits[cell][0]:g} and {limits[cell][1]:g}"
        for cell, value in values.items()
        if not limits[cell][0] <= value <= limits[cell][1]
    ]


def _number(text: str, mark: str) -> float:
    if not _PATTERNS[mark].fullmatch(text):
        return math.nan
    return float(re.sub(rf"[^-+\deE{mark}]", "", text).replace(mark, "."))
