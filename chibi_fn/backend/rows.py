"""Many small independent problems, one per row.

A GPU wants every row at once in a fixed shape. NumPy wants blocks that fit the cache, and no work
on rows that have finished. A row's result does not depend on its companions either way.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import array_api_compat
import numpy as np

from chibi_fn.backend.arrays import Array, namespace
from chibi_fn.backend.control import accelerate, select
from chibi_fn.backend.records import Record, arrays_in, map_arrays

_BLOCK_ELEMENTS = 16384
_STRAGGLERS = 8
"""One row in this many."""


def take_rows(record: Record, rows: Array) -> Record:
    return map_arrays(lambda array: namespace(array).take(array, rows, axis=0), record)


def take_in_rows(record: Record, columns: Array) -> Record:
    """From each row of the arrays `[rows, n, ...]`, the entries `columns[rows, k]`."""
    xp = namespace(columns)

    def take(array: Array) -> Array:
        index = xp.reshape(columns, (*columns.shape, *(1,) * (array.ndim - 2)))
        index = xp.broadcast_to(index, (*columns.shape, *array.shape[2:]))
        return xp.take_along_axis(array, index, axis=1)

    return map_arrays(take, record)


def in_blocks(function: Callable[[Any], Record], rows: Any, *, width: int) -> Record:
    """`function(rows)`, for a function whose temporaries hold `width` elements per row."""
    first = arrays_in(rows)[0]
    if type(first) is not np.ndarray:
        return function(rows)
    size = max(1, _BLOCK_ELEMENTS // width)
    blocks = [slice(start, start + size) for start in range(0, len(first), size)]
    results = [function(map_arrays(lambda a, at=at: a[at], rows)) for at in blocks]
    return map_arrays(lambda *parts: np.concatenate(parts), *results)


def iterate_rows(step: Callable[[Any, Any], Any], state: Any, shared: Any, *, limit: int) -> Any:
    """Apply the hashable `step(state, shared)` to each row until `state.done`, or `limit` times."""
    xp = namespace(state.done)
    with np.errstate(all="ignore"):  # Steps may try wild values and reject what they give.
        if type(state.done) is np.ndarray:
            return _iterate_unfinished(step, map_arrays(np.array, state), shared, limit)
        fast = _accelerated(step, xp, str(array_api_compat.device(state.done)))
        return _iterate_in_two_sizes(lambda now: fast(now, shared), state, limit)


def _iterate_in_two_sizes(step: Callable[[Any], Any], state: Any, limit: int) -> Any:
    """All rows until only stragglers are left, and then those: each size is compiled anew."""
    xp, rows = namespace(state.done), state.done.shape[0]
    few = rows // _STRAGGLERS if rows >= _STRAGGLERS**2 else 0
    while limit and int(xp.count_nonzero(~state.done)) > few:
        state, limit = step(state), limit - 1
    if not limit or xp.all(state.done):
        return state
    order = xp.argsort(xp.astype(state.done, xp.int32), stable=True)
    last, rest = take_rows(state, order[:few]), take_rows(state, order[few:])
    while limit and not xp.all(last.done):
        last, limit = step(last), limit - 1
    return take_rows(map_arrays(lambda *parts: xp.concat(parts), last, rest), xp.argsort(order))


def _iterate_unfinished(step: Any, state: Any, shared: Any, limit: int) -> Any:
    for _ in range(limit):
        rows = np.flatnonzero(~state.done)
        if not rows.size:
            break
        stepped = step(take_rows(state, rows), shared)
        for whole, part in zip(arrays_in(state), arrays_in(stepped), strict=True):
            whole[rows] = part
    return state


@lru_cache(maxsize=8)
def _accelerated(step: Any, xp: Any, device: str) -> Any:
    """`device` only keeps the graphs of two GPUs apart."""

    def masked(state: Any, shared: Any) -> Any:
        return select(state.done, state, step(state, shared))

    return accelerate(masked, xp.zeros(0))


def solve_positive(matrix: Array, vector: Array) -> Array:
    """Solve `[..., n, n]` positive-definite systems for `[..., n]`, even inside `accelerate`."""
    if type(matrix) is np.ndarray:
        return np.linalg.solve(matrix, vector[..., None])[..., 0]
    # Gauss-Jordan elimination. Each pivot row moves to the end, so all return to their places.
    xp = namespace(matrix)
    system = xp.concat([matrix, vector[..., None]], axis=-1)
    for _ in range(vector.shape[-1]):
        pivot = system[..., :1, 1:] / system[..., :1, :1]
        system = xp.concat([system[..., 1:, 1:] - system[..., 1:, :1] * pivot, pivot], axis=-2)
    return system[..., 0]
