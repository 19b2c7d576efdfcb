"""The posterior's curvature in the chart's coordinates, measured at a few points."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, accelerate, namespace, vjp, with_gradient
from chibi_fn.inference.chart import Chart, unfold
from chibi_fn.inference.pixels import prior_coordinates
from chibi_fn.model.posterior import Posterior

_NUDGE = 0.02
_NUMBERS_AT_ONCE = 2**16


class Anchors(NamedTuple):
    """On the host."""

    points: HostArray
    frames: HostArray

    def rows(self, numbers: HostArray) -> tuple[HostArray, HostArray]:
        """Points and their frames, counting round the anchors as often as it takes."""
        which = numbers % len(self.points)
        return self.points[which], self.frames[which]


def scalar_scales(
    posterior: Posterior, anchors: Anchors, chart: Chart, *, hold_prior: bool
) -> HostArray:
    """Each scalar's deviation under the prior, given all else: from differences of the gradient.

    With `hold_prior`, those of the fields' prior are zero.
    """
    point, frame = anchors.rows(-1 - np.arange(min(4, len(anchors.points))))
    parts = posterior.split(point)

    @with_gradient
    def prior(scalars: Array, fields: Array) -> Array:
        moved = parts._replace(fields=fields, scalars=scalars).join()
        position, log_jacobian = unfold(posterior, moved, chart, frame)
        return posterior.log_prior(position, of_white=True) + log_jacobian

    def gradient(change: HostArray) -> HostArray:
        return np.asarray(
            prior(parts.scalars + change.astype(point.dtype), parts.fields)[1].mean(0)
        )

    of_prior = prior_coordinates(posterior)
    coupled = of_prior | posterior.coordinates_of(posterior.model.raster.mean)
    # The others meet only in the data, so one change serves them all.
    changes = [~coupled, *np.eye(len(coupled))[coupled & ~(of_prior & hold_prior)]]
    before = gradient(np.zeros(len(coupled)))
    falls = sum(each * (before - gradient(_NUDGE * each)) for each in changes) / _NUDGE
    return np.where(of_prior & hold_prior, 0.0, np.maximum(np.abs(falls), 1.0) ** -0.5)


def data_probes(
    posterior: Posterior,
    anchors: Anchors,
    chart: Chart | None,
    random: np.random.Generator,
    count: int,
) -> Array:
    """Jᵀξ for white ξ, on the back end: draws whose covariance is JᵀJ's mean over anchors.

    Without a `chart`, points are positions.
    """
    backend, residuals = posterior.backend, posterior.residual_count
    chart, like = backend.put(chart), backend.asarray([0.0])
    probe = accelerate(partial(_probe, posterior), like)
    # A power of two that divides the count, so that every call has the same shapes.
    room = max(1, _NUMBERS_AT_ONCE // (posterior.size + residuals))
    at_once = math.gcd(count, 1 << (min(room, 16).bit_length() - 1))
    probes = []
    for rows in np.arange(count).reshape(-1, at_once):
        noise = random.standard_normal((at_once, residuals), np.float32)
        probes.append(probe(*backend.put((*anchors.rows(rows), noise)), chart))
    return namespace(like).concat(probes, axis=0)


def _probe(
    posterior: Posterior, point: Array, frame: Array, noise: Array, chart: Chart | None
) -> Array:
    def residual(at: Array) -> Array:
        parts = posterior.split(at) if chart is None else unfold(posterior, at, chart, frame)[0]
        return posterior.residual(parts)

    return vjp(residual, point, noise)
