"""Metropolis proposals along valleys that NUTS follows slowly.

Each maps a position and a uniform number u to a new position, keeping volume. 1 − u undoes it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np

from chibi_fn.backend import (
    Array,
    HostArray,
    matmul,
    namespace,
    sum_of_products,
    to_host,
    with_gradient,
)
from chibi_fn.backend.control import recorded, select
from chibi_fn.inference.pixels import mean_image
from chibi_fn.model.posterior import Parts, Posterior
from chibi_fn.model.sky.fields import eigenvalues, sine_basis
from chibi_fn.model.sky.raster import less_mean
from chibi_fn.sampling.metric import Diagonal
from chibi_fn.sampling.optimise import lbfgs

Proposal: TypeAlias = Callable[[Array, Array], Array]

EDGE_FRACTION = 1 / 24
"""How far into the field the repair of its edges may reach. The data must hardly see it."""
FLOOR_STEP = 2.5
"""The largest change of the floor's logit."""
_SMALL_PART = 0.05
"""Of a pixel, over which no phase wraps."""


class Translation(NamedTuple):
    """Along the last axis of the maps.

    A plain roll would break the GMRF's zero boundary. So the column that wraps round is also
    spread inward as the GMRF would spread it: added at the edge where it arrives, and taken from
    the edge that it left. The map keeps volume, and its mirror image is its inverse.
    """

    sine: Array
    repair: Array
    """[modes across, pixels along]"""

    @classmethod
    def on(cls, across: int, along: int) -> "Translation":
        rate = 2 * np.arcsinh(0.5 * np.sqrt(eigenvalues(across)))
        decay = np.maximum(rate, 1 / (EDGE_FRACTION * along))[:, None]
        step: HostArray = np.arange(along)
        repair = (np.exp(-decay * step) - np.exp(-decay * (along - step))) * (step > 0)
        return cls(sine_basis(across), repair)

    def __call__(self, maps: Array, mean: Array) -> Array:
        """Only the departure from `mean` has that boundary, so only it is rolled and repaired."""
        xp = namespace(maps)
        # Half of the mean's own move comes before and half after, which keeps the mirror symmetry.
        half, none = 0.5 * (mean[..., :-1] - mean[..., 1:]), xp.zeros_like(mean[..., :1])
        field = maps - mean + xp.concat((half, none), axis=-1)
        edge = field[..., -1:]
        rolled = xp.concat((edge, field[..., :-1] + half), axis=-1)
        return rolled + matmul(self.sine, matmul(self.sine, edge) * self.repair) + mean


class Shift(NamedTuple):
    """A move of the sky by one pixel along x, or along y if `transposed`."""

    transposed: bool
    of_maps: Translation
    of_gains: Array
    """The change of their coordinates that hides the move from the data."""

    @classmethod
    def on(cls, posterior: Posterior, *, transposed: bool) -> "Shift":
        grid, rows = posterior.model.grid, posterior.rows
        cycles = rows.v * grid.dy if transposed else rows.u * grid.dx
        sides = grid.shape[::-1] if transposed else grid.shape
        return cls(transposed, Translation.on(*sides), _absorbing(posterior.on_host, cycles))


def _absorbing(host: Posterior, cycles: HostArray) -> Array:
    """Gains follow the sky by themselves, but for those of stations that are too weak to lead."""
    put, observed = host.backend.asarray, host.rows.visibility[None]
    unchanged = put(host.split(np.zeros((1, host.size))).gains)
    if not host.model.gains:
        return unchanged
    start = host.backend.asarray(host.parameters.start[None])
    coordinates = partial(host.gain_coordinates, to_host(recorded(host.parameters.values)(start)))

    def likeness(change: Array, seen: Array, turned: Array) -> Array:
        before, after = coordinates(seen, 0 * change), coordinates(turned, change)
        changes = after.residual - before.residual, after.tension - before.tension
        return -0.5 * sum(sum_of_products(each, each) for each in changes)

    given = put(observed), put(observed * np.exp(2j * np.pi * _SMALL_PART * cycles))
    best, _ = lbfgs(
        with_gradient(likeness), unchanged, Diagonal(unchanged + 1), evaluations=20, args=given
    )
    return best / _SMALL_PART


def translate(posterior: Posterior, shift: Shift, position: Array, uniform: Array) -> Array:
    """Move each chain's sky by a pixel, backwards where `uniform` is under a half.

    Gains absorb a shift, so only the prior and the field's edges place the source. NUTS cannot
    carry an unresolved core from one pixel to the next at all.
    """
    xp, parts = namespace(position), posterior.split(position)
    mean = -less_mean(xp.zeros_like(parts.fields), mean_image(posterior, position))

    def mirrored(maps: Array) -> Array:
        return select(uniform < 0.5, xp.flip(maps, axis=-1), maps)

    def turned(maps: Array) -> Array:
        return maps.mT if shift.transposed else maps

    maps = (mirrored(turned(posterior.model.raster.as_maps(each))) for each in (parts.fields, mean))
    change = xp.where(uniform[:, None] < 0.5, -shift.of_gains, shift.of_gains)
    fields = turned(mirrored(shift.of_maps(*maps)))
    return Parts(fields, parts.scalars, parts.gains + change).join()


def change_floor(posterior: Posterior, position: Array, uniform: Array) -> Array:
    """Change the mean image's floor with δ held, where NUTS holds the image.

    That crosses the long tail of floors that are too faint to see.
    """
    moved = posterior.moved(position, "floor", FLOOR_STEP * (2 * uniform[:, None] - 1))
    return about_new_mean(posterior, position, moved)


def about_new_mean(posterior: Posterior, position: Array, moved: Parts) -> Array:
    """With the scalars of `moved`, and the same fluctuations about the mean image."""
    ratio = mean_image(posterior, position) / mean_image(posterior, moved.join())
    return moved._replace(fields=less_mean(moved.fields, ratio)).join()
