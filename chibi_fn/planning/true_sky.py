"""The sky that a simulation observes: a template, an image per band, or an image with spectra."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from os import PathLike
from typing import Any, TypeAlias

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.catalogue import named_template
from chibi_fn.images.grid import Grid
from chibi_fn.images.resample import regrid
from chibi_fn.images.sky_image import FLUX_UNIT, SkyImage
from chibi_fn.images.template import Template, render
from chibi_fn.io import units
from chibi_fn.io.fits_image import Orientation, read_image
from chibi_fn.io.units import Quantity
from chibi_fn.model.sky.spectrum import Polynomial
from chibi_fn.planning.template_options import parameter_value

ImageSource: TypeAlias = str | PathLike[str] | SkyImage

MAX_TEMPLATE_PIXELS = 2048
_FEWEST_PIXELS = 128
_PIXELS_PER_FEATURE = 4
_SAME_BAND = 0.05


@dataclass(frozen=True)
class TemplateSource:
    """A template with values such as `{"diameter": "42uas", "slash": 0.5}`.

    By default its grid holds all of it, and resolves both it and the longest baseline.
    """

    template: str | Template
    values: Mapping[str, Quantity] = field(default_factory=dict)
    fov: Quantity = None
    pixels: int | None = None


def template_image(source: TemplateSource, longest_baseline: float) -> SkyImage:
    """The template with a flux of 1 Jy. A background that is given no flux has none."""
    template = source.template
    template = named_template(template) if isinstance(template, str) else template
    values = {
        parameter.name: 0.0
        for parameter, owner in zip(template.parameters, template.owners, strict=True)
        if parameter.kind == "flux" and owner != template.main and template.shapes[owner].background
    }
    for name, value in source.values.items():
        values[name] = parameter_value(template.parameter(name), value)
        template = template.fix(name, values[name])
    grid = _template_grid(source, template, values, longest_baseline)
    with np.errstate(invalid="ignore", divide="ignore"):
        pixels = render(template, values, grid)
    if not np.isfinite(pixels).all():
        raise ChibiError("a part of the template misses every pixel: widen or refine the grid")
    if pixels.min() < 0 or not math.isclose(pixels.sum(), 1, rel_tol=1e-3):
        raise ChibiError("the template's flux fractions must add up to 1")
    return SkyImage(pixels, grid)


def _template_grid(
    source: TemplateSource, template: Template, values: dict[str, float], longest_baseline: float
) -> Grid:
    sizes, offsets = (
        [abs(values[p.name]) for p in template.parameters if p.kind == kind and p.name in values]
        for kind in ("length", "position")
    )
    sizes = sizes or [1 / longest_baseline]
    fov = 2 * max(offsets, default=0.0) + 5 * max(sizes)
    if source.fov is not None and (fov := units.angle(source.fov, "the field of view")) <= 0:
        raise ChibiError("the field of view must be positive")
    needed = math.ceil(_PIXELS_PER_FEATURE * fov * max(longest_baseline, 1 / min(sizes)))
    pixels = max(needed, _FEWEST_PIXELS) if source.pixels is None else source.pixels
    if not 1 <= pixels <= MAX_TEMPLATE_PIXELS:
        raise ChibiError(
            f"the template would take {pixels:,} pixels a side, and the limit is "
            f"{MAX_TEMPLATE_PIXELS:,}: set a smaller field of view or number of pixels"
        )
    return Grid.square(pixels, fov)


def loaded(image: ImageSource, orientation: Orientation) -> SkyImage:
    """The image itself or that of a FITS file, with zero where it has no data."""
    sky = image if isinstance(image, SkyImage) else read_image(image, orientation=orientation)
    return replace(sky, pixels=np.where(np.isfinite(sky.pixels), sky.pixels, 0.0))


def with_flux(image: SkyImage, flux: Quantity) -> SkyImage:
    """Scaled to a total `flux`. Without one, the image must be in jansky already."""
    if flux is None:
        if image.unit != FLUX_UNIT:
            raise ChibiError(f"the image's unit is {image.unit or 'not stated'}: give its flux")
        return image
    total = units.flux(flux, "the flux")
    if not (total > 0 and image.pixels.sum() > 0):
        raise ChibiError("the flux, and the sum of the image's pixels, must be positive")
    return replace(image, pixels=image.pixels * (total / image.pixels.sum()), unit=FLUX_UNIT)


def spectral_map(given: Any, grid: Grid, orientation: Orientation) -> HostArray:
    """A number, an array on `grid`, an image or a FITS file, as a map on `grid`."""
    try:
        values = np.asarray(given, float)
    except (TypeError, ValueError):
        image = loaded(given, orientation)
        if image.unit == FLUX_UNIT and not isinstance(given, SkyImage):
            raise ChibiError(f"{given}: a spectral map cannot have a unit of flux") from None
        values = regrid(image.pixels, image.grid, grid, intensive=True)
    if values.shape not in ((), grid.shape) or not np.isfinite(values).all():
        raise ChibiError(f"a spectral map must be finite: one number, or of shape {grid.shape}")
    return np.broadcast_to(values, grid.shape)


def at_frequencies(
    image: SkyImage, maps: Sequence[HostArray], reference: float, frequencies: Sequence[float]
) -> list[SkyImage]:
    """The image in each band, under ln I = ln I₀ + Σ αₙ lnⁿ(ν/ν₀)."""
    if not reference > 0:
        raise ChibiError("the reference frequency must be positive")
    flat = np.reshape(maps or [np.zeros(image.grid.shape)], (-1, image.grid.size))
    log_ratio = Polynomial(len(flat)).log_ratio(
        list(flat), np.log(np.array(frequencies)[:, None] / reference)
    )
    if log_ratio.max() > 50:
        raise ChibiError("the spectral maps brighten the source beyond all reason")
    return [
        replace(
            image, pixels=image.pixels * np.exp(each).reshape(image.grid.shape), frequency=hertz
        )
        for each, hertz in zip(log_ratio, frequencies, strict=True)
    ]


def matched_to_bands(images: Sequence[SkyImage], frequencies: Sequence[float]) -> list[SkyImage]:
    """An image per band: by frequency where the images state different ones, else in order."""
    stated = np.array([image.frequency or 0.0 for image in images])
    if not stated.all() or len(set(stated)) < len(images):
        if len(images) != len(frequencies):
            raise ChibiError(f"{len(images)} images cannot be paired with {len(frequencies)} bands")
        return [replace(i, frequency=hertz) for i, hertz in zip(images, frequencies, strict=True)]
    matched = []
    for frequency in frequencies:
        distance = np.abs(stated / frequency - 1)
        if distance.min() > _SAME_BAND:
            held = ", ".join(f"{each / 1e9:g}" for each in stated)
            raise ChibiError(f"no image is near {frequency / 1e9:g} GHz: they are at {held} GHz")
        matched.append(replace(images[distance.argmin()], frequency=frequency))
    return matched
