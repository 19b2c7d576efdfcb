"""All the rows that one model is fitted to."""

from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index
from chibi_fn.errors import ChibiError

Plan = TypeVar("Plan")


@dataclass(frozen=True, eq=False)
class Visibilities:
    """Arrays have an entry per row, in the units of `Observation`.

    A row's band, sky plane and gain set are three things. The band is what one file holds at one
    frequency, and has one flux scale. Rows of a plane see the same image. Rows of a gain set share
    each station's gain within a segment.
    """

    u: HostArray
    v: HostArray
    time: HostArray
    measured: HostArray
    """`[rows, correlations]`, complex."""
    noise: HostArray
    """`[rows, correlations]`: σ, which is infinite where a correlation is missing."""
    correlations: tuple[str, ...]
    """Up to four, such as I alone, or RR, RL, LR and LL."""
    ends: HostArray
    """`[2, rows]`: indices into `stations`."""
    stations: tuple[str, ...]
    band: HostArray
    plane: HostArray
    plane_frequencies: HostArray
    """`[planes]`, rising."""
    gain_set: HostArray
    segment: HostArray
    added_noise: float = 0.0
    """The fraction of each amplitude that `sigma` adds to the noise, for an optimiser."""
    expected: HostArray | None = None
    """Where the model fits the noise: a first guess of it, which `sigma` then gives."""
    _plans: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    _noisy_plans: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def of(
        cls, bands: Sequence[Observation], segments: Sequence[HostArray] | None = None
    ) -> "Visibilities":
        """Each band is a gain set, and those of one frequency share a plane.

        `segments` gives each band's gain segments, which are otherwise its scans.
        """

        def joined(name: str) -> HostArray:
            return np.concatenate([getattr(each, name) for each in bands])

        band = np.repeat(np.arange(len(bands)), [len(each) for each in bands])
        frequencies, plane = np.unique([each.band_frequency for each in bands], return_inverse=True)
        names, ends = np.unique([name for each in bands for name in each.stations]), 0 * band
        if known := all(each.has_stations for each in bands):
            ends = np.hstack(
                [names.searchsorted(b.stations)[[b.station1, b.station2]] for b in bands]
            )
        return cls(
            joined("u"),
            joined("v"),
            joined("time"),
            joined("visibility")[:, None],
            joined("sigma")[:, None],
            ("I",),
            np.broadcast_to(ends, (2, len(band))),
            tuple(names.tolist()) if known else (),
            band,
            plane[band],
            frequencies,
            band,
            np.concatenate([*(map(segment_index, bands) if segments is None else segments)]),
        )

    def __len__(self) -> int:
        return len(self.u)

    @cached_property
    def _stokes_i(self) -> tuple[HostArray, HostArray]:
        """RR and LL both measure I. XX and YY differ by 2Q, so each needs the other."""
        names, is_there = self.correlations, np.isfinite(self.noise)
        is_linear = not {"I", "RR", "LL"} & set(names)
        wanted = ["I"] if "I" in names else ["XX", "YY"] if is_linear else ["RR", "LL"]
        hands = [names.index(each) for each in wanted if each in names]
        if len(hands) < 1 + is_linear:
            raise ChibiError(f"the correlations {', '.join(names)} do not give Stokes I")
        if (lacking := np.flatnonzero(is_there[:, hands].sum(axis=1) < 1 + is_linear)).size:
            raise ChibiError(
                f"missing correlations leave no Stokes I in {lacking.size} of {len(self)} rows, "
                f"first in row {lacking[0]}: leave those rows out"
            )
        values, noise = np.where(is_there, self.measured, 0)[:, hands], self.noise[:, hands]
        if len(hands) == 1:
            return values[:, 0], noise[:, 0]
        if is_linear:
            return values.mean(axis=1), np.hypot(*noise.T) / 2
        weight = np.sum(noise**-2.0, axis=1)
        return np.sum(values / noise**2, axis=1) / weight, weight**-0.5

    @property
    def visibility(self) -> HostArray:
        """Stokes I."""
        return self._stokes_i[0]

    @property
    def thermal(self) -> HostArray:
        """The noise that the data state, of each of the real and imaginary parts."""
        return self._stokes_i[1]

    @cached_property
    def sigma(self) -> HostArray:
        """In which misfits are measured: `thermal`, unless more is expected or added."""
        return np.asarray(np.hypot(self._usual, self.added_noise * np.abs(self.visibility)))

    @cached_property
    def strength(self) -> HostArray:
        """The signal-to-noise ratio, without `added_noise`."""
        return np.asarray(np.abs(self.visibility) / self._usual)

    @property
    def _usual(self) -> HostArray:
        return self.thermal if self.expected is None else self.expected

    @cached_property
    def baseline_length(self) -> HostArray:
        return np.asarray(np.hypot(self.u, self.v))

    @property
    def beam(self) -> float:
        """The resolution in radians: one over the longest baseline."""
        return 1 / float(self.baseline_length.max())

    @property
    def point_noise(self) -> float:
        """Of a point source's flux."""
        return float(np.sum(self.sigma**-2.0) ** -0.5)

    @cached_property
    def frequency(self) -> HostArray:
        """At which the sky is modelled for each row."""
        return np.asarray(self.plane_frequencies[self.plane])

    @property
    def band_count(self) -> int:
        return int(self.band.max()) + 1

    def take(self, rows: HostArray) -> "Visibilities":
        """Bands, planes, gain sets and stations keep their numbers."""
        names = "u", "v", "time", "measured", "noise", "band", "plane", "gain_set", "segment"
        picked: Any = {name: getattr(self, name)[rows] for name in names}
        expected = None if self.expected is None else self.expected[rows]
        return replace(self, ends=self.ends[:, rows], expected=expected, **picked)

    def expecting(self, sigma: HostArray) -> "Visibilities":
        return replace(self, expected=sigma)

    @cached_property
    def zero_spacing(self) -> "Visibilities":
        """A baseline of no length at each band, which sees all the flux."""
        first = self.take(np.unique(self.band, return_index=True)[1])
        return replace(first, u=0 * first.u, v=0 * first.v)

    def loosened(self, added_noise: float) -> "Visibilities":
        """They share the plans that do not depend on the noise."""
        loose = replace(self, added_noise=added_noise)
        object.__setattr__(loose, "_plans", self._plans)
        return loose

    def planned(self, key: Any, make: Callable[[], Plan], *, uses_sigma: bool = False) -> Plan:
        """What `make` gives, made once for these rows, and outside any recording."""
        plans = self._noisy_plans if uses_sigma else self._plans
        if key not in plans:
            plans[key] = Context().run(make)
        return plans[key]  # type: ignore[no-any-return]
