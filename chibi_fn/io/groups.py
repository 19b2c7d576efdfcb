"""Opening Zarr groups and arrays that anyone may have written, without running code from them."""

from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import zarr

from chibi_fn.errors import ChibiError
from chibi_fn.io.places import Forbidden, Place

ROOT = "zarr.json"
DAMAGE = (ValueError, RuntimeError, KeyError, TypeError, AttributeError)
"""What Zarr raises on bad metadata or a bad chunk."""
_CODECS = {"bytes", "vlen-utf8", "zstd", "crc32c"}


def is_present(place: Place) -> bool:
    """Whether a group, or anything else, is there. A host may show files but no folders."""
    with suppress(Forbidden):
        if (place + f"/{ROOT}").exists():
            return True
    return place.exists()


def open_group(place: Place, mode: Literal["r", "r+"] = "r") -> zarr.Group:
    """Take its arrays with `safe_array` alone."""
    return zarr.open_group(location_of(place), mode=mode, zarr_format=3)


def location_of(place: Place) -> Path | str:
    """For Zarr. As text, a local path with "::" in it would be taken for a URL."""
    return Path(place.path) if place.is_local else place.address


def find_group(place: Place) -> zarr.Group | None:
    """None where there is no sound group. A place that cannot be read is an error."""
    with place.reading(), suppress(FileNotFoundError, *DAMAGE):
        return open_group(place)
    return None


def safe_array(group: zarr.Group, path: str, place: Place) -> Any:
    """Format 2 can name pickle as a codec, even from a format 3 group's consolidated metadata."""
    with place.reading():
        array: Any = group.get(path)
    if array is None:
        raise ChibiError(f"{place.address} has no array {path}")
    if (
        not isinstance(array, zarr.Array)
        or array.metadata.zarr_format != 3
        or {codec.to_dict()["name"] for codec in array.metadata.codecs} - _CODECS
    ):
        raise ChibiError(f"{place.address}/{path} has codecs that chibi_fn does not write")
    return array
