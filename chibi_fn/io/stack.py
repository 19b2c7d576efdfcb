"""An image stack: many images on one grid, as a chunked Zarr group that xarray opens.

It holds `images[image, y, x]` with coordinates `x` (east) and `y` (north) in µas, and `name`.
Unwritten pixels read as NaN, chunks carry a checksum, and the attribute `complete` is set last.
"""

import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from os import PathLike
from typing import Any

import numpy as np
import zarr
from zarr.codecs import Crc32cCodec, ZstdCodec

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import UAS, Grid
from chibi_fn.images.sky_image import FLUX_UNIT, SkyImage
from chibi_fn.io.groups import DAMAGE, find_group, is_present, location_of, safe_array
from chibi_fn.io.places import Forbidden, Place

FORMAT, VERSION = "chibi image stack", 1
_CHUNK_PIXELS, _CHUNK_IMAGES = 2**18, 64


@dataclass(frozen=True)
class Stack:
    """An open stack. Its pixels stay in the store until they are asked for."""

    path: str
    place: Place
    arrays: dict[str, Any]
    facts: dict[str, Any]
    grid: Grid

    def __len__(self) -> int:
        return int(self.arrays["images"].shape[0])

    @property
    def identity(self) -> str:
        """Differs between two stacks that were written to one path."""
        return str(self.facts["identity"])

    def names(self) -> list[str]:
        stored = [""] * len(self)
        # Zarr stores nothing for names that are all empty, and some hosts forbid what is absent.
        with suppress(*() if self.place.is_local else (Forbidden,)), self.place.reading():
            try:
                stored = self.arrays["name"][:].tolist()
            except DAMAGE as error:
                raise ChibiError(f"{self.path}: its names are damaged ({error})") from error
        return [name or f"{self.path}[{index}]" for index, name in enumerate(stored)]

    def images(self, rows: range) -> Iterator[SkyImage | ChibiError]:
        """Each image in turn, or in its place the reason why it cannot be read."""
        array, unit = self.arrays["images"], self.facts["unit"]
        size = array.chunks[0]
        for chunk in range(rows.start // size, -(-rows.stop // size)):
            start, stop = max(rows.start, chunk * size), min(rows.stop, (chunk + 1) * size)
            lost = f"chunk {chunk} of {self.path} is"
            block = self._block(start, stop)
            if isinstance(block, Exception):
                yield from [ChibiError(f"{lost} damaged ({type(block).__name__})")] * (stop - start)
                continue
            blank = ChibiError(f"{lost} missing, or this image is blank")
            yield from (blank if np.isnan(p).all() else SkyImage(p, self.grid, unit) for p in block)

    def _block(self, start: int, stop: int) -> HostArray | Exception:
        """A bad chunk spoils its own images. A host that is out of reach stops the job."""
        damage = (OSError, *DAMAGE) if self.place.is_local else DAMAGE
        with self.place.reading():
            try:
                return np.asarray(self.arrays["images"][start:stop], dtype=float)
            except damage as error:
                return error


def open_stack(path: str | PathLike[str]) -> Stack:
    """A complete stack, from a path or an fsspec URL."""
    place = Place.of(path)
    group = find_group(place)
    if group is None or group.attrs.get("format") != FORMAT:
        raise ChibiError(_foreign(path) if is_present(place) else f"{path} does not exist")
    facts: dict[str, Any] = dict(group.attrs)
    if facts["version"] > VERSION:
        raise ChibiError(f"{path} was written by a newer chibi_fn: upgrade to read it")
    with place.reading():
        is_whole = facts.get("complete") and "images" in group and "name" in group
    if not is_whole:
        raise ChibiError(f"{path} is an unfinished stack: delete it and make it again")
    arrays = {name: safe_array(group, name, place) for name in ("images", "name")}
    return Stack(str(path), place, arrays, facts, Grid(**facts["grid"]))


def _foreign(path: str | PathLike[str]) -> str:
    return (
        f"{path} is neither a run nor an image stack, so its pixel size and orientation are "
        "unknown: make a stack with `chibi stack` or chibi_fn.write_stack"
    )


def write_stack(
    path: str | PathLike[str],
    images: Any,
    grid: Grid,
    *,
    names: Sequence[str] | None = None,
    unit: str = FLUX_UNIT,
) -> None:
    """Store `images[n, y, x]`, with x growing to the east, a chunk at a time.

    They may be any array that can be sliced, such as NumPy's, Dask's or Zarr's. float32 stays so.
    """
    if tuple(images.shape[1:]) != grid.shape or not images.shape[0]:
        raise ChibiError(f"images of shape {images.shape} are no stack on a grid of {grid.shape}")
    labels = [""] * images.shape[0] if names is None else names
    if len(labels) != images.shape[0]:
        raise ChibiError(f"there are {len(labels)} names for {images.shape[0]} images")
    dtype = "float32" if images.dtype == np.float32 else "float64"
    fill_stack(path, lambda rows: np.asarray(images[rows]), grid, labels, unit=unit, dtype=dtype)


def fill_stack(
    path: str | PathLike[str],
    block: Callable[[slice], HostArray],
    grid: Grid,
    names: Sequence[str],
    *,
    unit: str,
    dtype: str = "float64",
) -> None:
    """Make a new stack from `block(rows)`. If that fails, nothing is left behind."""
    place = Place.of(path)
    place.claim_folder()
    try:
        facts: Any = {"format": FORMAT, "version": VERSION, "grid": asdict(grid), "unit": unit}
        with place.writing():
            group = zarr.create_group(location_of(place), zarr_format=3, attributes=facts)
            images = _create_arrays(group, grid, names, dtype)
        for start in range(0, len(names), images.chunks[0]):
            rows = slice(start, min(start + images.chunks[0], len(names)))
            pixels = block(rows)
            with place.writing():
                images[rows] = pixels
        with place.writing():
            group.update_attributes({"identity": uuid.uuid4().hex, "complete": True})
    except BaseException:
        place.remove_folder()
        raise


def _create_arrays(group: Any, grid: Grid, names: Sequence[str], dtype: str) -> Any:
    checked = {"compressors": (ZstdCodec(level=1), Crc32cCodec())}
    for axis, centres in ("x", grid.x), ("y", grid.y):
        group.create_array(
            axis, data=centres / UAS, dimension_names=[axis], attributes={"units": "uas"}
        )
    labels = group.create_array(
        "name", shape=len(names), dtype=str, dimension_names=["image"], **checked
    )
    labels[:] = np.array(
        [name.encode(errors="backslashreplace").decode() for name in names], dtype=object
    )
    return group.create_array(
        "images",
        shape=(len(names), *grid.shape),
        chunks=(min(max(_CHUNK_PIXELS // grid.size, 1), _CHUNK_IMAGES), *grid.shape),
        dtype=dtype,
        fill_value=np.nan,
        dimension_names=["image", "y", "x"],
        **checked,
    )
