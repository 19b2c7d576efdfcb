"""The sampler's coordinates for the fields: fields = roll(warp(origin + colour(z))).

Colouring white z by the GMRF's own σ and ρ removes their funnels. The origin is what the data have
fixed, so that σ and ρ can move without disturbing the fit. The roll lets one metric serve wherever
the source has moved to. Each step is one-to-one and its Jacobian is included, so the posterior is
unchanged.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from chibi_fn.backend import Array, namespace
from chibi_fn.backend.primitives import roll_each
from chibi_fn.inference.colouring import Colouring
from chibi_fn.inference.warp import Warp
from chibi_fn.model.posterior import Posterior, Term, Variables


class Chart(NamedTuple):
    colouring: Colouring
    origin: Array
    """The fields, flattened into one row."""
    warp: Warp
    usual_mean: Array | None = None
    """If given, the image also follows the ratio of the mean image to this one.

    That suits a floor that the data cannot see, and a σ that can near zero.
    """


def charted_density(
    posterior: Posterior,
    term: Term,
    point: Array,
    chart: Chart,
    frame: Array,
    jacobian: float = 1.0,
) -> tuple[Array, Array]:
    """`term` and the hyperprior, as a log density of points `[chains, size]`.

    `frame[chains]` is the roll in pixels along y and x. `jacobian` weights the warp's log Jacobian.
    That of the colouring cancels the GMRF's normaliser, which `term` must therefore leave out.
    """

    def charted(white: Variables) -> tuple[Array, Variables]:
        fields, log_jacobian, pullback = _unfold(posterior, white, chart, frame)
        value, gradient = term(Variables(fields, white.hyper, white.instrument))
        return value + jacobian * log_jacobian, pullback(gradient, jacobian)

    return posterior.with_hyperprior(charted, point)


def charted_posterior(
    posterior: Posterior, point: Array, chart: Chart, frame: Array
) -> tuple[Array, Array]:
    """The density that NUTS samples."""
    term = partial(posterior.conditional, normalised=False)
    return charted_density(posterior, term, point, chart, frame)


def to_position(posterior: Posterior, point: Array, chart: Chart, frame: Array) -> Array:
    fields, _, _ = _unfold(posterior, posterior.variables(point), chart, frame)
    return posterior.split(point)._replace(fields=fields).join()


def to_point(posterior: Posterior, position: Array, chart: Chart, frame: Array) -> Array:
    xp, (fields, hyper, _) = namespace(position), posterior.variables(position)
    if chart.usual_mean is not None:
        mean, _ = posterior.field_prior.mean_image(hyper)
        fields = posterior.field_prior.less_mean(fields, mean / chart.usual_mean)
    rows = chart.warp.invert(_roll(posterior, fields, -frame)) - chart.origin
    white = chart.colouring.invert(xp.reshape(rows, fields.shape), hyper.log_sigma, hyper.log_rho)
    return posterior.split(position)._replace(fields=white).join()


def _unfold(
    posterior: Posterior, white: Variables, chart: Chart, frame: Array
) -> tuple[Array, Array, Callable[[Variables, float], Variables]]:
    """The fields, the log Jacobian, and the pullback from cotangents of all variables and of it."""
    xp, shape, hyper = namespace(white.fields), white.fields.shape, white.hyper
    rows, pull_colour = chart.colouring(white.fields, hyper.log_sigma, hyper.log_rho)
    rows, warp_jacobian, pull_warp = chart.warp(xp.reshape(rows, (shape[0], -1)) + chart.origin)
    fields = xp.reshape(_roll(posterior, rows, frame), shape)
    if chart.usual_mean is not None:
        mean, pull_mean = posterior.field_prior.mean_image(hyper)
        fields = posterior.field_prior.less_mean(fields, chart.usual_mean / mean)

    def pullback(of: Variables, of_jacobian: float) -> Variables:
        of_rows = pull_warp(_roll(posterior, of.fields, -frame), of_jacobian)
        of_white, of_sigma, of_rho = pull_colour(of_rows)
        of_hyper = of.hyper._replace(
            log_sigma=of.hyper.log_sigma + of_sigma, log_rho=of.hyper.log_rho + of_rho
        )
        if chart.usual_mean is not None:
            of_hyper = pull_mean(of.fields[..., 0, :], of_hyper)
        return Variables(of_white, of_hyper, of.instrument)

    return fields, warp_jacobian, pullback


def _roll(posterior: Posterior, fields: Array, frame: Array) -> Array:
    """Gives rows of flattened fields."""
    xp, chains = namespace(fields), frame.shape[0]
    rolled = roll_each(xp.reshape(fields, (chains, -1, *posterior.shape)), frame)
    return xp.reshape(rolled, (chains, -1))
