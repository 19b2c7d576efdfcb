"""Metrics for NUTS and the optimiser, and their estimation on the host."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, backend_of, matmul, namespace, to_host
from chibi_fn.sampling.integrator import Metric

_RANK_STEP, _COLUMNS_AT_ONCE = 8, 4096


class Diagonal(NamedTuple):
    scale: Array
    """The deviation of each coordinate."""

    def push(self, whitened: Array) -> Array:
        return self.scale * whitened

    def pull(self, gradient: Array) -> Array:
        return self.scale * gradient


class Subspace(Protocol):
    """A named tuple of arrays for an orthonormal projection."""

    def reduce(self, vector: Array) -> Array: ...

    def expand(self, vector: Array) -> Array: ...


class LowRank(NamedTuple):
    """A base metric, rescaled along a few orthonormal directions of its whitened space."""

    base: Metric
    directions: Array
    """[rank, size]"""
    change: Array
    """The factor on the deviation along each direction, less one."""
    subspace: Subspace | None = None
    """If given, the directions are in its coordinates."""

    def push(self, whitened: Array) -> Array:
        return self.base.push(self._rescale(whitened))

    def pull(self, gradient: Array) -> Array:
        return self._rescale(self.base.pull(gradient))

    def _rescale(self, vector: Array) -> Array:
        within = self.subspace.reduce(vector) if self.subspace else vector
        change = matmul(matmul(within, self.directions.mT) * self.change, self.directions)
        return vector + (self.subspace.expand(change) if self.subspace else change)


def with_curvature(base: Metric, probes: Array, *, max_rank: int, least: float) -> LowRank:
    """Add to the mass the covariance of `probes[count, size]`, which are pulled through `base`.

    Only directions that it stiffens by a factor over `least` are kept, in a round number.
    """
    xp, backend, count = namespace(probes), backend_of(probes), probes.shape[0]

    def precise_blocks() -> Iterator[Array]:
        for first in range(0, probes.shape[1], _COLUMNS_AT_ONCE):
            last = min(first + _COLUMNS_AT_ONCE, probes.shape[1])
            yield xp.astype(probes[:, first:last], xp.float64)

    gram = to_host(sum(each @ each.mT for each in precise_blocks())) / count
    curvature, weights = (each[..., ::-1] for each in np.linalg.eigh(gram))
    wanted = _RANK_STEP * max(1, round(np.count_nonzero(1 + curvature > least) / _RANK_STEP))
    rank = max(1, min(wanted, max_rank, int(np.count_nonzero(curvature > 1e-9 * curvature[0]))))
    curvature = np.maximum(curvature[:rank], 1e-30)
    mixing = Backend(xp, "float64", backend.device).asarray(
        (weights[:, :rank] / np.sqrt(count * curvature)).T
    )
    directions = xp.concat(
        [xp.astype(mixing @ each, probes.dtype) for each in precise_blocks()], axis=1
    )
    return LowRank(base, directions, backend.asarray((1 + curvature) ** -0.5 - 1))


def fit_to_draws(positions: HostArray, gradients: HostArray, *, least: float = 2.0) -> LowRank:
    """A metric for any density, from draws `[count, size]` and the gradients there.

    It solves Σ cov(gradients) Σ = cov(draws), on the diagonal and then within the draws' span.
    For a Gaussian that is exact once there are more draws than dimensions.
    """
    spread, pull = positions.std(axis=0), gradients.std(axis=0)
    moved = (spread > 0) & (pull > 0)
    scale = np.sqrt(np.where(moved, spread, 1) / np.where(moved, pull, 1))
    draws, scores = (each - each.mean(axis=0) for each in (positions / scale, gradients * scale))
    span = np.linalg.qr(np.concatenate([draws, scores]).T)[0]
    of_draws, of_scores = (_covariance(each @ span) for each in (draws, scores))
    root, inverse_root = _power(of_scores, 0.5), _power(of_scores, -0.5)
    variance, axes = np.linalg.eigh(
        inverse_root @ _power(root @ of_draws @ root, 0.5) @ inverse_root
    )
    departure = np.abs(np.log(variance))
    keep = departure >= min(np.log(least), departure.max())
    return LowRank(Diagonal(scale), (span @ axes[:, keep]).T, np.sqrt(variance[keep]) - 1)


def _covariance(rows: HostArray) -> HostArray:
    # The ridge leaves directions that the draws do not span as they are.
    covariance: HostArray = rows.T @ rows / len(rows) + 1e-6 * np.eye(rows.shape[1])
    return covariance


def _power(matrix: HostArray, exponent: float) -> HostArray:
    values, vectors = np.linalg.eigh(matrix)
    power: HostArray = vectors * np.maximum(values, 1e-12) ** exponent @ vectors.T
    return power
