"""A prior that holds a source without a core in one place, where gains leave the position free."""

import math

import numpy as np

from chibi_fn.backend import Array, HostArray, matmul, namespace, sum_of_products
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import FWHM_PER_SIGMA
from chibi_fn.model.likelihood import Likelihood, Prediction
from chibi_fn.model.piece import Values
from chibi_fn.model.sky.raster import Raster

SLACK = 0.04
"""The deviation of the centroid, in beams."""


class Tether(Likelihood):
    """On the centroid of the squared, beam-blurred image, which faint emission hardly moves.

    It is held near `x` and `y`. That says nothing of the source, and spares the sampler a
    slow drift. The draws are still aligned afterwards.
    """

    x: float = 0.0
    y: float = 0.0

    def residual(self, values: Values, rows: Visibilities, predicted: Prediction) -> Array:
        if (raster := predicted.sky.find(Raster)) is None:
            raise ChibiError("a tether needs a Raster")
        (x, along_x), (y, along_y) = (_blur(a, rows.beam) for a in (raster.grid.x, raster.grid.y))
        image, xp = values["intensity"], namespace(values["intensity"])
        blurred = matmul(along_y, matmul(image, along_x.T)) * (1 / raster.flux)
        weight = xp.reshape(blurred * blurred, (*image.shape[:-2], 1, -1))
        offsets = np.reshape(np.meshgrid(x - self.x, y - self.y), (2, -1)) / (SLACK * rows.beam)
        sums = sum_of_products(weight, np.vstack([np.ones(offsets.shape[1]), offsets]))
        return sums[..., 1:] / sums[..., :1]


def _blur(axis: HostArray, beam: float) -> tuple[HostArray, HostArray]:
    """Points a third of a beam apart, and the beam from each to the pixels."""
    points = np.linspace(axis[0], axis[-1], min(math.ceil(3 * np.ptp(axis) / beam) + 1, len(axis)))
    fall = 0.5 * ((points[:, None] - axis) * FWHM_PER_SIGMA / beam) ** 2
    # Subnormal numbers in the wings would slow the products.
    return points, np.exp(-fall) * (fall < 20)
