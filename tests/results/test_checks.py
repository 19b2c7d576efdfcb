import json

import numpy as np
import pytest
from matplotlib.figure import Figure

from chibi_fn import ChibiError, check_fit, choose_model, plot_held_out, predict_held_out
from chibi_fn.analysis.fit import replicas
from chibi_fn.analysis.fit.checks import DRAWS
from scenes.spectra import runs_of

SHORT = {"chains": 2, "warmup": 30, "draws": 20}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Of a source with a spectral index, fitted without one and with one."""
    return runs_of(tmp_path_factory.mktemp("orders"), 1, 1, (0, 1), **SHORT)


def address(results):
    return str(results.run.address)


def test_no_scan_is_both_fitted_and_predicted(runs):
    for fitted, held in zip(runs[1].run.observed[0], runs[1].run.held_out[0], strict=True):
        assert len(set(fitted.time)) == len(set(held.time) - set(fitted.time)) == 3


def test_the_residuals_are_those_that_the_sampler_had(runs):
    run = runs[1].run
    assert run.chains * run.draws_done <= DRAWS
    stored = run.read_all("sample_stats/reduced_chi2").mean(axis=(0, 1))
    found = [tally.reduced_chi2.item() for tally in check_fit(runs[1]).tallies["band"].values()]
    np.testing.assert_allclose(found, stored, rtol=2e-3)


def test_thinning_takes_the_same_draws_of_each_chain(runs):
    picked = [
        (chain, draw)
        for chain, start, stop, which in replicas.thinned(runs[1].run, 6)
        for draw in range(start, stop)[which]
    ]
    assert picked == [(chain, draw) for chain in (0, 1) for draw in (0, 7, 14)]


def test_the_right_model_passes_and_the_wrong_one_fails(runs):
    right, wrong = check_fit(runs[1]), check_fit(runs[0])
    assert (right.passed, right.notes, wrong.passed) == (True, [], False)
    assert right.held_out.reduced_chi2 == pytest.approx(1, abs=0.2)
    assert wrong.held_out.reduced_chi2 > 2
    assert any("The fit fails on" in line for line in wrong.findings())


def test_held_out_scans_pick_the_right_order(runs, chibi):
    choice = choose_model([runs[0], runs[1]])
    assert (choice.best, choice.rivals) == (address(runs[1]), [])
    gap = predict_held_out(runs[1]).score - predict_held_out(runs[0]).score
    assert choice.candidates[1].behind == pytest.approx(gap)
    printed = chibi("choose", address(runs[0]), address(runs[1])).stdout
    assert f"{address(runs[1])} predicts best, by over" in printed
    assert "NOT CONVERGED" in printed


def test_a_run_does_not_lead_itself(runs, chibi):
    found = json.loads(chibi("choose", *[address(runs[1])] * 2, "--json").stdout)
    assert found["rivals"] == [found["best"]]


def test_the_command_gives_the_checks_and_the_score(runs, chibi):
    found = json.loads(chibi("check", address(runs[1]), "--json").stdout)
    assert found["held_out"]["score"] == pytest.approx(predict_held_out(runs[1]).score)
    assert (found["passed"], found["converged"], len(found["checks"])) == (True, False, 6)
    assert "FAILED" in chibi("check", address(runs[0])).stdout


def test_the_chart_of_held_out_scans_bears_the_mark(runs):
    axes = plot_held_out(runs[1], Figure().add_subplot())
    assert len(axes.containers) == 3
    assert "NOT CONVERGED" in [text.get_text() for text in axes.texts]


def test_runs_that_cannot_be_compared_are_refused(runs, sampled, tmp_path):
    with pytest.raises(ChibiError, match="two runs or more"):
        choose_model(address(runs[1]))
    with pytest.raises(ChibiError, match="image with --hold-out"):
        choose_model([runs[1], sampled])
    other = runs_of(tmp_path, 1, 1, (0,), hold_out=0.2, chains=1, warmup=20, draws=1)[0]
    with pytest.raises(ChibiError, match="held out different data"):
        choose_model([runs[1], other])


def test_a_run_of_closures_is_checked_and_scored_without_gains(runs, tmp_path):
    (closures,) = runs_of(tmp_path, 1, 1, (1,), closures=True, **SHORT).values()
    found = check_fit(closures)
    assert found.passed
    assert all(0.8 < each.reduced_chi2.item() < 1.2 for each in found.tallies["band"].values())
    assert choose_model([closures, runs[0]]).best == address(closures)
