"""The likelihood: noise that the run fits, or else σ as the options or a trial fit give it."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chibi_fn.data.noise import add_noise
from chibi_fn.data.observation import Observation
from chibi_fn.images.text import rounded
from chibi_fn.inference.trial.survey import Survey
from chibi_fn.io.run.decision import Decision
from chibi_fn.model.likelihood import GaussianNoise, Likelihood
from chibi_fn.model.likelihood.closures import Closures
from chibi_fn.model.likelihood.fitted_noise import USUAL_FLOOR, FittedNoise
from chibi_fn.planning.options import ImagingOptions

_LEAST_GUESS = 1e-3
"""Of the floor. The sampler's coordinates can follow it down more easily than up."""


def choose_noise(
    bands: Sequence[Observation],
    scatter: Sequence[float | None],
    survey: Survey,
    options: ImagingOptions,
    decisions: list[Decision],
) -> tuple[list[Observation], Likelihood]:
    """The bands with the σ that a run stores. `scatter` is the factor that is already in each."""
    floors, scales = _trial_noise(survey, options)
    # Where the scatter is not measured, only a fit can give the weights a unit.
    units = [
        each if seen is None or options.closures else 1.0
        for each, seen in zip(scales, scatter, strict=True)
    ]
    if options.noise_scale is None:
        factors = [(first or 1) * second for first, second in zip(scatter, units, strict=True)]
        decisions.append(Decision("noise_scale", factors, _reason(scatter, units), "per band"))
    added = [options.noise or 0.0] * len(bands)
    if options.closures and options.noise is None:
        added, reason = floors, "what a trial fit leaves, for errors that do not close"
        decisions.append(Decision("noise", floors, reason, "per band"))
    parts = zip(bands, units, added, strict=True)
    bands = [add_noise(replace(b, sigma=b.sigma * unit), fraction) for b, unit, fraction in parts]
    if options.closures or options.is_paper or options.noise is not None:
        return bands, Closures() if options.closures else GaussianNoise()
    decisions.append(Decision("noise fitted, from a floor of", floors, "a trial's", "per band"))
    noise = FittedNoise(
        FittedNoise.scale_prior * (options.noise_scale is None),
        scales=[each / unit for each, unit in zip(scales, units, strict=True)],
        floors=floors,
    )
    if varying := survey.variability:
        reason = f"the source varies, since {varying.reason}"
        decisions.append(Decision("variability fitted, around", varying.rms, reason, "flux"))
        knee = float(np.median(np.concatenate([band.baseline_length for band in bands])))
        noise = replace(noise, variability=rounded(math.sqrt(2) * varying.rms, 2), knee=knee)
    return bands, noise


def with_doubts(likelihood: Likelihood, bands: Sequence[Observation], survey: Survey) -> Likelihood:
    """So that chains start with a wild row set aside, and not with gains that follow it."""
    if not (isinstance(likelihood, FittedNoise) and survey.found_source):
        return likelihood
    doubts = np.concatenate([survey.doubts(*each) for each in enumerate(bands)])
    return replace(likelihood, doubts=doubts) if doubts.max() > 1 else likelihood


def _trial_noise(survey: Survey, options: ImagingOptions) -> tuple[list[float], list[float]]:
    """Each band's floor, and its factor on σ."""
    count = len(survey.bands)
    if options.noise is not None or (options.is_paper and not options.closures):
        return [0.0] * count, [1.0] * count
    if not survey.found_source:
        return [USUAL_FLOOR] * count, [1.0] * count
    floors = [rounded(max(survey.noise[each], _LEAST_GUESS), 2) for each in survey.nearest]
    return floors, [rounded(survey.scales[each], 2) for each in survey.nearest]


def _reason(scatter: Sequence[float | None], units: Sequence[float]) -> str:
    if set(units) != {1}:
        return "the residuals of a trial fit are so much larger or smaller than the weights imply"
    if set(scatter) == {None}:
        return "nothing shows the weights to be wrong"
    if set(scatter) <= {None, 1}:
        return "the weights match the scatter within scans"
    return "the scatter within scans is so many times what the weights imply"
