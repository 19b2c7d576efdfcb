import numpy as np
import pytest
from arviz_stats.base import array_stats
from scipy import special

from chibi_fn.backend import Backend, accelerate, matmul, namespace, sum_of_products, to_host
from chibi_fn.sampling.adaptation import Tuner, window_ends
from chibi_fn.sampling.integrator import leapfrog, phase_at
from chibi_fn.sampling.metric import Diagonal, fit_to_draws, with_curvature
from chibi_fn.sampling.nuts import Nuts, draw_noise
from chibi_fn.sampling.optimise import lbfgs
from chibi_fn.sampling.randomness import Purpose, generator
from chibi_fn.sampling.sample import sample

SCALES = np.array([0.01, 1, 30, 2])
COVARIANCE = np.outer(SCALES, SCALES) * (-0.9) ** np.abs(np.arange(4) - np.arange(4)[:, None])


def gaussian(covariance, backend=None):
    precision = (backend or Backend()).asarray(np.linalg.inv(covariance))

    def log_density(x):
        force = -matmul(x, precision)
        return 0.5 * sum_of_products(x, force), force

    return log_density


def log_of_gamma(x):
    """Skewed, with a light tail and a heavier one: the logarithm of a Gamma(2) variable."""
    xp = namespace(x)
    return xp.sum(2 * x - xp.exp(x), axis=-1), 2 - xp.exp(x)


def assert_mean_is(values, expected):
    """Within four Monte Carlo errors, which must themselves be small."""
    error = array_stats.mcse(values, chain_axis=0, draw_axis=1)
    assert np.all(error < 0.06 * values.std(axis=(0, 1)))
    np.testing.assert_array_less(np.abs(values.mean(axis=(0, 1)) - expected), 4 * error)


def noise_for(chains, iteration, size, backend=None, doublings=6):
    streams = [generator(0, chain, iteration, Purpose.TRANSITION) for chain in chains]
    return draw_noise(streams, size, doublings, backend or Backend())


def test_a_badly_scaled_correlated_gaussian():
    draws, report = sample(gaussian(COVARIANCE), np.ones((8, 4)), warmup=150, draws=400)
    assert_mean_is(draws, 0)
    products = (draws[..., None] * draws[..., None, :]).reshape(8, 400, 16)
    assert_mean_is(products, COVARIANCE.ravel())
    assert report.n_steps.mean() < 10, "the metric should have whitened it"
    assert report.acceptance_rate.mean() == pytest.approx(0.8, abs=0.1)
    assert not report.diverging.any()


@pytest.mark.parametrize(("step", "stride", "doublings"), [(0.6, 1, 6), (0.1, 4, 6), (0.03, 1, 5)])
def test_a_skewed_target_keeps_its_distribution(step, stride, doublings):
    """Many chains start from exact draws, so that any bias shows within a few transitions."""
    chains = range(3000)
    position = np.log(np.random.default_rng(0).gamma(2, size=(len(chains), 2)))
    start, kernel = position, Nuts(log_of_gamma, position)
    for iteration in range(8):
        noise = noise_for(chains, iteration, 2, doublings=doublings)
        position, _ = kernel(position, noise, Diagonal(np.array([1.0, 0.4])), step, stride=stride)
    assert np.corrcoef(start[:, 0], position[:, 0])[0, 1] < 0.3
    centred = position - special.digamma(2)
    for values, expected in (
        (centred, 0),
        (centred**2, special.polygamma(1, 2)),
        (np.exp(position), 2),
    ):
        error = values.std(axis=0) / np.sqrt(len(chains))
        np.testing.assert_array_less(np.abs(values.mean(axis=0) - expected), 4 * error)


def test_a_chain_moves_the_same_alone_or_in_a_batch_on_any_back_end(backend):
    start, scale = np.random.default_rng(1).normal(size=(5, 3)), np.array([1.0, 0.2, 2.0])
    placed = backend.asarray(start)
    moved, report = to_host(
        Nuts(log_of_gamma, placed)(
            placed, noise_for(range(5), 0, 3, backend), backend.put(Diagonal(scale)), 0.05
        )
    )
    assert len(set(report.n_steps)) > 1
    for chain in range(5):
        alone, own = Nuts(log_of_gamma, start)(
            start[[chain]], noise_for([chain], 0, 3), Diagonal(scale), 0.05
        )
        np.testing.assert_allclose(moved[chain], alone[0])
        np.testing.assert_allclose([each[chain] for each in report], np.ravel(own))


def test_overflow_is_a_divergence_that_leaves_the_chain_in_place():
    start = np.full((4, 2), 3.0)
    moved, report = Nuts(log_of_gamma, start)(
        start, noise_for(range(4), 0, 2), Diagonal(np.ones(2)), 1e3
    )
    assert report.diverging.all()
    assert not report.acceptance_rate.any()
    np.testing.assert_array_equal(moved, start)


def test_the_depth_limit_is_reported():
    start = np.zeros((2, 2))
    _, report = Nuts(log_of_gamma, start)(
        start, noise_for(range(2), 0, 2), Diagonal(np.ones(2)), 1e-4
    )
    assert report.reached_max_treedepth.all()
    assert report.n_steps.tolist() == [63, 63]


def test_leapfrog_is_reversible():
    metric, (position, momentum) = (
        Diagonal(np.array([1, 0.5])),
        np.random.default_rng(0).normal(size=(2, 1, 2)),
    )
    start, step = phase_at(log_of_gamma, metric, position, momentum), np.array([[0.1]])
    steps = accelerate(lambda phase, size: leapfrog(log_of_gamma, metric, phase, size), position)
    there = steps(start, step, times=9)
    assert there.energy == pytest.approx(start.energy, abs=0.02)
    np.testing.assert_allclose(steps(there, -step, times=9).position, position)


def inverse_mass(metric, size):
    return metric.push(metric.pull(np.eye(size)))


def test_the_metric_recovers_a_correlated_gaussian_exactly():
    draws = np.random.default_rng(0).multivariate_normal(np.zeros(4), COVARIANCE, 12)
    metric = fit_to_draws(draws, gaussian(COVARIANCE)(draws)[1], least=1.0)
    np.testing.assert_allclose(inverse_mass(metric, 4), COVARIANCE, rtol=1e-3)


def test_curvature_adds_to_the_base_mass():
    base, probes = Diagonal(SCALES), np.random.default_rng(0).normal(size=(3, 4)) * 50
    metric = with_curvature(base, base.pull(probes), max_rank=3, least=1.0)
    mass = np.diag(SCALES**-2) + probes.T @ probes / 3
    np.testing.assert_allclose(inverse_mass(metric, 4), np.linalg.inv(mass), rtol=1e-6)


def test_lbfgs_climbs_a_banana_from_each_start(backend):
    def banana(point):
        xp, x, y = namespace(point), point[:, 0], point[:, 1]
        gap = y - x**2
        return -((1 - x) ** 2) - 100 * gap**2, xp.stack(
            (2 - 2 * x + 400 * x * gap, -200 * gap), axis=-1
        )

    starts = backend.asarray([[-1.2, 1.0], [2.0, -1.0], [1.0, 1.0]])
    found, _ = lbfgs(banana, starts, backend.put(Diagonal(np.ones(2))), evaluations=120)
    np.testing.assert_allclose(to_host(found), 1, atol=1e-4)


def test_streams_differ_in_every_counter_and_repeat():
    counters = [(0, 0, 0, 0), (1, 0, 0, 0), (0, 1, 0, 0), (0, 0, 1, 0), (0, 0, 0, 1), (0, 0, 0, 0)]
    numbers = [generator(*each).random() for each in counters]
    assert len(set(numbers)) == 5
    assert numbers[0] == numbers[-1]


def test_windows_double_and_leave_time_for_the_step_size():
    assert window_ends(200) == (10, 20, 40, 80, 160)


@pytest.mark.parametrize("start", [1e-3, 1e3])
def test_the_tuner_finds_a_noisy_root_from_far_away(start):
    tuner, random = Tuner.at(start), np.random.default_rng(0)
    for _ in range(150):
        tuner = tuner.update(np.exp(-tuner.value(settled=False)) - 0.8 + random.normal(0, 0.1))
    assert tuner.value(settled=True) == pytest.approx(-np.log(0.8), rel=0.25)


def test_leapfrog_follows_a_white_gaussian_exactly():
    density, metric = gaussian(np.eye(50)), Diagonal(np.ones(50))
    start = phase_at(density, metric, *np.random.default_rng(0).normal(size=(2, 1, 50)))
    assert leapfrog(density, metric, start, np.array([[0.9]])).energy == pytest.approx(start.energy)
