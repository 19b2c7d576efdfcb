"""One name for each dish, across inputs that name their stations as they please."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError

SAME_PLACE = 5.0
"""Metres. Two dishes cannot stand closer, and plates take decades to carry one so far."""
SAME_SITE = 1000.0
"""Metres by which one name's position may differ, as a rough one or a phased array's does."""
_EARTH_RADII = (6.3e6, 6.4e6)


class Dish(NamedTuple):
    name: str
    """In the run."""
    given: tuple[str, ...]
    """In the inputs."""

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.name, *self.given]))


def ground_positions(band: Observation) -> HostArray:
    """NaN for a station that is in orbit, or whose position is unknown or only local."""
    places = np.zeros((len(band.stations), 3)) if band.positions is None else band.positions
    radius = np.linalg.norm(places, axis=1, keepdims=True)
    return np.where((_EARTH_RADII[0] < radius) & (radius < _EARTH_RADII[1]), places, np.nan)


def with_common_names(
    bands: Sequence[Observation], inputs: Sequence[int]
) -> tuple[list[Observation], list[Dish]]:
    """Each dish gets its earliest name that no other dish has, or else a name such as `AN01#2`.

    `inputs` numbers the file of each band. Two stations of one file are never the same dish.
    """
    listed: dict[int, dict[str, HostArray]] = defaultdict(dict)
    for band, number in zip(bands, inputs, strict=True):
        listed[number].update(zip(band.stations, ground_positions(band), strict=True))
    given, dish_of = _identified(listed)
    names = _distinct_names(given)
    renamed = [
        _renamed(band, tuple(names[dish_of[number, name]] for name in band.stations))
        for band, number in zip(bands, inputs, strict=True)
    ]
    return renamed, [Dish(name, tuple(own)) for name, own in zip(names, given, strict=True)]


def dish_called(name: str, dishes: Sequence[Dish]) -> str:
    """The name in the run of the dish that has this one anywhere, in any letter case."""
    wanted = str(name).strip().upper()
    found = {
        dish.name.upper(): dish.name for dish in dishes if wanted in map(str.upper, dish.names)
    }
    if not found:
        listed = ", ".join(sorted("=".join(dish.names) for dish in dishes)) or "none"
        raise ChibiError(f"no station is called {wanted}: the stations are {listed}")
    if len(found) > 1:
        choices = " or ".join(found.values())
        raise ChibiError(f"the inputs give the name {wanted} to different dishes: say {choices}")
    return found.popitem()[1]


def _identified(
    listed: dict[int, dict[str, HostArray]],
) -> tuple[list[list[str]], dict[tuple[int, str], int]]:
    """The names of each dish, and the dish of each input's station."""
    given: list[list[str]] = []
    places, dish_of = np.empty((0, 3)), {}
    for number, stations in listed.items():
        found = _matches(stations, given, places)
        for name, place in stations.items():
            dish = dish_of[number, name] = found.get(name, len(given))
            if dish == len(given):
                given.append([])
                places = np.vstack([places, place])
            if np.isnan(places[dish]).any():
                places[dish] = place
            if name.upper() not in map(str.upper, given[dish]):
                given[dish].append(name)
    return given, dish_of


def _matches(
    stations: dict[str, HostArray], given: list[list[str]], places: HostArray
) -> dict[str, int]:
    """One to one: first by name and place, then by place alone, then by name alone."""
    names, known = list(stations), [set(map(str.upper, each)) for each in given]
    own = np.reshape(list(stations.values()), (-1, 1, 3))
    # Some files mirror the Earth, and no dish stands just where another's mirror image does.
    distance = np.linalg.norm([own - places, own * [1, -1, 1] - places], axis=-1).min(axis=0)
    is_named = np.array([[name.upper() in each for each in known] for name in names], bool)
    is_named, is_placed = is_named.reshape(distance.shape), distance < SAME_PLACE
    found: dict[str, int] = {}
    for is_match in is_named & is_placed, is_placed, is_named & ~(distance > SAME_SITE):
        for station, dish in np.argwhere(is_match)[np.argsort(distance[is_match], stable=True)]:
            if names[station] not in found and dish not in found.values():
                found[names[station]] = int(dish)
    return found


def _distinct_names(given: list[list[str]]) -> list[str]:
    uses, numbered = Counter(name for own in given for name in own), Counter[str]()
    names = []
    for own in given:
        name = next((each for each in own if uses[each] == 1), None)
        while name is None or (name not in own and name in uses):
            numbered[own[0]] += 1
            name = f"{own[0]}#{numbered[own[0]]}"
        names.append(name)
    return names


def _renamed(band: Observation, names: tuple[str, ...]) -> Observation:
    return band if names == band.stations else replace(band, stations=names).with_sorted_stations()
