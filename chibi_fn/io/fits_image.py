"""FITS images, read onto a north-up grid in Jy/pixel."""

import math
import re
import warnings
import zlib
from collections.abc import Sequence
from itertools import product
from os import PathLike
from typing import Any, Literal, TypeAlias

import numpy as np
from astropy import units
from astropy.io import fits

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.sky_image import FLUX_UNIT, SkyImage
from chibi_fn.io.fits.axes import check_polarisation_cards, frequency_of, intensity_planes
from chibi_fn.io.fits.wcs import header_number, header_text, north_up, pixel_area, sky_axes

Orientation: TypeAlias = Literal["header", "east-left"] | None
"""Follow the header, or take the pixels as east left and north up. None asks when in doubt."""

MAX_PIXELS = 8192**2
_FLUX_PREFIXES = {"": 1.0, "m": 1e-3, "u": 1e-6}
_FLUX_FORMS = re.compile(r"([mu]?)jy(?:/(beam|pix|pixel)|[.*]?(beam|pix|pixel)\W*-1\)?)?")
_AIPS_BEAM = re.compile(r"AIPS\s+CLEAN\s+BMAJ\s*=\s*(\S+)\s+BMIN\s*=\s*(\S+)")
"""In degrees. The lines of single tasks, such as CONVL, are in arcseconds and may be outdated."""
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
            return _sky_image(parts, orientation)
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


def _sky_image(parts: Any, orientation: Orientation) -> SkyImage:
    part = _image_part(parts)
    header = part.header
    east, north = sky_axes(header)
    pixels, grid = north_up(_stokes_i(part, (east, north)), header, orientation)
    scale, unit = _to_flux_per_pixel(header, parts)
    ra, dec = (
        math.radians(header_number(header, f"CRVAL{axis}", header_number(header, key, 0.0)))
        for axis, key in ((east, "OBSRA"), (north, "OBSDEC"))
    )
    return SkyImage(
        pixels * scale, grid, unit, frequency_of(header), header_text(header, "OBJECT"), ra, dec
    )


def _stokes_i(part: Any, sky: tuple[int, int]) -> HostArray:
    """The one plane that lies on the sky."""
    check_polarisation_cards(part.header)
    choices: list[Sequence[int | slice]] = [
        [slice(None)] if axis in sky else intensity_planes(part.header, axis)
        for axis in range(len(part.shape), 0, -1)
    ]
    planes = [part.data[index] for index in product(*choices)]
    return np.asarray(np.mean(planes, axis=0, dtype=float))


def _to_flux_per_pixel(header: Any, parts: Any) -> tuple[float, str]:
    """The factor to Jy/pixel and that unit; or 1 and the file's unit, if there is no way there."""
    unit = header_text(header, "BUNIT")
    # Astropy writes "beam-1 Jy".
    words = sorted(unit.lower().split(), key=lambda word: "jy" not in word)
    if not (match := _FLUX_FORMS.fullmatch("".join(words))):
        return 1.0, unit
    if "beam" not in match.groups():
        return _FLUX_PREFIXES[match[1]], FLUX_UNIT
    major, minor = map(math.radians, _beam(header, parts))
    if not (major > 0 and minor > 0):
        return 1.0, unit
    beam_area = math.pi * major * minor / math.log(16)
    return _FLUX_PREFIXES[match[1]] * pixel_area(header) / beam_area, FLUX_UNIT


def _beam(header: Any, parts: Any) -> tuple[float, float]:
    """The FWHMs in degrees, or zeros: from keywords, CASA's table, or AIPS's last word on them."""
    major, minor = (header_number(header, key, 0.0) for key in ("BMAJ", "BMIN"))
    if major > 0 and minor > 0:
        return major, minor
    if header.get("CASAMBM") and "BEAMS" in parts:
        table = parts["BEAMS"]
        first = table.data[np.argmin(table.data["POL"])]
        major, minor = (
            units.Quantity(float(first[key]), table.columns[key].unit or "arcsec").to_value("deg")
            for key in ("BMAJ", "BMIN")
        )
        return major, minor
    stated = _AIPS_BEAM.findall("\n".join(header.get("HISTORY", ())))
    return (float(stated[-1][0]), float(stated[-1][1])) if stated else (0.0, 0.0)
