from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chibi_fn.backend import Backend, accelerate, to_host
from chibi_fn.model.instrument.gain_layout import gain_sites
from scenes.problems import (
    GAINS,
    GRID,
    MODELS,
    assert_gradient_matches,
    blocks_of,
    random_positions,
    small_bands,
    small_problem,
)
from tests.model.plain import assert_is_the_plain_density

seeds = st.integers(0, 10**6)
every_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)


@every_model
@settings(max_examples=5)
@given(seed=seeds)
def test_each_block_of_the_gradient_matches_finite_differences(model, seed):
    posterior = small_problem(**model)
    assert_gradient_matches(posterior, random_positions(posterior, seed, 2), blocks_of(posterior))


@every_model
def test_it_is_the_papers_density_up_to_a_constant(model):
    posterior = small_problem(**model)
    positions = random_positions(posterior, 1, chains=4)
    assert_is_the_plain_density(posterior, positions)
    np.testing.assert_allclose(posterior.log_density(positions), posterior(positions)[0])


@every_model
def test_back_ends_and_batches_agree(backend, model):
    reference = small_problem(**model)
    positions = random_positions(reference, 2, chains=3)
    placed = backend.asarray(positions)
    values, gradients = to_host(accelerate(small_problem(backend, **model), placed)(placed))
    for position, value, gradient in zip(positions, values, gradients, strict=True):
        alone = reference(position[None])
        assert value == pytest.approx(alone[0][0])
        np.testing.assert_allclose(gradient, alone[1][0], atol=1e-8)


def test_single_precision_stays_single_and_close():
    single = Backend(precision="float32")
    positions = random_positions(small_problem(), 3)
    value, gradient = small_problem(single)(single.asarray(positions))
    assert value.dtype == gradient.dtype == np.float32
    np.testing.assert_allclose(gradient, small_problem()(positions)[1], atol=0.02)


@given(seed=seeds, gains=st.sampled_from([GAINS, None]))
def test_swapping_stations_changes_nothing(seed, gains):
    posterior, random = small_problem(gains=gains), np.random.default_rng(seed)
    bands = [band.swapped(random.random(len(band)) < 0.5) for band in small_bands()]
    position = random_positions(posterior, seed)
    swapped = small_problem(bands=bands, gains=gains)(position)
    for found, expected in zip(swapped, posterior(position), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-8)


def with_closing_baselines(band, seed):
    """Baselines that are differences of station positions, as real ones are."""
    place = np.random.default_rng(seed).uniform(-0.08, 0.08, (2, 4, 4))
    time = (band.time - band.time.min()).astype(int)
    u, v = place[:, time, band.station1] - place[:, time, band.station2]
    return replace(band, u=u, v=v)


@given(seed=seeds, east=st.floats(-30, 30), north=st.floats(-30, 30))
def test_gains_absorb_a_shift_of_the_sky(seed, east, north):
    bands = [with_closing_baselines(band, seed) for band in small_bands()]
    here = small_problem(bands=bands)
    there = small_problem(bands=bands, grid=replace(GRID, x0=east, y0=north))
    position = random_positions(here, seed)
    before, after = (
        each.residual(each.split(position))[:, : 2 * len(here.rows)] for each in (here, there)
    )
    np.testing.assert_allclose(after, before, atol=1e-8)


def test_the_density_has_no_edge_where_a_phase_wraps():
    posterior = small_problem()
    position, values = random_positions(posterior, 4), []
    for turn in np.linspace(0, 2 * np.pi, 200):
        bands = [
            replace(band, visibility=band.visibility * np.exp(1j * turn * (band.station1 == 0)))
            for band in small_bands()
        ]
        values.append(small_problem(bands=bands)(position)[0][0])
    assert np.abs(np.diff(values)).max() < 0.05
    assert values[0] == pytest.approx(values[-1])


def test_one_phase_is_pinned_in_each_connected_group():
    posterior = small_problem()
    sites = gain_sites(posterior.rows)
    phases = posterior.stored(random_positions(posterior, 5, 3))
    pinned = np.all(phases["posterior/gain_phase"] == 0, axis=0)
    for band in (0, 1):
        times = sites.time[pinned & (sites.gain_set == band)]
        assert np.unique(times, return_counts=True)[1].tolist() == [1, 1, 2, 1]


def test_loosening_the_noise_keeps_the_estimate_of_the_phases():
    posterior = small_problem()
    model = np.random.default_rng(0).normal(size=(1, len(posterior.rows))) + 1j
    tight, loose = (GAINS.coordinates(posterior.loosened(each).rows) for each in (0.0, 1.0))
    assert tight is not loose
    phases = [
        each({}, model, np.zeros((1, each.size))).values["gain_phase"] for each in (tight, loose)
    ]
    assert np.count_nonzero(phases[0]) > 10
    np.testing.assert_allclose(*phases)
