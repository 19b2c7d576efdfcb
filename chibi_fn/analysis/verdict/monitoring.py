"""The quantities by which a run's convergence is judged, with words for each."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from itertools import compress
from typing import NamedTuple

import numpy as np

from chibi_fn.analysis.draws import Draws
from chibi_fn.analysis.sky_draws import SkyDraws, blurred, lattice
from chibi_fn.backend import HostArray
from chibi_fn.images.text import angle_text, frequency_text
from chibi_fn.model.instrument.gain_layout import gain_sites

_MONITORED_POINTS = 120
_RECENT_DRAWS = 32


class Group(NamedTuple):
    draws: HostArray
    """`[chains, draws, quantities]`"""
    name_of: Callable[[int], str]


def draw_centres(run: Draws) -> HostArray:
    """`[chains, draws, 2]`: how far each draw's source lies east and north of its usual place.

    Where the data or a pin fix the position, nothing is to be moved.
    """
    centres, model = np.zeros((run.chains, run.draws_done, 2)), run.model
    if model.wanders:
        find = _cores if model.raster.centring == "core" else SkyDraws.centres
        for chain, start, stop in run.chunks():
            centres[chain, start:stop] = find(run.sky(chain, start, stop), run.rows.beam)
        centres -= np.quantile(centres, 0.5, axis=(0, 1), method="nearest")
    return centres


def _cores(sky: SkyDraws, resolution: float) -> HostArray:
    """The centroid of the squared, blurred image around its peak, which distant knots leave be."""
    images, grid = sky.reference, sky.raster.grid
    x, y = (lattice(axis, resolution) for axis in (grid.x, grid.y))
    whole = blurred(images, grid, x[None], y[None], resolution)
    row, column = np.divmod(whole.reshape(len(whole), -1).argmax(axis=1), len(x))
    centres, offsets = np.column_stack([x[column], y[row]]), resolution * np.linspace(-2, 2, 11)
    for _ in range(5):
        east, north = centres.T[..., None]
        weight = (
            blurred(images, grid, east + offsets, north + offsets, resolution).astype(float) ** 2
        )
        moments = np.column_stack([weight.sum(axis=1) @ offsets, weight.sum(axis=2) @ offsets])
        centres += moments / weight.sum(axis=(1, 2))[:, None]
    return centres


@dataclass(frozen=True)
class Monitor:
    run: Draws
    centres: HostArray

    @cached_property
    def scalars(self) -> dict[str, HostArray]:
        return self.run.scalars()

    @cached_property
    def groups(self) -> dict[str, Group]:
        model = self.run.model
        groups = {"hyperparameters": Group(self.run.free_scalars(self.scalars), self._scalar_name)}
        if model.gains:
            groups["gain amplitudes"] = Group(
                self.run.read_all("posterior/gain_amplitude"), self._gain_name
            )
        if model.has_fields:
            maps = self._maps()
            groups["image"] = Group(maps[:, :, 0], self._image_name)
            if model.maps:
                spectral = maps[:, :, 1:].reshape(*maps.shape[:2], -1)
                groups["spectral maps"] = Group(spectral, self._spectral_name)
        return groups

    @cached_property
    def resolution(self) -> float:
        return self.run.rows.beam

    @cached_property
    def axes(self) -> list[HostArray]:
        return [lattice(axis, self.resolution) for axis in (self.run.grid.x, self.run.grid.y)]

    @cached_property
    def recent(self) -> tuple[HostArray, HostArray]:
        """`[chains, y, x]`: the mean and deviation of the last draws' blurred images."""
        draws = max(self.run.draws_done - _RECENT_DRAWS, 0), self.run.draws_done
        images = (self._blurred(n, *draws, *self.axes)[:, 0] for n in range(self.run.chains))
        mean, deviation = np.stack([(each.mean(axis=0), each.std(axis=0)) for each in images], 1)
        return mean, deviation

    def _blurred(self, chain: int, start: int, stop: int, x: HostArray, y: HostArray) -> HostArray:
        east, north = self.centres[chain, start:stop].T[..., None]
        return self.run.sky(chain, start, stop).blurred_at(x + east, y + north, self.resolution)

    @cached_property
    def _points(self) -> tuple[HostArray, HostArray]:
        """Those that are bright, or well detected, in any chain, brightest first."""
        mean, deviation = self.recent
        is_bright = mean > 0.05 * mean.max(axis=(1, 2), keepdims=True)
        is_detected = mean > 5 * np.maximum(deviation, self.run.rows.point_noise)
        row, column = np.nonzero((is_bright | is_detected).any(axis=0))
        order = np.argsort(-mean.sum(axis=0)[row, column])
        picked = order[np.unique(np.linspace(0, len(order) - 1, _MONITORED_POINTS).astype(int))]
        return row[picked], column[picked]

    def _maps(self) -> HostArray:
        """`[chains, draws, maps, points]`: the centred, beam-blurred maps where there is signal."""
        (rows, row), (columns, column) = (np.unique(n, return_inverse=True) for n in self._points)
        run, x, y = self.run, self.axes[0][columns], self.axes[1][rows]
        maps = np.empty((run.chains, run.draws_done, 1 + len(run.model.maps), len(row)), "f")
        for chain, start, stop in run.chunks():
            maps[chain, start:stop] = self._blurred(chain, start, stop, x, y)[..., row, column]
        return maps

    def _scalar_name(self, index: int) -> str:
        return [e for b in self.run.blocks for e in compress(b.entries, b.is_free)][index]

    def _gain_name(self, index: int) -> str:
        sites = gain_sites(self.run.rows)
        band = frequency_text(self.run.frequencies[sites.band[index]])
        return f"the gain of {sites.station[index]} at {band} and MJD {sites.time[index]:.3f}"

    def _image_name(self, point: int) -> str:
        return f"the brightness in Jy/beam {self._place(point)}"

    def _spectral_name(self, index: int) -> str:
        number, point = divmod(index, len(self._points[0]))
        return f"{self.run.model.maps[number].name} {self._place(point)}"

    def _place(self, point: int) -> str:
        (row, column), (x, y) = self._points, self.axes
        east, north = x[column[point]] - x[column[0]], y[row[point]] - y[row[0]]
        return f"{offset_text(east, north)} of the peak" if point else "at the peak"


def offset_text(east: float, north: float) -> str:
    names = "north", "north-east", "east", "south-east", "south", "south-west", "west", "north-west"
    eighths = round(np.arctan2(east, north) * 4 / np.pi)
    return f"{angle_text(np.hypot(east, north))} {names[eighths % 8]}"
