"""A change of coordinates in which bright pixels move linearly in flux.

The data are linear in flux and the prior is Gaussian in its logarithm. In ln I, the data's
curvature therefore follows each pixel's brightness, and no fixed metric suits it. Here a bright
pixel's flux is a softplus of its coordinate: linear near its usual value, exponential well below.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, namespace, sum_of_products
from chibi_fn.backend.primitives import replace_at, replacement_sources

DEEPEST_KNEE = 3.0
"""Flux stays linear down to about this factor below its usual value. More steepens the prior."""
FAINTEST = 0.1
"""Pixels under this fraction of the sensitivity stay logarithmic."""
_NEWTON_STEPS = 12


class Warp(NamedTuple):
    """With e = coordinate − `usual`, and its weighted mean a, which normalising I₀ cancels:

    ln I = `usual` + a + ln softplus(`slope` (e − a) + `knee`) − ln softplus(`knee`).
    """

    indices: Array
    """Of the bright pixels, in rows of flattened fields."""
    sources: Array
    usual: Array
    weight: Array
    knee: Array
    slope: Array
    """Makes the map the identity to first order."""
    at_knee: Array
    """softplus(knee)"""

    def __call__(self, rows: Array) -> tuple[Array, Array, Callable[[Array, float], Array]]:
        """The warped rows, the log Jacobian, and the pullback from cotangents of the two."""
        xp = namespace(rows)
        excess = xp.take(rows, self.indices, axis=-1) - self.usual
        level = sum_of_products(excess, self.weight)[..., None]
        argument = self.slope * (excess - level) + self.knee
        size = xp.abs(argument)
        softplus = 0.5 * (argument + size) + xp.log1p(xp.exp(-size))
        steepness = self.slope * xp.exp(argument - softplus)
        rate = steepness / softplus
        share = self.weight / rate
        total = xp.sum(share, axis=-1, keepdims=True)
        log_jacobian = xp.sum(xp.log(rate), axis=-1) + xp.log(total[..., 0])

        def pullback(of_rows: Array, of_jacobian: float) -> Array:
            of_pixels = xp.take(of_rows, self.indices, axis=-1)
            of_log_rate = of_jacobian - share * (of_jacobian / total)
            of_departure = of_pixels * rate + of_log_rate * (self.slope - steepness - rate)
            of_level = xp.sum(of_pixels - of_departure, axis=-1, keepdims=True)
            return self._replace_in(of_rows, of_departure + of_level * self.weight)

        pixels = xp.log(softplus / self.at_knee) + self.usual + level
        return self._replace_in(rows, pixels), log_jacobian, pullback

    def invert(self, rows: Array) -> Array:
        xp = namespace(rows)
        excess = xp.take(rows, self.indices, axis=-1) - self.usual
        level = xp.log(sum_of_products(xp.exp(excess), self.weight))[..., None]
        # The level zeroes the mean departure. Newton's method on exp(−level) never overshoots.
        for _ in range(_NEWTON_STEPS):
            softplus = self.at_knee * xp.exp(excess - level)
            sigmoid = -xp.expm1(-softplus)
            departure = (softplus + xp.log(sigmoid) - self.knee) / self.slope
            pixels = self.usual + level + departure
            fall = sum_of_products(softplus / (sigmoid * self.slope), self.weight)
            level -= xp.log1p(-sum_of_products(departure, self.weight) / fall)[..., None]
        return self._replace_in(rows, pixels)

    def _replace_in(self, rows: Array, pixels: Array) -> Array:
        return replace_at(rows, self.indices, pixels, sources=self.sources)


def fit_warp(image: HostArray, sensitivity: float, size: int) -> Warp:
    """For rows of `size` that begin with the pixels of the usual `image`, flat, in any unit."""
    count = max(1, np.count_nonzero(image >= FAINTEST * sensitivity))
    # From a ladder of sizes, so that a new fit can often use code compiled for the last.
    count = round(2 ** (round(2 * math.log2(count)) / 2))
    indices = np.sort(np.argsort(-image, kind="stable")[:count])
    bright = image[indices]
    at_knee = np.minimum(bright / sensitivity, DEEPEST_KNEE)
    knee, slope = np.log(np.expm1(at_knee)), at_knee / -np.expm1(-at_knee)
    sources = replacement_sources(size, indices)
    return Warp(indices, sources, np.log(bright), bright / bright.sum(), knee, slope, at_knee)
