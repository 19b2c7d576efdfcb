"""Starting about a rough sky, for a source whose parts lie far from the mean image.

From the prior alone the optimiser finds only the core: a distant knot starts too faint to grow.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from chibi_fn.backend import HostArray
from chibi_fn.inference.problem import Problem
from chibi_fn.inference.trial.components import Components

_FLOOR = 0.05


def guided(host: Problem, draws: HostArray) -> HostArray:
    """Prior `draws`, with `spec.start_sky` in place of their mean image."""
    if not host.spec.start_sky:
        return draws
    grid, posterior = host.spec.grid, host.posterior
    sky, blur = Components(*np.transpose(host.spec.start_sky)), 2 * max(grid.dx, grid.dy)
    image = np.stack([sky.brightness(grid.x, y, blur) for y in grid.y[:, None]]).ravel()
    fields, hyper, _ = posterior.variables(draws)
    fields = posterior.field_prior.less_mean(fields, posterior.field_prior.mean_image(hyper)[0])
    # The draws' broad swells would brighten one knot over another, until the two changed roles.
    swells = gaussian_filter(fields[:, 0].reshape(-1, *grid.shape), host.beam_pixels, axes=(1, 2))
    fields[:, 0] += np.log1p(image / image.mean() / _FLOOR) - swells.reshape(len(fields), -1)
    return np.asarray(posterior.split(draws)._replace(fields=fields).join())
