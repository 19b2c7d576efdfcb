"""Seeded test images for the VIDA benchmarks: noisy rings with a stray blob."""

import numpy as np

from chibi_fn.images.catalogue import named_template
from chibi_fn.images.grid import UAS, Grid
from chibi_fn.images.template import render

GRID = Grid.square(64, 128 * UAS)
RING = named_template("ring")


def noisy_rings(count, seed=0):
    """Images `[count, y, x]` and the ring templates that they were made from.

    The blob holds up to 15% of the flux, and the noise is up to 10% of the ring's peak.
    """
    random = np.random.default_rng(seed)

    def between(low, high):
        return random.uniform(low, high, count)

    ring = {
        "diameter": between(25, 70) * UAS,
        "width": between(4, 20) * UAS,
        "ellipticity": between(0, 0.4),
        "ellipticity_angle": between(0, np.pi),
        "slash": between(0, 0.9),
        "slash_angle": between(0, 2 * np.pi),
        "x": between(-15, 15) * UAS,
        "y": between(-15, 15) * UAS,
        "flux_fraction": between(0.7, 0.99),
    }
    blob = {"fwhm": between(5, 25) * UAS, "x": between(-50, 50) * UAS, "y": between(-50, 50) * UAS}
    truth = render(RING, ring, GRID)
    stray = render(named_template("round-gaussian"), blob, GRID) * between(0, 0.15)[:, None, None]
    level = (truth.max(axis=(1, 2)) * between(0, 0.1))[:, None, None]
    return truth + stray + level * random.normal(size=truth.shape), truth
