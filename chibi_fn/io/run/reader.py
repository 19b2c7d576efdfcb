"""Opening a run, finished or not."""

from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr

from chibi_fn.analysis.draws import Bands, Draws
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.io.groups import DAMAGE, ROOT, find_group, is_present, safe_array
from chibi_fn.io.places import Place
from chibi_fn.io.run.checkpoints import Checkpoints
from chibi_fn.io.run.chunks import is_plain, read_draws
from chibi_fn.io.run.description import FORMAT, SAMPLER_VERSION, VERSION, Description
from chibi_fn.io.run.layout import drawn_arrays
from chibi_fn.io.run.observed import stored_bands
from chibi_fn.io.run.unlisted import iterations_unlisted

if TYPE_CHECKING:
    import xarray


class Run(Draws):
    """A run as it stood when it was opened. Arrays stay in the store until they are asked for."""

    def __init__(self, place: Place, group: zarr.Group) -> None:
        self.place, self.address, self.group = place, place.address, group
        self._arrays: dict[str, Any] = {}
        self.description = self._described(dict(group.attrs))
        self.model, self.blocks = self.description.model, self.description.blocks
        self.frequencies = [band["frequency"] for band in self.description.bands]
        self.chains, self.chunk = self.description.sampler.chains, self.description.sampler.chunk
        self.checkpoints = Checkpoints(place)
        self.iterations: list[int] = (
            self.checkpoints.iterations(len(self.description.sampler.batches))
            if self.checkpoints.are_listed()
            else iterations_unlisted(self.checkpoints, group, self.description)
        )
        """The steps that each batch of chains has completed."""
        self.draws_done = min(
            max(min(self.iterations) - self.first_draw, 0), self.description.draws
        )

    def _described(self, facts: dict[str, Any]) -> Description:
        try:
            if facts["format_version"] > VERSION:
                raise ChibiError(
                    f"{self.address} has format {facts['format_version']}, and this chibi_fn reads "
                    f"up to {VERSION}: upgrade to open it"
                )
            found = Description.from_attributes(
                facts, lambda name: self._checked(f"constant_data/{name}", ...)
            )
            _ = found.sampler.batches
        except (KeyError, TypeError, ValueError) as error:
            raise ChibiError(f"the settings in {self.address} are damaged: {error!r}") from error
        return found

    @property
    def first_draw(self) -> int:
        """The number of steps before it."""
        return self.description.sampler.start_stages + self.description.sampler.warmup

    @property
    def last_step(self) -> int:
        """The number of steps that fill the arrays."""
        return self.first_draw + self.description.draws

    @property
    def is_full(self) -> bool:
        return self.draws_done == self.description.draws

    @property
    def drawn(self) -> list[str]:
        """The paths of the arrays that have a value in each draw."""
        return list(drawn_arrays(self.description))

    def has(self, path: str) -> bool:
        return path in self.group

    def read(self, path: str, chain: int, start: int = 0, stop: int | None = None) -> HostArray:
        """Finished draws of one chain, from an array such as `posterior/sigma`."""
        if not 0 <= chain < self.chains:
            raise ChibiError(f"chain runs from 0 to {self.chains - 1}, and cannot be {chain}")
        draws = slice(*slice(start, stop).indices(self.draws_done))
        return self._checked(path, (chain, draws), chain)

    @cached_property
    def given(self) -> Bands:  # type: ignore[override]
        return self._data("observed_data", self.description.bands)

    @cached_property
    def given_held_out(self) -> Bands:  # type: ignore[override]
        if not self.has("held_out_data"):
            return [], []
        stations: Any = self.group["held_out_data"].attrs["stations"]
        pairs = zip(self.description.bands, stations, strict=True)
        bands = [facts | {"stations": own, "positions": None} for facts, own in pairs]
        return self._data("held_out_data", bands)

    def _data(
        self, group: str, facts: list[dict[str, Any]]
    ) -> tuple[list[Observation], list[HostArray]]:
        return stored_bands(lambda name: self._checked(f"{group}/{name}", slice(None)), facts)

    def to_datatree(self) -> "xarray.DataTree":
        """For xarray and ArviZ: lazy, and cut to the finished draws."""
        import xarray

        # Built from the checked group: xarray's own opening would trust any codec in the store.
        tree = {"/": xarray.Dataset(attrs=dict(self.group.attrs))}
        for name, group in self.group.groups():
            for array in group.array_keys():
                safe_array(self.group, f"{name}/{array}", self.place)
            arrays = xarray.open_dataset(xarray.backends.ZarrStore(group, mode="r"), cache=False)
            tree[name] = arrays.isel(draw=slice(self.draws_done), missing_dims="ignore")
        # Stored as floats so that what is unwritten is NaN. ArviZ uses them as masks.
        for flag in "diverging", "reached_max_treedepth":
            values = self.read_all(f"sample_stats/{flag}").astype(bool)
            tree["sample_stats"][flag] = ("chain", "draw"), values
        return xarray.DataTree.from_dict(tree)

    def lost(self, path: str, chain: int | None, how: str) -> ChibiError:
        """The error for a bad chunk of `chain`'s draws, or of the data."""
        text = f"a chunk of {self.place.address}/{path} is {how}"
        if chain is not None and self.description.sampler.version == SAMPLER_VERSION:
            text += f": {self.checkpoints.remedy(chain // self.description.sampler.batch)}"
        return ChibiError(text)

    def _checked(self, path: str, selection: Any, chain: int | None = None) -> HostArray:
        if path not in self._arrays:
            self._arrays[path] = safe_array(self.group, path, self.place)
        array = self._arrays[path]
        place = self.place + f"/{path}"
        with place.reading():
            try:
                # At a URL, Zarr gains more by fetching many chunks at once.
                if chain is not None and place.is_local and is_plain(array):
                    values = read_draws(place, array, *selection)
                else:
                    values = array[selection]
            except DAMAGE as error:
                raise self.lost(path, chain, "damaged or cut short") from error
        if (np.isnan(values) if values.dtype.kind == "f" else values < 0).any():
            raise self.lost(path, chain, "missing")
        return values


def open_run(path: str | PathLike[str]) -> Run:
    """From a path or an fsspec URL."""
    place = Place.of(path)
    group = _root(place)
    if group is None:
        foreign = f"is not a chibi run, or its {ROOT} is damaged"
        raise ChibiError(f"{path} {foreign if is_present(place) else 'does not exist'}")
    return Run(place, group)


def is_run(path: str | PathLike[str]) -> bool:
    return _root(Place.of(path)) is not None


def _root(place: Place) -> zarr.Group | None:
    group = find_group(place)
    return group if group is not None and group.attrs.get("format") == FORMAT else None
