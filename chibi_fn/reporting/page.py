"""`report`: a run's figures, verdict and settings as one HTML page."""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.figure import Figure

from chibi_fn import __version__
from chibi_fn.analysis.cores.position import NoJet
from chibi_fn.analysis.features import spread
from chibi_fn.analysis.fit.checks import FAILS_UNDER
from chibi_fn.analysis.maps.restoring import Beam
from chibi_fn.analysis.maps.ring import draws_left_out, ring_of
from chibi_fn.analysis.maps.sums import summed
from chibi_fn.analysis.verdict.summary import Summary
from chibi_fn.execution.progress import progress_bar
from chibi_fn.images.grid import Grid
from chibi_fn.images.text import frequency_text
from chibi_fn.io.places import Place
from chibi_fn.io.units import Quantity
from chibi_fn.model.sky.laws import Law
from chibi_fn.planning.settings import run_settings
from chibi_fn.reporting import diagnostics, figures, study_figures
from chibi_fn.reporting.html import Picture, Section, page_html
from chibi_fn.reporting.measurements import ridge_points
from chibi_fn.reporting.plots.sky import sky_unit
from chibi_fn.reporting.results import FITTED, Results, Source, open_results
from chibi_fn.reporting.studies import check_fit, measure_core_shift
from chibi_fn.reporting.verdict import summary_lines, verdict_lines

_DRAWS_SHOWN = 6
_SHORTEST_RIDGE = 7
"""Points: three beams."""
_RING_FEATURES = ("diameter_uas", "width_uas", "ellipticity", "slash", "slash_angle_deg")
_INCHES, _DPI = (4.9, 3.8), 125


class _Plan(NamedTuple):
    """A section whose pictures are yet to be drawn."""

    title: str
    text: str
    plots: Sequence[tuple[str, Callable[..., Any]]]
    """What each shows, and the call that takes the results and an axis."""
    table: list[list[str]] | None = None


def report(
    run: Source,
    out: str | PathLike[str] = "report.html",
    *,
    beam: Quantity = FITTED,
    overwrite: bool = False,
    progress: bool = True,
) -> Summary:
    """Write a page that needs no other file, script or network. `beam` restores some maps."""
    results, place = open_results(run), Place.of(out)
    if place.exists() and not overwrite:
        raise place.taken()
    restoring = results.beam(beam)
    shown = _SECTIONS if results.summary.detected else (_fit, _checks)
    plans = [plan for section in shown for plan in section(results, restoring)]
    count = sum(len(plan.plots) for plan in plans)
    with progress_bar("Drawing", count, unit="figure", show=progress) as bar:
        sections = [_drawn(results, plan, bar) for plan in plans]
    page = page_html(sections, **_facts(results)).encode(errors="replace")
    if overwrite:
        place.replace(page)
    else:
        place.publish(page, scratch=Place.of(place.address.rpartition("/")[0] or "/"))
    return results.summary


def _drawn(results: Results, plan: _Plan, bar: Any) -> Section:
    pictures = []
    for description, plot in plan.plots:
        with matplotlib.style.context("default"):  # The user's own style may call LaTeX.
            figure, png = Figure(_INCHES, _DPI, layout="constrained"), io.BytesIO()
            plot(results, figure.add_subplot())
            figure.savefig(png, format="png")
        pictures.append(Picture(description, png.getvalue()))
        bar.update()
    return Section(plan.title, plan.text, pictures, plan.table or [])


def _facts(results: Results) -> dict[str, Any]:
    run, verdict = results.run, list(verdict_lines(results.summary))
    failed = [check.name for check in check_fit(results).checks if not check.passed]
    return {
        "source": run.description.bands[0]["source"] or "Unnamed source",
        "run": run.place.path.rpartition("/")[2],
        "bands": ", ".join(map(frequency_text, run.frequencies)),
        "converged": results.summary.converged,
        "detected": results.summary.detected,
        "trusted": results.summary.converged and not results.summary.warnings and not failed,
        "verdict": verdict + [f"WARNING: the check by {name} fails." for name in failed],
        "statistics": [line for line in summary_lines(results.summary) if line not in verdict],
        "settings": run_settings(run),
        "version": __version__,
    }


def _beam_text(beam: Beam, grid: Grid) -> str:
    unit, name = sky_unit(grid)
    return (
        f"{beam.major / unit:.3g} × {beam.minor / unit:.3g} {name} at {np.degrees(beam.angle):.0f}°"
    )


def _images(results: Results, beam: Beam) -> Iterator[_Plan]:
    run, plots = results.run, []
    results.average_bands(beam)
    fluxes = summed(results, lambda images: images.sum(axis=(1, 2), dtype=float))
    table = [["Band", "Flux in the field (Jy)"]]
    for band, frequency in enumerate(run.frequencies):
        name, freq = frequency_text(frequency), f"{frequency!r}Hz"
        flux = f"{fluxes.mean[band]:.4g} ± {fluxes.deviation[band]:.2g}"
        # With no spectral map, every band has the reference image.
        is_reference = frequency == run.reference_frequency or not run.model.maps
        if is_reference and not run.is_free("flux"):
            flux = f"{run.model.raster.flux:.4g} (fixed)"
        table.append([name, flux])
        plots += [
            (f"Mean image at {name}", partial(figures.plot_image, freq=freq)),
            (f"Uncertainty at {name}", partial(figures.plot_uncertainty, freq=freq)),
            (f"Restored image at {name}", partial(figures.plot_image, freq=freq, beam=beam)),
        ]
    text = (
        "Means and standard deviations over the centred draws. A σ of log₁₀ I of 0.3 is a factor "
        f"of two. Restored maps have a beam of {_beam_text(beam, run.grid)}; on the others the "
        "ellipse shows the resolution of the lowest band."
    )
    yield _Plan("Images", text, plots, table)


def _spectra(results: Results, beam: Beam) -> Iterator[_Plan]:
    model, plots = results.run.model, []
    for term, name in enumerate((each.name for each in model.maps), start=1):
        plot = partial(figures.plot_spectral_map, term=term, beam=beam)
        plots += [
            (f"Restored {name}", plot),
            (f"Uncertainty of restored {name}", partial(plot, uncertainty=True)),
            (f"{name} of each pixel", partial(plot, beam=None)),
        ]
    law = f"The maps of the law {own.call.name}" if (own := model.find(Law)) else "S ∝ ν^α"
    text = (
        f"{law}, under contours of brightness a factor of four apart. A map is grey where no "
        "emission is detected, or where the data do not halve the variance found on empty sky."
    )
    if plots:
        yield _Plan("Spectra", text, plots)


def _credibility(results: Results, beam: Beam) -> Iterator[_Plan]:
    plot = partial(figures.plot_credibility, beam=beam)
    plots = [("Credibility contours of each pixel", partial(plot, beam=None))]
    plots += [("Credibility contours of the restored image", plot)]
    if results.run.model.maps and results.constrained(1, beam).any():
        plots += [("Credibility contours of the first spectral map", partial(plot, term=1))]
    yield _Plan("Credibility", "Structure inside a contour is better known than its label.", plots)


def _draws(results: Results, _: Beam) -> Iterator[_Plan]:
    plots = [
        (f"Chain {chain}, draw {draw}", partial(figures.plot_draw, chain=chain, draw=draw))
        for chain, draw in results.spread_out(_DRAWS_SHOWN)
    ]
    yield _Plan("Draws", "Single images from the posterior. Trust what they share.", plots)


def _features(results: Results, beam: Beam) -> Iterator[_Plan]:
    if ring := ring_of(results):
        count = len(next(iter(ring.values())))
        plots = [(n, partial(diagnostics.plot_ring_feature, name=n)) for n in _RING_FEATURES]
        text = (
            f"The general ring and a constant, fitted to {count} draws. The command chibi fit "
            f"measures every draw. {draws_left_out(results)}"
        ).strip()
        table = [["Feature", "Median", "16%", "84%"]]
        for column in (each for each in ring if each.name in _RING_FEATURES):
            found = spread(ring[column], column.period)
            table.append(
                [column.name, *(f"{v:.3g}" for v in (found.median, found.low, found.high))]
            )
        yield _Plan("Ring", text, [("Fitted rings", figures.plot_ring), *plots], table)
    elif _has_jet(results, beam.circular):
        profile = partial(diagnostics.plot_ridge_profile, beam=beam)
        plots = [("Ridge line", partial(figures.plot_ridge, beam=beam))]
        plots += [("Brightness along the ridge line", profile)]
        if "alpha" in (each.name for each in results.run.model.maps):
            plots += [("Spectral index along the ridge line", partial(profile, alpha=True))]
        yield _Plan("Jet", "From the peak outwards, within one standard deviation.", plots)
        yield from _core_shift(results)


def _core_shift(results: Results) -> Iterator[_Plan]:
    if len(results.run.frequencies) < 2:
        return
    try:
        shift = measure_core_shift(results)
    except NoJet as error:
        yield _Plan("Core shift", f"Not measured: {error}.", [])
        return
    plots = [
        ("Core shift against frequency", partial(study_figures.plot_core_shift, shift=shift)),
        ("The jet that is registered", partial(study_figures.plot_registration, shift=shift)),
    ]
    text = "The bands of each draw are registered on the outlined part of the jet."
    yield _Plan("Core shift", " ".join([text, *shift.findings()]), plots, shift.table())


def _has_jet(results: Results, beam: Beam) -> bool:
    is_sampled = beam.major >= max(results.run.grid.dx, results.run.grid.dy)
    return is_sampled and len(ridge_points(results, beam)) >= _SHORTEST_RIDGE


def _fit(results: Results, _: Beam) -> Iterator[_Plan]:
    plots = []
    for band, name in enumerate(map(frequency_text, results.run.frequencies), start=1):
        residuals = partial(diagnostics.plot_residuals, band=band)
        plots += [
            (f"Amplitudes at {name}", partial(diagnostics.plot_amplitudes, band=band)),
            (f"Residuals at {name}", residuals),
            (f"Histogram of the residuals at {name}", partial(residuals, histogram=True)),
        ]
    how = "with its own gains divided out. σ includes any added noise"
    if results.run.model.closures:
        how = "which are self-calibrated to it. σ is what self-calibration leaves of the noise"
    text = (
        f"One draw against the data, {how}. A good fit leaves standard normal residuals with no "
        "trend."
    )
    yield _Plan("Fit", text, [*plots, ("uv coverage", diagnostics.plot_coverage)])


def _checks(results: Results, _: Beam) -> Iterator[_Plan]:
    found = check_fit(results)
    plots: list[tuple[str, Callable[..., Any]]] = [
        (f"Reduced χ² by {name}", partial(study_figures.plot_check, name=name))
        for name in study_figures.CHARTED
        if name in found.tallies
    ]
    if found.held_out:
        plots.append(("Prediction of the scans held out", study_figures.plot_held_out))
    text = (
        "p is the chance that data simulated from the posterior would have a worse band, station "
        f"and so on than these data have. A check fails under {FAILS_UNDER}."
    )
    yield _Plan("Checks", " ".join([text, *found.findings()]), plots, found.table())


def _gains(results: Results, _: Beam) -> Iterator[_Plan]:
    stations = sorted({name for band in results.run.observed[0] for name in band.stations})
    notes = {
        "amplitude": "Voltage gains. A station that lies far from 1 was miscalibrated.",
        "phase": "Measured from the most sensitive station present, whose phase is zero.",
    }
    for part, text in notes.items() if results.run.model.gains else ():
        plot = partial(diagnostics.plot_gains, phase=part == "phase")
        plots = [(f"Gain {part} of {name}", partial(plot, station=name)) for name in stations]
        yield _Plan(f"Gain {part}s", text, plots)


def _traces(results: Results, _: Beam) -> Iterator[_Plan]:
    moving = [name for name, draws in diagnostics.traces(results).items() if np.ptp(draws)]
    # Two for each station would bury the rest.
    moving = [name for name in moving if not name.startswith(("gain_width", "gain_offset_width"))]
    plots = [(f"Trace of {name}", partial(diagnostics.plot_trace, name=name)) for name in moving]
    text = (
        "Chains that have converged overlap and show no drift. lp is the log density. An index "
        "counts bands or maps from 0, and map 0 is the image."
    )
    yield _Plan("Traces", text, plots)


_SECTIONS = (_images, _spectra, _credibility, _draws, _features, _fit, _checks, _gains, _traces)
