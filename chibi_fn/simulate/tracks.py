"""The baselines and thermal noise of an array that follows a source."""

import math
from dataclasses import dataclass

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import SECONDS_PER_DAY, Observation
from chibi_fn.errors import ChibiError
from chibi_fn.simulate.arrays import builtin_array
from chibi_fn.simulate.geometry import SPEED_OF_LIGHT, View, locate, sidereal_angle, view_of
from chibi_fn.simulate.stations import Orbit, Receiver, Station, StationArray

MAX_ROWS = 10_000_000
"""Time stamps × baselines, in one band."""
TARGETS = {
    "M87": (math.radians(187.7059307575), math.radians(12.3911232392)),
    "SgrA": (math.radians(266.4168370833), math.radians(-29.0078105556)),
    "OJ287": (math.radians(133.7036455472), math.radians(20.1085113276)),
    "3C273": (math.radians(187.2779154167), math.radians(2.0523884167)),
    "3C279": (math.radians(194.0465273630), math.radians(-5.7893124472)),
}
"""J2000 right ascension and declination."""
_TWO_BIT_EFFICIENCY = 0.88
_SIDEREAL_TURNS_PER_DAY = 1.0027379


@dataclass(frozen=True)
class Schedule:
    """When the array observes. Dates are MJD and lengths are seconds."""

    date: float = 57854.0
    """The track is centred on the source's transit over the array on this day (11 April 2017)."""
    start: float | None = None
    """The start of the first scan, in place of `date`."""
    duration: float = 8 * 3600.0
    scan_length: float = 300.0
    scan_every: float = 1200.0
    integration: float | None = None
    """By default a row is a whole scan."""
    nights: int = 1
    night_every: float = SECONDS_PER_DAY

    def __post_init__(self) -> None:
        lengths = (self.row_length, self.scan_length, self.scan_every, self.duration)
        if not all(0 < each < math.inf for each in lengths) or self.nights < 1:
            raise ChibiError("the schedule's lengths and its number of nights must be positive")
        if self.row_length > self.scan_length:
            raise ChibiError("an integration cannot be longer than a scan")
        if self.scan_length > min(self.scan_every, self.duration):
            raise ChibiError("a scan cannot be longer than the time between scans, or the track")
        if self.nights > 1 and not self.night_every >= self.duration:
            raise ChibiError("the nights overlap: a track is longer than the time between nights")

    @property
    def row_length(self) -> float:
        return self.scan_length if self.integration is None else self.integration

    @property
    def shape(self) -> tuple[int, int, int]:
        """Nights, scans per night and rows per scan."""
        scans = 1 + int((self.duration - self.scan_length) / self.scan_every + 1e-9)
        return self.nights, scans, int(self.scan_length / self.row_length + 1e-9)

    def offsets(self) -> HostArray:
        """Seconds from the start to the middle of each row, in order."""
        night, scan, row = np.indices(self.shape).reshape(3, -1)
        seconds = night * self.night_every + scan * self.scan_every + (row + 0.5) * self.row_length
        return np.asarray(seconds)


def usual_bandwidth(frequency: float) -> float:
    return min(2e9 if frequency >= 70e9 else 512e6, frequency / 10)


def coverage(
    array: str | StationArray,
    frequency: float,
    *,
    target: str | tuple[float, float] = "M87",
    schedule: Schedule | None = None,
    bandwidth: float | None = None,
) -> Observation:
    """What an array would sample at `frequency` (Hz), with zero visibilities and thermal σ.

    `target` is one of `TARGETS`, or J2000 right ascension and declination in radians. `bandwidth`
    is Hz in each of two hands: by default 512 MHz, 2 GHz from 70 GHz up, and at most a tenth of
    the frequency. σ = √(SEFD₁ SEFD₂ / (2 · 2Δν · Δt)) / 0.88.
    """
    array = builtin_array(array) if isinstance(array, str) else array
    schedule = schedule or Schedule()
    if bandwidth is None:
        bandwidth = usual_bandwidth(frequency)
    if not (0 < bandwidth < frequency < math.inf):
        raise ChibiError("the bandwidth must be positive, and less than the frequency")
    tuned = sorted(array.tuned_to(frequency), key=lambda pair: pair[0].name)
    _require_within_limit(len(tuned), schedule)
    name, ra, dec = _target(target)
    time = _start(array, ra, schedule) + schedule.offsets() / SECONDS_PER_DAY
    uvw, sefd = _station_tracks(tuned, view_of(ra, dec, time, precession=array.precession))
    stamp, first, second = _visible_pairs(np.isfinite(sefd))
    if not len(stamp):
        raise ChibiError(f"no two stations of {array.name} see the source at once on this schedule")
    u, v, w = (uvw[stamp, first] - uvw[stamp, second]).T * (frequency / SPEED_OF_LIGHT)
    samples = 4 * bandwidth * schedule.row_length
    return Observation(
        u=u.copy(),
        v=v.copy(),
        w=w.copy(),
        visibility=np.zeros(len(stamp), complex),
        sigma=np.sqrt(sefd[stamp, first] * sefd[stamp, second] / samples) / _TWO_BIT_EFFICIENCY,
        time=time[stamp],
        frequency=np.full(len(stamp), float(frequency)),
        station1=first,
        station2=second,
        stations=tuple(station.name for station, _ in tuned),
        source=name,
        ra=ra,
        dec=dec,
        scan=stamp // schedule.shape[2],
        positions=np.array([_ground_position(station) for station, _ in tuned]),
        bandwidth=bandwidth,
        integration=schedule.row_length,
    ).with_sorted_stations()


def _require_within_limit(stations: int, schedule: Schedule) -> None:
    if (rows := math.prod(schedule.shape) * math.comb(stations, 2)) > MAX_ROWS:
        raise ChibiError(
            f"this schedule has up to {rows:,} visibilities a band, over the limit of "
            f"{MAX_ROWS:,}: use longer integrations or fewer scans"
        )


def _target(target: str | tuple[float, float]) -> tuple[str, float, float]:
    if not isinstance(target, str):
        ra, dec = target
        if not (math.isfinite(ra) and abs(dec) <= math.pi / 2):
            raise ChibiError("the declination must lie between -90 and +90 degrees")
        return "SOURCE", ra % math.tau, dec
    for name, place in TARGETS.items():
        if name.upper() == target.upper().replace(" ", "").rstrip("*"):
            return name, *place
    raise ChibiError(f"unknown target {target!r}: give coordinates or one of {', '.join(TARGETS)}")


def _ground_position(station: Station) -> tuple[float, float, float]:
    return (0.0, 0.0, 0.0) if isinstance(station.place, Orbit) else station.place


def _start(array: StationArray, ra: float, schedule: Schedule) -> float:
    """The whole array decides, so that every band has the same times."""
    if schedule.start is not None:
        return schedule.start
    x, y, _ = np.sum([_ground_position(station) for station in array.stations], axis=0)
    day = math.floor(schedule.date)
    turns = (ra - math.atan2(y, x) - float(sidereal_angle(day))) / math.tau % 1
    seconds = turns / _SIDEREAL_TURNS_PER_DAY * SECONDS_PER_DAY - schedule.duration / 2
    return day + round(seconds / 60) * 60 / SECONDS_PER_DAY


def _station_tracks(
    tuned: list[tuple[Station, Receiver]], view: View
) -> tuple[HostArray, HostArray]:
    """u, v, w and SEFD as `[time, station]`. The SEFD is infinite while the source is unseen."""
    places, sefds = [], []
    for station, receiver in tuned:
        uvw, elevation = locate(station.place, view)
        is_up = (elevation >= station.min_elevation) & (elevation <= station.max_elevation)
        sefd = receiver.sefd if isinstance(station.place, Orbit) else receiver.sefd_at(elevation)
        places.append(uvw)
        sefds.append(np.where(is_up, sefd, np.inf))
    return np.stack(places, axis=1), np.stack(sefds, axis=1)


def _visible_pairs(is_up: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    first, second = np.triu_indices(is_up.shape[1], 1)
    stamp, pair = np.nonzero(is_up[:, first] & is_up[:, second])
    return stamp, first[pair], second[pair]
