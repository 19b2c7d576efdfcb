"""Angles and frequencies as users read them."""

import math

from chibi_fn.images.grid import MAS, UAS


def angle_text(angle: float) -> str:
    for size, unit in (3.6e6, "deg"), (6e4, "arcmin"), (1e3, "arcsec"), (1, "mas"):
        if abs(angle) >= size * MAS:
            return f"{angle / size / MAS:.3g}{unit}"
    return f"{angle / UAS:.3g}uas"


def frequency_text(frequency: float) -> str:
    return f"{frequency / 1e9:.4g} GHz"


def rounded(value: float, digits: int) -> float:
    """To so many significant digits, so that a printed value is the one that is used."""
    return round(float(value), digits - 1 - math.floor(math.log10(abs(value) or 1)))
