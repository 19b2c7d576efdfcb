"""Charts of a run. Each draws on the Matplotlib axis `ax`, or a new one, and returns it.

Bands count from 1, in order of frequency, as in the names of exported files.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from chibi_fn.analysis.features import unwrapped
from chibi_fn.analysis.fit.gains import DrawFit, draw_fit
from chibi_fn.analysis.maps.ring import required_ring
from chibi_fn.analysis.residuals import reduced_chi2
from chibi_fn.backend import HostArray
from chibi_fn.data.dates import date_of
from chibi_fn.data.selection import require_stations
from chibi_fn.errors import ChibiError
from chibi_fn.images.text import frequency_text
from chibi_fn.io.units import Quantity
from chibi_fn.planning.options import whole_number
from chibi_fn.reporting.figures import UNCONSTRAINED, canvas, of_a_source
from chibi_fn.reporting.measurements import measure_ridge
from chibi_fn.reporting.plots import charts, sky
from chibi_fn.reporting.plots.charts import Series
from chibi_fn.reporting.plots.features import histogram
from chibi_fn.reporting.results import FITTED, Results, Source, open_results
from chibi_fn.reporting.studies import posterior_gains


def plot_coverage(run: Source, ax: Any = None) -> Any:
    """The uv points of every band, with east on the left."""
    results = open_results(run)
    charts.show_coverage(ax := canvas(results, ax), results.run.observed[0])
    ax.set_title("uv coverage")
    return ax


def _fit(run: Source, ax: Any, band: int) -> tuple[Any, DrawFit]:
    results = open_results(run)
    fit = draw_fit(results.run, whole_number(band, "band", 1, len(results.run.frequencies)) - 1)
    ax, chi2 = canvas(results, ax), reduced_chi2(fit.residuals[np.isfinite(fit.residuals)])
    ax.set_title(f"{frequency_text(fit.data.band_frequency)}, reduced χ² {chi2:.2f}")
    return ax, fit


def plot_amplitudes(run: Source, ax: Any = None, *, band: int = 1) -> Any:
    """One draw's amplitudes, and the data with that draw's gains divided out."""
    ax, fit = _fit(run, ax, band)
    charts.show_amplitudes(ax, fit.data, fit.model)
    return ax


def plot_residuals(run: Source, ax: Any = None, *, band: int = 1, histogram: bool = False) -> Any:
    """One draw's normalised residuals, against baseline length or as a `histogram`."""
    ax, fit = _fit(run, ax, band)
    if histogram:
        charts.show_residual_histogram(ax, fit.residuals[np.isfinite(fit.residuals)])
    else:
        charts.show_residuals(ax, fit.data, fit.residuals)
    return ax


def plot_gains(run: Source, ax: Any = None, *, station: str, phase: bool = False) -> Any:
    """A station's gain amplitudes, or its `phase` from each segment's reference station."""
    results = open_results(run)
    gains = posterior_gains(results)
    require_stations(results.run.observed[0], [station])
    sites, day = gains.sites, math.floor(gains.sites.time.min())
    own = np.char.upper(sites.station) == station.strip().upper()
    values = np.degrees([gains.phase, gains.phase_std]) if phase else gains[1:3]
    columns = np.array([24 * (sites.time - day), *values])
    series = [
        Series(frequency_text(frequency), *columns[:, own & (sites.band == band)])
        for band, frequency in enumerate(results.run.frequencies)
    ]
    charts.show_series(ax := canvas(results, ax), series)
    ax.axhline(0 if phase else 1, color="0.6", lw=0.6, zorder=0)
    margin = max(0.04 * np.ptp(columns[0]), 0.1)
    ax.set_xlim(columns[0].min() - margin, columns[0].max() + margin)
    ax.set_xlabel(f"Hours from 0 UT on {date_of(day):%Y-%m-%d}")
    ax.set(**{"ylabel": "Gain phase (°)", "ylim": (-190, 230)} if phase else {"ylabel": "Gain"})
    ax.set_title(sites.station[own][0], parse_math=False)
    return ax


def traces(results: Results) -> dict[str, HostArray]:
    """`[chains, draws]` of the log density, each band's χ² and each hyperparameter, by name."""
    found, scalars = {}, [f"posterior/{name}" for name in results.summary.parameters]
    for path in "sample_stats/lp", "sample_stats/reduced_chi2", *scalars:
        name, draws = path.partition("/")[2], results.run.read_all(path)
        if draws.ndim == 2:
            found[name] = draws
        else:
            found |= {f"{name}[{n}]": draws[..., n] for n in range(draws.shape[2])}
    return found


def plot_trace(run: Source, ax: Any = None, *, name: str = "lp") -> Any:
    """Each chain's draws of a number such as `flux` or `sigma[0]`, with any divergences."""
    results = open_results(run)
    if name not in (known := traces(results)):
        raise ChibiError(f"there is no trace of {name!r}: choose from {', '.join(known)}")
    diverging = results.run.read_all("sample_stats/diverging")
    charts.show_trace(ax := canvas(results, ax), known[name], diverging, name)
    if name.startswith("rho"):
        ax.set_yscale("log")
    return ax


@of_a_source
def plot_ring_feature(run: Source, ax: Any = None, *, name: str = "diameter_uas") -> Any:
    """A histogram of one of the columns of `chibi fit`, over some draws."""
    results = open_results(run)
    ring = {
        column.name: (values, column.period) for column, values in required_ring(results).items()
    }
    if name not in ring:
        raise ChibiError(f"a ring has no {name!r}: choose from {', '.join(ring)}")
    histogram(ax := canvas(results, ax), unwrapped(*ring[name]))
    ax.set(xlabel=name, ylabel="Draws", ymargin=0.12)
    return ax


@of_a_source
def plot_ridge_profile(
    run: Source,
    ax: Any = None,
    *,
    alpha: bool = False,
    beam: Quantity = FITTED,
    through: Sequence[Quantity] = (),
) -> Any:
    """Brightness, or `alpha`, along the line of `measure_ridge`, within one deviation.

    The line breaks where the data do not measure it.
    """
    results = open_results(run)
    table = measure_ridge(results, beam=beam, through=through)
    if alpha and "alpha" not in table:
        raise ChibiError("the run has no spectral index")
    bands = enumerate(results.run.frequencies)
    names = {f"brightness_band{n + 1}": frequency_text(f) for n, f in bands}
    series = [
        Series(label, *(table[key].values for key in ("distance_mas", name, f"{name}_std")))
        for name, label in ({"alpha": "Between the outer bands"} if alpha else names).items()
    ]
    charts.show_series(ax := canvas(results, ax), series, line=True)
    ax.update_datalim([(each, 0) for each in table["distance_mas"].values], updatey=False)
    ax.set_xlabel("Distance along the ridge line (mas)")
    ax.set_ylabel("Spectral index α" if alpha else "Jy/beam")
    if np.isnan([each.y for each in series]).all():
        sky.show_notice(ax, UNCONSTRAINED)
    elif not alpha:
        ax.set_yscale("log")
    return ax
