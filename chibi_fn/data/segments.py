"""Scans and shorter time segments. Times in this module are seconds."""

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import SECONDS_PER_DAY, Observation
from chibi_fn.errors import ChibiError

LONGEST_SCAN = 600.0
"""A longer run of data is cut into equal scans."""
SCAN_GAP_RANGE = (55.0, 150.0)
"""A pause under the first never ends a scan, and one over the second always does."""
_SCAN_GAP_IN_SAMPLES = 2.5
# Dates in single precision put the rows of one integration some milliseconds apart.
_SAME_TIME = 0.05
# The time of an average can be that of its data, and so off its middle.
_OVERLAP_ALLOWED = 1.25
_LONGEST_ROW = SECONDS_PER_DAY / 2


def segment_index(observation: Observation, interval: float | None = None) -> HostArray:
    """The segment of each row, counted from 0 in order of time.

    Segments are scans, or pieces of scans that last at most `interval` seconds. With an interval
    of 0, each integration is a segment.
    """
    if interval is not None and not interval >= 0:
        raise ChibiError(f"the averaging interval must not be negative, not {interval} s")
    dates, stamp_of_row = np.unique(observation.time, return_inverse=True)
    stamps = (dates - dates[0]) * SECONDS_PER_DAY
    cadence = _cadence(observation, stamps, stamp_of_row)
    longest_pause = np.clip(_SCAN_GAP_IN_SAMPLES * cadence, *SCAN_GAP_RANGE)
    starts = np.diff(stamps, prepend=-np.inf) > longest_pause
    starts |= _known_starts(observation, stamp_of_row, len(stamps))
    starts |= _changes(_equal_pieces(stamps, starts))
    if interval is not None:
        starts |= _interval_starts(stamps, starts, interval, cadence)
    index: HostArray = (np.cumsum(starts) - 1)[stamp_of_row]
    return index


def segment_bounds(time: HostArray, segment: HostArray) -> tuple[HostArray, HostArray]:
    """The first and last `time` of each segment."""
    first, last = np.full(segment.max() + 1, np.inf), np.full(segment.max() + 1, -np.inf)
    np.minimum.at(first, segment, time)
    np.maximum.at(last, segment, time)
    return first, last


def integration_times(
    time: HostArray, first: HostArray, second: HostArray, stated: HostArray | float
) -> HostArray:
    """How long each row lasts, given its MJD and its two stations; 0 where that is unknown.

    Programs that average often add up INTTIM over IFs and hands, or overflow it. Where the stated
    time is missing, or would overlap the baseline's next row, the usual sampling within scans
    stands for it. If most rows would overlap, it stands for all.
    """
    stated = np.broadcast_to(stated, len(time))
    baseline = np.minimum(first, second) * (max(first.max(), second.max()) + 1)
    baseline += np.maximum(first, second)
    order = np.lexsort((time, baseline))
    steps = np.diff(time[order]) * SECONDS_PER_DAY
    is_step = (np.diff(baseline[order]) == 0) & (steps > _SAME_TIME)
    early, late, steps = order[:-1][is_step], order[1:][is_step], steps[is_step]
    overlaps = (stated[early] + stated[late]) / 2 > steps * _OVERLAP_ALLOWED + _SAME_TIME
    is_credible = (stated > 0) & (stated < _LONGEST_ROW) & (2 * overlaps.sum() <= len(overlaps))
    is_credible[early[overlaps]] = is_credible[late[overlaps]] = False
    within_scans = steps[steps <= SCAN_GAP_RANGE[1]]
    usual = round(float(np.median(within_scans)), 2) if len(within_scans) else 0.0
    return np.where(is_credible, stated, usual)


def _cadence(observation: Observation, stamps: HostArray, stamp_of_row: HostArray) -> float:
    """The usual time between a baseline's samples. Baselines need not share their stamps."""
    samples = np.sort(observation.baseline_index * len(stamps) + stamp_of_row)
    baseline, stamp = np.divmod(samples, len(stamps))
    steps = np.diff(stamps[stamp])
    steps = steps[(np.diff(baseline) == 0) & (steps > _SAME_TIME)]
    return float(np.median(steps)) if len(steps) else np.inf


def _known_starts(observation: Observation, stamp_of_row: HostArray, count: int) -> HostArray:
    scan = np.zeros(count, np.intp)
    if observation.scan is not None:
        np.maximum.at(scan, stamp_of_row, observation.scan)
    return _changes(scan)


def _changes(labels: HostArray) -> HostArray:
    return np.concatenate([[True], labels[1:] != labels[:-1]])


def _elapsed(stamps: HostArray, starts: HostArray) -> tuple[HostArray, HostArray]:
    """For each stamp: the time since its run began, and how long that run lasts."""
    run = np.cumsum(starts) - 1
    first, last = segment_bounds(stamps, run)
    return stamps - first[run], (last - first)[run]


def _equal_pieces(stamps: HostArray, starts: HostArray) -> HostArray:
    elapsed, length = _elapsed(stamps, starts)
    pieces = np.ceil((length - _SAME_TIME) / LONGEST_SCAN).clip(min=1)
    piece: HostArray = np.floor(pieces * (elapsed + _SAME_TIME) / (length + 2 * _SAME_TIME))
    return piece


def _interval_starts(
    stamps: HostArray, scan_starts: HostArray, interval: float, cadence: float
) -> HostArray:
    if interval <= _SAME_TIME:
        return np.diff(stamps, prepend=-np.inf) > _SAME_TIME
    elapsed, _ = _elapsed(stamps, scan_starts)
    # Boundaries fall between samples, so that rounding in the dates moves none across.
    return _changes(np.floor((elapsed + 0.45 * min(cadence, interval)) / interval))
