"""As `prior_simulation`, for the default model, which also fits its noise and its priors' widths.

The draw is written from docs/model.md without the model's code. Half of the simulations are pinned
and half tethered, by rejection.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import expit

import chibi_fn as chibi
from chibi_fn.images.grid import UAS
from scenes import prior_simulation as plain
from scenes import simulated_posterior
from scenes.prior_simulation import AXIS, LONGEST, NOISE, SIDE

BEAM = 1 / LONGEST
PIVOT = math.pi / BEAM
_LINE = 2 * np.eye(SIDE) - np.eye(SIDE, k=1) - np.eye(SIDE, k=-1)
_SQUARED, _WAVES = np.linalg.eigh(np.kron(_LINE, np.eye(SIDE)) + np.kron(np.eye(SIDE), _LINE))
_PLACES = AXIS + 1j * AXIS[:, None]


def _log_normal(random, median, deviation, size=None):
    return median * np.exp(random.normal(0, deviation, size))


def _sky(random):
    sigma = np.add([0.8, 0], _log_normal(random, np.array([0.8, 1 / 3]), np.array([0.8, 1.0])))
    rho, order = BEAM + _log_normal(random, 1.5 * BEAM, 1.0, 2), random.normal(2, 0.2, 2)
    level = sigma * (PIVOT**2 + rho**-2) ** ((order - 1) / 2)
    deviations = level * (_SQUARED[:, None] + rho**-2) ** (-order / 2)
    delta, alpha = (_WAVES @ (deviations * random.normal(size=(SIDE**2, 2)))).T.reshape(2, SIDE, -1)
    fwhm, flatness, falloff = (
        _log_normal(random, *each) for each in ((plain.MEAN_FWHM, 1), (2, 0.6), (2, 0.7))
    )
    radius, floor = np.sqrt(np.abs(_PLACES) ** 2 + 1 / 6), expit(random.normal(-5, 2))
    peak = (1 + (2 ** (1 / falloff) - 1) * (2 * radius / fwhm) ** flatness) ** -falloff
    shape = ((1 - floor) * peak / peak.sum() + floor / SIDE**2) * np.exp(delta)
    flux, offset = _log_normal(random, plain.FLUX, plain.FLUX_PRIOR), random.normal()
    return {
        **{"intensity": flux * shape / shape.sum(), "alpha": (offset + alpha)[None]},
        **{"flux": flux, "floor": floor, "alpha_offset": np.array([offset])},
        **{"sigma": sigma, "rho": rho, "smoothness": order},
        **{"mean_fwhm_uas": fwhm / UAS, "mean_flatness": flatness, "mean_falloff": falloff},
    }


def _strain(sky, is_pinned):
    """The distance of the centroid from the middle, in deviations of its prior."""
    if is_pinned:
        weight = sky["intensity"] * 2 ** sky["alpha"][0] * 16 ** -(np.abs(_PLACES / BEAM / 2) ** 2)
        return abs(np.average(_PLACES, weights=weight)) / 0.02
    blur = 16 ** -(((AXIS - AXIS[:, None]) / BEAM) ** 2)
    return abs(np.average(_PLACES, weights=(blur @ sky["intensity"] @ blur) ** 2)) / (0.04 * BEAM)


def prior_draw(random, is_pinned):
    while _strain(sky := _sky(random), is_pinned) ** 2 / 2 > random.exponential():
        pass
    bands, stations = len(plain.FREQUENCIES), len(plain.STATIONS)
    width = 0.02 + _log_normal(random, 0.1, 1.0, stations)
    offset_width, sites = _log_normal(random, 0.05, 1.0, stations), (bands, plain.SCANS, stations)
    offsets = offset_width * random.normal(size=(bands, 1, stations))
    return sky | {
        "flux_scale": _log_normal(random, 1, plain.FLUX_ERROR, bands),
        **{"gain_width": width, "gain_offset_width": offset_width},
        "gain_amplitude": np.exp(offsets + width * random.normal(size=sites)),
        "gain_phase": random.vonmises(0, plain.PHASE_CONCENTRATION, sites),
        "noise_scale": _log_normal(random, 1, 1.0, bands),
        "noise_floor": random.exponential(0.05, bands),
        "noise_tail": random.beta(1, 4, bands) / 4,
    }


def simulation(random, is_pinned):
    draw = prior_draw(random, is_pinned)

    def noise(number, signal):
        scale, floor, tail = (draw[f"noise_{n}"][number] for n in ("scale", "floor", "tail"))
        precision = random.gamma(0.5 / tail, 2 * tail, len(signal))
        white = random.normal(size=(len(signal), 2)) @ [1, 1j]
        return white * np.hypot(scale * NOISE, floor * np.abs(signal)) / np.sqrt(precision)

    return draw, plain.observed(draw, noise)


def posterior_of(data, is_pinned, precision="float32"):
    raster = replace(
        simulated_posterior.RASTER,
        mean=chibi.MoffatMean(plain.MEAN_FWHM),
        field_prior=chibi.Matern(PIVOT),
    )
    likelihood = [chibi.FittedNoise(), chibi.Pin(0.0, 0.0) if is_pinned else chibi.Tether()]
    gains = chibi.StationGains(fitted=chibi.GainWidths())
    return simulated_posterior.posterior_of(
        data, NOISE, precision, sky=raster, gains=gains, likelihood=likelihood
    )


def measured(draw, data):
    return simulated_posterior.measured(draw, data) | {
        "σ of α": draw["sigma"][..., 1],
        "smoothness": draw["smoothness"][..., 0],
        **{f"mean's {n}": draw[f"mean_{n}"] for n in ("flatness", "falloff")},
        "mean's FWHM": draw["mean_fwhm_uas"],
        **{f"noise {n}": draw[f"noise_{n}"][..., 0] for n in ("scale", "floor", "tail")},
        "gain width": draw["gain_width"][..., 1],
        "gain offset width": draw["gain_offset_width"][..., 2],
    }
