"""One transition of the imaging posterior: NUTS in the chart, then Metropolis moves."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, accelerate, namespace, with_gradient
from chibi_fn.backend.control import select
from chibi_fn.inference.chart import Chart, charted_density, to_point, to_position
from chibi_fn.inference.frame import Matcher, frame_at
from chibi_fn.inference.geometry import Geometry
from chibi_fn.inference.hyper_moves import hyper_proposals
from chibi_fn.inference.moves import Proposal, Shift, change_floor, translate
from chibi_fn.inference.parametric import Parametric
from chibi_fn.inference.pixels import unit_image
from chibi_fn.model.posterior import Posterior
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

    matcher: Matcher
    spread: Array
    uniform: Array
    """[at least 2, chains]"""


class _Departure(NamedTuple):
    position: Array
    point: Array
    frame: Array
    log_weight: Array
    """Of the frame."""


class Transition:
    """Holds accelerated functions and no state."""

    def __init__(self, posterior: Posterior) -> None:
        self.posterior, backend = posterior, posterior.backend
        like, model = backend.asarray([0.0]), posterior.model
        charted = with_gradient(partial(charted_density, posterior))
        self._nuts = Nuts(charted if model.has_fields else posterior, like)
        axes = (False, True) if model.rolls else ()
        shifts = [Shift.on(posterior, transposed=each) for each in axes]
        self._proposals = [(partial(translate, posterior, each), TRIES) for each in shifts]
        self._proposals.append((partial(change_floor, posterior), 1))
        own = hyper_proposals(posterior) if model.has_fields else ()
        self._hyper_proposals = [(each, TRIES) for each in own]
        self._depart = accelerate(partial(_depart, posterior), like)
        self._arrive = accelerate(partial(_arrive, posterior), like)
        self._move = accelerate(self._metropolis, like)

    def __call__(
        self,
        position: Array,
        streams: Sequence[np.random.Generator],
        geometry: Geometry | Parametric,
        step_size: float,
        frame_spread: float,
    ) -> Outcome:
        backend = self.posterior.backend
        count = 1 + len(self._proposals) + len(self._hyper_proposals)
        uniform = np.stack([1 - each.random((count, 1 + TRIES)) for each in streams], axis=-1)
        noise = draw_noise(streams, position.shape[-1], DOUBLINGS, backend)
        stride = min(math.ceil(TURN / (LEAVES * step_size)), MAX_STRIDE)
        if isinstance(geometry, Parametric):
            position, report = self._nuts(
                position, noise, geometry.metric, step_size, stride=stride
            )
            return Outcome(position, report, namespace(position).ones_like(report.lp))
        chart, metric, matcher = geometry
        framing = _Framing(matcher, *backend.put((np.array([frame_spread]), uniform[0])))
        start = self._depart(position, chart, framing)
        point, report = self._nuts(
            start.point, noise, metric, step_size, stride=stride, args=(chart, start.frame)
        )
        position, acceptance = self._arrive(start._replace(point=point), chart, framing)
        position, value = self._move(position, backend.asarray(uniform[1:]))
        return Outcome(position, report._replace(lp=value), acceptance)

    def _metropolis(self, position: Array, uniform: Array) -> tuple[Array, Array]:
        posterior, count = self.posterior, len(self._hyper_proposals)
        position, _ = _tested(
            lambda at: posterior.log_prior(posterior.split(at)),
            self._hyper_proposals,
            position,
            uniform,
        )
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


def _depart(posterior: Posterior, position: Array, chart: Chart, framing: _Framing) -> _Departure:
    xp = namespace(position)
    index = xp.zeros_like(position[:, 0], dtype=xp.int64)
    log_weights = _log_weights(posterior, position, framing)
    if posterior.model.rolls:
        cumulative = xp.cumulative_sum(xp.exp(log_weights), axis=-1)
        below = cumulative < framing.uniform[0, :, None] * cumulative[:, -1:]
        index = xp.count_nonzero(below, axis=-1)
    frame = frame_at(index, posterior.model.grid.nx)
    point = to_point(posterior, position, chart, frame)
    return _Departure(position, point, frame, _weight_of(posterior, frame, log_weights))


def _arrive(
    posterior: Posterior, trip: _Departure, chart: Chart, framing: _Framing
) -> tuple[Array, Array]:
    """The new position, and the chance that it had of being accepted in this frame."""
    xp, moved = namespace(trip.point), to_position(posterior, trip.point, chart, trip.frame)
    log_ratio = _weight_of(posterior, trip.frame, _log_weights(posterior, moved, framing))
    acceptance = xp.exp(xp.minimum(log_ratio - trip.log_weight, xp.zeros_like(log_ratio)))
    return select(framing.uniform[1, :] <= acceptance, moved, trip.position), acceptance


def _log_weights(posterior: Posterior, position: Array, framing: _Framing) -> Array:
    """A source that cannot wander has only one frame."""
    if not posterior.model.rolls:
        return namespace(position).zeros_like(position[:, :1])
    return framing.matcher.log_weights(unit_image(posterior, position), framing.spread)


def _weight_of(posterior: Posterior, frame: Array, log_weights: Array) -> Array:
    index = frame[:, :1] * posterior.model.grid.nx + frame[:, 1:]
    return namespace(log_weights).take_along_axis(log_weights, index, axis=-1)[:, 0]
