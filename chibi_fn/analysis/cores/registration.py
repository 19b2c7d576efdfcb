"""Where a band's jet lies against a template, and where its core is.

Each band is measured on its own, so moving one band of a draw moves its jet and its core alike.
Their separation is then free of the position that gains leave open.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from chibi_fn.analysis.maps.restoring import Beam, along_and_across
from chibi_fn.backend import HostArray
from chibi_fn.images.grid import Grid

MOST_POINTS = 2000
_UNMODELLED = 0.1
"""Share of the brightness added to its error, so that the brightest knot does not decide alone."""
_FEATURE = 2.0
"""Beams over which misfits of the jet are taken to be correlated."""
_STEPS, _PEAK_STEPS = 40, 200
_SETTLED = 1e-3
"""Beams."""


def beams_squared(east: HostArray, north: HostArray, beam: Beam) -> HostArray:
    """The squared length of offsets, in units of the beam's width in their direction."""
    along, across = along_and_across(east, north, beam.angle)
    return np.asarray((along / beam.major) ** 2 + (across / beam.minor) ** 2)


def peaks(images: HostArray, grid: Grid, start: HostArray, beam: Beam) -> HostArray:
    """`[..., 2]`: the peak of `images[..., y, x]`, restored with `beam`, uphill from `start`.

    At a peak, the centroid under a beam is the beam's own centre. That needs no interpolation.
    """
    east, north = np.meshgrid(grid.x - start[0], grid.y - start[1])
    near = beams_squared(east, north, beam) < 3.5**2
    offsets, flux = np.column_stack([east[near], north[near]]), images[..., near]
    found = np.zeros((*images.shape[:-2], 2))
    for _ in range(_PEAK_STEPS):
        away = offsets - found[..., None, :]
        weight = flux * 16.0 ** -beams_squared(away[..., 0], away[..., 1], beam)
        found, before = weight @ offsets / weight.sum(axis=-1, keepdims=True), found
        if np.abs(found - before).max() < 0.1 * _SETTLED * beam.minor:
            break
    return np.asarray(start + found)


@dataclass(frozen=True)
class JetTemplate:
    """A restored jet at some points, to which others are fitted: moved, and smoothly rescaled.

    A spectrum that steepens along the jet would pass for a shift, so the scale may vary with
    the distance from the core and with its logarithm. Along the jet, only its knots count.
    """

    grid: Grid
    beam: Beam
    points: HostArray
    """`[points, 2]`, x then y."""
    brightness: HostArray
    design: HostArray
    """`[points, terms]`: the slopes along x and y per beam, then the terms of the scale."""
    solve: HostArray
    """`[terms, points]`"""

    @classmethod
    def of(
        cls,
        image: HostArray,
        error: HostArray,
        jet: HostArray,
        core: HostArray,
        grid: Grid,
        beam: Beam,
    ) -> "JetTemplate":
        """From a restored `image` and its `error`, within the mask `jet`."""
        rows, columns = _thinned(jet, grid, beam)
        points = np.column_stack([grid.x[columns], grid.y[rows]])
        brightness, offsets = image[rows, columns], (points - core) / beam.minor
        north, east = (each[rows, columns] for each in np.gradient(image, grid.dy, grid.dx))
        distance = np.hypot(*offsets.T)
        scale = np.column_stack([distance, np.log(distance)])
        weight = 1 / np.hypot(error[rows, columns], _UNMODELLED * brightness)
        scale -= np.average(scale, axis=0, weights=(weight * brightness) ** 2)
        slopes = -beam.minor * np.column_stack([east, north])
        design = np.column_stack([slopes, brightness, brightness[:, None] * scale])
        solve = np.linalg.pinv(design * weight[:, None]) * weight
        return cls(grid, beam, points, brightness, design, solve)

    def fit(self, restored: HostArray, start: HostArray) -> tuple[HostArray, HostArray]:
        """How far the jet in `restored[y, x]` lies from this one, and its relative misfit.

        A jet that does not settle within a beam of the offset `start` gives NaN.
        """
        spline, offset = ndimage.spline_filter(restored, mode="nearest"), start
        for _ in range(_STEPS):
            values = self._sampled(spline, offset)
            terms = self.solve @ values
            step = terms[:2] / terms[2]
            east, north = offset - start
            if not terms[2] > 0 or beams_squared(east, north, self.beam) > 1:
                break
            offset = offset + self.beam.minor * step.clip(-0.25, 0.25)
            if np.abs(step).max() < _SETTLED:
                return offset, (values - self.design @ terms) / terms[2]
        return np.full(2, np.nan), np.full(len(self.points), np.nan)

    def disagreement(self, misfits: HostArray) -> HostArray:
        """The covariance `[2 bands, 2 bands]` of offsets that `misfits[bands, points]` imply.

        Each part of the jet pulls the offset its own way. Their scatter is the error of assuming
        that the jet has the same shape at every band.
        """
        pulls = (self.beam.minor * self.solve[:2] * misfits[:, None, :]).reshape(
            -1, len(self.points)
        )
        east, north = (each - each[:, None] for each in self.points.T)
        together = 16.0 ** -(beams_squared(east, north, self.beam) / _FEATURE**2)
        return np.asarray(pulls @ together @ pulls.T)

    def direction(self, core: HostArray) -> HostArray:
        """The unit vector from the core along the inner jet."""
        offsets = self.points - core
        towards = self.brightness / np.sum(offsets**2, axis=1) @ offsets
        return np.asarray(towards / np.hypot(*towards))

    def _sampled(self, spline: HostArray, offset: HostArray) -> HostArray:
        grid = self.grid
        pixels = (self.points + offset - [grid.x[0], grid.y[0]]) / [grid.dx, grid.dy]
        values = ndimage.map_coordinates(spline, pixels.T[::-1], mode="nearest", prefilter=False)
        return np.asarray(values)


def _thinned(mask: HostArray, grid: Grid, beam: Beam) -> tuple[HostArray, HostArray]:
    """The rows and columns of pixels in `mask`, at least three to a beam unless they are many."""
    rows, columns = np.nonzero(mask)
    stride = max(
        int(beam.minor / 3 / max(grid.dx, grid.dy)), math.ceil(math.sqrt(len(rows) / MOST_POINTS))
    )
    kept = (rows % stride == 0) & (columns % stride == 0)
    return rows[kept], columns[kept]
