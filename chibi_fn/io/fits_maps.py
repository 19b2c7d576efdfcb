"""Maps written as FITS images, with east on the left."""

import math
import re
import unicodedata
from collections.abc import Mapping
from os import PathLike
from typing import Any

import numpy as np
from astropy.io import fits

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.images.sky_image import FLUX_UNIT


def write_image(path: str | PathLike[str], pixels: HostArray, grid: Grid, **facts: Any) -> None:
    """Write `pixels[y, x]`, replacing any file at `path`. `facts` go to `image_header`."""
    if np.shape(pixels) != grid.shape:
        raise ChibiError(f"pixels of shape {np.shape(pixels)} do not fill a grid of {grid.shape}")
    image = fits.PrimaryHDU(np.asarray(pixels, dtype=float)[:, ::-1])
    image.header.update(image_header(grid, **facts))
    image.writeto(path, overwrite=True)


def image_header(
    grid: Grid,
    *,
    unit: str = FLUX_UNIT,
    frequency: float | None = None,
    source: str = "",
    ra: float = 0.0,
    dec: float = 0.0,
    cards: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """For pixels with east on the left. `cards` are further header keywords."""
    described = {"OBJECT": source, "BUNIT": unit} | ({"FREQ": frequency} if frequency else {})
    header = _wcs_cards(grid, ra, dec) | described | dict(cards or {})
    return {key: _printable(value) for key, value in header.items()}


def _wcs_cards(grid: Grid, ra: float, dec: float) -> dict[str, Any]:
    return {
        "CTYPE1": "RA---SIN",
        "CRVAL1": math.degrees(ra) % 360,
        "CRPIX1": (grid.nx + 1) / 2 + grid.x0 / grid.dx,
        "CDELT1": -math.degrees(grid.dx),
        "CUNIT1": "deg",
        "CTYPE2": "DEC--SIN",
        "CRVAL2": math.degrees(dec),
        "CRPIX2": (grid.ny + 1) / 2 - grid.y0 / grid.dy,
        "CDELT2": math.degrees(grid.dy),
        "CUNIT2": "deg",
        "LONPOLE": 180.0,
        "RADESYS": "ICRS",
        "OBSRA": math.degrees(ra) % 360,
        "OBSDEC": math.degrees(dec),
    }


def _printable(value: Any) -> Any:
    """A header holds only printable ASCII: accents are dropped, and other characters become ?."""
    if isinstance(value, tuple):
        return tuple(map(_printable, value))
    if not isinstance(value, str):
        return value
    letters = (c for c in unicodedata.normalize("NFKD", value) if not unicodedata.combining(c))
    return re.sub("[^ -~]", "?", "".join(letters))
