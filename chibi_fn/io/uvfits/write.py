"""Writing one band in the plain form that AIPS, Difmap, CASA and eht-imaging write."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import erfa
import numpy as np
from astropy.io import fits

from chibi_fn.backend import HostArray
from chibi_fn.data.averaging import WIDEST_AVERAGE
from chibi_fn.data.bands import frequency_groups, rows_by_label
from chibi_fn.data.dates import MJD_ZERO, date_of
from chibi_fn.data.observation import SECONDS_PER_DAY, Observation
from chibi_fn.data.segments import integration_times, segment_bounds, segment_index
from chibi_fn.errors import ChibiError
from chibi_fn.io.uvfits.opening import FilePath

_MOST_CELLS_PER_VISIBILITY = 16
_MOST_STATIONS_IN_BASELINE = 255


class _Layout(NamedTuple):
    """Where each visibility goes in the file."""

    frequencies: HostArray
    """Of the IFs."""
    widths: HostArray
    """Hz, of the IFs."""
    if_index: HostArray
    group: HostArray
    first_row: HostArray
    """Of each group."""
    uvw: HostArray
    """Seconds, `[3, group]`."""


def write_uvfits(
    path: FilePath,
    observation: Observation,
    *,
    telescope: str = "VLBI",
    cards: Mapping[str, Any] | None = None,
) -> None:
    """Write a band as RR = LL = I, in single precision. An existing file is never replaced.

    Rows are put in order of time and baseline. Each frequency becomes an IF; where averaging has
    left every row a frequency of its own, neighbours share their mean, and u and v are kept.
    `cards` are further header keywords.
    """
    if not observation.has_stations:
        raise ChibiError(f"{path}: UVFITS needs stations, and this observation has none")
    units = _units(observation.canonical(), _printable(telescope))
    units[0].header.update(cards or {})
    try:
        Path(path).touch(exist_ok=False)
    except FileExistsError as error:
        raise ChibiError(f"{path} exists: remove it or choose another name") from error
    try:
        units.writeto(path)
    except BaseException:
        Path(path).unlink(missing_ok=True)
        raise


def _units(rows: Observation, telescope: str) -> Any:
    layout = _layout(rows)
    day = math.floor(rows.time.min())
    lengths = _group_lengths(rows, layout)
    tables = [
        _antenna_table(rows, layout, day, telescope),
        _frequency_table(layout.frequencies, layout.widths),
        _index_table(rows, layout, day, lengths),
    ]
    primary = fits.GroupsHDU(_groups(rows, layout, lengths))
    primary.header.update(_scale_cards(primary.header["PCOUNT"]))
    primary.header.update(_axis_cards(rows, layout.frequencies[0], layout.widths[0]))
    primary.header.update(_source_cards(rows, day, telescope))
    primary.header.add_history("AIPS WTSCAL = 1.0")
    primary.header.add_history("AIPS SORT ORDER = 'TB'")
    return fits.HDUList([primary, *tables])


def _layout(rows: Observation) -> _Layout:
    exact = _layout_at(rows, rows.frequency)
    cells = len(exact.first_row) * len(exact.frequencies)
    is_overlapping = np.diff(exact.frequencies) < np.min(rows.bandwidth) / 2
    if cells <= _MOST_CELLS_PER_VISIBILITY * len(rows) and not is_overlapping.any():
        return exact
    group = frequency_groups(rows.frequency, WIDEST_AVERAGE)
    return _layout_at(rows, (np.bincount(group, rows.frequency) / np.bincount(group))[group])


def _layout_at(rows: Observation, frequency: HostArray) -> _Layout:
    """Rows share a group when they differ in nothing but their IF."""
    frequencies, if_index = np.unique(frequency, return_inverse=True)
    w = np.zeros(len(rows)) if rows.w is None else rows.w
    uvw = (np.stack([rows.u, rows.v, w]) / frequency).astype(np.float32)
    keys = np.stack([if_index, *uvw[::-1], rows.baseline_index, rows.time])
    order = np.lexsort(keys)
    changes = np.diff(keys[:, order], prepend=-np.inf) != 0
    # A repeated measurement needs a group of its own.
    starts = changes[1:].any(axis=0) | ~changes[0]
    group = np.empty(len(rows), np.intp)
    group[order] = np.cumsum(starts) - 1
    bandwidth = np.broadcast_to(rows.bandwidth, len(rows))
    # An unknown width cannot be written as 0, by which readers would divide.
    widths = np.array([np.median(bandwidth[own]) or 1.0 for own in rows_by_label(if_index)])
    return _Layout(frequencies, widths, if_index, group, order[starts], uvw[:, order[starts]])


def _group_lengths(rows: Observation, layout: _Layout) -> HostArray:
    """Seconds: the longest of each group's IFs."""
    stated = np.zeros(len(layout.first_row))
    np.maximum.at(stated, layout.group, rows.integration)
    time, first, second = (
        each[layout.first_row] for each in (rows.time, rows.station1, rows.station2)
    )
    return stated if stated.all() else integration_times(time, first, second, stated)


def _groups(rows: Observation, layout: _Layout, lengths: HostArray) -> Any:
    data = np.zeros((len(layout.first_row), 1, 1, len(layout.frequencies), 1, 2, 3), np.float32)
    hand = np.column_stack([rows.visibility.real, rows.visibility.imag, 0.5 / rows.sigma**2])
    data[layout.group, 0, 0, layout.if_index, 0] = hand[:, None]
    # Midnights are exact in single precision, which leaves the fraction good to 3 ms.
    day, fraction = np.divmod(rows.time[layout.first_row], 1)
    parameters = [
        *zip(("UU---SIN", "VV---SIN", "WW---SIN"), layout.uvw, strict=True),
        *_antenna_parameters(rows, layout.first_row),
        ("DATE", day + MJD_ZERO),
        ("DATE", fraction),
        ("INTTIM", lengths),
    ]
    names, values = zip(*parameters, strict=True)
    return fits.GroupData(data, bitpix=-32, parnames=list(names), pardata=list(values))


def _antenna_parameters(rows: Observation, picked: HostArray) -> list[tuple[str, HostArray]]:
    first, second = rows.station1[picked] + 1, rows.station2[picked] + 1
    if len(rows.stations) <= _MOST_STATIONS_IN_BASELINE:
        return [("BASELINE", 256 * first + second)]
    return [("ANTENNA1", first), ("ANTENNA2", second), ("SUBARRAY", np.ones(len(first)))]


def _scale_cards(count: int) -> dict[str, float]:
    """FITS lets these be left out, and Difmap then takes every scale as 0."""
    cards = {"BSCALE": 1.0, "BZERO": 0.0}
    for number in range(1, count + 1):
        cards |= {f"PSCAL{number}": 1.0, f"PZERO{number}": 0.0}
    return cards


def _axis_cards(rows: Observation, frequency: float, width: float) -> dict[str, Any]:
    axes = {
        "COMPLEX": (1.0, 1.0),
        "STOKES": (-1.0, -1.0),
        "FREQ": (frequency, width),
        "IF": (1.0, 1.0),
        "RA": (math.degrees(rows.ra) % 360, 1.0),
        "DEC": (math.degrees(rows.dec), 1.0),
    }
    return {
        f"{key}{number}": value
        for number, (name, (reference, step)) in enumerate(axes.items(), 2)
        for key, value in {"CTYPE": name, "CRVAL": reference, "CDELT": step, "CRPIX": 1.0}.items()
    }


def _source_cards(rows: Observation, day: int, telescope: str) -> dict[str, Any]:
    return {
        "EXTEND": True,
        "OBJECT": _printable(rows.source) or "SOURCE",
        "TELESCOP": telescope,
        "INSTRUME": telescope,
        "DATE-OBS": date_of(day).date().isoformat(),
        "BUNIT": "JY",
        "EPOCH": 2000.0,
        "EQUINOX": 2000.0,
        "OBSRA": math.degrees(rows.ra) % 360,
        "OBSDEC": math.degrees(rows.dec),
    }


def _antenna_table(rows: Observation, layout: _Layout, day: int, telescope: str) -> Any:
    names = [_printable(name) for name in rows.stations]
    zeros = np.zeros(len(names))
    columns = {
        "ANNAME": (f"{max(8, *map(len, names))}A", names),
        "STABXYZ": ("3D", np.zeros((len(names), 3)) if rows.positions is None else rows.positions),
        "ORBPARM": ("0D", np.zeros((len(names), 0))),
        "NOSTA": ("1J", np.arange(1, len(names) + 1)),
        "MNTSTA": ("1J", zeros),
        "STAXOF": ("1E", zeros),
        "POLTYA": ("1A", ["R"] * len(names)),
        "POLAA": ("1E", zeros),
        "POLTYB": ("1A", ["L"] * len(names)),
        "POLAB": ("1E", zeros),
    }
    cards = dict.fromkeys(("ARRAYX", "ARRAYY", "ARRAYZ", "POLARX", "POLARY"), 0.0) | {
        **{"UT1UTC": 0.0, "DATUTC": 0.0, "TIMSYS": "UTC", "TIMESYS": "UTC"},
        **{"GSTIA0": math.degrees(erfa.gmst82(MJD_ZERO, day)), "DEGPDY": 360.9856473},
        **{"RDATE": date_of(day).date().isoformat(), "FREQ": layout.frequencies[0]},
        **{"ARRNAM": telescope, "XYZHAND": "RIGHT", "FRAME": "ITRF", "POLTYPE": "APPROX"},
        **{"NUMORB": 0, "NOPCAL": 0, "NO_IF": len(layout.frequencies), "FREQID": 1},
    }
    return _table("AN", columns, cards)


def _frequency_table(frequencies: HostArray, widths: HostArray) -> Any:
    count = len(frequencies)
    ones = np.ones((1, count))
    columns = {
        "FRQSEL": ("1J", [1]),
        "IF FREQ": (f"{count}D", ones * (frequencies - frequencies[0])),
        "CH WIDTH": (f"{count}E", ones * widths),
        "TOTAL BANDWIDTH": (f"{count}E", ones * widths),
        "SIDEBAND": (f"{count}J", ones),
    }
    return _table("FQ", columns, {"NO_IF": count})


def _index_table(rows: Observation, layout: _Layout, day: int, lengths: HostArray) -> Any:
    """Scans that lie close together could not be told apart by their times alone."""
    scan = segment_index(rows)[layout.first_row]
    middle, half = rows.time[layout.first_row] - day, lengths / SECONDS_PER_DAY / 2
    start, end = segment_bounds(middle - half, scan)[0], segment_bounds(middle + half, scan)[1]
    counts = np.bincount(scan)
    ones = np.ones(len(counts))
    columns = {
        "TIME": ("1E", (start + end) / 2),
        "TIME INTERVAL": ("1E", end - start),
        "SOURCE ID": ("1J", ones),
        "SUBARRAY": ("1J", ones),
        "FREQ ID": ("1J", ones),
        "START VIS": ("1J", np.cumsum(counts) - counts + 1),
        "END VIS": ("1J", np.cumsum(counts)),
    }
    return _table("NX", columns, {})


def _table(kind: str, columns: dict[str, Any], cards: dict[str, Any]) -> Any:
    fields = [fits.Column(name, form, array=values) for name, (form, values) in columns.items()]
    table = fits.BinTableHDU.from_columns(fields, name=f"AIPS {kind}", ver=1)
    table.header.update(cards)
    return table


def _printable(text: str) -> str:
    return re.sub("[^ -~]", "?", text)
