"""Quantities at the public boundary: `"150uas"` or an astropy quantity in, a plain number out."""

import math
import re
from typing import Any, TypeAlias

from astropy import units

from chibi_fn.errors import ChibiError

Quantity: TypeAlias = Any
"""Text such as `"150uas"`, or an `astropy.units.Quantity`."""

_WAVELENGTHS = {"": 1.0, "k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9}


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
    match = re.fullmatch(r"\s*([\d.]+(?:[eE][-+]?\d+)?)\s*([kKMG]?)(?:lambda|λ)\s*", str(value))
    if match is None:
        raise ChibiError(f"{name} needs a length with a unit, such as 0.1Glambda, not {value!r}")
    return _convert(match[1], "", name, "0.1Glambda") * _WAVELENGTHS[match[2]]


def in_unit(value: Quantity, unit: str, name: str) -> float:
    """In any `unit` that astropy knows."""
    return _convert(value, unit, name, f"1{unit}")


def _convert(value: Quantity, unit: str, name: str, example: str, *, bare: bool = False) -> float:
    # The micro sign and the Greek mu both occur, and astropy reads "u" everywhere.
    plain = re.sub("[µμ]", "u", value) if isinstance(value, str) else value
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
