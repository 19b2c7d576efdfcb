"""Dirty maps on the host, in single precision, for searches that need no accuracy."""

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.images.grid import FWHM_PER_SIGMA

_ROWS_AT_ONCE = 4096


def dirty_map(
    u: HostArray, v: HostArray, signal: HostArray, x: HostArray, y: HostArray
) -> HostArray:
    """`[y, x]`: the real part of Σ signal exp(−2πi(ux + vy))."""
    total = np.zeros((len(y), len(x)), np.float32)
    for start in range(0, len(u), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        along_y = phasors(-np.outer(y, v[rows])) * signal[rows].astype(np.complex64)
        total += along_y.view(np.float32) @ phasors(np.outer(x, u[rows])).view(np.float32).T
    return total


def phasors(turns: HostArray) -> HostArray:
    """exp(2πi turns) in single precision, whose sines and cosines are many times faster."""
    angle = (2 * np.pi * turns).astype(np.float32)
    waves = np.empty(angle.shape, np.complex64)
    waves.real, waves.imag = np.cos(angle), np.sin(angle)
    return waves


def taper(length: HostArray, fwhm: HostArray | float) -> HostArray:
    exponent = -2 * (np.pi / FWHM_PER_SIGMA * np.multiply.outer(length, fwhm)) ** 2
    # The floor keeps subnormal numbers, which are slow, out of the products.
    values: HostArray = np.exp(np.maximum(exponent, -20).astype(np.float32))
    return values
