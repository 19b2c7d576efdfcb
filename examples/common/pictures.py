"""Small pictures of the examples' results."""

import numpy as np
from matplotlib.figure import Figure

from chibi_fn.reporting.plots.sky import BRIGHTNESS, SPECTRAL, show_map


def panels(rows, columns, shape=(1, 1)):
    """A figure and its axes `[rows, columns]`, for maps of a `shape` (y, x)."""
    size = 3.5 * columns, rows * (0.8 + 2.3 * min(shape[0] / shape[1], 1.3))
    figure = Figure(figsize=size, dpi=72, layout="constrained")
    return figure, figure.subplots(rows, columns, squeeze=False)


def views_picture(views, alpha_span, faintest, band=1):
    """A column for each of the named `views`: one band's image, above α.

    Both end at the fraction `faintest` of the first column's peak.
    """
    first = next(iter(views.values()))
    figure, axes = panels(2, len(views), first.grid.shape)
    peak, bright = first.mean[band].max(), first.over(faintest)
    for (upper, lower), (name, each) in zip(axes.T, views.items(), strict=True):
        title, span = f"{name}, {each.frequencies[band] / 1e9:.3g} GHz", (faintest * peak, peak)
        image = np.maximum(each.mean[band], span[0])
        show_map(upper, image, each.grid, title, BRIGHTNESS, span, label="Jy/beam", log=True)
        alpha = np.where(bright, each.alpha.mean(axis=0), np.nan)
        show_map(lower, alpha, each.grid, "", SPECTRAL, alpha_span, label="α")
    return figure
