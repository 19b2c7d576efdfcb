"""All the signs of a source, weighed."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chibi_fn.analysis.detection import phase_blind
from chibi_fn.analysis.detection.cells import Cells
from chibi_fn.analysis.detection.search import Peak, search
from chibi_fn.data.averaging import average
from chibi_fn.data.observation import Observation
from chibi_fn.images.text import angle_text

FALSE_ALARM = 1e-3
"""The most that noise is taken for a source: half by the dirty map, and half by the other signs."""
CONFIDENCE = 0.99
"""Of a limit on the flux."""
SELF_CALIBRATION = 3.0
"""The signal-to-noise ratio that a station needs in a scan. It fixes the phase to 19°."""
_SURPRISING = -math.log(FALSE_ALARM / 2)
_FEWEST_ROWS, _BEYOND_NOISE = 100, 6.0
"""With fewer, a source cannot always be told from wrong weights, so the weights are believed."""
_MOST_PEAKS, _MOST_ROWS = 8, 200_000
_RAYLEIGH_MEDIAN = math.sqrt(2 * math.log(2))


class Faint(NamedTuple):
    """A source whose phases are calibrated, and which is too faint to improve them."""

    peaks: list[Peak]
    fluxes: list[tuple[float, float]]
    """Of them all in each band, and its deviation."""
    strength: float
    """The signal-to-noise ratio of the median station in a scan, in the best band."""


class Evidence(NamedTuple):
    reason: str
    flux_limit: float | None = None
    """In Jy, only where no source is detected."""
    faint: Faint | None = None


def weigh_evidence(
    bands: Sequence[Observation], *, is_calibrated: bool, middle: tuple[float, float] = (0.0, 0.0)
) -> Evidence:
    """The dirty map is searched about `middle`. A limit relies on it only if `is_calibrated`."""
    scans = list(map(Cells.of, bands))
    is_strong = any(np.quantile(each.strength, 0.75) > SELF_CALIBRATION for each in scans)
    if sum(map(len, bands)) < _FEWEST_ROWS and max(s.strength.max() for s in scans) > _BEYOND_NOISE:
        return Evidence("amplitudes are far above the noise that the weights imply")
    scans = list(map(_reweighted, scans))
    sign = _phase_blind_sign(scans)
    if sign and is_strong:
        return Evidence(sign)
    searched = [Cells.of(_fewer_rows(each.band, _MOST_ROWS // len(scans))) for each in scans]
    found = search(searched, middle)
    if found.surprise > _SURPRISING:
        faint = _faint_source(found.peak, searched, middle)
        peak = f"the dirty map has a peak of {found.significance:.1f}σ"
        return Evidence(sign if sign and not faint else peak, None, faint)
    if sign:
        return Evidence(sign)
    where = f"within {angle_text(found.reach)} of the {'field' if any(middle) else 'phase'} centre"
    what = "for a point source" + " with a flat spectrum" * (len(bands) > 1)
    reason = "the dirty map, the amplitudes and the closure phases are those of noise. The limit is"
    if is_calibrated:
        return Evidence(f"{reason} {what} {where}", found.flux_limit)
    return Evidence(
        f"{reason} {what}, whatever the stations' phases in each scan. If those are calibrated, it "
        f"is {found.flux_limit:.2g} Jy {where}",
        max(phase_blind.flux_limit(scans), found.flux_limit),
    )


def _phase_blind_sign(scans: Sequence[Cells]) -> str | None:
    signs = phase_blind.signs_of_source(scans)
    return next((words for surprise, words in signs if surprise > _SURPRISING), None)


def _reweighted(cells: Cells) -> Cells:
    """With the σ that the rows would have if they were noise, so that bands can be combined."""
    band = cells.band
    scale = np.median(np.abs(band.visibility) / band.sigma) / _RAYLEIGH_MEDIAN or 1.0
    return replace(cells, band=replace(band, sigma=scale * band.sigma))


def _fewer_rows(band: Observation, most: int) -> Observation:
    """Averaged no more than is needed, since that smears a distant source."""
    for interval in 0.0, 30.0, None:
        band = average(band, interval) if len(band) > most else band
    return band


def _faint_source(peak: Peak, scans: Sequence[Cells], middle: tuple[float, float]) -> Faint | None:
    """Peaks are taken away, as in CLEAN, until they are too bright or only noise is left."""
    peaks = []
    for _ in range(_MOST_PEAKS):
        peaks.append(peak)
        left, fluxes = zip(*(_without(peaks, each) for each in scans), strict=True)
        if (strength := max(map(_station_strength, scans, left))) > SELF_CALIBRATION:
            return None
        peak, _, surprise, *_ = search(left, middle)
        if surprise < _SURPRISING:
            break
    # What no peak explains has phases that are not calibrated.
    if _phase_blind_sign(left):
        return None
    return Faint(peaks, list(fluxes), strength)


def _without(peaks: Sequence[Peak], cells: Cells) -> tuple[Cells, tuple[float, float]]:
    """What is left once their fluxes are fitted together; and the total, with its deviation."""
    band = cells.band
    shapes = np.stack([each.visibility(band) for each in peaks])
    weighted = shapes.conj() / band.sigma**2
    fluxes = np.linalg.lstsq((weighted @ shapes.T).real, (weighted @ band.visibility).real)[0]
    rest = replace(band, visibility=band.visibility - fluxes @ shapes)
    left = _reweighted(replace(cells, band=rest))
    return left, (float(fluxes.sum()), math.hypot(*(each.flux([left])[1] for each in peaks)))


def _station_strength(before: Cells, left: Cells) -> float:
    """Of what has been taken away, against the noise that is left."""
    power = np.abs(before.band.visibility - left.band.visibility) ** 2 / left.band.sigma**2
    sites = np.unique(left.sites.ravel(), return_inverse=True)[1]
    return math.sqrt(np.median(np.bincount(sites, np.tile(left.total(power), 2))))
