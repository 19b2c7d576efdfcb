from dataclasses import replace

import numpy as np
import pytest

from chibi_fn.data.averaging import average
from chibi_fn.data.scatter import coherence
from chibi_fn.simulate import Schedule, coverage

EMPTY = coverage("VLBA", 8e9, schedule=Schedule(scan_every=3600.0, integration=10.0))


def point_source(ratio, step, seed):
    """Without noise, then with it. Each station's phase walks by `step` radians a sample."""
    generator = np.random.default_rng(seed)
    times, stamp = np.unique(EMPTY.time, return_inverse=True)
    phases = generator.normal(0, step, (len(times), len(EMPTY.stations))).cumsum(axis=0)
    signal = ratio * EMPTY.row_gains(np.exp(1j * phases), stamp)
    clean = replace(EMPTY, visibility=signal, sigma=np.ones(len(EMPTY)))
    noise = generator.normal(size=(len(EMPTY), 2)) @ [1, 1j]
    return clean, replace(clean, visibility=signal + noise)


@pytest.mark.parametrize("ratio", [0, 0.3, 1, 1.8, 2.5, 30])
@pytest.mark.parametrize("stated_sigma", [0.9, 1.0])
def test_steady_phases_never_seem_to_wander(ratio, stated_sigma):
    for seed in range(3):
        _, band = point_source(ratio, 0.0, seed)
        assert coherence(replace(band, sigma=band.sigma * stated_sigma), None) == 1


@pytest.mark.parametrize(("ratio", "tolerance"), [(1, 0.06), (1.8, 0.03), (30, 0.005)])
@pytest.mark.parametrize("stated_sigma", [1.0, 1.5])
def test_wander_is_measured_without_bias(ratio, tolerance, stated_sigma):
    clean, band = point_source(ratio, 0.25, seed=0)
    kept = np.sqrt(np.mean(np.abs(average(clean).visibility) ** 2)) / ratio
    found = coherence(replace(band, sigma=band.sigma * stated_sigma), None)
    assert kept < 0.9
    assert found == pytest.approx(kept, abs=tolerance)
