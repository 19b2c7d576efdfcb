"""Figures of template fits, and of features over an ensemble."""

import math
import textwrap
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from chibi_fn.analysis.features import spread, unwrapped
from chibi_fn.backend import HostArray
from chibi_fn.images.grid import Grid
from chibi_fn.images.resample import interpolate
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.reporting.plots.sky import BRIGHTNESS, show_map, sky_unit
from chibi_fn.vida.features import Column
from chibi_fn.vida.target import distribution

_CUT_COLOURS = ("tab:cyan", "tab:green")


def fit_figure(
    image: SkyImage, model: HostArray, centre: tuple[float, float], direction: float, title: str
) -> Figure:
    """Image, template and residual; below, cuts through `centre` along and across `direction`."""
    grid, known = image.grid, np.isfinite(image.pixels)
    light, fitted = (distribution(np.where(known, p, np.nan))[0] for p in (image.pixels, model))
    light, fitted = (
        np.where(known, p.reshape(grid.shape), np.nan) / light.max() for p in (light, fitted)
    )
    figure = Figure(figsize=(12, 7), dpi=110, layout="constrained")
    _entitle(figure, title)
    upper, lower = figure.subfigures(2, 1, height_ratios=(1.3, 1), squeeze=False)[:, 0]
    maps = upper.subplots(1, 3, sharex=True, sharey=True)
    extreme = max(np.nanmax(np.abs(light - fitted)), 1e-12)
    show_map(maps[0], light, grid, "Image", BRIGHTNESS, (0, 1))
    show_map(maps[1], fitted, grid, "Template", BRIGHTNESS, (0, 1))
    show_map(maps[2], light - fitted, grid, "Image − template", "RdBu_r", (-extreme, extreme))
    turns = direction, direction + math.pi / 2
    for axes, turn, colour in zip(lower.subplots(1, 2), turns, _CUT_COLOURS, strict=True):
        offsets, x, y = _cut(grid, centre, turn)
        maps[0].plot(x / sky_unit(grid)[0], y / sky_unit(grid)[0], color=colour, lw=0.8)
        column, row = (x - grid.x[0]) / grid.dx, (y - grid.y[0]) / grid.dy
        for pixels, style in (light, {"color": colour}), (fitted, {"color": "k", "ls": "--"}):
            axes.plot(offsets / sky_unit(grid)[0], interpolate(pixels, column, row), **style)
        towards = f"Offset towards {math.degrees(turn) % 360:.0f}° ({sky_unit(grid)[1]})"
        axes.set(xlabel=towards, ylabel="Brightness / image peak")
        axes.legend(["Image", "Template"], frameon=False)
    return figure


def _entitle(figure: Figure, text: str, **style: Any) -> None:
    """The text may hold any file's name."""
    printable = text.encode(errors="replace").decode()
    figure.suptitle(textwrap.fill(printable, 110), parse_math=False, **style)


def _cut(grid: Grid, centre: tuple[float, float], direction: float) -> tuple[HostArray, ...]:
    """Offsets along a line and their positions, as far as it stays on the grid."""
    reach = math.hypot(grid.nx * grid.dx, grid.ny * grid.dy)
    offsets = np.linspace(-reach, reach, 8 * max(grid.shape))
    x, y = centre[0] + offsets * math.sin(direction), centre[1] + offsets * math.cos(direction)
    inside = (grid.x[0] <= x) & (x <= grid.x[-1]) & (grid.y[0] <= y) & (y <= grid.y[-1])
    return offsets[inside], x[inside], y[inside]


def distributions_figure(columns: Mapping[Column, HostArray], warning: str = "") -> Figure:
    """A histogram of each column, with its median and its 16th to 84th percentiles."""
    columns, across = {column: values for column, values in columns.items() if values.size}, 4
    down = math.ceil(len(columns) / across)
    figure = Figure(figsize=(3.1 * across, 2.3 * max(down, 0.5)), dpi=110, layout="constrained")
    if warning:
        _entitle(figure, warning, color="tab:red")
    for index, (column, values) in enumerate(columns.items(), start=1):
        axes = figure.add_subplot(down, across, index)
        axes.set_xlabel(column.name, parse_math=False)
        if index % across == 1:
            axes.set_ylabel("Images")
        histogram(axes, unwrapped(values, column.period))
    return figure


def histogram(axes: Any, values: HostArray) -> None:
    found = spread(values)
    margin = max(0.02 * np.ptp(values), 1e-3 * abs(found.median), 1e-9)
    bins = min(max(round(math.sqrt(values.size)), 5), 50)
    axes.hist(values, bins, range=(values.min() - margin, values.max() + margin))
    axes.axvspan(found.low, found.high, color="0.88", zorder=0)
    axes.axvline(found.median, color="k", lw=1)
    above, below = found.high - found.median, found.median - found.low
    axes.set_title(f"{found.median:.4g}  +{above:.2g} −{below:.2g}", fontsize=10)
    axes.locator_params(nbins=4)
