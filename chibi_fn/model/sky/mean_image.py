"""The shape about which a raster's pixels fluctuate (CHIBI eq. 7)."""

import numpy as np

from chibi_fn.backend import Array
from chibi_fn.images.grid import FWHM_PER_SIGMA, Grid
from chibi_fn.model.piece import Piece, Values


class MeanImage(Piece):
    def __call__(self, values: Values, grid: Grid) -> Array:
        """`[..., pixels]`, row after row, with a mean of one."""
        raise NotImplementedError


class GaussianMean(MeanImage):
    """On the phase centre, where it stays when the grid is off-centre."""

    fwhm: float

    def __call__(self, values: Values, grid: Grid) -> Array:
        exponent = -0.5 * (grid.x**2 + grid.y[:, None] ** 2) * (FWHM_PER_SIGMA / self.fwhm) ** 2
        image = np.exp(exponent - exponent.max()).ravel()
        image /= image.mean()
        # Subnormal numbers in the wings would slow every product that they enter.
        return image * (image > 1e-20)
