"""Sparse matrices, which also serve as scatter-add and segment sum."""

from collections.abc import Callable
from functools import cache, cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chibi_fn.backend.arrays import RECORDER, Array, HostArray, backend_of, namespace
from chibi_fn.backend.primitives import linear, natively, on_numpy

_SMALL = 100_000


class Sparse:
    """The function `x[..., columns] -> y[..., rows]` for a real SciPy sparse `matrix`."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = scipy.sparse.csr_array(matrix)
        self._in_precision = cache(lambda dtype: _SciPyProduct(self.matrix.astype(dtype)))

    @cached_property
    def transposed(self) -> "Sparse":
        return Sparse(self.matrix.T)

    @cached_property
    def gathered(self) -> "_GatheredProduct":
        return _gathered(self.matrix)

    def __call__(self, x: Array) -> Array:
        return linear(self._product, lambda of: self.transposed._product(of), x)

    def _product(self, x: Array) -> Array:
        if on_numpy(x):
            return natively(self._in_precision(x.dtype), x)
        return (self.gathered if RECORDER.get() else backend_of(x).put(self.gathered))(x)


def _loop_cost(matrix: Any) -> int:
    """SciPy loops over the compressed axis, and pays for each change in the length of a run."""
    return len(matrix.indptr) + 8 * int(np.count_nonzero(np.diff(matrix.indptr, 2)))


class _SciPyProduct:
    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix = min(matrix, matrix.tocsc(), key=_loop_cost)
        self._repeated: Callable[[int], Any] = cache(
            lambda times: scipy.sparse.block_diag([matrix] * times, matrix.format)
        )

    def __call__(self, x: HostArray, out: Array) -> Array:
        matrix, times = self._matrix, x.size // x.shape[-1]
        out = np.empty((*x.shape[:-1], matrix.shape[0]), x.dtype) if out is None else out
        # A small product costs less than the call, so a batch becomes one block-diagonal product.
        if times * matrix.nnz < _SMALL:
            out.ravel()[:] = self._repeated(times) @ x.ravel()
        else:
            for row, result in zip(x.reshape(times, -1), out.reshape(times, -1), strict=True):
                result[:] = matrix @ row
        return out


class _GatheredProduct(NamedTuple):
    """The portable form: gather and sum, which is repeatable and can be captured in a graph."""

    tables: tuple[tuple[Array, Array], ...]
    """Column indices (flat) and weights `[entries, rows]`, for each group of rows."""
    order: Array

    def __call__(self, x: Array) -> Array:
        xp = namespace(x)
        sums = []
        for columns, weights in self.tables:
            gathered = xp.reshape(xp.take(x, columns, axis=-1), (*x.shape[:-1], *weights.shape))
            sums.append(xp.sum(gathered * weights, axis=-2))
        return xp.take(xp.concat(sums, axis=-1), self.order, axis=-1)


def _gathered(matrix: Any) -> _GatheredProduct:
    """Rows are grouped by length, so that padding costs at most a factor of four."""
    lengths = np.diff(matrix.indptr)
    group = np.ceil(np.log2(np.maximum(lengths, 1)) / 2).astype(int)
    # One extra entry of weight zero pads the short rows.
    indices, data = np.append(matrix.indices, 0).astype(np.int64), np.append(matrix.data, 0.0)
    tables = []
    for number in np.unique(group):
        rows = np.flatnonzero(group == number)
        slot = np.arange(max(1, lengths[rows].max()))[:, None]
        entries = np.where(slot < lengths[rows], matrix.indptr[rows] + slot, -1)
        tables.append((indices[entries].ravel(), data[entries]))
    return _GatheredProduct(tuple(tables), np.argsort(np.argsort(group, kind="stable")))
