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


def floor_of(mean: HostArray) -> float:
    """The brightness of empty sky, which the prior fills with a faint floor."""
    return float(np.quantile(mean, 0.25))


def stands_out(mean: HostArray, floor: float | None = None) -> HostArray:
    """Where an image is well above a `floor`: by default, its own."""
    return np.asarray(mean > _DETECTED * (floor_of(mean) if floor is None else floor))


def is_significant(mean: HostArray, deviation: HostArray) -> HostArray:
    """For a restored image or a region. Single pixels under the resolution never are."""
    return np.asarray(mean > _DETECTED * deviation)


def is_detected(mean: HostArray, deviation: HostArray, floor: float | None = None) -> HostArray:
    return np.asarray(stands_out(mean, floor) & is_significant(mean, deviation))


def upper_limit(mean: HostArray, deviation: HostArray) -> HostArray:
    return np.asarray(mean + _DETECTED * deviation)


def on_empty_sky(deviation: HostArray) -> float:
    """What a spectral map's `deviation[y, x]` is where the data say nothing."""
    return float(np.quantile(deviation, 0.9))


def is_informed(deviation: HostArray, uninformed: float | None = None) -> HostArray:
    """Where a `deviation` is well under what the prior leaves: by default, on its own empty sky."""
    limit = on_empty_sky(deviation) if uninformed is None else uninformed
    return np.asarray(deviation < _INFORMED * limit)
