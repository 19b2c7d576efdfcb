"""Each default is checked on data that were simulated to need it."""

from dataclasses import replace

import numpy as np
import pytest

import chibi_fn
from chibi_fn import ChibiError, Observation, Pin, build_posterior
from chibi_fn.backend import Backend
from chibi_fn.data.scatter import coherence, noise_scale
from chibi_fn.data.segments import segment_index
from chibi_fn.images.grid import MAS, UAS
from chibi_fn.inference.pixels import unit_image
from chibi_fn.inference.start import optimise_stage
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan
from scenes.cases import CASES, plan_of
from tests.planning.jets import CORE, JET, noise, observed, rows_of, times

GRID = {"fov": "20mas", "pixels": 64}


def planned(*bands, **options):
    return make_plan(bands, ImagingOptions(**options))


def chosen(plan, name):
    """The words between a default's name and its reason."""
    (line,) = (str(each) for each in plan.description.decisions if each.setting == name)
    return line.partition(":")[0].removeprefix(f"{name} ")


def posterior_of(plan):
    return build_posterior(plan.bands, plan.segments, plan.description.model, Backend())


def edges(plan):
    grid = plan.description.model.grid
    return np.array([grid.x[0], grid.x[-1], grid.y[0], grid.y[-1]]) / MAS


@pytest.fixture(scope="module")
def jet():
    return planned(observed(JET), observed(JET, 15e9))


def test_a_one_sided_jet_gets_a_close_rectangle_with_a_pixel_on_its_core(jet):
    model, (west, east, south, north) = jet.description.model, edges(jet)
    assert -11 < west < -8
    assert -7.5 < south < -4.5
    assert 1.5 < min(east, north) <= max(east, north) < 3.5
    assert model.grid.dx == model.grid.dy < 0.25 * MAS
    assert max(np.abs(model.grid.x).min(), np.abs(model.grid.y).min()) < 1e-6 * MAS
    assert model.raster.flux == pytest.approx(1.5, rel=0.1)
    assert (model.raster.centring, model.gains.station_priors) == ("pin", {})
    assert (chosen(jet, "noise_scale"), chosen(jet, "gain_interval")) == ("1", "scan")


def test_the_start_puts_the_core_on_its_pin(jet):
    posterior, positions = posterior_of(jet), None
    for stage in range(3):
        positions = optimise_stage(posterior, positions, stage, seed=0, chains=range(2))
    grid, pin = posterior.model.grid, posterior.model.find(Pin)
    assert np.hypot(pin.x, pin.y) < grid.dx
    for image in unit_image(posterior, positions):
        near = np.hypot(grid.x - pin.x, grid.y[:, None] - pin.y) < 0.6 * MAS
        assert image[near].sum() == pytest.approx(CORE[3] / 1.5, abs=0.1)


def test_a_core_is_pinned_only_where_that_costs_nothing():
    band = observed(JET)
    for options in {"fov": "8mas", "pixels": 32}, {"template": "gaussian"}, {"centring": "core"}:
        model = planned(band, **options).description.model
        assert (model.raster.centring, model.find(Pin)) == ("core", None)
    assert not planned(observed(JET, gains=False), gains=False).description.model.find(Pin)
    with pytest.raises(ChibiError, match="holds the whole source"):
        planned(band, centring="pin", fov="8mas", pixels=32, centre="-5mas,0mas")


@pytest.mark.parametrize(
    ("fluxes", "order"), [((1, 1.5, 2), 1), ((1, 1.6, 1.3), 2), ((1, 0.6, 0.8), 1)]
)
def test_only_a_spectrum_that_turns_over_gets_a_curvature(fluxes, order):
    pairs = zip(fluxes, (8e9, 15e9, 24e9), strict=True)
    bands = [observed([(*CORE[:3], flux)], frequency, scans=3) for flux, frequency in pairs]
    assert planned(*bands, **GRID).description.model.raster.spectrum.order == order


def test_the_plan_is_the_same_each_time(jet):
    again = planned(observed(JET, 15e9), observed(JET))
    assert again.description.model == jet.description.model
    assert again.description.defaults == jet.description.defaults


def test_a_faint_distant_knot_is_found_and_not_smeared():
    knots = CORE, (25.0, 12.0, 0.5, 0.1)
    plan = planned(observed(knots, integration=20.0))
    west, east, south, north = edges(plan)
    assert 26.5 < east < 32
    assert 13.5 < north < 21
    assert min(west, south) > -4.5
    assert chosen(plan, "average") in ("180s", "120s", "60s")
    assert chosen(planned(observed([CORE], integration=20.0)), "average") == "scan"


def test_without_gains_the_field_goes_to_the_source():
    plan = planned(observed([(9.0, -5.0, 0.8, 1.0)], gains=False), gains=False)
    assert edges(plan).reshape(2, 2).mean(axis=1) == pytest.approx([9, -5], abs=0.7)
    assert np.ptp(edges(plan)[:2]) < 7


def test_two_like_peaks_have_the_field_about_them_and_a_pin_on_one():
    plan = planned(observed([(-2.0, 0.0, 0.4, 1.0), (2.0, 0.0, 0.4, 0.9)]))
    model = plan.description.model
    assert edges(plan)[:2].sum() == pytest.approx(0, abs=1)
    assert np.abs([model.find(Pin).x, model.find(Pin).y]) / MAS == pytest.approx([2, 0], abs=0.3)
    assert model.raster.start, "or a chain might put the other peak on the pin"


def test_a_smooth_source_has_no_pin():
    model = planned(observed([(0.0, 0.0, 4.0, 1.0)])).description.model
    assert (model.raster.centring, model.find(Pin)) == ("centroid", None)


def test_a_sharp_core_needs_finer_pixels_when_the_data_are_strong():
    knots = (0.0, 0.0, 0.0, 1.0), (0.15, 0.1, 0.0, 0.6), (-0.1, 0.3, 0.0, 0.5)
    weak, strong = (planned(observed(knots, sigma=s), fov="30mas", noise=0) for s in (0.05, 0.001))
    assert strong.description.model.grid.dx < 0.75 * weak.description.model.grid.dx


@pytest.mark.parametrize("integration", [None, 30.0])
@pytest.mark.parametrize("factor", [3, 1 / 200])
def test_wrong_weights_are_put_right(integration, factor):
    band = observed(JET, sigma=0.1, integration=integration)
    plan = planned(replace(band, sigma=band.sigma / factor), **GRID)
    averaged = chibi_fn.average(band).sigma
    rows = plan.description.model.noise.first_guess(chibi_fn.Visibilities.of(plan.bands))
    assert np.median(rows.sigma / averaged) == pytest.approx(1.2, abs=0.3)
    if integration:
        assert float(chosen(plan, "noise_scale")) == pytest.approx(factor, rel=0.1)


def test_errors_that_do_not_close_set_the_first_guess_of_the_floor():
    band = observed(JET, sigma=0.002)
    assert planned(band, **GRID).description.model.noise.floors[0] < 0.005
    spoilt = planned(times(band, 1 + 0.04 * noise(band, 2)), **GRID)
    assert 0.03 <= spoilt.description.model.noise.floors[0] <= 0.07
    np.testing.assert_allclose(spoilt.bands[0].sigma, 0.002, rtol=0.3)


def test_a_station_that_is_far_off_starts_with_a_wide_prior():
    band = observed(JET)
    band = times(band, np.where(rows_of(band, "OV"), 0.5, 1))
    guesses = planned(band, **GRID).description.model.gains.fitted.guesses
    assert [name for name, each in guesses.items() if each > 0.4] == ["OV"]
    merged = planned(band, **GRID, gain_prior={"mk": 0.4}).description.model
    assert merged.gains.station_priors == {"MK": 0.4}
    assert not planned(band, **GRID, gain_prior={"*": 0.2}).description.model.gains.fitted


def test_wandering_phases_shorten_the_averages_and_the_gains():
    band = observed([CORE], integration=10.0, scans=3)
    stamp = np.unique(band.time, return_inverse=True)[1]
    phases = np.random.default_rng(0).normal(0, 0.12, (stamp.max() + 1, 10)).cumsum(axis=0)
    band = times(band, band.row_gains(np.exp(1j * phases), stamp))
    assert coherence(band, None) < 0.97 < coherence(band, 30)
    assert coherence(band.swapped(band.station1 > 2), None) == pytest.approx(coherence(band, None))
    assert noise_scale(band) == 1
    plan = planned(band, **GRID)
    assert chosen(plan, "gain_interval") == chosen(plan, "average") != "scan"
    assert plan.segments[0].max() > segment_index(band).max()
    assert len(np.unique(plan.bands[0].time)) == plan.segments[0].max() + 1


def test_plain_arrays_get_a_plan():
    band = observed(JET, gains=False)
    plain = Observation.from_arrays(band.u, band.v, band.visibility, band.sigma, 8e9)
    assert -11 < edges(planned(plain, gains=False))[0] < -8


def test_data_with_no_compact_source_are_refused():
    band = observed([CORE], scans=12)
    with pytest.raises(ChibiError, match=r"no compact source.*--fov"):
        planned(times(band, np.exp(1j * np.angle(noise(band, 3)))), noise_scale=1)
    with pytest.raises(ChibiError, match="nothing to image"):
        planned(times(band, 0))
    with pytest.raises(ChibiError, match="zero length"):
        planned(replace(band, u=0 * band.u, v=0 * band.v))


def test_a_failed_trial_does_not_hide_a_wrong_model_behind_noise():
    with pytest.raises(ChibiError, match="leave out --no-gains"):
        planned(observed(JET), gains=False)
    plan = planned(observed(JET), gains=False, **GRID)
    assert chosen(plan, "noise_scale") == "1", "the verdict judges the fitted scale against this"


def test_a_distant_knot_is_there_from_the_start():
    plan = planned(observed([CORE, (0.0, -20.0, 2.0, 0.7)], scans=4))
    posterior = posterior_of(plan)
    images = unit_image(posterior, optimise_stage(posterior, None, 0, seed=0, chains=range(6)))
    shares = images[:, np.abs(posterior.model.grid.y / MAS + 20) < 3].sum(axis=(1, 2))
    assert shares == pytest.approx([0.4] * 6, abs=0.1)
    assert np.abs(images[0] - images[1]).sum() > 0.2, "each chain has a start of its own"


def test_a_given_centre_or_pixel_count_is_kept():
    plan = planned(observed(JET), centre="0mas,0mas", pixels="48x32")
    west, east, south, north = edges(plan)
    assert plan.description.model.grid.shape == (32, 48)
    assert (west + east, south + north) == pytest.approx((0, 0), abs=1e-9)
    assert west < -7


def test_a_dry_run_shows_the_plan_and_writes_nothing(chibi, tmp_path):
    chibi_fn.write_uvfits(tmp_path / "jet.uvfits", observed([CORE]))
    result = chibi("image", tmp_path / "jet.uvfits", "--out", tmp_path / "run.zarr", "--dry-run")
    assert result.exit_code == 0
    for words in "Default fov", "Default noise", "Time: about", "Memory: about":
        assert words in result.stdout
    assert [path.name for path in tmp_path.iterdir()] == ["jet.uvfits"]
    assert "--out" in chibi("image", tmp_path / "jet.uvfits").stderr


def test_given_settings_need_no_trial(real_data, monkeypatch):
    monkeypatch.setattr("chibi_fn.inference.trial.survey.find_source", None)
    for case in CASES:
        assert plan_of(case, real_data).description.model.raster.flux > 0


def test_a_field_of_degrees_is_refused(real_data):
    with pytest.raises(ChibiError, match=r"curvature.*--fov"):
        planned(real_data / "formats/ref_1.1_uniform.uvfits")


def test_m87_is_planned_as_a_ring_with_a_poor_station(real_data):
    plan = planned(*sorted(real_data.glob("m87_2017/*_096_*.uvfits")))
    model = plan.description.model
    assert min(band.baseline_length.min() for band in plan.bands) > 1e8
    assert 60 < np.abs(edges(plan)).min() * 1000 < np.abs(edges(plan)).max() * 1000 < 130
    assert model.raster.mean.fwhm == pytest.approx(55 * UAS, rel=0.25)
    guesses = model.gains.fitted.guesses
    assert (model.raster.centring, max(guesses, key=guesses.get)) == ("centroid", "LM")


@pytest.mark.parametrize("pixels", [None, 16])
def test_a_given_field_must_be_flat_too(pixels):
    band = observed([CORE], scans=3)
    known = {"gain_prior": {"*": 0.2}, "noise": 0, "pixels": pixels}
    with pytest.raises(ChibiError, match=r"the field reaches .* curvature"):
        planned(band, fov="8mas", centre="10arcsec,0mas", **known)
    assert planned(band, fov="8mas", centre="1arcsec,0mas", **known).description.model.grid.x0


@pytest.fixture(scope="module")
def with_intra_site():
    """One baseline is very short, and sees half of what the others imply."""
    band = observed([CORE], scans=3)
    is_short = band.baseline_index == band.baseline_index[0]
    shrink = np.where(is_short, 1e-4, 1)
    return times(replace(band, u=band.u * shrink, v=band.v * shrink), np.where(is_short, 0.5, 1))


def test_a_prior_on_the_flux_lifts_its_cap(with_intra_site):
    model = planned(with_intra_site, **GRID, prior={"flux": "normal:1,0.3"}).description.model
    assert model.raster.flux == pytest.approx(CORE[3], rel=0.2)


@pytest.mark.parametrize("prior", [{}, {"sigma": "log-normal:0.2,0.3"}])
def test_the_flux_is_no_more_than_intra_site_baselines_see(with_intra_site, prior):
    model = planned(with_intra_site, **GRID, prior=prior).description.model
    assert (model.raster.flux, model.raster.flux_prior) == (pytest.approx(0.5, rel=0.2), 0)
