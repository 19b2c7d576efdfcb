"""Rows that the trial must not believe: wild averages, and stations without fringes."""

import numpy as np
from scipy import ndimage
from scipy.special import chdtri

from chibi_fn.backend import HostArray
from chibi_fn.inference.trial.calibration import Track

LOST = 2.0
"""A row whose σ is inflated by more than this has lost its weight."""
_CORE = float(chdtri(2, 1e-3))
"""The χ² of a row that noise passes once in a thousand. Up to it, a row has its full weight."""
_MEDIAN_CHI2 = float(chdtri(2, 0.5))
_SILENCED = 1e6


def first_inflation(track: Track, noise: float) -> HostArray:
    """Before there is a model, amplitudes are judged by their neighbours in time."""
    band = track.band
    step = np.abs(band.visibility) - track.usual_amplitude
    return inflation(track, step, band.sigma, noise)


def inflation(track: Track, residual: HostArray, thermal: HostArray, noise: float) -> HostArray:
    """The factor on each row's σ. The further out a row lies, the less it adds to χ².

    A row is judged against the rest of its baseline, since emission that the model still lacks
    puts whole baselines off. A station without fringes says nothing of the source, as a gain near
    zero explains it.
    """
    amplitude = np.minimum(np.abs(track.band.visibility), track.usual_amplitude)
    chi2 = np.abs(residual / np.hypot(thermal, noise * amplitude)) ** 2
    baselines, own = np.unique(track.band.baseline_index, return_inverse=True)
    usual = np.asarray(ndimage.median(chi2, own, np.arange(len(baselines))))[own] / _MEDIAN_CHI2
    return np.where(track.is_silent, _SILENCED, (chi2 / usual.clip(min=1) / _CORE).clip(min=1))
