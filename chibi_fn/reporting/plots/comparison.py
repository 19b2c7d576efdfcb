"""A known sky beside its reconstruction."""

import numpy as np
from matplotlib.figure import Figure

from chibi_fn.backend import HostArray
from chibi_fn.images.grid import Grid
from chibi_fn.reporting.plots.sky import show_map

_FAINTEST = 0.01
"""Of the true peak: where the brightness scale ends and the spectral index is blanked."""


def truth_and_result(
    truth: tuple[HostArray, HostArray], result: tuple[HostArray, HostArray], grid: Grid, title: str
) -> Figure:
    """Each is an intensity in Jy/pixel and a spectral index, both `[y, x]`."""
    figure = Figure(figsize=(10, 8.4), dpi=100, layout="constrained")
    figure.suptitle(title, parse_math=False)
    columns, peak = figure.subplots(2, 2).T, truth[0].max()
    span = np.log10([_FAINTEST * peak, peak])
    for (upper, lower), name, (intensity, alpha) in zip(
        columns, ("Truth", "Posterior mean"), (truth, result), strict=True
    ):
        show_map(
            upper, np.log10(intensity), grid, f"{name}: log₁₀ Jy/pixel", "inferno", tuple(span)
        )
        bright = np.where(intensity > _FAINTEST * peak, alpha, np.nan)
        show_map(lower, bright, grid, f"{name}: spectral index", "viridis", (-1.2, 0.6))
    return figure
