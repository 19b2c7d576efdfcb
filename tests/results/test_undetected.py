import json
import math
from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from matplotlib.figure import Figure

import chibi_fn
from chibi_fn.execution.segment import advance
from chibi_fn.io.places import Place
from chibi_fn.io.run.layout import create_run
from chibi_fn.planning.plan import make_plan
from chibi_fn.reporting.verdict import summary_lines
from scenes.faint import empty_track, point_noise, seen

TRACK = empty_track(scans=6, samples=3)
SIGMA = point_noise(TRACK)


def sampled(path, plan):
    create_run(Place.of(path), *plan)
    advance(str(path), plan.description.identity, 0, math.inf)
    return chibi_fn.open_results(path)


@pytest.fixture(scope="module")
def plan():
    options = chibi_fn.ImagingOptions(chains=2, batch=2, warmup=20, draws=10)
    return make_plan(seen(TRACK, 0, 0), options)


@pytest.fixture(scope="module")
def empty(plan, tmp_path_factory):
    return sampled(tmp_path_factory.mktemp("noise") / "run.zarr", plan)


def test_the_summary_gives_a_limit_and_no_flux(empty):
    summary = empty.summary
    assert (summary.detected, summary.flux_limit_confidence) == (False, 0.99)
    assert 6 * SIGMA < summary.flux_limit_jy < 16 * SIGMA
    assert (summary.parameters, summary.warnings, empty.run.model.gains) == ({}, [], None)
    line = f"NOT DETECTED: the flux is under {summary.flux_limit_jy:.2g} Jy, with 99% confidence"
    assert line in "".join(summary_lines(summary))


def test_a_run_that_stored_no_answer_is_judged_from_its_rows(plan, tmp_path):
    older = plan._replace(description=replace(plan.description, decisions=[]))
    create_run(Place.of(tmp_path / "run.zarr"), *older)
    assert not chibi_fn.summarise(tmp_path / "run.zarr").detected


def test_exports_measure_nothing(empty, tmp_path):
    chibi_fn.export(empty, tmp_path, beam="fit", cube="8GHz", draws=1, regions="all")
    limit = empty.summary.flux_limit_jy
    for path in tmp_path.rglob("*.fits"):
        pixels, header = fits.getdata(path, header=True)
        assert np.isnan(pixels).all()
        assert (header["DETECTED"], header["FLUXLIM"]) == (False, pytest.approx(limit))
    assert json.loads((tmp_path / "summary.json").read_text())["flux_limit_jy"] == limit
    table = chibi_fn.measure_regions(empty)
    assert (table.flux_band1.isnull().item(), table.flux_band1_limit.item()) == (True, limit)
    with pytest.raises(chibi_fn.ChibiError, match="no source is detected"):
        chibi_fn.measure_ridge(empty)


@pytest.mark.parametrize("name", ["image", "draw", "uncertainty", "credibility", "ring", "ridge"])
def test_figures_show_the_limit_alone(empty, name):
    ax = getattr(chibi_fn, f"plot_{name}")(empty, Figure().add_subplot())
    assert not ax.has_data()
    assert f"under {empty.summary.flux_limit_jy:.2g} Jy" in ax.texts[-1].get_text()


def test_the_report_has_no_image(empty, tmp_path):
    chibi_fn.report(empty, tmp_path / "page.html", progress=False)
    page = (tmp_path / "page.html").read_text()
    assert "(NOT DETECTED)" in page
    assert "Mean image" not in page
    assert "Flux in the field" not in page


def test_a_faint_source_has_the_flux_and_place_of_its_peak(tmp_path):
    band = seen(TRACK, 10 * SIGMA, 0, beams=(3, -2))
    turns = np.exp(-2j * np.pi * band.beam * (3 * band.u - 2 * band.v))
    ideal = np.average((band.visibility * turns).real, weights=band.sigma**-2)
    options = chibi_fn.ImagingOptions(chains=2, batch=2, warmup=60, draws=40)
    results = sampled(tmp_path / "run.zarr", make_plan(band, options))
    assert (results.summary.detected, results.run.model.gains) == (True, None)
    assert results.run.scalars()["flux"].mean() == pytest.approx(ideal, abs=0.8 * SIGMA)
    mean, grid = results.image().linear.mean, results.run.grid
    place = np.array([mean.sum(axis=0) @ grid.x, mean.sum(axis=1) @ grid.y]) / mean.sum()
    assert place / band.beam == pytest.approx([3, -2], abs=0.25)
