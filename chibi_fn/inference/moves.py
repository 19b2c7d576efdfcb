"""Metropolis proposals along valleys that NUTS follows slowly.

Each maps a position and a uniform number u to a new position, keeping volume. 1 − u undoes it.
"""

from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, matmul, namespace
from chibi_fn.backend.control import select
from chibi_fn.model.gmrf import eigenvalues, sine_basis
from chibi_fn.model.posterior import Posterior

EDGE_FRACTION = 1 / 24
"""How far into the field the repair of its edges may reach. The data must hardly see it."""
FLOOR_STEP = 2.5
"""The largest change of the floor's logit."""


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


def translate(
    posterior: Posterior, transposed: bool, move: Translation, position: Array, uniform: Array
) -> Array:
    """Move each chain's sky by a pixel along x, or along y if `transposed`.

    Gains absorb a shift, so only the prior and the field's edges place the source. NUTS cannot
    carry an unresolved core from one pixel to the next at all.
    """
    xp, blocks, prior = namespace(position), posterior.split(position), posterior.field_prior
    mean_image, _ = prior.mean_image(posterior.scalars.values(blocks.scalars))
    mean = -prior.less_mean(xp.zeros_like(blocks.fields), mean_image)

    def mirrored(maps: Array) -> Array:
        return select(uniform < 0.5, xp.flip(maps, axis=-1), maps)

    def turned(maps: Array) -> Array:
        return maps.mT if transposed else maps

    shape = (*mean.shape[:-1], *posterior.shape)
    moved = move(*(mirrored(turned(xp.reshape(each, shape))) for each in (blocks.fields, mean)))
    return blocks._replace(fields=turned(mirrored(moved))).join()


def change_floor(posterior: Posterior, position: Array, uniform: Array) -> Array:
    """Change the mean image's floor with δ held, where NUTS holds the image.

    That crosses the long tail of floors that are too faint to see.
    """
    blocks, scalars, prior = posterior.split(position), posterior.scalars, posterior.field_prior
    along = scalars.embedding[scalars.spans.logit_floor, :]
    moved = blocks.scalars + FLOOR_STEP * (2 * uniform[:, None] - 1) * along
    old, new = (prior.mean_image(scalars.values(each))[0] for each in (blocks.scalars, moved))
    return blocks._replace(fields=prior.less_mean(blocks.fields, old / new), scalars=moved).join()
