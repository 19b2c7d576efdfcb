"""One band of Stokes I visibilities."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chibi_fn.backend import HostArray
from chibi_fn.data.validation import checked_columns

SECONDS_PER_DAY = 86400.0
_ROW_FIELDS = (
    *("u", "v", "w", "visibility", "sigma"),
    *("time", "frequency", "station1", "station2", "scan", "bandwidth", "integration"),
)


@dataclass(frozen=True, eq=False)
class Observation:
    """One band: a row per visibility, with V(u, v) = Σ I(x, y) exp(+2πi(ux + vy))."""

    u: HostArray
    """Wavelengths, towards the east."""
    v: HostArray
    """Wavelengths, towards the north."""
    visibility: HostArray
    """Complex, in Jy."""
    sigma: HostArray
    """Noise of each of the real and imaginary parts, in Jy."""
    time: HostArray
    """Modified Julian date."""
    frequency: HostArray
    """Hz, of each row."""
    station1: HostArray
    """Index into `stations`. The row's gain is g[station1] conj(g[station2])."""
    station2: HostArray
    stations: tuple[str, ...]
    """Empty when the stations are unknown."""
    source: str = ""
    ra: float = 0.0
    """Phase centre, in radians."""
    dec: float = 0.0
    scan: HostArray | None = None
    """Where known: rows with different numbers never share a segment."""
    w: HostArray | None = None
    """Wavelengths, towards the source. Imaging needs neither this nor the fields below."""
    positions: HostArray | None = None
    """Earth-centred x, y, z of each station, in metres; zeros for one in orbit."""
    bandwidth: HostArray | float = 0.0
    """Hz of spectrum that went into each row, or into every row; 0 where unknown."""
    integration: HostArray | float = 0.0
    """Seconds of data that went into each row, or into every row; 0 where unknown."""
    remarks: tuple[str, ...] = ()
    """What its user should know of the file that it came from, in sentences that name the file."""

    @classmethod
    def from_arrays(
        cls,
        u: ArrayLike,
        v: ArrayLike,
        visibility: ArrayLike,
        sigma: ArrayLike,
        frequency: ArrayLike,
        *,
        time: ArrayLike | None = None,
        station1: ArrayLike | None = None,
        station2: ArrayLike | None = None,
        source: str = "",
        ra: float = 0.0,
        dec: float = 0.0,
    ) -> "Observation":
        """A checked observation, from arrays in the units of the fields of the same names.

        `sigma`, `frequency` and `time` may be single numbers. Stations are names or numbers, and
        need `time`. Without them there are no gains and nothing is averaged.
        """
        columns = checked_columns(u, v, visibility, sigma, frequency, time, station1, station2)
        return cls(**columns, source=source, ra=ra, dec=dec)

    def __len__(self) -> int:
        return len(self.u)

    @property
    def band_frequency(self) -> float:
        """The frequency at which the sky is modelled for this band."""
        return float(self.frequency.mean())

    @property
    def has_stations(self) -> bool:
        """Whether the rows belong to known stations, as gains need."""
        return bool(self.stations)

    @property
    def baseline_length(self) -> HostArray:
        """Wavelengths, of each row."""
        length: HostArray = np.hypot(self.u, self.v)
        return length

    @property
    def beam(self) -> float:
        """The resolution in radians: one over the longest baseline."""
        return 1 / float(self.baseline_length.max())

    @property
    def baseline_index(self) -> HostArray:
        """A number per row that its two stations decide, whichever comes first."""
        low = np.minimum(self.station1, self.station2)
        index: HostArray = low * len(self.stations) + np.maximum(self.station1, self.station2)
        return index

    def row_gains(self, gains: HostArray, segment: HostArray) -> HostArray:
        """g₁ conj(g₂) of each row, from `gains[..., segment, station]` and each row's segment."""
        first, second = (gains[..., segment, each] for each in (self.station1, self.station2))
        product: HostArray = first * second.conj()
        return product

    def take(self, rows: HostArray) -> "Observation":
        """The rows that a mask or an index array picks, without the stations left unused."""
        columns = {name: getattr(self, name) for name in _ROW_FIELDS}
        picked: Any = {name: each[rows] for name, each in columns.items() if np.ndim(each)}
        return replace(self, **picked).with_sorted_stations()

    def with_sorted_stations(self) -> "Observation":
        """The same rows, with only the stations that they use, in order of name."""
        if not self.has_stations:
            return self
        is_used = np.zeros(len(self.stations), bool)
        is_used[self.station1] = is_used[self.station2] = True
        kept = sorted(np.flatnonzero(is_used).tolist(), key=self.stations.__getitem__)
        new_index = np.zeros(len(self.stations), np.intp)
        new_index[kept] = np.arange(len(kept))
        return replace(
            self,
            station1=new_index[self.station1],
            station2=new_index[self.station2],
            stations=tuple(self.stations[each] for each in kept),
            positions=None if self.positions is None else self.positions[kept],
        )

    def swapped(self, rows: HostArray) -> "Observation":
        """The same measurements, with the stations of the masked rows exchanged."""
        sign = np.where(rows, -1.0, 1.0)
        return replace(
            self,
            u=sign * self.u,
            v=sign * self.v,
            w=None if self.w is None else sign * self.w,
            visibility=np.where(rows, self.visibility.conj(), self.visibility),
            station1=np.where(rows, self.station2, self.station1),
            station2=np.where(rows, self.station1, self.station2),
        )

    def canonical(self) -> "Observation":
        """The same measurements, with stations in order of name and station1 < station2."""
        ordered = self.with_sorted_stations()
        return ordered.swapped(ordered.station1 > ordered.station2)
