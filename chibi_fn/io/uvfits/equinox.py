"""Positions, and the north that u and v refer to, from a file's equinox to J2000."""

import math
import re
from typing import Any

import erfa

_PLAUSIBLE = (1850.0, 2100.0)
_FIRST_JULIAN = 1984.0
"""The FITS standard takes an earlier equinox as FK4, and a later one as FK5."""
_RADIO_EPOCH = 1979.9
"""When a B1950 radio position holds, by convention: FK4 drifts against the quasars."""
_STEP_NORTH = 1e-6


def equinox_year(*stated: Any) -> float:
    """The first of values such as 1950.0 or "B1950" that is an equinox. Without one, 2000."""
    for value in stated:
        found = re.fullmatch(r"[BJ]?\s*(\d{4}(\.\d*)?)", str(value).strip().upper())
        if found and _PLAUSIBLE[0] <= float(found[1]) <= _PLAUSIBLE[1]:
            return float(found[1])
    return 2000.0


def to_j2000(ra: float, dec: float, equinox: float) -> tuple[float, float, float]:
    """The position, and the position angle there of the old frame's north, in radians."""
    if equinox == 2000:
        return ra, dec, 0.0
    here, north = (_moved(ra, dec + step, equinox) for step in (0.0, _STEP_NORTH))
    return here[0] % math.tau, here[1], float(erfa.pas(*here, *north))


def _moved(ra: float, dec: float, equinox: float) -> tuple[float, float]:
    direction = erfa.s2c(ra, dec)
    if equinox >= _FIRST_JULIAN:
        ra, dec = erfa.c2s(erfa.pmat76(*erfa.epj2jd(equinox)).T @ direction)
    else:
        to_1950 = erfa.pmat76(*erfa.epb2jd(1950.0)) @ erfa.pmat76(*erfa.epb2jd(equinox)).T
        ra, dec = erfa.fk45z(*erfa.c2s(to_1950 @ direction), _RADIO_EPOCH)
    return float(ra), float(dec)
