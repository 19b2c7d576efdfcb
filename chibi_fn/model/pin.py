"""A prior that holds a core in one place, where gains would leave the position free.

A bright core fits only at some offsets from the pixels' centres, and chains cannot pass from one
such offset to another. The offset says nothing of the source, so it may as well be chosen.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, matmul, namespace, sum_of_products
from chibi_fn.images.grid import FWHM_PER_SIGMA, Grid

WINDOW = 2.0
"""The FWHM, in beams, of the Gaussian within which the centroid is taken."""
SLACK = 0.02
"""The deviation of that centroid, in pixels."""


def window(east: HostArray, north: HostArray, beam: float) -> HostArray:
    fall = 0.5 * (east**2 + north**2) * (FWHM_PER_SIGMA / WINDOW / beam) ** 2
    # Subnormal numbers in the wings would slow the products.
    return np.asarray(np.exp(-fall) * (fall < 30))


class Pin(NamedTuple):
    """On the centroid of the highest band, where the core is sharpest."""

    moments: Array
    """[3, pixels]: the window, then its product with each offset in units of the slack."""
    is_highest: Array
    """[bands, 1]"""

    @classmethod
    def on(cls, grid: Grid, place: tuple[float, ...], beam: float, bands: int) -> "Pin":
        east, north = np.meshgrid(grid.x - place[0], grid.y - place[1])
        offsets = [np.ones(grid.shape), east / grid.dx / SLACK, north / grid.dy / SLACK]
        moments = window(east, north, beam) * offsets
        return cls(moments.reshape(3, -1), np.eye(bands)[:, -1:])

    def __call__(self, bands: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The residual for `bands[..., bands, pixels]`, and the pullback from it."""
        xp = namespace(bands)
        sums = sum_of_products(bands[..., -1:, :], self.moments)
        flux, offset = sums[..., :1], sums[..., 1:] / sums[..., :1]

        def pullback(of: Array) -> Array:
            of_sums = xp.concat((-sum_of_products(of, offset)[..., None], of), axis=-1) / flux
            return matmul(self.is_highest * of_sums[..., None, :], self.moments)

        return -offset, pullback
