"""The arrays of a run, made or enlarged so that a kill at any moment leaves it whole."""

import uuid
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec
from zarr.storage import MemoryStore

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import UAS
from chibi_fn.io.groups import ROOT
from chibi_fn.io.places import Inaccessible, Place
from chibi_fn.io.run.checkpoints import Checkpoints
from chibi_fn.io.run.description import Description
from chibi_fn.io.run.observed import band_columns
from chibi_fn.model.gain_layout import gain_sites
from chibi_fn.model.hyperpriors import scalars_of
from chibi_fn.model.spec import ModelSpec
from chibi_fn.sampling.nuts import Report

MEAN_IMAGE = "constant_data/mean_image"
_DIMENSIONS = ("chain", "draw", "x", "y", "term", "map", "band", "gain")
_LIST_CHUNK = 2**18

Data: TypeAlias = tuple[Sequence[Observation], Sequence[HostArray]]
"""Bands, and the gain segment of each of their rows."""


class Drawn(NamedTuple):
    """An array that has a value in each draw."""

    path: str
    dimensions: tuple[str, ...] = ()
    """After chain and draw."""
    unit: str = ""


def drawn_arrays(model: ModelSpec, bands: int) -> list[Drawn]:
    own = [Drawn("intensity", ("y", "x"), "Jy/pixel")]
    own += [Drawn("alpha", ("term", "y", "x"))] if model.law is None and model.order else []
    own += [Drawn(each.name, ("y", "x"), each.unit) for each in model.law_maps]
    for each in scalars_of(model, bands):
        own.append(Drawn(each.name, (each.dimension,) if each.dimension else (), each.unit))
    own += [Drawn("total_flux", ("band",), "Jy")] if model.has_outer_flux else []
    if model.fits_gains:
        own += [Drawn("gain_amplitude", ("gain",)), Drawn("gain_phase", ("gain",), "rad")]
    return [
        *(each._replace(path=f"posterior/{each.path}") for each in own),
        Drawn("sample_stats/reduced_chi2", ("band",)),
        *(Drawn(f"sample_stats/{name}") for name in Report._fields),
    ]


def require_distinct_arrays(model: ModelSpec, bands: int) -> None:
    """A user's law or template may give a name that is taken."""
    paths = [each.path for each in drawn_arrays(model, bands)]
    paths += [f"posterior/{name}" for name in _DIMENSIONS]
    for path in paths:
        if paths.count(path) > 1:
            raise ChibiError(f"a run has its own {path}: give that map or parameter another name")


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
    files = _files(description, bands, segments, held_out)
    _write_all(place, {k: v for k, v in files.items() if k.endswith(ROOT) or "/draw/" in k})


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
    root = zarr.create_group(store, zarr_format=3, attributes=description.attributes())
    _add_observed(root.create_group("observed_data"), bands, segments)
    if held_out[0]:
        names: Any = {"stations": [list(band.stations) for band in held_out[0]]}
        _add_observed(root.create_group("held_out_data", attributes=names), *held_out)
    coordinates = _coordinates(description, bands)
    if description.model.fits_gains:
        coordinates["gain"] = _add_gain_table(root.create_group("constant_data"), bands, segments)
    if (pixels := description.model.mean_image) is not None:
        style: Any = {
            "fill_value": np.nan,
            "compressors": Crc32cCodec(),
            "dimension_names": ["y", "x"],
        }
        root.create_array(MEAN_IMAGE, data=pixels, chunks=pixels.shape, **style)
    _add_drawn(root, description, coordinates)
    with warnings.catch_warnings():
        # Zarr says that this is not yet in its specification. Xarray expects it.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        zarr.consolidate_metadata(store)
    return {key: buffer.to_bytes() for key, buffer in memory.items()}


def _coordinates(description: Description, bands: Sequence[Observation]) -> dict[str, HostArray]:
    model = description.model
    return {
        "chain": np.arange(description.sampler.chains),
        "draw": np.arange(description.draws),
        "x": model.grid.x / UAS,
        "y": model.grid.y / UAS,
        "term": np.arange(1, model.order + 1),
        "map": np.arange(model.field_count),
        "band": np.arange(len(bands)),
    }


def _add_observed(group: Any, bands: Sequence[Observation], segments: Sequence[HostArray]) -> None:
    for name, values in band_columns(bands, segments).items():
        _add_list(group, name, values, "visibility")


def _add_gain_table(
    group: Any, bands: Sequence[Observation], segments: Sequence[HostArray]
) -> HostArray:
    sites = gain_sites(bands, segments)
    names, station = np.unique(sites.station, return_inverse=True)
    _add_list(group, "gain_band", sites.band, "gain")
    _add_list(group, "gain_time", sites.time, "gain", units="MJD")
    _add_list(group, "gain_station", station, "gain", names=names.tolist())
    return np.arange(len(station))


def _add_drawn(root: Any, description: Description, coordinates: dict[str, HostArray]) -> None:
    used: dict[tuple[str, str], None] = {}
    for path, own, units in drawn_arrays(description.model, len(description.bands)):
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
