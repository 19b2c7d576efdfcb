"""The array-API functions that recordings are made of. `standard` builds the others from them.

A function that neither defines is recorded as a call to the back end's own.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from chibi_fn.backend.arrays import Array, namespace
from chibi_fn.backend.replay import nodes
from chibi_fn.backend.replay.nodes import Node, call, elementwise, lift, promoted, with_pullback
from chibi_fn.backend.replay.operators import EXPRESSIONS

Axes = int | tuple[int, ...] | None
Shape = Sequence[int]
_MAKERS = ("arange", "eye", "full", "linspace", "ones", "zeros")
_NEED_NO_ARRAY = ("finfo", "iinfo", "isdtype")


@dataclass(frozen=True)
class Library:
    """A function of the back end's namespace, or of its Fourier extension."""

    name: str
    find: Callable[[Array], Any] = namespace

    def __call__(self, *arrays: Array, out: Array, **options: Any) -> Array:
        result = getattr(self.find(arrays[0]), self.name)(*arrays, **options)
        if out is not None:
            out[...] = result
        return result


def __getattr__(name: str) -> Any:
    known = getattr(np, name)
    if name in EXPRESSIONS:
        return partial(elementwise, name)
    if name in _MAKERS:
        return partial(_made, known)
    if name in _NEED_NO_ARRAY or isinstance(known, type) or not callable(known):
        return known
    return partial(call, Library(name))


def _made(maker: Callable[..., Any], *arguments: Any, device: Any = None, **options: Any) -> Node:
    return lift(maker(*arguments, **options))


def asarray(values: Any, *, dtype: Any = None, device: Any = None, copy: Any = None) -> Node:
    node = lift(values if hasattr(values, "dtype") else np.asarray(values))
    return astype(node, dtype or node.dtype)


def astype(x: Array, dtype: Any, *, copy: bool = True) -> Node:
    return nodes.convert(lift(x), dtype)


def full_like(x: Array, fill_value: Any, *, dtype: Any = None) -> Node:
    return nodes.broadcast(lift(fill_value, nodes.host_dtype(dtype or x.dtype)), x.shape)


zeros_like, ones_like = partial(full_like, fill_value=0), partial(full_like, fill_value=1)


def reshape(x: Array, shape: Shape) -> Node:
    return nodes.reshape(lift(x), shape)


def broadcast_to(x: Array, shape: Shape) -> Node:
    return nodes.broadcast(lift(x), shape)


def broadcast_arrays(*arrays: Array) -> list[Node]:
    return [broadcast_to(x, np.broadcast_shapes(*(a.shape for a in arrays))) for x in arrays]


def permute_dims(x: Array, axes: Shape) -> Node:
    return nodes.permute(lift(x), normalize_axis_tuple(tuple(axes), x.ndim))


def expand_dims(x: Array, axis: int = 0) -> Node:
    return reshape(x, np.expand_dims(nodes.outline(lift(x)), axis).shape)


def flip(x: Array, *, axis: Axes = None) -> Node:
    axes = _axes(x, axis)
    return lift(x)[tuple(slice(None, None, -1 if each in axes else 1) for each in range(x.ndim))]


def concat(arrays: Sequence[Array], *, axis: int = 0) -> Node:
    parts = promoted(arrays)
    axis, shape = normalize_axis_index(axis, parts[0].ndim), list(parts[0].shape)
    if len({(*each.shape[:axis], *each.shape[axis + 1 :]) for each in parts}) > 1:
        raise ValueError("arrays to concatenate differ along another axis")
    parts = [each for each in parts if each.shape[axis]] or parts[:1]
    shape[axis] = int(np.sum([each.shape[axis] for each in parts]))
    return parts[0] if len(parts) == 1 else Node("concat", parts, axis, shape, parts[0].dtype)


def stack(arrays: Sequence[Array], *, axis: int = 0) -> Node:
    return concat([expand_dims(each, axis) for each in arrays], axis=axis)


def take(x: Array, indices: Array, *, axis: int = 0) -> Node:
    """`indices` are not negative, unless they are constants."""
    axis = normalize_axis_index(axis, x.ndim)
    indices = _from_start(indices, x.shape[axis])
    shape = (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return Node("take", [lift(x), indices], axis, shape, x.dtype)


def _from_start(indices: Array, length: int) -> Node:
    """A GPU would read outside its array, and a pullback would miss the entry."""
    node = lift(indices)
    if not nodes.is_known(node) or np.all((node.value >= 0) & (node.value < length)):
        return node
    return lift(np.arange(length)[node.value])


def take_along_axis(x: Array, indices: Array, *, axis: int = -1) -> Node:
    axis, flat = normalize_axis_index(axis, x.ndim), lift(0)
    indices = _from_start(indices, x.shape[axis])
    for each, places in enumerate(np.indices(x.shape, sparse=True)):
        flat = elementwise(
            "add", elementwise("multiply", flat, x.shape[each]), indices if each == axis else places
        )
    return take(reshape(x, (-1,)), flat)


def _axes(x: Array, axis: Axes) -> tuple[int, ...]:
    return tuple(
        sorted(normalize_axis_tuple(tuple(range(x.ndim)) if axis is None else axis, x.ndim))
    )


def _reduce(name: str, x: Array, *, axis: Axes = None, keepdims: bool = False) -> Node:
    """Each node reduces the middle axis of three."""
    x = node = lift(x)
    axes, shape = _axes(x, axis), list(x.shape)
    runs = np.split(axes, np.flatnonzero(np.diff(axes) > 1) + 1) if axes else []
    for run in runs:
        span = slice(run[0], run[-1] + 1)
        sizes = [math.prod(each) for each in (shape[: span.start], shape[span], shape[span.stop :])]
        shape[span] = [1] * len(run)
        if sizes[1] != 1:
            node = Node("reduce", [reshape(node, sizes)], name, sizes[::2], node.dtype)
    kept = reshape(node, shape)

    def pullback(of: Node) -> list[Node]:
        if name == "add":
            return [broadcast_to(of, x.shape)]
        is_extreme = astype(x == kept, x.dtype)
        return [of / sum(is_extreme, axis=axes, keepdims=True) * is_extreme]

    marked = with_pullback(kept, [x], pullback) if node is not x else kept
    return reshape(marked, [n for at, n in enumerate(shape) if keepdims or at not in axes])


max, min = partial(_reduce, "maximum"), partial(_reduce, "minimum")


def sum(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Node:
    widened = astype(x, np.int64) if lift(x).dtype.kind in "bi" else x
    return _reduce("add", widened, axis=axis, keepdims=keepdims)


def mean(x: Array, *, axis: Axes = None, keepdims: bool = False) -> Node:
    count = math.prod(x.shape[each] for each in _axes(x, axis))
    return elementwise("divide", sum(x, axis=axis, keepdims=keepdims), count)


def count_nonzero(x: Array, **options: Any) -> Node:
    return sum(astype(x, bool), **options)


def any(x: Array, **options: Any) -> Node:
    return _reduce("maximum", astype(x, bool), **options)


def all(x: Array, **options: Any) -> Node:
    return _reduce("minimum", astype(x, bool), **options)


def clip(x: Array, min: Any = None, max: Any = None) -> Node:
    raised = lift(x) if min is None else elementwise("maximum", x, min)
    return raised if max is None else elementwise("minimum", raised, max)
