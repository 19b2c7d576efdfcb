"""From a sky to measured visibilities: V = g₁ conj(g₂) V_sky + noise."""

from dataclasses import replace

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import SECONDS_PER_DAY, Observation
from chibi_fn.data.segments import segment_bounds, segment_index
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.model.known_sky import predicted
from chibi_fn.simulate.gains import random_gains
from chibi_fn.simulate.randomness import Stream, generator


def observe(
    observation: Observation,
    image: HostArray,
    grid: Grid,
    *,
    seed: int,
    gain_amplitude: float = 0.0,
    gain_phase: float = 0.0,
    gain_interval: float | None = None,
    gain_timescale: float | None = None,
    added_phases: HostArray | None = None,
    noise: bool = True,
    threshold: float = 0.0,
    coherence: float | None = None,
    pixel_shape: str = "point",
) -> Observation:
    """`observation` with the visibilities of `image[y, x]` (Jy/pixel) in place of its own.

    The gains are those of `random_gains`, turned by any `added_phases[segment, station]`, as from
    `shared_phases`. The rows are those that `detect` keeps. One seed gives independent gains and
    noise to bands of different frequency or date.
    """
    if np.shape(image) != grid.shape or not np.isfinite(image).all():
        raise ChibiError(f"the image must be finite, with the grid's shape {grid.shape}")
    gains = None
    if gain_amplitude or gain_phase or added_phases is not None:
        times = {"interval": gain_interval, "timescale": gain_timescale}
        gains = random_gains(observation, seed, amplitude=gain_amplitude, phase=gain_phase, **times)
        if added_phases is not None:
            gains = gains * np.exp(1j * added_phases)
    segment = segment_index(observation, gain_interval)
    signal = predicted(observation, image, grid, pixel_shape, segment, gains)
    real, imaginary = generator(observation, seed, Stream.NOISE).normal(size=(2, len(signal)))
    scatter = observation.sigma * (real + 1j * imaginary) if noise else 0.0
    measured = replace(observation, visibility=signal + scatter, remarks=())
    if not threshold:
        return measured
    # Judging the noisy amplitudes would keep the upward fluctuations, and bias the data.
    return measured.take(detect(replace(observation, visibility=signal), threshold, coherence))


def detect(observation: Observation, threshold: float, coherence: float | None = None) -> HostArray:
    """Which rows a fringe fit would keep. None at all is an error.

    In each scan, baselines whose signal-to-noise ratio reaches `threshold` within `coherence`
    seconds (by default the scan) link their stations. Every baseline between linked stations is
    kept, however weak, because the stations' delays are then known.
    """
    if not threshold >= 0 or not (coherence is None or coherence > 0):
        raise ChibiError("the detection threshold and the coherence time must be positive")
    if not observation.has_stations:
        raise ChibiError("a detection threshold needs an observation with stations")
    scan = segment_index(observation)
    count = len(observation.stations)
    first, second = scan * count + observation.station1, scan * count + observation.station2
    is_strong = _fringe_ratio(observation, scan, coherence) >= threshold
    links = coo_array(
        (np.ones(is_strong.sum()), (first[is_strong], second[is_strong])),
        shape=((scan.max() + 1) * count,) * 2,
    )
    _, group = connected_components(links, directed=False)
    kept: HostArray = group[first] == group[second]
    if not kept.any():
        band = f"{observation.band_frequency / 1e9:.4g} GHz"
        raise ChibiError(f"nothing is detected at {band}: no baseline reaches {threshold:g} σ")
    return kept


def _fringe_ratio(observation: Observation, scan: HostArray, coherence: float | None) -> HostArray:
    """For each row, the signal-to-noise ratio of its baseline in its scan."""
    key = scan * len(observation.stations) ** 2 + observation.baseline_index
    _, cell = np.unique(key, return_inverse=True)
    power = np.bincount(cell, np.abs(observation.visibility / observation.sigma) ** 2)
    if coherence is not None:
        start, end = segment_bounds(observation.time, cell)
        row_length = np.zeros(len(power))
        np.maximum.at(row_length, cell, observation.integration)
        length = (end - start) * SECONDS_PER_DAY + row_length
        power *= coherence / np.maximum(length, coherence)
    ratio: HostArray = np.sqrt(power)[cell]
    return ratio
