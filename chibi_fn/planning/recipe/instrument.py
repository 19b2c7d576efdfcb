"""The flux scales, the gains and their priors, or closures in their place."""

import math
from typing import Any

from chibi_fn.data.observation import SECONDS_PER_DAY
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.images.text import rounded
from chibi_fn.inference.trial.survey import Survey
from chibi_fn.io import units
from chibi_fn.io.run.decision import Decision
from chibi_fn.model.instrument import Instrument
from chibi_fn.model.instrument.flux_scale import FluxScale
from chibi_fn.model.instrument.gain_widths import GainWidths
from chibi_fn.model.instrument.gains import StationGains
from chibi_fn.model.instrument.phase_transfer import PhaseTransfer
from chibi_fn.model.likelihood.closures import Closures
from chibi_fn.planning.options import ALL_STATIONS, ImagingOptions

SPARSE_WIDTH = 0.08
"""With few stations an image can mimic a smooth drift of the gains, and narrow widths would pay
it to."""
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
) -> list[Instrument]:
    """Data that cannot serve it are refused here, before a run is made."""
    if options.closures:
        amplitudes, phases = Closures().layout(rows).is_closure.sum(axis=1)
        counts = f"{phases:,} phases and {amplitudes:,} log amplitudes"
        decisions.append(Decision("closures", None, f"{counts}, from {len(rows):,} visibilities"))
        # Closures see no band's flux. Sampling it would only add its prior's scatter to every map.
        return [FluxScale(0.0)]
    gains = [_gains(rows, survey, options, decisions)] if options.gains else []
    return [FluxScale(options.flux_scale_error), *gains]


def _gains(
    rows: Visibilities, survey: Survey, options: ImagingOptions, decisions: list[Decision]
) -> StationGains:
    widths = {name.strip().upper(): width for name, width in options.gain_prior.items()}
    fitted = None
    if not (ALL_STATIONS in widths or options.is_paper):
        guesses = {name: rounded(each, 2) for name, each in survey.gain_spreads.items()}
        least = GainWidths.least if survey.is_reliable else SPARSE_WIDTH
        fitted = GainWidths(least=least, guesses=guesses)
        decisions.append(Decision("gain_prior fitted", None, "each station has its own width"))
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
    usual = widths.get(ALL_STATIONS, StationGains.prior)
    return StationGains(usual, own, timescale, transfer, fitted)
