"""An array's observation as a user states it: names, files and quantities with units."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

import numpy as np
from astropy.coordinates import Angle
from astropy.units import UnitsError

from chibi_fn.data.dates import mjd_of
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.io import units
from chibi_fn.io.tables.stations import read_station_table
from chibi_fn.io.units import Quantity
from chibi_fn.simulate import ARRAY_NAMES, Schedule, StationArray, builtin_array, coverage
from chibi_fn.simulate.tracks import usual_bandwidth

_DATES = ("date", "start")
_LENGTHS = ("duration", "scan_length", "scan_every", "integration", "night_every")


@dataclass(frozen=True)
class ArrayPlan:
    """Which array observes what, and when. `Schedule` and `coverage` hold the defaults."""

    array: str | PathLike[str] | StationArray
    """A built-in name, or a CSV table."""
    frequencies: Sequence[Quantity] = ()
    """By default, those of the source's images."""
    target: str | None = None
    """A built-in name. By default `ra` and `dec`, else the image's position, else M87."""
    ra: Quantity = None
    dec: Quantity = None
    date: str | None = None
    start: str | None = None
    duration: Quantity = None
    scan_length: Quantity = None
    scan_every: Quantity = None
    integration: Quantity = None
    nights: int = 1
    night_every: Quantity = None
    bandwidth: Quantity = None
    stations: Sequence[str] = ()
    min_elevation: Quantity = None
    opacity_factor: float = 1.0
    precession: bool | None = None


def planned_bands(plan: ArrayPlan, images: Sequence[SkyImage] = ()) -> list[Observation]:
    """The coverage of each band. `images` supply a position and frequencies that are left out."""
    array, schedule, target = _array(plan), _schedule(plan), _target(plan, images)
    width = None if plan.bandwidth is None else units.frequency(plan.bandwidth, "the bandwidth")
    frequencies = _frequencies(plan, images)
    # Bands that overlapped would share their noise, and be refused as the same data.
    spacing = float(np.diff(np.unique(frequencies)).min(initial=np.inf))
    widths = [
        min(usual_bandwidth(each), spacing) if width is None else width for each in frequencies
    ]
    bands = [
        coverage(array, frequency, target=target, schedule=schedule, bandwidth=own)
        for frequency, own in zip(frequencies, widths, strict=True)
    ]
    if images and images[0].source and not isinstance(target, str):
        return [replace(band, source=images[0].source) for band in bands]
    return bands


def _array(plan: ArrayPlan) -> StationArray:
    array = _named_array(plan.array).in_weather(plan.opacity_factor)
    if plan.stations:
        names = plan.stations.split(",") if isinstance(plan.stations, str) else plan.stations
        array = array.only(names)
    if plan.min_elevation is not None:
        array = array.above(units.angle(plan.min_elevation, "the lowest elevation"))
    return array if plan.precession is None else replace(array, precession=plan.precession)


def _named_array(array: str | PathLike[str] | StationArray) -> StationArray:
    if isinstance(array, StationArray):
        return array
    is_builtin = str(array).upper() in map(str.upper, ARRAY_NAMES)
    if not is_builtin and (Path(array).suffix or Path(array).exists()):
        return read_station_table(array)
    return builtin_array(str(array))


def _schedule(plan: ArrayPlan) -> Schedule:
    if plan.date is not None and plan.start is not None:
        raise ChibiError("give a date, to centre the track on transit, or a start, but not both")
    if plan.date is not None and mjd_of(plan.date, "the date") % 1:
        raise ChibiError("the date is a day: give a time of day as the start")
    given = {
        name: convert(getattr(plan, name), name.replace("_", "-"))
        for names, convert in ((_DATES, mjd_of), (_LENGTHS, units.duration))
        for name in names
        if getattr(plan, name) is not None
    }
    return Schedule(nights=plan.nights, **given)


def _target(plan: ArrayPlan, images: Sequence[SkyImage]) -> str | tuple[float, float]:
    if plan.ra is not None or plan.dec is not None:
        if plan.ra is None or plan.dec is None or plan.target is not None:
            raise ChibiError("give either a target's name, or both ra and dec")
        return _coordinate(plan.ra, "ra", "12h30m49.4s"), _coordinate(plan.dec, "dec", "12d23m28s")
    if plan.target is None and images and (images[0].ra or images[0].dec):
        return images[0].ra, images[0].dec
    return plan.target or "M87"


def _coordinate(value: Quantity, name: str, example: str) -> float:
    try:
        radians = float(Angle(value).radian)
    except (TypeError, ValueError, UnitsError):
        radians = math.nan
    if not math.isfinite(radians):
        raise ChibiError(f"{name} needs units, as in {example} or 12.39deg, not {value!r}")
    return radians


def _frequencies(plan: ArrayPlan, images: Sequence[SkyImage]) -> list[float]:
    stated = [plan.frequencies] if isinstance(plan.frequencies, str) else plan.frequencies
    found = [units.frequency(each, "the frequency") for each in stated]
    found = found or [image.frequency or 0.0 for image in images]
    if not found or min(found) <= 0:
        raise ChibiError("give the frequency of each band, such as 230GHz")
    if len(set(found)) < len(found):
        raise ChibiError("two bands have the same frequency")
    return found
