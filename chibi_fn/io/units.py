"""Quantities at the public boundary: `"150uas"` or an astropy quantity in, a plain number out."""

import math
import re
from typing import Any, TypeAlias

from astropy import units

from chibi_fn.errors import ChibiError

Quantity: TypeAlias = Any
"""Text such as `"150uas"`, or an `astropy.units.Quantity`."""

_NUMBER_AND_UNIT = re.compile(r"\s*([-+]?[\d.]+(?:[eE][-+]?\d+)?)(.*)", re.DOTALL)
_WAVELENGTHS = {"": 1.0, "k": 1e3, "kilo": 1e3, "m": 1e6, "mega": 1e6, "g": 1e9, "giga": 1e9}
_ARCSEC = "(as|asec|arcsec|arcsecond)s?"
_SPELLINGS = {
    "uas": f"(u|mu|micro){_ARCSEC}",
    "mas": f"(m|milli){_ARCSEC}",
    "arcsec": f'{_ARCSEC}|"|″',
    "arcmin": "(amin|arcmin|arcminute)s?|'|′",
    "deg": "(deg|degree)s?|°",
    "rad": "(rad|radian)s?",
    "Hz": "hz|hertz",
    "kHz": "khz|kilohertz",
    "MHz": "mhz|megahertz",
    "GHz": "ghz|gigahertz",
    "THz": "thz|terahertz",
    "ms": "ms|msecs?|milliseconds?",
    "s": "s|(sec|second)s?",
    "min": "m|(min|minute)s?",
    "h": "h|(hr|hour)s?",
    "d": "d|days?",
    "Jy": "jy|janskys?",
    "mJy": "mjy|millijanskys?",
    "uJy": "ujy|microjanskys?",
    "K": "k|kelvins?",
    "km/s": "km/s(ec)?",
}
"""In lower case. No setting is in millihertz or in megaseconds, so the case of m says nothing."""


def angle(value: Quantity, name: str) -> float:
    """Radians. `name` says which setting is meant when the value is refused."""
    return _convert(value, "rad", name, "150uas or 16mas")


def frequency(value: Quantity, name: str) -> float:
    """Hertz."""
    return _convert(value, "Hz", name, "8.1GHz")


def duration(value: Quantity, name: str) -> float:
    """Seconds."""
    return _convert(value, "s", name, "30s or 2min")


def flux(value: Quantity, name: str) -> float:
    """Jansky, which is also what a bare number means."""
    return _convert(value, "Jy", name, "0.6 or 600mJy", bare=True)


def baseline(value: Quantity, name: str) -> float:
    """Wavelengths, from text such as `"0.1Glambda"`."""
    unit = rf"({'|'.join(_WAVELENGTHS)})[\s-]*(?:lambdas?|λ|wavelengths?)"
    match = re.fullmatch(rf"\s*([\d.]+(?:e[-+]?\d+)?)\s*{unit}\s*", str(value).lower())
    if match is None:
        raise ChibiError(f"{name} needs a length with a unit, such as 0.1Glambda, not {value!r}")
    return _convert(match[1], "", name, "0.1Glambda") * _WAVELENGTHS[match[2]]


def in_unit(value: Quantity, unit: str, name: str) -> float:
    """In any `unit` that astropy knows."""
    return _convert(value, unit, name, f"1{unit}")


def _convert(value: Quantity, unit: str, name: str, example: str, *, bare: bool = False) -> float:
    plain = _as_astropy_spells(value, unit, name) if isinstance(value, str) else value
    try:
        quantity = units.Quantity(plain)
        is_bare = bare and quantity.unit == units.dimensionless_unscaled
        number = float(quantity.value if is_bare else quantity.to_value(unit))
    except (TypeError, ValueError) as error:
        raise ChibiError(
            f"{name} needs a number with a unit, such as {example}, not {value!r}"
        ) from error
    if not math.isfinite(number):
        raise ChibiError(f"{name} must be finite, not {value!r}")
    return number


def _as_astropy_spells(text: str, unit: str, name: str) -> str:
    """The kind of quantity, which `unit` gives, says what a spelling means."""
    # The micro sign and the Greek mu both occur, and astropy reads "u" everywhere.
    text = re.sub("[µμΜ]", "u", text).replace("−", "-")
    if (match := _NUMBER_AND_UNIT.fullmatch(text)) is None:
        return text
    typed = re.sub(r"[\s-]", "", match[2])
    for known, spellings in _SPELLINGS.items():
        if re.fullmatch(spellings, typed.lower()) and units.Unit(known).is_equivalent(unit):
            if known == "mJy" and typed.upper() == "MJY" and typed[0] == "M":
                raise ChibiError(f"{name} is {text!r}, in megajansky: write mJy, or give it in Jy")
            return f"{match[1]} {known}"
    return text


def positive(value: float, name: str) -> float:
    if not value > 0:
        raise ChibiError(f"{name} must be positive")
    return value


def pair(value: Any, name: str) -> tuple[Any, Any]:
    """East-west and north-south, from one value, two, or text such as `20mas,10mas` or `128x64`."""
    parts = re.split("[xX×,]", value) if isinstance(value, str) else value
    parts = list(parts) if getattr(parts, "ndim", isinstance(parts, list | tuple)) else [parts]
    if len(parts) not in (1, 2):
        raise ChibiError(f"{name} takes one value, or two for east-west and north-south")
    return parts[0], parts[-1]


def angles(value: Any, name: str) -> tuple[float, float]:
    along_x, along_y = (angle(each, name) for each in pair(value, name))
    return along_x, along_y
