"""Figures of the core shift and of the checks. Each draws on the axis `ax`, and returns it."""

import math
from typing import Any

import numpy as np

from chibi_fn.analysis.cores.position import law
from chibi_fn.analysis.cores.shift import CoreShift
from chibi_fn.analysis.maps.restoring import with_margin
from chibi_fn.data.dates import date_of
from chibi_fn.errors import ChibiError
from chibi_fn.images.text import frequency_text
from chibi_fn.reporting.figures import canvas, of_a_source, plot_image
from chibi_fn.reporting.plots import charts, sky
from chibi_fn.reporting.plots.charts import Series
from chibi_fn.reporting.results import Source, open_results
from chibi_fn.reporting.studies import check_fit, measure_core_shift, predict_held_out

CHARTED = {"station": "Station", "length": "Baseline length, in octiles", "scan": "Scan"}


@of_a_source
def plot_core_shift(run: Source, ax: Any = None, *, shift: CoreShift | None = None) -> Any:
    """The core's distance down the jet against frequency, with the law of the median k."""
    results = open_results(run)
    shift, ax = shift or measure_core_shift(results), canvas(results, ax)
    if results.summary.converged and not shift.converged:
        charts.mark_doubt(ax)
    bands = shift.frequencies_hz
    if shift.k:
        between = np.geomspace(*(ends := bands[[0, -1]].tolist()))
        curve = shift.along_mas[0] * law(between, shift.k.median, ends)
        ax.plot(between / 1e9, curve, color="0.4", lw=1, label=f"k = {shift.k.median:.2f}")
    ax.axhline(0, color="0.6", lw=0.6, zorder=0)
    label = f"From the core at {frequency_text(bands[-1])}"
    charts.show_series(ax, [Series(label, bands / 1e9, shift.along_mas, shift.along_mas_std)])
    ax.set(xlabel="Frequency (GHz)", ylabel="Down the jet (mas)", title="Core shift")
    return ax


@of_a_source
def plot_registration(run: Source, ax: Any = None, *, shift: CoreShift | None = None) -> Any:
    """The lowest band's image, with the core and the part of the jet that registers the bands."""
    results = open_results(run)
    found = (shift or measure_core_shift(results)).registration
    freq, grid = f"{results.run.frequencies[0]!r}Hz", results.grid(found.template.beam)
    ax = plot_image(results, ax, freq=freq, beam=found.template.beam, log=True)
    jet = with_margin(found.jet.astype(float), grid)
    sky.show_contours(ax, jet, grid, [0.5], "cyan", labelled=False)
    sky.show_line(ax, found.core[None], grid, color="black", marker="+")
    ax.set_title("The core, and the jet that is registered")
    return ax


def plot_check(run: Source, ax: Any = None, *, name: str = "station") -> Any:
    """Reduced χ² by `station`, baseline `length` or `scan`, with the error of simulated data's."""
    results = open_results(run)
    known = {each: bands for each, bands in check_fit(results).tallies.items() if each in CHARTED}
    if name not in known:
        raise ChibiError(f"there is no chart of {name!r}: choose from {', '.join(known)}")
    stations = sorted({each for tally in known[name].values() for each in tally.groups.labels})
    series = []
    for band, tally in known[name].items():
        labels, apart = tally.groups.labels, 0.5 * (band + 0.5) / len(known[name]) - 0.25
        place = np.searchsorted(stations, labels) if name == "station" else np.arange(len(labels))
        values = place + 1 + apart, tally.reduced_chi2, np.sqrt(2 / tally.groups.degrees)
        series.append(Series(frequency_text(results.run.frequencies[band]), *values))
    _show_chi2(ax := canvas(results, ax), series)
    if name == "station":
        style = {"parse_math": False, "rotation": 90, "size": "small"}
        ax.set_xticks(np.arange(len(stations)) + 1, stations, **style)
    ax.set_title(f"Fit by {CHARTED[name].lower()}")
    return ax


def plot_held_out(run: Source, ax: Any = None) -> Any:
    """Reduced χ² of each held-out scan's prediction, with the error of a right model's."""
    results = open_results(run)
    bands = predict_held_out(results).bands
    day = math.floor(min(each.time.min() for each in bands))
    series = [
        Series(frequency_text(frequency), 24 * (time - day), chi2 / degrees, np.sqrt(2 / degrees))
        for frequency, (time, _, chi2, degrees) in zip(results.run.frequencies, bands, strict=True)
    ]
    _show_chi2(ax := canvas(results, ax), series)
    ax.set(xlabel=f"Hours from 0 UT on {date_of(day):%Y-%m-%d}", title="Scans held out")
    return ax


def _show_chi2(ax: Any, series: list[Series]) -> None:
    charts.show_series(ax, series)
    ax.axhline(1, color="0.6", lw=0.6, zorder=0)
    ax.set_ylabel("Reduced χ²")
