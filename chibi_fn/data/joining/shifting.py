"""Moving a phase centre, and finding where a band's phases put its source."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.averaging import average
from chibi_fn.data.observation import Observation

SEARCH_RADIUS = 16
"""Beams. Further out, averages over scans lose the source."""
_SIGNIFICANCE = 5.0
_MOST_ROWS = 1500
_STEPS = 4 * SEARCH_RADIUS
_LEAST_LOG_ODDS = math.log(1000 * _STEPS**2)
"""For one false peak in a thousand searches."""


class Centre(NamedTuple):
    """Right ascension and declination, in radians."""

    ra: float
    dec: float

    @classmethod
    def of(cls, band: Observation) -> "Centre":
        return cls(band.ra, band.dec)

    @property
    def axes(self) -> HostArray:
        """Unit vectors towards the east, the north and the centre itself, as rows."""
        (cos_ra, cos_dec), (sin_ra, sin_dec) = np.cos(self), np.sin(self)
        return np.array(
            [
                [-sin_ra, cos_ra, 0.0],
                [-sin_dec * cos_ra, -sin_dec * sin_ra, cos_dec],
                [cos_dec * cos_ra, cos_dec * sin_ra, sin_dec],
            ]
        )

    def offset_from(self, origin: "Centre") -> complex:
        """East + i north, in radians along the great circle."""
        east, north, along = origin.axes @ self.axes[2]
        return complex(
            math.atan2(math.hypot(east, north), along) * np.exp(1j * math.atan2(north, east))
        )


class Peak(NamedTuple):
    place: complex
    """East + i north of the phase centre, in radians."""
    coherence: float
    """1 if every phase points at it, and 0 if it is no higher than chance would make it."""


def shifted(band: Observation, centre: Centre) -> Observation:
    """The same sky about another phase centre. Where w is unknown the sky is taken as flat."""
    depth = np.zeros(len(band)) if band.w is None else band.w
    u, v, w = centre.axes @ Centre.of(band).axes.T @ np.array([band.u, band.v, depth])
    return replace(
        band,
        u=u,
        v=v,
        w=None if band.w is None else w,
        visibility=band.visibility * np.exp(2j * np.pi * (depth - w)),
        ra=centre.ra,
        dec=centre.dec,
    )


def peak_near(band: Observation, guess: complex = 0j, *, has_gains: bool) -> Peak:
    """Of the dirty map of the phases alone, so that no sensitive or short baseline decides it."""
    turns = band.u * guess.real + band.v * guess.imag
    rows = average(replace(band, visibility=band.visibility * np.exp(-2j * np.pi * turns)))
    free_phases = _station_phases(rows) if has_gains else math.inf
    count = min(len(rows), _MOST_ROWS)
    rows = rows.take(np.random.default_rng(0).choice(len(rows), count, replace=False))
    phasors = rows.visibility / np.hypot(np.abs(rows.visibility), 2 * rows.sigma)
    place, radius = 0j, SEARCH_RADIUS / band.baseline_length.max()
    for _ in range(2):
        steps = np.linspace(-radius, radius, 2 * _STEPS + 1)
        along_x = np.exp(-2j * np.pi * np.outer(place.real + steps, rows.u))
        along_y = np.exp(-2j * np.pi * np.outer(place.imag + steps, rows.v))
        dirty = ((along_x * phasors) @ along_y.T).real
        east, north = np.unravel_index(dirty.argmax(), dirty.shape)
        place, radius = place + complex(steps[east], steps[north]), radius / _STEPS
    chance = _SIGNIFICANCE * np.linalg.norm(phasors) / math.sqrt(2)
    if dirty.max() <= chance:
        return Peak(guess + place, 0.0)
    coherence = min(float(dirty.max() / np.abs(phasors).sum()), 1 - 1e-9)
    # Rows share their stations' errors, and a few of those line up by chance far more often.
    log_odds = free_phases * (coherence - math.log1p(-coherence)) / 2
    return Peak(guess + place, coherence if log_odds > _LEAST_LOG_ODDS else 0.0)


def _station_phases(rows: Observation) -> int:
    """One for each station in each average, less its reference."""
    stamps = np.unique(rows.time, return_inverse=True)[1]
    sites = np.unique(stamps * len(rows.stations) + np.array([rows.station1, rows.station2]))
    return len(sites) - int(stamps.max()) - 1
