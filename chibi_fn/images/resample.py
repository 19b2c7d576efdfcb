"""Blur, regrid and interpolate images `[..., y, x]`. None makes a non-negative image negative."""

import numpy as np

from chibi_fn.backend import Array, HostArray, backend_of, matmul, namespace
from chibi_fn.backend.primitives import clamp
from chibi_fn.images.grid import FWHM_PER_SIGMA, Grid


def blur(images: Array, grid: Grid, fwhm: float) -> Array:
    """Convolve with a circular Gaussian. Flux is conserved, but for what spills over the edge."""
    if fwhm == 0:
        return images
    sigma = fwhm / FWHM_PER_SIGMA
    return separable(
        images, _gaussian(grid.ny, sigma / grid.dy), _gaussian(grid.nx, sigma / grid.dx)
    )


def regrid(images: Array, grid: Grid, onto: Grid, *, intensive: bool = False) -> Array:
    """Resample from `grid` onto another: by area to coarser pixels, linearly to finer ones.

    Flux per pixel keeps its sum where the fields overlap and is zero elsewhere. An `intensive`
    map, such as a spectral index, keeps its values and is continued from its edge.
    """
    rows = _shares(grid.y, grid.dy, onto.y, onto.dy)
    columns = _shares(grid.x, grid.dx, onto.x, onto.dx)
    if intensive:
        rows, columns = _as_means(rows, grid.y, onto.y), _as_means(columns, grid.x, onto.x)
    return separable(images, rows, columns)


def interpolate(images: Array, column: Array, row: Array) -> Array:
    """Images `[..., y, x]` at fractional pixel indices `[..., points]`: bilinear, zero outside."""
    xp = namespace(images)
    ny, nx = images.shape[-2:]
    flat = xp.reshape(images, (*images.shape[:-2], ny * nx))
    columns = _neighbours(column, nx)
    return sum(
        xp.take_along_axis(flat, j * nx + i, axis=-1) * (row_weight * column_weight)
        for j, row_weight in _neighbours(row, ny)
        for i, column_weight in columns
    )


def separable(images: Array, rows: HostArray, columns: HostArray) -> Array:
    """Apply one matrix along y and another along x."""
    backend = backend_of(images)
    return matmul(backend.asarray(rows), matmul(images, backend.asarray(columns.T)))


def _gaussian(size: int, sigma: float) -> HostArray:
    """The convolution matrix, for `sigma` in pixels, normalised over the endless line."""
    index = np.arange(size)
    kernel = np.exp(-0.5 * np.minimum(np.abs(index[:, None] - index) / sigma, 12) ** 2)
    kernel[np.abs(index[:, None] - index) > 12 * sigma] = 0
    # From two pixels up, the sum over the samples equals the integral to rounding.
    samples = np.exp(-0.5 * (np.arange(-24, 25) / sigma) ** 2)
    return np.asarray(kernel / (samples.sum() if sigma < 2 else np.sqrt(2 * np.pi) * sigma))


def _neighbours(position: Array, size: int) -> list[tuple[Array, Array]]:
    """The index and weight of the pixel on either side of each position."""
    xp = namespace(position)
    below = xp.floor(position)
    neighbours = []
    for index, weight in (below, 1 - (position - below)), (below + 1, position - below):
        inside = clamp(index, 0.0, size - 1.0)
        kept = xp.where(index == inside, weight, 0.0)
        neighbours.append((xp.astype(inside, xp.int64), kept))
    return neighbours


def _shares(old: HostArray, old_step: float, new: HostArray, new_step: float) -> HostArray:
    """`[new, old]`: the share of each old pixel's flux that falls in each new pixel."""
    edges = (np.append(new, new[-1] + new_step) - new_step / 2 - old[0]) / old_step
    edges = np.clip(edges, -0.5, len(old) - 0.5)
    # An old pixel is a box, with sides that slope more the finer the new pixels are.
    slope = max(1 - new_step / old_step, 1e-12)
    offsets = np.clip(edges[:, None] - np.arange(-1, len(old) + 1), -1, 1)
    shares = np.diff(_soft_ramp(offsets + 0.5, slope) - _soft_ramp(offsets - 0.5, slope), axis=0)
    # A copy of each edge pixel beyond the field returns what that pixel spills.
    shares[:, 1] += shares[:, 0]
    shares[:, -2] += shares[:, -1]
    return np.maximum(shares[:, 1:-1], 0)


def _soft_ramp(position: HostArray, width: float) -> HostArray:
    """max(position, 0), averaged over `width`."""
    corner = np.clip(position + width / 2, 0, width) ** 2 / (2 * width)
    return np.where(position > width / 2, position, corner)


def _as_means(shares: HostArray, old: HostArray, new: HostArray) -> HostArray:
    nearest = np.eye(len(old))[np.abs(new[:, None] - old).argmin(axis=1)]
    weights = np.where(shares.sum(axis=1, keepdims=True) > 1e-9, shares, nearest)
    return np.asarray(weights / weights.sum(axis=1, keepdims=True))
