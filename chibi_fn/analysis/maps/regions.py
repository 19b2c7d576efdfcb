"""Regions of the sky, and the ridge line of a jet."""

import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import RectBivariateSpline

from chibi_fn.analysis.maps.restoring import along_and_across
from chibi_fn.backend import HostArray
from chibi_fn.images.grid import Grid

_SUBPIXELS = 8
_SHARPEST_TURN = math.radians(30)
_LONGEST_GAP = 3
"""Beams without a detection, after which a ridge line has ended."""


@dataclass(frozen=True)
class Region:
    """An ellipse or a box. Its full `length` lies along `angle`, east of north. All are radians."""

    east: float
    north: float
    length: float
    width: float
    angle: float = 0.0
    is_box: bool = False

    def coverage(self, grid: Grid) -> HostArray:
        """`[y, x]`: the share of each pixel that lies inside."""
        steps = (np.arange(_SUBPIXELS) + 0.5) / _SUBPIXELS - 0.5
        total = np.zeros(grid.shape)
        for column, row in itertools.product(steps, steps):
            total += self._contains(grid.x + column * grid.dx, grid.y[:, None] + row * grid.dy)
        return total / _SUBPIXELS**2

    def lies_within(self, grid: Grid) -> bool:
        sine, cosine = abs(math.sin(self.angle)), abs(math.cos(self.angle))
        norm = np.add if self.is_box else np.hypot
        extent = norm(self.length * np.array([sine, cosine]), self.width * np.array([cosine, sine]))
        reach = extent + 2 * np.abs([self.east - grid.x0, self.north - grid.y0])
        return bool((reach <= (1 + 1e-9) * np.array([grid.nx * grid.dx, grid.ny * grid.dy])).all())

    def _contains(self, x: HostArray, y: HostArray) -> HostArray:
        along, across = along_and_across(x - self.east, y - self.north, self.angle)
        norm = np.maximum if self.is_box else np.hypot
        return np.asarray(norm(np.abs(along) / self.length, np.abs(across) / self.width) <= 0.5)


def trace_ridge(restored: HostArray, detected: HostArray, grid: Grid, beam: float) -> HostArray:
    """`[points, 2]`, x then y: the peak, then the brightest point on arcs half a beam apart.

    `restored` has a circular beam of FWHM `beam`. The line ends with the `detected` pixels.
    """
    # Linear interpolation would put every maximum on a row or column, and make the line jagged.
    spline = RectBivariateSpline(grid.x, grid.y, restored.T)
    core = _peak(spline, restored, grid)
    points, found = [core], 1
    direction = _brightest(spline, core, 1.5 * beam, 0.0, math.pi)[0]
    while len(points) - found < 2 * _LONGEST_GAP:
        radius = len(points) * beam / 2
        turn = min(_SHARPEST_TURN, beam / radius)
        angle, point = _brightest(spline, core, radius, direction, turn)
        points.append(point)
        row, column = nearest_pixels(point, grid)
        if 0 <= column < grid.nx and 0 <= row < grid.ny and detected[row, column]:
            direction, found = angle, len(points)
    return np.array(points[:found])


def nearest_pixels(points: HostArray, grid: Grid) -> tuple[HostArray, HostArray]:
    """The rows and columns of `points[..., 2]`, x then y."""
    steps = np.round((points - [grid.x[0], grid.y[0]]) / [grid.dx, grid.dy]).astype(int)
    return steps[..., 1], steps[..., 0]


def _peak(spline: Any, image: HostArray, grid: Grid) -> HostArray:
    row, column = np.unravel_index(image.argmax(), image.shape)
    steps = np.linspace(-0.5, 0.5, 21)
    x, y = grid.x[column] + grid.dx * steps, grid.y[row] + grid.dy * steps
    across, up = np.unravel_index(spline(x, y).argmax(), (len(x), len(y)))
    return np.array([x[across], y[up]])


def _brightest(
    spline: Any, core: HostArray, radius: float, direction: float, turn: float
) -> tuple[float, HostArray]:
    """The angle and the position of the peak on an arc."""
    angles = direction + np.linspace(-turn, turn, 181)
    arc = core[:, None] + radius * np.stack([np.sin(angles), np.cos(angles)])
    best = spline.ev(*arc).argmax()
    return float(angles[best]), arc[:, best]


def distances_along(points: HostArray) -> HostArray:
    """From the first of `points[points, 2]`, along the line through them."""
    return np.append(0.0, np.cumsum(np.hypot(*np.diff(points, axis=0).T)))


def spaced(corners: HostArray, step: float) -> HostArray:
    """Points at most `step` apart, from end to end of the line through `corners[points, 2]`."""
    known = distances_along(corners)
    wanted = np.linspace(0, known[-1], math.ceil(known[-1] / step) + 1)
    return np.column_stack([np.interp(wanted, known, axis) for axis in corners.T])
