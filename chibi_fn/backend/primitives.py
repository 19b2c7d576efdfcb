"""General operations, each with a portable form and a native shortcut."""

import math
from collections.abc import Callable

import array_api_compat
import numpy as np

from chibi_fn.backend.arrays import RECORDER, Array, HostArray, namespace
from chibi_fn.backend.replay.fusion import gpu_product
from chibi_fn.backend.replay.nodes import Node, call, promoted

_DIRECT_PRODUCT = 10**6
"""Beyond this many terms OpenBLAS first copies its operands, which a few rows do not repay."""


def _on_numpy(array: Array) -> bool:
    recorder = RECORDER.get()
    return not recorder.for_gpu if recorder else type(array) is np.ndarray


def natively(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays, out=...)` for NumPy, now or when a recording is replayed."""
    return call(function, *arrays) if RECORDER.get() else function(*arrays, out=None)


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` for stacks of real matrices."""
    if not (recorder := RECORDER.get()):
        return a @ b
    a, b = promoted((a, b))
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if recorder.for_gpu:
        return gpu_product(a, b, batch)
    if a.ndim == b.ndim == 2 and 1 < a.shape[0] <= 4 and a.shape[0] * b.size > _DIRECT_PRODUCT:
        return matmul(a[:, None, :], b)[:, 0, :]
    return Node("matmul", (a, b), None, (*batch, a.shape[-2], b.shape[-1]), a.dtype)


def sum_of_products(a: Array, b: Array, *, axis: int = -1) -> Array:
    """`sum(a * b)` of real arrays over the last or second-last axis, with no temporary on NumPy."""
    if _on_numpy(a):
        return natively(np.vecdot if axis == -1 else _dot_columns, a, b)
    return namespace(a).sum(a * b, axis=axis)


def _dot_columns(a: HostArray, b: HostArray, out: HostArray | None) -> Array:
    return np.einsum("...ij,...ij->...j", a, b, out=out)


def replace_at(array: Array, indices: Array, values: Array, *, sources: Array) -> Array:
    """A copy of `array[rows, :]` with `values` in the distinct columns `indices`.

    The standard has no such assignment, so the portable form gathers by `sources`, which
    `replacement_sources` makes.
    """
    if _on_numpy(array):
        return natively(_replace_at, array, indices, values)
    xp = namespace(array)
    return xp.take(xp.concat((array, values), axis=-1), sources, axis=-1)


def _replace_at(array: HostArray, indices: HostArray, values: HostArray, out: Array) -> Array:
    out = np.empty_like(array) if out is None else out
    out[...] = array
    for row in range(len(out)):
        out[row][indices] = values[row]
    return out


def replacement_sources(size: int, indices: HostArray) -> HostArray:
    sources = np.arange(size)
    sources[indices] = size + np.arange(len(indices))
    return sources


def roll_each(maps: Array, shifts: Array) -> Array:
    """Roll `maps[rows, :, y, x]`, each row by its own whole `shifts[rows]` along y and x."""
    if _on_numpy(maps):
        return natively(_roll_each, maps, shifts)
    xp, device, (ny, nx) = namespace(maps), array_api_compat.device(maps), maps.shape[-2:]
    y = (xp.arange(ny, device=device) - shifts[:, :1]) % ny
    x = (xp.arange(nx, device=device) - shifts[:, 1:]) % nx
    first = xp.reshape(xp.arange(0, math.prod(maps.shape), ny * nx, device=device), maps.shape[:2])
    source = first[..., None, None] + (y[:, None, :, None] * nx + x[:, None, None, :])
    return xp.reshape(xp.take(xp.reshape(maps, (-1,)), xp.reshape(source, (-1,))), maps.shape)


def _roll_each(maps: HostArray, shifts: HostArray, out: Array) -> Array:
    out, (ny, nx) = np.empty_like(maps) if out is None else out, maps.shape[-2:]
    for row, (up, right) in enumerate(shifts.tolist()):
        y, x, old, new = up % ny, right % nx, maps[row], out[row]
        new[:, y:, x:], new[:, y:, :x] = old[:, : ny - y, : nx - x], old[:, : ny - y, nx - x :]
        new[:, :y, x:], new[:, :y, :x] = old[:, ny - y :, : nx - x], old[:, ny - y :, nx - x :]
    return out


def clamp(array: Array, lower: Array, upper: Array) -> Array:
    """`clip`, which array-api-compat builds from masks, and NumPy wraps in slow checks."""
    xp = namespace(array)
    return xp.minimum(xp.maximum(array, lower), upper)
