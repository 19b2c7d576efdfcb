"""Making pure functions fast, and choosing between records without a branch."""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

import array_api_compat
import numpy as np

from chibi_fn.backend.arrays import NUMPY, RECORDER, Array, namespace
from chibi_fn.backend.records import Record, arrays_in, map_arrays
from chibi_fn.backend.replay.evaluation import Evaluation, repeated
from chibi_fn.backend.replay.host import HostProgram, TooLarge
from chibi_fn.backend.replay.recording import Player, Recording, Replay, graph_of

Function = TypeVar("Function", bound=Callable[..., Any])

_UNRECORDABLE = (TypeError, AttributeError, IndexError, ValueError)
"""How plain NumPy code fails on stand-ins. A real fault comes again when it is run as it is."""


def accelerate(function: Function, like: Array) -> Function:
    """A fast form of `function` for the back end of `like`.

    NumPy replays its recorded calls, CuPy a CUDA graph of fused kernels, and JAX compiles it.
    `function` is pure, and takes and returns records of arrays, which nobody changes in place.
    It must not read their values; if it does, it runs as it is, and not on a GPU.
    Overflow gives infinities and NaN without a warning, as it does on a GPU.

    With `times=n`, each result becomes the next call's first argument, for n calls in all.
    """
    if array_api_compat.is_cupy_array(like):
        from chibi_fn.backend.replay.cuda import CudaProgram

        fast: Any = Replay(
            lambda given: Recording(graph_of(function, given, "gpu"), CudaProgram), 12
        )
    else:
        player = _on_numpy if namespace(like) is NUMPY else _elsewhere
        fast = np.errstate(all="ignore")(Replay(partial(player, function), 2))
    return fast  # type: ignore[no-any-return]


def recorded(function: Function) -> Function:
    """`function`, always run through a recording, and so on any back end whatever its constants.

    Unlike an accelerated one it holds no buffers, so its arguments may be changed between calls.
    """

    def evaluation(arguments: tuple[Any, ...]) -> Player:
        is_numpy = namespace(arrays_in(arguments)[0]) is NUMPY
        return Evaluation(graph_of(function, arguments, "numpy" if is_numpy else "portable"))

    replay = np.errstate(all="ignore")(Replay(evaluation, 4))

    def run(*arguments: Any) -> Any:
        return function(*arguments) if RECORDER.get() else replay(*arguments)

    return run  # type: ignore[return-value]


def _on_numpy(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Player:
    try:
        graph = graph_of(function, arguments, "numpy")
    except _UNRECORDABLE:
        return _as_it_is(function, arguments)
    try:
        return Recording(graph, HostProgram)
    except TooLarge:
        return Evaluation(graph)


def _elsewhere(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Player:
    try:
        play: Player = Evaluation(graph_of(function, arguments, "portable"))
    except _UNRECORDABLE:
        play = _as_it_is(function, arguments)
    if not array_api_compat.is_jax_array(arrays_in(arguments)[0]):
        return play
    import jax

    return partial(repeated, jax.jit(lambda arrays: play(arrays, 1)))


def _as_it_is(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Player:
    layout = map_arrays(lambda _: np.empty(0), arguments)

    def once(arrays: list[Array]) -> Any:
        values = iter(arrays)
        return function(*map_arrays(lambda _: next(values), layout))

    return partial(repeated, once)


def select(where: Array, chosen: Record, other: Record) -> Record:
    """`chosen` in the rows where `where[rows]` holds, and `other` in the rest."""
    xp = namespace(where)

    def pick(a: Array, b: Array) -> Array:
        return xp.where(xp.reshape(where, (-1,) + (1,) * (a.ndim - 1)), a, b)

    return map_arrays(pick, chosen, other)
