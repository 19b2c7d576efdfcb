"""Two bands seen through one beam: from a joint run, from separate runs, or the truth."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chibi_fn.analysis.comparison import alignment_offset, seen_through_beam
from chibi_fn.images.grid import Grid
from chibi_fn.images.sky_image import SkyImage

DRAWS = 200


class Views(NamedTuple):
    images: np.ndarray
    """`[2, draws, y, x]` in Jy/beam: the lower band, then the higher."""
    frequencies: tuple[float, float]
    grid: Grid

    @property
    def mean(self):
        return self.images.mean(axis=1)

    @property
    def alpha(self):
        """`[draws, y, x]`"""
        (low, high), (first, second) = np.maximum(self.images, 1e-30), self.frequencies
        return np.log(high / low) / math.log(second / first)

    def over(self, fraction):
        """Where the lower band's mean is over a `fraction` of its peak."""
        return self.mean[0] > fraction * self.mean[0].max()


def mean_image(results, frequency=None):
    return SkyImage(results.image(frequency).linear.mean, results.run.grid, frequency=frequency)


def some_draws(results, count, frequency=None):
    """`[draws, y, x]`, centred, and spread over all chains."""
    return np.stack([results.draw(*each, frequency) for each in results.spread_out(count)])


def joint_views(results, beam):
    grid, (low, *_, high) = results.run.grid, results.run.frequencies
    draws = np.stack([some_draws(results, DRAWS, each) for each in (low, high)])
    return Views(seen_through_beam(draws, grid, grid, beam), (low, high), grid)


def separate_views(low, high, joint, beam):
    """The paper's baseline. With gains, the bands are aligned by cross-correlation."""
    count = min(DRAWS, *(each.run.chains * each.run.draws_done for each in (low, high)))
    first = placed(mean_image(low), mean_image(joint), joint)
    second = placed(mean_image(high), first, joint)
    images = [
        seen_through_beam(some_draws(results, count), mean.grid, joint.run.grid, beam)
        for results, mean in ((low, first), (high, second))
    ]
    return Views(np.stack(images), (*low.run.frequencies, *high.run.frequencies), joint.run.grid)


def true_views(low, high, joint, beam):
    """Of two true `SkyImage`s on one grid. Both move together, to where the run has the source."""
    grid = placed(low, mean_image(joint), joint).grid
    images = np.stack([low.pixels, high.pixels])[:, None]
    seen = seen_through_beam(images, grid, joint.run.grid, beam)
    return Views(seen, (low.frequency, high.frequency), joint.run.grid)


def placed(image, anchor, results):
    """`image` laid on `anchor`, if gains have left the position in `results` free."""
    if results.run.model.is_calibrated:
        return image
    (east, north), grid = alignment_offset(image, anchor), image.grid
    return replace(image, grid=replace(grid, x0=grid.x0 + east, y0=grid.y0 + north))
