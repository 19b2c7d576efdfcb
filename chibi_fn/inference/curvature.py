"""The posterior's curvature in the chart's coordinates, measured at a few points."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, accelerate, namespace, vjp, with_gradient
from chibi_fn.inference.chart import Chart, charted_density, unfold
from chibi_fn.inference.pixels import held_coordinates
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
    """Each scalar's deviation given all else, from differences of the gradient.

    The data's part is left to the probes, but for the widths of the noise and the gains, which no
    residual shows. With `hold_prior`, the scalars that a start holds get zero.
    """
    point, frame = anchors.rows(-1 - np.arange(min(4, len(anchors.points))))
    parts, model = posterior.split(point), posterior.model

    def prior(moved: Array) -> Array:
        position, log_jacobian = unfold(posterior, moved, chart, frame)
        return posterior.log_prior(position, of_white=True) + log_jacobian

    def falls(density: Callable[[Array], Array], changes: list[HostArray]) -> HostArray:
        slope = with_gradient(lambda at, rest: density(rest._replace(scalars=at).join()))

        def gradient(change: HostArray) -> HostArray:
            return np.asarray(slope(parts.scalars + change.astype(point.dtype), parts)[1].mean(0))

        before = gradient(np.zeros(len(held))) if changes else 0.0
        return np.asarray(sum(n * (before - gradient(_NUDGE * n)) for n in changes) / _NUDGE)

    held = held_coordinates(posterior)
    coupled, each = held | posterior.coordinates_of(model.raster.mean), np.eye(len(held))
    of_data = posterior.coordinates_of(model.noise) | posterior.coordinates_of(model.gains)
    wanted = coupled & ~(held & hold_prior)
    # The others meet only in the data, so one change serves them all.
    stiffness = falls(prior, [~coupled, *each[wanted & ~of_data]]) + falls(
        lambda moved: charted_density(posterior, moved, chart, frame), [*each[wanted & of_data]]
    )
    return np.where(held & hold_prior, 0.0, np.maximum(np.abs(stiffness), 1.0) ** -0.5)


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
