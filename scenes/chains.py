"""Synthetic chains whose distribution and autocorrelation time are known."""

import numpy as np
from scipy.signal import lfilter

from chibi_fn.analysis.verdict.modes import modes
from chibi_fn.analysis.verdict.monitoring import Group


def autoregressive(random, time, draws, quantities=1, chains=4):
    """`[chains, draws, quantities]`, stationary and standard normal.

    `time` is the integrated autocorrelation time: there is one effective draw in so many.
    """
    memory = (time - 1) / (time + 1)
    kicks = random.standard_normal((quantities, chains, draws), "f")
    kicks[..., 1:] *= np.sqrt(1 - memory**2)
    return np.moveaxis(lfilter([1], [1, -memory], kicks), 0, -1)


def chains_in_modes(draws):
    """The chains of each mode that the verdict finds."""
    fits = np.ones((*draws.shape[:2], 1))
    return [mode.chains for mode in modes({"all": Group(draws, str)}, fits)]
