from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.special import logsumexp

from chibi_fn import Observation
from chibi_fn.analysis.fit import tallies as checks
from chibi_fn.analysis.fit.prediction import predict_scans, score_of, total_with_error
from chibi_fn.model.instrument.free_gains import FreeGains, without_gains

TRIANGLE = np.array([[0, 0, 1], [1, 2, 2]])


def complex_noise(random, *shape):
    return random.normal(size=(*shape, 2)) @ [1, 1j]


def array_band(random, scans, stations="ABCDEF", sigma=0.05):
    """The band, with gains of 20% and any phase, and its true sky visibilities."""
    rows = [
        (scan, *pair) for scan in range(scans) for pair in combinations(range(len(stations)), 2)
    ]
    scan, first, second = np.transpose(rows)
    sky = random.uniform(0.5, 1, len(rows)) * np.exp(1j * random.uniform(-3, 3, len(rows)))
    shape = scans, len(stations)
    gains = np.exp(random.normal(0, 0.2, shape) + 1j * random.uniform(-np.pi, np.pi, shape))
    seen = sky * gains[scan, first] * gains[scan, second].conj()
    seen += sigma * complex_noise(random, len(rows))
    names, (u, v) = np.array(list(stations)), random.normal(0, 1e8, (2, len(rows)))
    ends = {"station1": names[first], "station2": names[second]}
    return Observation.from_arrays(u, v, seen, sigma, 8e9, time=57000.0 + scan, **ends), scan, sky


@pytest.mark.parametrize(("strength", "tolerance"), [(5.0, 0.06), (2.0, 0.25), (0.3, 0.3)])
def test_gains_are_integrated_as_by_brute_force(strength, tolerance):
    random, prior = np.random.default_rng(0), np.array([0.2, 0.1, 0.3])
    model = strength * np.array([1.0, 0.8j, -0.9 + 0.3j])
    data = model * np.exp(1j * np.array([2.5, -2.8, 1.1])) + 0.5 * complex_noise(random, 3)
    shape = 1_000_000, 3
    gains = np.exp(prior * random.normal(size=shape) + 1j * random.uniform(-np.pi, np.pi, shape))
    misfit = data - model * gains[:, TRIANGLE[0]] * gains[:, TRIANGLE[1]].conj()
    exact = logsumexp(-np.sum(np.abs(misfit) ** 2, 1) / 2) - np.log(shape[0] * (2 * np.pi) ** 3)
    found = score_of(FreeGains(data, TRIANGLE, prior).integrated(model[None]))
    assert found.log_density == pytest.approx(exact, abs=tolerance)
    assert found.degrees == 4


def test_an_uncertain_sky_gives_the_gaussian_answer_where_averaging_draws_cannot():
    random = np.random.default_rng(1)
    modes = 2 * complex_noise(random, 12, 30)
    data = random.normal(size=12) @ modes + complex_noise(random, 30)
    draws = without_gains(data, random.normal(size=(2000, 12)) @ modes)
    real = np.hstack([modes.real, modes.imag])
    exact = stats.multivariate_normal(cov=np.eye(60) + real.T @ real).logpdf(
        [*data.real, *data.imag]
    )
    assert score_of(draws).log_density == pytest.approx(exact, abs=0.7)
    averaged = logsumexp(draws.volume - np.sum(draws.residual**2, axis=1) / 2) - np.log(2000)
    assert averaged < exact - 100


def test_the_true_sky_predicts_to_the_noise_whatever_the_gains_and_a_wrong_one_does_not():
    random = np.random.default_rng(2)
    band, scan, sky = array_band(random, 60)
    priors = np.full(6, 0.2)
    right = predict_scans(band, scan, sky[None], priors)
    assert right.degrees.tolist() == [25] * 60
    assert right.chi2.sum() / 1500 == pytest.approx(1, abs=3 * (2 / 1500) ** 0.5)
    turn = random.uniform(-np.pi, np.pi, (60, 6))
    moved = sky * np.exp(1j * (turn[scan, band.station1] - turn[scan, band.station2]))
    same = predict_scans(band, scan, moved[None], priors)
    np.testing.assert_allclose(same.log_density, right.log_density, atol=1e-2)
    wrong = predict_scans(band, scan, sky * (1 + 0.03 * complex_noise(random, 1, 900)), priors)
    lead, error = total_with_error(right.log_density - wrong.log_density)
    assert lead > 5 * error


def test_an_array_that_splits_has_a_free_phase_in_each_part():
    band, _, sky = array_band(np.random.default_rng(3), 1)
    kept = (band.station1 < 3) == (band.station2 < 3)
    found = predict_scans(band.take(kept), np.zeros(6, int), sky[None, kept], np.full(6, 0.2))
    assert found.degrees.tolist() == [8]


def test_without_gains_the_score_is_the_density_in_jansky():
    band, scan, sky = array_band(np.random.default_rng(4), 2, "ABCDEFGHIJKLMNOPQRS")
    misfit = band.visibility - sky
    exact = stats.norm(scale=0.05).logpdf([misfit.real, misfit.imag]).sum()
    assert predict_scans(band, scan, sky[None], None).log_density.sum() == pytest.approx(exact)


def test_gains_drawn_for_the_true_sky_leave_the_noise():
    random, found = np.random.default_rng(5), []
    for _ in range(100):
        band, _, sky = array_band(random, 1)
        data, ends = band.visibility / 0.05, np.stack([band.station1, band.station2])
        fitted = FreeGains(data, ends, np.full(6, 0.2)).drawn(np.tile(sky / 0.05, (4, 1)), random)
        found.append(np.mean(np.abs(data - fitted) ** 2) / 2)
    assert np.mean(found) == pytest.approx(1, abs=3 * (2 / 3000) ** 0.5)


@pytest.fixture(scope="module")
def grouped():
    band, scan, sky = array_band(np.random.default_rng(6), 12)
    return band, scan, sky[None] / 0.05, checks.groupings(band)


@pytest.mark.parametrize("name", ["band", "length", "scan", "visibility", "baseline", "station"])
def test_the_p_value_of_pure_noise_is_uniform(grouped, name):
    *_, model, groups = grouped
    tally = checks.Tally.empty(groups[name]).including(
        complex_noise(np.random.default_rng(7), 1000, 180), model
    )
    found = np.array(
        [checks.p_value([replace(tally, least=each)]) for each in tally.least[:, None]]
    )
    assert np.mean(found < 0.1) == pytest.approx(0.1, abs=0.03)
    assert name == "station" or stats.kstest(found, "uniform").pvalue > 0.005


@pytest.mark.parametrize(
    ("name", "label"),
    [("station", "C"), ("baseline", "B–E"), ("scan", "scan 4"), ("visibility", "row 18")],
)
def test_each_fault_fails_its_check_and_is_named(grouped, name, label):
    band, scan, model, groups = grouped
    clean = complex_noise(np.random.default_rng(8), 1, 180)
    faulty = (
        clean
        + {
            "station": 0.7 * clean * ((band.station1 == 2) | (band.station2 == 2)),
            "baseline": 0.12j * model * ((band.station1 == 1) & (band.station2 == 4)),
            "scan": 1.2 * clean * (scan == 3),
            "visibility": 8.0 * (np.arange(180) == 17),
        }[name]
    )
    good, bad = (checks.Tally.empty(groups[name]).including(r, model) for r in (clean, faulty))
    assert checks.p_value([good]) > 0.01 > 1e-3 > checks.p_value([good, bad])
    place, group = checks.worst_group([good, bad])
    assert (place, groups[name].labels[group]) == (1, label)
