"""Draws of the sky: at any frequency, blurred, and where their centres lie."""

from dataclasses import dataclass

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import FWHM_PER_SIGMA
from chibi_fn.model.outer_flux import gaussian_fall
from chibi_fn.model.spec import ModelSpec
from chibi_fn.model.transform import plan_transform


@dataclass(frozen=True)
class SkyDraws:
    reference: HostArray
    """[draws, y, x]: each pixel's flux at the reference frequency."""
    spectral: HostArray
    """[draws, terms, y, x]: `model.maps`, with the logarithm of one that is logarithmic."""
    model: ModelSpec
    large_scale: HostArray | None = None
    """[draws, 3]: that component's flux, spectral index and FWHM. No image includes it."""

    def intensity(self, frequency: float | None = None) -> HostArray:
        """The fitted sky at the pixel centres: B-spline pixels overlap their neighbours."""
        pixels = self._pixel_flux(frequency or self.model.reference_frequency)
        if self.model.pixel_shape != "bspline":
            return pixels
        rows, columns = (
            ((4 * np.eye(n) + np.eye(n, k=1) + np.eye(n, k=-1)) / 6).astype(pixels.dtype)
            for n in self.model.grid.shape
        )
        smoothed: HostArray = rows @ pixels @ columns
        return smoothed

    def visibilities(self, frequency: float, u: HostArray, v: HostArray) -> HostArray:
        """`[draws, rows]` in Jy: the whole sky, before any gain or flux scale."""
        transform = plan_transform(self.model.grid, u, v, pixel_shape=self.model.pixel_shape)
        found: HostArray = transform.forward(self._pixel_flux(frequency).astype(float))
        if self.large_scale is not None:
            flux, index, fwhm = self.large_scale.T[..., None]
            flux = flux * (frequency / self.model.reference_frequency) ** index
            found += flux * np.exp(-gaussian_fall(fwhm, np.hypot(u, v)))
        return found

    def _pixel_flux(self, frequency: float) -> HostArray:
        if frequency == self.model.reference_frequency or not self.model.order:
            return self.reference
        if not frequency > 0:
            raise ChibiError(f"a frequency must be positive, not {frequency} Hz")
        log_frequency = np.log([[frequency / self.model.reference_frequency]]).astype(np.float32)
        flat = self.spectral.reshape(*self.spectral.shape[:2], self.model.grid.size)
        log_ratio, _ = self.model.log_ratio()(flat, log_frequency)
        scaled: HostArray = self.reference * np.exp(log_ratio).reshape(self.reference.shape)
        return scaled

    def centres(self, beam: float) -> HostArray:
        """`[draws, 2]`, x then y: the centroid of the squared, beam-blurred reference image.

        That is the core of a jet and a steady point of a ring. The plain centroid wanders with
        faint, distant emission, and the brightest pixel jumps.
        """
        grid = self.model.grid
        x, y = (lattice(axis, beam) for axis in (grid.x, grid.y))
        weight = self._blurred(self.reference, x[None], y[None], beam).astype(float) ** 2
        moments = np.stack([weight.sum(axis=1) @ x, weight.sum(axis=2) @ y], axis=-1)
        centres: HostArray = moments / weight.sum(axis=(1, 2))[:, None]
        return centres

    def blurred_at(self, x: HostArray, y: HostArray, beam: float) -> HostArray:
        """`[draws, maps, y, x]` at each draw's own `x[draws, :]` and `y[draws, :]`.

        The first map is in Jy/beam. The spectral maps follow, weighted by intensity.
        """
        maps = (self.reference, *(self.reference * each for each in self.spectral.swapaxes(0, 1)))
        blurred = np.stack([self._blurred(each, x, y, beam) for each in maps], axis=1)
        blurred[:, 1:] /= np.maximum(blurred[:, :1], 1e-30)
        return blurred

    def _blurred(self, maps: HostArray, x: HostArray, y: HostArray, beam: float) -> HostArray:
        # Evaluating the beam at the points themselves leaves no pattern of interpolation.
        grid = self.model.grid
        blurred: HostArray = _beam(y, grid.y, beam) @ maps @ _beam(x, grid.x, beam).mT
        return blurred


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
