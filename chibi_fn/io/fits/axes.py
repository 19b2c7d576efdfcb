"""What the axes of a FITS image say besides position: its polarisation and its frequency."""

import math
import re
from typing import Any

from astropy import units

from chibi_fn.errors import ChibiError
from chibi_fn.io.fits.wcs import axis_name, header_number, header_text, matrix_card

_STOKES_CODES = {"I": 1, "Q": 2, "U": 3, "V": 4} | {
    name: -code for code, name in enumerate(("RR", "LL", "RL", "LR", "XX", "YY", "XY", "YX"), 1)
}
_INTENSITY = (("I",), ("RR", "LL"), ("XX", "YY"), ("RR",), ("LL",))
"""Planes whose mean is Stokes I. As in visibilities, one circular hand stands for it, since V is
tiny. XX or YY alone is off by Q, which is not."""

_SPECTRAL_UNITS = {
    **dict.fromkeys(("FREQ", "FREQUENCY"), "Hz"),
    **dict.fromkeys(("WAVE", "AWAV", "WAVELENG", "WAVELENGTH", "LAMBDA"), "m"),
    **dict.fromkeys(("VRAD", "VOPT", "VELO", "VELOCITY", "FELO"), "m/s"),
    "WAVN": "1/m",
    "ENER": "J",
    "ZOPT": "",
}
"""The unit of each type of axis if none is stated (Greisen et al. 2006, table 1, and AIPS)."""
_SPELLINGS = {each.lower(): each for each in ("Hz", "kHz", "MHz", "GHz", "THz", "J", "eV")}
_LEAST_FREQUENCY = 1e6
"""Hz. No sky is imaged lower, so a smaller number is a placeholder, or has lost its unit."""


def intensity_planes(header: Any, axis: int) -> list[int]:
    """The planes along one axis, other than the sky's, whose mean is the total intensity."""
    name, count = axis_name(header, axis), header.get(f"NAXIS{axis}", 1)
    if name == "STOKES":
        return _intensity_among([_axis_value(header, axis, plane) for plane in range(count)])
    if count > 1:
        raise ChibiError(f"is a cube of {count} {name or 'unnamed'} planes: save one per file")
    return [0]


def check_polarisation_cards(header: Any) -> None:
    """A lone plane may be named by a keyword, by its extension, or by an axis that was dropped."""
    for axis in (n for n in _axes(header) if axis_name(header, n) == "STOKES"):
        if header.get(f"NAXIS{axis}", 1) > 1 and axis <= header["NAXIS"]:
            return
        _intensity_among([_axis_value(header, axis, 0)])
    for key in "STOKES", "EXTNAME":
        name = header_text(header, key).upper().removeprefix("STOKES").strip(" _-")
        if name in _STOKES_CODES:
            _intensity_among([_STOKES_CODES[name]])
    if code := header_number(header, "STOKES", 0.0):
        _intensity_among([code])


def _intensity_among(codes: list[float]) -> list[int]:
    known = {code: name for name, code in _STOKES_CODES.items()}
    names = [known.get(round(code), f"code {code:g}") for code in codes]
    for wanted in _INTENSITY:
        if set(wanted) <= set(names):
            return [names.index(name) for name in wanted]
    raise ChibiError(f"has no Stokes I plane, only {', '.join(names)}")


def frequency_of(header: Any) -> float | None:
    """Hz, from a spectral axis of any kind, or else from a keyword."""
    spectral = (axis for axis in _axes(header) if axis_name(header, axis) in _SPECTRAL_UNITS)
    rest = _keyword_frequency(header, "RESTFRQ") or _keyword_frequency(header, "RESTFREQ")
    if not rest and (wavelength := header_number(header, "RESTWAV", 0.0)):
        rest = _hertz(wavelength, "m", "RESTWAV")
    on_axes = [_axis_frequency(header, axis, rest) for axis in spectral]
    found = *on_axes, _keyword_frequency(header, "FREQ"), rest
    return next((each for each in found if _LEAST_FREQUENCY <= each < math.inf), None)


def _keyword_frequency(header: Any, key: str) -> float:
    """In the unit that opens its comment, as in `[GHz]`, or else in hertz."""
    if not (value := header_number(header, key, 0.0)):
        return 0.0
    stated = re.match(r"\s*\[?([kmgt]hz)\b", header.comments[key], re.IGNORECASE)
    return _hertz(value, stated[1], key) if stated else value


def _axis_frequency(header: Any, axis: int, rest: float) -> float:
    name, key = axis_name(header, axis), f"CUNIT{axis}"
    value, unit = _axis_value(header, axis, 0), header_text(header, key) or _SPECTRAL_UNITS[name]
    if name == "ZOPT":
        return rest / (1 + value)
    if _SPECTRAL_UNITS[name] != "m/s":
        return _hertz(value, unit, key)
    return _hertz(value, unit, key, _doppler(header, axis)(rest * units.Hz)) if rest else 0.0


def _doppler(header: Any, axis: int) -> Any:
    """The convention of a velocity. AIPS's VELO-LSR and the like is radio if VELREF is over 256."""
    name = axis_name(header, axis)
    if header_text(header, f"CTYPE{axis}") in ("VELO", "VELO-F2V") and "VELREF" not in header:
        return units.doppler_relativistic
    radio = name == "VRAD" or (name.startswith("VELO") and header_number(header, "VELREF", 0) > 256)
    return units.doppler_radio if radio else units.doppler_optical


def _hertz(value: float, unit: str, key: str, doppler: Any = None) -> float:
    spelt = _SPELLINGS.get(unit.lower(), unit.lower())  # Old headers are all in capitals.
    if spelt == "Hz":  # Nearly every file, and astropy is slow over it.
        return value
    try:
        return float(units.Quantity(value, spelt).to_value("Hz", doppler or units.spectral()))
    except (TypeError, ValueError) as error:
        raise ChibiError(f"{key} is {unit!r}, which gives no frequency") from error
    except ZeroDivisionError:
        return 0.0


def _axes(header: Any) -> range:
    """With those that were dropped from the pixels, and still say which plane this is."""
    return range(1, max(header["NAXIS"], 5) + 1)


def _axis_value(header: Any, axis: int, index: int) -> float:
    value, step, pixel, scale = (
        header_number(header, key, 1.0)
        for key in (
            *(f"{name}{axis}" for name in ("CRVAL", "CDELT", "CRPIX")),
            matrix_card(header, "PC", axis, axis),
        )
    )
    step = header_number(header, matrix_card(header, "CD", axis, axis), step * scale)
    return value + step * (index + 1 - pixel)
