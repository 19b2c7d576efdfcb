"""Small simulated VLBA observations, with unknown gains."""

import math
from dataclasses import replace

import numpy as np

from chibi_fn.data.segments import segment_index
from chibi_fn.simulate import Schedule, coverage, random_gains
from scenes.jets import visibilities

CORE = (0.0, 0.0, 0.3, 1.0)
"""East, north and FWHM in mas, and Jy. The beam at 8 GHz is 0.9 mas."""
JET = CORE, (-2.0, -1.0, 1.0, 0.3), (-6.0, -2.5, 1.5, 0.2)


def observed(sky, frequency=8e9, *, sigma=0.01, scans=6, integration=None, gains=True):
    """Of 4-minute scans, each of which is one row unless an `integration` is given.

    `sky` is a list of Gaussian knots, or a function from a band to its visibilities.
    """
    schedule = Schedule(scan_length=240.0, scan_every=8 * 3600 / scans, integration=integration)
    band = coverage("VLBA", frequency, target="OJ287", schedule=schedule)
    signal = sky(band) if callable(sky) else visibilities(sky, band)
    if gains:
        errors = random_gains(band, 1, amplitude=0.1, phase=math.inf)
        signal *= band.row_gains(errors, segment_index(band))
    return replace(
        band, visibility=signal + sigma * noise(band, 1), sigma=np.full(len(band), sigma)
    )


def noise(band, seed):
    return [1, 1j] @ np.random.default_rng([seed, int(band.band_frequency)]).normal(
        size=(2, len(band))
    )


def rows_of(band, station):
    number = band.stations.index(station)
    return (band.station1 == number) | (band.station2 == number)


def times(band, factor):
    return replace(band, visibility=band.visibility * factor)
