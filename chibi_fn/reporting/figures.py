"""Figures of a run's sky. Each draws on the Matplotlib axis `ax`, or a new one, and returns it.

`freq` is any frequency, by default the reference. `beam` restores the map: see `Results.beam`.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np

from chibi_fn.analysis.maps.restoring import Beam, middle
from chibi_fn.analysis.maps.ring import required_ring
from chibi_fn.backend import HostArray
from chibi_fn.images.grid import UAS
from chibi_fn.images.sky_image import FLUX_UNIT
from chibi_fn.images.text import frequency_text
from chibi_fn.io.units import Quantity
from chibi_fn.reporting.measurements import ridge_points
from chibi_fn.reporting.plots import sky
from chibi_fn.reporting.plots.charts import mark_doubt
from chibi_fn.reporting.results import FITTED, Results, Source, open_results
from chibi_fn.reporting.verdict import limit_text

UNCONSTRAINED = "The data do not constrain it"
_LINEAR_CONTRAST = 100
"""Up to this ratio of the peak to the median pixel, brightness is drawn on a linear scale."""
_WIDEST_CONTRAST = {"Jy/beam": 1e4, FLUX_UNIT: 1e6}
_CONTOURS = 7
_Plot = TypeVar("_Plot", bound=Callable[..., Any])


def canvas(results: Results, ax: Any) -> Any:
    """The axis to draw on, marked if the run has no source or has not converged."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(layout="constrained").add_subplot()
    if not results.summary.detected:
        mark_doubt(ax, "NOT DETECTED")
    elif not results.summary.converged:
        mark_doubt(ax)
    return ax


def of_a_source(plot: _Plot) -> _Plot:
    """A figure that gives only the limit on the flux, if no source is detected."""

    @wraps(plot)
    def guarded(run: Source, ax: Any = None, **choices: Any) -> Any:
        results = open_results(run)
        if results.summary.detected:
            return plot(results, ax, **choices)
        ax = canvas(results, ax)
        ax.set(xticks=[], yticks=[])
        sky.show_notice(ax, f"No source is detected:\n{limit_text(results.summary)}")
        return ax

    return cast(_Plot, guarded)


def _view(run: Source, freq: Quantity, beam: Quantity) -> tuple[Results, float, Beam | None]:
    results = open_results(run)
    return results, results.frequency(freq), None if beam is None else results.beam(beam)


def _show(results: Results, ax: Any, pixels: HostArray, beam: Beam | None, **style: Any) -> Any:
    """A map that is not restored shows the fitted beam, as the resolution of the data."""
    ax = canvas(results, ax)
    sky.show_map(ax, pixels, results.grid(beam), beam=beam or results.beam(), **style)
    return ax


def _brightness(
    results: Results, frequency: float, beam: Beam | None, log: bool | None
) -> dict[str, Any]:
    mean = middle(results.image(frequency, beam).linear.mean, results.run.grid)
    peak, typical, unit = mean.max(), np.median(mean), "Jy/beam" if beam else FLUX_UNIT
    log = peak > _LINEAR_CONTRAST * typical if log is None else log
    faintest = np.clip(2 * typical, peak / _WIDEST_CONTRAST[unit], peak / 10) if log else 0.0
    return {"span": (faintest, peak), "log": log, "label": unit}


@of_a_source
def plot_image(
    run: Source,
    ax: Any = None,
    *,
    freq: Quantity = None,
    beam: Quantity = None,
    log: bool | None = None,
) -> Any:
    """The mean image. The scale is logarithmic for a source of high contrast, unless `log` says."""
    results, frequency, restoring = _view(run, freq, beam)
    mean = results.image(frequency, restoring).linear.mean
    title = f"{'Restored mean' if restoring else 'Mean'}, {frequency_text(frequency)}"
    style = _brightness(results, frequency, restoring, log)
    return _show(results, ax, mean, restoring, title=title, **style)


@of_a_source
def plot_draw(
    run: Source,
    ax: Any = None,
    *,
    chain: int = 0,
    draw: int | None = None,
    freq: Quantity = None,
    beam: Quantity = None,
    log: bool | None = None,
) -> Any:
    """One centred draw, by default the last, on the colour scale of the mean image."""
    results, frequency, restoring = _view(run, freq, beam)
    draw = results.run.draws_done - 1 if draw is None else draw
    pixels = results.draw(chain, draw, frequency, restoring)
    style = _brightness(results, frequency, restoring, log)
    title = f"Chain {chain}, draw {draw}, {frequency_text(frequency)}"
    return _show(results, ax, pixels, restoring, title=title, **style)


@of_a_source
def plot_uncertainty(
    run: Source, ax: Any = None, *, freq: Quantity = None, beam: Quantity = None
) -> Any:
    """The standard deviation of log₁₀ I (CHIBI eq. 22)."""
    results, frequency, restoring = _view(run, freq, beam)
    deviation = results.image(frequency, restoring).log10.deviation
    style = {"colours": sky.DEVIATION, "span": _from_zero(deviation), "label": "σ of log₁₀ I"}
    title = f"Uncertainty, {frequency_text(frequency)}"
    return _show(results, ax, deviation, restoring, title=title, **style)


def _from_zero(deviation: HostArray) -> tuple[float, float]:
    return 0.0, float(deviation.max()) or 1.0


@of_a_source
def plot_credibility(
    run: Source,
    ax: Any = None,
    *,
    freq: Quantity = None,
    beam: Quantity = None,
    term: int | None = None,
    levels: Sequence[float] | None = None,
) -> Any:
    """The mean image under contours of the deviation of log₁₀ I, or of a spectral `term`."""
    results, frequency, restoring = _view(run, freq, beam)
    if term is None:
        deviation, name = results.image(frequency, restoring).log10.deviation, "log₁₀ I"
    else:
        deviation, name = results.term(term, restoring).deviation, _symbol(results, term)
    ax = plot_image(results, ax, freq=freq, beam=beam)
    chosen = _credible_levels(middle(deviation, results.run.grid)) if levels is None else levels
    sky.show_contours(ax, deviation, results.grid(restoring), chosen, "cyan", labelled=True)
    listed = ", ".join(f"{level:g}" for level in chosen)
    ax.set_title(f"σ({name}) = {listed} at {frequency_text(frequency)}")
    return ax


def _credible_levels(deviation: HostArray) -> list[float]:
    """Between the best-known pixel and empty sky, whose own contours would be noise."""
    best, empty = deviation.min(), np.median(deviation)
    return sorted({float(f"{best + share * (empty - best):.2g}") for share in (0.3, 0.65)})


def _symbol(results: Results, term: int) -> str:
    """With its unit."""
    spectral = results.run.model.maps[term - 1]
    return spectral.label.split()[-1] + (f" in {spectral.unit}" if spectral.unit else "")


@of_a_source
def plot_spectral_map(
    run: Source,
    ax: Any = None,
    *,
    term: int = 1,
    beam: Quantity = FITTED,
    uncertainty: bool = False,
    masked: bool = True,
) -> Any:
    """α, or another `term` of the run's law: its mean or its `uncertainty`, under contours of I.

    It is that of the restored images, or with `beam=None` of each pixel. What the data do not
    constrain is `masked`.
    """
    results, _, restoring = _view(run, None, beam)
    moments = results.term(term, restoring)
    values = moments.deviation if uncertainty else moments.mean
    shown = results.constrained(term, restoring) | (not masked)
    known = values[shown] if shown.any() else values
    label = results.run.model.maps[term - 1].label
    resolution = "restored" if restoring else "per pixel"
    style = {
        "colours": sky.DEVIATION if uncertainty else sky.SPECTRAL,
        "span": _from_zero(known) if uncertainty else (known.min(), known.max()),
        "title": f"{'Uncertainty' if uncertainty else label}, {resolution}",
        "label": ("σ of " if uncertainty else "") + _symbol(results, term),
    }
    ax = _show(results, ax, np.where(shown, values, np.nan), restoring, **style)
    mean = results.image(beam=restoring).linear.mean
    levels = mean.max() / 2 / 4.0 ** np.arange(_CONTOURS if restoring else _CONTOURS // 2)
    levels = levels[levels > mean.min(where=results.emission(restoring), initial=np.inf)]
    sky.show_contours(ax, mean, results.grid(restoring), levels.tolist(), "0.3", labelled=False)
    if not shown.any():
        sky.show_notice(ax, UNCONSTRAINED)
    return ax


@of_a_source
def plot_ridge(
    run: Source, ax: Any = None, *, beam: Quantity = FITTED, through: Sequence[Quantity] = ()
) -> Any:
    """The restored mean image, with the line of `measure_ridge`."""
    results = open_results(run)
    circular = results.beam(beam).circular
    points, grid = ridge_points(results, circular, through), results.grid(circular)
    ax = plot_image(results, ax, beam=circular)
    sky.show_line(ax, points, grid, color="cyan", lw=0.8, marker=".", markersize=2)
    ax.set_title("Ridge line")
    return ax


@of_a_source
def plot_ring(run: Source, ax: Any = None) -> Any:
    """The mean image, under a circle of the fitted ring's diameter for each of some draws."""
    results = open_results(run)
    ring = {column.name: values for column, values in required_ring(results).items()}
    ax, turns = plot_image(results, ax), np.linspace(0, 2 * np.pi, 100)
    circle = np.column_stack([np.sin(turns), np.cos(turns)]) / 2
    for *centre, diameter in zip(ring["x_uas"], ring["y_uas"], ring["diameter_uas"], strict=True):
        points = UAS * (np.array(centre) + diameter * circle)
        sky.show_line(ax, points, results.run.grid, color="cyan", lw=0.4, alpha=0.3)
    ax.set_title("Fitted rings")
    return ax
