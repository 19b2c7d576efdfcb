"""Whether station positions explain a file's u and v, and in what unit those are.

Dates and right ascensions are often wrong, so the Earth's angle at the start is fitted. Only the
declination and the intervals between rows are taken from the file.
"""

import math
from typing import NamedTuple

import erfa
import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.impossible import LONGEST_BASELINE
from chibi_fn.errors import ChibiError

_SHORTEST_ARRAY = 0.1
"""Wavelengths, of the typical baseline."""
TOLERANCE = 0.05
"""Of a baseline. Writers that leave out precession miss by under 1%, and wrong stations by 20%."""
_TURNS_PER_DAY = 1.0027379
_ROWS_COMPARED = 256


class Track(NamedTuple):
    """Some rows of one source."""

    uv: HostArray
    """`[2, row]`, as the file states them."""
    time: HostArray
    pairs: HostArray
    """`[2, row]`: the file's antenna numbers."""
    dec: float

    def sample(self) -> "Track":
        rows = np.unique(np.linspace(0, len(self.time) - 1, _ROWS_COMPARED).astype(int))
        return Track(self.uv[:, rows], self.time[rows], self.pairs[:, rows], self.dec)


class Match(NamedTuple):
    misfit: float
    """The typical distance between stated and predicted u, v, as a fraction of the baseline."""
    scale: float
    """The stated u, v over the predicted, in seconds."""


NO_MATCH = Match(math.inf, math.nan)


def match_positions(track: Track, ends: HostArray) -> Match:
    """Of the positions `ends[2, row, 3]` of each row's stations, which are zero where unknown."""
    vector = (ends[0] - ends[1]) / erfa.CMPS
    length, stated = np.linalg.norm(vector, axis=1), np.hypot(*track.uv)
    rows = ends.any(axis=2).all(axis=0) & (length > 0) & (stated > 0)
    if len(np.unique(track.pairs[:, rows])) < 3:
        return NO_MATCH
    rough = float(np.median(stated[rows] / length[rows]))
    # A row's pull on the fit is bounded, however wild it is.
    size = np.maximum(length[rows], stated[rows] / rough).clip(min=np.median(length[rows]))
    found = track.uv[:, rows] / (rough * size)
    terms = _terms(vector[rows] / size[:, None], track.time[rows], track.dec)
    misses = np.zeros(len(size))
    for _ in range(2):
        best = misses <= np.median(misses)
        fitted = np.linalg.lstsq(terms[:, best].reshape(-1, 3), found[:, best].ravel())[0]
        scale = math.hypot(*fitted[:2])
        misses = np.hypot(*(terms @ [*fitted[:2], math.copysign(scale, fitted[2])] - found))
    return Match(float(np.median(misses)), rough * scale)


def _terms(vector: HostArray, time: HostArray, dec: float) -> HostArray:
    """`[2, row, 3]`: what u and v take of the cosine and sine of the first hour angle, and of z."""
    turns = (time - np.median(time)) * _TURNS_PER_DAY
    turned = (vector[:, 0] + 1j * vector[:, 1]) * np.exp(2j * np.pi * turns)
    u = [turned.imag, turned.real, np.zeros(len(time))]
    v = [-math.sin(dec) * turned.real, math.sin(dec) * turned.imag, math.cos(dec) * vector[:, 2]]
    return np.array([u, v]).transpose(0, 2, 1)


def factor_to_seconds(track: Track, match: Match, frequency: float) -> float:
    """What turns the stated u and v into seconds.

    Besides 1, that is 1/`frequency` for wavelengths, or `frequency` for seconds that the header
    has wrongly scaled as if they were wavelengths.
    """
    lengths = np.hypot(*track.uv)
    if not lengths.any():
        return 1.0
    typical = float(np.median(lengths[lengths > 0]))
    factors = (1.0, 1 / frequency, frequency)
    if match != NO_MATCH:
        for factor in factors:
            if abs(match.scale * factor - 1) < TOLERANCE:
                return factor
        # Simulations move an array to another frequency by relabelling it, which is a small factor.
        if not 0.1 < match.scale < 10:
            raise ChibiError(
                f"u and v are {match.scale:.3g} times the baselines in seconds that the stations' "
                "positions give, so they are in neither seconds nor wavelengths: check PSCAL"
            )
    for factor in factors:
        if _SHORTEST_ARRAY / frequency < typical * factor < LONGEST_BASELINE:
            return factor
    raise ChibiError(
        f"a typical baseline is {typical:.3g}, which is possible in neither seconds nor "
        "wavelengths: check PSCAL"
    )


def too_long(seconds: HostArray, pairs: HostArray, positions: HostArray) -> HostArray:
    """The rows that no baseline of the array could give. `pairs[2, row]` index `positions`.

    A baseline that is mostly longer than its positions allow has a station in orbit.
    """
    is_placed = np.linalg.norm(positions, axis=1) > 0
    is_wild: HostArray = seconds > LONGEST_BASELINE
    if not is_placed.any():
        return is_wild
    extent = np.linalg.norm(np.ptp(positions[is_placed], axis=0)) / erfa.CMPS
    if not (is_over := seconds > 2 * extent).any():
        return is_wild
    length = np.linalg.norm(positions[pairs[0]] - positions[pairs[1]], axis=1) / erfa.CMPS
    fits = (seconds < (1 + TOLERANCE) * length) & is_placed[pairs[0]] & is_placed[pairs[1]]
    baseline = pairs.min(axis=0) * len(positions) + pairs.max(axis=0)
    is_grounded = 2 * np.bincount(baseline, fits) > np.bincount(baseline)
    is_wild |= is_over & is_grounded[baseline]
    return is_wild
