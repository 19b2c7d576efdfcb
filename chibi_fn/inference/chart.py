"""The sampler's coordinates for the fields: fields = roll(warp(origin + colour(z))).

Colouring white z by the prior's own deviations removes the funnels of σ and ρ. The origin is what
the data have fixed, so that σ and ρ can move without disturbing the fit. The roll lets one metric
serve wherever the source has moved to. Each step is one-to-one and its Jacobian is included, so the
posterior is unchanged.
"""

from typing import NamedTuple

from chibi_fn.backend import Array, namespace
from chibi_fn.backend.primitives import roll_each
from chibi_fn.inference.pixels import mean_image
from chibi_fn.inference.warp import Warp
from chibi_fn.model.posterior import Parts, Posterior
from chibi_fn.model.sky.fields import Waves
from chibi_fn.model.sky.raster import less_mean


class Chart(NamedTuple):
    waves: Waves
    origin: Array
    """The fields, flattened into one row."""
    warp: Warp
    usual_mean: Array | None = None
    """If given, the image also follows the ratio of the mean image to this one.

    That suits a floor that the data cannot see, and a σ that can near zero.
    """


def unfold(posterior: Posterior, point: Array, chart: Chart, frame: Array) -> tuple[Parts, Array]:
    """The position of each `point[chains, size]`, and the warp's log Jacobian.

    `frame[chains]` is the roll in pixels along y and x.
    """
    xp, white = namespace(point), posterior.split(point)
    waves = posterior.model.raster.as_maps(white.fields) * _deviations(posterior, white, chart)
    coloured = xp.reshape(chart.waves.transform(waves), (point.shape[0], -1))
    rows, log_jacobian = chart.warp(coloured + chart.origin)
    fields = xp.reshape(_roll(posterior, rows, frame), white.fields.shape)
    if chart.usual_mean is not None:
        fields = less_mean(fields, chart.usual_mean / mean_image(posterior, point))
    return white._replace(fields=fields), log_jacobian


def charted_density(posterior: Posterior, point: Array, chart: Chart, frame: Array) -> Array:
    """The log density that NUTS samples."""
    parts, log_jacobian = unfold(posterior, point, chart, frame)
    return (
        posterior.log_likelihood(parts) + posterior.log_prior(parts, of_white=True) + log_jacobian
    )


def to_position(posterior: Posterior, point: Array, chart: Chart, frame: Array) -> Array:
    return unfold(posterior, point, chart, frame)[0].join()


def to_point(posterior: Posterior, position: Array, chart: Chart, frame: Array) -> Array:
    xp, parts = namespace(position), posterior.split(position)
    fields, deviations = parts.fields, _deviations(posterior, parts, chart)
    if chart.usual_mean is not None:
        fields = less_mean(fields, mean_image(posterior, position) / chart.usual_mean)
    rows = chart.warp.invert(_roll(posterior, fields, -frame)) - chart.origin
    coloured = posterior.model.raster.as_maps(xp.reshape(rows, fields.shape))
    return parts._replace(fields=chart.waves.transform(coloured) / deviations).join()


def _deviations(posterior: Posterior, parts: Parts, chart: Chart) -> Array:
    prior = posterior.model.raster.field_prior
    assert prior is not None
    return prior.deviations(posterior.parameters.values(parts.scalars), chart.waves.squared)


def _roll(posterior: Posterior, fields: Array, frame: Array) -> Array:
    """Gives rows of flattened fields. A source that cannot wander has only one frame."""
    xp, chains = namespace(fields), frame.shape[0]
    if posterior.model.wanders:
        fields = roll_each(xp.reshape(fields, (chains, -1, *posterior.model.grid.shape)), frame)
    return xp.reshape(fields, (chains, -1))
