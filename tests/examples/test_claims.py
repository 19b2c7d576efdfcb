"""What the examples share, on draws and images whose answers are known."""

import numpy as np
import pytest
from scipy import stats

import chibi_fn
from examples.common.experiment import Experiment
from examples.common.known_sky import claim_coverage
from examples.common.vida_sources import GRID, crescent, disk
from examples.common.views import Views


@pytest.mark.parametrize(
    ("width", "biases", "holds"),
    [(1, (0, 0), True), (0.5, (0, 0), False), (1, (2, 0), False), (1, (1, -1), False)],
    ids=["right", "narrow", "one band biased", "only α biased"],
)
def test_coverage_is_that_of_gaussian_intervals(tmp_path, width, biases, holds):
    """The logarithm of each true pixel is standard normal, in units of 0.1."""
    random, where = np.random.default_rng(0), np.ones((50, 60), bool)
    low, high = np.multiply(biases, 0.8)
    truth = random.normal(size=(2, 1, *where.shape))
    draws = width * random.normal(size=(2, 200, *where.shape)) + np.reshape(
        [low, high], (2, 1, 1, 1)
    )
    views = {
        way: Views(np.exp(0.1 * logs), (8e9, 16e9), GRID)
        for way, logs in (("Truth", truth), ("Joint", draws))
    }
    experiment = Experiment("coverage", tmp_path)
    claim_coverage(experiment, "coverage", "They cover", views, where)
    claim = experiment.claims["coverage"]
    assert claim.holds is holds
    for name, bias in ("low_band", low), ("high_band", high), ("alpha", (high - low) / 2**0.5):
        for level in 68, 95:
            ends = stats.norm.interval(level / 100, bias, width)
            expected = np.diff(stats.norm.cdf(ends)).item()
            error = (expected * (1 - expected) / where.size) ** 0.5
            assert claim.figures[f"{name}_{level}"] == pytest.approx(expected, abs=4 * error)


def test_an_image_that_its_template_does_not_describe_is_left_out_and_counted(tmp_path, client):
    experiment = Experiment("rings", tmp_path, execution={"scheduler": client, "progress": False})
    found = experiment.measure("VIDA", chibi_fn.fit_images, np.stack([crescent(150), disk()]), GRID)
    assert found["diameter_uas"] == pytest.approx([43.1, np.nan], abs=0.5, nan_ok=True)
    (line,) = experiment.lines()
    assert line.startswith("VIDA: Left out: 1 (wrong template")
