"""A sky of pixels, with a spectrum in each (CHIBI eqs. 5 to 10)."""

import math
from collections.abc import Sequence

import numpy as np

from chibi_fn.backend import Array, HostArray, namespace
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.model.parameters import Block, Scalar
from chibi_fn.model.piece import Values
from chibi_fn.model.priors import Prior
from chibi_fn.model.sky import Sky
from chibi_fn.model.sky.fields import FieldPrior, Gmrf
from chibi_fn.model.sky.mean_image import MeanImage
from chibi_fn.model.sky.spectrum import Polynomial, Spectrum
from chibi_fn.model.transform import image_visibilities

CENTRINGS = "pin", "core", "centroid"


class Raster(Sky):
    """I₀ = F m e^δ / Σ m e^δ, where m is the mean image on a floor and δ a random field.

    Each spectral map is a constant plus another field. It gives other pieces `intensity`, as
    `[..., y, x]` in Jy per pixel, and the spectral maps by the names that a run stores.
    """

    grid: Grid
    reference_frequency: float
    flux: float
    """At the reference frequency: its value, or the median of its prior."""
    mean: MeanImage
    spectrum: Spectrum = Polynomial(1)
    field_prior: FieldPrior | None = Gmrf()
    """With None there are no fields: the sky is the mean image, with one spectrum."""
    flux_prior: float = 0.0
    """Deviation of ln(flux). Zero fixes the flux."""
    offset_prior: float = 1.0
    """Deviation of the constant in each spectral map, in units of the law's. Zero fixes it."""
    scale_prior: float | None = None
    """Scale of the half-normal prior on each spectral map's σ, likewise. Zero fixes σ.

    None leaves it to the field prior.
    """
    pixel_shape: str = "point"
    centring: str = "centroid"
    """The point on which draws are aligned, where gains leave the position free."""
    start: Sequence[Sequence[float]] = ()
    """The x, y, FWHM and flux of any Gaussians about which chains start. No density uses them."""

    def __post_init__(self) -> None:
        if not isinstance(self.grid, Grid) or self.centring not in CENTRINGS:
            raise ChibiError(f"a raster needs a Grid, and a centring of {', '.join(CENTRINGS)}")

    def scalars(self, rows: Visibilities) -> Sequence[Scalar]:
        own = [Scalar("flux", Prior.log_normal(self.flux, self.flux_prior), "Jy")]
        own += self.spectrum.offsets(self.offset_prior)
        if self.field_prior is None:
            return own
        typical = [each.scale for each in self.spectrum.maps]
        sigma, *others = self.field_prior.declared(typical, self.beam_pixels(rows))
        if (width := self.scale_prior) is not None:
            given = (
                Prior.half_normal(width * s) if width else Prior.log_normal(s, 0.0) for s in typical
            )
            sigma = sigma._replace(prior=[sigma.priors[0], *given])
        return [sigma, *others, self.mean.floor(), *own]

    def prior_scalars(self, rows: Visibilities) -> set[str]:
        """Those that act on the data only through the maps."""
        return {each.name for each in self.scalars(rows)} - {"flux"} | {"fields"}

    def stored(self) -> Sequence[Block]:
        return [Block("intensity", ("y", "x"), "Jy/pixel"), *self.spectrum.blocks()]

    def derived(self, values: Values, rows: Visibilities) -> Values:
        xp, fields = namespace(flux := values["flux"]), values["fields"]
        if self.field_prior is None:
            light = self.mean(values, self.grid)
            fields = xp.broadcast_to(
                0 * flux[..., None], (*flux.shape[:-1], 1 + len(self.spectrum.maps), self.grid.size)
            )
        else:
            light = xp.exp(fields[..., 0, :])
        image = light * (flux / xp.sum(light, axis=-1, keepdims=True))
        spectral = self.spectrum.named(values, self.as_maps(fields[..., 1:, :]))
        return {"intensity": self.as_maps(image), **spectral}

    def __call__(self, values: Values, rows: Visibilities) -> Array:
        images = self.images(values, rows.plane_frequencies[np.bincount(rows.plane).nonzero()])
        return image_visibilities(images, self.grid, self.pixel_shape, rows)

    def images(self, values: Values, frequencies: HostArray) -> list[Array]:
        """Each pixel's flux `[..., y, x]` at each frequency."""
        reference, logs = values["intensity"], np.log(frequencies / self.reference_frequency)
        if not (self.spectrum.maps and logs.any()):
            return [reference] * len(logs)
        xp, batch = namespace(reference), reference.shape[:-2]
        maps = [xp.reshape(each, (*batch, 1, -1)) for each in self.spectrum.maps_in(values)]
        ratios = xp.exp(
            self.spectrum.log_ratio(maps, logs[logs != 0, None].astype(reference.dtype))
        )
        moved = self.as_maps(ratios * xp.reshape(reference, (*batch, 1, -1)))
        places = (np.cumsum(logs != 0) - 1).tolist()
        return [
            moved[..., n, :, :] if log else reference for n, log in zip(places, logs, strict=True)
        ]

    def mean_image(self, values: Values) -> Array:
        """m = (1 − f) g + f/pixels, flat and in units of its floor, which I₀ cancels."""
        return 1 + self.mean(values, self.grid) * (1 / values["floor"] - 1)

    def log_prior(self, values: Values, *, of_white: bool) -> Array:
        assert self.field_prior is not None
        fluctuations = self.as_maps(less_mean(values["fields"], self.mean_image(values)))
        density = self.field_prior.of_white if of_white else self.field_prior
        return namespace(fluctuations).sum(density(values, fluctuations), axis=-1)

    def as_maps(self, flat: Array) -> Array:
        return namespace(flat).reshape(flat, (*flat.shape[:-1], *self.grid.shape))

    def beam_pixels(self, rows: Visibilities) -> float:
        return rows.beam / math.sqrt(self.grid.dx * self.grid.dy)


def less_mean(fields: Array, mean_image: Array) -> Array:
    """`fields[..., maps, pixels]`, with the logarithm of `mean_image` taken from the first."""
    xp = namespace(fields)
    fluctuation = fields[..., :1, :] - xp.log(mean_image)[..., None, :]
    return xp.concat((fluctuation, fields[..., 1:, :]), axis=-2)
