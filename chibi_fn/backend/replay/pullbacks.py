"""Reverse-mode derivatives of a recording, as more of that recording.

The cotangent of a complex z is ∂/∂Re z + i ∂/∂Im z. On small arrays each operation costs about the
same, so plain factors are carried along unapplied, and the cotangents of slices are joined once.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chibi_fn.backend.primitives import Update, as_complex, sum_of_products
from chibi_fn.backend.replay import standard
from chibi_fn.backend.replay.nodes import Node, in_order, is_known, lift, sliced, uniform_value
from chibi_fn.backend.sparse import Sparse

xp: Any = standard
"""Untyped, since it finds most of its functions only when they are asked for."""

_SLOPES: dict[str, Callable[..., Any]] = {
    "exp": lambda x, y: y,
    "expm1": lambda x, y: y + 1,
    "square": lambda x, y: 2 * x,
    "sin": lambda x, y: xp.cos(x),
    "cos": lambda x, y: -xp.sin(x),
    "tan": lambda x, y: 1 + y * y,
    "sinh": lambda x, y: xp.cosh(x),
    "cosh": lambda x, y: xp.sinh(x),
    "tanh": lambda x, y: 1 - y * y,
}
"""Of y = f(x)."""
_INVERSE_SLOPES: dict[str, Callable[..., Any]] = {
    "log": lambda x, y: x,
    "log2": lambda x, y: math.log(2) * x,
    "log10": lambda x, y: math.log(10) * x,
    "log1p": lambda x, y: 1 + x,
    "sqrt": lambda x, y: 2 * y,
    "asin": lambda x, y: xp.cos(y),
    "acos": lambda x, y: -xp.sin(y),
    "atan": lambda x, y: 1 + x * x,
    "asinh": lambda x, y: xp.cosh(y),
    "acosh": lambda x, y: xp.sinh(y),
    "atanh": lambda x, y: 1 - x * x,
}
_TINY = 1e-30
_DENSE = 2**14
"""Up to this many entries, a dense product costs less than calling a sparse one."""
_OF_EXTREME: list[Callable[..., Any]] = [
    lambda of, y, a, b: xp.where(y == a, of, 0),
    lambda of, y, a, b: xp.where(y == a, 0, of),
]
_OTHERS: dict[str, Sequence[Callable[..., Any] | None]] = {
    "add": [lambda of, *_: of] * 2,
    "subtract": [lambda of, *_: of, lambda of, *_: -of],
    "negative": [lambda of, *_: -of],
    "multiply": [lambda of, y, a, b: _times(of, b), lambda of, y, a, b: _times(of, a)],
    "divide": [
        lambda of, y, a, b: _over(of, b),
        lambda of, y, a, b: -_over(_summed_to(_times(of, y), b), b),
    ],
    "pow": [
        lambda of, y, a, b: _times(of, b * a ** (b - 1)),
        lambda of, y, a, b: _times(of, y * xp.log(xp.where(a == 0, 1, a))),
    ],
    "abs": [lambda of, y, x: of / xp.maximum(y, _TINY) * x],
    "hypot": [lambda of, y, *x, at=at: of / xp.maximum(y, _TINY) * x[at] for at in (0, 1)],
    "atan2": [
        lambda of, y, a, b: of / (a * a + b * b) * b,
        lambda of, y, a, b: -(of / (a * a + b * b) * a),
    ],
    "logaddexp": [lambda of, y, *x, at=at: of * xp.exp(x[at] - y) for at in (0, 1)],
    "maximum": _OF_EXTREME,
    "minimum": _OF_EXTREME,
    "where": [
        None,
        lambda of, y, test, *_: xp.where(test, of, 0),
        lambda of, y, test, *_: xp.where(test, 0, of),
    ],
    "copysign": [lambda of, y, a, b: of * xp.sign(y * a), None],
    "remainder": [lambda of, y, a, b: of, lambda of, y, a, b: -(of * (a // b))],
    "astype": [lambda of, y, x: of],
    "real": [lambda of, y, x: of],
    "imag": [lambda of, y, x: 1j * of],
    "conj": [lambda of, y, x: xp.conj(of)],
    **dict.fromkeys(("floor", "ceil", "round", "floor_divide"), (None, None)),
}
"""For each operand: its cotangent from that of the result, the result and the operands."""


class _Term(NamedTuple):
    """`factor` times `node`, which covers its primal from `start` along `axis`, or all of it."""

    factor: float
    node: Node
    axis: int | None = None
    start: int = 0


def pulled_back(
    outputs: Sequence[Node], cotangents: Iterable[Node], variables: Sequence[Node]
) -> list[Node]:
    """The cotangent of each of `variables`."""
    order, outputs = in_order(outputs, since=min(each.number for each in variables))
    moving, ends = set(variables), set(variables)
    for node in order:
        if node.dtype.kind in "fc" and any(each in moving for each in _inputs(node)):
            moving.add(node)
    terms: dict[Node, list[Any]] = defaultdict(list)
    for node, cotangent in zip(outputs, cotangents, strict=True):
        terms[node].append(_Term(1.0, _like(cotangent, node)))
    for node in reversed(order):
        if node in terms and node in moving and node not in ends:
            factor, of, *_ = _total(terms.pop(node), node)
            for source, part in zip(_inputs(node), _parts(node, of), strict=False):
                if source in moving and (part := part() if callable(part) else part) is not None:
                    terms[source].append(_scaled(factor, part, source))
    return [_applied(_total(terms[each], each)) for each in variables]


def _inputs(node: Node) -> Sequence[Node]:
    return node.args[1:] if node.op == "rule" else node.args


def _parts(node: Node, of: Node) -> Sequence[Any]:
    """As a `Pullback` gives them."""
    first = node.args[0]
    match node.op:
        case "rule":
            return node.detail(of)  # type: ignore[no-any-return]
        case "variable" | "broadcast":
            return [of]
        case "reshape":
            return [xp.reshape(of, first.shape)]
        case "permute":
            return [xp.permute_dims(of, np.argsort(node.detail).tolist())]
        case "slice":
            return [_unsliced(of, node.detail, first)]
        case "concat":
            ends = np.cumsum([0, *(each.shape[node.detail] for each in node.args)]).tolist()
            return [partial(_cut, of, node.detail, *span) for span in pairwise(ends)]
        case "take":
            return [_scattered(of, node.args[1], node.detail, first.shape)]
        case "map" if node.detail == "multiply" and first is node.args[1]:
            return [2 * _times(of, first)]
        case "map" if node.detail in _SLOPES:
            return [_times(of, _SLOPES[node.detail](first, node))]
        case "map" if node.detail in _INVERSE_SLOPES:
            return [_over(of, _INVERSE_SLOPES[node.detail](first, node))]
        case "map":
            return [rule and partial(rule, of, node, *node.args) for rule in _OTHERS[node.detail]]
    raise TypeError(f"{getattr(node.detail[0], 'name', node.op)} has no derivative")


def _times(of: Node, slope: Node) -> Any:
    factor, rest, *_ = _peeled(1.0, slope)
    return factor * (of * xp.conj(rest))


def _over(of: Node, inverse_slope: Node) -> Any:
    factor, rest, *_ = _peeled(1.0, inverse_slope)
    return (of * xp.conj(1 / rest) if is_known(rest) else of / xp.conj(rest)) * (1 / factor)


def _peeled(factor: float, node: Node) -> _Term:
    """With any plain factor taken out of `node`, or the whole put into a constant of it."""
    if node.op in ("broadcast", "reshape"):
        factor, inner, *_ = _peeled(factor, node.args[0])
        restore = xp.broadcast_to if node.op == "broadcast" else xp.reshape
        return _Term(factor, node if inner is node.args[0] else restore(inner, node.shape))
    if node.op == "number" and node.dtype.kind == "f" and node.value:
        return _Term(factor * float(node.value), lift(1, node.dtype))
    if node.op == "map" and node.detail == "negative":
        return _peeled(-factor, node.args[0])
    if node.op == "map" and node.detail == "multiply":
        for first, second in node.args, node.args[::-1]:
            if first.op == "number" and first.value.real and not first.value.imag:
                return _peeled(factor * float(first.value.real), second)
            if is_known(first) and factor != 1:
                return _Term(1.0, second * (factor * first))
    return _Term(factor, node)


def _scaled(factor: float, part: Any, source: Node) -> Any:
    if isinstance(part, Update):
        return factor, part
    if isinstance(part, _Term):
        return part._replace(factor=factor)
    factor, node, *_ = _peeled(factor, lift(part))
    return _Term(
        factor, _like(node if node.shape == source.shape else _summed_to(node, source), source)
    )


def _like(node: Node, primal: Node) -> Any:
    return xp.astype(node if primal.dtype.kind == "c" else xp.real(node), primal.dtype)


def _summed_to(node: Node, primal: Node) -> Any:
    """Undoes a broadcast."""
    factor, node, *_ = _peeled(1.0, node)
    own = (1,) * (node.ndim - primal.ndim) + primal.shape
    axes = tuple(at for at, length in enumerate(node.shape) if length != own[at] == 1)
    if len(axes) == 1 and (node.op, node.detail, node.dtype.kind) == ("map", "multiply", "f"):
        node = sum_of_products(*node.args, axis=axes[0])
    elif axes:
        node = xp.sum(node, axis=axes)
    return factor * xp.reshape(node, primal.shape)


def _total(terms: list[Any], primal: Node) -> _Term:
    plain = [each for each in terms if isinstance(each, _Term)]
    wholes = [each for each in plain if each.axis is None]
    for axis in sorted({each.axis for each in plain if each.axis is not None}):
        wholes.append(_joined([each for each in plain if each.axis == axis], axis, primal))
    total = reduce(_added, wholes) if wholes else _Term(1.0, xp.zeros_like(primal))
    for factor, update in (each for each in terms if not isinstance(each, _Term)):
        total = _Term(factor, update.added_to(_applied(total, 1 / factor)))
    return total


def _added(a: _Term, b: _Term) -> _Term:
    if a.node is b.node and a.factor + b.factor:
        return _Term(a.factor + b.factor, a.node)
    if abs(a.factor) != abs(b.factor):
        a, b = sorted((a, b), key=lambda term: _cost_of_scaling(term.node), reverse=True)
        return _Term(a.factor, a.node + _applied(b, 1 / a.factor))
    a, b = sorted((a, b), key=lambda term: -term.factor)
    return _Term(a.factor, a.node + b.node if a.factor == b.factor else a.node - b.node)


def _cost_of_scaling(node: Node) -> int:
    if node.op in ("broadcast", "reshape"):
        return _cost_of_scaling(node.args[0])
    if (node.op, node.detail) == ("map", "multiply"):
        return min(map(_cost_of_scaling, node.args))
    return 0 if node.is_fixed else node.size


def _applied(term: _Term, by: float = 1.0) -> Any:
    """The factor goes where it costs least."""
    factor, node = term.factor * by, term.node
    if factor == 1 or uniform_value(node) == 0:
        return node
    if node.op == "reshape":
        return xp.reshape(_applied(_Term(factor, node.args[0])), node.shape)
    if (node.op, node.detail) == ("map", "subtract") and factor == -1:
        return node.args[1] - node.args[0]
    if (node.op, node.detail) == ("map", "multiply"):
        small, large = sorted(node.args, key=_cost_of_scaling)
        return _applied(_Term(factor, small)) * large
    return factor * node


def _joined(parts: list[_Term], axis: int, primal: Node) -> _Term:
    spans = [(each.start, each.start + each.node.shape[axis]) for each in parts]
    pieces = []
    for start, stop in pairwise(sorted({0, primal.shape[axis], *np.ravel(spans).tolist()})):
        here = [
            _Term(part.factor, _cut(part.node, axis, start - first, stop - first))
            for part, (first, last) in zip(parts, spans, strict=True)
            if first <= start < last
        ]
        pieces.append(
            reduce(_added, here) if here else _Term(1.0, _zeros(primal, axis, stop - start))
        )
    factor = max(pieces, key=lambda each: _cost_of_scaling(each.node)).factor
    return _Term(factor, xp.concat([_applied(each, 1 / factor) for each in pieces], axis=axis))


def _cut(node: Node, axis: int, start: int, stop: int) -> Any:
    spans = list(map(range, node.shape))
    spans[axis] = range(start, stop)
    return sliced(node, tuple(spans))


def _zeros(like: Node, axis: int, length: int) -> Any:
    shape = (*like.shape[:axis], length, *like.shape[axis + 1 :])
    return xp.broadcast_to(lift(0, like.dtype), shape)


def _unsliced(of: Node, spans: Sequence[range], whole: Node) -> _Term | None:
    if not of.size:
        return None
    term = _Term(1.0, of)
    for axis, (span, length) in enumerate(zip(spans, whole.shape, strict=True)):
        if span == range(length):
            continue
        if term.axis is not None:
            of = _joined([term], term.axis, _zeros(of, term.axis, whole.shape[term.axis])).node
        if span.step < 0:
            of, span = xp.flip(of, axis=axis), span[::-1]
        if span.step > 1:
            shape = _zeros(of, axis, length).shape
            of, span = _scattered(of, lift(np.array(span)), axis, shape), range(length)
        term = _Term(1.0, of, axis, span.start)
    return term


def _scattered(of: Node, indices: Node, axis: int, shape: Sequence[int]) -> Any:
    """The transpose of a `take` from an array of `shape`."""
    if of.dtype.kind == "c":
        return as_complex(
            *(_scattered(part(of), indices, axis, shape) for part in (xp.real, xp.imag))
        )
    last = xp.moveaxis(xp.reshape(of, (*shape[:axis], -1, *shape[axis + 1 :])), axis, -1)
    if is_known(indices) and indices.size * shape[axis] > _DENSE:
        entries = np.ones(indices.size), (indices.value.ravel(), np.arange(indices.size))
        sums = Sparse(scipy.sparse.csr_array(entries, (shape[axis], indices.size)))(last)
    else:
        sums = last @ xp.astype(xp.reshape(indices, (-1, 1)) == np.arange(shape[axis]), of.dtype)
    return xp.moveaxis(sums, -1, axis)
