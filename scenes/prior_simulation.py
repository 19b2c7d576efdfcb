"""A draw from the prior, and its data, written from docs/model.md without the model's code.

Angles are in pixels and baselines in cycles per pixel.
"""

import math
from itertools import combinations
from typing import NamedTuple

import numpy as np

SIDE, SCANS, STATIONS = 6, 3, "ABCDE"
FREQUENCIES = 8e9, 16e9
NOISE = 0.03
LONGEST = 0.3
MEAN_FWHM, FLUX, FLUX_PRIOR, SIGMA_PRIOR, GAIN_PRIOR, FLUX_ERROR = 3.0, 1.0, 0.3, 0.2, 0.2, 0.05
PHASE_CONCENTRATION = 1 / math.pi**2
AXIS = np.arange(SIDE) - (SIDE - 1) / 2


class Band(NamedTuple):
    u: np.ndarray
    v: np.ndarray
    scan: np.ndarray
    first: np.ndarray
    second: np.ndarray


def coverage():
    """The same in every simulation: a turning array, whose last station misses the last scan."""
    places = np.array([0, 0.35 + 0.1j, -0.2 + 0.45j, -0.5 - 0.25j, 0.3 - 0.55j])
    rows = [
        (scan, *pair)
        for scan in range(SCANS)
        for pair in combinations(range(len(STATIONS) - (scan == SCANS - 1)), 2)
    ]
    scan, first, second = np.transpose(rows)
    baselines = (places[first] - places[second]) * np.exp(0.9j * scan)
    baselines *= LONGEST / np.abs(baselines).max() / FREQUENCIES[-1]
    return [Band(f * baselines.real, f * baselines.imag, scan, first, second) for f in FREQUENCIES]


def random_field(random, sigma, rho):
    """Its precision is (I/ρ² + G)/σ², where G has 4 on the diagonal and −1 for each neighbour."""
    line = 2 * np.eye(SIDE) - np.eye(SIDE, k=1) - np.eye(SIDE, k=-1)
    graph = np.kron(line, np.eye(SIDE)) + np.kron(np.eye(SIDE), line)
    root = np.linalg.cholesky((np.eye(SIDE**2) / rho**2 + graph) / sigma**2)
    return np.linalg.solve(root.T, random.normal(size=SIDE**2)).reshape(SIDE, SIDE)


def prior_draw(random):
    """By the names of a run's posterior. Gains are `[bands, scans, stations]`.

    `log_image` is ln(m e^δ), with the mean image m in units of its floor.
    """
    sigma, floor = abs(random.normal(0, SIGMA_PRIOR)), random.uniform()
    # For an inverse-gamma of shape 1, P(ρ < beam) = exp(−scale/beam).
    rho = -math.log(0.01) / LONGEST / random.exponential(size=2)
    gaussian = 16.0 ** -((AXIS**2 + AXIS[:, None] ** 2) / MEAN_FWHM**2)
    mean = (1 - floor) * gaussian / gaussian.sum() + floor / SIDE**2
    shape = mean * np.exp(random_field(random, sigma, rho[0]))
    flux, offset = FLUX * math.exp(random.normal(0, FLUX_PRIOR)), random.normal()
    sites = len(FREQUENCIES), SCANS, len(STATIONS)
    return {
        "log_image": np.log(shape / (floor / SIDE**2)),
        "intensity": flux * shape / shape.sum(),
        "alpha": (offset + random_field(random, 1.0, rho[1]))[None],
        "flux": flux,
        "floor": floor,
        "sigma": np.array([sigma, 1.0]),
        "rho": rho,
        "alpha_offset": np.array([offset]),
        "flux_scale": np.exp(random.normal(0, FLUX_ERROR, len(FREQUENCIES))),
        "gain_amplitude": np.exp(random.normal(0, GAIN_PRIOR, sites)),
        "gain_phase": random.vonmises(0, PHASE_CONCENTRATION, sites),
    }


def sky_visibilities(draw, number, band):
    """`[..., rows]`, for one draw or many."""
    ratio = FREQUENCIES[number] / FREQUENCIES[0]
    image = draw["intensity"] * ratio ** draw["alpha"][..., 0, :, :]
    waves = np.exp(2j * np.pi * (band.u * AXIS[:, None] + band.v * AXIS[:, None, None]))
    return np.tensordot(image, waves, 2) * draw["flux_scale"][..., number, None]


def model_visibilities(draw, number, band):
    gains = (draw["gain_amplitude"] * np.exp(1j * draw["gain_phase"]))[..., number, :, :]
    first, second = (gains[..., band.scan, station] for station in (band.first, band.second))
    return first * second.conj() * sky_visibilities(draw, number, band)


def simulation(random):
    """A draw, and the visibilities that it gives at each band of `coverage`."""
    draw = prior_draw(random)
    return draw, observed(draw, lambda _, v: NOISE * (random.normal(size=(len(v), 2)) @ [1, 1j]))


def observed(draw, noise):
    """`noise` takes a band's number and its signal. The draw's pinned phases become zero."""
    data = []
    for number, band in enumerate(coverage()):
        signal = model_visibilities(draw, number, band)
        seen = signal + noise(number, signal)
        phases = draw["gain_phase"][number]
        removed = _reference_phases(phases, band, seen)
        phases -= removed
        # The noise is circular, so it may turn with the signal.
        turn = removed[band.scan, band.first] - removed[band.scan, band.second]
        data.append(seen * np.exp(-1j * turn))
    return data


def _reference_phases(phases, band, seen):
    """`[scans, stations]`: the phase of each scan's most sensitive station, which is to be zero."""
    power = np.zeros(phases.shape)
    for station in band.first, band.second:
        np.add.at(power, (band.scan, station), np.abs(seen) ** 2)
    return phases * (power == power.max(axis=1, keepdims=True))
