"""With no option about the noise or the gains, a run fits them, and names what it set aside."""

from dataclasses import replace

import numpy as np
import pytest

from chibi_fn import check_fit, open_results
from chibi_fn.data.dates import time_text
from chibi_fn.data.segments import segment_index
from chibi_fn.reporting.verdict import summary_lines
from scenes.jets import imaged, visibilities
from tests.planning.jets import noise, observed, rows_of, times

KNOTS = (0.0, 0.0, 0.6, 1.0), (-1.3, -0.4, 0.8, 0.3)
OPTIONS = {
    **dict.fromkeys(("preset", "noise", "noise_scale", "flux", "mean_fwhm", "centring")),
    **{"fov": "7mas", "pixels": 20, "gain_prior": {}, "chains": 1, "warmup": 50, "draws": 40},
}
BAND = observed(KNOTS, sigma=0.02, scans=6)


def results_of(tmp_path, band, **options):
    return open_results(imaged(tmp_path / "run.zarr", [band], **OPTIONS | options))


def test_clean_data_need_no_floor(tmp_path):
    results = results_of(tmp_path, BAND)
    fitted = results.run.scalars()
    assert results.summary.warnings == []
    assert np.quantile(fitted["noise_floor"], 0.1) < 0.005
    assert np.median(results.run.observed[0][0].sigma) == pytest.approx(0.02, rel=0.2)
    assert results.summary.reduced_chi2[0] == pytest.approx(1, abs=0.1)
    assert check_fit(results).passed


def test_errors_that_do_not_close_are_fitted_and_large_ones_are_a_poor_fit(tmp_path):
    results = results_of(tmp_path, times(BAND, 1 + 0.12 * noise(BAND, 2)))
    assert np.median(results.run.scalars()["noise_floor"]) == pytest.approx(0.12, rel=0.25)
    assert "that do not close" in results.summary.warnings[0]


def test_a_wild_average_and_a_dead_station_lose_their_weight_and_are_named(tmp_path):
    is_dead = rows_of(BAND, "KP")
    visibility = np.where(is_dead, 0.02 * noise(BAND, 3), BAND.visibility)
    wild = np.flatnonzero(rows_of(BAND, "BR") & rows_of(BAND, "LA") & (segment_index(BAND) == 3))
    visibility[wild] *= -1
    results = results_of(tmp_path, replace(BAND, visibility=visibility))
    station, rows = results.summary.warnings
    assert station.startswith("station KP has weak fringes or none")
    assert rows.startswith("1 of ")
    assert rows.endswith(f"BR-LA at {time_text(BAND.time[wild[0]])}")
    assert np.median(results.run.observed[0][0].sigma) < 0.025
    assert np.median(results.run.scalars()["flux"]) == pytest.approx(1.3, rel=0.15)
    assert any(line.split()[:2] == ["gain_width", "BR"] for line in summary_lines(results.summary))


def test_a_source_that_varies_is_said_to_and_its_variation_is_noise(tmp_path):
    flicker = 0.15 * np.random.default_rng(0).normal(size=10)

    def sky(band):
        return (
            visibilities(KNOTS, band)
            + flicker[segment_index(band)] * visibilities(KNOTS[1:], band) / 0.3
        )

    results = results_of(tmp_path, observed(sky, sigma=0.005, scans=10), warmup=20, draws=8)
    assert any(each.startswith("the source varies") for each in results.summary.warnings)
    assert np.median(results.run.observed[0][0].sigma) > 0.01
