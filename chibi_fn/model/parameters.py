"""The one table of a model's parameters, which the sampler, the store and the summary all read."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, namespace, sum_of_products
from chibi_fn.errors import ChibiError
from chibi_fn.model.piece import Call, Values
from chibi_fn.model.priors import PRIORS, Link, Linked, Prior

_FAMILY = "slope", "precision", "wall", "rate", "fold"


class Scalar(NamedTuple):
    """A parameter that is one number, or a short list of them along a named `dimension`."""

    name: str
    prior: Prior | Sequence[Prior]
    unit: str = ""
    dimension: str = ""
    period: float = 0.0
    """Of an angle that goes round freely, in its unit."""
    is_share: bool = False
    """Whether its piece derives its value from this and others, so that no prior can replace it."""
    start: Any = ()
    """If given, a value for each entry, at which it is held until the warm-up.

    That suits the width of a prior or of the noise, which an optimiser would drive to an extreme.
    """

    @property
    def priors(self) -> Sequence[Prior]:
        return [self.prior] if isinstance(self.prior, Prior) else self.prior

    def block(self, freed: Collection[str] = ()) -> "Block":
        """`freed` are the entries that have been given another prior."""
        dimensions = (self.dimension,) if self.dimension else ()
        block = Block(self.name, dimensions, self.unit, self.period, (True,) * len(self.priors))
        pairs = zip(block.entries, self.priors, strict=True)
        return block._replace(is_free=tuple(bool(p.scale) or entry in freed for entry, p in pairs))


class Block(NamedTuple):
    """An array of a run's `posterior/`."""

    name: str
    dimensions: Sequence[str] = ()
    """After chain and draw."""
    unit: str = ""
    period: float = 0.0
    is_free: Sequence[bool] = ()
    """For a scalar, whether each entry is sampled. Empty for maps, gains and what is derived."""

    @property
    def entries(self) -> list[str]:
        """As `Model.priors` names them."""
        numbered = [f"{self.name}[{n}]" for n in range(len(self.is_free))]
        return numbered if self.dimensions else [self.name]


class Parameters:
    """Maps the sampler's coordinates t to the scalars' values, and holds their joint prior."""

    def __init__(self, scalars: Sequence[Scalar], replaced: Mapping[str, Call]) -> None:
        self.scalars = scalars
        self.priors: dict[str, Prior] = {}
        """By entry."""
        self.densities: dict[str, Linked] = {}
        for scalar in scalars:
            for entry, prior in zip(scalar.block().entries, scalar.priors, strict=True):
                if entry in replaced:
                    if scalar.is_share or not prior.link.span:
                        raise ChibiError(
                            f"{entry} takes a prior only within bounds: give it a bound"
                        )
                    # The least value of a positive scalar is part of the prior that is replaced.
                    is_positive = prior.link.function == "exp"
                    link = replace(prior.link, lower=0.0) if is_positive else prior.link
                    self.densities[entry] = Linked(PRIORS.make(replaced[entry]), link)
                    prior = self.densities[entry].flat_prior(
                        entry, prior, periodic=scalar.period > 0
                    )
                self.priors[entry] = prior
        if unknown := sorted(replaced.keys() - self.priors.keys()):
            raise ChibiError(
                f"no {unknown[0]} to put a prior on: there are {', '.join(self.priors)}"
            )
        self.free = [entry for entry, prior in self.priors.items() if prior.scale]
        self.size = len(self.free)
        self._place = {entry: at for at, entry in enumerate(self.free)}

    def coordinates_of(self, names: Collection[str]) -> HostArray:
        """Which coordinates belong to the scalars or entries of those names."""
        return np.array([e in names or e.partition("[")[0] in names for e in self.free], bool)

    @cached_property
    def start(self) -> HostArray:
        """The coordinates from which an optimiser sets out."""
        t = np.zeros(self.size)
        for each in self.scalars:
            for entry, value in zip(each.block().entries, each.start, strict=False):
                if (prior := self.priors[entry]).scale:
                    t[self._place[entry]] = (prior.link.inverse(value) - prior.centre) / prior.scale
        return t

    @cached_property
    def is_held(self) -> HostArray:
        """Which of them it leaves as they are."""
        return self.coordinates_of([each.name for each in self.scalars if len(each.start)])

    def step_of(self, entry: str) -> HostArray:
        """The change of coordinates that adds one to the entry's h."""
        return self.coordinates_of([entry]) / (self.priors[entry].scale or 1.0)

    def values(self, t: Array) -> Values:
        """Scalars that share the function of their link go through it together."""
        xp, found, start, ordered = namespace(t), {}, 0, []
        for each in sorted(self.scalars, key=lambda each: each.priors[0].link.function):
            if any(entry in self._place for entry in each.block().entries):
                ordered.append(each)
            else:
                fixed = np.array([prior.link.at(prior.centre) for prior in each.priors], t.dtype)
                found[each.name] = xp.broadcast_to(fixed, (*t.shape[:-1], len(fixed)))
        h = self._unbounded(t, [entry for each in ordered for entry in each.block().entries])
        for function in dict.fromkeys(each.priors[0].link.function for each in ordered):
            group = [each for each in ordered if each.priors[0].link.function == function]
            links = [self.priors[entry].link for each in group for entry in each.block().entries]
            span, lower = (_one_if_alike([getattr(k, n) for k in links]) for n in ("span", "lower"))
            linked, at = Link(function, span, lower)(h[..., start : start + len(links)]), 0
            for each in group:
                found[each.name] = linked[..., at : (at := at + len(each.priors))]
            start += len(links)
        return found

    def log_prior(self, t: Array) -> Array:
        xp, free = namespace(t), [self.priors[entry] for entry in self.free]
        slope, precision, wall, rate, fold = (
            np.array([getattr(p, n) for p in free]) for n in _FAMILY
        )
        terms = (
            (slope - precision / 2 * t) * t - wall * xp.exp(rate * t) - fold * xp.logaddexp(t, 0.0)
        )
        total = xp.sum(terms, axis=-1)
        for entry, density in self.densities.items():
            total = total + density(self._unbounded(t, [entry]))[..., 0]
        return total

    def _unbounded(self, t: Array, entries: Sequence[str]) -> Array:
        """h of each entry."""
        embedding = np.zeros((len(entries), self.size))
        for row, entry in zip(embedding, entries, strict=True):
            if entry in self._place:
                row[self._place[entry]] = self.priors[entry].scale
        centres = np.array([self.priors[entry].centre for entry in entries], float)
        return sum_of_products(t[..., None, :], embedding) + centres


def _one_if_alike(numbers: list[float]) -> float | HostArray:
    return float(numbers[0]) if len(set(numbers)) == 1 else np.array(numbers, float)
