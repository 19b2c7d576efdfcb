"""What a spectral law is: how each pixel's brightness changes from the reference frequency."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

from chibi_fn.backend import Array, namespace, sum_of_products
from chibi_fn.model.registry import require_plain_name, require_positive

Slopes: TypeAlias = tuple[Array, Sequence[Array]]
"""A value, and its derivative by each map."""


@dataclass(frozen=True)
class SpectralMap:
    """One map of a spectral law, with its prior: a normal constant plus a random field.

    For a `logarithmic` map that prior is on the logarithm, which is also what the law receives.
    `typical` is the constant's median in `unit`, `deviation` its width, and `scale` the field's σ.
    """

    name: str
    typical: float = 0.0
    deviation: float = 1.0
    scale: float = 1.0
    logarithmic: bool = False
    unit: str = ""
    label: str = ""
    """For figures. Its last word is the symbol."""

    def __post_init__(self) -> None:
        require_plain_name(self.name)
        if not (self.unit.isascii() and self.unit.isprintable()):
            raise ValueError(f"a unit goes into FITS headers, so it is ASCII, not {self.unit!r}")
        require_positive(scale=self.scale)
        if self.logarithmic:
            require_positive(**{self.name: self.typical})
        object.__setattr__(self, "label", self.label or self.name)

    @property
    def centre(self) -> float:
        """`typical`, as the law receives it."""
        return math.log(self.typical) if self.logarithmic else self.typical


class SpectralLaw(Protocol):
    @property
    def maps(self) -> Sequence[SpectralMap]: ...

    def __call__(self, maps: Sequence[Array], log_frequency: Array) -> Slopes:
        """ln I, up to a constant in each pixel, as `[..., bands, pixels]`, and its slopes.

        Each of `maps` is `[..., 1, pixels]`, and `log_frequency` is ln(ν/ν₀) as `[bands, 1]`.
        """
        ...


class LogRatio(Protocol):
    """A law as the sky uses it."""

    @property
    def map_count(self) -> int: ...

    def __call__(self, maps: Array, log_frequency: Array) -> tuple[Array, Callable[[Array], Array]]:
        """ln(I/I₀) as `[..., bands, pixels]`, and its pullback to `maps[..., maps, pixels]`."""
        ...


@dataclass(frozen=True)
class FromReference:
    """Any law, less its value at the reference frequency."""

    law: SpectralLaw

    @property
    def map_count(self) -> int:
        return len(self.law.maps)

    def __call__(self, maps: Array, log_frequency: Array) -> tuple[Array, Callable[[Array], Array]]:
        xp = namespace(maps)
        value, slopes = self.law(
            [maps[..., n : n + 1, :] for n in range(self.map_count)],
            xp.concat((log_frequency, 0 * log_frequency[:1, :]), axis=0),
        )

        def pullback(of: Array) -> Array:
            of = xp.concat((of, -xp.sum(of, axis=-2, keepdims=True)), axis=-2)
            return xp.stack([xp.sum(of * slope, axis=-2) for slope in slopes], axis=-2)

        return value[..., :-1, :] - value[..., -1:, :], pullback


@dataclass(frozen=True)
class Polynomial:
    """ln(I/I₀) = Σₙ αₙ lnⁿ(ν/ν₀), for n from 1 to `map_count` (CHIBI eq. 5)."""

    map_count: int

    @property
    def maps(self) -> tuple[SpectralMap, ...]:
        named = (
            SpectralMap("alpha", label="Spectral index α"),
            SpectralMap("beta", label="Spectral curvature β"),
        )
        higher = (SpectralMap(f"alpha{n}") for n in range(3, self.map_count + 1))
        return *named[: self.map_count], *higher

    def __call__(self, maps: Array, log_frequency: Array) -> tuple[Array, Callable[[Array], Array]]:
        xp = namespace(maps)
        powers = [log_frequency ** (n + 1) for n in range(self.map_count)]
        log_ratio = powers[0] * maps[..., :1, :]
        for n in range(1, self.map_count):
            log_ratio += powers[n] * maps[..., n : n + 1, :]

        def pullback(cotangent: Array) -> Array:
            terms = [sum_of_products(cotangent, power, axis=-2)[..., None, :] for power in powers]
            return xp.concat(terms, axis=-2)

        return log_ratio, pullback
