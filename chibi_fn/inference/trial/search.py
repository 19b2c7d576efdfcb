"""Where to try new components: the peaks of the residual's dirty map, at each of several widths."""

from itertools import product

import numpy as np
from scipy.ndimage import maximum_filter

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.inference.trial.components import Box, Components
from chibi_fn.model.transform.dirty import dirty_map, taper

_MOST_POINTS = 384
"""Across one map."""


def peaks(
    band: Observation,
    residual: HostArray,
    weight: HostArray,
    box: Box,
    fwhm: float,
    pitch: float,
    count: int,
    beyond: Box | None = None,
) -> Components:
    """The `count` highest on a lattice of `pitch`. Their `flux` is their signal-to-noise ratio.

    With `beyond`, those that lie within that box are passed over.
    """
    tapered = taper(band.baseline_length, fwhm)
    rows = np.flatnonzero(tapered > 0.01)
    x, y = lattice(box.west, box.east, pitch), lattice(box.south, box.north, pitch)
    if not (len(rows) and len(x) and len(y)):
        return Components(*np.empty((4, 0)))
    signal = (weight * residual * tapered)[rows] / np.sqrt(weight @ tapered**2)
    dirty = dirty_map(band.u[rows], band.v[rows], signal, x, y)
    if beyond is not None:
        dirty[beyond.holds(*np.meshgrid(x, y), fwhm / 2)] = 0
    row, column = np.nonzero((dirty == maximum_filter(dirty, 3)) & (dirty > 0))
    found = Components(x[column], y[row], np.full(len(row), fwhm), dirty[row, column].astype(float))
    return found.take(np.argsort(-found.flux, kind="stable")[:count])


def lattice(low: float, high: float, pitch: float) -> HostArray:
    """Multiples of `pitch`, or of a few times that where they would be too many."""
    step = int(max(high - low, 0) / pitch / _MOST_POINTS) + 1
    return pitch * (step * np.arange(np.ceil(low / pitch / step), high / pitch / step))


def neighbours(sky: Components, forces: HostArray, pitch: HostArray) -> Components:
    """Each component moved a step of `pitch` along x, and along y, the way that `forces` point."""
    east, north = np.sign(forces) * pitch
    return Components.joined(sky._replace(x=sky.x + east), sky._replace(y=sky.y + north))


def stand_ins(sky: Components, box: Box, pitch: float) -> Components:
    """Narrower components inside `box`, or points on pixels of `pitch`, to take `sky`'s place."""
    parts = []
    for east, north in product((-1, 0, 1), repeat=2):
        fwhm = 0 * sky.fwhm if pitch else sky.fwhm / 2
        step, margin = pitch or fwhm / 2, np.maximum(fwhm, pitch) / 2
        x = np.clip(sky.x + east * step, box.west + margin, box.east - margin)
        y = np.clip(sky.y + north * step, box.south + margin, box.north - margin)
        if pitch:
            x, y = pitch * np.round(x / pitch), pitch * np.round(y / pitch)
        parts.append(Components(x, y, fwhm, sky.flux))
    return Components.joined(*parts)
