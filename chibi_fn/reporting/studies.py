"""Studies of a run, by its path and with sizes as users give them."""

from collections.abc import Sequence
from dataclasses import replace
from os import PathLike

from chibi_fn.analysis.cores.shift import CoreShift, core_shift_of
from chibi_fn.analysis.fit import held_out
from chibi_fn.analysis.fit.calibration import Gains
from chibi_fn.analysis.fit.checks import FitChecks, checks_of
from chibi_fn.analysis.fit.gains import calibrated_bands, gains_of
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.io.units import Quantity, angle, positive
from chibi_fn.reporting.measurements import points_in_field, region_weights
from chibi_fn.reporting.results import Results, Source, open_results


def posterior_gains(run: Source) -> Gains:
    """The gains that go with the centred images, for V_observed = g₁ conj(g₂) V_sky."""
    return gains_of(open_results(run))


def self_calibrated(run: Source) -> list[Observation]:
    """The bands as they were fitted, divided by the mean gains, flux scales and other Jones terms.

    A run from closures has no gains, so each band is self-calibrated to its mean centred image.
    """
    return calibrated_bands(open_results(run))


def check_fit(run: Source) -> FitChecks:
    """Whether the data misfit the draws more than data simulated from those draws would."""
    return checks_of(results := open_results(run), results.summary.converged)


def predict_held_out(run: Source) -> held_out.HeldOutScore:
    """How well a run predicts the scans that `hold_out` kept from it, whatever their gains."""
    results = open_results(run)
    held_out.held_out_bands(results.run)  # Refuses before the summary, which reads every draw.
    return held_out.held_out_score(results, results.summary.converged)


def choose_model(runs: Sequence[Source]) -> held_out.Choice:
    """Rank runs of different models, such as spectral orders, on the scans that all held out."""
    if isinstance(runs, str | PathLike | Results) or len(runs) < 2:
        raise ChibiError("a choice needs two runs or more")
    opened = [open_results(run) for run in runs]
    for other in opened[1:]:
        held_out.require_same_scans(opened[0].run, other.run)
    return held_out.ranked([(each.run.address, predict_held_out(each)) for each in opened])


def measure_core_shift(
    run: Source,
    *,
    beam: Quantity = None,
    core: Quantity = None,
    core_radius: Quantity = None,
    jet: str | HostArray = "all",
) -> CoreShift:
    """The core's shift between bands, and k in shift ∝ ν^(−1/k), with error bars.

    The core is the peak uphill from the point `core`, or the brightest at the highest band. Bands
    are registered on the emission in the region `jet` that lies beyond `core_radius`. That radius
    and the `beam` are by default one over the lowest band's longest baseline.
    """
    results = open_results(run)
    results.require_source("core shift")
    (region,) = region_weights({"jet": jet}, grid := results.run.grid).values()
    shift = core_shift_of(
        results,
        None if beam is None else results.beam(beam),
        None if core is None else points_in_field([core], grid, "the core")[0],
        None if core_radius is None else positive(angle(core_radius, "core_radius"), "core_radius"),
        region > 0.5,
    )
    return replace(shift, converged=shift.converged and results.summary.converged)
