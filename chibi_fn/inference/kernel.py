"""One transition of the imaging posterior: NUTS in the chart, then Metropolis moves."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, accelerate, namespace
from chibi_fn.backend.control import select
from chibi_fn.inference.chart import Chart, charted_posterior, to_point, to_position
from chibi_fn.inference.frame import Template, frame_at
from chibi_fn.inference.geometry import Geometry
from chibi_fn.inference.hyper_moves import hyper_proposals
from chibi_fn.inference.moves import Proposal, Shift, change_floor, translate
from chibi_fn.inference.parametric import Parametric
from chibi_fn.inference.problem import Problem
from chibi_fn.sampling.nuts import Nuts, Report, draw_noise

LEAVES = 7
"""The stride is such that this many leaves, a whole tree, just make a U-turn."""
TURN = 1.1 * math.pi
"""The time in which a whitened Gaussian makes a U-turn, and a margin."""
DOUBLINGS = 6
MAX_STRIDE = 16
TRIES = 2
"""Of a proposal. After an acceptance the next goes on, and after a refusal it turns back."""


class Outcome(NamedTuple):
    position: Array
    report: Report
    frame_acceptance: Array


class _Framing(NamedTuple):
    """What draws a frame for each chain, and judges the move that is made in it."""

    template: Template
    spread: Array
    uniform: Array
    """[at least 2, chains]"""


class _Departure(NamedTuple):
    position: Array
    point: Array
    frame: Array
    log_weight: Array
    """Of the frame."""


class Kernel:
    """Holds accelerated functions and no state."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        posterior, backend = problem.posterior, problem.backend
        like = backend.asarray([0.0])
        charted = partial(charted_posterior, posterior)
        self._nuts = Nuts(charted if problem.spec.raster else posterior, like)
        axes = (False, True) if problem.spec.wanders else ()
        shifts = [backend.put(Shift.on(problem.on_host, transposed=each)) for each in axes]
        self._proposals = [(partial(translate, posterior, each), TRIES) for each in shifts]
        self._proposals.append((partial(change_floor, posterior), 1))
        self._hyper_proposals = [(each, TRIES) for each in hyper_proposals(posterior)]
        self._depart = accelerate(partial(_depart, problem), like)
        self._arrive = accelerate(partial(_arrive, problem), like)
        self._move = accelerate(self._metropolis, like)

    def __call__(
        self,
        position: Array,
        streams: Sequence[np.random.Generator],
        geometry: Geometry | Parametric,
        step_size: float,
        frame_spread: float,
    ) -> Outcome:
        backend = self._problem.backend
        count = 1 + len(self._proposals) + len(self._hyper_proposals)
        uniform = np.stack([1 - each.random((count, 1 + TRIES)) for each in streams], axis=-1)
        noise = draw_noise(streams, position.shape[-1], DOUBLINGS, backend)
        stride = min(math.ceil(TURN / (LEAVES * step_size)), MAX_STRIDE)
        if isinstance(geometry, Parametric):
            position, report = self._nuts(
                position, noise, geometry.metric, step_size, stride=stride
            )
            return Outcome(position, report, namespace(position).ones_like(report.lp))
        chart, metric, template = geometry
        framing = _Framing(template, *backend.put((np.array([frame_spread]), uniform[0])))
        start = self._depart(position, chart, framing)
        point, report = self._nuts(
            start.point, noise, metric, step_size, stride=stride, args=(chart, start.frame)
        )
        position, acceptance = self._arrive(start._replace(point=point), chart, framing)
        position, value = self._move(position, backend.asarray(uniform[1:]))
        return Outcome(position, report._replace(lp=value), acceptance)

    def _metropolis(self, position: Array, uniform: Array) -> tuple[Array, Array]:
        posterior, count = self._problem.posterior, len(self._hyper_proposals)
        position, _ = _tested(posterior.log_prior, self._hyper_proposals, position, uniform)
        return _tested(posterior.log_density, self._proposals, position, uniform[count:, ...])


def _tested(
    log_density: Callable[[Array], Array],
    proposals: Sequence[tuple[Proposal, int]],
    position: Array,
    uniform: Array,
) -> tuple[Array, Array]:
    """The position and its log density, after each proposal has had its number of tries."""
    xp, value = namespace(position), log_density(position)
    for number, (propose, tries) in enumerate(proposals):
        choice = uniform[number, 0, :]
        for attempt in range(1, 1 + tries):
            moved = propose(position, choice)
            proposed = log_density(moved)
            accepted = xp.log(uniform[number, attempt, :]) < proposed - value
            position, value, choice = select(
                accepted, (moved, proposed, choice), (position, value, 1 - choice)
            )
    return position, value


def _depart(problem: Problem, position: Array, chart: Chart, framing: _Framing) -> _Departure:
    xp = namespace(position)
    index = xp.zeros_like(position[:, 0], dtype=xp.int64)
    log_weights = _log_weights(problem, position, framing)
    if problem.spec.wanders:
        cumulative = xp.cumulative_sum(xp.exp(log_weights), axis=-1)
        below = cumulative < framing.uniform[0, :, None] * cumulative[:, -1:]
        index = xp.count_nonzero(below, axis=-1)
    frame = frame_at(index, problem.posterior.shape[1])
    point = to_point(problem.posterior, position, chart, frame)
    return _Departure(position, point, frame, _weight_of(problem, frame, log_weights))


def _arrive(
    problem: Problem, trip: _Departure, chart: Chart, framing: _Framing
) -> tuple[Array, Array]:
    """The new position, and the chance that it had of being accepted in this frame."""
    xp, moved = namespace(trip.point), to_position(problem.posterior, trip.point, chart, trip.frame)
    log_ratio = _weight_of(problem, trip.frame, _log_weights(problem, moved, framing))
    acceptance = xp.exp(xp.minimum(log_ratio - trip.log_weight, xp.zeros_like(log_ratio)))
    return select(framing.uniform[1, :] <= acceptance, moved, trip.position), acceptance


def _log_weights(problem: Problem, position: Array, framing: _Framing) -> Array:
    """A source that cannot wander has only one frame."""
    if not problem.spec.wanders:
        return namespace(position).zeros_like(position[:, :1])
    return framing.template.log_weights(problem.unit_image(position), framing.spread)


def _weight_of(problem: Problem, frame: Array, log_weights: Array) -> Array:
    index = frame[:, :1] * problem.posterior.shape[1] + frame[:, 1:]
    return namespace(log_weights).take_along_axis(log_weights, index, axis=-1)[:, 0]
