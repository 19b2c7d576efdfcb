"""What the samples within a scan say of the noise, and of how long phases hold."""

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.averaging import average, average_cells
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index

FEWEST_PAIRS = 100
_NORMAL_MEDIAN = 0.6745
"""Of the size of a unit normal variable."""
_THREE_ERRORS = 3.5
"""Of that median, as a fraction of it, times the root of the count."""
_SIGNIFICANT = 4.0
"""Standard errors by which a loss must exceed zero."""
_LEAST_SIGNAL_SHARE = 0.05


def noise_scale(band: Observation) -> float | None:
    """The scatter between a channel's successive samples, over what σ implies.

    It is 1 unless it differs significantly, and None if there are too few samples or no scatter.
    """
    if not band.has_stations:
        return None
    band = band.canonical()
    _, steps = _amplitude_steps(band, band.frequency, band.baseline_index, segment_index(band))
    if len(steps) < FEWEST_PAIRS:
        return None
    scale = float(np.median(np.abs(steps)) / _NORMAL_MEDIAN)
    if scale < 1e-6:
        return None
    return scale if abs(np.log(scale)) > _THREE_ERRORS / np.sqrt(len(steps)) else 1.0


def _amplitude_steps(band: Observation, *keys: HostArray) -> tuple[HostArray, HostArray]:
    """For successive samples with the same keys: the earlier row, and their difference in σ.

    They are compared in amplitude, which the atmosphere's phase leaves alone.
    """
    order = np.lexsort((band.time, *keys))
    is_pair = ~np.diff(np.stack(keys)[:, order]).any(axis=0)
    first, second = order[:-1][is_pair], order[1:][is_pair]
    # For Gaussian noise the weighted sum is independent of the difference.
    weighted = band.visibility / band.sigma**2
    direction = np.exp(-1j * np.angle(weighted[first] + weighted[second]))
    along = ((band.visibility[second] - band.visibility[first]) * direction).real
    return first, along / np.hypot(band.sigma[first], band.sigma[second])


def coherence(band: Observation, interval: float | None) -> float:
    """The share of their amplitude that detected baselines keep in averages so long.

    It is 1 unless the loss is significant. The power lost is the scatter about each average, less
    the noise. That is measured from the same samples, so wrong weights do not pass for wander.
    """
    if not band.has_stations:
        return 1.0
    samples = average(band, 0.0)
    first_row, cell, _ = average_cells(samples, segment_index(samples, interval))
    earlier, steps = _amplitude_steps(samples, cell)
    # From here on each array has an entry per average, and powers are in units of σ².
    pairs, noise = (np.bincount(cell[earlier], each, len(first_row)) for each in (None, steps**2))
    weight, values = samples.sigma**-2.0, samples.visibility
    total = np.bincount(cell, weight * np.abs(values) ** 2)
    sums = (np.bincount(cell, weight * part) for part in (values.real, values.imag))
    coherent = sum(each**2 for each in sums) / np.bincount(cell, weight)
    _, baseline = np.unique(samples.baseline_index[first_row], return_inverse=True)
    variance = (np.bincount(baseline, noise) / np.bincount(baseline, pairs).clip(min=1))[baseline]
    lost = total - coherent - 2 * noise
    signal = lost + coherent - 2 * variance
    say = _say(signal, total, baseline)
    # Steady phases leave each pair's part of `lost` a variance of at most 8.
    error = np.sqrt(8 * np.sum(pairs * (say * variance) ** 2))
    if not pairs.any() or say @ lost <= _SIGNIFICANT * error or say @ signal <= 0:
        return 1.0
    return float(np.sqrt(np.clip(1 - (say @ lost) / (say @ signal), 0, 1)))


def _say(signal: HostArray, total: HostArray, baseline: HostArray) -> HostArray:
    """Weights by which strong baselines count alike, and those that hold mostly noise little.

    An average's strength is judged by its baseline's other averages, never by its own noise.
    """
    power = np.bincount(baseline, total)[baseline].clip(min=np.finfo(float).tiny)
    others = np.bincount(baseline, signal)[baseline] - signal
    count = np.bincount(baseline)[baseline]
    say: HostArray = (others / power).clip(min=_LEAST_SIGNAL_SHARE) * count / power.clip(min=1e-100)
    return say
