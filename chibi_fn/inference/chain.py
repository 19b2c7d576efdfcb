"""A batch of chains, from start to draws, as one step repeated. The state is the checkpoint."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, to_host
from chibi_fn.inference.geometry import Geometry, fit_geometry
from chibi_fn.inference.parametric import Parametric, fit_parametric
from chibi_fn.inference.pixels import beam_pixels
from chibi_fn.inference.start import ADDED_NOISE, optimise_stage
from chibi_fn.inference.transition import Transition
from chibi_fn.model.posterior import Posterior
from chibi_fn.sampling.adaptation import Tuner, window_ends
from chibi_fn.sampling.nuts import Report
from chibi_fn.sampling.randomness import Purpose, generator

START_STAGES = len(ADDED_NOISE)
ANCHORS = 32
"""Positions kept from each warm-up window, over all chains of the batch."""
TARGET_ACCEPTANCE = 0.86
"""Above the usual 0.8, since the curvature has rare peaks that a short warm-up does not meet."""
FRAME_ACCEPTANCE = 0.9
TOLERATED_DIVERGENCES = 0.004
"""Beyond this share of the draws so far, each further one shortens the step for good."""
_BACK_OFF = 0.93
_STEP_LIMITS = (1e-6, 1.5)


class ChainState(NamedTuple):
    iteration: int
    """Steps done: the start's stages, then warm-up, then draws."""
    position: Array
    step_size: Tuner
    frame_spread: Tuner
    anchors: tuple[HostArray, ...] = ()
    geometry: Geometry | Parametric | None = None
    fitted_at: int = 0
    """The first iteration that has this geometry."""
    divergences: int = 0
    """Since warm-up."""


@dataclass(frozen=True)
class Chains:
    """Chains that advance together, and share their step size and geometry."""

    transition: Transition
    numbers: Sequence[int]
    seed: int
    warmup: int

    @property
    def posterior(self) -> Posterior:
        return self.transition.posterior

    def initial_state(self) -> ChainState:
        size = self.posterior.size
        position = self.posterior.backend.asarray(np.zeros((len(self.numbers), size)))
        return ChainState(0, position, Tuner.at(0.5 * size**-0.25), Tuner.at(0.5))

    def restored(self, saved: ChainState) -> ChainState:
        """A state from the host, on the back end."""
        put = self.posterior.backend.put
        return saved._replace(position=put(saved.position), geometry=put(saved.geometry))

    def step(self, state: ChainState) -> tuple[ChainState, Report | None]:
        """The next state, and its report if its position is a draw from the posterior."""
        done = state.iteration - START_STAGES
        if done < 0:
            state, report = self._optimise(state), None
        elif done < self.warmup:
            state, report = self._warm_up(state, done + 1), None
        else:
            state, report = self._draw(state, done - self.warmup + 1)
        return state._replace(iteration=state.iteration + 1), report

    def draws(self) -> Iterator[tuple[ChainState, Report]]:
        """From the start, without end."""
        state = self.initial_state()
        while True:
            state, report = self.step(state)
            if report is not None:
                yield state, report

    def _optimise(self, state: ChainState) -> ChainState:
        stage = state.iteration
        before = to_host(state.position) if stage else None
        found = optimise_stage(self.posterior, before, stage, self.seed, self.numbers)
        state = state._replace(position=self.posterior.backend.asarray(found))
        return self._refit(state._replace(anchors=(found,))) if stage == START_STAGES - 1 else state

    def _warm_up(self, state: ChainState, count: int) -> ChainState:
        position, report, frame_acceptance = self._transition(state, settled=False)
        acceptance = float(to_host(report.acceptance_rate).mean())
        frame_error = FRAME_ACCEPTANCE - float(to_host(frame_acceptance).mean())
        widest = 0.2 + (beam_pixels(self.posterior) if self.posterior.model.has_fields else 0.0)
        state = state._replace(
            position=position,
            step_size=state.step_size.update(acceptance - TARGET_ACCEPTANCE, _STEP_LIMITS),
            frame_spread=state.frame_spread.update(2 * frame_error, (0.2, widest)),
        )
        if count in self._anchor_counts:
            state = state._replace(anchors=(*state.anchors, to_host(position)))
        return self._refit(state) if count in window_ends(self.warmup) else state

    def _draw(self, state: ChainState, count: int) -> tuple[ChainState, Report]:
        position, report, _ = self._transition(state, settled=True)
        diverged = int(to_host(report.diverging).sum())
        state = state._replace(position=position, divergences=state.divergences + diverged)
        # Each such change makes the next rarer, so the adaptation dies away.
        if diverged and state.divergences > 1 + TOLERATED_DIVERGENCES * count * len(self.numbers):
            shorter = _BACK_OFF * state.step_size.value(settled=True)
            state = state._replace(step_size=Tuner.at(max(shorter, _STEP_LIMITS[0])))
        return state, report

    @cached_property
    def _anchor_counts(self) -> set[int]:
        each = -(-ANCHORS // len(self.numbers))
        spaced = (np.linspace(end, end // 2 + 1, each) for end in window_ends(self.warmup))
        return {round(count) for window in spaced for count in window}

    def _refit(self, state: ChainState) -> ChainState:
        random = generator(self.seed, self.numbers[0], state.iteration, Purpose.METRIC)
        anchors = np.concatenate(state.anchors)
        probes, step_size = min(512, 128 + 16 * len(anchors)), state.step_size.value(settled=True)
        geometry = (
            fit_geometry(self.posterior, anchors, random, probes=probes, step_size=step_size)
            if self.posterior.model.has_fields
            else fit_parametric(self.posterior, anchors, random)
        )
        return state._replace(
            geometry=geometry,
            fitted_at=state.iteration + 1,
            anchors=(),
            step_size=state.step_size.restarted(),
            frame_spread=state.frame_spread.restarted(),
        )

    def _transition(self, state: ChainState, *, settled: bool) -> tuple[Array, Report, Array]:
        assert state.geometry is not None
        streams = [
            generator(self.seed, n, state.iteration, Purpose.TRANSITION) for n in self.numbers
        ]
        tuned = (each.value(settled=settled) for each in (state.step_size, state.frame_spread))
        return self.transition(state.position, streams, state.geometry, *tuned)
