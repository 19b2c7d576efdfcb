"""The arrays of a run, made or enlarged so that a kill at any moment leaves it whole."""

import uuid
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import MemoryStore

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.images.grid import UAS
from chibi_fn.io.groups import ROOT
from chibi_fn.io.places import Inaccessible, Place
from chibi_fn.io.run.checkpoints import Checkpoints
from chibi_fn.io.run.description import Description
from chibi_fn.io.run.observed import band_columns
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.model.parameters import Block
from chibi_fn.sampling.nuts import Report

_LIST_CHUNK = 2**18

Data: TypeAlias = tuple[Sequence[Observation], Sequence[HostArray]]
"""Bands, and the gain segment of each of their rows."""


def drawn_arrays(description: Description) -> dict[str, Block]:
    """Those that have a value in each draw, by path."""
    statistics = [Block("reduced_chi2", ("band",)), *map(Block, Report._fields)]
    groups = {"posterior": description.blocks, "sample_stats": statistics}
    return {f"{group}/{each.name}": each for group, blocks in groups.items() for each in blocks}


def create_run(
    place: Place,
    description: Description,
    bands: Sequence[Observation],
    segments: Sequence[HostArray],
    held_out: Data = ((), ()),
) -> None:
    """Make a run with no draws. Where something already is, nothing is touched."""
    files = _files(description, bands, segments, held_out)
    if place.exists():
        raise place.taken()
    if place.is_local:
        draft = place + f".{uuid.uuid4().hex[:8]}.partial"
    else:
        # A remote folder cannot be renamed into place. Of two makers, only one writes this file.
        draft, checkpoints = place, Checkpoints(place)
        checkpoints.claim.publish(description.identity.encode(), scratch=checkpoints.folder)
    try:
        _write_all(draft, files)
        if place.is_local:
            with place.writing():
                Path(draft.path).rename(place.path)
    except BaseException as error:
        draft.remove_folder()
        if not isinstance(error, Inaccessible):
            raise
        if place.is_local and place.exists():
            raise place.taken() from error
        raise Inaccessible(f"{error}. No run was made") from error


def enlarge_run(
    place: Place,
    description: Description,
    bands: Sequence[Observation],
    segments: Sequence[HostArray],
    held_out: Data = ((), ()),
) -> None:
    """Make room for `description.draws`. Readers go by the root, which changes last."""

    def is_due(key: str) -> bool:
        # A run of an older format lacks some columns of the data.
        return key.endswith(ROOT) or "/draw/" in key or not (place + f"/{key}").exists()

    files = _files(description, bands, segments, held_out)
    _write_all(place, {key: data for key, data in files.items() if is_due(key)})


def _write_all(place: Place, files: dict[str, bytes]) -> None:
    for key in sorted(files, key=lambda key: key == ROOT):
        (place + f"/{key}").replace(files[key])


def _files(
    description: Description,
    bands: Sequence[Observation],
    segments: Sequence[HostArray],
    held_out: Data,
) -> dict[str, bytes]:
    memory: dict[str, Any] = {}
    store = MemoryStore(memory)
    arrays: dict[str, HostArray] = {}
    root = zarr.create_group(store, zarr_format=3, attributes=description.attributes(arrays))
    _add_observed(root.create_group("observed_data"), bands, segments)
    if held_out[0]:
        names: Any = {"stations": [list(band.stations) for band in held_out[0]]}
        _add_observed(root.create_group("held_out_data", attributes=names), *held_out)
    coordinates = _coordinates(description, bands)
    if description.model.gains:
        coordinates["gain"] = _add_gain_table(root.create_group("constant_data"), bands, segments)
    for name, values in arrays.items():
        axes = ["y", "x"] if name == "mean_image" else [f"{name}_{n}" for n in range(values.ndim)]
        style: Any = {"fill_value": np.nan, "compressors": Crc32cCodec(), "dimension_names": axes}
        root.create_array(f"constant_data/{name}", data=values, chunks=values.shape, **style)
    _add_drawn(root, description, coordinates)
    with warnings.catch_warnings():
        # Zarr says that this is not yet in its specification. Xarray expects it.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store)
    return {key: buffer.to_bytes() for key, buffer in memory.items()}


def _coordinates(description: Description, bands: Sequence[Observation]) -> dict[str, HostArray]:
    model = description.model
    sizes = {"chain": description.sampler.chains, "draw": description.draws, "band": len(bands)}
    sizes |= {
        name: len(b.is_free) for b in description.blocks if b.is_free for name in b.dimensions
    }
    found: dict[str, HostArray] = {name: np.arange(size) for name, size in sizes.items()}
    if model.has_image:
        found |= {
            "x": model.grid.x / UAS,
            "y": model.grid.y / UAS,
            "term": 1 + np.arange(len(model.maps)),
        }
    return found


def _add_observed(group: Any, bands: Sequence[Observation], segments: Sequence[HostArray]) -> None:
    for name, values in band_columns(bands, segments).items():
        _add_list(group, name, values, "visibility")


def _add_gain_table(
    group: Any, bands: Sequence[Observation], segments: Sequence[HostArray]
) -> HostArray:
    sites = gain_sites(Visibilities.of(bands, segments))
    names, station = np.unique(sites.station, return_inverse=True)
    _add_list(group, "gain_band", sites.band, "gain")
    _add_list(group, "gain_time", sites.time, "gain", units="MJD")
    _add_list(group, "gain_station", station, "gain", names=names.tolist())
    return np.arange(len(station))


def _add_drawn(root: Any, description: Description, coordinates: dict[str, HostArray]) -> None:
    used: dict[tuple[str, str], None] = {}
    for path, (_, own, units, *_) in drawn_arrays(description).items():
        dimensions = ("chain", "draw", *own)
        shape = tuple(len(coordinates[name]) for name in dimensions)
        used |= dict.fromkeys((path.partition("/")[0], name) for name in dimensions)
        root.create_array(
            path,
            shape=shape,
            chunks=(1, description.sampler.chunk, *shape[2:]),
            dtype="float32" if "x" in own else "float64",
            fill_value=np.nan,
            compressors=Crc32cCodec(),
            dimension_names=dimensions,
            attributes={"units": units} if units else {},
        )
    for group, name in used:
        units_of = {"units": "uas"} if name in ("x", "y") else {}
        _add_list(root[group], name, coordinates[name], name, **units_of)


def _add_list(group: Any, name: str, values: HostArray, dimension: str, **attributes: Any) -> None:
    """Its fill value never occurs in it, so a lost chunk shows."""
    group.create_array(
        name,
        data=values,
        chunks=(4096 if name == "draw" else min(len(values), _LIST_CHUNK),),
        fill_value=np.nan if values.dtype.kind == "f" else -1,
        compressors=Crc32cCodec(),
        dimension_names=[dimension],
        attributes=attributes,
    )
