"""A change of coordinates in which bright pixels move linearly in flux.

The data are linear in flux and the prior is Gaussian in its logarithm. In ln I, the data's
curvature therefore follows each pixel's brightness, and no fixed metric suits it. Here a bright
pixel's flux is a softplus of its coordinate: linear near its usual value, exponential well below.
That is done to the image at each of a few frequencies, the pivots.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, matmul, namespace, sum_of_products
from chibi_fn.backend.primitives import add_to_columns, columns_of, replacement_sources, softplus

FAINTEST = 0.1
"""Pixels under this fraction of the sensitivity stay logarithmic."""
PIVOT_SPACING = 0.25
"""In ln ν. Closer images brighten together, and warping them apart would only strain the prior."""
_NEWTON_STEPS = 12


class Warp(NamedTuple):
    """At each pivot, with e = coordinate − `usual` and its weighted mean a, which sets the flux:

    ln I = `usual` + a + ln softplus(`slope` (e − a) + `knee`) − ln softplus(`knee`).
    """

    indices: Array
    """Of the bright pixels, map after map, in rows of flattened fields."""
    sources: Array
    to_pivots: Array
    """[pivots, maps]: from the fields to the log images."""
    from_pivots: Array
    """[maps, pivots]: a change of the fields for each unit change of those."""
    usual: Array
    """[pivots, bright pixels], as are all below."""
    weight: Array
    knee: Array
    slope: Array
    """Makes the map the identity to first order."""
    at_knee: Array
    """softplus(knee)"""

    def __call__(self, rows: Array) -> tuple[Array, Array]:
        """The warped rows, and the log Jacobian up to a constant."""
        xp, (images, replace) = namespace(rows), self._open(rows)
        excess = images - self.usual
        level = sum_of_products(excess, self.weight)[..., None]
        argument = self.slope * (excess - level) + self.knee
        log_flux = xp.log(flux := softplus(argument))
        # Each pixel's own derivative is its slope times the exponential of this.
        log_rate = argument - flux - log_flux
        total = sum_of_products(xp.exp(-log_rate), self.weight / self.slope)
        log_jacobian = xp.sum(xp.sum(log_rate, axis=-1) + xp.log(total), axis=-1)
        return replace(log_flux + (self.usual - xp.log(self.at_knee)) + level), log_jacobian

    def invert(self, rows: Array) -> Array:
        xp, (images, replace) = namespace(rows), self._open(rows)
        excess = images - self.usual
        level = xp.log(sum_of_products(xp.exp(excess), self.weight))[..., None]
        # The level zeroes the mean departure. Newton's method on exp(−level) never overshoots.
        for _ in range(_NEWTON_STEPS):
            flux = self.at_knee * xp.exp(excess - level)
            sigmoid = -xp.expm1(-flux)
            departure = (flux + xp.log(sigmoid) - self.knee) / self.slope
            pixels = self.usual + level + departure
            fall = sum_of_products(flux / (sigmoid * self.slope), self.weight)
            level -= xp.log1p(-sum_of_products(departure, self.weight) / fall)[..., None]
        return replace(pixels)

    def _open(self, rows: Array) -> tuple[Array, Callable[[Array], Array]]:
        """The bright pixels at the pivots, and a function that puts others in their place."""
        xp, chains, is_plain = namespace(rows), rows.shape[0], self.to_pivots.shape == (1, 1)
        maps = xp.reshape(
            columns_of(rows, self.indices, self.sources), (chains, self.to_pivots.shape[1], -1)
        )
        images = maps if is_plain else matmul(self.to_pivots, maps)

        def replace(new: Array) -> Array:
            change = new - images if is_plain else matmul(self.from_pivots, new - images)
            return add_to_columns(
                rows, self.indices, self.sources, xp.reshape(change, (chains, -1))
            )

        return images, replace


def pivot_matrix(log_frequencies: HostArray, order: int) -> HostArray:
    """`Warp.to_pivots` for a polynomial of that `order`, with bands at these ln(ν/ν₀)."""
    for count in range(order + 1, 1, -1):
        wanted = np.linspace(log_frequencies.min(), log_frequencies.max(), count)
        pivots = log_frequencies[np.abs(log_frequencies - wanted[:, None]).argmin(axis=1)]
        if np.diff(pivots).min() >= PIVOT_SPACING:
            return np.vander(pivots, order + 1, increasing=True)
    return np.ones((1, 1))


def fit_warp(
    images: HostArray, sensitivity: float, to_pivots: HostArray, size: int, depth: float
) -> Warp:
    """For rows of `size`, and the usual `images[pivots, pixels]` in any unit.

    Flux stays linear down to about the factor `depth` below its usual value.
    """
    (pivots, maps), brightest = to_pivots.shape, images.max(axis=0)
    count = max(1, int(np.count_nonzero(brightest >= FAINTEST * sensitivity)))
    # From a ladder of sizes, so that a new fit can often use code compiled for the last.
    count = round(2 ** (round(2 * math.log2(count)) / 2))
    pixels = np.sort(np.argsort(-brightest, kind="stable")[:count])
    indices = (pixels + len(brightest) * np.arange(maps)[:, None]).ravel()
    from_pivots = np.eye(maps, pivots) @ np.linalg.inv(to_pivots[:, :pivots])
    bright = np.maximum(images[:, pixels], 1e-6 * images.max())
    at_knee = np.minimum(bright / sensitivity, depth)
    knee, slope = np.log(np.expm1(at_knee)), at_knee / -np.expm1(-at_knee)
    return Warp(
        *(indices, replacement_sources(size, indices), to_pivots, from_pivots),
        *(np.log(bright), bright / bright.sum(axis=1, keepdims=True), knee, slope, at_knee),
    )
