"""The flux scales, the gains and their priors, or closures in their place."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from chibi_fn.data.observation import SECONDS_PER_DAY
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.inference.trial.survey import Survey
from chibi_fn.io import units
from chibi_fn.io.run.decision import Decision
from chibi_fn.model.instrument import Instrument
from chibi_fn.model.instrument.flux_scale import FluxScale
from chibi_fn.model.instrument.gains import StationGains
from chibi_fn.model.instrument.phase_transfer import PhaseTransfer
from chibi_fn.model.likelihood import GaussianNoise, Likelihood
from chibi_fn.model.likelihood.closures import Closures
from chibi_fn.planning.options import ALL_STATIONS, ImagingOptions

WIDE_GAIN_PRIOR = 1.0
"""No less, since a trial understates a gain error by taking part of it for structure."""
_OUTLYING_SPREAD = (0.18, 0.35)
_QUANTITIES = {
    "gain_timescale": (units.duration, 1.0, 30 * SECONDS_PER_DAY, "1s to 30d"),
    "delay_step": (units.angle, math.radians(1), math.radians(3600), "1deg to 3600deg"),
    "phase_drift": (units.angle, 0.0, math.radians(360), "0deg to 360deg"),
}


def gain_quantities(options: ImagingOptions) -> dict[str, Any]:
    """Those that were chosen, as numbers."""
    numbers = {}
    for name, (convert, least, most, limits) in _QUANTITIES.items():
        if (value := getattr(options, name)) is not None:
            numbers[name] = convert(value, name)
            if not least <= numbers[name] <= most:
                raise ChibiError(f"{name} must be from {limits}, not {value}")
    return numbers


def choose_instrument(
    rows: Visibilities, survey: Survey, options: ImagingOptions, decisions: list[Decision]
) -> tuple[list[Instrument], Likelihood]:
    """Data that cannot serve it are refused here, before a run is made."""
    if options.closures:
        amplitudes, phases = Closures().layout(rows).is_closure.sum(axis=1)
        counts = f"{phases:,} phases and {amplitudes:,} log amplitudes"
        decisions.append(Decision("closures", None, f"{counts}, from {len(rows):,} visibilities"))
        # Closures see no band's flux. Sampling it would only add its prior's scatter to every map.
        return [FluxScale(0.0)], Closures()
    gains = [_gains(rows, survey, options, decisions)] if options.gains else []
    return [FluxScale(options.flux_error), *gains], GaussianNoise()


def _gains(
    rows: Visibilities, survey: Survey, options: ImagingOptions, decisions: list[Decision]
) -> StationGains:
    widths = {name.strip().upper(): width for name, width in options.gain_prior.items()}
    if ALL_STATIONS not in widths:
        widths |= _wide_gain_priors(survey, widths, decisions)
    numbers = gain_quantities(options)
    timescale = numbers.pop("gain_timescale", 0.0)
    if transfer := PhaseTransfer(**numbers) if options.phase_transfer else None:
        reason = (
            f"{len(transfer.links(rows).step):,} changes of phase are tied to the lowest band's, "
            f"with delay_step {math.degrees(transfer.delay_step):g}deg and "
            f"phase_drift {math.degrees(transfer.phase_drift):g}deg"
        )
        decisions.append(Decision("phase_transfer", None, reason))
    own = {name: widths[name.upper()] for name in rows.stations if name.upper() in widths}
    return StationGains(widths.get(ALL_STATIONS, StationGains.prior), own, timescale, transfer)


def _wide_gain_priors(
    survey: Survey, given: Collection[str], decisions: list[Decision]
) -> dict[str, float]:
    """For the stations whose trial gains stand out from the rest, or are far off in any case."""
    limit = np.clip(1.6 * np.median(list(survey.gain_spreads.values())), *_OUTLYING_SPREAD)
    spreads = {n: s for n, s in survey.gain_spreads.items() if s > limit and n.upper() not in given}
    for name, spread in sorted(spreads.items()):
        reason = f"its gains in a trial fit are typically off by a factor of {math.exp(spread):.2g}"
        decisions.append(Decision("gain_prior", {name: WIDE_GAIN_PRIOR}, reason))
    if not (spreads or given):
        reason = "no station needed more in a trial fit"
        decisions.append(Decision("gain_prior", StationGains.prior, reason))
    return {name.upper(): WIDE_GAIN_PRIOR for name in spreads}
