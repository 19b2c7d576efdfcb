"""Values that no measurement can have, as damage to a file leaves them."""

import numpy as np

from chibi_fn.backend import HostArray

LONGEST_BASELINE = 10.0
"""Seconds: twice the distance of a telescope at the Sun–Earth L2 point."""
_WIDEST_RANGE = 1e6
"""Of an amplitude or a σ, over the typical one. Real arrays span a few thousand."""
_HIGHEST_SIGNAL_TO_NOISE = 1e12
_BRIGHTEST = 1e5
"""Jy. Anything less may be a short baseline to a source that the rest resolve."""
_LONGEST_SPAN, _LATEST_DATE = 50 * 365.25, 1e7
"""Days."""


def impossible_rows(
    is_too_long: HostArray, visibility: HostArray, sigma: HostArray, time: HostArray
) -> dict[str, HostArray]:
    """A mask of rows for each quantity that has such values. The first is the caller's, of u, v."""
    amplitude, noise = np.abs(visibility), _typical(sigma)
    brightest = min(
        _WIDEST_RANGE * max(_typical(amplitude), noise), _HIGHEST_SIGNAL_TO_NOISE * noise
    )
    masks = {
        "amplitude": ~(amplitude <= max(brightest, _BRIGHTEST)),
        "weight": ~((sigma > noise / _WIDEST_RANGE) & (sigma < noise * _WIDEST_RANGE)),
        "u or v": is_too_long,
        "date": (np.abs(time - _typical(time)) > _LONGEST_SPAN) | (np.abs(time) > _LATEST_DATE),
    }
    return {quantity: rows for quantity, rows in masks.items() if rows.any()}


def _typical(values: HostArray) -> float:
    """A middle value of a few thousand, which serves as well as the median of millions."""
    some = np.sort(values[:: 1 + len(values) // 4096])
    return float(some[(len(some) - 1) // 2])
