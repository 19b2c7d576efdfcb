"""The flux, the spectral order, the mean image and the gain priors."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from chibi_fn.data.observation import Observation
from chibi_fn.images.grid import Grid
from chibi_fn.images.text import angle_text
from chibi_fn.inference.trial.survey import Survey
from chibi_fn.io import units
from chibi_fn.model.posterior import beam
from chibi_fn.model.spec import ModelSpec
from chibi_fn.workflows.options import ImagingOptions, positive

ALL_STATIONS = "*"
FLUX_PRIOR = 0.15
"""Wider lets the field fill with smooth flux that no baseline sees."""
WIDE_GAIN_PRIOR = 1.0
"""No less, since a trial understates a gain error by taking part of it for structure."""
_OUTLYING_SPREAD = (0.18, 0.35)
CLEAR_BEND, _TRIAL_FLUX_ERROR, _APART = 2.5, 0.02, 1.15
FAR, FAR_SHARE = 2.5, 0.1
"""Chains need a guide to so large a share of the flux, so many mean FWHMs from the centre."""


def choose_model(
    bands: Sequence[Observation],
    grid: Grid,
    survey: Survey,
    most_flux: float,
    options: ImagingOptions,
    notes: list[str],
) -> ModelSpec:
    frequencies = [band.band_frequency for band in bands]
    reference = frequencies[0]
    if options.ref_freq is not None:
        reference = positive(units.frequency(options.ref_freq, "ref_freq"), "ref_freq")
    flux, flux_prior = _flux(survey, reference, most_flux, options, notes)
    widths = {name.strip().upper(): width for name, width in options.gain_prior.items()}
    if options.gains and ALL_STATIONS not in widths:
        widths |= _wide_gain_priors(survey, widths, notes)
    stations = sorted({name for band in bands for name in band.stations})
    mean_fwhm = _mean_fwhm(survey, grid, options, notes)
    return ModelSpec(
        grid,
        reference,
        flux,
        mean_fwhm,
        flux_prior=flux_prior,
        order=_order(frequencies, survey, options, notes),
        pixel_shape=options.pixel_shape,
        spectral_offset_prior=options.alpha_offset_prior,
        spectral_scale_prior=options.alpha_scale_prior,
        gains=options.gains,
        gain_prior=widths.get(ALL_STATIONS, ModelSpec.gain_prior),
        station_gain_priors={n: widths[n.upper()] for n in stations if n.upper() in widths},
        flux_error=options.flux_error,
        start_sky=_start_sky(survey, reference, mean_fwhm, options, notes),
    )


def _order(
    frequencies: Sequence[float], survey: Survey, options: ImagingOptions, notes: list[str]
) -> int:
    """A curved spectrum only where the data call for one, since it takes far longer to sample."""
    if options.order is not None:
        return int(options.order)
    lowest, highest = frequencies[0], frequencies[-1]
    if options.law is None and any(_APART * lowest < f < highest / _APART for f in frequencies):
        bend = survey.bend(math.hypot(options.flux_error, _TRIAL_FLUX_ERROR))
        if bend > CLEAR_BEND:
            notes.append(f"order 2: the trial's spectrum bends by {bend:.2g} times its error")
            return 2
    return int(highest > 1.001 * lowest)


def _flux(
    survey: Survey, reference: float, most: float, options: ImagingOptions, notes: list[str]
) -> tuple[float, float]:
    if options.flux is not None:
        return positive(units.flux(options.flux, "flux"), "flux"), options.flux_prior or 0.0
    flux = float(f"{survey.flux(reference):.3g}")
    is_bounded = options.flux_prior or options.total_flux or options.prior
    if flux > 1.1 * most and not is_bounded and options.large_scale is None:
        notes.append(f"flux {most:.3g} Jy: all that intra-site baselines see. A trial took more")
        return most, 0.0
    prior = FLUX_PRIOR if options.flux_prior is None else options.flux_prior
    notes.append(f"flux {'fitted, around ' * (prior > 0)}{flux:g} Jy: that of a trial fit")
    return flux, prior


def _wide_gain_priors(survey: Survey, given: Collection[str], notes: list[str]) -> dict[str, float]:
    """For the stations whose trial gains stand out from the rest, or are far off in any case."""
    limit = np.clip(1.6 * np.median(list(survey.gain_spreads.values())), *_OUTLYING_SPREAD)
    spreads = {n: s for n, s in survey.gain_spreads.items() if s > limit and n.upper() not in given}
    widths = dict.fromkeys(spreads, WIDE_GAIN_PRIOR)
    for name, width in sorted(widths.items()):
        notes.append(
            f"gain_prior {name}={width:g}: its gains in a trial fit are typically off by a factor "
            f"of {math.exp(spreads[name]):.2g}"
        )
    if not (widths or given):
        notes.append(f"gain_prior {ModelSpec.gain_prior}: no station needed more in a trial fit")
    return {name.upper(): width for name, width in widths.items()}


def _mean_fwhm(survey: Survey, grid: Grid, options: ImagingOptions, notes: list[str]) -> float:
    if options.mean_fwhm is not None:
        return positive(units.angle(options.mean_fwhm, "mean_fwhm"), "mean_fwhm")
    if options.template or options.mean_image:
        return 2 * beam(survey.bands)  # It is not used.
    if not options.gains:
        half_field = max(grid.nx * grid.dx, grid.ny * grid.dy) / 2
        fwhm = max(half_field, 2 * math.hypot(grid.x0, grid.y0))
        reason = "it covers the field, since the data place the source"
    elif survey.centre.is_core:
        fwhm, reason = 2 * beam(survey.bands[:1]), "two beams, to hold the core in place"
    else:
        fwhm = max(1.5 * survey.centre.radius, 2 * beam(survey.bands))
        reason = "a little under the size of the trial's source, and at least two beams"
    notes.append(f"mean_fwhm {angle_text(fwhm)}: {reason}")
    return fwhm


def _start_sky(
    survey: Survey, reference: float, mean_fwhm: float, options: ImagingOptions, notes: list[str]
) -> tuple[tuple[float, ...], ...]:
    """Only where it is needed, since chains that start alike say less about other modes."""
    if options.mean_fwhm is not None or options.template or options.mean_image or not options.gains:
        return ()
    sky = survey.sky(reference)
    share = np.average(np.hypot(sky.x, sky.y) > FAR * mean_fwhm, weights=sky.flux)
    if share < FAR_SHARE or not survey.is_sure:
        return ()
    notes.append(f"start about the trial's source: {share:.0%} of it lies far from the mean image")
    return sky.rows
