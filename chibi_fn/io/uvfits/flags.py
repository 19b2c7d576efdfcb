"""The flag table (AIPS FG), whose entries AIPS applies on top of the weights."""

from typing import Any

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.dates import mjd_of
from chibi_fn.errors import ChibiError
from chibi_fn.io.uvfits.groups import Groups
from chibi_fn.io.uvfits.hands import LL, YY, Hands
from chibi_fn.io.uvfits.opening import card
from chibi_fn.io.uvfits.tables import column, tables_named

_COLUMNS = ("SOURCE", "SUBARRAY", "FREQ ID", "ANTS", "TIME RANGE", "IFS", "CHANS", "PFLAGS")
# The table keeps days in single precision.
_TIME_SLACK = 3e-7


def flagged_hands(units: Any, groups: Groups) -> Hands | None:
    """`groups.hands` after the newest flag table, or None if there is no such table."""
    if not (tables := tables_named(units, "FG")):
        return None
    table = tables[max(tables)]
    days = groups.time - _reference_day(units, groups)
    order = np.argsort(days, kind="stable")
    days = days[order]
    weights = {code: weight.copy() for code, (_, weight) in groups.hands.items()}
    entries = zip(*(column(table, name).tolist() for name in _COLUMNS), strict=True)
    for source, subarray, setup, antennas, (start, end), ifs, channels, hands in entries:
        span = [start - _TIME_SLACK, end + _TIME_SLACK] if start or end else [-np.inf, np.inf]
        rows = order[slice(*np.searchsorted(days, span))]
        rows = rows[_matches(groups, rows, source, subarray, setup, antennas)]
        for code, weight in weights.items():
            # The bits are RR, LL, RL, LR or XX, YY, XY, YX, and Stokes I takes the first.
            if hands[code in (LL, YY)]:
                weight[rows, _span(*ifs), _span(*channels)] = 0.0
    return {code: (groups.hands[code][0], weight) for code, weight in weights.items()}


def _matches(
    groups: Groups, rows: HostArray, source: int, subarray: int, setup: int, antennas: list[int]
) -> HostArray:
    """Zero or less stands for all."""
    matches = np.ones(len(rows), bool)
    source *= groups.has_source_numbers
    for wanted, held in (source, groups.source), (subarray, groups.subarray), (setup, groups.setup):
        if wanted > 0:
            matches &= held[rows] == wanted
    for antenna in antennas:
        if antenna > 0:
            matches &= (groups.antenna1[rows] == antenna) | (groups.antenna2[rows] == antenna)
    return matches


def _span(first: int, last: int) -> slice:
    return slice(max(first, 1) - 1, last if last > 0 else None)


def _reference_day(units: Any, groups: Groups) -> int:
    """The MJD from which the table counts its days."""
    stated = [card(each.header, "RDATE") for each in tables_named(units, "AN").values()]
    for text in (card(groups.header, "DATE-OBS"), *stated):
        if (day := _mjd(str(text))) is not None and -1 < np.nanmedian(groups.time) - day < 100:
            return day
    raise ChibiError(
        "the flag table (AIPS FG) counts days from DATE-OBS, which the data contradict"
    )


def _mjd(text: str) -> int | None:
    """From YYYY-MM-DD, or the last century's DD/MM/YY."""
    if text[2:3] == "/":
        text = f"19{text[6:8]}-{text[3:5]}-{text[:2]}"
    try:
        return round(mjd_of(text[:10], "DATE-OBS"))
    except ChibiError:
        return None
