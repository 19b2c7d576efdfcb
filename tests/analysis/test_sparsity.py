"""The independent numbers that an observation holds."""

from types import SimpleNamespace

import numpy as np
import pytest

from chibi_fn.analysis.verdict.sparsity import FEWEST_NUMBERS, independent_numbers, too_sparse
from chibi_fn.data.observation import Observation
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.simulate import Schedule, coverage


def band(stations, minutes, frequency=8e9):
    first, second = np.tile(np.triu_indices(stations, 1), len(minutes))
    time = 58000 + np.repeat(minutes, len(first) // len(minutes)) / 1440
    u, v = np.random.default_rng(0).normal(0, 1e8, (2, len(first)))
    ends = {"station1": first, "station2": second}
    return Observation.from_arrays(
        u, v, np.ones(len(u), complex), 0.01, frequency, time=time, **ends
    )


@pytest.mark.parametrize(
    ("stations", "minutes", "closures", "all_numbers"),
    [
        (2, [0, 60], 0, 4),
        (3, [0, 60], 2, 12),
        (10, [0], 36 + 35, 90),
        (10, np.arange(10), 36 + 35, 90),
        (4, [0, 20, 40], 3 * (3 + 2), 36),
    ],
)
def test_gains_leave_the_closures_of_each_snapshot(stations, minutes, closures, all_numbers):
    rows = Visibilities.of([band(stations, minutes), band(stations, minutes, 9e9)])
    assert independent_numbers(rows, has_gains=True) == (closures, stations)
    assert independent_numbers(rows, has_gains=False) == (all_numbers, stations)


@pytest.mark.parametrize(("array", "frequency"), [("EHT2017", 230e9), ("VLBA", 8e9)])
def test_ordinary_tracks_are_not_sparse(array, frequency):
    track = coverage(array, frequency, target="M87", schedule=Schedule(scan_every=3600.0))
    assert independent_numbers(Visibilities.of([track]), has_gains=True)[0] > FEWEST_NUMBERS


@pytest.mark.parametrize(("width", "level", "needed"), [(5, 1, 0), (20, 1, 1257), (20, 1e-4, 0)])
def test_a_large_source_needs_more_numbers(width, level, needed):
    rows = Visibilities.of([band(20, [0])])
    image = np.zeros((1, 50, 50))
    image[:, : 2 * width, : 2 * width] = level
    model = SimpleNamespace(has_fields=True, is_calibrated=False)
    monitor = SimpleNamespace(
        run=SimpleNamespace(rows=rows, model=model),
        recent=(image, 0 * image),
        axes=[np.arange(50) / 2] * 2,
        resolution=1.0,
    )
    said = [f"341 independent numbers, where about {needed} " in w for w in too_sparse(monitor)]
    assert said == [True] * bool(needed)
