"""Emission that a run's field leaves out, as the dirty maps of its residuals show it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from chibi_fn.analysis.draws import Draws
from chibi_fn.analysis.fit.replicas import last_draw
from chibi_fn.analysis.verdict.monitoring import offset_text
from chibi_fn.backend import HostArray
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.images.grid import Grid
from chibi_fn.images.text import angle_text, frequency_text
from chibi_fn.model.transform.dirty import dirty_map, taper

FALSE_ALARM = 1e-3
_CLEAR = 1.2
"""The factor by which a peak must outdo chance and the deepest hollow. Errors make both alike."""
_POINTS = 384
"""Across each map, at two to the width of its taper."""
_MOST_ROWS = 50_000
"""In one band's map."""
_WILD = 4.0
"""Times the usual size of a residual. None counts for more."""
_FEWEST_ROWS = 4
"""Of a baseline, to tell its own error from a fringe."""
_MARGIN = 3
"""Widths of the taper, around what was found."""


class Peak(NamedTuple):
    x: float
    y: float
    width: float
    """Of the taper's beam."""
    flux: float
    significance: float
    band: int


def beyond_field(run: Draws) -> Iterator[str]:
    """Not for a run of closures, which has no gains to calibrate its residuals."""
    if run.model.closures or not run.model.has_image:
        return
    rows, grid, draw = run.rows, run.grid, last_draw(run)
    seen, sky = (run.model.predict(draw, rows, gains=each)[0] for each in (True, False))
    peak = strongest_beyond(grid, rows, seen, seen / sky)
    if peak is None:
        return
    middle, halves = np.array([[grid.x0, grid.y0], [grid.nx * grid.dx / 2, grid.ny * grid.dy / 2]])
    low = np.minimum(middle - halves, np.subtract(peak[:2], _MARGIN * peak.width))
    high = np.maximum(middle + halves, np.add(peak[:2], _MARGIN * peak.width))
    fov, centre = (",".join(map(angle_text, each)) for each in (high - low, (high + low) / 2))
    yield (
        f"emission lies outside the field, {offset_text(peak.x, peak.y)} of the phase centre: the "
        f"residuals at {frequency_text(run.frequencies[peak.band])} show at least "
        f"{1000 * peak.flux:.3g} mJy there, at {peak.significance:.0f}σ. Image again with "
        f"--fov {fov} --centre {centre}"
    )


def strongest_beyond(
    grid: Grid, rows: Visibilities, seen: HostArray, gains: HostArray
) -> Peak | None:
    """The most significant peak outside `grid`, if it is one.

    `seen` is the model of each row, and `gains` the factor of that which is not the sky.
    """
    found: list[tuple[Peak, float]] = []
    for band in range(rows.band_count):
        own = rows.band == band
        signal = _residuals(rows.take(own), seen[own])
        excess = max(math.sqrt(np.mean(np.abs(signal) ** 2) / 2), 1)
        response = gains[own] / rows.sigma[own] / excess
        found += _peaks(grid, rows.take(own), signal / excess, response, band)
    places = _POINTS**2 * max(len(found), 1)
    best = max((each for each, _ in found), key=lambda each: each.significance, default=None)
    bar = max([-ndtri(FALSE_ALARM / places), *(hollow for _, hollow in found)])
    return best if best and best.significance > _CLEAR * bar else None


def _residuals(rows: Visibilities, seen: HostArray) -> HostArray:
    """In units of σ, without any factor by which a baseline is off all along the track."""
    residual, model = (rows.visibility - seen) / rows.sigma, seen / rows.sigma
    size = np.abs(residual).clip(min=1e-30)
    residual *= np.minimum(_WILD * max(np.median(size), 1) / size, 1)
    baseline = np.unique(rows.ends, axis=1, return_inverse=True)[1]
    pull, power = residual * model.conj(), np.bincount(baseline, np.abs(model) ** 2)
    factor = np.bincount(baseline, pull.real) + 1j * np.bincount(baseline, pull.imag)
    factor *= (np.bincount(baseline) >= _FEWEST_ROWS) / (power + 1)
    return np.asarray(residual - factor[baseline] * model)


def _peaks(
    grid: Grid, rows: Visibilities, signal: HostArray, response: HostArray, band: int
) -> Iterator[tuple[Peak, float]]:
    """For each taper that some baselines pass: the highest peak, and the deepest hollow."""
    length, width = rows.baseline_length, rows.beam / 2
    shortest = max(float(np.quantile(length, 0.01)), 1 / (_POINTS * rows.beam))
    while (width := 2 * width) < max(1 / shortest, 2 * rows.beam):
        tapered = taper(length, width / 2) * response
        kept = np.flatnonzero(taper(length, width / 2) > 0.01)
        kept = kept[:: math.ceil(len(kept) / _MOST_ROWS)]
        steps = width / 2 * (np.arange(_POINTS) - _POINTS // 2)
        x, y, norm = grid.x0 + steps, grid.y0 + steps, np.linalg.norm(tapered[kept])
        scores = dirty_map(rows.u[kept], rows.v[kept], (signal * tapered.conj())[kept] / norm, x, y)
        is_inside = np.outer(abs(steps) < grid.ny * grid.dy / 2, abs(steps) < grid.nx * grid.dx / 2)
        scores[is_inside] = 0
        row, column = np.unravel_index(scores.argmax(), scores.shape)
        height = float(scores[row, column])
        peak = Peak(float(x[column]), float(y[row]), width, height / float(norm), height, band)
        yield peak, -float(scores.min())
