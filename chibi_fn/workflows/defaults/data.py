"""How long gains hold, how far to average, and how much noise the data have."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chibi_fn.data.averaging import average
from chibi_fn.data.noise import add_noise
from chibi_fn.data.observation import Observation
from chibi_fn.data.scatter import coherence, noise_scale
from chibi_fn.data.segments import segment_index
from chibi_fn.data.selection import select
from chibi_fn.errors import ChibiError
from chibi_fn.inference.trial.reading import ALLOWED_NOISE
from chibi_fn.inference.trial.survey import Survey
from chibi_fn.io import units
from chibi_fn.workflows.options import ImagingOptions, positive

INTERVALS = (None, 180.0, 120.0, 60.0, 30.0, 15.0, 0.0)
"""Seconds, from whole scans to single integrations."""
LEAST_COHERENCE = 0.97
MOST_SMEARING = 0.05
"""What averaging may add to reduced χ²."""
MOST_NOISE, MOST_FURTHER_SCALE = 0.1, 2.0
"""More would hide a wrong model from the verdict. The second is beyond a measured scatter."""
_TRUSTED_SCATTER = (0.6, 1.1)
"""Self-calibration lowers the scatter by up to a third, and leaves the true noise as it was."""


def prepare_data(
    raw: Sequence[Observation], options: ImagingOptions, notes: list[str]
) -> tuple[list[Observation], Survey]:
    """The bands as they are to be fitted, and the survey that the other defaults are read from."""
    if not all(np.abs(band.visibility).any() for band in raw):
        raise ChibiError("every visibility of a band is zero, so there is nothing to image")
    if not all(band.baseline_length.any() for band in raw):
        raise ChibiError("every baseline of a band has zero length, so there is nothing to image")
    scatter = [options.noise_scale or _scatter(band) for band in raw]
    raw = [_scaled(band, each or 1.0) for band, each in zip(raw, scatter, strict=True)]
    holding = _gain_interval(raw, options, notes)
    if holding is not None:
        # Marked now, since the times of averages would not give the same segments back.
        raw = [replace(band, scan=segment_index(band, holding)) for band in raw]
    limits = [_scale_limits(*pair, options) for pair in zip(raw, scatter, strict=True)]
    survey = Survey(_compact(raw, options), holding, options.gains, limits, options.noise)
    if options.average is None:
        survey, interval = _unsmeared(survey, notes)
        bands = [average(band, interval) for band in raw]
    elif _is(options.average, "none"):
        bands = [band.canonical() if band.has_stations else band for band in raw]
    else:
        bands = [average(band, _interval(options.average, "average")) for band in raw]
    return _with_noise(bands, scatter, survey, options, notes), survey


def _compact(bands: Sequence[Observation], options: ImagingOptions) -> Sequence[Observation]:
    """The rows that do not see a large-scale component."""
    if options.large_scale is None:
        return bands
    fwhm = positive(units.angle(options.large_scale, "large_scale"), "large_scale")
    return [select(band, uv_min=min(1 / fwhm, np.median(band.baseline_length))) for band in bands]


def _scatter(band: Observation) -> float | None:
    scale = noise_scale(band)
    if scale is None:
        return None
    return 1.0 if _TRUSTED_SCATTER[0] < scale < _TRUSTED_SCATTER[1] else _rounded(scale)


def _scale_limits(
    band: Observation, scatter: float | None, options: ImagingOptions
) -> tuple[float, float]:
    """Of the trial's further factor on σ. A close fit alone is no reason to lower it."""
    if options.noise_scale is not None or options.noise is not None:
        return 1.0, 1.0
    is_drowned = scatter is None and np.median(np.abs(band.visibility) / band.sigma) < 1
    return 1e-6 if is_drowned else 1.0, math.inf


def _gain_interval(
    bands: Sequence[Observation], options: ImagingOptions, notes: list[str]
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
    notes.append(f"gain_interval {_interval_text(interval)}: {reason}")
    return interval


def _unsmeared(survey: Survey, notes: list[str]) -> tuple[Survey, float | None]:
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
            notes.append(
                f"average {_interval_text(interval)}: longer would smear the source, "
                f"and add up to {smearing:.2g} to reduced χ²"
            )
            is_misled = smearing > 5 * MOST_SMEARING
            return replace(survey, interval=interval) if is_misled else survey, interval
    notes.append(f"average {_interval_text(longest)}: it does not smear the source")
    return survey, longest


def _with_noise(
    bands: Sequence[Observation],
    scatter: Sequence[float | None],
    survey: Survey,
    options: ImagingOptions,
    notes: list[str],
) -> list[Observation]:
    noise, further = [options.noise or 0.0] * len(bands), [1.0] * len(bands)
    reason = "for errors that gains cannot absorb, set by the χ² of a trial fit"
    if options.noise is None and not survey.found_source:
        noise, reason = [ALLOWED_NOISE] * len(bands), "a usual figure, since a trial fit failed"
    elif options.noise is None:
        noise = [min(survey.noise[each], MOST_NOISE) for each in survey.nearest]
        further = [
            _rounded(min(survey.scales[each], math.inf if seen is None else MOST_FURTHER_SCALE))
            for each, seen in zip(survey.nearest, scatter, strict=True)
        ]
    if options.noise_scale is None:
        scales = [(first or 1) * second for first, second in zip(scatter, further, strict=True)]
        notes.append(f"noise_scale {_per_band(scales)}: {_scale_reason(scatter, further)}")
    if options.noise is None:
        notes.append(f"noise {_per_band(noise)}: {reason}")
    parts = zip(bands, further, noise, strict=True)
    return [add_noise(_scaled(band, scale), fraction) for band, scale, fraction in parts]


def _scale_reason(scatter: Sequence[float | None], further: Sequence[float]) -> str:
    if set(further) != {1}:
        return "the residuals of a trial fit are so much larger or smaller than the weights imply"
    if set(scatter) == {None}:
        return "nothing shows the weights to be wrong"
    if set(scatter) <= {None, 1}:
        return "the weights match the scatter within scans"
    return "the scatter within scans is so many times what the weights imply"


def _per_band(values: Sequence[float]) -> str:
    texts = [f"{each:.2g}" for each in values]
    return texts[0] if len(set(texts)) == 1 else f"{', '.join(texts)} by band"


def _scaled(band: Observation, scale: float) -> Observation:
    return replace(band, sigma=band.sigma * scale)


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")


def _interval_text(seconds: float | None) -> str:
    return "scan" if seconds is None else f"{seconds:g}s" if seconds else "of one integration"


def _interval(value: units.Quantity, name: str) -> float | None:
    return None if _is(value, "scan") else positive(units.duration(value, name), name)


def _is(value: units.Quantity, word: str) -> bool:
    return isinstance(value, str) and value.strip().lower() == word
