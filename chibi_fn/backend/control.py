"""Making pure functions fast, and choosing between records without a branch."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

import array_api_compat
import numpy as np

from chibi_fn.backend.arrays import NUMPY, Array, namespace
from chibi_fn.backend.records import Record, map_arrays
from chibi_fn.backend.replay.host import HostProgram, TooLarge
from chibi_fn.backend.replay.recording import Player, Recording, Replay

Function = TypeVar("Function", bound=Callable[..., Any])

_UNRECORDABLE = (TypeError, AttributeError, IndexError, ValueError)
"""How plain NumPy code fails on stand-ins. A real fault comes again when it is run as it is."""


def accelerate(function: Function, like: Array) -> Function:
    """A fast form of `function` for the back end of `like`.

    NumPy replays its recorded calls, CuPy a CUDA graph of fused kernels, and JAX compiles it.
    `function` is pure, and takes and returns records of arrays, which nobody changes in place.
    It must not read their values; if it does, only NumPy can run it, and gains nothing.
    Overflow gives infinities and NaN without a warning, as it does on a GPU.

    With `times=n`, each result becomes the next call's first argument, for n calls in all.
    """
    fast: Any = np.errstate(all="ignore")(partial(_as_it_is, function))
    if array_api_compat.is_cupy_array(like):
        from chibi_fn.backend.replay.cuda import CudaProgram

        fast = Replay(partial(Recording, function, build=CudaProgram, on_gpu=True), kept=12)
    elif array_api_compat.is_jax_array(like):
        import jax

        fast = partial(_as_it_is, jax.jit(function))
    elif namespace(like) is NUMPY:
        fast = np.errstate(all="ignore")(Replay(partial(_record_on_host, function), kept=2))
    return fast  # type: ignore[no-any-return]


def _as_it_is(function: Callable[..., Any], first: Any, *others: Any, times: int = 1) -> Any:
    for _ in range(times):
        first = function(first, *others)
    return first


def _record_on_host(function: Callable[..., Any], arguments: tuple[Any, ...]) -> Player:
    with suppress(TooLarge, *_UNRECORDABLE):
        return Recording(function, arguments, HostProgram, on_gpu=False)
    layout = map_arrays(lambda _: np.empty(0), arguments)

    def play(arrays: list[Array], times: int) -> Any:
        values = iter(arrays)
        return _as_it_is(function, *map_arrays(lambda _: next(values), layout), times=times)

    return play


def select(where: Array, chosen: Record, other: Record) -> Record:
    """`chosen` in the rows where `where[rows]` holds, and `other` in the rest."""
    xp = namespace(where)

    def pick(a: Array, b: Array) -> Array:
        return xp.where(xp.reshape(where, (-1,) + (1,) * (a.ndim - 1)), a, b)

    return map_arrays(pick, chosen, other)
