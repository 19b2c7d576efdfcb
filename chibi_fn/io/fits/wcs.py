"""Where the pixels of a FITS image lie on the sky.

Only the linear part of the WCS (Calabretta and Greisen 2002) matters over a radio image's field.
It is read here because `astropy.wcs` refuses or misplaces some common VLBI headers.
"""

import math
from typing import Any

import numpy as np
from astropy import units
from astropy.io import fits

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid

_MIRRORED = (
    "has the header of an older Comrade file (CTYPE2 'DEC---SIN', positive CDELT1), which may "
    "mirror the sky: say which is right with --orientation east-left (the pixels are east left and "
    "north up, as Comrade wrote them) or --orientation header"
)


def header_number(header: Any, key: str, default: float) -> float:
    """The value of an optional keyword. One that is blank or not a number counts as absent."""
    try:
        return float(header.get(key, default))
    except (TypeError, ValueError, fits.VerifyError):
        return default


def header_text(header: Any, key: str) -> str:
    try:
        return str(header.get(key) or "").strip()
    except fits.VerifyError:
        return ""


def matrix_card(header: Any, matrix: str, row: int, column: int) -> str:
    """The keyword of an element of PC or CD: as in the standard, or in the drafts before it."""
    forms = f"{row}_{column}", f"{row:02}_{column:02}", f"{row:03}{column:03}"
    return matrix + next((form for form in forms if matrix + form in header), forms[0])


def axis_name(header: Any, axis: int) -> str:
    """The axis's type without its projection, such as RA or FREQ."""
    return header_text(header, f"CTYPE{axis}").split("-")[0].strip().upper()


def sky_axes(header: Any) -> tuple[int, int]:
    """The numbers of the right ascension and declination axes."""
    names = [axis_name(header, axis) for axis in range(1, header["NAXIS"] + 1)]
    if "RA" in names and "DEC" in names:
        return names.index("RA") + 1, names.index("DEC") + 1
    if any(names[:2]):
        raise ChibiError(f"has axes {names[0]} and {names[1]}, not right ascension and declination")
    return 1, 2


def north_up(plane: HostArray, header: Any, orientation: str | None) -> tuple[HostArray, Grid]:
    """The sky plane as `[y, x]` and its grid. Only an oblique rotation needs interpolation."""
    axes = sky_axes(header)
    pixels = plane.T if axes[0] > axes[1] else plane
    steps = _oriented(_steps(header, axes), header, orientation)
    middle = (np.array(pixels.shape[::-1]) + 1) / 2
    reference = [_geometry(header, f"CRPIX{n}", at) for n, at in zip(axes, middle, strict=True)]
    centre = steps @ (middle - reference)
    size = np.abs(steps)
    if size[0, 0] + size[1, 1] < 1e-9 * size.max():
        pixels, steps, size = pixels.T, steps[:, ::-1], size[:, ::-1]
    if size[0, 1] + size[1, 0] > 1e-9 * size.max():
        return _derotate(pixels, steps, centre)
    pixels = pixels[:: int(np.sign(steps[1, 1])), :: int(np.sign(steps[0, 0]))]
    return pixels, Grid(*pixels.shape[::-1], *map(float, (*size.diagonal(), *centre)))


def pixel_area(header: Any) -> float:
    """Of the file's own pixels, in steradians."""
    return float(abs(np.linalg.det(_steps(header, sky_axes(header)))))


def _geometry(header: Any, key: str, default: float) -> float:
    """A keyword that moves pixels: if it is there, it must be a number."""
    value = header_number(header, key, math.nan) if key in header else default
    if not math.isfinite(value):
        raise ChibiError(f"{key} is not a number")
    return value


def _steps(header: Any, axes: tuple[int, int]) -> HostArray:
    """Radians to the east and north (rows) for a step along each of the two axes (columns)."""
    scale = np.diag([_geometry(header, f"CDELT{axis}", 0.0) for axis in axes])
    turn, angle = _matrix(header, "PC", axes, np.eye(2)), _aips_rotation(header, axes)
    steps = _matrix(header, "CD", axes, np.zeros((2, 2))) if turn is None else scale @ turn
    if steps is None:
        steps = _rotation(angle) @ scale
    elif angle % 180 and not (steps[0, 1] or steps[1, 0]):
        raise ChibiError(
            f"CROTA turns the image by {angle:g}°, but its PC or CD matrix does not: "
            "remove the one that is wrong"
        )
    steps = np.diag([_radians_per_unit(header, axis) for axis in axes]) @ steps
    if np.linalg.det(steps) == 0:
        raise ChibiError("has no pixel size (CDELT or CD)")
    return np.asarray(_rotation(180 - _geometry(header, "LONPOLE", 180.0)) @ steps)


def _matrix(header: Any, name: str, axes: tuple[int, int], absent: HostArray) -> HostArray | None:
    keys = [matrix_card(header, name, row, column) for row in axes for column in axes]
    if not any(key in header for key in keys):
        return None
    elements = zip(keys, absent.flat, strict=True)
    return np.reshape([_geometry(header, key, default) for key, default in elements], (2, 2))


def _aips_rotation(header: Any, axes: tuple[int, int]) -> float:
    """Degrees. The card of the declination axis holds them."""
    other, own = (f"CROTA{axis}" for axis in axes)
    angle = _geometry(header, own, header_number(header, "CROTA", 0.0))
    if not angle and header_number(header, other, 0.0) % 360:
        raise ChibiError(f"{other} turns the image, but {own} does not: make them agree")
    return angle


def _rotation(degrees: float) -> HostArray:
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    return np.array([[cos, -sin], [sin, cos]])


def _radians_per_unit(header: Any, axis: int) -> float:
    unit = header_text(header, f"CUNIT{axis}").lower()
    if unit in ("", "deg", "degree", "degrees"):
        return math.radians(1)
    try:
        return float(units.Unit(unit).to("rad"))
    except ValueError as error:
        raise ChibiError(f"CUNIT{axis} is {unit!r}, which is not an angle") from error


def _oriented(steps: HostArray, header: Any, orientation: str | None) -> HostArray:
    if header.get("CTYPE2") != "DEC---SIN" or steps[0, 0] <= 0 or orientation == "header":
        return steps
    if orientation != "east-left":
        raise ChibiError(_MIRRORED)
    return np.diag(np.hypot(*steps) * [-1, 1])


def _derotate(pixels: HostArray, steps: HostArray, centre: HostArray) -> tuple[HostArray, Grid]:
    """Cubic splines onto a north-up grid that covers the field, with NaN in its corners."""
    from scipy import ndimage  # Slow to load, and few files need it.

    shape = np.array(pixels.shape[::-1])
    step = float(np.hypot(*steps).min())
    nx, ny = (math.ceil(side / step) for side in np.abs(steps) @ shape)
    if nx * ny > 16 * pixels.size:
        raise ChibiError("is rotated and too oblong to turn north up: regrid it first")
    grid = Grid(nx, ny, step, step, *map(float, centre))
    offsets = np.stack(np.meshgrid(grid.x - grid.x0, grid.y - grid.y0), axis=-1)
    indices = np.moveaxis(offsets @ np.linalg.inv(steps).T + (shape - 1) / 2, -1, 0)[::-1]
    known = np.isfinite(pixels)
    values = ndimage.map_coordinates(np.where(known, pixels, 0), indices, order=3, mode="reflect")
    covered = ndimage.map_coordinates(known * 1.0, indices, order=1) > 0.999
    return np.where(covered, values * step**2 / abs(np.linalg.det(steps)), np.nan), grid
