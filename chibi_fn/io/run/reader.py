"""Opening a run, finished or not."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr

from chibi_fn.analysis.draws import SkyDraws
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import UAS, Grid
from chibi_fn.io.groups import DAMAGE, ROOT, find_group, is_present, safe_array
from chibi_fn.io.places import Place
from chibi_fn.io.run.checkpoints import Checkpoints
from chibi_fn.io.run.chunks import is_plain, read_draws
from chibi_fn.io.run.description import FORMAT, SAMPLER_VERSION, VERSION, Description
from chibi_fn.io.run.layout import MEAN_IMAGE, drawn_arrays
from chibi_fn.io.run.observed import stored_bands
from chibi_fn.io.run.unlisted import iterations_unlisted
from chibi_fn.model.hyperpriors import scalars_of
from chibi_fn.model.template_image import IMAGE

if TYPE_CHECKING:
    import xarray


@dataclass(frozen=True, eq=False)
class Run:
    """A run as it stood when it was opened. Arrays stay in the store until they are asked for."""

    place: Place
    group: zarr.Group
    description: Description
    iterations: list[int]
    """The steps that each batch of chains has completed."""

    @property
    def grid(self) -> Grid:
        return self.description.model.grid

    @property
    def frequencies(self) -> list[float]:
        return [band["frequency"] for band in self.description.bands]

    @property
    def reference_frequency(self) -> float:
        return self.description.model.reference_frequency

    @property
    def chains(self) -> int:
        return self.description.sampler.chains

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
    def draws_done(self) -> int:
        """The number of draws that every chain has."""
        return min(max(min(self.iterations) - self.first_draw, 0), self.description.draws)

    @property
    def checkpoints(self) -> Checkpoints:
        return Checkpoints(self.place)

    @property
    def drawn(self) -> list[str]:
        """The paths of the arrays that have a value in each draw."""
        return [each.path for each in drawn_arrays(self.description.model, len(self.frequencies))]

    def has(self, path: str) -> bool:
        return path in self.group

    def read(self, path: str, chain: int, start: int = 0, stop: int | None = None) -> HostArray:
        """Finished draws of one chain, from an array such as `posterior/sigma`."""
        if not 0 <= chain < self.chains:
            raise ChibiError(f"chain runs from 0 to {self.chains - 1}, and cannot be {chain}")
        draws = slice(*slice(start, stop).indices(self.draws_done))
        return self._checked(path, (chain, draws), chain)

    def read_all(self, path: str) -> HostArray:
        """`[chains, draws, ...]`"""
        return np.stack([self.read(path, chain) for chain in range(self.chains)])

    def scalars(self) -> dict[str, HostArray]:
        """`[chains, draws, ...]` of each hyperparameter, and of any total flux, by name.

        An angle is taken within half a turn of its mean, so that its spread shows no edge.
        """
        model = self.description.model
        found = {
            each.name: _unwrapped(self.read_all(f"posterior/{each.name}"), each.period)
            for each in scalars_of(model, len(self.frequencies))
        }
        if model.has_outer_flux:
            found["total_flux"] = self.read_all("posterior/total_flux")
        return found

    def free_scalars(self, scalars: dict[str, HostArray] | None = None) -> HostArray:
        """`[chains, draws, count]`: the entries of `scalars()` that are sampled, not fixed."""
        model, found = self.description.model, scalars or self.scalars()
        table = scalars_of(model, len(self.frequencies))
        columns = (np.atleast_3d(found[each.name])[..., each.is_free(model)] for each in table)
        return np.concatenate(list(columns), axis=-1)

    def sky(self, chain: int, start: int = 0, stop: int | None = None) -> SkyDraws:
        def read(name: str) -> HostArray:
            return self.read(f"posterior/{name}", chain, start, stop)

        model, reference = self.description.model, read("intensity")
        if model.law:
            maps = [np.log(read(m.name)) if m.logarithmic else read(m.name) for m in model.maps]
            spectral = np.stack(maps, axis=1)
        else:
            none = np.empty((len(reference), 0, *self.grid.shape), reference.dtype)
            spectral = read("alpha") if model.order else none
        if not model.large_scale_fwhm:
            return SkyDraws(reference, spectral, model)
        flux, index, fwhm = (read(f"large_scale_{n}") for n in ("flux", "index", "fwhm_uas"))
        return SkyDraws(reference, spectral, model, np.column_stack([flux, index, fwhm * UAS]))

    def intensity(
        self, chain: int, start: int = 0, stop: int | None = None, frequency: float | None = None
    ) -> HostArray:
        """`[draws, y, x]` in Jy/pixel, not centred. `frequency` is in Hz, or else the reference."""
        return self.sky(chain, start, stop).intensity(frequency)

    def chunks(self) -> Iterator[tuple[int, int, int]]:
        """The chain, start and stop of each piece in which the draws are best read."""
        size = self.description.sampler.chunk
        for chain in range(self.chains):
            for start in range(0, self.draws_done, size):
                yield chain, start, min(start + size, self.draws_done)

    @cached_property
    def observed(self) -> tuple[list[Observation], list[HostArray]]:
        """The bands as they were fitted, and the gain segment of each of their rows."""
        return self._data("observed_data", self.description.bands)

    @cached_property
    def held_out(self) -> tuple[list[Observation], list[HostArray]]:
        """The scans that were set aside, in the form of `observed`. Empty if there are none."""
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

    @cached_property
    def _arrays(self) -> dict[str, Any]:
        return {}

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


def _unwrapped(values: HostArray, period: float) -> HostArray:
    if not (period and values.size):
        return values
    middle = np.angle(np.exp(2j * np.pi * values / period).mean()) / (2 * np.pi) % 1 * period
    return np.asarray(values - period * np.round((values - middle) / period))


def open_run(path: str | PathLike[str]) -> Run:
    """From a path or an fsspec URL."""
    place = Place.of(path)
    group = _root(place)
    if group is None:
        foreign = f"is not a chibi run, or its {ROOT} is damaged"
        raise ChibiError(f"{path} {foreign if is_present(place) else 'does not exist'}")
    facts: dict[str, Any] = dict(group.attrs)
    try:
        if facts["format_version"] > VERSION:
            raise ChibiError(
                f"{path} has format {facts['format_version']}, and this chibi_fn reads up "
                f"to {VERSION}: upgrade to open it"
            )
        description = Description.from_attributes(facts)
        batches = len(description.sampler.batches)
    except (KeyError, TypeError, ValueError) as error:
        raise ChibiError(f"the settings in {path} are damaged: {error!r}") from error
    checkpoints = Checkpoints(place)
    if checkpoints.are_listed():
        iterations = checkpoints.iterations(batches)
    else:
        iterations = iterations_unlisted(checkpoints, group, description)
    run = Run(place, group, description, iterations)
    if any(each.name == IMAGE for each in description.model.template):
        model = replace(description.model, mean_image=run._checked(MEAN_IMAGE, slice(None)))
        return replace(run, description=replace(description, model=model))
    return run


def is_run(path: str | PathLike[str]) -> bool:
    return _root(Place.of(path)) is not None


def _root(place: Place) -> zarr.Group | None:
    group = find_group(place)
    return group if group is not None and group.attrs.get("format") == FORMAT else None
