"""A pure function, recorded once for each set of shapes and replayed from then on.

Arrays must not be changed in place between calls: one that is passed again is not read again.
"""

from collections.abc import Callable, Sequence
from contextvars import copy_context
from itertools import count
from typing import Any, NamedTuple, Protocol

from chibi_fn.backend.arrays import RECORDER, Array, Recorder
from chibi_fn.backend.records import arrays_in, map_arrays
from chibi_fn.backend.replay import standard
from chibi_fn.backend.replay.nodes import Node, in_order, lift


class Program(Protocol):
    arrays: dict[Node, Array]
    """Holds at least the inputs that are read, and the outputs."""

    def run(self) -> None: ...

    def copy(self, sources: Sequence[Array], targets: Sequence[Array]) -> None: ...

    def copies(self, sources: Sequence[Array]) -> list[Array]: ...


Builder = Callable[[Sequence[Node], Sequence[Node]], Program]


class Graph(NamedTuple):
    order: list[Node]
    outputs: list[Node]
    result: Any
    """A record with a node in the place of each output."""


def graph_of(function: Callable[..., Any], arguments: Any, target: Any) -> Graph:
    """Of `function` for arguments like `arguments`. See `Recorder` for `target`."""
    places = count()

    def stand_in(array: Array) -> Node:
        return Node("input", (), next(places), array.shape, array.dtype)

    def record() -> Any:
        RECORDER.set(Recorder(standard, target))
        return map_arrays(lift, function(*map_arrays(stand_in, arguments)))

    result = copy_context().run(record)
    return Graph(*in_order(arrays_in(result)), result)


class Recording:
    """A graph, replayed on buffers of its own."""

    def __init__(self, graph: Graph, build: Builder) -> None:
        order, self._outputs, self._result = graph
        self._made = [node for node in dict.fromkeys(self._outputs) if node.op != "input"]
        self._program = build(order, self._made)
        arrays, read = self._program.arrays, {each for node in order for each in node.args}
        self._slots = {node.detail: arrays[node] for node in read if node.op == "input"}
        self._results = [arrays[node] for node in self._made]
        self._given: dict[int, Array] = {}
        # Outputs that are moved inputs, or views, could be overwritten as they are fed back.
        self._feeds_in_place = not any(
            _is_borrowed(node) and (node.op, node.detail) != ("input", at)
            for at, node in enumerate(self._outputs)
        )

    def __call__(self, arrays: list[Array], times: int) -> Any:
        """After each run but the last, the outputs replace the first inputs."""
        while times > 1 and not self._feeds_in_place:
            arrays[: len(self._outputs)], times = arrays_in(self(arrays, 1)), times - 1
        program, given = self._program, self._given
        changed = {at: arrays[at] for at in self._slots if given.get(at) is not arrays[at]}
        program.copy(list(changed.values()), [self._slots[at] for at in changed])
        given |= changed
        program.run()
        if times > 1:
            self._run_again(times - 1)
        made = dict(zip(self._made, program.copies(self._results), strict=True))
        values = (arrays[n.detail] if n.op == "input" else made[n] for n in self._outputs)
        return map_arrays(lambda _: next(values), self._result)

    def _run_again(self, times: int) -> None:
        fed = {at: n for at, n in enumerate(self._outputs) if at in self._slots and n.op != "input"}
        sources = [self._program.arrays[node] for node in fed.values()]
        targets = [self._slots[at] for at in fed]
        for at in fed:
            del self._given[at]
        for _ in range(times):
            self._program.copy(sources, targets)
            self._program.run()


def _is_borrowed(node: Node) -> bool:
    return _is_borrowed(node.args[0]) if node.is_view else node.op == "input"


Player = Callable[[list[Array], int], Any]


class Replay:
    """Keeps what `record(arguments)` gives, for the last few sets of shapes and other arguments."""

    def __init__(self, record: Callable[[tuple[Any, ...]], Player], kept: int) -> None:
        self._record, self._kept = record, kept
        self._players: dict[tuple[Any, ...], Player] = {}

    def __call__(self, *arguments: Any, times: int = 1) -> Any:
        arrays: list[Array] = []
        key = _flatten(arguments, arrays)
        player = self._players.pop(key, None) or self._record(arguments)
        self._players[key] = player
        if len(self._players) > self._kept:
            self._players.pop(next(iter(self._players)), None)
        return player(arrays, times)


def _flatten(record: Any, arrays: list[Array]) -> Any:
    """Add to `arrays` in the order of `map_arrays`, and describe everything but their values."""
    if isinstance(record, tuple | list):
        return type(record), *[_flatten(each, arrays) for each in record]
    if isinstance(record, dict):
        return tuple(record), _flatten(tuple(record.values()), arrays)
    if hasattr(record, "dtype"):
        arrays.append(record)
        return type(record), record.shape, record.dtype
    return record
