"""Priors on scalars: one family for those that pieces declare, and any density in their place."""

import math
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from chibi_fn.backend import Array, namespace
from chibi_fn.errors import ChibiError
from chibi_fn.model.piece import Piece
from chibi_fn.model.registry import Factory, Registry, require_positive

_REACH, _POINTS = 30.0, 2001

Density: TypeAlias = Callable[[Array], Any]
"""From values to their log density, up to a constant."""


class Link(Piece):
    """From h, which has no bounds, to the value `lower` + `span` × f(h)."""

    function: str = "identity"
    """Or exp, or sigmoid."""
    span: Any = 1.0
    lower: Any = 0.0

    def __call__(self, h: Array) -> Array:
        if self.function != "identity":
            h = namespace(h).exp(h) if self.function == "exp" else 1 / (1 + namespace(h).exp(-h))
        return self.lower + self.span * h

    def at(self, h: float) -> float:
        return float(Context().run(self, np.float64(h)))

    def inverse(self, value: float) -> float:
        share = (value - self.lower) / self.span
        if self.function == "identity":
            return float(share)
        return math.log(share if self.function == "exp" else share / (1 - share))

    def log_slope(self, h: Array) -> Array:
        """ln f′"""
        if self.function == "sigmoid":
            return h - 2 * namespace(h).logaddexp(h, 0.0)
        return float(self.function == "exp") * h


class Prior(Piece):
    """The value is `link(centre + scale × t)`, and t has the log density, up to a constant,

        slope t − precision t²/2 − wall exp(rate t) − fold ln(1 + exp t).

    One family covers them all, so they are evaluated at once. A deviation of 0 fixes the value.
    """

    link: Link
    centre: float = 0.0
    scale: float = 1.0
    slope: float = 0.0
    precision: float = 0.0
    wall: float = 0.0
    rate: float = 0.0
    fold: float = 0.0

    @staticmethod
    def normal(mean: float, deviation: float) -> "Prior":
        return Prior(Link(), mean, deviation, precision=1.0)

    @staticmethod
    def log_normal(median: float, deviation: float) -> "Prior":
        """`deviation` is that of the logarithm."""
        return Prior(Link("exp"), math.log(median), deviation, precision=1.0)

    @staticmethod
    def half_normal(scale: float) -> "Prior":
        return Prior(Link("exp"), math.log(scale), slope=1.0, wall=0.5, rate=2.0)

    @staticmethod
    def exponential(mean: float) -> "Prior":
        return Prior(Link("exp"), math.log(mean), slope=1.0, wall=1.0, rate=1.0)

    @staticmethod
    def inverse_gamma(shape: float, scale: float) -> "Prior":
        return Prior(Link("exp"), math.log(scale), slope=-shape, wall=1.0, rate=-1.0)

    @staticmethod
    def uniform(lower: float, upper: float) -> "Prior":
        link = Link("sigmoid", upper - lower, lower)
        return Prior(link, scale=float(upper != lower), slope=1.0, fold=2.0)


def _normal(mean: float, deviation: float) -> Density:
    require_positive(deviation=deviation)
    if not math.isfinite(mean):
        raise ValueError("its mean must be finite")
    return lambda value: -0.5 * ((value - mean) / deviation) ** 2


def _log_normal(median: float, deviation: float) -> Density:
    require_positive(median=median)
    normal = _normal(math.log(median), deviation)
    return lambda value: normal(log := namespace(value).log(value)) - log


PRIORS = Registry("prior", {"normal": _normal, "log-normal": _log_normal})


def register_prior(name: str, factory: Factory) -> None:
    """Make a prior of your own available to `image`, as in `prior={"flux": name}`.

    `factory(*arguments, **keywords)` gives a function from values to their log density.
    """
    PRIORS.register(name, factory)


def without_slopes(result: Any) -> Array:
    """A law or a prior may add its derivatives to its value. They serve only as a check of it."""
    return result[0] if isinstance(result, tuple) else result


@dataclass(frozen=True)
class Linked:
    """A `density` of values, as one of h."""

    density: Density
    link: Link

    def __call__(self, h: Array) -> Array:
        return without_slopes(self.density(self.link(h))) + self.link.log_slope(h)

    def flat_prior(self, name: str, default: Prior, *, periodic: bool) -> Prior:
        """One that adds nothing, with a coordinate that is of order one where the density lies."""
        unit = max(default.scale, 1.0) if self.link.function == "identity" else 1.0
        centre, reach = default.centre, math.pi if periodic else _REACH * unit
        for attempt in range(3):
            h = centre + reach * np.linspace(-1, 1, _POINTS)
            with np.errstate(all="ignore"):
                log_density = self(h)
            if not np.all(log_density < np.inf) or np.isinf(log_density).all():
                raise ChibiError(f"the prior of {name} is not defined wherever {name} can lie")
            weight = np.exp(log_density - log_density.max())
            if not (attempt or periodic) and max(weight[0], weight[-1]) > 1e-3:
                raise ChibiError(f"the prior of {name} is too wide, or lies too far out")
            centre = float(h[weight.argmax()])
            spread = max(math.sqrt(np.average((h - centre) ** 2, weights=weight)), h[1] - h[0])
            reach = min(10 * spread, reach)
        return Prior(self.link, centre, float(min(spread, unit)))
