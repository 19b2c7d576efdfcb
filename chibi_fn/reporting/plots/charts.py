"""Charts of data, gains and chains. Each draws on a Matplotlib axis."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.images.text import frequency_text

UNCONVERGED = "NOT CONVERGED"
_MOST_POINTS = 20_000
_DOTS = {"linestyle": "none", "marker": ".", "markersize": 3, "rasterized": True}
_WAVELENGTHS = ((1e9, "Gλ"), (1e6, "Mλ"), (1e3, "kλ"), (0.0, "λ"))


def mark_doubt(axes: Any, text: str = UNCONVERGED) -> None:
    """Inside the frame, so that it survives a new title or a crop."""
    box = {"facecolor": "#b3261e", "edgecolor": "none", "pad": 2}
    style = {"color": "white", "size": "x-small", "weight": "bold", "bbox": box, "zorder": 10}
    axes.text(0.98, 0.98, text, ha="right", va="top", transform=axes.transAxes, **style)


def _length_unit(longest: float) -> tuple[float, str]:
    size, name = next(pair for pair in _WAVELENGTHS if longest >= pair[0])
    return size or 1.0, name


def _thinned(count: int) -> HostArray:
    """Rows to draw. A stride could keep falling on the same baselines."""
    return np.random.default_rng(0).choice(count, min(count, _MOST_POINTS), replace=False)


def _legend(axes: Any) -> None:
    """Under the chart, where it hides no data."""
    place = {"loc": "upper center", "bbox_to_anchor": (0.5, -0.18), "ncols": 5, "handlelength": 1}
    axes.legend(frameon=False, fontsize="small", handletextpad=0.3, columnspacing=1, **place)


def show_coverage(axes: Any, bands: list[Observation]) -> None:
    unit, name = _length_unit(longest := max(band.baseline_length.max() for band in bands))
    for band in bands:
        rows = _thinned(len(band))
        u, v = (np.append(each[rows], -each[rows]) / unit for each in (band.u, band.v))
        axes.plot(u, v, label=frequency_text(band.band_frequency), **_DOTS)
    edge = 1.1 * longest / unit
    axes.set(xlabel=f"u ({name})", ylabel=f"v ({name})", aspect="equal")
    axes.set(xlim=(edge, -edge), ylim=(-edge, edge))
    _legend(axes)


def _against_length(axes: Any, band: Observation) -> tuple[HostArray, HostArray]:
    """The rows to draw, and their places along the x axis."""
    (unit, name), rows = _length_unit(band.baseline_length.max()), _thinned(len(band))
    axes.set_xlabel(f"Baseline length ({name})")
    return rows, band.baseline_length[rows] / unit


def show_amplitudes(axes: Any, data: Observation, model: HostArray) -> None:
    rows, length = _against_length(axes, data)
    amplitude = np.abs(data.visibility[rows])
    axes.errorbar(length, amplitude, data.sigma[rows], elinewidth=0.4, label="Data", **_DOTS)
    axes.plot(length, np.abs(model[rows]), label="Model", zorder=3, **_DOTS | {"markersize": 1.5})
    axes.set(ylabel="Amplitude (Jy)", ylim=(0, 1.15 * amplitude.max()))
    _legend(axes)


def show_residuals(axes: Any, data: Observation, residuals: HostArray) -> None:
    rows, length = _against_length(axes, data)
    axes.plot(length, residuals[rows].real, label="Real", **_DOTS)
    axes.plot(length, residuals[rows].imag, label="Imaginary", **_DOTS)
    axes.axhspan(-1, 1, color="0.88", zorder=0)
    axes.set(ylabel="(Data − model) / σ", ymargin=0.12)
    _legend(axes)


def show_residual_histogram(axes: Any, residuals: HostArray) -> None:
    parts = np.append(residuals.real, residuals.imag)
    edge = max(4.0, np.abs(parts).max())
    axes.hist(parts, 48, range=(-edge, edge), density=True, label="Real and imaginary")
    x = np.linspace(-edge, edge, 400)
    axes.plot(x, np.exp(-(x**2) / 2) / math.sqrt(math.tau), "k", lw=1, label="Standard normal")
    axes.set(xlabel="(Data − model) / σ", ylabel="Density", ymargin=0.12)
    _legend(axes)


class Series(NamedTuple):
    label: str
    x: HostArray
    y: HostArray
    deviation: HostArray


def show_series(axes: Any, series: Sequence[Series], line: bool = False) -> None:
    """With error bars, or as a `line` in a band."""
    for label, x, y, deviation in series:
        if line:
            colour = axes.plot(x, y, ".-", markersize=3, label=label)[0].get_color()
            axes.fill_between(x, y - deviation, y + deviation, color=colour, alpha=0.25, lw=0)
        else:
            axes.errorbar(x, y, deviation, elinewidth=0.6, label=label, **_DOTS)
    axes.set_ymargin(0.12)
    _legend(axes)


def show_trace(axes: Any, draws: HostArray, diverging: HostArray, name: str) -> None:
    """Both are `[chains, draws]`."""
    few = len(draws) <= 8
    for chain, values in enumerate(draws):
        axes.plot(values, lw=0.6, alpha=0.8, label=f"Chain {chain}" if few else "_")
    rows, draw = np.nonzero(diverging)
    axes.plot(draw, draws[rows, draw], "kx", markersize=4, label="Divergent" if len(draw) else "_")
    axes.set(xlabel="Draw", ylabel=name, ymargin=0.12)
    if few or len(draw):
        _legend(axes)
