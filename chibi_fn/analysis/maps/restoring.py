"""Elliptical Gaussian beams, and images restored with them."""

import math
from dataclasses import dataclass, replace

import numpy as np
from scipy import signal

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import FWHM_PER_SIGMA, Grid

_LONGEST_AXIS_RATIO = 10
_REACH = 6
"""Standard deviations, beyond which a beam is taken as zero."""
_MARGIN = 4
"""Standard deviations around a restored map. A source on the edge loses 0.003% beyond them."""
_LARGEST_MARGIN = 2**22
"""Pixels."""


@dataclass(frozen=True)
class Beam:
    """Full widths at half maximum, and the major axis's angle east of north, in radians."""

    major: float
    minor: float
    angle: float = 0.0

    @property
    def area(self) -> float:
        return math.pi * self.major * self.minor / math.log(16)

    @property
    def extent(self) -> tuple[float, float]:
        """The full widths, east and north, of its contour at half maximum."""
        sine, cosine = math.sin(self.angle), math.cos(self.angle)
        return (
            math.hypot(self.major * sine, self.minor * cosine),
            math.hypot(self.major * cosine, self.minor * sine),
        )

    @property
    def circular(self) -> "Beam":
        """Of the same area."""
        width = math.sqrt(self.major * self.minor)
        return Beam(width, width)


def fitted_beam(band: Observation) -> Beam:
    """The Gaussian as curved as the dirty beam's peak, with every row weighted alike."""
    points = np.stack([band.u, band.v])
    variances, directions = np.linalg.eigh(points @ points.T / len(band))
    variances = np.maximum(variances, variances[1] / _LONGEST_AXIS_RATIO**2)
    major, minor = FWHM_PER_SIGMA / (math.tau * np.sqrt(variances))
    return Beam(float(major), float(minor), math.remainder(math.atan2(*directions[:, 0]), math.pi))


def along_and_across(east: HostArray, north: HostArray, angle: float) -> tuple[HostArray, ...]:
    """Offsets along the position angle `angle`, and at right angles to it."""
    sine, cosine = math.sin(angle), math.cos(angle)
    return east * sine + north * cosine, east * cosine - north * sine


def restored_grid(grid: Grid, beam: Beam) -> Grid:
    """`grid` with a margin of whole pixels all round, to hold what `beam` spreads over its edge."""
    columns, rows = _pixels_within(_MARGIN, grid, beam)
    wider = replace(grid, nx=grid.nx + 2 * columns, ny=grid.ny + 2 * rows)
    if wider.size - grid.size > _LARGEST_MARGIN:
        raise ChibiError(
            f"the beam is too large for these pixels: a restored map would have {wider.nx:,} × "
            f"{wider.ny:,} of them. Give a smaller beam"
        )
    return wider


def middle(maps: HostArray, grid: Grid) -> HostArray:
    """The part of `maps[..., y, x]` that `grid` covers, without any margin around it."""
    row, column = (maps.shape[-2] - grid.ny) // 2, (maps.shape[-1] - grid.nx) // 2
    return maps[..., row : row + grid.ny, column : column + grid.nx]


def with_margin(pixels: HostArray, wider: Grid) -> HostArray:
    """`pixels[y, x]` in the middle of a `wider` grid, among zeros."""
    rows, columns = np.subtract(wider.shape, pixels.shape) // 2
    return np.pad(pixels, [(rows, rows), (columns, columns)])


def restore(images: HostArray, grid: Grid, beam: Beam, onto: Grid | None = None) -> HostArray:
    """Positive `images[..., y, x]`, from Jy/pixel to Jy/beam.

    The flux is kept `onto` the `restored_grid`. On `grid` itself, some spills over the edge.
    """
    restored = _convolved(images, onto or grid, beam)
    # The transform's rounding must not turn an empty pixel negative.
    return np.asarray(np.maximum(restored, 1e-15 * restored.max(axis=(-2, -1), keepdims=True)))


def averaged(maps: HostArray, grid: Grid, beam: Beam) -> HostArray:
    """The mean of `maps[..., y, x]` over the `beam` about each pixel, as far as the field goes."""
    return np.asarray(_convolved(maps, grid, beam) / _convolved(np.ones(grid.shape), grid, beam))


def _convolved(maps: HostArray, onto: Grid, beam: Beam) -> HostArray:
    kernel = _kernel(onto, beam)[(None,) * (maps.ndim - 2)]
    return middle(signal.fftconvolve(maps.astype(float), kernel, axes=(-2, -1)), onto)


def _pixels_within(deviations: float, grid: Grid, beam: Beam) -> tuple[int, int]:
    east, north = (deviations * width / FWHM_PER_SIGMA for width in beam.extent)
    return math.ceil(east / grid.dx), math.ceil(north / grid.dy)


def _kernel(grid: Grid, beam: Beam) -> HostArray:
    """Its sum is the beam's area in pixels, so flux is right even where the pixels are coarse."""
    columns, rows = _pixels_within(_REACH, grid, beam)
    east, north = grid.dx * np.arange(-columns, columns + 1), grid.dy * np.arange(-rows, rows + 1)
    along, across = along_and_across(east, north[:, None], beam.angle)
    kernel = 16.0 ** -((along / beam.major) ** 2 + (across / beam.minor) ** 2)
    kernel *= beam.area / (grid.dx * grid.dy) / kernel.sum()
    return np.asarray(
        kernel[np.abs(north) < grid.ny * grid.dy][:, np.abs(east) < grid.nx * grid.dx]
    )
