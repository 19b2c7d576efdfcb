"""Whether rows hold the same measurement, however it was calibrated, averaged or ordered."""

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from chibi_fn.backend import HostArray
from chibi_fn.data.joining.dishes import ground_positions
from chibi_fn.data.observation import SECONDS_PER_DAY, Observation
from chibi_fn.data.segments import integration_times

NEGLIGIBLE_SHARE = 0.02
"""Of a band's rows, as when both parts of a split track keep the instant of the split."""
CHANCE_SHARE = 0.5
"""Of rows known only by u and v, which neighbouring dishes and other nights nearly repeat."""
ASSUMED_SCAN = 120.0
"""Seconds, of a row that is a whole scan and does not say how long."""
_EARTH_SPIN = math.tau / 86164.1
_ROUNDING = 1e-6
_HALF = 0.51
"""With a little to spare, since the middle of an average can lie just between two rows."""
_LOOSELY = 0.1
"""How well u and v must agree where names do, lest two arrays have merely numbered theirs alike."""


class Repeat(NamedTuple):
    first: int
    second: int
    share: float
    """Of the rows of whichever band is repeated more fully."""


class _Extent(NamedTuple):
    """The stretches of time and spectrum that a band covers."""

    seconds: float
    """That a row lasts."""
    start: float
    end: float
    channels: HostArray
    widths: HostArray


def repeats(bands: Sequence[Observation], inputs: Sequence[int]) -> Iterator[Repeat]:
    """Pairs of bands that have the same baselines at the same times and frequencies.

    A band whose rows repeat each other is paired with itself. `inputs` numbers the file of each
    band. A dish must have the same name in all.
    """
    for number, band in enumerate(bands):
        if (share := _copied_share(band)) > NEGLIGIBLE_SHARE:
            yield Repeat(number, number, share)
    if len(set(inputs)) == 1:
        return
    extents = [_extent(band) for band in bands]
    for first, second in combinations(range(len(bands)), 2):
        if inputs[first] != inputs[second] and (
            share := _shared(bands[first], bands[second], extents[first], extents[second])
        ):
            yield Repeat(first, second, share)


def _copied_share(band: Observation) -> float:
    """Of rows that repeat another exactly, as in a file that was joined to itself."""
    if not band.has_stations:
        return 0.0
    keys = band.time + 1j * band.baseline_index, band.frequency + 1j * np.abs(band.visibility)
    order = np.lexsort(keys[::-1])
    is_copy = np.all([np.diff(each[order]) == 0 for each in keys], axis=0)
    return float(is_copy.sum() / len(band))


def _extent(band: Observation) -> _Extent:
    channels, row = np.unique(band.frequency, return_index=True)
    widths = np.maximum(np.broadcast_to(band.bandwidth, len(band))[row], _ROUNDING * channels)
    lengths = integration_times(band.time, band.station1, band.station2, band.integration)
    seconds = float(np.median(lengths)) or ASSUMED_SCAN
    margin = seconds / SECONDS_PER_DAY / 2
    return _Extent(seconds, band.time.min() - margin, band.time.max() + margin, channels, widths)


def _shared(first: Observation, second: Observation, one: _Extent, other: _Extent) -> float:
    """The share of rows that overlap, or 0 if it is too small to mean anything.

    Rows overlap if the middle of one lies within the other, in both time and frequency.
    """
    bands, is_timed = (first, second), first.time.any() and second.time.any()
    if is_timed and (one.start > other.end or other.start > one.end):
        return 0.0
    channels = _overlapping_channels(one, other), _overlapping_channels(other, one)
    if not all(map(len, channels)):
        return 0.0
    reach = _HALF * max(one.seconds, other.seconds) if is_timed else math.inf
    names = np.unique(first.stations + second.stations)

    def share(tolerance: float, *, by_name: bool) -> float:
        """Each coordinate is in units of how far it may differ."""
        points = []
        for band, own in zip(bands, channels, strict=True):
            seconds = (band.time - one.start) * SECONDS_PER_DAY
            pair = _station_pairs(band, names) if by_name else np.empty((0, len(band)))
            columns = np.vstack([seconds / reach, 2 * pair, _spacings(band) / tolerance])
            points.append(columns.T[np.isin(band.frequency, own)])
        return max(_count_near(*points) / len(first), _count_near(*points[::-1]) / len(second))

    if is_timed and first.has_stations and second.has_stations:
        if (found := share(_LOOSELY, by_name=True)) > NEGLIGIBLE_SHARE:
            return found
        if all(np.isfinite(ground_positions(band)).any() for band in bands):
            return 0.0
    found = share(_ROUNDING + (_EARTH_SPIN * reach if is_timed else 0), by_name=False)
    return found if found > CHANCE_SHARE else 0.0


def _overlapping_channels(own: _Extent, other: _Extent) -> HostArray:
    above = other.channels.searchsorted(own.channels)
    nearest = np.clip([above - 1, above], 0, len(other.channels) - 1)
    reach = _HALF * np.maximum(own.widths, other.widths[nearest])
    return np.asarray(own.channels[(np.abs(other.channels[nearest] - own.channels) < reach).any(0)])


def _station_pairs(band: Observation, names: HostArray) -> HostArray:
    return np.sort(names.searchsorted(band.stations)[[band.station1, band.station2]], axis=0)


def _spacings(band: Observation) -> HostArray:
    """Coordinates in which a step is a fractional change of a baseline, whichever way it points."""
    light_time = np.maximum(band.baseline_length / band.frequency, np.finfo(float).tiny)
    direction = np.exp(2j * np.arctan2(band.v, band.u)) / 2
    return np.array([np.log(light_time), direction.real, direction.imag])


def _count_near(points: HostArray, others: HostArray) -> int:
    """How many `points` have one of `others` within 1 along every axis."""
    # A tree cannot part the many channels that lie at one point.
    tree = KDTree(np.unique(others.round(2), axis=0))
    return int(np.isfinite(tree.query(points, p=np.inf, distance_upper_bound=1)[0]).sum())
