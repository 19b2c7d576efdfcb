import json

import numpy as np
import pytest
from scipy.stats import norm

from benchmarks import calibration

SHORT = {"warmup": 20, "draws": 10}


def test_a_stopped_study_goes_on_and_a_broken_likelihood_stands_out(tmp_path):
    path = tmp_path / "ranks.jsonl"
    (first,) = calibration.completed(path, 1, **SHORT)
    with path.open("a") as file:
        file.write('{"seed": 1, "bro')
    lines = calibration.completed(path, 2, **SHORT)
    assert lines[0] == first
    assert [json.loads(line) for line in path.read_text().splitlines()] == lines
    with pytest.raises(SystemExit, match="another model"):
        calibration.completed(path, 3, model="broken")
    calibration.draw_ranks(tmp_path / "ranks.png", calibration.ranks_of(lines))
    # Draws that take the noise for signal all fit better than the truth does.
    right = calibration.ranks_of(lines)["χ²"]
    assert calibration.simulate(0, model="broken", **SHORT)["ranks"]["χ²"] > 8 / 9 > right.min()


def test_the_verdict_tells_narrow_and_biased_posteriors_from_right_ones():
    truths = np.random.default_rng(0).normal(size=200)
    ranks = {"right": truths, "narrow": 1.4 * truths, "wide": truths / 1.6, "biased": truths + 0.4}
    found = calibration.failures({name: norm.cdf(each) for name, each in ranks.items()})
    assert found == ["narrow", "wide", "biased"]
