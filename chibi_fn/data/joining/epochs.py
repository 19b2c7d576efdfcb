"""When bands were observed, and for how long a source can be taken as unchanged."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chibi_fn.data.observation import Observation

_YEAR = 365.25
PROPER_MOTION = math.radians(0.5 / 3.6e6) / _YEAR
"""Radians a day: half a milliarcsecond a year, as of a fast knot in a jet."""
FLUX_WANDER = 0.25
"""By which a compact source's ln(flux) is taken to wander in a year, as a random walk."""
_FLUX_SCALES = 0.05 * math.sqrt(2)
"""The usual error of the ratio of two flux scales, which hides any smaller change."""
_LONGEST_PAUSE = 0.4
"""Days."""
_CALENDAR = (30_000, 100_000)
"""MJD, from 1941 to 2132. Plain arrays may have no times, or count them from another zero."""


class Span(NamedTuple):
    """Between two bands, or within one."""

    first: int
    """The band that has the start."""
    last: int
    days: float
    steady_days: float


def steady_days(beam: float) -> float:
    """Until a knot has crossed the beam, or the flux has changed by more than its error."""
    return min(beam / PROPER_MOTION, _YEAR * (_FLUX_SCALES / FLUX_WANDER) ** 2)


def excessive_span(bands: Sequence[Observation]) -> Span | None:
    """The longest over which the source will have changed, as the coarser of its ends sees it."""
    dated = {
        number: (band.time.min(), band.time.max(), steady_days(1 / band.baseline_length.max()))
        for number, band in enumerate(bands)
        if _is_dated(band)
    }
    spans = (
        Span(first, last, end - start, max(early_limit, late_limit))
        for first, (start, _, early_limit) in dated.items()
        for last, (_, end, late_limit) in dated.items()
    )
    excessive = (span for span in spans if span.days > max(span.steady_days, 1))
    return max(excessive, key=lambda span: span.days, default=None)


def nights(bands: Sequence[Observation]) -> list[float]:
    """The middle of each track, as an MJD. A long pause ends a track, and so does a day."""
    times = np.unique(np.concatenate([[], *(band.time for band in bands if _is_dated(band))]))
    middles = []
    for rest in np.split(times, 1 + np.flatnonzero(np.diff(times) > _LONGEST_PAUSE)):
        while len(rest):
            track, rest = np.split(rest, [rest.searchsorted(rest[0] + 1)])
            middles.append(float(np.median(track)))
    return middles


def _is_dated(band: Observation) -> bool:
    return bool(_CALENDAR[0] < band.time.min() and band.time.max() < _CALENDAR[1])
