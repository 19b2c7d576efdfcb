"""The task that workers run: advance one batch of chains from its newest checkpoint."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, accelerate, get_backend, to_host
from chibi_fn.errors import ChibiError
from chibi_fn.inference.chain import Chains, ChainState
from chibi_fn.inference.transition import Transition
from chibi_fn.io.run import Run, open_run
from chibi_fn.io.run.writer import write_checkpoint, write_draws
from chibi_fn.model.posterior import Posterior
from chibi_fn.model.registry import UnknownPiece

SEGMENT_SECONDS = 4.0
"""A segment ends at the first checkpoint after this long. Where it ends changes no number."""
OVERTIME_SECONDS = 8.0
"""It then waits this long for a chunk of draws to fill, since writing part of one costs more."""

_Draw = dict[str, HostArray]


class _Compiled(NamedTuple):
    """Plans, and graphs or compiled code."""

    transition: Transition
    measure: Callable[[Array], Any]


def advance(address: str, identity: str, batch: int, seconds: float) -> tuple[int, int]:
    """Gives `batch`, and the steps that it has now completed."""
    run = open_run(address)
    if run.description.identity != identity:
        raise ChibiError(f"a worker sees another run at {address}")
    settings = run.description.sampler
    with _borrowed(run) as (transition, measure):
        chains = Chains(transition, settings.batches[batch], settings.seed, settings.warmup)
        saved = run.checkpoints.load(batch)
        first = state = chains.initial_state() if saved is None else chains.restored(saved)
        deadline = time.monotonic() + seconds
        # At a URL nothing would keep two tasks from adding to one chunk at once.
        latest = deadline + OVERTIME_SECONDS if run.place.is_local else math.inf
        while state.iteration < run.last_step:
            state, draws = _to_next_checkpoint(run, chains, state, measure, latest)
            if draws:
                _write(run, batch, state.iteration, draws)
            if time.monotonic() >= deadline:
                break
        if state is not first:
            write_checkpoint(run, batch, state, since=first.iteration)
    return batch, state.iteration


def _to_next_checkpoint(
    run: Run, chains: Chains, state: ChainState, measure: Callable[[Array], Any], latest: float
) -> tuple[ChainState, list[_Draw]]:
    """One step of the start or the warm-up, or else draws to a chunk's end or the `latest` time."""
    draws: list[_Draw] = []
    while True:
        state, report = chains.step(state)
        if report is None:
            return state, draws
        statistics = {f"sample_stats/{name}": each for name, each in report._asdict().items()}
        draws.append(to_host(measure(state.position) | statistics))
        chunk_is_full = (state.iteration - run.first_draw) % run.description.sampler.chunk == 0
        if chunk_is_full or state.iteration == run.last_step or time.monotonic() >= latest:
            return state, draws


def _write(run: Run, batch: int, iteration: int, draws: list[_Draw]) -> None:
    batches = run.description.sampler.batches
    # A late copy of this task must not put its part of a chunk over the whole.
    if run.checkpoints.iterations(len(batches))[batch] >= iteration:
        return
    stacked = {path: np.stack([draw[path] for draw in draws], axis=1) for path in draws[0]}
    if not all(np.isfinite(values).all() for values in stacked.values()):
        raise ChibiError("a draw is not finite: check the flux, the field of view and the noise")
    write_draws(run, batches[batch], iteration - run.first_draw - len(draws), stacked)


@contextmanager
def _borrowed(run: Run) -> Iterator[_Compiled]:
    """Kept by each worker between segments. They hold buffers, so two threads never share one."""
    idle = _idle(run.description.identity)
    try:
        compiled = idle.pop()
    except IndexError:
        compiled = _compile(run)
    yield compiled
    idle.append(compiled)


@lru_cache(maxsize=2)
def _idle(identity: str) -> list[_Compiled]:
    return []


def posterior_of(run: Run, backend: Backend) -> Posterior:
    """A user's piece that is missing here, or whose parameters have changed, is refused."""
    if {each.name: each for each in run.model.blocks(run.given_rows)} != {
        b.name: b for b in run.blocks
    }:
        raise UnknownPiece(f"the pieces' parameters are no longer those of {run.address}")
    return Posterior.of(run.model, run.given_rows, backend, [each.name for each in run.blocks])


def _compile(run: Run) -> _Compiled:
    settings = run.description.sampler
    posterior = posterior_of(run, get_backend(settings.backend, settings.precision))
    measure = accelerate(posterior.stored, posterior.backend.asarray([0.0]))
    return _Compiled(Transition(posterior), measure)
