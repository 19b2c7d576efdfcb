"""Whether the data hold enough independent numbers to fix an image."""

import math
from collections.abc import Iterator

import numpy as np

from chibi_fn.analysis.verdict.monitoring import Monitor
from chibi_fn.backend import HostArray
from chibi_fn.data.observation import SECONDS_PER_DAY
from chibi_fn.data.visibilities import Visibilities

FEWEST_STATIONS = 4
"""A closure amplitude needs them. Fewer also draw only three lines across the uv plane."""
FEWEST_NUMBERS = 100
"""Those of an image ten pixels across."""
NUMBERS_PER_BEAM = math.pi
"""A source of solid angle Ω has πΩ/beam² independent numbers out to the longest baseline."""
_SNAPSHOT = 900.0
"""Seconds. The Earth turns by 1/15 radian, which shows nothing new of a source of 15 beams."""


def too_sparse(monitor: Monitor) -> Iterator[str]:
    run = monitor.run
    if not run.model.has_fields:
        return
    numbers, stations = independent_numbers(run.rows, has_gains=not run.model.is_calibrated)
    needed = max(FEWEST_NUMBERS, NUMBERS_PER_BEAM * _beams_in_source(monitor))
    if stations < FEWEST_STATIONS:
        cause = f"at most {stations} stations observe together, where {FEWEST_STATIONS} are needed"
    elif numbers < needed:
        cause = f"they hold {numbers} independent numbers, where about {needed:.0f} are needed"
    else:
        return
    yield (
        f"the data are too sparse to fix an image: {cause}. The prior shapes much of the map. Add "
        "stations or scans, or fit a few parameters with --template and --no-raster"
    )


def _beams_in_source(monitor: Monitor) -> float:
    """The area of an even source with the same sum and sum of squares. Faint wings add little."""
    image, (x, y) = monitor.recent[0].mean(axis=0), monitor.axes
    lit = image[image > 5 * monitor.run.rows.point_noise]
    points = lit.sum() ** 2 / np.sum(lit**2) if lit.size else 0
    return float(points * (x[1] - x[0]) * (y[1] - y[0]) / monitor.resolution**2)


def independent_numbers(rows: Visibilities, *, has_gains: bool) -> tuple[int, float]:
    """What the best-covered frequency says of its image, and the most stations at one time.

    In each snapshot every baseline gives two numbers. Gains take an amplitude and a phase for each
    station, but for one phase, which leaves the closure quantities.
    """
    if not rows.stations:
        return 2 * int(np.bincount(rows.plane).max()), math.inf
    slot = ((rows.time - rows.time.min()) * SECONDS_PER_DAY // _SNAPSHOT).astype(int)
    _, first, snapshot = np.unique(slot * len(rows) + rows.plane, True, True)
    names, (low, high) = len(rows.stations), np.sort(rows.ends, axis=0)

    def distinct(labels: HostArray) -> HostArray:
        """How many each snapshot has, of labels under names²."""
        return np.bincount(np.unique(snapshot * names**2 + labels) // names**2)

    baselines, stations = distinct(low * names + high), distinct(rows.ends)
    phases = np.maximum(baselines - has_gains * (stations - 1), 0)
    amplitudes = np.maximum(baselines - has_gains * stations, 0)
    return int(np.bincount(rows.plane[first], phases + amplitudes).max()), int(stations.max())
