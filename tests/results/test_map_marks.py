"""The scale bar and the beam, measured as they are drawn."""

import math

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

from chibi_fn.analysis.maps.restoring import Beam
from chibi_fn.images.grid import MAS, Grid
from chibi_fn.reporting.plots.sky import show_map

GRID = Grid(40, 30, 0.5 * MAS, 0.5 * MAS, -4 * MAS, 2 * MAS)
CHANGES = {
    "none": lambda axes, _: None,
    "closer": lambda axes, _: axes.set(xlim=(3, -4.6), ylim=(-1, 5)),
    "wider": lambda axes, _: axes.axis((90, -90, -70, 70)),
    "inverted": lambda axes, _: (axes.invert_xaxis(), axes.invert_yaxis()),
    "shared": lambda _, other: other.set(xlim=(-6, -10), ylim=(4, 8)),
    "resized": lambda axes, _: (axes.figure.set(size_inches=(3, 5), dpi=40), axes.set_xlim(0, -5)),
    "stretched": lambda axes, _: axes.set(aspect="auto", xlim=(2, -2)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_the_bar_and_the_beam_stay_true_and_in_view(change):
    figure = Figure((6, 3), 50)
    axes, other = figure.subplots(1, 2, sharex=True, sharey=True)
    beam = Beam(1.5 * MAS, 0.5 * MAS, math.radians(30))
    show_map(axes, np.ones(GRID.shape), GRID, beam=beam)
    CHANGES[change](axes, other)
    FigureCanvasAgg(figure).draw()
    (bar,), (ellipse,), (label,) = axes.lines, axes.patches, axes.texts
    ends = bar.get_transform().transform(bar.get_xydata())
    outline = ellipse.get_transform().transform([(0, 1), (0, -1), (1, 0), (-1, 0)])
    assert all(axes.bbox.contains(*each) for each in (*ends, *outline))
    to_sky = axes.transData.inverted().transform
    length, unit = label.get_text().split()
    assert (np.ptp(to_sky(ends)[:, 0]), unit) == (pytest.approx(float(length)), "mas")
    assert 0.13 < np.ptp(ends[:, 0]) / axes.bbox.width < 0.34
    assert label.get_window_extent().intervalx.mean() == pytest.approx(ends[:, 0].mean(), abs=1)
    north, south, first, second = to_sky(outline)
    assert north - south == pytest.approx([0.75, 0.75 * math.sqrt(3)])
    assert math.dist(first, second) == pytest.approx(0.5)
