"""CUDA C++ for one stored array, with everything that it needs and is not stored written inline."""

import math
from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import accumulate, count
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend.replay.fusion import is_long_reduction
from chibi_fn.backend.replay.nodes import Node
from chibi_fn.backend.replay.operators import EXPRESSIONS, TYPES

Index = tuple[str, ...]


class Element(NamedTuple):
    """`element(i, k, POINTERS)`: entry i of the array, or term k of it in a long reduction."""

    source: str
    reads: list[Node]
    """In the order of `POINTERS`."""


def element_of(node: Node, stored: set[Node]) -> Element:
    writer = _Writer(stored)
    index = writer.unravel("i", node.shape)
    if is_long_reduction(node):
        result = writer.value(node.args[0], (index[0], "k", index[1]))
    else:
        result = writer.compute(node, index)
    names = [f", p{at}" for at in range(len(writer.pointers))]
    declared = [f", const {_type(n)}* __restrict__ {p}" for n, p in writer.pointers.items()]
    lines = [
        f"typedef {_type(node)} Value;",
        f"typedef {'unsigned' if writer.largest < 2**31 else 'unsigned long long'} Index;",
        f"#define PARAMETERS {''.join(declared)}",
        f"#define POINTERS {''.join(names)}",
        "__device__ inline Value element(Index i, Index k PARAMETERS) {",
        *writer.lines,
        f"return {result};\n}}\n",
    ]
    return Element("\n".join(lines), list(writer.pointers))


def _type(node: Node) -> str:
    return TYPES[node.dtype.name]


def _literal(number: Any) -> str:
    if number.dtype.kind == "c":
        return f"{TYPES[number.dtype.name]}({_literal(number.real)}, {_literal(number.imag)})"
    if number.dtype.kind != "f":
        text = f"{int(number)}LL"
    elif np.isfinite(number):
        text = float(number).hex()
    else:
        text = f"__longlong_as_double({np.float64(number).view(np.int64)}LL)"
    return f"(({TYPES[number.dtype.name]}){text})"


class _Writer:
    def __init__(self, stored: set[Node]) -> None:
        self.lines: list[str] = []
        self.pointers: dict[Node, str] = {}
        self.largest = 0
        self._stored, self._names = stored, count()
        self._known: ChainMap[Any, Any] = ChainMap()

    def value(self, node: Node, index: Index) -> str:
        key = (node.number, index)
        if key not in self._known:
            self._known[key] = (self._load if node in self._stored else self.compute)(node, index)
        name: str = self._known[key]
        return name

    def compute(self, node: Node, index: Index) -> str:
        self.largest = max(self.largest, node.size)
        name: str = getattr(self, f"_{node.op}")(node, index)
        return name

    def unravel(self, flat: str, shape: Sequence[int]) -> Index:
        index = []
        for axis, length in enumerate(shape):
            stride = math.prod(shape[axis + 1 :])
            text = f"{flat} / {stride}" if stride > 1 else flat
            text = f"{text} % {length}" if math.prod(shape[:axis]) > 1 else text
            index.append(self._let("Index", text) if length > 1 else "0")
        # Knowing the way back keeps a chain of reshapes free of divisions.
        self._known[_long_axes(index, shape)] = flat
        return tuple(index)

    def _ravel(self, index: Index, shape: Sequence[int]) -> str:
        key = _long_axes(index, shape)
        if key not in self._known:
            terms = [f"{at} * {math.prod(shape[axis + 1 :])}" for axis, at in enumerate(index)]
            self._known[key] = self._let("Index", " + ".join(terms) or "0")
        flat: str = self._known[key]
        return flat

    def _let(self, kind: str, text: str) -> str:
        if text.isalnum() and kind == "Index":
            return text
        if (kind, text) not in self._known:
            self._known[kind, text] = name = f"v{next(self._names)}"
            self.lines.append(f"const {kind} {name} = {text};")
        known: str = self._known[kind, text]
        return known

    def _variable(self, node: Node, initial: str) -> str:
        name = f"v{next(self._names)}"
        self.lines.append(f"{_type(node)} {name} = {initial};")
        return name

    @contextmanager
    def _block(self, head: str) -> Iterator[None]:
        self.lines.append(f"{head} {{")
        self._known = self._known.new_child()
        yield
        self._known = self._known.parents
        self.lines.append("}")

    def _broadcast_from(self, node: Node, index: Index) -> str:
        own = zip(index[len(index) - node.ndim :], node.shape, strict=True)
        return self.value(node, tuple(at if length > 1 else "0" for at, length in own))

    def _load(self, node: Node, index: Index) -> str:
        self.largest = max(self.largest, node.size)
        pointer = self.pointers.setdefault(node, f"p{len(self.pointers)}")
        return self._let(_type(node), f"{pointer}[{self._ravel(index, node.shape)}]")

    def _number(self, node: Node, index: Index) -> str:
        return _literal(node.value)

    def _map(self, node: Node, index: Index) -> str:
        operands = [self._broadcast_from(each, index) for each in node.args]
        expression = "{0}" if node.detail == "astype" else EXPRESSIONS[node.detail]
        return self._let(_type(node), expression.format(*operands))

    def _broadcast(self, node: Node, index: Index) -> str:
        return self._broadcast_from(node.args[0], index)

    def _permute(self, node: Node, index: Index) -> str:
        return self.value(node.args[0], tuple(index[at] for at in np.argsort(node.detail)))

    def _slice(self, node: Node, index: Index) -> str:
        def source(at: str, span: range) -> str:
            if len(span) == 1:
                return str(span.start)
            moved = f"{span.start} + {span.step} * {at}"
            return at if (span.start, span.step) == (0, 1) else self._let("Index", moved)

        return self.value(node.args[0], tuple(map(source, index, node.detail)))

    def _reshape(self, node: Node, index: Index) -> str:
        """Group by group, between the places where both shapes have a boundary."""
        shapes = node.shape, node.args[0].shape
        new, old = ([*accumulate(each, lambda a, b: a * b, initial=1)] for each in shapes)
        source: list[str] = []
        start = 0
        for edge in sorted(set(new) & set(old)):
            stop, end = (len(each) - each[::-1].index(edge) - 1 for each in (new, old))
            flat = self._ravel(index[start:stop], node.shape[start:stop])
            source += self.unravel(flat, shapes[1][len(source) : end])
            start = stop
        return self.value(node.args[0], tuple(source))

    def _take(self, node: Node, index: Index) -> str:
        axis, (array, indices) = node.detail, node.args
        chosen = self._let("Index", f"(Index){self.value(indices, index[axis:][: indices.ndim])}")
        return self.value(array, (*index[:axis], chosen, *index[axis + indices.ndim :]))

    def _concat(self, node: Node, index: Index) -> str:
        axis, start = node.detail, 0
        result, at = self._variable(node, "0"), index[node.detail]
        for part in node.args:
            length = part.shape[axis]
            if not at.isdigit() or 0 <= int(at) - start < length:
                with self._block(f"if ({at} >= {start} && {at} < {start + length})"):
                    own = self._let("Index", f"{at} - {start}" if start else at)
                    moved = (*index[:axis], own if length > 1 else "0", *index[axis + 1 :])
                    self.lines.append(f"{result} = {self.value(part, moved)};")
            start += length
        return result

    def _reduce(self, node: Node, index: Index) -> str:
        total, term = self._variable(node, "0"), f"v{next(self._names)}"
        with self._block(f"for (Index {term} = 0; {term} < {node.args[0].shape[1]}; ++{term})"):
            value = self.value(node.args[0], (index[0], term, index[1]))
            combined = EXPRESSIONS[node.detail].format(total, value)
            self.lines.append(f"{total} = {term} ? {combined} : {value};")
        return total


def _long_axes(index: Sequence[str], shape: Sequence[int]) -> tuple[Any, ...]:
    return "flat", *((at, length) for at, length in zip(index, shape, strict=True) if length > 1)
