"""Each finding is raised by a run that was simulated to deserve it, and none by a clean one."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from chibi_fn import open_run, resume, summarise
from chibi_fn.analysis.verdict.monitoring import draw_centres
from chibi_fn.images.grid import MAS
from chibi_fn.io.places import Place
from chibi_fn.io.run.layout import create_run
from chibi_fn.io.run.writer import write_draws
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan
from chibi_fn.reporting.verdict import summary_lines, verdict_lines
from scenes.runs import advance
from tests.planning.jets import noise, observed, rows_of, times

KNOTS = (0.0, 0.0, 0.6, 1.0), (-1.3, -0.4, 0.8, 0.3)
OPTIONS = {
    **{"fov": "7mas", "pixels": 20, "flux": 1.3, "flux_prior": 0.2, "mean_fwhm": "2mas"},
    **{"noise": 0, "noise_scale": 1, "average": "scan", "centring": "core"},
    **{"gain_prior": {"*": 0.1}, "chains": 1, "warmup": 20, "draws": 5, "alpha_scale_prior": 0},
}


def band(frequency=8e9):
    return observed(KNOTS, frequency, sigma=0.05, scans=3)


def sampled(path, *bands, **options):
    plan = make_plan(bands, ImagingOptions(**OPTIONS | options))
    sampler = replace(plan.description.sampler, chunk=plan.description.draws)
    create_run(Place.of(path), replace(plan.description, sampler=sampler), *plan[1:])
    advance(path, 0, seconds=np.inf)
    return path


def warnings_of(tmp_path, *bands, **options):
    return summarise(sampled(tmp_path / "run.zarr", *bands, **options)).warnings


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    path = tmp_path_factory.mktemp("clean") / "run.zarr"
    return sampled(path, band(), band(10e9), chains=3, batch=3, warmup=40, draws=100)


@pytest.fixture
def copy(clean, tmp_path):
    return open_run(shutil.copytree(clean, tmp_path / "copy.zarr"))


def rewrite(run, chain, **arrays):
    draws = {f"posterior/{name}": values[None] for name, values in arrays.items()}
    write_draws(run, range(chain, chain + 1), 0, draws)
    return summarise(run.address)


def test_a_clean_run_raises_nothing(clean):
    summary = summarise(clean)
    assert summary.warnings == []
    assert not summary.in_different_modes
    assert summary.modes == [1.0]


def test_understated_errors_are_a_poor_fit(tmp_path):
    (warning,) = warnings_of(tmp_path, band(), noise_scale=0.5)
    assert "the fit is poor at 8 GHz" in warning
    assert "--noise" in warning


def test_a_jet_that_meets_the_edge(tmp_path):
    """A narrow mean image keeps the source, which gains leave free, from moving away."""
    (warning,) = warnings_of(tmp_path, band(), centre="2.1mas,0mas", mean_fwhm="1mas")
    assert "the west edge" in warning
    assert "--fov 10.5mas,10.5mas" in warning


def test_a_station_whose_gains_are_far_off(tmp_path):
    (warning,) = warnings_of(tmp_path, times(band(), np.where(rows_of(band(), "OV"), 0.5, 1)))
    assert "station OV is an outlier" in warning
    assert "--gain-prior OV=" in warning


def test_a_station_whose_errors_do_not_close(tmp_path):
    errors = 0.25 * noise(band(), 5) * rows_of(band(), "KP")
    poor, station = warnings_of(tmp_path, replace(band(), visibility=band().visibility + errors))
    assert "the fit is poor" in poor
    assert "--exclude-stations KP" in station


def test_a_band_whose_scale_is_far_off(copy):
    scales = np.ones_like(copy.read_all("posterior/flux_scale")) * [1, 1.4]
    write_draws(copy, range(3), 0, {"posterior/flux_scale": scales})
    assert any("10 GHz are 1.40" in each for each in summarise(copy.place.address).warnings)


def fixed_in(summary):
    return [line.split()[0] for line in summary_lines(summary) if "(fixed)" in line]


def test_only_what_is_not_sampled_is_called_fixed(copy, tmp_path):
    """The spectral map's σ is. A flux that is stuck, or has one draw, has no spread either."""
    write_draws(copy, range(3), 0, {"posterior/flux": np.full((3, copy.draws_done), 1.3)})
    assert fixed_in(summarise(copy.address)) == ["sigma"]
    held = summarise(sampled(tmp_path / "held.zarr", band(), draws=1, flux_prior=0, flux_error=0))
    assert fixed_in(held) == ["flux", "flux_scale"]
    prior = {"flux": "normal:1.3,0.1"}
    freed = sampled(tmp_path / "freed.zarr", band(), draws=1, flux_prior=0, prior=prior)
    assert "flux" not in fixed_in(summarise(freed))


def test_a_chain_with_a_mirrored_jet_is_in_another_mode(copy):
    summary = rewrite(copy, 1, intensity=copy.read("posterior/intensity", 1)[:, ::-1, ::-1])
    assert summary.in_different_modes
    assert not summary.converged
    words = summary.failures[-1]
    assert "chain 1" in words
    assert "chains 0, 2" in words
    assert "brightness" in words
    assert "west of the peak" in words or "east of the peak" in words
    assert "another --seed" in list(verdict_lines(summary))[1]
    printed = json.loads(json.dumps(summary.to_json()))
    assert printed["modes"] == pytest.approx([2 / 3, 1 / 3])
    assert [mode["chains"] for mode in printed["mode_details"]] == [[0, 2], [1]]


def test_sampling_stops_once_the_chains_are_in_different_modes(copy, client):
    rewrite(copy, 1, intensity=copy.read("posterior/intensity", 1)[:, ::-1, ::-1])
    summary = resume(copy.address, ess=400, scheduler=client, progress=False)
    assert (summary.draws, summary.converged, len(summary.modes)) == (100, False, 2)


def test_saturated_trees_are_counted(copy):
    flags = np.tile(np.arange(100.0) < 7, (3, 1))
    write_draws(copy, range(3), 0, {"sample_stats/reached_max_treedepth": flags})
    summary = summarise(copy.address)
    assert summary.saturated_trees == 21
    assert any(line.endswith(" 21 of 300 draws") for line in summary_lines(summary))


@pytest.mark.parametrize(
    ("stations", "scans", "cause"), [(3, 24, "at most 3 stations"), (10, 1, "independent numbers")]
)
def test_data_too_sparse_to_fix_an_image(tmp_path, stations, scans, cause):
    whole = observed(KNOTS, sigma=0.05, scans=24)
    is_early = whole.time < np.median(whole.time) + 0.01
    is_kept = (scans > 1) | (whole.time == whole.time[is_early].max())
    is_kept &= np.maximum(whole.station1, whole.station2) < stations
    (warning,) = (w for w in warnings_of(tmp_path, whole.take(is_kept)) if "too sparse" in w)
    assert cause in warning


def test_a_chain_whose_bands_are_out_of_register(copy):
    low = copy.read("posterior/intensity", 2)
    alpha = np.log(np.roll(low, 3, axis=1) / low) / np.log(10 / 8)
    summary = rewrite(copy, 2, alpha=alpha[:, None])
    (warning,) = (each for each in summary.warnings if "out of register" in each)
    assert "in chain 2:" in warning
    assert " north of that at 8 GHz" in warning
    assert "alpha" in summary.failures[-1]


def test_core_centring_ignores_a_knot_that_flickers(copy):
    x, y = copy.grid.x / MAS, copy.grid.y[:, None] / MAS
    shift, knot = np.random.default_rng(0).uniform(0, [0.3, 0.7], (100, 2)).T[..., None, None]
    images = np.exp(-((x - 1.5 - shift) ** 2 + y**2) / 0.3)
    images += knot * np.exp(-((x + 2) ** 2 + y**2) / 0.3)
    rewrite(copy, 0, intensity=images)
    assert np.std(draw_centres(copy)[0, :, 0] / MAS - shift.ravel()) < 0.01
