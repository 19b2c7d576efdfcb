"""The search of a run's residuals for emission outside its field."""

import re
from dataclasses import replace

import numpy as np
import pytest

from chibi_fn import summarise
from chibi_fn.analysis.verdict.beyond_field import strongest_beyond
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.images.grid import MAS, Grid
from scenes.jets import imaged, visibilities
from tests.planning.jets import CORE, noise, observed

FIELD = Grid.square(16, 6 * MAS)


@pytest.fixture(scope="module")
def band():
    return observed([CORE], scans=10)


def found(band, residual):
    gains = np.exp(1j * np.arange(len(band)))
    band = replace(band, visibility=gains * (1 + residual + band.sigma * noise(band, 5)))
    return strongest_beyond(FIELD, Visibilities.of([band]), gains, gains)


@pytest.mark.parametrize("knot", [(40.0, -25.0, 0.0, 0.006), (-14.0, 3.0, 5.0, 0.03)])
def test_a_knot_outside_is_placed_and_weighed(band, knot):
    peak = found(band, visibilities([knot], band))
    assert (peak.x / MAS, peak.y / MAS) == pytest.approx(knot[:2], abs=0.5 + knot[2] / 2)
    assert 0.4 < peak.flux / knot[3] < 1.3, "a lower limit, where the short baselines see it"


def test_errors_are_not_taken_for_emission(band):
    assert found(band, 0) is None
    assert found(band, 0.05 * noise(band, 6)) is None
    assert found(band, 0.03 * noise(band, 6)[band.baseline_index]) is None
    assert found(band, 10.0 * (np.arange(len(band)) % 97 == 0)) is None


def test_the_verdict_gives_a_field_that_holds_what_was_left_out(tmp_path):
    band = observed([(0.0, 0.0, 1.0, 1.5), (12.0, 7.0, 0.5, 0.03)], gains=False)
    options = {"fov": "4mas", "pixels": 10, "warmup": 40, "draws": 4, "chains": 1, "gains": False}
    options |= {"gain_prior": {}, "centring": None}
    summary = summarise(imaged(tmp_path / "run.zarr", [band], **options))
    (warning,) = (each for each in summary.warnings if "outside the field" in each)
    assert "north-east" in warning
    fov, centre = np.reshape(list(map(float, re.findall(r"([-\d.]+)mas", warning)[-4:])), (2, 2))
    assert centre - fov / 2 == pytest.approx([-2, -2], abs=0.1)
    assert centre + fov / 2 == pytest.approx([15, 10], abs=1)
