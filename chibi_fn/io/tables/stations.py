"""A user's own array, from a CSV table with a row per station."""

import difflib
import math
import re
from os import PathLike
from pathlib import Path

from chibi_fn.errors import ChibiError
from chibi_fn.io.tables.spreadsheet import Cell, Sheet, parse_numbers, read_sheet
from chibi_fn.simulate.geometry import EARTH_RADIUS, from_geodetic
from chibi_fn.simulate.stations import Orbit, Receiver, Station, StationArray

_RANGES = {
    **dict.fromkeys(("x", "y", "z"), (-math.inf, math.inf)),
    **{"latitude": (-90, 90), "longitude": (-180, 360), "height": (-500, 9000)},
    **{"min_elevation": (0, 90), "max_elevation": (0, 90)},
    **{"orbit_radius_km": (EARTH_RADIUS / 1000 + 100, 2e6), "inclination": (0, 180)},
    **{"node": (-360, 360), "phase": (-360, 360), "sefd": (1e-3, 1e9), "opacity": (0, 5)},
}
_SYNONYMS = {
    **dict.fromkeys(("station", "site", "antenna", "telescope", "station_name"), "name"),
    **{"lat": "latitude", "lon": "longitude", "long": "longitude", "altitude": "height"},
    "tau": "opacity",
}
_GROUND_RADII = (6.35e6, 6.39e6)


def read_station_table(path: str | PathLike[str]) -> StationArray:
    """The array in a CSV file. docs/simulation.md describes the columns."""
    try:
        sheet = read_sheet(Path(path), _is_header)
        if sheet is None:
            raise ChibiError("no header line with columns such as name, x, y, z and sefd_230")
        return StationArray(Path(path).stem, _stations(sheet))
    except (ChibiError, OSError) as error:
        raise ChibiError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _key(heading: str) -> str:
    """`sefd_230` for `SEFD 230 GHz (Jy)`, and `latitude` for `Lat [deg]`."""
    words = re.findall(r"\d+(?:[.,]\d+)?|[a-z]+", heading.lower())
    words = [word for word in words if word not in ("m", "deg", "degrees", "jy", "ghz", "at")]
    if len(words) == 2 and words[1][0].isdigit():
        return f"{_SYNONYMS.get(words[0], words[0])}_{float(words[1].replace(',', '.')):f}"
    return _SYNONYMS.get("_".join(words), "_".join(words))


def _kind(key: str) -> str:
    """`sefd` for the SEFD at any frequency."""
    return re.sub(r"^(sefd|opacity)_[\d.]+$", r"\1", key)


def _is_header(cells: list[str]) -> bool:
    keys = {_kind(_key(cell)) for cell in cells}
    return "name" in keys and bool(keys & _RANGES.keys())


def _stations(sheet: Sheet) -> tuple[Station, ...]:
    keys = [_key(heading) for heading in sheet.headings]
    for heading, key in zip(sheet.headings, keys, strict=True):
        _check_heading(heading, key, keys)
    rows = [dict(zip(keys, row, strict=True)) for row in sheet.rows]
    ranges = {key: _RANGES[_kind(key)] for key in keys if _kind(key) in _RANGES}
    limits = {row[key]: allowed for row in rows for key, allowed in ranges.items()}
    numbers = parse_numbers(limits, sheet.separator)
    stations: dict[str, Station] = {}
    for row in rows:
        station = _station(row, numbers)
        if stations.setdefault(station.name.upper(), station) is not station:
            raise ChibiError(f"{row['name']} is listed twice")
    if len(stations) < 2:
        raise ChibiError("an array needs at least two stations")
    return tuple(stations.values())


def _check_heading(heading: str, key: str, keys: list[str]) -> None:
    """Other columns are the user's own notes, unless they look like a slip."""
    if key in ("sefd", "opacity") or re.fullmatch(r"(sefd|opacity)_0\.0+", key):
        raise ChibiError(f"the column {heading} needs its frequency in GHz, as in {_kind(key)}_230")
    if key == "name" or _kind(key) in _RANGES:
        if keys.count(key) > 1:
            raise ChibiError(f"two columns mean the same as {heading}")
        if _kind(key) == "opacity" and key.replace("opacity", "sefd") not in keys:
            raise ChibiError(f"the column {heading} has no SEFD column at the same frequency")
    elif key.startswith(("sefd", "opacity", "tau", "min_el", "max_el", "el_")) or (
        difflib.get_close_matches(re.sub(r"_[\d.]+$", "", key), _RANGES, cutoff=0.75)
        and key not in ("code", "note")
    ):
        raise ChibiError(
            f"the column {heading} is not understood: the columns are name, "
            + ", ".join(_RANGES).replace("sefd, opacity", "and such as sefd_230 and opacity_230")
        )


def _station(row: dict[str, Cell], numbers: dict[Cell, float]) -> Station:
    name = row["name"]
    if not name.text:
        raise ChibiError(f"line {name.line} has no station name")
    if not (name.text.isascii() and name.text.isprintable()):
        raise ChibiError(f"{name} must be a name in plain ASCII, as UVFITS requires")
    values = {key: numbers[cell] for key, cell in row.items() if cell in numbers}
    receivers = sorted(
        Receiver(float(key[5:]) * 1e9, value, values.get(key.replace("sefd", "opacity"), 0.0))
        for key, value in values.items()
        if _kind(key) == "sefd"
    )
    place = _place(values, name)
    if not receivers:
        raise ChibiError(f"{name} has no SEFD: fill in a column such as sefd_230")
    lowest, highest = (5, 180) if isinstance(place, Orbit) else (10, 90)
    limits = values.get("min_elevation", lowest), values.get("max_elevation", highest)
    if limits[0] >= limits[1]:
        raise ChibiError(f"{name} has a min_elevation that is not below its max_elevation")
    return Station(name.text, place, tuple(receivers), *map(math.radians, limits))


def _place(values: dict[str, float], name: Cell) -> tuple[float, float, float] | Orbit:
    if values.keys() >= {"orbit_radius_km", "inclination"}:
        angles = (math.radians(values.get(key, 0.0)) for key in ("inclination", "node", "phase"))
        return Orbit(1000 * values["orbit_radius_km"], *angles)
    if values.keys() >= {"x", "y", "z"}:
        place = values["x"], values["y"], values["z"]
        if not _GROUND_RADII[0] < math.hypot(*place) < _GROUND_RADII[1]:
            raise ChibiError(f"{name} is not on the ground: x, y, z are Earth-centred metres")
        return place
    if values.keys() >= {"latitude", "longitude"}:
        return from_geodetic(values["latitude"], values["longitude"], values.get("height", 0.0))
    raise ChibiError(
        f"{name} needs x, y and z; latitude and longitude; or orbit_radius_km and inclination"
    )
