"""Replay on NumPy: a flat list of calls on fixed buffers.

On small arrays most of the time goes to Python's calls, to views and to setting up broadcasts.
Here views and constants are made once, and operands are shaped for NumPy's direct loops.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from chibi_fn.backend.arrays import HostArray
from chibi_fn.backend.replay.nodes import Node, slices_of

_Step = tuple[Callable[..., Any], tuple[Any, ...]]
_WORTH_REPEATING = 2**14
"""Up to this size, a constant is stored broadcast."""
_ALIGNMENT = 64
_LARGEST_RESULT, _LARGEST_INPUT = 2**19, 2**23


class TooLarge(Exception):
    """Python's overhead is nothing beside this work, and fixed buffers would waste memory."""


class HostProgram:
    def __init__(self, order: Sequence[Node], outputs: Sequence[Node]) -> None:
        for node in order:
            limit = _LARGEST_INPUT if node.op == "input" else _LARGEST_RESULT
            if node.size > limit and node.op != "constant" and not node.is_view:
                raise TooLarge
        self.arrays: dict[Node, HostArray] = {}
        self._steps: list[_Step] = []
        self._free: dict[int, list[HostArray]] = defaultdict(list)
        buffers, expiring = {}, expiries(order, outputs)
        for node in order:
            if (buffer := self._place(node)) is not None:
                buffers[node] = buffer
            for done in expiring[node]:
                if done in buffers:
                    self._free[buffers[done].size].append(buffers[done])

    def run(self) -> None:
        for function, arguments in self._steps:
            function(*arguments)

    def copy(self, sources: Sequence[HostArray], targets: Sequence[HostArray]) -> None:
        for source, target in zip(sources, targets, strict=True):
            target[...] = source

    def copies(self, sources: Sequence[HostArray]) -> list[HostArray]:
        return [each.copy() for each in sources]

    def _place(self, node: Node) -> HostArray | None:
        """Give `node` its array and its steps. Returns memory that may later be used again."""
        args = [self.arrays[each] for each in node.args]
        ready = node.value if node.value is not None else _view(node, args)
        if ready is not None:
            self.arrays[node] = ready
            return None
        size, lasts = node.size * node.dtype.itemsize, node.is_fixed or node.op == "input"
        buffer = self._free[size].pop() if self._free[size] and not lasts else _aligned(size)
        self.arrays[node] = out = buffer.view(node.dtype).reshape(node.shape)
        for function, arguments in self._steps_for(node, args, out):
            if node.is_fixed:
                function(*arguments)
            else:
                self._steps.append((function, arguments))
        return None if lasts else buffer

    def _steps_for(self, node: Node, args: list[HostArray], out: HostArray) -> Iterator[_Step]:
        if node.op == "map":
            fixed = [each.is_fixed for each in node.args]
            yield _map(node.detail, args, fixed, out)
        elif node.op == "reshape":
            yield _assignment(out.reshape(args[0].shape), args[0])
        elif node.op == "concat":
            ends = np.cumsum([each.shape[node.detail] for each in args[:-1]])
            yield from map(_assignment, np.split(out, ends, node.detail), args)
        elif node.op == "take":
            yield args[0].take, (args[1], node.detail, out, "wrap")
        elif node.op == "reduce":
            yield _reduction(node.detail, args[0], out)
        elif node.op == "matmul":
            pairs = zip(node.args, args, strict=True)
            laid_out = [np.ascontiguousarray(a) if n.is_fixed else a for n, a in pairs]
            yield np.matmul, (*laid_out, out)
        elif node.op == "call":
            function, options = node.detail
            yield partial(function, out=out, **dict(options)), tuple(args)


def _aligned(size: int) -> HostArray:
    memory = np.zeros(size + _ALIGNMENT, np.uint8)
    return memory[-memory.ctypes.data % _ALIGNMENT :][:size]


def expiries(order: Sequence[Node], outputs: Sequence[Node]) -> dict[Node, list[Node]]:
    """For each node, those whose memory it is the last to read."""
    last: dict[Node, Node | None] = {}

    def read(node: Node, reader: Node | None) -> None:
        last[node] = reader
        if node.is_view:
            read(node.args[0], reader)

    for reader in order:
        for node in reader.args:
            read(node, reader)
    for node in outputs:
        read(node, None)
    expiring: dict[Any, list[Node]] = defaultdict(list)
    for node, final in last.items():
        expiring[final].append(node)
    return expiring


def _view(node: Node, args: list[HostArray]) -> HostArray | None:
    if not node.is_view:
        return None
    array: HostArray = args[0]
    if node.op == "slice":
        return array[slices_of(node)]
    if node.op == "permute":
        return array.transpose(node.detail)
    if node.op == "broadcast":
        return np.broadcast_to(array, node.shape)
    if node.op == "map":
        return array.real if node.detail == "real" else array.imag
    try:
        return np.reshape(array, node.shape, copy=False)
    except ValueError:
        return None


def _assignment(target: HostArray, source: HostArray) -> _Step:
    return target.__setitem__, (..., source)


def _map(name: str, args: list[HostArray], fixed: list[bool], out: HostArray) -> _Step:
    if name == "astype":
        return np.copyto, (out, args[0], "unsafe")
    if name == "where":
        return _where, (*args, out)
    operands = []
    for array, is_fixed in zip(args, fixed, strict=True):
        whole = np.broadcast_to(array, out.shape).squeeze()
        if array.size == 1:
            operands.append(array.reshape(()))
        else:
            operands.append(whole.copy() if is_fixed and out.size <= _WORTH_REPEATING else whole)
    if name in ("maximum", "minimum", "round"):  # These take no positional `out`.
        return partial(getattr(np, name), out=out.squeeze()), tuple(operands)
    return getattr(np, name), (*operands, out.squeeze())


def _where(condition: HostArray, chosen: HostArray, other: HostArray, out: HostArray) -> None:
    if condition.size == 1:
        out[...] = chosen if condition.item() else other
    else:
        out[...] = np.where(condition, chosen, other)


def _reduction(name: str, array: HostArray, out: HostArray) -> _Step:
    """Over the middle axis of three."""
    _, length, inner = array.shape
    if length == 2 and name == "add":
        return _map(name, [array[:, 0], array[:, 1]], [False, False], out)
    if name == "add" and inner == 1 and array.dtype.kind == "f" and length:
        return np.vecdot, (array[..., 0], np.ones(length, array.dtype), out[:, 0])
    return getattr(np, name).reduce, (array, 1, None, out)
