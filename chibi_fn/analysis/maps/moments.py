"""Means and deviations of more draws than fit in memory."""

from typing import NamedTuple

import numpy as np

from chibi_fn.backend import HostArray


class Moments(NamedTuple):
    samples: int = 0
    mean: HostArray = np.zeros(())
    squares: HostArray = np.zeros(())
    """The sum of squared departures from the mean."""

    def including(self, draws: HostArray) -> "Moments":
        """The pairwise update of Chan, Golub and LeVeque, for `draws[draws, ...]`."""
        count, mean = len(draws), draws.mean(axis=0, dtype=float)
        total, gap = self.samples + count, mean - self.mean
        squares = ((draws - mean) ** 2).sum(axis=0) + gap**2 * self.samples * count / total
        return Moments(total, self.mean + gap * count / total, self.squares + squares)

    def part(self, index: int) -> "Moments":
        """Along the first axis."""
        return Moments(self.samples, self.mean[index], self.squares[index])

    @property
    def deviation(self) -> HostArray:
        return np.sqrt(self.squares / max(self.samples - 1, 1))
