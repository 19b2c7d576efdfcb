"""What the sampler reads from the raster of a posterior."""

import numpy as np

from chibi_fn.backend import Array, HostArray, namespace
from chibi_fn.model.posterior import Posterior


def beam_pixels(posterior: Posterior) -> float:
    return posterior.model.raster.beam_pixels(posterior.rows)


def sensitivity(posterior: Posterior) -> float:
    """The noise on a point source's flux, as a fraction of the total."""
    rows = posterior.rows
    if posterior.model.closures:
        # Only ratios hold. A typical baseline sees a third of the flux.
        return float(np.sum(np.abs(rows.visibility / rows.sigma) ** 2) ** -0.5 / 3)
    return rows.point_noise / posterior.model.raster.flux


def no_roll(chains: int) -> HostArray:
    return np.zeros((chains, 2), np.int64)


def maps(posterior: Posterior, position: Array) -> Array:
    """The fields, as `[chains, maps, y, x]`."""
    return posterior.model.raster.as_maps(posterior.split(position).fields)


def unit_image(posterior: Posterior, position: Array) -> Array:
    """The reference image `[chains, y, x]`, with unit sum."""
    xp = namespace(position)
    image = xp.exp(maps(posterior, position)[:, 0, :, :])
    return image / xp.sum(image, axis=(-2, -1), keepdims=True)


def mean_image(posterior: Posterior, position: Array) -> Array:
    """`[chains, pixels]`"""
    return posterior.model.raster.mean_image(posterior.values(posterior.split(position)))


def held_coordinates(posterior: Posterior) -> HostArray:
    """Which scalars are held while a start is sought: the widths of priors and of the noise."""
    own = posterior.model.raster.field_prior
    return posterior.coordinates_of(own) | posterior.parameters.is_held
