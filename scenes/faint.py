"""Noise, and point sources near the limit of detection, seen by the VLBA."""

import math
from dataclasses import replace

import numpy as np

from chibi_fn.data.segments import segment_index
from chibi_fn.simulate import Schedule, coverage, random_gains


def empty_track(frequency=8e9, *, scans=12, samples=6):
    """Scans of 4 minutes, with each station's own thermal noise."""
    schedule = Schedule(scan_length=240.0, scan_every=8 * 3600 / scans, integration=240 / samples)
    return coverage("VLBA", frequency, target="OJ287", schedule=schedule)


def point_noise(band):
    """Of a point source's flux, over the whole track."""
    return np.sum(band.sigma**-2.0) ** -0.5


def scan_noise(band):
    """Likewise in a typical scan."""
    return np.median(np.bincount(segment_index(band), band.sigma**-2.0)) ** -0.5


def power_flux(band, deviations):
    """The flux that raises the power of the scan averages by so many of its deviations."""
    cell = segment_index(band) * len(band.stations) ** 2 + band.baseline_index
    return math.sqrt(2 * deviations / np.linalg.norm(np.bincount(cell, band.sigma**-2.0)))


def seen(band, flux, seed, *, beams=(0.0, 0.0), is_calibrated=True, tails=None):
    """A point so many `beams` east and north. `tails` gives noise Student's degrees of freedom."""
    random = np.random.default_rng([seed, round(band.band_frequency)])
    noise = [1, 1j] @ random.normal(size=(2, len(band)))
    if tails:
        noise *= np.sqrt((tails - 2) / random.chisquare(tails, len(band)))
    signal = flux * np.exp(2j * np.pi * band.beam * (band.u * beams[0] + band.v * beams[1]))
    if not is_calibrated:
        gains = random_gains(band, seed, amplitude=0.1, phase=math.inf)
        signal *= band.row_gains(gains, segment_index(band))
    return replace(band, visibility=signal + band.sigma * noise)
