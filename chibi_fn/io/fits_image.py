"""FITS images, read onto a north-up grid in Jy/pixel."""

import math
import re
import warnings
import zlib
from os import PathLike
from typing import Any, Literal, TypeAlias

import numpy as np
from astropy.io import fits

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.images.sky_image import FLUX_UNIT, SkyImage
from chibi_fn.io.fits_wcs import axis_name, header_number, north_up, sky_axes

Orientation: TypeAlias = Literal["header", "east-left"] | None
"""Follow the header, or take the pixels as east left and north up. None asks when in doubt."""

MAX_PIXELS = 8192**2
_FLUX_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6}
_DAMAGE = (OSError, EOFError, TypeError, ValueError, KeyError, zlib.error, fits.VerifyError)


def read_image(path: str | PathLike[str], *, orientation: Orientation = None) -> SkyImage:
    """The Stokes I image of a FITS file, with offsets measured from its reference pixel."""
    try:
        # Astropy warns of every quirk of a header; what matters here is checked below.
        with (
            warnings.catch_warnings(action="ignore"),
            open(path, "rb") as file,  # noqa: PTH123
            fits.open(file, memmap=False) as parts,
        ):
            return _sky_image(_image_part(parts), orientation)
    except ChibiError as error:
        raise ChibiError(f"{path}: {error}") from error
    except _DAMAGE as error:
        detail = str(error).partition(",")[0]  # The rest is advice for astropy's own users.
        cause = getattr(error, "strerror", None) or f"not FITS, or cut short ({detail})"
        raise ChibiError(f"{path}: cannot be read: {cause}") from error


def _image_part(parts: Any) -> Any:
    for part in parts:
        if isinstance(part, fits.GroupsHDU):
            raise ChibiError("holds visibilities, not an image")
        if part.is_image and len(part.shape) >= 2:
            if math.prod(part.shape) > MAX_PIXELS:
                raise ChibiError(f"has over {MAX_PIXELS:,} pixels: cut out the source")
            return part
    raise ChibiError("holds no image")


def _sky_image(part: Any, orientation: Orientation) -> SkyImage:
    header = part.header
    east, north = sky_axes(header)
    pixels, grid = north_up(_stokes_i(part, (east, north)), header, orientation)
    scale, unit = _to_flux_per_pixel(header, grid)
    ra, dec = (
        math.radians(header_number(header, f"CRVAL{axis}", header_number(header, key, 0.0)))
        for axis, key in ((east, "OBSRA"), (north, "OBSDEC"))
    )
    return SkyImage(
        pixels * scale, grid, unit, _frequency(header), _text(header, "OBJECT"), ra, dec
    )


def _stokes_i(part: Any, sky: tuple[int, int]) -> HostArray:
    """The one plane that lies on the sky."""
    index = tuple(
        slice(None) if axis in sky else _plane(part.header, axis)
        for axis in range(len(part.shape), 0, -1)
    )
    return np.asarray(part.data[index], dtype=float)


def _plane(header: Any, axis: int) -> int:
    name, planes = axis_name(header, axis), header[f"NAXIS{axis}"]
    if planes == 1:
        return 0
    if name != "STOKES":
        raise ChibiError(f"is a cube of {planes} {name or 'unnamed'} planes: save one per file")
    codes = [_axis_value(header, axis, plane) for plane in range(planes)]
    if 1 not in codes:
        raise ChibiError("has no Stokes I plane")
    return codes.index(1)


def _axis_value(header: Any, axis: int, index: int) -> float:
    value, step, pixel = (
        header_number(header, f"{key}{axis}", 1.0) for key in ("CRVAL", "CDELT", "CRPIX")
    )
    return value + step * (index + 1 - pixel)


def _frequency(header: Any) -> float | None:
    on_axes = [_axis_value(header, n, 0) for n in range(1, 6) if axis_name(header, n) == "FREQ"]
    in_keywords = [header_number(header, key, 0.0) for key in ("FREQ", "RESTFRQ", "RESTFREQ")]
    return next((each for each in on_axes + in_keywords if each > 1), None)


def _to_flux_per_pixel(header: Any, grid: Grid) -> tuple[float, str]:
    """The factor to Jy/pixel and that unit; or 1 and the file's unit, if there is no way there."""
    unit = _text(header, "BUNIT")
    match = re.fullmatch(r"([mu]?)jy ?(?:/ ?(beam|pix|pixel)|(beam|pix|pixel)-1)?", unit.lower())
    if match is None:
        return 1.0, unit
    if "beam" not in match.groups():
        return _FLUX_PREFIXES[match[1]], FLUX_UNIT
    major, minor = (math.radians(header_number(header, key, 0.0)) for key in ("BMAJ", "BMIN"))
    if major <= 0 or minor <= 0:
        return 1.0, unit
    beam_area = math.pi * major * minor / math.log(16)
    return _FLUX_PREFIXES[match[1]] * grid.dx * grid.dy / beam_area, FLUX_UNIT


def _text(header: Any, key: str) -> str:
    try:
        return str(header.get(key) or "").strip()
    except fits.VerifyError:
        return ""
