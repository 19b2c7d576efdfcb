"""Every choice that defines the model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.model.laws import LAWS
from chibi_fn.model.registry import Piece, require_plain_name
from chibi_fn.model.spectrum import FromReference, LogRatio, Polynomial, SpectralMap


@dataclass(frozen=True)
class TemplateParameter:
    """One that neither `turns` nor `shares` lies between its bounds, which may be equal."""

    name: str
    unit: str = ""
    size: float = 1.0
    """Of the unit, in radians."""
    lower: float = 0.0
    upper: float = 0.0
    period: float = 0.0
    """Of an angle that goes round freely."""
    shares: bool = False
    """Whether it is among the flux fractions that share what the bounded ones leave."""

    def __post_init__(self) -> None:
        require_plain_name(self.stored_name)

    @property
    def turns(self) -> bool:
        return self.period > 0

    @property
    def stored_name(self) -> str:
        return f"{self.name}_{self.unit}" if self.unit else self.name


@dataclass(frozen=True)
class ModelSpec:
    """Angles are radians, frequencies hertz and fluxes jansky."""

    grid: Grid
    reference_frequency: float
    flux: float
    """At the reference frequency: its value, or the median of its prior."""
    mean_fwhm: float
    flux_prior: float = 0.0
    """Deviation of ln(flux). Zero fixes the flux."""
    order: int = 1
    """The number of spectral maps, under any law."""
    pixel_shape: str = "point"
    spectral_offset_prior: float = 1.0
    """Deviation of the constant in each spectral map, in units of the law's. Zero fixes it."""
    spectral_scale_prior: float = 0.0
    """Scale of the half-normal prior on each spectral map's σ, likewise. Zero fixes σ."""
    gains: bool = True
    """Whether the stations' gains are unknown, which leaves the source's position free."""
    gain_prior: float = 0.2
    """Deviation of ln A."""
    station_gain_priors: Mapping[str, float] = field(default_factory=dict)
    flux_error: float = 0.05
    """Deviation of the logarithm of each band's flux scale."""
    closures: bool = False
    """Fit closure quantities, which the unknown gains do not change, and sample no gain."""
    gain_timescale: float = 0.0
    """Seconds over which a station's ln A keeps a correlation of 1/e. Zero for none."""
    phase_transfer: bool = False
    """Whether the bands share each station's delay."""
    delay_step: float = math.pi
    """Deviation of a delay's change between segments, as a phase at the lowest band."""
    phase_drift: float = math.radians(10)
    """Deviation of the change in an hour of a band's phase offset."""
    centring: str = "centroid"
    """The point on which draws are aligned, since gains leave the position free."""
    pin: tuple[float, ...] = ()
    """The x and y at which a prior holds the core, if `centring` is `pin`."""
    start_sky: Sequence[Sequence[float]] = ()
    """The x, y, FWHM and flux of any Gaussians about which chains start. No density uses them."""
    law: Piece | None = None
    """None for the polynomial."""
    law_maps: Sequence[SpectralMap] = ()
    template: Sequence[Piece] = ()
    """Their sum takes the place of the Gaussian mean image."""
    template_parameters: Sequence[TemplateParameter] = ()
    mean_image: HostArray | None = field(default=None, compare=False, repr=False)
    """`[y, x]`: the pixels of the template named `image`."""
    raster: bool = True
    """Without it the sky is the template alone, with one spectrum."""
    total_flux: Sequence[Sequence[float] | None] = ()
    """For each band, any measured flux of the whole source and its error."""
    large_scale_fwhm: float = 0.0
    """Zero leaves the large-scale component out."""
    large_scale_flux: float = 1.0
    """Scale of the half-normal prior on that component's flux."""
    priors: Mapping[str, Piece] = field(default_factory=dict)
    """In place of the defaults, by entries such as `flux` or `sigma[0]`."""

    @property
    def fits_gains(self) -> bool:
        return self.gains and not self.closures

    @property
    def wanders(self) -> bool:
        """Whether the source's position differs from draw to draw. A template alone stays put."""
        return self.gains and self.raster and not self.pin

    @property
    def maps(self) -> Sequence[SpectralMap]:
        """The spectral maps."""
        return Polynomial(self.order).maps if self.law is None else self.law_maps

    @property
    def field_count(self) -> int:
        return (1 + self.order) * self.raster

    @property
    def has_outer_flux(self) -> bool:
        return bool(self.total_flux or self.large_scale_fwhm)

    def log_ratio(self) -> LogRatio:
        """The spectral law. A user's own must have been registered."""
        if self.law is None:
            return Polynomial(self.order)
        law = LAWS.make(self.law, self.reference_frequency)
        if [(m.name, m.logarithmic) for m in law.maps] != [
            (m.name, m.logarithmic) for m in self.maps
        ]:
            raise ChibiError(f"the maps of the registered law {self.law.name} are not this run's")
        return FromReference(law)

    def to_json(self) -> dict[str, Any]:
        """All but `mean_image`, which is too large."""
        return asdict(replace(self, mean_image=None))

    @classmethod
    def from_json(cls, facts: Mapping[str, Any]) -> "ModelSpec":
        plain: Any = cls(**facts)
        return replace(
            cls(**facts),
            grid=Grid(**plain.grid),
            law=plain.law and Piece(**plain.law),
            law_maps=tuple(SpectralMap(**each) for each in plain.law_maps),
            template=tuple(Piece(**each) for each in plain.template),
            template_parameters=tuple(TemplateParameter(**p) for p in plain.template_parameters),
            total_flux=tuple(each and tuple(each) for each in plain.total_flux),
            pin=tuple(plain.pin),
            start_sky=tuple(map(tuple, plain.start_sky)),
            priors={name: Piece(**each) for name, each in dict(plain.priors).items()},
        )
