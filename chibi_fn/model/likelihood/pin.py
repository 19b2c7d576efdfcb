"""A prior that holds a core in one place, where gains would leave the position free.

A bright core fits only at some offsets from the pixels' centres, and chains cannot pass from one
such offset to another. The offset says nothing of the source, so it may as well be chosen.
"""

import numpy as np

from chibi_fn.backend import Array, HostArray, namespace, sum_of_products
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import FWHM_PER_SIGMA, Grid
from chibi_fn.model.likelihood import Likelihood, Prediction
from chibi_fn.model.piece import Values
from chibi_fn.model.sky.raster import Raster

WINDOW = 2.0
"""The FWHM, in beams, of the Gaussian within which the centroid is taken."""
SLACK = 0.02
"""The deviation of that centroid, in pixels."""


def window(east: HostArray, north: HostArray, beam: float) -> HostArray:
    fall = 0.5 * (east**2 + north**2) * (FWHM_PER_SIGMA / WINDOW / beam) ** 2
    # Subnormal numbers in the wings would slow the products.
    return np.asarray(np.exp(-fall) * (fall < 30))


class Pin(Likelihood):
    """On the centroid of the highest band, where the core is sharpest."""

    x: float
    y: float

    def moments(self, grid: Grid, beam: float) -> HostArray:
        """`[3, pixels]`: the window, then its product with each offset in units of the slack."""
        east, north = np.meshgrid(grid.x - self.x, grid.y - self.y)
        offsets = [np.ones(grid.shape), east / grid.dx / SLACK, north / grid.dy / SLACK]
        return np.asarray(window(east, north, beam) * offsets).reshape(3, -1)

    def residual(self, values: Values, rows: Visibilities, predicted: Prediction) -> Array:
        if (raster := predicted.sky.find(Raster)) is None:
            raise ChibiError("a pin needs a Raster")
        image = raster.images(values, rows.plane_frequencies)[-1]
        moments = rows.planned((self, raster.grid), lambda: self.moments(raster.grid, rows.beam))
        sums = sum_of_products(namespace(image).reshape(image, (*image.shape[:-2], 1, -1)), moments)
        return sums[..., 1:] / sums[..., :1]
