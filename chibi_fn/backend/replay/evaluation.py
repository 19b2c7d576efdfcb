"""Replay with the standard's functions and no fixed buffers: on any library, and for large work."""

from collections.abc import Callable
from typing import Any

import array_api_compat
import numpy as np

from chibi_fn.backend.arrays import NUMPY, Array, namespace
from chibi_fn.backend.records import arrays_in, map_arrays
from chibi_fn.backend.replay.host import expiries
from chibi_fn.backend.replay.nodes import Node, is_known, slices_of
from chibi_fn.backend.replay.recording import Graph

_REDUCTIONS = {"add": ("sum", "any"), "maximum": ("max", "any"), "minimum": ("min", "all")}
"""For numbers, and for truth values."""


def repeated(once: Callable[[list[Array]], Any], arrays: list[Array], times: int) -> Any:
    """After each run but the last, the outputs replace the first inputs."""
    for _ in range(times - 1):
        outputs = arrays_in(once(arrays))
        arrays = [*outputs, *arrays[len(outputs) :]]
    return once(arrays)


class Evaluation:
    def __init__(self, graph: Graph) -> None:
        self._graph, self._expiring = graph, expiries(graph.order, graph.outputs)
        viewed = {node.args[0] for node in graph.order if node.is_view or node.op == "call"}
        self._spare = {
            node: each
            for node in graph.order
            if node.op == "map" and node.ndim and isinstance(getattr(np, node.detail), np.ufunc)
            for each in node.args
            if each in set(self._expiring[node]) - viewed and not each.is_view
            if each.op in ("map", "concat", "matmul")
            and (each.shape, each.dtype) == (node.shape, node.dtype)
        }
        """An operand that nothing else reads, and whose memory NumPy can use for the result."""

    def __call__(self, arrays: list[Array], times: int) -> Any:
        return repeated(self._once, arrays, times)

    def _once(self, arrays: list[Array]) -> Any:
        xp, device = namespace(arrays[0]), array_api_compat.device(arrays[0])
        found: dict[Node, Array] = {}
        for node in self._graph.order:
            args = [found[each] for each in node.args]
            if node.op == "input":
                found[node] = arrays[node.detail]
            elif node.value is not None:
                found[node] = (
                    xp.asarray(node.value, device=device) if is_known(node) else node.value
                )
            elif xp is NUMPY and node in self._spare:
                found[node] = getattr(np, node.detail)(*args, out=found[self._spare[node]])
            else:
                found[node] = _evaluated(xp, node, args)
            for done in self._expiring[node]:
                del found[done]
        values = (_own(xp, node, found[node]) for node in self._graph.outputs)
        return map_arrays(lambda _: next(values), self._graph.result)


def _own(xp: Any, node: Node, array: Array) -> Array:
    """The caller may write to a result, which must then be neither a constant nor read-only."""
    return xp.asarray(array, copy=True) if node.is_fixed or node.op == "broadcast" else array


def _evaluated(xp: Any, node: Node, args: list[Array]) -> Array:
    first = args[0]
    match node.op:
        case "map" if node.detail == "astype":
            return xp.astype(first, getattr(xp, node.dtype.name))
        case "map":
            return getattr(xp, node.detail)(*args)
        case "reshape":
            return xp.reshape(first, node.shape)
        case "slice":
            return first[slices_of(node)]
        case "permute":
            return xp.permute_dims(first, node.detail)
        case "broadcast":
            return xp.broadcast_to(first, node.shape)
        case "concat":
            return xp.concat(args, axis=node.detail)
        case "take":
            taken = xp.take(first, xp.reshape(args[1], (-1,)), axis=node.detail)
            return xp.reshape(taken, node.shape)
        case "reduce":
            return getattr(xp, _REDUCTIONS[node.detail][node.dtype.kind == "b"])(first, axis=1)
        case "matmul":
            return first @ args[1]
    function, options = node.detail
    return function(*args, out=None, **dict(options))
