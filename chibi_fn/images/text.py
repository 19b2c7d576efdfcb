"""Angles and frequencies as users read them."""

from chibi_fn.images.grid import MAS, UAS


def angle_text(angle: float) -> str:
    for size, unit in (3.6e6, "deg"), (6e4, "arcmin"), (1e3, "arcsec"), (1, "mas"):
        if abs(angle) >= size * MAS:
            return f"{angle / size / MAS:.3g}{unit}"
    return f"{angle / UAS:.3g}uas"


def frequency_text(frequency: float) -> str:
    return f"{frequency / 1e9:.4g} GHz"
