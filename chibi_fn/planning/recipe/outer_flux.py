"""Flux beyond the image: what the shortest baselines see, and measurements of the whole source."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from chibi_fn.data.bands import WIDEST_BAND
from chibi_fn.data.observation import Observation
from chibi_fn.data.selection import select
from chibi_fn.errors import ChibiError
from chibi_fn.images.text import angle_text
from chibi_fn.io import units
from chibi_fn.io.run.decision import Decision
from chibi_fn.model.likelihood.measured_flux import MeasuredFlux
from chibi_fn.model.sky import Sky
from chibi_fn.model.sky.large_scale import LargeScale, gaussian_fall
from chibi_fn.model.sky.raster import Raster
from chibi_fn.planning.options import ImagingOptions

_INTRA_SITE_GAP = 20.0
_INTRA_SITE_ERROR = 0.02
_LAST_SEEN = 3.0
"""A baseline sees the large-scale component while its ln V has fallen by less than this."""


class OuterFlux(NamedTuple):
    fwhm: float
    """Of the large-scale component. Zero leaves it out."""
    measured: list[tuple[float, float] | None]
    """For each band, any total flux and its error."""
    most: float
    """What intra-site baselines see, which no image can exceed. Infinite without any."""


def outer_flux(
    bands: Sequence[Observation], options: ImagingOptions, decisions: list[Decision]
) -> OuterFlux:
    """For closures, it keeps the intra-site baselines that are otherwise dropped.

    Without them a blur of the image is nearly the same as low gains at the outlying stations, and
    the prior prefers the blur. They settle it, given the share of their flux that is in the field.
    """
    measured, most = _measured(bands, options), max(_intra_site(bands).values(), default=math.inf)
    if options.large_scale is not None:
        fwhm = units.positive(units.angle(options.large_scale, "large_scale"), "large_scale")
        return OuterFlux(fwhm, measured, most)
    if not options.closures or options.uv_min is not None:
        return OuterFlux(0.0, measured, most)
    bands = [select(band, exclude_stations=options.exclude_stations) for band in bands]
    if (limit := intra_site_limit(bands)) is None:
        return OuterFlux(0.0, measured, most)
    reason = "closures need the intra-site baselines, which see it"
    decisions.append(Decision("large_scale", [0.5 / limit], reason, "angles"))
    if not any(measured):
        seen = _intra_site(bands)
        measured = [
            (seen[n], _INTRA_SITE_ERROR * seen[n]) if n in seen else None for n in range(len(bands))
        ]
        totals = [[bands[n].band_frequency, flux] for n, flux in seen.items()]
        reason = f"the amplitudes of those baselines, to {_INTRA_SITE_ERROR:.0%}"
        decisions.append(Decision("total_flux", totals, reason, "fluxes"))
    return OuterFlux(0.5 / limit, measured, most)


def intra_site_limit(bands: Sequence[Observation]) -> float | None:
    lengths = np.sort(np.concatenate([band.baseline_length for band in bands]))
    gaps = np.flatnonzero(lengths[1:] > _INTRA_SITE_GAP * lengths[:-1])
    gaps = gaps[gaps < len(lengths) / 3]
    return float(lengths[gaps[-1] + 1] / math.sqrt(_INTRA_SITE_GAP)) if len(gaps) else None


def _intra_site(bands: Sequence[Observation]) -> dict[int, float]:
    """The amplitude on such baselines, for each band that has any."""
    limit = intra_site_limit(bands) or 0.0
    seen = [np.abs(band.visibility[band.baseline_length < limit]) for band in bands]
    return {number: float(np.median(each)) for number, each in enumerate(seen) if len(each)}


def _measured(
    bands: Sequence[Observation], options: ImagingOptions
) -> list[tuple[float, float] | None]:
    frequencies = np.array([band.band_frequency for band in bands])
    measured: list[tuple[float, float] | None] = [None] * len(bands)
    for text, value in options.total_flux.items():
        gaps = np.abs(
            frequencies / units.positive(units.frequency(text, "total_flux"), "total_flux") - 1
        )
        band = int(gaps.argmin())
        if gaps[band] > WIDEST_BAND:
            known = ", ".join(f"{each / 1e9:.5g}GHz" for each in frequencies)
            raise ChibiError(f"total_flux names {text}, and the bands are at {known}")
        if measured[band]:
            raise ChibiError(f"total_flux is given twice for the band near {text}")
        measured[band] = _measurement(value)
    return measured


def _measurement(text: str) -> tuple[float, float]:
    parts = re.split(r"\+/?-|±", text)
    if len(parts) != 2:
        raise ChibiError(f"a total flux needs its error, as 2.45+-0.05 or 2.45+-2%, not {text!r}")
    flux = units.positive(units.flux(parts[0], "total_flux"), "total_flux")
    error = units.flux(parts[1].strip().removesuffix("%"), "the error of total_flux")
    unit = flux / 100 if parts[1].strip().endswith("%") else 1.0
    return flux, units.positive(error * unit, "the error of total_flux")


def whole_sky(
    raster: Raster, outer: OuterFlux, bands: Sequence[Observation], decisions: list[Decision]
) -> Sky:
    if not outer.fwhm:
        return raster
    seen = [b.visibility[gaussian_fall(outer.fwhm, b.baseline_length) < _LAST_SEEN] for b in bands]
    scale = float(max([*np.abs(np.concatenate(seen)), *(m[0] for m in outer.measured if m), 0.0]))
    if not scale:
        raise ChibiError(
            f"no baseline sees a large-scale component of {angle_text(outer.fwhm)}: "
            "lower uv_min, narrow the component, or give total_flux"
        )
    decisions.append(
        Decision("large-scale flux half-normal, of scale", scale, "the most that is seen", "flux")
    )
    return raster + LargeScale(
        outer.fwhm, scale, raster.reference_frequency, float(bool(raster.spectrum.maps))
    )


def flux_terms(
    raster: Raster, outer: OuterFlux, bands: Sequence[Observation], options: ImagingOptions
) -> list[MeasuredFlux]:
    is_held = not (raster.flux_prior or outer.fwhm or options.frees_flux)
    for band, measured in zip(bands, outer.measured, strict=True):
        is_reference = band.band_frequency == raster.reference_frequency or not raster.spectrum.maps
        if measured and is_held and is_reference:
            place = f"{band.band_frequency / 1e9:.5g}GHz"
            raise ChibiError(f"flux fixes what total_flux measures at {place}: leave one out")
    return [MeasuredFlux(outer.measured)] if any(outer.measured) else []
