"""How long gains hold, how far to average, and how much noise the data have."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chibi_fn.data.averaging import average
from chibi_fn.data.observation import Observation
from chibi_fn.data.scatter import coherence, noise_scale
from chibi_fn.data.segments import segment_index
from chibi_fn.data.selection import select
from chibi_fn.errors import ChibiError
from chibi_fn.images.text import rounded
from chibi_fn.inference.trial.survey import Survey
from chibi_fn.io import units
from chibi_fn.io.run.decision import Decision
from chibi_fn.io.units import positive
from chibi_fn.model.likelihood import Likelihood
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.recipe.noise import choose_noise

INTERVALS = (None, 180.0, 120.0, 60.0, 30.0, 15.0, 0.0)
"""Seconds, from whole scans to single integrations."""
LEAST_COHERENCE = 0.97
MOST_SMEARING = 0.05
"""What averaging may add to reduced χ²."""
_TRUSTED_SCATTER = (0.6, 1.1)
"""Self-calibration lowers the scatter by up to a third, and leaves the true noise as it was."""


def prepare_data(
    raw: Sequence[Observation],
    large_scale: float,
    options: ImagingOptions,
    decisions: list[Decision],
) -> tuple[list[Observation], Likelihood, Survey]:
    """The bands to fit, their likelihood, and the survey that the other defaults are read from."""
    if not all(np.abs(band.visibility).any() for band in raw):
        raise ChibiError("every visibility of a band is zero, so there is nothing to image")
    if not all(band.baseline_length.any() for band in raw):
        raise ChibiError("every baseline of a band has zero length, so there is nothing to image")
    scatter = [options.noise_scale or _scatter(band) for band in raw]
    raw = [_scaled(band, each or 1.0) for band, each in zip(raw, scatter, strict=True)]
    holding = _gain_interval(raw, options, decisions)
    if holding is not None:
        # Marked now, since the times of averages would not give the same segments back.
        raw = [replace(band, scan=segment_index(band, holding)) for band in raw]
    limits = [_scale_limits(*pair, options) for pair in zip(raw, scatter, strict=True)]
    survey = Survey(_compact(raw, large_scale), holding, options.gains, limits, options.noise)
    if options.average is None:
        survey, interval = _unsmeared(survey, decisions)
        bands = [average(band, interval) for band in raw]
    elif _is(options.average, "none"):
        bands = [band.canonical() if band.has_stations else band for band in raw]
    else:
        bands = [average(band, _interval(options.average, "average")) for band in raw]
    return *choose_noise(bands, scatter, survey, options, decisions), survey


def _compact(bands: Sequence[Observation], fwhm: float) -> Sequence[Observation]:
    """The rows that do not see a large-scale component."""
    if not fwhm:
        return bands
    return [select(band, uv_min=min(1 / fwhm, np.median(band.baseline_length))) for band in bands]


def _scatter(band: Observation) -> float | None:
    scale = noise_scale(band)
    if scale is None:
        return None
    return 1.0 if _TRUSTED_SCATTER[0] < scale < _TRUSTED_SCATTER[1] else rounded(scale, 2)


def _scale_limits(
    band: Observation, scatter: float | None, options: ImagingOptions
) -> tuple[float, float]:
    """Of the trial's further factor on σ. A close fit alone is no reason to lower it."""
    if options.noise_scale is not None or options.noise is not None:
        return 1.0, 1.0
    is_drowned = scatter is None and np.median(np.abs(band.visibility) / band.sigma) < 1
    return 1e-6 if is_drowned else 1.0, math.inf


def _gain_interval(
    bands: Sequence[Observation], options: ImagingOptions, decisions: list[Decision]
) -> float | None:
    if options.gain_interval is not None:
        return _interval(options.gain_interval, "gain_interval")
    if not options.gains or _is(options.average, "scan"):
        return None
    kept = {}
    for interval in INTERVALS:
        kept[interval] = min(coherence(band, interval) for band in bands)
        if kept[interval] >= LEAST_COHERENCE:
            break
    reason = "phases hold through a scan"
    if interval is not None:
        reason = f"phases wander, so that a scan's average would lose {1 - kept[None]:.0%}"
    decisions.append(_timed("gain_interval", interval, reason))
    return interval


def _unsmeared(survey: Survey, decisions: list[Decision]) -> tuple[Survey, float | None]:
    """The longest averages that leave the trial's source as it is."""
    longest = survey.interval
    if all(len(average(band, longest)) == len(band) for band in survey.bands):
        return survey, longest
    if (smearing := survey.smearing(longest)) > MOST_SMEARING:
        # What comes from averaging over frequency stays, however short the interval.
        limit = MOST_SMEARING + survey.smearing(0.0)
        shorter = [each for each in INTERVALS[1:] if longest is None or (each or 0) < longest]
        if smearing > limit:
            interval = next(each for each in shorter if survey.smearing(each) <= limit)
            reason = f"longer would smear the source, and add up to {smearing:.2g} to reduced χ²"
            decisions.append(_timed("average", interval, reason))
            is_misled = smearing > 5 * MOST_SMEARING
            return replace(survey, interval=interval) if is_misled else survey, interval
    decisions.append(_timed("average", longest, "it does not smear the source"))
    return survey, longest


def _scaled(band: Observation, scale: float) -> Observation:
    return replace(band, sigma=band.sigma * scale)


def _timed(setting: str, seconds: float | None, reason: str) -> Decision:
    return Decision(setting, "scan" if seconds is None else seconds, reason, "interval")


def _interval(value: units.Quantity, name: str) -> float | None:
    return None if _is(value, "scan") else positive(units.duration(value, name), name)


def _is(value: units.Quantity, word: str) -> bool:
    return isinstance(value, str) and value.strip().lower() == word
