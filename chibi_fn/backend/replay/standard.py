"""The array-API namespace of recorded arrays: `functions`, and the rest of the standard."""

import math
from collections.abc import Sequence
from functools import partial, reduce
from operator import mul
from types import SimpleNamespace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from chibi_fn.backend import primitives
from chibi_fn.backend.arrays import Array
from chibi_fn.backend.fourier import fft_namespace
from chibi_fn.backend.replay import functions as xp
from chibi_fn.backend.replay.functions import Axes, Library
from chibi_fn.backend.replay.nodes import Node, call, lift, outline, promoted, with_pullback

_OPPOSITE_NORMS = {"backward": "forward", "forward": "backward", "ortho": "ortho"}


def __getattr__(name: str) -> Any:
    return getattr(xp, name)


def matmul(a: Array, b: Array) -> Array:
    a, b = promoted((a, b))
    if a.ndim == 1 or b.ndim == 1:
        product = matmul(a[None, :] if a.ndim == 1 else a, b[:, None] if b.ndim == 1 else b)
        return product[..., 0 if a.ndim == 1 else slice(None), 0 if b.ndim == 1 else slice(None)]
    if a.dtype.kind != "c":
        return primitives.matmul(a, b)
    (p, q), (r, s) = ((xp.real(each), xp.imag(each)) for each in (a, b))
    return p @ r - q @ s + 1j * (p @ s + q @ r)


def vecdot(a: Array, b: Array, *, axis: int = -1) -> Array:
    a, b = promoted((a, b))
    if a.dtype.kind == "c":
        return xp.sum(xp.conj(a) * b, axis=axis)
    return primitives.sum_of_products(a, b, axis=axis)


def tensordot(a: Array, b: Array, *, axes: Any = 2) -> Array:
    first, second = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    count = len(first)
    a, b = moveaxis(a, first, range(-count, 0)), moveaxis(b, second, range(count))
    inner = math.prod(b.shape[:count])
    product = matmul(xp.reshape(a, (-1, inner)), xp.reshape(b, (inner, -1)))
    return xp.reshape(product, (*a.shape[: a.ndim - count], *b.shape[count:]))


def matrix_transpose(x: Array) -> Node:
    return lift(x).mT


def moveaxis(x: Array, source: Any, destination: Any) -> Node:
    numbered = np.broadcast_to(0, range(x.ndim))
    return xp.permute_dims(x, np.moveaxis(numbered, source, destination).shape)


def squeeze(x: Array, axis: Axes) -> Node:
    return xp.reshape(x, outline(lift(x)).squeeze(axis).shape)


def unstack(x: Array, *, axis: int = 0) -> tuple[Node, ...]:
    return tuple(moveaxis(x, axis, 0)[at, ...] for at in range(x.shape[axis]))


def meshgrid(*arrays: Array, indexing: Any = "xy") -> list[Node]:
    outlines = np.meshgrid(*map(outline, map(lift, arrays)), indexing=indexing, sparse=True)
    return xp.broadcast_arrays(*map(xp.reshape, arrays, [each.shape for each in outlines]))


def _rearranged(name: str, x: Array, *arguments: Any, **options: Any) -> Node:
    """What NumPy does to the places of the entries."""
    places = getattr(np, name)(np.arange(x.size).reshape(x.shape), *arguments, **options)
    return xp.take(xp.reshape(x, (-1,)), places)


tile, repeat = partial(_rearranged, "tile"), partial(_rearranged, "repeat")


def roll(x: Array, shift: Any, *, axis: Axes = None) -> Node:
    if axis is None:
        return _rearranged("roll", x, shift)
    rolled = lift(x)
    for by, along in np.broadcast(shift, axis):
        cut = -int(by) % x.shape[along]
        parts = (_along(rolled, slice(cut, None), along), _along(rolled, slice(cut), along))
        rolled = xp.concat(parts, axis=along)
    return rolled


def _along(x: Node, span: slice, axis: int) -> Node:
    return x[(slice(None),) * normalize_axis_index(axis, x.ndim) + (span,)]


def diff(x: Array, *, axis: int = -1, n: int = 1, prepend: Any = None, append: Any = None) -> Array:
    x = xp.concat([each for each in (prepend, x, append) if each is not None], axis=axis)
    for _ in range(n):
        x = _along(x, slice(1, None), axis) - _along(x, slice(-1), axis)
    return x


def cumulative_sum(x: Array, *, axis: int = 0, include_initial: bool = False) -> Array:
    def adjoint(of: Array) -> Array:
        return xp.flip(cumulative_sum(xp.flip(of, axis=axis), axis=axis), axis=axis)

    sums = primitives.linear(partial(call, Library("cumulative_sum"), axis=axis), adjoint, x)
    initial = [xp.zeros_like(_along(sums, slice(1), axis))] if include_initial else []
    return xp.concat([*initial, sums], axis=axis)


def prod(x: Array, *, axis: int | None = None, keepdims: bool = False) -> Array:
    factors = unstack(xp.reshape(x, (-1,)) if axis is None else x, axis=axis or 0)
    return xp.reshape(reduce(mul, factors), xp.sum(x, axis=axis, keepdims=keepdims).shape)


def var(x: Array, *, axis: Axes = None, correction: float = 0.0, keepdims: bool = False) -> Array:
    squares = xp.sum((x - xp.mean(x, axis=axis, keepdims=True)) ** 2, axis=axis, keepdims=keepdims)
    return squares / (x.size // squares.size - correction)


def std(x: Array, **options: Any) -> Array:
    return xp.sqrt(var(x, **options))


def sign(x: Array) -> Array:
    return xp.astype(lift(x) > 0, x.dtype) - xp.astype(lift(x) < 0, x.dtype)


def trunc(x: Array) -> Array:
    return xp.copysign(xp.floor(xp.abs(x)), x)


def _triangle(mask: Any, x: Array, *, k: int = 0) -> Array:
    return xp.where(mask(np.ones(x.shape[-2:], bool), k), x, 0)


def _vector_norm(x: Array, *, ord: float = 2, **options: Any) -> Array:
    size = xp.abs(x)
    return xp.max(size, **options) if ord == math.inf else xp.sum(size**ord, **options) ** (1 / ord)


positive, reciprocal = lift, partial(xp.divide, 1)
tril, triu = partial(_triangle, np.tril), partial(_triangle, np.triu)
linalg = SimpleNamespace(
    **{each.__name__: each for each in (matmul, matrix_transpose, tensordot, vecdot)},
    outer=lambda a, b: lift(a)[:, None] * b,
    vector_norm=_vector_norm,
)


def _fourier(name: str, x: Array, *, norm: str = "backward", **options: Any) -> Array:
    """The pullback works on the whole complex transform, of which a real one is a part."""
    result = call(Library(name, fft_namespace), x, norm=norm, **options)
    axes = options.get("axes", range(x.ndim)) if name.endswith("n") else [options.get("axis", -1)]
    whole = list(result.shape)
    if name.startswith("rfft"):
        whole[axes[-1]] = options.get("n") or options.get("s", [x.shape[axes[-1]]])[-1]

    def pullback(of: Node) -> list[Array]:
        of = _resized(xp.astype(of, np.result_type(of.dtype, 1j)), whole)
        opposite = "fftn" if name.startswith("i") else "ifftn"
        back = _fourier(opposite, of, axes=tuple(axes), norm=_OPPOSITE_NORMS[norm])
        if name.startswith("irfft"):  # Each column stands for its mirror image too.
            column = np.arange(length := whole[axes[-1]])
            copies = 1.0 + np.sign(length - 2 * column) * (column > 0)
            back = moveaxis(moveaxis(back, axes[-1], -1) * copies, -1, axes[-1])
        return [_resized(back, x.shape)]

    return with_pullback(result, [x], pullback)


def _resized(x: Node, shape: Sequence[int]) -> Node:
    """Cut, or padded with zeros, at the end of each axis."""
    x = x[tuple(map(slice, shape))]
    for axis, length in enumerate(shape):
        missing = (*x.shape[:axis], length - x.shape[axis], *x.shape[axis + 1 :])
        x = xp.concat((x, xp.broadcast_to(lift(0, x.dtype), missing)), axis=axis)
    return x


def _shifted(way: int, x: Array, *, axes: Any = None) -> Node:
    axes = np.arange(x.ndim) if axes is None else np.atleast_1d(axes)
    return roll(x, [way * (x.shape[axis] // 2) for axis in axes], axis=tuple(axes))


fft = SimpleNamespace(
    **{
        name: partial(_fourier, name)
        for name in ("fft", "ifft", "rfft", "irfft", "fftn", "ifftn", "rfftn", "irfftn")
    },
    **{name: getattr(np.fft, name) for name in ("fftfreq", "rfftfreq")},
    fftshift=partial(_shifted, 1),
    ifftshift=partial(_shifted, -1),
)
