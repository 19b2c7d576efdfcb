"""A low-rank metric whose directions are kept on a few patterns of each axis.

The data see a small part of the field, through few baselines. So the stiff directions nearly lie
in the product of a small basis along y and one along x. Dense, they would outgrow the processor's
cache, and reading them would take longer than the gradient.
"""

import math
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, backend_of, matmul, namespace, to_host
from chibi_fn.sampling.metric import LowRank, with_curvature

_FITS_IN_CACHE = 2**18
_BASIS_STEP = 8


class Patterns(NamedTuple):
    """An orthonormal projection of vectors that begin with `maps` maps. The rest is kept."""

    along_y: Array
    """[patterns, y]"""
    along_x: Array
    """[x, patterns]"""
    maps: int

    def reduce(self, vector: Array) -> Array:
        return _transform_maps(vector, self.maps, self.along_y, self.along_x)

    def expand(self, vector: Array) -> Array:
        return _transform_maps(vector, self.maps, self.along_y.mT, self.along_x.mT)


def _transform_maps(vector: Array, maps: int, left: Array, right: Array) -> Array:
    xp, shape = namespace(vector), (left.shape[1], right.shape[0])
    end = maps * math.prod(shape)
    moved = matmul(matmul(left, xp.reshape(vector[:, :end], (-1, *shape))), right)
    return xp.concat((xp.reshape(moved, (vector.shape[0], -1)), vector[:, end:]), axis=-1)


def compressed(dense: LowRank, maps: int, shape: tuple[int, int], lost: float) -> LowRank:
    """Nearly the same metric, or `dense` itself where that is as fast.

    `lost` is what a direction may lose on average, against the prior's curvature of one.
    """
    xp, backend = namespace(dense.change), backend_of(dense.change)
    rank, size = dense.directions.shape
    if rank * size <= _FITS_IN_CACHE:
        return dense
    stiff = dense.directions * xp.sqrt((1 + dense.change) ** -2 - 1)[:, None]
    pictures = xp.reshape(stiff[:, : maps * math.prod(shape)], (-1, *shape))
    along_y, along_x = (_basis(each, lost * rank / 2) for each in (pictures.mT, pictures))
    if along_y.shape[1] * along_x.shape[1] > math.prod(shape) / 2:
        return dense
    patterns = Patterns(backend.asarray(along_y.T), backend.asarray(along_x), maps)
    small = with_curvature(
        dense.base, patterns.reduce(stiff) * math.sqrt(rank), max_rank=rank, least=0
    )
    return small._replace(subspace=patterns)


def _basis(pictures: Array, allowance: float) -> HostArray:
    """`[pixels, patterns]` for the last axis: enough to lose under `allowance` of the curvature."""
    xp = namespace(pictures)
    rows = xp.reshape(xp.astype(pictures, xp.float64), (-1, pictures.shape[-1]))
    curvature, vectors = np.linalg.eigh(to_host(rows.mT @ rows))
    needed = max(1, int(np.count_nonzero(np.cumsum(curvature) > allowance)))
    basis: HostArray = vectors[:, ::-1][:, : _BASIS_STEP * math.ceil(needed / _BASIS_STEP)]
    return basis
