"""Metropolis proposals along valleys that NUTS follows slowly.

Each maps a position and a uniform number u to a new position, keeping volume. 1 − u undoes it.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from chibi_fn.backend import Array, HostArray, matmul, namespace, sum_of_products
from chibi_fn.backend.control import select
from chibi_fn.inference.problem import Problem
from chibi_fn.model.gmrf import eigenvalues, sine_basis
from chibi_fn.model.posterior import Blocks, Posterior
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
    of_instrument: Array
    """The change of its coordinates that hides the move from the data."""

    @classmethod
    def on(cls, host: Problem, *, transposed: bool) -> "Shift":
        grid = host.spec.grid
        cycles = [band.v * grid.dy if transposed else band.u * grid.dx for band in host.bands]
        sides = grid.shape[::-1] if transposed else grid.shape
        return cls(transposed, Translation.on(*sides), _absorbing(host, np.concatenate(cycles)))


def _absorbing(host: Problem, cycles: HostArray) -> Array:
    """Gains follow the sky by themselves, but for those of stations that are too weak to lead."""
    instrument, put = host.posterior.instrument, host.backend.asarray
    observed = np.concatenate([band.visibility for band in host.bands])[None]
    unchanged = put(np.zeros((1, instrument.size)))
    if not instrument.size:
        return unchanged
    turned = put(observed * np.exp(2j * np.pi * _SMALL_PART * cycles))
    before = instrument(put(observed), unchanged).residual

    def likeness(change: Array) -> tuple[Array, Array]:
        after = instrument(turned, change)
        misfit = after.residual - before
        # The pullback also adds the gradient of any prior that is not Gaussian.
        gradient = after.pullback(misfit)[1] - after.pullback(0 * misfit)[1]
        return -0.5 * sum_of_products(misfit, misfit), gradient

    return lbfgs(likeness, unchanged, Diagonal(unchanged + 1), evaluations=20)[0] / _SMALL_PART


def translate(posterior: Posterior, shift: Shift, position: Array, uniform: Array) -> Array:
    """Move each chain's sky by a pixel, backwards where `uniform` is under a half.

    Gains absorb a shift, so only the prior and the field's edges place the source. NUTS cannot
    carry an unresolved core from one pixel to the next at all.
    """
    xp, blocks, prior = namespace(position), posterior.split(position), posterior.field_prior
    mean_image, _ = prior.mean_image(posterior.scalars.values(blocks.scalars))
    mean = -prior.less_mean(xp.zeros_like(blocks.fields), mean_image)

    def mirrored(maps: Array) -> Array:
        return select(uniform < 0.5, xp.flip(maps, axis=-1), maps)

    def turned(maps: Array) -> Array:
        return maps.mT if shift.transposed else maps

    shape = (*mean.shape[:-1], *posterior.shape)
    maps = (mirrored(turned(xp.reshape(each, shape))) for each in (blocks.fields, mean))
    change = xp.where(uniform[:, None] < 0.5, -shift.of_instrument, shift.of_instrument)
    fields = turned(mirrored(shift.of_maps(*maps)))
    return Blocks(fields, blocks.scalars, blocks.instrument + change).join()


def change_floor(posterior: Posterior, position: Array, uniform: Array) -> Array:
    """Change the mean image's floor with δ held, where NUTS holds the image.

    That crosses the long tail of floors that are too faint to see.
    """
    blocks, scalars, prior = posterior.split(position), posterior.scalars, posterior.field_prior
    along = scalars.embedding[scalars.spans.logit_floor, :]
    moved = blocks.scalars + FLOOR_STEP * (2 * uniform[:, None] - 1) * along
    old, new = (prior.mean_image(scalars.values(each))[0] for each in (blocks.scalars, moved))
    return blocks._replace(fields=prior.less_mean(blocks.fields, old / new), scalars=moved).join()
