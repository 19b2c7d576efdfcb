from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from chibi_fn.data.segments import segment_index
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import MAS, Grid
from chibi_fn.simulate import Schedule, coverage, detect, observe, random_gains
from tests.data.samples import track

GRID = Grid(5, 4, 0.1 * MAS, 0.2 * MAS, x0=0.3 * MAS)
IMAGE = np.zeros(GRID.shape)
IMAGE[3, 1] = 2.0
BAND = coverage("VLBA", 8e9, schedule=Schedule(integration=60))
SKY = 2 * np.exp(2j * np.pi * (BAND.u * GRID.x[1] + BAND.v * GRID.y[3]))


def scatter(band, seed):
    return observe(band, 0 * IMAGE, GRID, seed=seed).visibility / band.sigma


def test_a_point_has_the_positive_phase_of_its_position():
    assert_allclose(observe(BAND, IMAGE, GRID, seed=0, noise=False).visibility, SKY, atol=1e-6)


def test_noise_has_sigma_in_each_part():
    noise, error = scatter(BAND, 1), 4 / np.sqrt(len(BAND))
    assert_allclose(np.cov(noise.real, noise.imag), np.eye(2), atol=error * np.sqrt(2))
    assert abs(noise.mean()) < error


def test_one_seed_repeats_but_not_between_bands_or_days():
    assert_array_equal(scatter(BAND, 1), scatter(BAND, 1))
    others = [replace(BAND, frequency=BAND.frequency * 1.5), replace(BAND, time=BAND.time + 1)]
    for other in scatter(BAND, 2), *(scatter(each, 1) for each in others):
        assert abs(np.corrcoef(scatter(BAND, 1).real, other.real)[0, 1]) < 4 / np.sqrt(len(BAND))


@pytest.mark.parametrize("interval", [None, 120])
def test_gains_belong_to_stations_and_segments(interval):
    settings = {"gain_amplitude": 0.2, "gain_phase": np.inf, "gain_interval": interval}
    seen = observe(BAND, IMAGE, GRID, seed=3, noise=False, **settings)
    gains = random_gains(BAND, 3, amplitude=0.2, phase=np.inf, interval=interval)
    segment = segment_index(BAND, interval)
    expected = gains[segment, BAND.station1] * gains[segment, BAND.station2].conj() * SKY
    assert_allclose(seen.visibility, expected, atol=1e-5)


def test_gains_have_the_stated_scatter():
    normal = np.log(random_gains(BAND, 0, amplitude=0.2, phase=0.5, interval=0))
    error = 4 / np.sqrt(normal.size)
    assert_allclose([normal.real.std(), normal.imag.std()], [0.2, 0.5], rtol=error)
    assert abs(random_gains(BAND, 0, amplitude=0, phase=np.inf, interval=0).mean()) < error


def with_ratios(ratios, seconds=(0, 1000)):
    band = track(seconds)
    return replace(band, visibility=band.sigma * ratios, integration=10.0)


def test_a_weak_baseline_is_kept_only_between_linked_stations():
    assert_array_equal(detect(with_ratios([9, 9, 1, 9, 1, 1]), 5), [1, 1, 1, 1, 0, 0])


def test_detection_adds_up_a_scan_but_only_within_the_coherence_time():
    band = with_ratios([3, 0, 0] * 4, seconds=[0, 10, 20, 30])
    assert_array_equal(detect(band, 5.9), [1, 0, 0] * 4)
    assert detect(band, 2.9, coherence=10).any()
    with pytest.raises(ChibiError, match="nothing is detected at 8 GHz"):
        detect(band, 3.1, coherence=10)


def test_detection_does_not_depend_on_the_noise_drawn():
    threshold = 2 * np.sqrt(5) / BAND.sigma.min() * 0.98
    first, second = (observe(BAND, IMAGE, GRID, seed=seed, threshold=threshold) for seed in (0, 1))
    assert 0 < len(first) < len(BAND)
    assert_array_equal(first.u, second.u)


@pytest.mark.parametrize(
    ("image", "settings", "cause"),
    [
        (IMAGE.T, {}, "shape"),
        (IMAGE * np.nan, {}, "finite"),
        (IMAGE, {"seed": -1}, "seed"),
        (IMAGE, {"gain_amplitude": 10}, "fraction"),
        (IMAGE, {"threshold": -1}, "threshold"),
    ],
)
def test_refusals(image, settings, cause):
    with pytest.raises(ChibiError, match=cause):
        observe(BAND, image, GRID, **{"seed": 0} | settings)


def test_a_timescale_correlates_amplitudes_and_keeps_their_scatter():
    logs = np.log(
        [abs(random_gains(BAND, n, amplitude=0.2, phase=0, timescale=3600.0)) for n in range(40)]
    )
    assert logs.std() == pytest.approx(0.2, rel=0.08)
    correlation = np.mean(logs[:, 1:] * logs[:, :-1]) / logs.var()
    assert correlation == pytest.approx(np.exp(-Schedule.scan_every / 3600), abs=0.03)
