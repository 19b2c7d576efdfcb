"""Closures and shared gains as a user meets them: options, notes, warnings and exports."""

import math
from dataclasses import replace

import numpy as np
import pytest

from chibi_fn import (
    FluxScale,
    LargeScale,
    MeasuredFlux,
    export,
    open_results,
    open_run,
    posterior_gains,
    read_uvfits,
    self_calibrated,
    write_uvfits,
)
from chibi_fn.analysis.fit.calibration import best_gain_factors, free_share
from chibi_fn.analysis.fit.gains import draw_fit
from chibi_fn.analysis.verdict.instrument_warnings import instrument_warnings
from chibi_fn.data.segments import segment_index
from chibi_fn.errors import ChibiError
from chibi_fn.io.places import Place
from chibi_fn.io.run.layout import create_run
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan
from chibi_fn.reporting import diagnostics
from chibi_fn.simulate import shared_phases
from tests.model.arrays import band_of, near
from tests.results.conftest import FREQUENCIES, observed

SKY = {"fov": "6.4mas,4.8mas", "pixels": (16, 12), "noise": 0.02, "noise_scale": 1}
NO_TRIAL = {"flux": 1.25, "mean_fwhm": "3mas", "average": "scan", "centring": "core"}
NO_TRIAL |= {"gain_prior": {"*": 0.2}}


def plan(bands=None, **options):
    bands = bands or [observed(frequency) for frequency in FREQUENCIES]
    return make_plan(bands, ImagingOptions(**SKY | NO_TRIAL | options))


def hopeless(band, seed):
    """With gains that are off by factors of ten, in a unit that is not the jansky."""
    segment, random = segment_index(band), np.random.default_rng(seed)
    logs = random.normal(size=(segment.max() + 1, len(band.stations), 2)) @ [2.3, 9j]
    factor = 1e-4 * band.row_gains(np.exp(logs), segment)
    return replace(band, visibility=near(band, seed) * factor, sigma=band.sigma * abs(factor))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"closures": True, "gains": False}, "only with gains"),
        ({"closures": True, "phase_transfer": True}, "closures fit none"),
        ({"closures": True, "gain_timescale": "1h"}, "closures fit none"),
        ({"closures": True, "noise": 0.5}, "no closure quantity"),
        ({"delay_step": "90deg"}, "only with phase_transfer"),
        ({"phase_transfer": True, "phase_drift": "-1deg"}, "from 0deg to 360deg"),
        ({"phase_transfer": True, "delay_step": "1e9deg"}, "to 3600deg"),
        ({"phase_transfer": True, "bands": [observed(8e9)]}, "two bands"),
        ({"gain_timescale": "0s"}, "from 1s"),
        ({"gain_timescale": "2"}, "with a unit"),
    ],
)
def test_a_bad_choice_is_refused_before_a_run_is_made(options, message):
    with pytest.raises(ChibiError, match=message):
        plan(**options)


def test_options_reach_the_model():
    options = {"delay_step": "90deg", "phase_drift": "0deg", "gain_timescale": "2h"}
    gains = plan(phase_transfer=True, **options).description.model.gains
    assert (gains.transfer.delay_step, gains.transfer.phase_drift) == (math.pi / 2, 0)
    assert gains.timescale == 7200


def test_closures_fit_a_flux_only_if_something_measures_it():
    alone = plan(closures=True, flux=None).description
    assert (alone.model.raster.flux_prior, alone.model.find(FluxScale)) == (0, FluxScale(0.0))
    assert ["no scale" in note for note in alone.defaults if note.startswith("flux")] == [True]
    measured = plan(closures=True, flux=None, total_flux={"8GHz": "1.25+-0.1"})
    assert measured.description.model.raster.flux_prior > 0


def test_closures_keep_intra_site_baselines_and_take_the_total_flux_from_them():
    band = observed(8e9)
    is_inside = band.baseline_index == band.baseline_index[0]
    near_by = {name: np.where(is_inside, 1e3, getattr(band, name)) for name in "uv"}
    band = replace(band, **near_by, visibility=np.where(is_inside, 2.0, band.visibility))
    made = plan([band], closures=True)
    assert len(made.bands[0]) == len(band) > len(plan([band]).bands[0])
    assert made.description.model.find(MeasuredFlux) == MeasuredFlux([(2.0, 0.04)])
    assert "large_scale" not in made.description.options
    cut = plan([band], closures=True, uv_min="1Mlambda").description.model
    assert (cut.find(LargeScale), cut.find(MeasuredFlux)) == (None, None)


def test_self_calibration_undoes_hopeless_gains():
    truth = band_of(["ABCDE", "ABC DE", "AB BC CD DA"] * 100, snr=(3, 300))
    data, segment = hopeless(truth, 0), segment_index(truth)
    factors = best_gain_factors(data, segment, truth.visibility)
    power = abs((data.visibility - factors * truth.visibility) / data.sigma) ** 2 / 2
    share = free_share(data, segment)
    assert share.sum() == pytest.approx(100 * (11 + 1 + 2) / 2, rel=0.01)
    assert power.sum() == pytest.approx(share.sum(), abs=3 * share.sum() ** 0.5)


@pytest.fixture(scope="module")
def from_closures(tmp_path_factory, chibi, client):
    folder = tmp_path_factory.mktemp("closures")
    write_uvfits(data := folder / "data.uvfits", hopeless(observed(8e9), 1))
    sky = "--fov 6.4mas,4.8mas --pixels 16x12 --noise 0.02 --noise-scale 1 --flux 1.25"
    sampler = f"--chains 1 --warmup 20 --draws 6 --scheduler {client.scheduler.address}"
    out = folder / "run.zarr"
    done = chibi("image", data, "--closures", "--out", out, *f"{sky} {sampler}".split())
    assert done.exit_code == 0, done.output
    return open_results(out)


def test_a_run_from_closures_fits_and_has_no_gains(from_closures):
    assert 0.3 < from_closures.summary.reduced_chi2[0] < 2
    assert "gain amplitudes" not in from_closures.summary.mixing
    with pytest.raises(ChibiError, match="from closures"):
        posterior_gains(from_closures)


def test_an_image_much_smoother_than_the_amplitudes_brings_a_warning(from_closures):
    assert not list(instrument_warnings(from_closures.run))
    run = open_run(from_closures.run.address)
    (band,), _ = run.observed
    band.visibility[:] = run.model.sky(run.values(0, 5), run.rows)[0]
    band.sigma[:] = 1e-3
    assert not list(instrument_warnings(run))
    band.visibility[band.baseline_length > np.median(band.baseline_length)] *= 2
    assert ["2 times fainter" in each for each in instrument_warnings(run)] == [True]


def test_its_exported_data_are_self_calibrated_to_its_image(from_closures, tmp_path):
    export(from_closures, tmp_path / "maps", uvfits=True)
    assert not (tmp_path / "maps" / "gains.csv").exists()
    (band,), grid = read_uvfits(tmp_path / "maps" / "band1_selfcal.uvfits"), from_closures.run.grid
    np.testing.assert_allclose(band.visibility, self_calibrated(from_closures)[0].visibility, 1e-5)
    waves = np.exp(2j * np.pi * (band.u * grid.x[:, None] + band.v * grid.y[:, None, None]))
    model = np.tensordot(from_closures.image().linear.mean, waves, 2)
    assert np.mean(abs((band.visibility - model) / band.sigma) ** 2) / 2 < 1.5


def test_its_residuals_have_the_chi2_of_its_closures(from_closures):
    run = from_closures.run
    stored = run.read("sample_stats/reduced_chi2", 0)[-1, 0]
    assert np.nanmean(abs(draw_fit(run, 0).residuals) ** 2) / 2 == pytest.approx(stored, rel=0.3)
    assert diagnostics.plot_residuals(from_closures, histogram=True).patches


@pytest.mark.parametrize("shared", [True, False])
def test_phases_that_do_not_transfer_bring_a_warning(tmp_path, shared):
    made = plan(phase_transfer=True, chains=1, noise=0.01)
    create_run(Place.of(tmp_path / "run.zarr"), *made)
    run, random = open_run(tmp_path / "run.zarr"), np.random.default_rng(0)
    phases = np.ravel(shared_phases(made.bands, 0, delay_step=np.pi, drift=math.radians(10)))
    phases = phases if shared else random.uniform(-np.pi, np.pi, len(phases))
    run.draws_done, run.read = 1, lambda *_: phases[None]
    assert ["do not follow" in each for each in instrument_warnings(run)] == [True] * (not shared)
