"""What the samples within a scan say of the noise, and of how long phases hold."""

from dataclasses import replace

import numpy as np

from chibi_fn.data.averaging import average
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index

FEWEST_PAIRS = 100
_NORMAL_MEDIAN = 0.6745
"""Of the size of a unit normal variable."""
_THREE_ERRORS = 3.5
"""Of that median, as a fraction of it, times the root of the count."""


def noise_scale(band: Observation) -> float | None:
    """The scatter between a channel's successive samples, over what σ implies.

    It is 1 unless it differs significantly, and None if there are too few samples or no scatter.
    Samples are compared in amplitude, which the atmosphere's phase leaves alone.
    """
    if not band.has_stations:
        return None
    band = band.canonical()
    keys = np.stack([band.frequency, band.baseline_index, segment_index(band)])
    order = np.lexsort((band.time, *keys))
    is_pair = ~np.diff(keys[:, order]).any(axis=0)
    first, second = order[:-1][is_pair], order[1:][is_pair]
    if len(first) < FEWEST_PAIRS:
        return None
    early, late = band.visibility[first], band.visibility[second]
    # For Gaussian noise the sum, which gives the direction, is independent of the difference.
    along = ((late - early) * np.exp(-1j * np.angle(late + early))).real
    sigma = np.hypot(band.sigma[first], band.sigma[second])
    scale = float(np.median(np.abs(along) / sigma) / _NORMAL_MEDIAN)
    if scale < 1e-6:
        return None
    return scale if abs(np.log(scale)) > _THREE_ERRORS / np.sqrt(len(first)) else 1.0


def coherence(band: Observation, interval: float | None) -> float:
    """The share of their amplitude that strong baselines typically keep in averages so long."""
    band = band.canonical()  # Or averaging would conjugate the powers below.
    coherent = average(band, interval)
    powers = np.abs(band.visibility) ** 2 + 2j * band.sigma**2
    both = average(replace(band, visibility=powers), interval).visibility
    signal, noise = both.real - both.imag, both.imag
    is_strong = signal > 2 * noise
    if not is_strong.any():
        return 1.0
    kept = np.abs(coherent.visibility) ** 2 - 2 * coherent.sigma**2
    return float(np.sqrt(np.median(kept[is_strong] / signal[is_strong]).clip(0, 1)))
