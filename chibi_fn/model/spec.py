"""Every choice that defines the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from chibi_fn.images.grid import Grid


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
    pixel_shape: str = "point"
    spectral_offset_prior: float = 1.0
    """Deviation of the constant in each spectral map. Zero leaves it out."""
    spectral_scale_prior: float = 0.0
    """Scale of the half-normal prior on each spectral map's σ. Zero fixes σ at one."""
    gains: bool = True
    gain_prior: float = 0.2
    """Deviation of ln A."""
    station_gain_priors: Mapping[str, float] = field(default_factory=dict)
    flux_error: float = 0.05
    """Deviation of the logarithm of each band's flux scale."""
    centring: str = "centroid"
    """The point on which draws are aligned, since gains leave the position free."""
