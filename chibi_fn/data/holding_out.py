"""Setting scans aside, to be predicted and not fitted."""

from collections.abc import Sequence

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import SECONDS_PER_DAY, Observation
from chibi_fn.data.segments import segment_bounds, segment_index
from chibi_fn.errors import ChibiError

_SAME_VISIT = 20 / SECONDS_PER_DAY
"""Averaging leaves the bands of one scan with slightly different times."""


def hold_out(
    bands: Sequence[Observation], share: float
) -> tuple[list[Observation], list[Observation]]:
    """The bands to fit, and `share` of the scans of each, evenly spread. With 0, no band at all.

    Only the times decide, so runs of different models and seeds predict the same scans.
    """
    if not share:
        return list(bands), []
    visits = _visits(bands)
    is_held = np.zeros(max(each.max() for each in visits) + 1, bool)
    is_decided = is_held.copy()
    for own in sorted(map(np.unique, visits), key=len):
        free = own[~is_decided[own]]
        wanted = min(max(round(share * len(own)), 1) - is_held[own].sum(), len(free))
        if wanted > 0:
            is_held[free[(2 * np.arange(wanted) + 1) * len(free) // (2 * wanted)]] = True
        is_decided[own] = True
    held = [is_held[each] for each in visits]
    for band, rows in zip(bands, held, strict=True):
        if rows.all() or not rows.any():
            raise ChibiError(
                f"the band at {band.band_frequency / 1e9:.4g} GHz has too few scans to hold any "
                "out: scans are told apart by their times"
            )
    pairs = list(zip(bands, held, strict=True))
    return [band.take(~rows) for band, rows in pairs], [band.take(rows) for band, rows in pairs]


def _visits(bands: Sequence[Observation]) -> list[HostArray]:
    """For each row, the number of its scan. Scans of other bands that hold its middle share it.

    Bands observed together are then held out together, and no shared gain is learnt from the fit.
    """
    first, last, visits = np.empty(0), np.empty(0), []
    for band in bands:
        scan = segment_index(band)
        start, end = segment_bounds(band.time, scan)
        middle = (start + end)[:, None] / 2
        together = (first - _SAME_VISIT <= middle) & (middle <= last + _SAME_VISIT)
        is_new = ~together.any(axis=1)
        number = len(first) + np.cumsum(is_new) - 1
        if not is_new.all():
            number[~is_new] = together[~is_new].argmax(axis=1)
        first, last = np.append(first, start[is_new]), np.append(last, end[is_new])
        visits.append(number[scan])
    in_order = np.argsort(np.argsort(first, kind="stable"))
    return [in_order[each] for each in visits]
