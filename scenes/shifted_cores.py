"""A jet whose core moves with frequency by a known amount, and runs of it."""

import numpy as np

from chibi_fn.analysis.cores.position import law
from scenes.jets import FREQUENCIES, imaged, observed

SHIFT, K = 0.25, 1.0
"""In mas between the outer bands: 0.28 of the lowest band's beam."""
FAINT = np.array([1, 1, 1.6, 0.25])
"""Factors on each knot's place, width and flux, for a jet that registers poorly."""
OPTIONS = {
    **{"fov": "7.2mas,3.2mas", "pixels": (36, 16), "centre": "-2.2mas,0mas"},
    **{"order": 2, "chains": 2, "warmup": 50, "draws": 50},
}


def true_shifts(shift):
    return shift * law(np.array(FREQUENCIES), K, (FREQUENCIES[0], FREQUENCIES[-1]))


def jet(seed, band, shift, faint=False):
    """A core that narrows with frequency, and to its west three knots on a faint bridge.

    The jet's spectrum steepens along it, and differs from knot to knot.
    """
    random, ratio = np.random.default_rng(seed), FREQUENCIES[band] / FREQUENCIES[0]
    core = [-true_shifts(shift)[band], 0.0, 0.3 / ratio**0.5, ratio**0.3]
    west = np.array([2.0, 3.3, 4.6]) + random.uniform(-0.2, 0.2, 3)
    index = -0.6 - 0.06 * west + random.normal(0, 0.1, 3)
    knots = [-west, random.normal(0, 0.2, 3), [0.35, 0.45, 0.55], [0.25, 0.15, 0.1] * ratio**index]
    west = np.arange(1.0, 4.6, 0.4)
    bridge = [-west, 0 * west, 0.5 + 0 * west, 0.03 / west * ratio ** (-0.6 - 0.06 * west)]
    thin = np.vstack([np.transpose(knots), np.transpose(bridge)])
    return np.vstack([core, thin * FAINT**faint])


def run_of(folder, seed, shift, faint=False, **options):
    bands = [
        observed(jet(seed, band, shift, faint), frequency, seed, scans=4, sigma=0.02, longest=4e8)
        for band, frequency in enumerate(FREQUENCIES)
    ]
    return imaged(
        f"{folder}/shift{shift:g}{'-faint' * faint}-seed{seed}.zarr",
        bands,
        seed=seed,
        **OPTIONS | options,
    )
