"""Starting about a rough sky, for a source whose parts lie far from the mean image.

From the prior alone the optimiser finds only the core: a distant knot starts too faint to grow.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from chibi_fn.backend import HostArray
from chibi_fn.inference.pixels import beam_pixels, mean_image
from chibi_fn.inference.trial.components import Components
from chibi_fn.model.posterior import Posterior
from chibi_fn.model.sky.raster import less_mean

_FLOOR = 0.05


def guided(posterior: Posterior, draws: HostArray) -> HostArray:
    """Prior `draws`, with `Raster.start` in place of their mean image."""
    if not (start := posterior.model.raster.start):
        return draws
    grid = posterior.model.grid
    sky, blur = Components(*np.transpose(start)), 2 * max(grid.dx, grid.dy)
    image = np.stack([sky.brightness(grid.x, y, blur) for y in grid.y[:, None]]).ravel()
    fields = less_mean(posterior.split(draws).fields, mean_image(posterior, draws))
    # The draws' broad swells would brighten one knot over another, until the two changed roles.
    swells = gaussian_filter(
        fields[:, 0].reshape(-1, *grid.shape), beam_pixels(posterior), axes=(1, 2)
    )
    fields[:, 0] += np.log1p(image / image.mean() / _FLOOR) - swells.reshape(len(fields), -1)
    return np.asarray(posterior.split(draws)._replace(fields=fields).join())
