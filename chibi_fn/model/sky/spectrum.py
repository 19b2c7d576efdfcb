"""What a spectral law is: how each pixel's brightness changes from the reference frequency."""

import math
from collections.abc import Sequence

from chibi_fn.backend import Array, namespace
from chibi_fn.model.parameters import Block, Scalar
from chibi_fn.model.piece import Piece, Values
from chibi_fn.model.priors import Prior
from chibi_fn.model.registry import require_plain_name, require_positive


class SpectralMap(Piece):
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


class Spectrum(Piece):
    """Maps are `[..., y, x]`, and a logarithmic one is its logarithm, except where it is stored."""

    @property
    def maps(self) -> Sequence[SpectralMap]:
        raise NotImplementedError

    def log_ratio(self, maps: Sequence[Array], log_frequency: Array) -> Array:
        """ln(I/I₀) as `[..., bands, pixels]`.

        Each of `maps` is `[..., 1, pixels]`, and `log_frequency` is ln(ν/ν₀) as `[bands, 1]`.
        """
        raise NotImplementedError

    def offsets(self, width: float) -> list[Scalar]:
        """The constant of each map. `width` multiplies the deviation of its prior."""
        kinds = {False: Prior.normal, True: Prior.log_normal}
        return [
            Scalar(f"{m.name}_offset", kinds[m.logarithmic](m.typical, width * m.deviation), m.unit)
            for m in self.maps
        ]

    def blocks(self) -> list[Block]:
        return [Block(each.name, ("y", "x"), each.unit) for each in self.maps]

    def named(self, values: Values, fields: Array) -> Values:
        """The maps as they are stored, from their offsets and their `fields[..., maps, y, x]`."""
        xp, found = namespace(fields), {}
        for number, each in enumerate(self.maps):
            offset, own = values[f"{each.name}_offset"][..., None], fields[..., number, :, :]
            found[each.name] = xp.exp(own + xp.log(offset)) if each.logarithmic else own + offset
        return found

    def maps_in(self, values: Values) -> list[Array]:
        xp = namespace(values["intensity"])
        return [xp.log(values[m.name]) if m.logarithmic else values[m.name] for m in self.maps]


class Polynomial(Spectrum):
    """ln(I/I₀) = Σₙ αₙ lnⁿ(ν/ν₀), for n from 1 to `order` (CHIBI eq. 5). Its maps are one array."""

    order: int

    @property
    def maps(self) -> tuple[SpectralMap, ...]:
        named = (
            SpectralMap("alpha", label="Spectral index α"),
            SpectralMap("beta", label="Spectral curvature β"),
        )
        higher = (SpectralMap(f"alpha{n}") for n in range(3, self.order + 1))
        return *named[: self.order], *higher

    def log_ratio(self, maps: Sequence[Array], log_frequency: Array) -> Array:
        return sum(log_frequency**n * each for n, each in enumerate(maps, start=1))

    def offsets(self, width: float) -> list[Scalar]:
        priors = [Prior.normal(0.0, width)] * self.order
        return [Scalar("alpha_offset", priors, dimension="term")] if self.order else []

    def blocks(self) -> list[Block]:
        return [Block("alpha", ("term", "y", "x"))] if self.order else []

    def named(self, values: Values, fields: Array) -> Values:
        return {"alpha": fields + values["alpha_offset"][..., None, None]} if self.order else {}

    def maps_in(self, values: Values) -> list[Array]:
        return [values["alpha"][..., n, :, :] for n in range(self.order)]
