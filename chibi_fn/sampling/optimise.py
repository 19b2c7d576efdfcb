"""Batched L-BFGS, to find where sampling starts."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import Array, accelerate, backend_of, namespace, sum_of_products
from chibi_fn.backend.control import select
from chibi_fn.sampling.integrator import Metric, Phase, phase_at

MEMORY = 10


class _Pair(NamedTuple):
    move: Array
    change: Array
    inverse_curvature: Array
    """Zero where the pair is not to be used."""


class _Search(NamedTuple):
    best: Phase
    scale: Array
    """The inverse curvature along directions that no pair covers."""
    length: Array


def lbfgs(
    log_density: Callable[..., tuple[Array, Array]],
    position: Array,
    metric: Metric,
    *,
    evaluations: int,
    args: tuple[Any, ...] = (),
) -> tuple[Array, Array]:
    """Climb from each row of `position`, preconditioned by `metric`. Also gives the log density.

    Each row backtracks on its own, at one evaluation per pass, so none waits for another.
    """
    backend, rows = backend_of(position), position.shape[0]
    none, ones = (backend.asarray(np.full((rows, 1), each)) for each in (0.0, 1.0))
    flat = namespace(position).zeros_like(position)
    # With no force, the first attempt only evaluates the start.
    unknown = Phase(position, position[:, :0], flat, backend.asarray(np.full(rows, -np.inf)))
    search, pairs = _Search(unknown, none, ones), (_Pair(flat, flat, none),) * MEMORY
    attempt = accelerate(partial(_attempt, log_density), position)
    for _ in range(1 + evaluations):
        search, pair = attempt(args, metric, search, pairs)
        pairs = (*pairs[1:], pair)
    return search.best.position, search.best.log_density


def _attempt(
    log_density: Callable[..., Any],
    args: tuple[Any, ...],
    metric: Metric,
    search: _Search,
    pairs: tuple[_Pair, ...],
) -> tuple[_Search, _Pair]:
    xp, (best, scale, length) = namespace(search.scale), search
    move = length * _ascent(best.force, scale, pairs)
    position = best.position + metric.push(move)
    trial = phase_at(lambda at: log_density(at, *args), metric, position, best.momentum)
    change = best.force - trial.force
    curvature, size = _dot(move, change), _dot(change, change)
    gain = (trial.log_density - best.log_density)[:, None]
    better = (gain >= 1e-4 * _dot(move, best.force)) & xp.isfinite(gain + size)
    usable = better & (curvature > 1e-12)
    pair = _Pair(*(xp.where(usable, each, 0.0) for each in (move, change, 1 / curvature)))
    is_first = scale == 0
    scale = xp.where(usable, curvature / size, xp.where(is_first, 1 / (1 + xp.sqrt(size)), scale))
    length = xp.where(usable | is_first, 1.0, xp.where(better, 2 * length, length / 4))
    return _Search(select((better | is_first)[:, 0], trial, best), scale, length), pair


def _dot(a: Array, b: Array) -> Array:
    return sum_of_products(a, b)[:, None]


def _ascent(force: Array, scale: Array, pairs: tuple[_Pair, ...]) -> Array:
    """The two-loop recursion."""
    direction, unwound = force, []
    for pair in reversed(pairs):
        weight = pair.inverse_curvature * _dot(pair.move, direction)
        direction = direction - weight * pair.change
        unwound.append((pair, weight))
    direction = scale * direction
    for pair, weight in reversed(unwound):
        direction += (weight - pair.inverse_curvature * _dot(pair.change, direction)) * pair.move
    return direction
