"""Maps written as FITS images and cubes, with east on the left.

The axes are RA, Dec, frequency and Stokes, as AIPS writes them. The reference pixel is the phase
centre. eht-imaging ignores it and takes the middle of the array, so the two are made to agree.
"""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np
from astropy.io import fits
from astropy.wcs import WCS

from chibi_fn.backend import HostArray
from chibi_fn.data.dates import date_of
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.images.sky_image import FLUX_UNIT

_BRIGHTNESS_UNITS = "JY/PIXEL", "JY/BEAM"
"""VIDA.jl and Comrade know them only in capitals."""
_TABLE = "WCS-TAB"


def write_image(
    path: str | PathLike[str],
    pixels: HostArray,
    grid: Grid,
    *,
    frequency: float | None = None,
    **facts: Any,
) -> None:
    """Write `pixels[y, x]`, replacing any file at `path`. Without a frequency it has two axes.

    `facts` are the `unit`, `source`, `ra` and `dec` in radians, `mjd`, and further header `cards`.
    A field that is off centre is padded: with zeros if it is in Jy, or else with NaN.
    """
    if np.shape(pixels) != grid.shape:
        raise ChibiError(f"pixels of shape {np.shape(pixels)} do not fill a grid of {grid.shape}")
    if frequency:
        write_cube(path, np.asarray(pixels)[None], grid, [frequency], **facts)
    else:
        _sky_part(pixels, grid, **facts).writeto(path, overwrite=True)


def write_cube(
    path: str | PathLike[str],
    planes: HostArray,
    grid: Grid,
    frequencies: Sequence[float],
    **facts: Any,
) -> None:
    """Write `planes[frequencies, y, x]`, for rising frequencies, with `write_image`'s `facts`."""
    cube = _sky_part(planes[None], grid, **facts)
    axis, tables = _even_axis(frequencies), []
    if not is_even(frequencies):
        axis, tables = _uneven_axis(cube.header), [_frequency_table(frequencies)]
    cube.header.update(axis | _axis(4, "STOKES") | {"FREQ": frequencies[0]})
    fits.HDUList([cube, *tables]).writeto(path, overwrite=True)


def facts_of(bands: Sequence[Observation]) -> dict[str, Any]:
    """What `write_image` records of an observation. Data from plain arrays may have no date."""
    start = min(float(band.time.min()) for band in bands)
    place = {key: getattr(bands[0], key) for key in ("source", "ra", "dec")}
    return place | {"mjd": start if start > 0 else None}


def is_even(frequencies: Sequence[float]) -> bool:
    return len(frequencies) < 3 or bool(np.ptp(np.diff(frequencies)) <= 1e-9 * frequencies[0])


def _axis(
    number: int | str, name: str, value: float = 1.0, step: float = 1.0, unit: str = ""
) -> dict[str, Any]:
    cards = {"CTYPE": name, "CRVAL": value, "CRPIX": 1.0, "CDELT": step, "CUNIT": unit}
    return {f"{key}{number}": each for key, each in cards.items()}


def _even_axis(frequencies: Sequence[float]) -> dict[str, Any]:
    step = np.diff(frequencies).mean() if len(frequencies) > 1 else 1.0
    return _axis(3, "FREQ", frequencies[0], step, "Hz") | {"SPECSYS": "TOPOCENT"}


def _uneven_axis(sky: fits.Header) -> dict[str, Any]:
    """The planes are only counted. The alternative WCS, F, looks their frequencies up in a table.

    That is Greisen et al. 2006 (A&A 446, 747), section 6. CASA cannot read it.
    """
    same = {f"{key}F": sky[key] for key in (*sky["C*[12]"], "LONPOLE", "RADESYS")}
    lookup = _axis("3F", "FREQ-TAB", unit="Hz") | {"PS3_0F": _TABLE, "PS3_1F": "FREQ"}
    return _axis(3, "PLANE") | same | lookup | _axis("4F", "STOKES") | {"SPECSYSF": "TOPOCENT"}


def _frequency_table(frequencies: Sequence[float]) -> Any:
    count, values = len(frequencies), np.reshape(frequencies, (1, -1, 1))
    column = fits.Column("FREQ", f"{count}D", unit="Hz", dim=f"(1,{count})", array=values)
    return fits.BinTableHDU.from_columns([column], name=_TABLE)


def _sky_part(
    maps: HostArray,
    grid: Grid,
    *,
    unit: str = FLUX_UNIT,
    source: str = "",
    ra: float = 0.0,
    dec: float = 0.0,
    mjd: float | None = None,
    cards: Mapping[str, Any] | None = None,
) -> Any:
    is_brightness = unit.upper() in _BRIGHTNESS_UNITS
    maps, grid = _centred(np.asarray(maps, float), grid, 0.0 if is_brightness else math.nan)
    header = _wcs_cards(grid, ra, dec)
    header |= {"OBJECT": source, "BUNIT": unit.upper() if is_brightness else unit}
    if mjd is not None:
        date = f"{date_of(mjd):%Y-%m-%dT%H:%M:%S.%f}"
        # eht-imaging reads only MJD.
        header |= {"DATE-OBS": date, "TIMESYS": "UTC", "MJD-OBS": mjd, "MJD": mjd}
    part = fits.PrimaryHDU(maps[..., ::-1])
    part.header.update({key: _printable(v) for key, v in (header | dict(cards or {})).items()})
    return part


def _centred(maps: HostArray, grid: Grid, fill: float) -> tuple[HostArray, Grid]:
    """With whole rows and columns added, to bring the middle within ¼ pixel of the phase centre.

    A field that does not hold the phase centre would need any number, and stays as it is.
    """
    west, south = round(2 * grid.x0 / grid.dx), round(2 * grid.y0 / grid.dy)
    if abs(west) > grid.nx or abs(south) > grid.ny:
        return maps, grid
    sides = [(0, 0)] * (maps.ndim - 2) + [(max(n, 0), max(-n, 0)) for n in (south, west)]
    padded = np.pad(maps, sides, constant_values=fill)
    x0, y0 = grid.x0 - west * grid.dx / 2, grid.y0 - south * grid.dy / 2
    return padded, replace(grid, nx=padded.shape[-1], ny=padded.shape[-2], x0=x0, y0=y0)


def _wcs_cards(grid: Grid, ra: float, dec: float) -> dict[str, Any]:
    """OBSRA and OBSDEC are the middle of the array, where eht-imaging takes them to be."""
    cards = _axis(1, "RA---SIN", math.degrees(ra) % 360, -math.degrees(grid.dx), "deg")
    cards |= _axis(2, "DEC--SIN", math.degrees(dec), math.degrees(grid.dy), "deg")
    cards["CRPIX1"] = (grid.nx + 1) / 2 + grid.x0 / grid.dx
    cards["CRPIX2"] = (grid.ny + 1) / 2 - grid.y0 / grid.dy
    cards |= {"LONPOLE": 180.0, "RADESYS": "ICRS"}
    east, north = WCS(cards).wcs_pix2world((grid.nx - 1) / 2, (grid.ny - 1) / 2, 0)
    return cards | {"OBSRA": float(east) % 360, "OBSDEC": float(north)}


def _printable(value: Any) -> Any:
    """A header holds only printable ASCII: accents are dropped, and other characters become ?."""
    if isinstance(value, tuple):
        return tuple(map(_printable, value))
    if not isinstance(value, str):
        return value
    letters = (c for c in unicodedata.normalize("NFKD", value) if not unicodedata.combining(c))
    return re.sub("[^ -~]", "?", "".join(letters))
