"""The posterior's curvature in the chart's coordinates, measured at a few points."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, accelerate, map_arrays, namespace
from chibi_fn.inference.chart import Chart, charted_density
from chibi_fn.inference.problem import Problem
from chibi_fn.model.posterior import Posterior, Variables

_NUDGE = 0.02
_NUMBERS_AT_ONCE = 2**16


class Anchors(NamedTuple):
    """On the host."""

    points: HostArray
    frames: HostArray
    chart: Chart | None
    """None for a posterior without fields, whose points are its positions."""

    def rows(self, numbers: HostArray) -> tuple[HostArray, HostArray]:
        """Points and their frames, counting round the anchors as often as it takes."""
        which = numbers % len(self.points)
        return self.points[which], self.frames[which]


def scalar_scales(posterior: Posterior, anchors: Anchors, *, hold_prior: bool) -> HostArray:
    """Each scalar's deviation under the prior, given all else: from differences of the gradient.

    With `hold_prior`, those of σ, ρ and the floor are zero.
    """
    assert anchors.chart is not None
    chart = anchors.chart
    point, frame = anchors.rows(-1 - np.arange(min(4, len(anchors.points))))
    blocks = posterior.split(point)

    def prior(variables: Variables) -> tuple[Array, Variables]:
        zeros = map_arrays(np.zeros_like, variables.hyper)
        value, force, of_hyper = posterior.field_prior(
            variables.fields, variables.hyper, zeros, normalised=False
        )
        return value, Variables(force, of_hyper, variables.instrument)

    def gradient(change: HostArray) -> HostArray:
        moved = blocks._replace(scalars=blocks.scalars + change.astype(point.dtype)).join()
        _, whole = charted_density(posterior, prior, moved, chart, frame)
        return np.asarray(posterior.split(whole).scalars.mean(axis=0))

    scalars = posterior.scalars
    place = np.flatnonzero(scalars.is_free)
    of_prior = place < scalars.spans.log_flux.start
    coupled = of_prior | np.isin(place, np.r_[scalars.spans.template])
    # The others meet only in the data, so one change serves them all.
    changes = [~coupled, *np.eye(len(place))[coupled & ~(of_prior & hold_prior)]]
    before = gradient(np.zeros(len(place)))
    falls = sum(each * (before - gradient(_NUDGE * each)) for each in changes) / _NUDGE
    return np.where(of_prior & hold_prior, 0.0, np.maximum(np.abs(falls), 1.0) ** -0.5)


def data_probes(
    problem: Problem, anchors: Anchors, random: np.random.Generator, count: int
) -> Array:
    """Jᵀξ for white ξ, on the back end: draws whose covariance is JᵀJ's mean over anchors."""
    posterior, backend, host = problem.posterior, problem.backend, problem.host_posterior
    chart, like = backend.put(anchors.chart), backend.asarray([0.0])
    residuals = host.predict(host.variables(anchors.points[:1] * 0)).comparison.residual.size
    noise = random.standard_normal((count, residuals), np.float32)
    probe = accelerate(partial(_probe, posterior), like)
    # A power of two that divides the count, so that every call has the same shapes.
    room = max(1, _NUMBERS_AT_ONCE // (posterior.size + residuals))
    at_once = math.gcd(count, 1 << (min(room, 16).bit_length() - 1))
    probes = [
        probe(*backend.put((*anchors.rows(rows), noise[rows])), chart)
        for rows in np.arange(count).reshape(-1, at_once)
    ]
    return namespace(like).concat(probes, axis=0)


def _probe(
    posterior: Posterior, point: Array, frame: Array, noise: Array, chart: Chart | None
) -> Array:
    def noise_pulled_back(variables: Variables) -> tuple[Array, Variables]:
        _, comparison, pullback = posterior.predict(variables)
        return comparison.log_density, pullback(noise)

    if chart is None:
        return posterior.with_hyperprior(noise_pulled_back, point)[1]
    return charted_density(posterior, noise_pulled_back, point, chart, frame, 0)[1]
