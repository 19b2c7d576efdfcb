"""The verdict's statistics, rule, schedule and modes, on chains whose truth is known."""

import math

import numpy as np
import pytest
from arviz_stats.base import array_stats

from chibi_fn.analysis.verdict.convergence import failures, growth, rhat_limit
from chibi_fn.analysis.verdict.mixing import Mixing, mixing
from chibi_fn.analysis.verdict.modes import modes
from chibi_fn.analysis.verdict.monitoring import Group
from scenes.chains import autoregressive, chains_in_modes


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.mark.parametrize("form", [np.exp, np.round])
@pytest.mark.parametrize(("time", "count"), [(1, 500), (0.3, 200), (10, 301), (300, 400), (5, 11)])
def test_the_statistics_are_those_of_arviz(random, time, count, form):
    draws, axes = form(autoregressive(random, time, count, 3)), {"chain_axis": 0, "draw_axis": 1}
    expected = (
        array_stats.rhat(draws, method="rank", **axes).max(),
        array_stats.ess(draws, method="bulk", **axes).min(),
        array_stats.ess(draws, method="tail", prob=(0.05, 0.95), **axes).min(),
    )
    assert mixing(draws) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(("shift", "width"), [(0.5, 1), (0, 0.6)])
def test_one_bad_quantity_among_many_is_found(random, shift, width):
    draws = autoregressive(random, 1, 500, 130)
    assert not failures({"image": mixing(draws)}, 4, 0.0)
    draws[0, :, -1] = shift + width * draws[0, :, -1]
    assert "disagree on the image" in failures({"image": mixing(draws)}, 4, 0.0)[0]


@pytest.mark.parametrize(
    ("found", "chains", "divergent", "reason"),
    [
        (Mixing(1.01, 500, 500), 4, 0, "disagree"),
        (Mixing(1.0, 399.9, 500), 4, 0, "399 of 400 effective draws of the image"),
        (Mixing(1.0, 500, 399), 4, 0, "of the tails of the image"),
        (Mixing(1.0, 400, 400), 4, 0.01, "diverged"),
        (Mixing(1.0, 400, 400), 1, 0, "one chain"),
        (mixing(np.ones((4, 50, 1))), 4, 0, "too few distinct"),
        (mixing(np.arange(8.0).reshape(4, 2, 1)), 4, 0, "too few distinct"),
    ],
)
def test_each_condition_alone_denies_convergence(found, chains, divergent, reason):
    (only,) = failures({"gains": Mixing(1.0, 900, 900), "image": found}, chains, divergent)
    assert reason in only


def test_the_limit_on_rhat_is_what_that_many_effective_draws_give(random):
    assert [rhat_limit(each) for each in (100, 200, 400, 100_000)] == [1.04, 1.02, 1.01, 1.01]
    typical = np.mean([mixing(autoregressive(random, 20, 1000)).rhat for _ in range(100)])
    assert typical == pytest.approx(rhat_limit(4 * 1000 / 20), abs=0.003)


@pytest.mark.parametrize(
    ("found", "factor"),
    [
        (Mixing(1.005, 550, 550), None),
        (Mixing(1.005, 450, 900), 1.25),
        (Mixing(1.005, 900, 359), 1.5),
        (Mixing(1.017, 900, 900), 1.7),
        (Mixing(1.3, 10, 10), 2),
        (Mixing(), 2),
    ],
)
def test_the_next_length_follows_from_what_is_lacking(found, factor):
    assert growth(found, 400) == pytest.approx(factor, abs=0.01)


def test_a_lucky_check_does_not_stop_a_run(random):
    """These chains have 400 effective draws at a length of 1,000."""
    lucky, lengths = 0, []
    for _ in range(60):
        draws, count = autoregressive(random, 10, 6000), 850
        lucky += not failures({"only": mixing(draws[:, :count])}, 4, 0.0)
        while factor := growth(mixing(draws[:, :count]), 400):
            count = math.ceil(factor * count)
        lengths.append(count)
    assert lucky > 3
    assert min(lengths) >= 1000
    assert np.mean(lengths) < 1800


@pytest.mark.parametrize("form", [np.positive, np.exp])
@pytest.mark.parametrize(("chains", "time"), [(4, 1), (4, 200), (4, 2000), (2, 200), (16, 200)])
@pytest.mark.parametrize("count", [100, 500])
def test_slow_chains_are_not_taken_for_modes(random, count, chains, time, form):
    draws = form(autoregressive(random, time, count, 300, chains))
    assert chains_in_modes(draws) == [list(range(chains))]


@pytest.mark.parametrize(
    ("offsets", "time", "expected"),
    [
        ([10, 0, 0, 10], 200, [[0, 3], [1, 2]]),
        ([0, 3, 0, 0], 1, [[0, 2, 3], [1]]),
        ([-6, 0, 6, 0], 5, [[1, 3], [0], [2]]),
        ([0, 20], 5, [[0], [1]]),
    ],
)
def test_chains_are_grouped_by_their_modes(random, offsets, time, expected):
    draws = autoregressive(random, time, 500, 300, len(offsets))
    draws[..., 17] += np.array(offsets)[:, None]
    assert chains_in_modes(draws) == expected


def test_a_chain_that_crosses_shows_that_the_modes_are_joined(random):
    draws = autoregressive(random, 1, 500)
    draws[0] += 10
    draws[1, 200:300] += 10
    assert chains_in_modes(draws) == [[0, 1, 2, 3]]


def test_each_mode_has_its_fit_and_what_sets_it_apart(random):
    image, gains = (autoregressive(random, 1, 500, 20) for _ in range(2))
    image[0, :, 3] += 6
    gains[2, :, 7] -= 4
    groups = {"image": Group(image, "pixel {}".format), "gains": Group(gains, "gain {}".format)}
    found = modes(groups, np.ones((4, 500, 1)) * np.array([2, 1, 3, 1])[:, None, None])
    assert [mode.chains for mode in found] == [[1, 3], [0], [2]]
    assert [mode.reduced_chi2 for mode in found] == [[1], [2], [3]]
    for mode, means in zip(found, [(0, 0), (6, 0), (0, -4)], strict=True):
        assert mode.means == pytest.approx({"pixel 3": means[0], "gain 7": means[1]}, abs=0.2)
