from dataclasses import replace
from functools import partial
from itertools import combinations, permutations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chibi_fn.backend import vjp, with_gradient
from chibi_fn.errors import ChibiError
from chibi_fn.model.likelihood import Prediction
from chibi_fn.model.likelihood.closures import Closures
from scenes.problems import random_positions, small_problem
from tests.model.arrays import (
    assert_derived_gradient_matches,
    band_of,
    near,
    relabelled,
    rows_of,
    segments_of,
)

seeds = st.integers(0, 2**31)
NOTHING = np.zeros(0)
MIXED = ["ABCDEF", "ABC DE", "AB BC CD DA", "ABCD AB AB CD", "ABC CD DEF", "AB"]
"""Split arrays, a square with no triangle, repeated baselines, and two triangles on a bridge."""


def residual(band, model):
    return Closures().residual({}, rows_of(band), Prediction(None, model, None, None))


def log_density(band, model):
    return Closures()({}, rows_of(band), Prediction(None, model, None, None))[..., 0]


def gradient(band, model):
    return with_gradient(partial(log_density, band))(model)[1]


def any_independent_set(rows, random):
    chosen = []
    for row in random.permutation(rows):
        if np.linalg.matrix_rank([*chosen, row]) > len(chosen):
            chosen.append(row)
    return np.array(chosen)


@pytest.mark.parametrize(("snr", "misfit"), [((60, 600), 10), ((6, 100), 1e-5)])
@given(seed=seeds)
def test_it_is_the_gaussian_of_any_independent_triangles_and_quadrangles(snr, misfit, seed):
    """Exactly for strong visibilities, and to first order for weak ones."""
    band, random = band_of(["ABCDE"], seed, snr), np.random.default_rng(seed)
    model = near(replace(band, sigma=misfit * band.sigma), seed)
    unit = np.zeros((5, 5, len(band)))
    unit[band.station1, band.station2] = unit[band.station2, band.station1] = np.eye(len(band))
    triangles = [unit[a, b] + unit[b, c] - unit[a, c] for a, b, c in combinations(range(5), 3)]
    quadrangles = [
        unit[a, b] + unit[c, d] - unit[a, c] - unit[b, d]
        for a, b, c, d in permutations(range(5), 4)
    ]
    logs, variance, chi2 = (
        np.log(band.visibility / model),
        (band.sigma / abs(band.visibility)) ** 2,
        0,
    )
    for loops, values in (triangles, logs.imag), (quadrangles, logs.real):
        design = any_independent_set(loops, random)
        chi2 += design @ values @ np.linalg.solve((design * variance) @ design.T, design @ values)
    assert log_density(band, model) == pytest.approx(-chi2 / 2, rel=1e-5, abs=0)


@pytest.mark.parametrize(
    ("segment", "amplitudes", "phases"),
    [
        ("ABCDEF", 9, 10),
        ("ABC DE", 0, 1),
        ("AB BC CD DA", 1, 1),
        ("ABC CD DEF", 1, 2),
        ("AB AB", 1, 1),
    ],
)
def test_the_set_is_as_large_as_the_gains_leave_room_for(segment, amplitudes, phases):
    closures = Closures().layout(rows_of(band_of([segment])))
    assert closures.is_closure.sum(axis=1).tolist() == [amplitudes, phases]


@given(seed=seeds)
def test_no_gain_changes_it(seed):
    band, random = band_of(MIXED, seed, snr=(1, 100)), np.random.default_rng(seed)
    gains = np.exp(random.normal(size=(len(MIXED), 6, 2)) @ [3, 10j])
    factor, model = band.row_gains(gains, *segments_of([band])), near(band, seed)
    corrupted = replace(band, visibility=band.visibility * factor, sigma=band.sigma * abs(factor))
    expected = residual(band, model)
    np.testing.assert_allclose(residual(corrupted, model), expected, atol=1e-8)
    np.testing.assert_allclose(residual(band, model * factor), expected, atol=1e-8)


@given(seed=seeds, names=st.permutations("UVWXYZ"), tied=st.booleans())
def test_neither_names_nor_order_of_stations_matter_however_bad_the_fit(seed, names, tied):
    band = band_of(MIXED, seed, snr=(1, 100))
    if tied:
        band = replace(band, visibility=np.ones(len(band), complex), sigma=np.full(len(band), 0.1))
    model = band_of(MIXED, seed + 1).visibility
    other = relabelled(band, model, dict(zip("ABCDEF", names, strict=True)), seed)
    assert log_density(*other) == pytest.approx(log_density(band, model), rel=1e-9)


@given(seed=seeds)
def test_the_gradient_matches_differences(seed):
    band = band_of(MIXED, seed, snr=(1, 100))
    assert_derived_gradient_matches(lambda at, _: log_density(band, at), near(band, seed), NOTHING)


def test_white_noise_pulls_back_to_the_gauss_newton_curvature():
    band = band_of(MIXED, snr=(1, 100))
    model, count = near(band, 1), len(band)
    rows = vjp(partial(residual, band), np.tile(model, (2 * count, 1)), np.eye(2 * count))
    along = 1e-7 * (near(band, 2) - model)
    rise = residual(band, model + along) - residual(band, model - along)
    np.testing.assert_allclose((rows.conj() @ along).real, rise / 2, atol=1e-12)


def test_visibilities_that_are_mostly_noise_neither_bias_a_size_nor_spoil_chi2():
    count, random = 400, np.random.default_rng(0)
    band = band_of(["ABCDEFGH"] * count)
    (segment,), places = segments_of([band]), random.normal(size=(count, 8, 2))
    length2 = np.sum((places[segment, band.station1] - places[segment, band.station2]) ** 2, axis=1)
    truth = replace(band, visibility=np.exp(0j - length2 / 4), sigma=np.full(len(band), 1 / 30))
    assert np.mean(abs(truth.visibility) < 3 * truth.sigma) > 0.05
    seen = replace(truth, visibility=near(truth, 1))
    slope = gradient(seen, truth.visibility).real * length2 * truth.visibility.real
    # Plain logarithms would give a mean of 0.8 deviations, and a reduced χ² of 1.16.
    score, degrees = np.bincount(segment, slope), Closures().layout(rows_of(seen)).is_closure.sum()
    assert abs(score.mean()) < 3 * score.std() / count**0.5
    chi2 = -2 * log_density(seen, truth.visibility)
    assert chi2 / degrees == pytest.approx(1, abs=3 * (2 / degrees) ** 0.5)


@pytest.mark.parametrize("segment", ["ABC", "ABCD"])
def test_a_weak_visibility_has_no_edge_where_its_phase_wraps(segment):
    band = band_of([segment])
    band.sigma[-1] = abs(band.visibility[-1])
    models = np.tile(near(band, 1), (2000, 1))
    models[:, -1] *= np.exp(1j * np.linspace(0, 2 * np.pi, 2000))
    values = log_density(band, models)
    assert np.ptp(values) > 0.5
    assert np.abs(np.diff(values, 2)).max() < 1e-4 * np.ptp(values)


def test_model_and_data_may_vanish_on_a_weak_baseline():
    band = band_of(["ABCD"])
    model = band.visibility * [1, 1, 1, 1, 1, 1e-12]
    band.visibility[-1] = 0
    assert log_density(band, model) == pytest.approx(0, abs=1e-5)
    assert np.abs(gradient(band, model) * band.sigma).max() < 0.01


def test_a_station_with_no_detection_is_left_out():
    band = band_of(["ABCDE"])
    band = replace(band, sigma=np.where(band.station2 == 4, abs(band.visibility) / 3, band.sigma))
    model, rest = near(band, 1), band.station2 != 4
    assert log_density(band, model) == pytest.approx(log_density(band.take(rest), model[rest]))


@pytest.mark.parametrize("band", [band_of(["AB BC", "CA"]), band_of(["ABCD"], snr=(1, 4))])
def test_a_band_without_closures_is_refused(band):
    with pytest.raises(ChibiError, match="12 GHz has no closure"):
        Closures().layout(rows_of(band_of(["ABC"]), replace(band, frequency=1.5 * band.frequency)))


def test_reduced_chi2_counts_each_bands_closures():
    bands = [band_of(["ABCDEF"]), band_of(["ABC CD DEF"], frequency=12e9)]
    posterior = small_problem(bands=bands, gains=None, likelihood=Closures())
    position = random_positions(posterior, 0)
    chi2 = posterior.stored(position)["sample_stats/reduced_chi2"] @ [9 + 10, 1 + 2]
    assert chi2 == pytest.approx(-2 * posterior.log_likelihood(posterior.split(position)))
