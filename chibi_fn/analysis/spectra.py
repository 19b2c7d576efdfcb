"""The spectrum of a sum over pixels, such as a region or a beam, and where it is measured."""

from collections.abc import Sequence

import numpy as np

from chibi_fn.backend import HostArray

_NARROWEST_STEP = 1.005
_DETECTED = 3
"""The factor by which emission must exceed its deviation, and empty sky."""
_INFORMED = 0.5**0.5
"""The data must halve the variance that the prior alone leaves."""


def nodes(frequencies: Sequence[float], order: int) -> HostArray:
    """`order` + 1 frequencies that span the bands: where the data fix a spectrum best."""
    lowest = min(frequencies)
    return np.geomspace(lowest, max(*frequencies, lowest * _NARROWEST_STEP**order), order + 1)


def terms_through(fluxes: HostArray, frequencies: HostArray, reference: float) -> HostArray:
    """α, β, … as `[draws, terms, ...]`, of the law through `fluxes[draws, frequencies, ...]`.

    A sum of power laws is not one itself. For two frequencies this is the two-point index.
    """
    solve = np.linalg.inv(np.vander(np.log(frequencies / reference), increasing=True))
    logs = np.log(np.maximum(fluxes, 1e-300, dtype=float))
    return np.asarray(np.einsum("tf,df...->dt...", solve[1:], logs))


def stands_out(mean: HostArray) -> HostArray:
    """Where an image is well above empty sky, which the prior fills with a faint floor."""
    return np.asarray(mean > _DETECTED * np.quantile(mean, 0.25))


def is_detected(mean: HostArray, deviation: HostArray) -> HostArray:
    """For a restored image. Single pixels under the resolution are never so well known."""
    return np.asarray(stands_out(mean) & (mean > _DETECTED * deviation))


def is_informed(deviation: HostArray) -> HostArray:
    """Where a spectral map's `deviation[y, x]` is well under what it is on empty sky."""
    return np.asarray(deviation < _INFORMED * np.quantile(deviation, 0.9))
