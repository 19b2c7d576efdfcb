import json
from dataclasses import replace

import numpy as np
import pytest
from astropy import units

import chibi_fn
from chibi_fn import FluxScale, GaussianMean, GaussianNoise, Gmrf, Model, StationGains
from chibi_fn.backend import Backend
from chibi_fn.demo import demo
from chibi_fn.images.grid import MAS, UAS
from chibi_fn.inference.chain import START_STAGES
from chibi_fn.inference.start import optimise_stage
from chibi_fn.model.posterior import build_posterior
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan
from scenes.cases import CASES, files_of, plan_of
from scenes.jets import empty_band
from scenes.problems import small_band


def test_the_demo_finds_a_flat_core_and_a_steep_jet(tmp_path, client):
    quick = {"chains": 2, "warmup": 50, "draws": 40, "scheduler": client, "progress": False}
    picture, summary = demo(tmp_path / "demo", **quick)
    assert picture.stat().st_size > 20_000
    assert max(summary.reduced_chi2) < 1.2
    maps = chibi_fn.posterior_maps(tmp_path / "demo" / "run.zarr")
    image, alpha, grid = maps.intensity.mean, maps.spectral.mean[0], maps.grid
    row, column = np.unravel_index(image.argmax(), grid.shape)
    jet = (grid.x < grid.x[column] - 1.2 * MAS) & (grid.y[:, None] < grid.y[row] - 0.3 * MAS)
    assert image[jet].sum() == pytest.approx(0.33, abs=0.07)
    assert alpha[row, column] > 0.1
    assert np.average(alpha[jet], weights=image[jet]) < -0.5


def test_m87_is_a_ring_that_is_bright_to_the_south(tmp_path, client, real_data):
    quick = {"chains": 2, "warmup": 80, "draws": 30, "scheduler": client, "progress": False}
    run = tmp_path / "m87.zarr"
    summary = chibi_fn.image(files_of("ring48", real_data), run, **CASES["ring48"][1] | quick)
    assert max(summary.reduced_chi2) < 1.2
    assert not summary.converged, "sixty draws cannot be 400 effective ones"
    table = chibi_fn.fit_images(run, workers=1, progress=False).table
    assert float(table.diameter_uas.median()) == pytest.approx(42.2, abs=1.5)
    assert float(np.median(table.slash_angle_deg % 360)) == pytest.approx(171, abs=20)


def test_oj287_starts_with_its_bands_in_register(real_data):
    """Gains let one band slide over the other, into a false mode with a dipole in α."""
    plan = plan_of("jet", real_data)
    backend = Backend(precision="float32")
    model, position = plan.description.model, None
    posterior = build_posterior(plan.bands, plan.segments, model, backend)
    for stage in range(START_STAGES):
        position = optimise_stage(posterior, position, stage, seed=0, chains=[0])
    drawn = posterior.stored(position)
    values = posterior.values(posterior.split(position))
    images = model.raster.images(values, posterior.rows.plane_frequencies)
    low, high = (np.array(divmod(band.argmax(), 128)) for band in images)
    assert np.abs(high - low).max() <= 1
    assert drawn["posterior/alpha"][0, 0].flat[drawn["posterior/intensity"].argmax()] > 0
    assert np.average(drawn["sample_stats/reduced_chi2"][0], weights=[*map(len, plan.bands)]) < 1


def test_sampling_goes_on_until_it_has_converged(tmp_path, client, chibi, monkeypatch):
    monkeypatch.setattr("chibi_fn.planning.plan.FIRST_DRAWS", 12)
    band = small_band(8e9, 0)
    band = replace(band, u=band.u / MAS, v=band.v / MAS)
    settings = {"fov": "6mas", "pixels": 6, "warmup": 40, "batch": 4, "gains": False}
    run, how = tmp_path / "run.zarr", {"scheduler": client, "progress": False}
    rough = chibi_fn.image(band, run, ess=100, **how, **settings)
    assert rough.converged
    assert rough.draws > 12
    assert rough.max_rhat < 1.04
    assert 100 < min(rough.min_ess, rough.min_tail_ess) < 400
    assert "Less than the standard was asked for: 100" in chibi("summary", run).stdout

    summary = chibi_fn.resume(run, ess=400, **how)
    assert "standard" not in chibi("summary", run).stdout
    assert "ess = 400" in chibi_fn.run_settings(run)
    printed = json.loads(chibi("summary", run, "--json").stdout)
    assert (printed["converged"], printed["modes"], printed["ess_wanted"]) == (True, [1.0], 400)
    assert printed["max_rhat"] < 1.01
    assert min(printed["min_ess"], printed["min_tail_ess"]) >= 400
    assert printed["divergences"] < 0.04 * summary.draws
    assert len(printed["reduced_chi2"]) == 1


def model_of(**options):
    bands = [empty_band(frequency) for frequency in (12.1e9, 8.1e9)]
    bands = [replace(band, visibility=band.visibility + 1) for band in bands]
    return make_plan(bands, ImagingOptions(**options)).description.model


@pytest.mark.parametrize(
    "fov", ["8mas,4mas", "8 mas x 4000 µas", ("8mas", 4 * units.mas), [8, 4] * units.mas]
)
def test_a_rectangular_field_off_centre(fov):
    grid = model_of(fov=fov, pixels="33x47", centre="-2mas, 500uas").grid
    assert grid.shape == (47, 33)
    assert (grid.dx * 33, grid.dy * 47) == pytest.approx((8 * MAS, 4 * MAS))
    assert (grid.x0, grid.y0) == pytest.approx((-2 * MAS, 500 * UAS))


def test_defaults_follow_the_paper_and_the_data():
    model = model_of(fov="20mas", gain_prior={"mk": 1.0, "*": 0.1})
    assert (len(model.maps), model.raster.reference_frequency) == (1, pytest.approx(8.1e9))
    assert model.raster.flux_prior > 0
    assert model.raster.mean.fwhm < 5 * MAS
    assert (model.gains.prior, model.gains.station_priors) == (0.1, {"MK": 1.0})
    fixed = model_of(fov="20mas", flux="600mJy", gains=False)
    assert (fixed.raster.flux, fixed.raster.flux_prior) == (pytest.approx(0.6), 0)


def test_the_papers_preset_has_none_of_our_additions():
    model = model_of(fov="20mas", preset="paper")
    fixed = GaussianMean(model.raster.mean.fwhm)
    sky = replace(model.raster, mean=fixed, field_prior=Gmrf(), offset_prior=1.0, scale_prior=None)
    assert model == Model(sky, [FluxScale(0.0), StationGains(0.2)], GaussianNoise())
    calibrated = model_of(fov="20mas", preset="paper", gains=False, flux_error=0.1)
    assert calibrated.raster.mean.fwhm == pytest.approx(10 * MAS)
    assert calibrated.instrument == (FluxScale(0.1),)
