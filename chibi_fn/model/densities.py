"""Priors that a user sets on a scalar: densities of the value that a run stores."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from chibi_fn.backend import Array, namespace
from chibi_fn.errors import ChibiError
from chibi_fn.model.hyperparameters import Prior
from chibi_fn.model.registry import Factory, Registry, require_positive

_REACH, _POINTS = 30.0, 2001


class Density(Protocol):
    def __call__(self, value: Array) -> tuple[Array, Array]:
        """The log density, up to a constant, and its derivative."""
        ...


@dataclass(frozen=True)
class Normal:
    mean: float
    deviation: float

    def __post_init__(self) -> None:
        require_positive(deviation=self.deviation)
        if not math.isfinite(self.mean):
            raise ValueError("its mean must be finite")

    def __call__(self, value: Array) -> tuple[Array, Array]:
        away = (value - self.mean) / self.deviation
        return -0.5 * away * away, away / -self.deviation


@dataclass(frozen=True)
class LogNormal:
    median: float
    deviation: float
    """Of the logarithm."""

    def __post_init__(self) -> None:
        require_positive(median=self.median, deviation=self.deviation)

    def __call__(self, value: Array) -> tuple[Array, Array]:
        log = namespace(value).log(value)
        log_density, slope = Normal(math.log(self.median), self.deviation)(log)
        return log_density - log, (slope - 1) / value


PRIORS = Registry("prior", {"normal": Normal, "log-normal": LogNormal})


def register_prior(name: str, factory: Factory) -> None:
    """Make a prior of your own available to `image`, as in `prior={"flux": name}`.

    `factory(*arguments, **keywords)` gives a function from values to their log density and its
    derivative.
    """
    PRIORS.register(name, factory)


class Link(NamedTuple):
    """From a hyperparameter h, which has no bounds, to `lower` + `span` × f(h)."""

    function: str = "identity"
    """Or exp, or sigmoid."""
    span: float = 1.0
    lower: float = 0.0

    def __call__(self, h: Array) -> Array:
        if self.function == "identity":
            return self.lower + self.span * h
        if self.function == "exp":
            return self.lower + self.span * namespace(h).exp(h)
        return self.lower + self.span / (1 + namespace(h).exp(-h))

    def log_slope(self, h: Array) -> tuple[Array, Array]:
        """ln f′, and its derivative."""
        xp = namespace(h)
        if self.function == "sigmoid":
            return h - 2 * xp.logaddexp(h, xp.zeros_like(h)), -xp.tanh(0.5 * h)
        rate = float(self.function == "exp")
        return rate * h, xp.full_like(h, rate)


@dataclass(frozen=True)
class Linked:
    """A `density` of values, as one of the hyperparameter."""

    density: Density
    link: Link

    def __call__(self, h: Array) -> tuple[Array, Array]:
        log_density, slope = self.density(self.link(h))
        log_jacobian, bend = self.link.log_slope(h)
        gradient = slope * self.link.span * namespace(h).exp(log_jacobian) + bend
        return log_density + log_jacobian, gradient

    def flat_prior(self, name: str, default: Prior, *, periodic: bool) -> Prior:
        """One that adds nothing, with a coordinate that is of order one where the density lies."""
        unit = max(default.scale, 1.0) if self.link.function == "identity" else 1.0
        centre, reach = default.centre, math.pi if periodic else _REACH * unit
        for attempt in range(3):
            h = centre + reach * np.linspace(-1, 1, _POINTS)
            with np.errstate(all="ignore"):
                log_density = self(h)[0]
            if not np.all(log_density < np.inf) or np.isinf(log_density).all():
                raise ChibiError(f"the prior of {name} is not defined wherever {name} can lie")
            weight = np.exp(log_density - log_density.max())
            if not (attempt or periodic) and max(weight[0], weight[-1]) > 1e-3:
                raise ChibiError(f"the prior of {name} is too wide, or lies too far out")
            centre = float(h[weight.argmax()])
            spread = max(math.sqrt(np.average((h - centre) ** 2, weights=weight)), h[1] - h[0])
            reach = min(10 * spread, reach)
        return Prior(centre, float(min(spread, unit)))
