"""FITS cubes of images at several frequencies."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

import numpy as np
from astropy.io import fits

from chibi_fn.backend import HostArray
from chibi_fn.images.grid import Grid
from chibi_fn.io.fits_maps import image_header

_TABLE = "WCS-TAB"


def write_cube(
    path: str | PathLike[str],
    planes: HostArray,
    grid: Grid,
    frequencies: Sequence[float],
    **facts: Any,
) -> None:
    """Write `planes[frequencies, y, x]`, for rising frequencies. `facts` go to `image_header`.

    Uneven frequencies go in a table, as in Greisen et al. 2006 (A&A 446, 747), section 6.
    """
    cube = fits.PrimaryHDU(np.asarray(planes, float)[None, ..., ::-1])
    cube.header.update(image_header(grid, frequency=frequencies[0], **facts))
    # Without a Stokes axis, eht-imaging would take the planes for I, Q, U and V.
    cube.header.update(CTYPE4="STOKES", CRVAL4=1.0, CRPIX4=1.0, CDELT4=1.0)
    steps = np.diff(frequencies) if len(frequencies) > 1 else np.ones(1)
    axis = {"CTYPE3": "FREQ", "CRVAL3": frequencies[0], "CRPIX3": 1.0, "CDELT3": steps.mean()}
    cube.header.update(axis | {"CUNIT3": "Hz", "SPECSYS": "TOPOCENT"})
    parts = [cube]
    if np.ptp(steps) > 1e-9 * frequencies[0]:
        lookup = {"PS3_0": _TABLE, "PS3_1": "FREQ"}
        cube.header.update(CTYPE3="FREQ-TAB", CRVAL3=1.0, CDELT3=1.0, **lookup)
        count, values = len(frequencies), np.reshape(frequencies, (1, -1, 1))
        column = fits.Column("FREQ", f"{count}D", unit="Hz", dim=f"(1,{count})", array=values)
        parts.append(fits.BinTableHDU.from_columns([column], name=_TABLE))
    fits.HDUList(parts).writeto(path)
