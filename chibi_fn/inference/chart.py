"""The sampler's coordinates for the fields: fields = roll(warp(origin + colour(z))).

Colouring white z by the prior's own deviations removes the funnels of σ and ρ. The origin is what
the data have fixed, so that σ and ρ can move without disturbing the fit. The roll lets one metric
serve wherever the source has moved to. Each step is one-to-one and its Jacobian is included, so the
posterior is unchanged.
"""

from typing import NamedTuple

from chibi_fn.backend import Array, namespace, sum_of_products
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
    long_waves: "LongWaves | None" = None
    held: Array | None = None
    """`[2, pixels]`: how far the data keep each pixel from following that ratio, and its flux."""


class LongWaves(NamedTuple):
    """The longest waves of each map keep their proportions, whatever the prior's scalars.

    They cancel one another on the source, which the data hold. Scaled unequally they would not.
    """

    squared: Array
    """`[maps, y, x]`: the squared wavenumber whose deviation each wave follows."""
    factor: Array
    """Its own usual deviation, over that."""


def unfold(posterior: Posterior, point: Array, chart: Chart, frame: Array) -> tuple[Parts, Array]:
    """The position of each `point[chains, size]`, and the warp's log Jacobian.

    `frame[chains]` is the roll in pixels along y and x.
    """
    xp, white = namespace(point), posterior.split(point)
    deviations = _deviations(posterior, white, chart)
    waves = posterior.model.raster.as_maps(white.fields) * deviations
    coloured = xp.reshape(chart.waves.transform(waves), (point.shape[0], -1))
    rows, log_jacobian = chart.warp(coloured + chart.origin)
    if chart.long_waves is not None:
        ratios = deviations / _deviations(posterior, white, chart._replace(long_waves=None))
        log_jacobian = log_jacobian + xp.sum(xp.log(ratios), axis=(1, 2, 3))
    fields = xp.reshape(_roll(posterior, rows, frame), white.fields.shape)
    if chart.usual_mean is not None:
        fields = less_mean(fields, 1 / _followed(posterior, point, chart))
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
        fields = less_mean(fields, _followed(posterior, position, chart))
    rows = chart.warp.invert(_roll(posterior, fields, -frame)) - chart.origin
    coloured = posterior.model.raster.as_maps(xp.reshape(rows, fields.shape))
    return parts._replace(fields=chart.waves.transform(coloured) / deviations).join()


def _followed(posterior: Posterior, position: Array, chart: Chart) -> Array:
    """The factor on the image. What the data hold can change only as a whole."""
    xp, ratio = namespace(position), mean_image(posterior, position) / chart.usual_mean
    if chart.held is None:
        return ratio
    change = xp.log(ratio)
    level = sum_of_products(change, chart.held[1, :])[..., None]
    return xp.exp(change - chart.held[0, :] * (change - level))


def _deviations(posterior: Posterior, parts: Parts, chart: Chart) -> Array:
    prior = posterior.model.raster.field_prior
    assert prior is not None
    values = posterior.parameters.values(parts.scalars)
    if chart.long_waves is None:
        return prior.deviations(values, chart.waves.squared)
    return prior.deviations(values, chart.long_waves.squared) * chart.long_waves.factor


def _roll(posterior: Posterior, fields: Array, frame: Array) -> Array:
    """Gives rows of flattened fields. A source that cannot wander has only one frame."""
    xp, chains = namespace(fields), frame.shape[0]
    if posterior.model.rolls:
        fields = roll_each(xp.reshape(fields, (chains, -1, *posterior.model.grid.shape)), frame)
    return xp.reshape(fields, (chains, -1))
