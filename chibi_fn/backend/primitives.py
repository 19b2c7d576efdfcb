"""General operations, each with a portable form and a native shortcut."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import array_api_compat
import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from chibi_fn.backend.arrays import RECORDER, Array, HostArray, namespace
from chibi_fn.backend.replay.fusion import gpu_product
from chibi_fn.backend.replay.nodes import Node, call, promoted, with_pullback

_DIRECT_PRODUCT = 10**6
"""Beyond this many terms OpenBLAS first copies its operands, which a few rows do not repay."""


def on_numpy(array: Array) -> bool:
    recorder = RECORDER.get()
    return recorder.target == "numpy" if recorder else type(array) is np.ndarray


def natively(function: Callable[..., Array], *arrays: Array) -> Array:
    """`function(*arrays, out=...)` for NumPy, now or when a recording is replayed."""
    return call(function, *arrays) if RECORDER.get() else function(*arrays, out=None)


def linear(forward: Callable[[Array], Array], adjoint: Callable[[Array], Array], x: Array) -> Array:
    """`forward(x)`, for a linear operator whose transpose is known."""
    return with_pullback(forward(x), [x], lambda of: [linear(adjoint, forward, of)])


def matmul(a: Array, b: Array) -> Array:
    """`a @ b` for stacks of real matrices."""
    if not (recorder := RECORDER.get()):
        return a @ b
    a, b = promoted((a, b))
    if a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply {a.shape} by {b.shape}")
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if recorder.target == "gpu":
        product = gpu_product(a, b, batch)
    elif a.ndim == b.ndim == 2 and 1 < a.shape[0] <= 4 and a.shape[0] * b.size > _DIRECT_PRODUCT:
        return matmul(a[:, None, :], b)[:, 0, :]
    else:
        product = Node("matmul", (a, b), None, (*batch, a.shape[-2], b.shape[-1]), a.dtype)
    return with_pullback(
        product, (a, b), lambda of: [lambda: matmul(of, b.mT), lambda: matmul(a.mT, of)]
    )


def sum_of_products(a: Array, b: Array, *, axis: int = -1) -> Array:
    """`sum(a * b, axis)` of real arrays, with no temporary on NumPy over the last two axes."""
    xp, ndim = namespace(a), max(a.ndim, b.ndim)
    axis = normalize_axis_index(axis, ndim) - ndim
    a, b = promoted((a, b)) if RECORDER.get() else (a, b)
    is_shared = min(a.ndim, b.ndim) >= -axis and a.shape[axis] == b.shape[axis] != 1
    if on_numpy(a) and is_shared and axis >= -2:
        total = natively(np.vecdot if axis == -1 else _dot_columns, a, b)
    else:
        total = xp.sum(a * b, axis=axis)

    def pullback(of: Array) -> list[Array]:
        of = xp.expand_dims(of, axis=axis)
        if a is b:
            return [2 * (of * a), None]
        return [
            lambda: xp.broadcast_arrays(of * b, a)[0],
            lambda: xp.broadcast_arrays(of * a, b)[0],
        ]

    return with_pullback(total, (a, b), pullback)


def _dot_columns(a: HostArray, b: HostArray, out: HostArray | None) -> Array:
    return np.einsum("...ij,...ij->...j", a, b, out=out)


class Update(NamedTuple):
    """A cotangent that is cheaper to add to the others than to form."""

    added_to: Callable[[Array], Array]


def columns_of(array: Array, indices: Array, sources: Array) -> Array:
    """The distinct columns `indices` of `array[rows, :]`. See `add_to_columns` for `sources`."""
    return with_pullback(
        namespace(array).take(array, indices, axis=-1),
        [array],
        lambda of: [Update(lambda total: add_to_columns(total, indices, sources, of))],
    )


def add_to_columns(array: Array, indices: Array, sources: Array, values: Array) -> Array:
    """A copy of `array[rows, :]` with `values` added to the distinct columns `indices`.

    The standard has no such assignment, so the portable form gathers by `sources`, which
    `replacement_sources` makes.
    """
    xp = namespace(array)
    sums = xp.take(array, indices, axis=-1) + values
    if on_numpy(array):
        result = natively(_replace_at, array, indices, sums)
    else:
        result = xp.take(xp.concat((array, sums), axis=-1), sources, axis=-1)
    return with_pullback(result, (array, values), lambda of: [of, columns_of(of, indices, sources)])


def _replace_at(array: HostArray, indices: HostArray, values: HostArray, out: Array) -> Array:
    out = np.empty(array.shape, values.dtype) if out is None else out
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
    return linear(partial(_rolled, shifts), lambda of: _rolled(-shifts, of), maps)


def _rolled(shifts: Array, maps: Array) -> Array:
    if on_numpy(maps):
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


def as_complex(real: Array, imag: Array) -> Array:
    """`real + 1j * imag`, which NumPy would do in four passes."""
    xp = namespace(real)
    result = natively(_as_complex, real, imag) if on_numpy(real) else real + 1j * imag
    return with_pullback(result, (real, imag), lambda of: [xp.real(of), xp.imag(of)])


def _as_complex(real: HostArray, imag: HostArray, out: Array) -> Array:
    out = np.empty(real.shape, np.result_type(real, imag, 1j)) if out is None else out
    out.real, out.imag = real, imag
    return out


def polar(z: Array) -> tuple[Array, Array]:
    """The size and the angle, whose pullbacks share one complex division."""
    xp = namespace(z)
    size, angle = xp.abs(z), xp.atan2(xp.imag(z), xp.real(z))
    # Only the pullbacks pass through this pair, so it is never formed.
    both = with_pullback(
        xp.stack((size, angle)), [z], lambda of: [as_complex(of[0] * size, of[1]) / xp.conj(z)]
    )
    return with_pullback(size, [both[0]], lambda of: [of]), with_pullback(
        angle, [both[1]], lambda of: [of]
    )


def softplus(x: Array) -> Array:
    """ln(1 + exp x), several times faster than NumPy's `logaddexp`."""
    xp = namespace(x)
    value = xp.maximum(x, 0.0) + xp.log1p(xp.exp(-xp.abs(x)))
    return with_pullback(value, [x], lambda of: [of * xp.exp(x - value)])
