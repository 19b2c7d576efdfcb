"""A band's rows, gathered by baseline and segment."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index


@dataclass(frozen=True, eq=False)
class Cells:
    """A cell holds all the band's frequencies. Without stations, each row is one."""

    band: Observation
    """In canonical order of stations."""
    index: HostArray
    """The cell of each row."""
    first: HostArray
    """A row of each cell."""
    segment: HostArray
    """Of each cell."""

    @classmethod
    def of(cls, band: Observation, interval: float | None = None) -> "Cells":
        if not band.has_stations:
            return cls(band, rows := np.arange(len(band)), rows, rows)
        band, segment = band.canonical(), segment_index(band, interval)
        keys = segment * len(band.stations) ** 2 + band.baseline_index
        _, first, index = np.unique(keys, return_index=True, return_inverse=True)
        return cls(band, index, first, segment[first])

    def total(self, values: HostArray) -> HostArray:
        if np.iscomplexobj(values):
            return self.total(values.real) + 1j * self.total(values.imag)
        return np.bincount(self.index, values)

    @cached_property
    def weight(self) -> HostArray:
        return self.total(self.band.sigma**-2.0)

    @cached_property
    def weighted(self) -> HostArray:
        """Each cell's average, times its weight."""
        return self.total(self.band.visibility / self.band.sigma**2)

    @cached_property
    def strength(self) -> HostArray:
        """Each average over its σ, which the scatter within cells corrects, if they have any."""
        power, spare = np.abs(self.weighted) ** 2 / self.weight, np.bincount(self.index) - 1
        left = self.total(np.abs(self.band.visibility / self.band.sigma) ** 2) - power
        scatter = np.median(left[spare > 0] / spare[spare > 0]) / 2 if spare.any() else 0.0
        return np.asarray(np.sqrt(power / (scatter if scatter > 1e-12 else 1.0)))

    @property
    def sites(self) -> HostArray:
        """`[2, cells]`: a number for each station in each segment."""
        ends = np.stack([self.band.station1[self.first], self.band.station2[self.first]])
        return np.asarray(self.segment * max(len(self.band.stations), 1) + ends)
