"""Choosing rows of an observation."""

from collections.abc import Iterable, Iterator

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.joining.dishes import Dish, dish_called
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError


def select(
    observation: Observation,
    *,
    uv_min: float | None = None,
    uv_max: float | None = None,
    exclude_stations: Iterable[str] = (),
    time_range: tuple[float, float] | None = None,
) -> Observation:
    """The rows within the limits (wavelengths; MJD; ends included). None left is an error.

    Station names match in any letter case. A name that this band lacks excludes nothing, since
    another band may have it: `require_stations` catches a name that no band has.
    """
    kept = np.ones(len(observation), bool)
    for passes, rule in _rules(observation, uv_min, uv_max, exclude_stations, time_range):
        kept &= passes
        if not kept.any():
            band = f"{observation.band_frequency / 1e9:.4g} GHz"
            raise ChibiError(f"the selection leaves no data at {band}: nothing remains {rule}")
    return observation.take(kept)


def require_stations(observations: Iterable[Observation], names: Iterable[str]) -> None:
    """Refuse a name that is a station of none of the observations."""
    dishes = [Dish(name, (name,)) for name in {n for each in observations for n in each.stations}]
    for name in sorted(_folded(names)):
        dish_called(name, dishes)


def _folded(names: Iterable[str]) -> set[str]:
    return {str(name).strip().upper() for name in ([names] if isinstance(names, str) else names)}


def _rules(
    observation: Observation,
    uv_min: float | None,
    uv_max: float | None,
    exclude_stations: Iterable[str],
    time_range: tuple[float, float] | None,
) -> Iterator[tuple[HostArray, str]]:
    """For each limit that is set: the rows that pass, and words for a message."""
    length, time = observation.baseline_length, observation.time
    lengths = f"(baselines run from {length.min():.3g} to {length.max():.3g})"
    if uv_min is not None:
        yield length >= uv_min, f"above {uv_min:.3g} wavelengths {lengths}"
    if uv_max is not None:
        yield length <= uv_max, f"below {uv_max:.3g} wavelengths {lengths}"
    if time_range is not None:
        start, end = time_range
        times = f"(times run from {time.min():.4f} to {time.max():.4f})"
        yield (time >= start) & (time <= end), f"from MJD {start:.4f} to {end:.4f} {times}"
    if (excluded := _folded(exclude_stations)) and observation.has_stations:
        is_kept = np.array([name.upper() not in excluded for name in observation.stations])
        passes = is_kept[observation.station1] & is_kept[observation.station2]
        yield passes, f"without {', '.join(sorted(excluded))}"
