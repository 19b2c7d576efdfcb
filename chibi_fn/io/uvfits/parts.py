"""A file's usable data, split by source, subarray and frequency set-up."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.bands import rows_by_label
from chibi_fn.data.dates import time_text
from chibi_fn.data.impossible import impossible_rows
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import integration_times
from chibi_fn.errors import ChibiError
from chibi_fn.io.uvfits.calibration import calibration_remarks
from chibi_fn.io.uvfits.flags import flagged_hands
from chibi_fn.io.uvfits.geometry import read_geometry
from chibi_fn.io.uvfits.groups import Groups, read_groups
from chibi_fn.io.uvfits.hands import StokesI, require_one_kind_of_feed, stokes_i
from chibi_fn.io.uvfits.opening import FilePath, open_uvfits
from chibi_fn.io.uvfits.tables import Source, read_frequencies, read_scans, read_sources

_HIGHEST_FREQUENCY = 1e16


class Choice(NamedTuple):
    """One source, subarray and set-up."""

    source: str
    source_number: int
    subarray: int
    setup: int


@dataclass(frozen=True)
class Part:
    """All IFs of one choice, with a row per Stokes I cell."""

    choice: Choice
    observation: Observation
    if_index: HostArray


@dataclass(frozen=True)
class Contents:
    parts: list[Part]
    flagged_by_table: int
    """Cells with a usable weight that the flag table removes."""


def read_contents(
    path: FilePath,
    *,
    apply_flag_table: bool,
    choose: Callable[[list[Choice]], list[Choice]] = list,
) -> Contents:
    """The parts that `choose` picks. A fault in any other does no harm."""
    with open_uvfits(path) as units:
        groups = read_groups(units[0])
        data = kept = _cross_correlations(groups)
        if (hands := flagged_hands(units, groups)) is not None:
            kept = _cross_correlations(replace(groups, hands=hands))
        removed = int(np.count_nonzero(data.weight) - np.count_nonzero(kept.weight))
        data = kept if apply_flag_table else data
        sources = read_sources(units, groups)
        rows = _rows_by_choice(groups, data.weight, sources)
        remarks = [*calibration_remarks(units), *kept.remarks]
        parts = []
        for choice in choose(list(rows)):
            part = _part(units, groups, choice, rows[choice], sources, data, kept.weight)
            named = (f"{Path(path).name}: {each}" for each in (*remarks, *part.observation.remarks))
            parts.append(replace(part, observation=replace(part.observation, remarks=tuple(named))))
        return Contents(parts, removed)


def _cross_correlations(groups: Groups) -> StokesI:
    is_placed = np.isfinite(groups.uvw[0] + groups.uvw[1] + groups.time)
    is_cross = (is_placed & (groups.antenna1 != groups.antenna2))[:, None, None]
    data = stokes_i(groups.hands)
    return data._replace(weight=np.where(is_cross, data.weight, 0.0))


def _rows_by_choice(
    groups: Groups, weight: HostArray, sources: dict[int, Source]
) -> dict[Choice, HostArray]:
    rows = np.flatnonzero(weight.any(axis=(1, 2)))
    if not len(rows):
        raise ChibiError("no usable Stokes I data: all are flagged, or are autocorrelations")
    keys = np.stack([each[rows] for each in (groups.source, groups.subarray, groups.setup)])
    label = np.ravel_multi_index(tuple(keys), keys.max(axis=1) + 1)
    return {
        Choice(sources[keys[0, own[0]]].name, *keys[:, own[0]].tolist()): rows[own]
        for own in rows_by_label(label)
    }


def _part(
    units: Any,
    groups: Groups,
    choice: Choice,
    rows: HostArray,
    sources: dict[int, Source],
    data: StokesI,
    weight_after_flags: HostArray,
) -> Part:
    source = sources[choice.source_number]
    frequencies, widths = read_frequencies(units, groups, choice.setup, source)
    own_row, if_index, channel = np.nonzero(data.weight[rows])
    row, frequency = rows[own_row], frequencies[if_index, channel]
    if len(wrong := frequency[~((frequency > 0) & (frequency < _HIGHEST_FREQUENCY))]):
        raise ChibiError(f"a frequency is {wrong[0]:g} Hz: check the FREQ axis")
    reference = groups.axes["FREQ"].reference or frequency[0]
    ra, dec, antennas, uvw, is_too_long, remarks = read_geometry(
        units, groups, rows, source, reference
    )
    is_kept = weight_after_flags[rows].any(axis=(1, 2))
    used = np.union1d(antennas.first[is_kept], antennas.second[is_kept])
    require_one_kind_of_feed(groups.hands, {antennas.names[n]: antennas.feeds[n] for n in used})
    u, v, w = (seconds[own_row] * frequency for seconds in uvw)
    scans = read_scans(units, len(groups.time))
    lengths = integration_times(
        groups.time[rows], antennas.first, antennas.second, groups.integration[rows]
    )
    observation = Observation(
        u=u,
        v=v,
        w=w,
        visibility=data.visibility[row, if_index, channel],
        sigma=1 / np.sqrt(data.weight[row, if_index, channel]),
        time=groups.time[row],
        frequency=frequency,
        station1=antennas.first[own_row],
        station2=antennas.second[own_row],
        stations=antennas.names,
        source=source.name,
        ra=ra,
        dec=dec,
        scan=None if scans is None else scans[row],
        positions=antennas.positions,
        bandwidth=widths[if_index] if np.ptp(widths) else float(widths[0]),
        integration=lengths[own_row] if np.ptp(lengths) else float(lengths[0]),
        remarks=remarks,
    )
    part = Part(choice, observation.with_sorted_stations(), if_index)
    return _without_impossible_rows(part, is_too_long[own_row])


def _without_impossible_rows(part: Part, is_too_long: HostArray) -> Part:
    whole = part.observation
    masks = impossible_rows(is_too_long, whole.visibility, whole.sigma, whole.time)
    if not masks:
        return part
    remarks = []
    for quantity, rows in masks.items():
        first, count = rows.argmax(), np.count_nonzero(rows)
        names = (whole.stations[each[first]] for each in (whole.station1, whole.station2))
        which = "1 visibility is" if count == 1 else f"{count:,} visibilities are"
        remarks.append(
            f"{which} left out for an impossible {quantity}, first on {'-'.join(names)} at "
            f"{time_text(whole.time[first])}"
        )
    is_kept = ~np.any(list(masks.values()), axis=0)
    if not is_kept.any():
        raise ChibiError(f"no usable Stokes I data: {remarks[0]}")
    kept = replace(whole.take(is_kept), remarks=(*whole.remarks, *remarks))
    return Part(part.choice, kept, part.if_index[is_kept])
