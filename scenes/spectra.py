"""A core and a knot of known spectra, and runs that fit them with one law or another."""

import numpy as np

from chibi_fn import open_results
from scenes.jets import FREQUENCIES, imaged, observed

ABSORBED = 14.0, -0.7
"""The turnover in GHz, and the thin index."""
MODELS = {order: {"order": order} for order in range(3)}
MODELS["absorbed"] = {"law": "self-absorbed:turnover=10GHz"}
OPTIONS = {
    **{"fov": "4mas,3mas", "pixels": (12, 9), "centre": "-0.7mas,0mas", "hold_out": 0.5},
    **{"chains": 2, "warmup": 40, "draws": 50},
}


def self_absorbed(frequency, turnover, thin):
    return frequency**2.5 * -np.expm1(-((frequency / 1e9 / turnover) ** (thin - 2.5)))


def source(seed, frequency, order):
    """A core and a knot. With `order` 2 the core's spectrum curves, by 10% at the middle band.

    With `absorbed` it turns over there.
    """
    random, log_ratio = np.random.default_rng(seed), np.log(frequency / FREQUENCIES[0])
    index = random.normal([0.3, -0.7], 0.1)
    curvature = np.array([-0.4, 0.0]) * (order == 2)
    span = np.log(FREQUENCIES[-1] / FREQUENCIES[0])
    flux = [1.0, 0.6] * np.exp(log_ratio * (index + curvature * (log_ratio - span)))
    if order == "absorbed":
        flux[0] = self_absorbed(frequency, *ABSORBED) / self_absorbed(FREQUENCIES[0], *ABSORBED)
    return [[0.0, 0.0, 0.5, flux[0]], [-1.4, random.normal(0, 0.2), 0.6, flux[1]]]


def runs_of(folder, seed, truth, orders, **options):
    bands = [
        observed(source(seed, each, truth), each, seed, scans=6, sigma=0.02, longest=2.6e8)
        for each in FREQUENCIES
    ]
    paths = {order: f"{folder}/true{truth}-seed{seed}-order{order}.zarr" for order in orders}
    return {
        order: open_results(imaged(path, bands, seed=seed, **MODELS[order] | OPTIONS | options))
        for order, path in paths.items()
    }
