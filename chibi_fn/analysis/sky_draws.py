"""Draws of the sky: at any frequency, blurred, and where their centres lie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import FWHM_PER_SIGMA, Grid
from chibi_fn.model.piece import Values
from chibi_fn.model.sky.raster import Raster


@dataclass(frozen=True)
class SkyDraws:
    values: Values
    raster: Raster

    @property
    def reference(self) -> HostArray:
        """`[draws, y, x]`: each pixel's flux at the reference frequency."""
        return np.asarray(self.values["intensity"])

    @cached_property
    def spectral(self) -> HostArray:
        """`[draws, terms, y, x]`: the spectral maps, or the logarithm of a logarithmic one."""
        maps = [each[:, None] for each in self.raster.spectrum.maps_in(self.values)]
        return np.concatenate([self.reference[:, None][:, :0], *maps], axis=1)

    def intensity(self, frequency: float | None = None) -> HostArray:
        """The fitted sky at the pixel centres: B-spline pixels overlap their neighbours."""
        frequency = frequency or self.raster.reference_frequency
        if not frequency > 0:
            raise ChibiError(f"a frequency must be positive, not {frequency} Hz")
        pixels: HostArray = self.raster.images(self.values, np.array([frequency]))[0]
        if self.raster.pixel_shape != "bspline":
            return pixels
        rows, columns = (
            ((4 * np.eye(n) + np.eye(n, k=1) + np.eye(n, k=-1)) / 6).astype(pixels.dtype)
            for n in self.raster.grid.shape
        )
        smoothed: HostArray = rows @ pixels @ columns
        return smoothed

    def centres(self, beam: float) -> HostArray:
        """`[draws, 2]`, x then y: the centroid of the squared, beam-blurred reference image.

        That is the core of a jet and a steady point of a ring. The plain centroid wanders with
        faint, distant emission, and the brightest pixel jumps.
        """
        grid = self.raster.grid
        x, y = (lattice(axis, beam) for axis in (grid.x, grid.y))
        weight = blurred(self.reference, grid, x[None], y[None], beam).astype(float) ** 2
        moments = np.stack([weight.sum(axis=1) @ x, weight.sum(axis=2) @ y], axis=-1)
        centres: HostArray = moments / weight.sum(axis=(1, 2))[:, None]
        return centres

    def blurred_at(self, x: HostArray, y: HostArray, beam: float) -> HostArray:
        """`[draws, maps, y, x]` at each draw's own `x[draws, :]` and `y[draws, :]`.

        The first map is in Jy/beam. The spectral maps follow, weighted by intensity.
        """
        maps = (self.reference, *(self.reference * each for each in self.spectral.swapaxes(0, 1)))
        found = np.stack([blurred(each, self.raster.grid, x, y, beam) for each in maps], axis=1)
        found[:, 1:] /= np.maximum(found[:, :1], 1e-30)
        return found


def blurred(maps: HostArray, grid: Grid, x: HostArray, y: HostArray, beam: float) -> HostArray:
    """`maps[draws, y, x]` at the points `x[draws, :]` and `y[draws, :]`."""
    # Evaluating the beam at the points themselves leaves no pattern of interpolation.
    return np.asarray(_beam(y, grid.y, beam) @ maps @ _beam(x, grid.x, beam).mT)


def lattice(axis: HostArray, beam: float) -> HostArray:
    """Points that span `axis`, close enough to sample a map blurred by `beam`."""
    count = min(int(np.ptp(axis) / (0.4 * beam)) + 2, len(axis))
    return np.linspace(axis[0], axis[-1], count)


def _beam(points: HostArray, pixels: HostArray, fwhm: float) -> HostArray:
    scale = FWHM_PER_SIGMA / fwhm
    distance = (scale * points).astype(np.float32)[..., None] - (scale * pixels).astype(np.float32)
    # The floor keeps subnormal numbers, which are slow, out of the products.
    weights: HostArray = np.exp(np.maximum(-0.5 * distance**2, -25))
    return weights
