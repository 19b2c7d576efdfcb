"""Sparse matrices, which also serve as scatter-add and segment sum."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import scipy.sparse

from chibi_fn.backend.arrays import NUMPY, Array, Backend, HostArray, namespace
from chibi_fn.backend.primitives import natively

_SMALL = 100_000


def sparse_product(matrix: Any, backend: Backend) -> Callable[[Array], Array]:
    """The function `x[..., columns] -> y[..., rows]` for a real SciPy sparse `matrix`."""
    matrix = scipy.sparse.csr_array(matrix, dtype=backend.precision)
    if backend.xp is NUMPY:
        # SciPy loops over the compressed axis, and pays for each change in the length of a run.
        forms = (matrix, matrix.tocsc())
        return _SciPyProduct(min(forms, key=_loop_cost))
    return gathered_product(matrix, backend)


def _loop_cost(matrix: Any) -> int:
    return len(matrix.indptr) + 8 * int(np.count_nonzero(np.diff(matrix.indptr, 2)))


class _SciPyProduct:
    def __init__(self, matrix: Any) -> None:
        self._matrix = matrix
        self._repeated = cache(
            lambda times: scipy.sparse.block_diag([matrix] * times, matrix.format)
        )

    def __call__(self, x: Array) -> Array:
        return natively(self._multiply, x)

    def _multiply(self, x: HostArray, out: Array) -> Array:
        matrix, times = self._matrix, x.size // x.shape[-1]
        out = np.empty((*x.shape[:-1], matrix.shape[0]), x.dtype) if out is None else out
        # A small product costs less than the call, so a batch becomes one block-diagonal product.
        if times * matrix.nnz < _SMALL:
            out.ravel()[:] = self._repeated(times) @ x.ravel()
        else:
            for row, result in zip(x.reshape(times, -1), out.reshape(times, -1), strict=True):
                result[:] = matrix @ row
        return out


@dataclass(frozen=True)
class _GatheredProduct:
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


def gathered_product(matrix: Any, backend: Backend) -> Callable[[Array], Array]:
    """The portable form: gather and sum, which is repeatable and can be captured in a graph.

    Rows are grouped by length, so that padding costs at most a factor of four.
    """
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
    order = np.argsort(np.argsort(group, kind="stable"))
    return _GatheredProduct(backend.put(tuple(tables)), backend.asarray(order))
