"""The raster: its flux, its spectrum and its mean image."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.images.text import rounded
from chibi_fn.inference.trial.survey import Survey
from chibi_fn.io import units
from chibi_fn.io.run.decision import Decision
from chibi_fn.io.units import positive
from chibi_fn.model.sky.fields import Gmrf, Matern
from chibi_fn.model.sky.laws import LAWS, named_law
from chibi_fn.model.sky.mean_image import GaussianMean, MeanImage, MoffatMean
from chibi_fn.model.sky.raster import Raster
from chibi_fn.model.sky.spectrum import Polynomial, Spectrum
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.piece_text import parse_call
from chibi_fn.planning.recipe.outer_flux import OuterFlux
from chibi_fn.planning.recipe.template import choose_template

_LAW_UNITS = {"turnover": "Hz", "temperature": "K", "fwhm": "km/s", "contrast": ""}
FLUX_PRIOR = 0.3
"""Wide enough to leave the flux to the data, since its median is only a trial's."""
CLEAR_BEND, _TRIAL_FLUX_ERROR, _APART = 2.5, 0.02, 1.15
_DARK_FLOOR = 2e-4
FAR, FAR_SHARE = 2.5, 0.1
"""Chains need a guide to so large a share of the flux, so many mean FWHMs from the centre."""


def choose_raster(
    bands: Sequence[Observation],
    grid: Grid,
    survey: Survey,
    outer: OuterFlux,
    options: ImagingOptions,
    decisions: list[Decision],
) -> Raster:
    frequencies = [band.band_frequency for band in bands]
    reference = frequencies[0]
    if options.ref_freq is not None:
        reference = positive(units.frequency(options.ref_freq, "ref_freq"), "ref_freq")
    flux, flux_prior = _flux(survey, reference, outer, options, decisions)
    mean: MeanImage | None = choose_template(grid, options, decisions)
    start: Sequence[Sequence[float]] = ()
    if mean is None:
        fwhm = _mean_fwhm(survey, grid, options, decisions)
        is_fixed = options.is_paper or options.mean_fwhm is not None
        mean = GaussianMean(fwhm) if is_fixed else _adaptive_mean(fwhm, survey)
        if options.mean_fwhm is None and options.gains:
            start = _start(survey, reference, fwhm, decisions)
    pivot = math.pi * math.sqrt(grid.dx * grid.dy) / survey.beam
    prior = Gmrf() if options.is_paper else Matern(pivot)
    return Raster(
        grid,
        reference,
        flux,
        mean,
        _law(reference, options) or Polynomial(_order(frequencies, survey, options, decisions)),
        prior if options.raster else None,
        flux_prior,
        options.alpha_offset_prior,
        options.alpha_scale_prior,
        options.pixel_shape,
        start=start,
    )


def _adaptive_mean(fwhm: float, survey: Survey) -> MoffatMean:
    if not survey.found_source:
        return MoffatMean(fwhm)
    mean = MoffatMean(fwhm, *survey.source, MoffatMean.flatness_prior * (not survey.centre.is_core))
    return mean if survey.is_reliable else replace(mean, first_floor=_DARK_FLOOR)


def _law(reference: float, options: ImagingOptions) -> Spectrum | None:
    if options.law is None or options.law.strip().lower() == "polynomial":
        return None
    if options.order is not None:
        raise ChibiError("order is that of the polynomial: give either order or law")
    if (call := parse_call(options.law)).name in LAWS.built_in:
        call = parse_call(options.law, by_key=_LAW_UNITS)
    return named_law(call.name, reference, *call.arguments, **call.keywords)


def _order(
    frequencies: Sequence[float], survey: Survey, options: ImagingOptions, decisions: list[Decision]
) -> int:
    """A curved spectrum only where the data call for one, since it takes far longer to sample."""
    if options.order is not None:
        return int(options.order)
    lowest, highest = frequencies[0], frequencies[-1]
    if options.law is None and any(_APART * lowest < f < highest / _APART for f in frequencies):
        bend = survey.bend(math.hypot(options.flux_scale_error, _TRIAL_FLUX_ERROR))
        if bend > CLEAR_BEND:
            decisions.append(
                Decision("order", 2, f"the trial's spectrum bends by {bend:.2g} times its error")
            )
            return 2
    return int(highest > 1.001 * lowest)


def _flux(
    survey: Survey,
    reference: float,
    outer: OuterFlux,
    options: ImagingOptions,
    decisions: list[Decision],
) -> tuple[float, float]:
    if options.flux is not None:
        return positive(units.flux(options.flux, "flux"), "flux"), options.flux_prior or 0.0
    flux, is_measured = rounded(survey.flux(reference), 3), any(outer.measured)
    is_bounded = options.flux_prior or is_measured or options.frees_flux or outer.fwhm
    prior = FLUX_PRIOR if options.flux_prior is None else options.flux_prior
    reason = "that of a trial fit"
    if flux > 1.1 * outer.most and not is_bounded:
        flux, prior, reason = (
            outer.most,
            0.0,
            "all that intra-site baselines see. A trial took more",
        )
    if options.closures and not (options.flux_prior or (is_measured and not outer.fwhm)):
        prior, reason = 0.0, "a guess from the amplitudes, since closures have no scale"
    decisions.append(Decision("flux fitted, around" if prior else "flux", flux, reason, "flux"))
    return flux, prior


def _mean_fwhm(
    survey: Survey, grid: Grid, options: ImagingOptions, decisions: list[Decision]
) -> float:
    if options.mean_fwhm is not None:
        return positive(units.angle(options.mean_fwhm, "mean_fwhm"), "mean_fwhm")
    if not options.gains and (options.is_paper or not survey.found_source):
        half_field = max(grid.nx * grid.dx, grid.ny * grid.dy) / 2
        fwhm = max(half_field, 2 * math.hypot(grid.x0, grid.y0))
        reason = "it covers the field, since the data place the source"
    elif survey.centre.is_core and not options.is_paper:
        fwhm, reason = survey.beam / 2, "half a beam, for the core"
    elif survey.centre.is_core:
        fwhm, reason = 2 * survey.bands[0].beam, "two beams, to hold the core in place"
    else:
        fwhm = max(1.5 * survey.centre.radius, 2 * survey.beam)
        reason = "a little under the size of the trial's source, and at least two beams"
    setting = "mean_fwhm" if options.is_paper else "mean_fwhm fitted, around"
    decisions.append(Decision(setting, [float(fwhm)], reason, "angles"))
    return fwhm


def _start(
    survey: Survey, reference: float, mean_fwhm: float, decisions: list[Decision]
) -> tuple[tuple[float, ...], ...]:
    """Only where it is needed, since chains that start alike say less about other modes."""
    sky = survey.sky(reference)
    mean_fwhm = max(mean_fwhm, 2 * survey.bands[0].beam * survey.centre.is_core)
    share = np.average(np.hypot(sky.x, sky.y) > FAR * mean_fwhm, weights=sky.flux)
    if share < FAR_SHARE or not survey.is_reliable:
        return ()
    decisions.append(
        Decision(
            "start about the trial's source",
            None,
            f"{share:.0%} of it lies far from the mean image",
        )
    )
    return sky.rows
