"""Synthetic observations: the coverage of an array, and a sky seen through it."""

from chibi_fn.simulate.arrays import ARRAY_NAMES, builtin_array
from chibi_fn.simulate.corruption import detect, observe
from chibi_fn.simulate.gains import random_gains, shared_phases
from chibi_fn.simulate.stations import Orbit, Receiver, Station, StationArray
from chibi_fn.simulate.tracks import TARGETS, Schedule, coverage

__all__ = [
    "ARRAY_NAMES",
    "TARGETS",
    "Orbit",
    "Receiver",
    "Schedule",
    "Station",
    "StationArray",
    "builtin_array",
    "coverage",
    "detect",
    "observe",
    "random_gains",
    "shared_phases",
]
