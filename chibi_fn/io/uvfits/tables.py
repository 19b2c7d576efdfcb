"""The tables that give a file's sources, frequencies and scans."""

import math
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.io.uvfits.equinox import equinox_year
from chibi_fn.io.uvfits.groups import Groups
from chibi_fn.io.uvfits.opening import card


class Source(NamedTuple):
    name: str
    ra: float
    dec: float
    equinox: float
    frequency_offsets: Any = 0.0
    """Hz, per IF."""


def tables_named(units: Any, kind: str) -> dict[int, Any]:
    """The tables such as `AIPS AN` that have rows, by version. The first of a version stands."""
    found: dict[int, Any] = {}
    for unit in list(units)[1:]:
        if str(card(unit.header, "EXTNAME")).upper() == f"AIPS {kind}" and unit.size:
            found.setdefault(card(unit.header, "EXTVER", 1), unit)
    return found


def column(table: Any, name: str, default: Any = None) -> Any:
    """A column, or `default` for each row where it is absent."""
    if name in (each.upper() for each in table.columns.names):
        return np.asarray(table.data[name])
    if default is None:
        raise ChibiError(f"the table {table.name} has no column {name}")
    return np.full(len(table.data), default)


def text_of(value: Any) -> str:
    """Up to the first NUL, after which C programs leave junk."""
    text = value.decode("ascii", "replace") if isinstance(value, bytes) else str(value)
    return text.split("\0")[0].strip()


def distinct_names(names: list[str], numbers: list[int]) -> tuple[str, ...]:
    uses = Counter(names)
    return tuple(
        name if uses[name] == 1 else f"{name}#{number}"
        for name, number in zip(names, numbers, strict=True)
    )


def read_sources(units: Any, groups: Groups) -> dict[int, Source]:
    """Each source that the rows refer to, by number, under a name that no other has."""
    own = _header_source(groups)
    # A file split from a larger one can keep the table, whose offsets it has already applied.
    listed = _listed_sources(units, own.equinox) if groups.has_source_numbers else {}
    numbers = np.unique(groups.source).tolist()
    found = [listed.get(number, own) for number in numbers]
    names = distinct_names([source.name for source in found], numbers)
    return {
        number: source._replace(name=name)
        for number, source, name in zip(numbers, found, names, strict=True)
    }


def _header_source(groups: Groups) -> Source:
    ra, dec = (
        (groups.axes[name].reference if name in groups.axes else 0.0)
        or float(card(groups.header, f"OBS{name}", 0.0))
        for name in ("RA", "DEC")
    )
    equinox = equinox_year(card(groups.header, "EQUINOX"), card(groups.header, "EPOCH"))
    name = text_of(card(groups.header, "OBJECT", ""))
    return Source(name, math.radians(ra), math.radians(dec), equinox)


def _listed_sources(units: Any, equinox: float) -> dict[int, Source]:
    if not (tables := tables_named(units, "SU")):
        return {}
    table = tables[max(tables)]
    rows = zip(
        map(text_of, column(table, "SOURCE").tolist()),
        np.radians(column(table, "RAEPO", 0.0).ravel()).tolist(),
        np.radians(column(table, "DECEPO", 0.0).ravel()).tolist(),
        [equinox_year(each, equinox) for each in column(table, "EPOCH", 0.0).ravel().tolist()],
        np.nan_to_num(column(table, "FREQOFF", 0.0)),
        strict=True,
    )
    numbers = column(table, "ID. NO.").ravel().tolist()
    return {number: Source(*row) for number, row in zip(numbers, rows, strict=True)}


def read_frequencies(
    units: Any, groups: Groups, setup: int, source: Source
) -> tuple[HostArray, HostArray]:
    """The frequency of each [IF, channel], and the width of each IF's channels."""
    axis = groups.axes["FREQ"]
    offsets, steps = _setup(units, groups, setup)
    if np.size(source.frequency_offsets) in (1, len(offsets)):
        offsets = offsets + source.frequency_offsets
    frequency = axis.reference + offsets[:, None] + steps[:, None] * axis.offsets
    return frequency, np.abs(steps)


def _setup(units: Any, groups: Groups, setup: int) -> tuple[HostArray, HostArray]:
    """Each IF's offset from the reference frequency, and its signed step between channels."""
    count = groups.axes["IF"].length if "IF" in groups.axes else 1
    step = groups.axes["FREQ"].step
    if not (tables := tables_named(units, "FQ")):
        if count > 1:
            raise ChibiError(f"{count} IFs but no frequency table (AIPS FQ): it may be truncated")
        return np.zeros(1), np.full(1, step)
    table = tables[max(tables)]
    numbers = column(table, "FRQSEL", 1).ravel().tolist()
    if setup not in numbers and (len(numbers) > 1 or np.ptp(groups.setup) > 0):
        raise ChibiError(f"rows use frequency set-up {setup}, which the AIPS FQ table lacks")
    row = numbers.index(setup) if setup in numbers else 0
    offsets, widths, sidebands = (
        np.ravel(column(table, name, default)[row]).astype(float)[:count]
        for name, default in (("IF FREQ", None), ("CH WIDTH", step), ("SIDEBAND", 1))
    )
    if len(offsets) < count:
        raise ChibiError(f"the data have {count} IFs but the AIPS FQ table has {len(offsets)}")
    widths = np.broadcast_to(np.where(widths == 0, step, widths), count)
    return offsets, _signed_steps(widths, sidebands, step if row == 0 else None)


def _signed_steps(widths: HostArray, sidebands: HostArray, first: float | None) -> HostArray:
    """A lower sideband is marked by its width's sign, by SIDEBAND, or by both.

    SIDEBAND can also outlive a flip of the channels. The header's step, which describes the
    `first` IF, shows when it has.
    """
    marked = np.where(sidebands < 0, -np.abs(widths), widths)
    if first is None or marked[0] * first > 0:
        return marked
    return widths if widths[0] * first > 0 else -widths


def read_scans(units: Any, rows: int) -> HostArray | None:
    """The scan of each row, where an index table still matches the rows."""
    if not (tables := tables_named(units, "NX")):
        return None
    table = tables[max(tables)]
    first, last = (column(table, f"{end} VIS", 0).ravel().astype(int) for end in ("START", "END"))
    counts = last - first + 1
    if (counts < 0).any() or counts.sum() != rows or (np.cumsum(counts) != last).any():
        return None
    return np.repeat(np.arange(len(counts)), counts)
