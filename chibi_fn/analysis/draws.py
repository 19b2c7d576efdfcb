"""Draws from a posterior, wherever they are kept: all that the science needs of a run."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from chibi_fn.analysis.sky_draws import SkyDraws
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.images.grid import Grid
from chibi_fn.model.composition import Model
from chibi_fn.model.parameters import Block
from chibi_fn.model.piece import Values

Bands: TypeAlias = tuple[list[Observation], list[HostArray]]
"""With the gain segment of each of their rows."""


class Draws:
    """A store supplies the attributes, and `read`."""

    address: str
    model: Model
    blocks: Sequence[Block]
    frequencies: list[float]
    chains: int
    draws_done: int
    """The number of draws that every chain has."""
    chunk: int
    """The number of draws that are best read together."""
    given: Bands
    """The data as the model was given them."""
    given_held_out: Bands
    """The scans that were set aside. Empty if there are none."""

    def read(self, path: str, chain: int, start: int = 0, stop: int | None = None) -> HostArray:
        raise NotImplementedError

    def read_all(self, path: str) -> HostArray:
        """`[chains, draws, ...]`"""
        return np.stack([self.read(path, chain) for chain in range(self.chains)])

    def chunks(self) -> Iterator[tuple[int, int, int]]:
        """The chain, start and stop of each piece in which the draws are best read."""
        for chain in range(self.chains):
            for start in range(0, self.draws_done, self.chunk):
                yield chain, start, min(start + self.chunk, self.draws_done)

    @property
    def grid(self) -> Grid:
        return self.model.grid

    @property
    def reference_frequency(self) -> float:
        return self.model.raster.reference_frequency

    @cached_property
    def observed(self) -> Bands:
        """The data that were fitted. Where the model fits the noise, σ is its posterior median."""
        return self._with_fitted_noise(*self.given)

    @cached_property
    def held_out(self) -> Bands:
        """The scans that were set aside, in the form of `observed`."""
        return self._with_fitted_noise(*self.given_held_out)

    def _with_fitted_noise(self, bands: list[Observation], segments: list[HostArray]) -> Bands:
        if not (bands and self.draws_done and (noise := self.model.noise)):
            return bands, segments
        rows = Visibilities.of(bands, segments)
        values = self.medians(each.name for each in noise.scalars(rows))
        sigma = rows.sigma * np.sqrt(noise.variance(values, rows, rows.strength**2))
        parts = np.split(sigma, np.cumsum([len(each) for each in bands[:-1]], dtype=int))
        return [replace(b, sigma=each) for b, each in zip(bands, parts, strict=True)], segments

    def medians(self, names: Iterable[str]) -> Values:
        """Of those scalars, over all the draws."""
        drawn = {name: np.atleast_3d(self.read_all(f"posterior/{name}")) for name in names}
        return {name: np.median(each, axis=(0, 1)) for name, each in drawn.items()}

    @cached_property
    def given_rows(self) -> Visibilities:
        return Visibilities.of(*self.given)

    @cached_property
    def rows(self) -> Visibilities:
        """The fitted data."""
        return Visibilities.of(*self.observed)

    def fitted_rows(self, number: int) -> Visibilities:
        """Of one band, with its stations and segments numbered as the model saw them."""
        return self.rows.take(self.rows.band == number)

    def by_band(self, values: HostArray) -> list[HostArray]:
        """`values[..., rows]` of the fitted data, split into bands."""
        return np.split(values, np.flatnonzero(np.diff(self.rows.band)) + 1, axis=-1)

    def held_out_rows(self, number: int) -> Visibilities:
        """Of one band. They see its image and its flux scale."""
        own = Visibilities.of([self.held_out[0][number]])
        plane = self.rows.plane[self.rows.band == number][0]
        places = {"band": own.band + number, "plane": own.plane + plane}
        return replace(own, **places, plane_frequencies=self.rows.plane_frequencies)

    def scalars(self) -> dict[str, HostArray]:
        """`[chains, draws, ...]` of each scalar parameter, and of any total flux, by name.

        An angle is taken within half a turn of its mean, so that its spread shows no edge.
        """
        return {
            each.name: _unwrapped(self.read_all(f"posterior/{each.name}"), each.period)
            for each in self.blocks
            if not {"x", "gain"} & set(each.dimensions)
        }

    def free_scalars(self, scalars: dict[str, HostArray] | None = None) -> HostArray:
        """`[chains, draws, count]`: the entries of `scalars()` that are sampled, not fixed."""
        found, table = scalars or self.scalars(), [each for each in self.blocks if each.is_free]
        return np.concatenate(
            [np.atleast_3d(found[b.name])[..., list(b.is_free)] for b in table], -1
        )

    def is_free(self, name: str) -> bool:
        """Whether the model has that scalar, and samples it."""
        return any(any(each.is_free) for each in self.blocks if each.name == name)

    def values(
        self, chain: int, start: int = 0, stop: int | None = None, picked: slice = slice(None)
    ) -> Values:
        """Those draws as the model's pieces take them. Each array is read when it is asked for."""
        return _StoredValues(self, (chain, start, stop), picked)

    def sky(self, chain: int, start: int = 0, stop: int | None = None) -> SkyDraws:
        return SkyDraws(self.values(chain, start, stop), self.model.raster)

    def intensity(
        self, chain: int, start: int = 0, stop: int | None = None, frequency: float | None = None
    ) -> HostArray:
        """`[draws, y, x]` in Jy/pixel, not centred. `frequency` is in Hz, or else the reference."""
        return self.sky(chain, start, stop).intensity(frequency)


class _StoredValues(Mapping[str, HostArray]):
    def __init__(self, draws: Draws, chunk: tuple[int, int, int | None], picked: slice) -> None:
        self._draws, self._chunk, self._picked = draws, chunk, picked
        self._names, self._read = [each.name for each in draws.blocks], dict[str, HostArray]()

    def __getitem__(self, name: str) -> HostArray:
        if name not in self._names:
            raise KeyError(name)
        if name not in self._read:
            values = self._draws.read(f"posterior/{name}", *self._chunk)[self._picked]
            self._read[name] = values[:, None] if values.ndim == 1 else values
        return self._read[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


def precisely(values: Values) -> Values:
    """Maps are stored in single precision, in which a transform would be less accurate."""
    return {name: each.astype(float) for name, each in values.items()}


def _unwrapped(values: HostArray, period: float) -> HostArray:
    if not (period and values.size):
        return values
    middle = np.angle(np.exp(2j * np.pi * values / period).mean()) / (2 * np.pi) % 1 * period
    return np.asarray(values - period * np.round((values - middle) / period))
