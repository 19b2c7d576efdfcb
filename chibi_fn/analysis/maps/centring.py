"""Moving draws by fractions of a pixel without blurring them."""

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.images.grid import Grid


def sharp_shift(maps: HostArray, grid: Grid, offsets: HostArray, *, positive: bool) -> HostArray:
    """Move `maps[draws, ..., y, x]` by `offsets[draws, 2]`, x then y. Edge pixels continue.

    Each pixel is taken to slope as its neighbours do, and hands on what crosses its border. That
    keeps flux as linear interpolation does, but not its blur, which would spoil the mean image's
    fit to long baselines. The slopes of a `positive` map are limited so that it stays so.
    """
    east, north = offsets.T.reshape(2, -1, *[1] * (maps.ndim - 1))
    moved = _along_rows(maps, east / grid.dx, positive)
    return _along_rows(moved.mT, north / grid.dy, positive).mT


def _along_rows(maps: HostArray, pixels: HostArray, positive: bool) -> HostArray:
    whole, part = np.divmod(pixels, 1)
    part, size = part.astype(maps.dtype), maps.shape[-1]
    padded = np.pad(maps, [(0, 0)] * (maps.ndim - 1) + [(2, 2)], mode="edge")
    middle, slope = padded[..., 1:-1], (padded[..., 2:] - padded[..., :-2]) / 2
    if positive:
        slope = np.clip(slope, -2 * middle, 2 * middle)
    leaving = part * (middle + (1 - part) / 2 * slope)
    staying = (1 - part) * (middle - part / 2 * slope)
    source = np.clip(np.arange(size) - whole.astype(int), 0, size)
    return np.take_along_axis(staying[..., 1:] + leaving[..., :-1], source, axis=-1)
