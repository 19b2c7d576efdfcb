"""Maps of the sky: east on the left, with a scale bar and the beam."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib import patheffects
from matplotlib.colors import LogNorm, Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Ellipse

from chibi_fn.analysis.maps.restoring import Beam
from chibi_fn.backend import HostArray
from chibi_fn.images.grid import MAS, UAS, Grid

BRIGHTNESS, DEVIATION, SPECTRAL = "inferno", "cividis", "viridis"
"""Perceptually uniform colour maps."""
_OUTLINE = [patheffects.withStroke(linewidth=2.6, foreground="black")]
_MARGIN = 0.05
_BLANK = "0.88"


def sky_unit(grid: Grid) -> tuple[float, str]:
    """The size in radians and the name of the unit in which `grid` is drawn."""
    width = grid.nx * grid.dx
    if width >= 2000 * MAS:
        return 1000 * MAS, "arcsec"
    return (UAS, "µas") if width < 2 * MAS else (MAS, "mas")


def show_map(
    axes: Any,
    pixels: HostArray,
    grid: Grid,
    title: str = "",
    colours: str = BRIGHTNESS,
    span: tuple[float, float] | None = None,
    *,
    label: str = "",
    log: bool = False,
    beam: Beam | None = None,
) -> None:
    """`pixels[y, x]` over the range `span`, with a colour bar named `label`. NaN is grey."""
    unit, name = sky_unit(grid)
    west, east = (grid.x[[0, -1]] + [-grid.dx / 2, grid.dx / 2]) / unit
    south, north = (grid.y[[0, -1]] + [-grid.dy / 2, grid.dy / 2]) / unit
    norm = (LogNorm if log else Normalize)(*span or ())
    extent = west, east, south, north
    shown = axes.imshow(pixels, colours, norm, origin="lower", extent=extent, interpolation="none")
    axes.set(xlim=(east, west), ylim=(south, north), facecolor=_BLANK)
    axes.set(title=title, xlabel=f"East ({name})", ylabel=f"North ({name})")
    axes.figure.colorbar(shown, cax=axes.inset_axes((1.03, 0, 0.045, 1)), label=label)
    _scale_bar(axes, name)
    if beam:
        _beam(axes, beam, unit)


def _follow_limits(axes: Any, place: Callable[[Any], None]) -> None:
    """Marks are in data coordinates, so they are always true. This keeps them in view."""
    place(axes)
    for change in "xlim_changed", "ylim_changed":
        axes.callbacks.connect(change, place)


def _scale_bar(axes: Any, unit: str) -> None:
    """At the lower right: a round length, of at most a third of the view."""
    line: Any = {"linewidth": 1.2, "solid_capstyle": "butt", "path_effects": _OUTLINE}
    # Unlike `plot`, `add_artist` leaves the data's limits alone.
    bar = axes.add_artist(Line2D([], [], color="white", gid="scale", **line))
    box = {"facecolor": "black", "edgecolor": "none", "alpha": 0.6, "pad": 1}
    text = {"color": "white", "ha": "center", "va": "bottom", "size": "small", "bbox": box}
    label = axes.annotate("", (0, 0), (0, 4), textcoords="offset points", **text)

    def place(axes: Any) -> None:
        (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
        longest = abs(right - left) / 3
        decade = 10.0 ** math.floor(math.log10(longest))
        length = decade * max((step for step in (2, 5) if step * decade <= longest), default=1)
        end, height = right - _MARGIN * (right - left), bottom + _MARGIN * (top - bottom)
        start = end - math.copysign(length, right - left)
        bar.set_data([start, end], [height, height])
        label.xy = (start + end) / 2, height
        label.set_text(f"{length:g} {unit}")

    _follow_limits(axes, place)


def _beam(axes: Any, beam: Beam, unit: float) -> None:
    """At the lower left, or in the middle of a view that leaves it no room."""
    style: Any = {"fill": False, "color": "white", "path_effects": _OUTLINE, "gid": "beam"}
    # In data coordinates x is east, so north turns towards east clockwise.
    shape, turn = (beam.minor / unit, beam.major / unit), -math.degrees(beam.angle)
    ellipse = axes.add_artist(Ellipse((0, 0), *shape, angle=turn, **style))

    def place(axes: Any) -> None:
        near, far = np.transpose([axes.get_xlim(), axes.get_ylim()])
        inset = 0.6 * _MARGIN + np.array(beam.extent) / unit / 2 / np.abs(far - near)
        ellipse.set_center(tuple(near + np.minimum(inset, 0.5) * (far - near)))

    _follow_limits(axes, place)


def show_contours(
    axes: Any, pixels: HostArray, grid: Grid, levels: Sequence[float], colour: str, labelled: bool
) -> None:
    """Over a map of `show_map` on the same `grid`, at those `levels` that `pixels` cross."""
    unit, _ = sky_unit(grid)
    if crossed := [each for each in sorted(levels) if pixels.min() < each < pixels.max()]:
        style = {"colors": colour, "linewidths": 0.7}
        lines = axes.contour(grid.x / unit, grid.y / unit, pixels, crossed, **style)
        if labelled:
            axes.clabel(lines, fmt="%g", fontsize="x-small")


def show_line(axes: Any, points: HostArray, grid: Grid, **style: Any) -> None:
    """Over a map of `show_map` on `grid`, through `points[points, 2]`: x then y, in radians."""
    axes.plot(*points.T / sky_unit(grid)[0], **style)


def show_notice(axes: Any, text: str) -> None:
    box = {"facecolor": "white", "edgecolor": "none"}
    axes.text(0.5, 0.5, text, ha="center", va="center", bbox=box, transform=axes.transAxes)
