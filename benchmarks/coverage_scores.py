"""Where the truth lies among a run's draws, seen through the beam."""

from dataclasses import replace

import numpy as np

from chibi_fn.analysis.comparison import alignment_offset, seen_through_beam
from chibi_fn.analysis.maps.restoring import fitted_beam
from chibi_fn.images.grid import Grid
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.vida.rex import extract_rings

DRAWS, RING_DRAWS = 400, 100
BRIGHT = 0.15
"""The share of the peak that parts bright emission from faint."""
LEAST_REGION = 0.02
"""Of the flux."""


def ranks(draws, truth):
    """The share of the draws that lie below each true value."""
    return np.round(np.mean(draws < truth, axis=0), 4).ravel().tolist()


def scored(results, truths, sky):
    """The ranks of each kind of quantity, and the rms error of the mean image over the peak."""
    run, picked = results.run, results.spread_out(DRAWS)
    beam, whole = fitted_beam(run.observed[0][0]).circular.major, truths[0].grid
    # Half a beam apart, over all of the true sky: what lies beyond the run's field counts too.
    points = Grid.square(round(2 * whole.nx * whole.dx / beam), whole.nx * whole.dx)
    centred = [results.draws(chain, draw, draw + 1) for chain, draw in picked]
    images = [np.concatenate([each.intensity(f) for each in centred]) for f in run.frequencies]
    grid = _registered(images[0].mean(axis=0), run.grid, truths[0], beam)
    drawn = np.stack([seen_through_beam(each, grid, points, beam) for each in images], axis=1)
    true = np.stack([seen_through_beam(each.pixels, whole, points, beam) for each in truths])
    share = true / true.max(axis=(1, 2), keepdims=True)
    is_bright, is_faint = share > BRIGHT, (share > sky.faintest) & (share <= BRIGHT)
    # A flux scale is one error that all pixels share. Without it, the shape is tested alone.
    scales = np.sum(drawn * true, axis=(2, 3)) / np.sum(true**2, axis=(1, 2))
    shapes = drawn / scales[..., None, None]
    regions = _regions(true[0], points, beam)
    found = {
        "bright": ranks(drawn[:, is_bright], true[is_bright]),
        "faint": ranks(drawn[:, is_faint], true[is_faint]),
        "bright shape": ranks(shapes[:, is_bright], true[is_bright]),
        "regions": ranks(
            *(np.tensordot(each, regions, ((-2, -1), (1, 2))) for each in (drawn, true))
        ),
    }
    if run.frequencies[-1] > 1.1 * run.frequencies[0]:
        where = (share > 3 * sky.faintest).all(axis=0)
        found["α"] = ranks(drawn[:, -1, where] / drawn[:, 0, where], (true[-1] / true[0])[where])
    if sky.is_ring:
        found["diameter"] = _diameter_ranks(
            images[0][:: DRAWS // RING_DRAWS], grid, truths[0], beam
        )
    errors = (shapes.mean(axis=0) - true) / true.max(axis=(1, 2), keepdims=True)
    return found, float(np.sqrt(np.mean(errors[is_bright | is_faint] ** 2)))


def _registered(mean, grid, truth, beam):
    """The run's grid, moved onto the truth, since gains hide the position."""
    side = truth.grid.nx * truth.grid.dx
    fine = Grid.square(round(12 * side / beam), side)
    ours, theirs = (
        SkyImage(seen_through_beam(*each, fine, beam), fine)
        for each in ((mean, grid), (truth.pixels, truth.grid))
    )
    east, north = alignment_offset(ours, theirs)
    return replace(grid, x0=grid.x0 + east, y0=grid.y0 + north)


def _regions(true, points, beam):
    """`[regions, y, x]`: a beam about the peak, and the rest in eighths about the centroid."""
    z = points.x + 1j * points.y[:, None]
    is_peak = np.abs(z - z.flat[true.argmax()]) < beam
    eighth = np.floor(np.angle(z - np.average(z, weights=true)) * 4 / np.pi) % 8
    regions = np.array([is_peak, *((eighth == n) & ~is_peak for n in range(8))]) * (
        true > 1e-3 * true.max()
    )
    return regions[np.tensordot(regions, true, 2) > LEAST_REGION * true.sum()]


def _diameter_ranks(images, grid, truth, beam):
    """By REx, through half of the beam: the whole beam would fill the ring."""
    fine = Grid.square(64, 6 * beam)
    drawn, true = (
        extract_rings(seen_through_beam(*each, fine, beam / 2), fine).diameter
        for each in ((images, grid), (truth.pixels[None], truth.grid))
    )
    return ranks(drawn[np.isfinite(drawn)], true)
