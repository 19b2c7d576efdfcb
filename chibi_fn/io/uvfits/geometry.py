"""The stations and baselines of one source's rows, set right where the file mistakes them."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.impossible import LONGEST_BASELINE
from chibi_fn.errors import ChibiError
from chibi_fn.io.uvfits.antennas import Antennas, read_antennas
from chibi_fn.io.uvfits.baselines import TOLERANCE, Track, factor_to_seconds, too_long
from chibi_fn.io.uvfits.equinox import to_j2000
from chibi_fn.io.uvfits.groups import Groups
from chibi_fn.io.uvfits.tables import Source


class Geometry(NamedTuple):
    """In J2000."""

    ra: float
    dec: float
    antennas: Antennas
    uvw: tuple[HostArray, ...]
    """Seconds."""
    is_too_long: HostArray
    remarks: tuple[str, ...]


def read_geometry(
    units: Any, groups: Groups, rows: HostArray, source: Source, frequency: float
) -> Geometry:
    """Of `rows`, which share a subarray. Wavelengths would be those of `frequency`."""
    if not (abs(source.dec) <= np.pi / 2 and abs(source.ra) <= 2 * np.pi):
        place = f"{np.degrees(source.ra):g}°, {np.degrees(source.dec):g}°"
        raise ChibiError(f"the source's position, {place}, is not on the sky")
    u, v, w = (each[rows] for each in groups.uvw)
    pairs, subarray = np.stack([groups.antenna1, groups.antenna2]), groups.subarray[rows[0]]
    track = Track(np.stack([u, v]), groups.time[rows], pairs[:, rows], source.dec)
    cited = np.unique(pairs[:, (groups.subarray == subarray) & pairs.any(axis=0)])
    antennas = read_antennas(units, int(subarray), track, cited)
    factor = factor_to_seconds(track.sample(), antennas.match, frequency)
    ra, dec, north = to_j2000(source.ra, source.dec, source.equinox)
    turned, w = (v + 1j * u) * (factor * np.exp(1j * north)), w * factor
    # Only positions that explain the other rows can rule one out.
    confirmed = antennas.positions * (abs(antennas.match.scale * factor - 1) < TOLERANCE)
    return Geometry(
        ra,
        dec,
        antennas,
        (turned.imag, turned.real, np.where(np.abs(w) < LONGEST_BASELINE, w, 0.0)),
        too_long(np.abs(turned), np.stack([antennas.first, antennas.second]), confirmed),
        tuple(_remarks(antennas, factor)),
    )


def _remarks(antennas: Antennas, factor: float) -> Iterator[str]:
    if antennas.shift:
        yield "its antenna table and its rows count from different numbers, which is allowed for"
    if factor != 1:
        unit = "wavelengths" if factor < 1 else "seconds"
        yield f"u and v are read as {unit}, since they cannot be what its header says"
    if abs((scale := antennas.match.scale * factor) - 1) > TOLERANCE:
        yield f"u and v are {scale:.3g} times what the stations' positions give"
