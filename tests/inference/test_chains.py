import numpy as np
import pytest

from chibi_fn.backend import Backend, control, to_host
from chibi_fn.inference.chain import START_STAGES, Chains
from chibi_fn.inference.pixels import maps
from chibi_fn.inference.start import optimise_stage
from chibi_fn.inference.transition import Transition
from chibi_fn.model.sky.spectrum import Polynomial
from chibi_fn.sampling.adaptation import Tuner
from scenes.plain_nuts import disagreement
from scenes.problems import small_problem, structured_problem
from tests.conftest import installed_backend

WARMUP = 20


def chains_on(backend, **model):
    problem = structured_problem(backend=backend, **model)
    return Chains(Transition(problem), range(2), 0, WARMUP)


def after(chains, state, steps):
    for _ in range(steps):
        state, report = chains.step(state)
    return state, report


@pytest.fixture(scope="module")
def warm():
    chains = chains_on(Backend())
    return after(chains, chains.initial_state(), START_STAGES + WARMUP)[0]


def assert_draws_as_on_numpy(backend, warm):
    expected, _ = chains_on(Backend()).step(warm)
    chains = chains_on(backend)
    found, report = chains.step(chains.restored(warm))
    np.testing.assert_allclose(to_host(found.position), expected.position, atol=1e-6)
    assert to_host(report.n_steps).min() > 1
    stored = to_host(chains.posterior.stored(found.position))
    np.testing.assert_allclose(stored["posterior/intensity"].sum(axis=(1, 2)), 1)


def test_a_draw_is_the_same_on_every_back_end(backend, warm):
    assert_draws_as_on_numpy(backend, warm)


def test_a_draw_is_the_same_under_jax(warm):
    assert_draws_as_on_numpy(installed_backend("jax"), warm)


def test_the_start_and_warm_up_run_on_every_back_end(backend, warm, monkeypatch):
    monkeypatch.setattr("chibi_fn.inference.start.EVALUATIONS", 3)
    chains, reference = (chains_on(each, spectrum=Polynomial(0)) for each in (backend, Backend()))
    found, expected = (after(each, each.initial_state(), 2)[0] for each in (chains, reference))
    np.testing.assert_allclose(to_host(found.position), expected.position, atol=1e-6)
    # This step ends a window, so the geometry is fitted again.
    ending = warm._replace(iteration=START_STAGES + 7)
    chains = chains_on(backend)
    found, expected = (
        each.step(each.restored(ending))[0] for each in (chains, chains_on(Backend()))
    )
    assert found.fitted_at == START_STAGES + 8
    np.testing.assert_allclose(
        to_host(found.geometry.metric.change), expected.geometry.metric.change, 1e-5
    )


def test_every_accelerated_function_can_be_recorded(monkeypatch):
    """NumPy would quietly run one that cannot, and a GPU would refuse it."""
    monkeypatch.setattr(control, "_UNRECORDABLE", ())
    chains = chains_on(Backend())
    state, report = after(chains, chains.initial_state(), START_STAGES + WARMUP + 1)
    assert np.isfinite(state.position).all()
    assert report.n_steps.min() > 1


def test_divergences_after_warm_up_shorten_the_step(warm):
    chains = chains_on(Backend())
    state, _ = after(chains, warm._replace(step_size=Tuner.at(1.5)), 60)
    assert state.divergences > 2
    assert state.step_size.value(settled=True) < 1


@pytest.mark.parametrize("problem", [small_problem, structured_problem])
def test_the_transition_samples_what_plain_nuts_does(problem):
    """A short form of the benchmark, in Monte Carlo errors over all means and variances."""
    scores = disagreement(problem(), chains=16, draws=200)
    assert np.abs(scores).max() < 4.5
    assert np.sqrt(np.mean(scores**2)) < 1.4


def test_the_start_brings_back_a_band_that_has_grown_in_another_place():
    problem = structured_problem()
    position = optimise_stage(problem, None, 0, 0, [0])
    moved = position.copy()
    image, alpha = maps(problem, moved)[0]
    alpha += (np.roll(image, 3, axis=1) - image) / np.log(12 / 8)
    found, expected = (optimise_stage(problem, each, 1, 0, [0]) for each in (moved, position))
    np.testing.assert_array_equal(found, expected)
