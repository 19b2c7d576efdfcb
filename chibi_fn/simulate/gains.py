"""Random station gains: independent, correlated in time, or with delays that bands share."""

import math
from collections.abc import Sequence

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import SECONDS_PER_DAY, Observation
from chibi_fn.data.segments import segment_index
from chibi_fn.errors import ChibiError
from chibi_fn.simulate.randomness import Stream, generator


def random_gains(
    observation: Observation,
    seed: int,
    *,
    amplitude: float,
    phase: float,
    interval: float | None = None,
    timescale: float | None = None,
) -> HostArray:
    """Gains `[segment, station]`, for the segments of `segment_index`.

    `amplitude` is the standard deviation of ln |g| and `phase` that of arg g, in radians. An
    infinite `phase` is uniform on the circle. All are independent, unless a `timescale` in seconds
    gives a station's amplitudes the correlation exp(−Δt/timescale).
    """
    if not (0 <= amplitude <= 5 and phase >= 0):
        raise ChibiError(
            "gain errors must not be negative, and amplitude is a fraction such as 0.1"
        )
    seconds = _segment_seconds(observation, interval)
    shape, random = (
        (len(seconds), len(observation.stations)),
        generator(observation, seed, Stream.GAIN),
    )
    log_amplitude = amplitude * random.normal(size=shape)
    if timescale is not None:
        log_amplitude = _correlated(log_amplitude, seconds, timescale)
    if math.isinf(phase):
        return np.exp(log_amplitude + 1j * random.uniform(-np.pi, np.pi, shape))
    return np.exp(log_amplitude + 1j * phase * random.normal(size=shape))


def shared_phases(
    bands: Sequence[Observation],
    seed: int,
    *,
    delay_step: float,
    drift: float,
    interval: float | None = None,
) -> list[HostArray]:
    """Each band's gain phases `[segment, station]`, of the kind that phase transfer models.

    A station's delay is a random walk, which changes the lowest band's phase by `delay_step`
    radians a segment and the others' in proportion to frequency. Each band adds an offset that
    starts anywhere on the circle and, above the lowest band, walks by `drift` radians in an hour.
    """
    if not (delay_step >= 0 and drift >= 0):
        raise ChibiError("the delay step and the phase drift must not be negative")
    lowest = min(bands, key=lambda band: band.band_frequency)
    names = np.unique([name for band in bands for name in band.stations])
    steps = _segment_seconds(lowest, interval)
    white = generator(lowest, seed, Stream.DELAY).normal(size=(len(steps), len(names)))
    delay, phases = delay_step * white.cumsum(axis=0), []
    for band in bands:
        seconds, random = _segment_seconds(band, interval), generator(band, seed, Stream.OFFSET)
        nearest = np.searchsorted((steps[1:] + steps[:-1]) / 2, seconds)
        own = delay[np.ix_(nearest, names.searchsorted(band.stations))]
        hours = np.diff(seconds, prepend=seconds[0])[:, None] / 3600
        walk = drift * (band is not lowest) * np.sqrt(hours) * random.normal(size=own.shape)
        offset = random.uniform(-np.pi, np.pi, len(band.stations)) + walk.cumsum(axis=0)
        phases.append(own * (band.band_frequency / lowest.band_frequency) + offset)
    return phases


def _segment_seconds(observation: Observation, interval: float | None) -> HostArray:
    if not observation.has_stations:
        raise ChibiError("gain errors need an observation with stations")
    segment = segment_index(observation, interval)
    return np.bincount(segment, observation.time) / np.bincount(segment) * SECONDS_PER_DAY


def _correlated(white: HostArray, seconds: HostArray, timescale: float) -> HostArray:
    if not timescale > 0:
        raise ChibiError("the gain timescale must be positive")
    values = [white[0]]
    for memory, fresh in zip(np.exp(-np.diff(seconds) / timescale), white[1:], strict=True):
        values.append(memory * values[-1] + math.sqrt(1 - memory**2) * fresh)
    return np.array(values)
