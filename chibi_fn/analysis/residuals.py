"""How well an image fits an observation (CHIBI appendix C)."""

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.model.known_sky import predicted


def normalised_residuals(
    observation: Observation,
    images: HostArray,
    grid: Grid,
    *,
    gains: HostArray | None = None,
    pixel_shape: str = "point",
) -> HostArray:
    """(V − g₁ conj(g₂) V_model) / σ as `[..., rows]`, for `images[..., y, x]` in Jy/pixel.

    For a right model the real and imaginary parts are each standard normal. `gains` is
    `[..., segment, station]`, with a segment for each distinct time in the observation.
    """
    if np.shape(images)[-2:] != grid.shape:
        raise ChibiError(f"images of shape {np.shape(images)} do not fill a grid of {grid.shape}")
    times, segment = np.unique(observation.time, return_inverse=True)
    if gains is not None and gains.shape[-2:] != (
        wanted := (len(times), len(observation.stations))
    ):
        raise ChibiError(f"gains must be [times, stations] = {wanted}, not {gains.shape}")
    model = predicted(observation, images, grid, pixel_shape, segment, gains)
    residuals: HostArray = (observation.visibility - model) / observation.sigma
    return residuals


def reduced_chi2(residuals: HostArray) -> HostArray:
    """The mean square of the real and imaginary parts of normalised residuals `[..., rows]`."""
    return np.asarray(np.mean(np.abs(residuals) ** 2, axis=-1) / 2)
