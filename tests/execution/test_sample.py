"""`sample`: models that users compose, with pieces of their own."""

import gc
import json
import os
import shutil
import tempfile
import tomllib
from dataclasses import replace

import fsspec
import numpy as np
import pytest
from array_api_compat import array_namespace
from astropy import units

import chibi_fn as cf
from chibi_fn.images.grid import UAS
from chibi_fn.io.places import Place
from chibi_fn.io.run.checkpoints import Checkpoints
from chibi_fn.io.run.layout import create_run
from chibi_fn.model.registry import REGISTERED
from chibi_fn.planning.plan import plan_with
from scenes.real_cluster import PATIENCE, Process, wait_until
from scenes.runs import bands, draws_of
from tests.execution import users_script
from tests.execution.users_script import SAMPLER, ScriptNoise, ScriptScreen, model


@pytest.fixture(scope="module")
def sampled(tmp_path_factory, client):
    path = tmp_path_factory.mktemp("sampled") / "run.zarr"
    cf.sample(model(), bands(), path, scheduler=client, **SAMPLER)
    return path


@pytest.fixture
def copy(sampled, tmp_path):
    return shutil.copytree(sampled, tmp_path / "run.zarr")


@pytest.fixture
def without_pieces(monkeypatch):
    for key in model().own_definitions():
        monkeypatch.delitem(REGISTERED, key)


def test_in_memory_it_gives_the_same_draws_and_leaves_nothing(sampled, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    memory = fsspec.filesystem("memory")
    before = set(memory.store)
    results = cf.sample(model(), bands(), workers=1, **SAMPLER)
    assert not list(tmp_path.rglob("*.zarr"))
    assert draws_of(results.run.address) == draws_of(sampled)
    assert cf.posterior_maps(results).intensity.mean.sum() == pytest.approx(1, rel=0.01)
    assert set(memory.store) > before
    del results
    gc.collect()
    assert set(memory.store) == before


@pytest.mark.skipif(os.name != "posix", reason="uses process groups")
def test_a_script_that_is_killed_resumes_bit_for_bit(sampled, tmp_path):
    path = tmp_path / "run.zarr"
    with Process("-m", users_script.__name__, path) as script:
        wait_until(lambda: Checkpoints(Place.of(path)).iterations(1)[0] or script.poll())
    assert script.returncode == -9
    assert not cf.open_run(path).is_full
    with Process("-m", users_script.__name__, path) as script:
        assert (script.wait(PATIENCE), script.output) == (0, "")
    assert draws_of(path) == draws_of(sampled)


def test_a_run_gives_back_its_model_with_its_arrays(sampled):
    run = cf.open_run(sampled)
    assert run.model == model() != replace(model(), sky=replace(model().sky, growth=np.ones(2)))
    assert run.model.sky.growth.tobytes() == model().sky.growth.tobytes()
    assert run.to_datatree()["posterior"]["screen_uas"].units == "uas"


@pytest.mark.parametrize(
    "array", [np.array([-1, 2**53]), np.array([[True], [False]]), np.array(0.1, "f")]
)
def test_any_real_array_is_kept_exactly(array, tmp_path):
    class Holder(ScriptNoise):
        table: np.ndarray

    made = plan_with(replace(model(), likelihood=Holder(8.0, array)), bands(), cf.ImagingOptions())
    create_run(Place.of(tmp_path / "run.zarr"), *made)
    found = cf.open_run(tmp_path / "run.zarr").model.find(Holder).table
    np.testing.assert_array_equal(found, array, strict=True)


@pytest.mark.parametrize(
    "spoil",
    [
        lambda raster: replace(raster, mean=cf.GaussianMean(40 * units.uas)),
        lambda raster: replace(raster, flux=1 * units.Jy),
        lambda raster: replace(raster, reference_frequency=200 * units.GHz),
        lambda raster: ScriptScreen(raster, [1, 2] * units.uas),
        lambda raster: ScriptScreen(raster, np.array([1j, 1])),
    ],
)
def test_a_quantity_in_a_piece_is_refused(spoil, tmp_path):
    with pytest.raises(cf.ChibiError, match=r"plain numbers \(radians, hertz, jansky\)"):
        cf.sample(cf.Model(spoil(model().raster)), bands(), tmp_path / "run.zarr")
    assert not list(tmp_path.iterdir())


def test_a_quantity_in_a_prior_is_refused():
    class WithUnits(RoundGaussian):
        def scalars(self, rows):
            return [cf.Scalar("jansky", cf.Prior.normal(1 * units.Jy, 1 * units.Jy))]

    with pytest.raises(cf.ChibiError, match="plain numbers"):
        cf.sample(cf.Model(WithUnits()), bands())


def test_a_whole_number_that_a_run_would_round_is_refused():
    with pytest.raises(cf.ChibiError, match="double precision cannot hold"):
        cf.sample(cf.Model(ScriptScreen(model().raster, np.array([1, 2**53 + 1]))), bands())


def test_its_settings_say_that_it_was_composed(sampled, chibi):
    result = chibi("settings", sampled)
    assert (result.exit_code, tomllib.loads(result.stdout)) == (0, {})
    assert "composed in Python" in result.stdout


def test_without_its_pieces_a_run_is_summarised_and_exported(sampled, tmp_path, chibi, request):
    summary = cf.export(sampled, tmp_path / "with", beam="20uas")
    request.getfixturevalue("without_pieces")
    lacking = json.loads(chibi("summary", sampled, "--json").stdout)
    for name in "parameters", "mixing", "reduced_chi2", "converged":
        assert lacking[name] == json.loads(json.dumps(summary.to_json()))[name]
    assert chibi("export", sampled, tmp_path / "without", "--beam=20uas").exit_code == 0
    for file in (tmp_path / "with").glob("*_mean.fits"):
        assert file.read_bytes() == (tmp_path / "without" / file.name).read_bytes()
    assert (tmp_path / "without" / "gains.csv").exists()


def test_without_its_pieces_what_predicts_names_one(copy, sampled, chibi, without_pieces):
    for command in ["resume", copy, "--draws=20"], ["check", copy]:
        result = chibi(*command)
        assert result.exit_code == 1
        assert "no piece 'ScriptScreen'" in result.stderr
    assert (copy / "zarr.json").read_bytes() == (sampled / "zarr.json").read_bytes()


def with_other_fields():
    class ScriptScreen(cf.Sky):
        behind: cf.Sky


def with_other_parameters():
    class ScriptScreen(users_script.ScriptScreen):
        def scalars(self, rows):
            return [cf.Scalar("screen_mas", cf.Prior.log_normal(0.01, 0.2), "mas")]


@pytest.mark.parametrize(
    ("redefine", "message"),
    [
        (with_other_fields, "no piece 'ScriptScreen' with the fields of this run"),
        (with_other_parameters, "parameters are no longer those"),
    ],
)
def test_a_piece_that_has_changed_is_refused(copy, monkeypatch, redefine, message):
    monkeypatch.setitem(REGISTERED, ("piece", "ScriptScreen"), ScriptScreen)
    redefine()
    with pytest.raises(cf.ChibiError, match=message):
        cf.resume(copy, draws=20)
    assert cf.summarise(copy).draws_planned == SAMPLER["draws"]
    with pytest.raises(cf.ChibiError, match="ScriptScreen was defined again"):
        cf.sample(model(), bands())


class RoundGaussian(cf.Sky):
    def scalars(self, rows):
        sigma = cf.Scalar("sigma_uas", cf.Prior.uniform(0, 30), "uas")
        return [cf.Scalar("jansky", cf.Prior.normal(0, 10), "Jy"), sigma]

    def __call__(self, values, rows):
        fall = 2 * (values["sigma_uas"] * (np.pi * UAS * rows.baseline_length)) ** 2
        return values["jansky"] * array_namespace(fall).exp(-fall)


@pytest.fixture(scope="module")
def imageless(tmp_path_factory, client):
    path = tmp_path_factory.mktemp("imageless") / "run.zarr"
    sampler = {"warmup": 100, "draws": 200, "ess": 100, "batch": 4, "progress": False}
    return cf.sample(cf.Model(RoundGaussian()), bands(), path, scheduler=client, **sampler)


def test_a_sky_with_no_raster_has_the_posterior_that_quadrature_gives(imageless, chibi):
    assert imageless.summary.converged
    assert "Converged." in chibi("summary", imageless.run.address).stdout
    rows, axes = imageless.run.rows, np.meshgrid(np.linspace(0.7, 1.3, 99), np.linspace(5, 15, 99))
    values = {
        name: each.reshape(-1, 1) for name, each in zip(("jansky", "sigma_uas"), axes, strict=True)
    }
    chi2 = np.sum(np.abs((RoundGaussian()(values, rows) - rows.visibility) / rows.sigma) ** 2, 1)
    for name, axis in values.items():
        mean = np.average(axis[:, 0], weights=np.exp(-chi2 / 2))
        deviation = np.average((axis[:, 0] - mean) ** 2, weights=np.exp(-chi2 / 2)) ** 0.5
        draws = imageless.run.read_all(f"posterior/{name}")
        assert draws.mean() == pytest.approx(mean, abs=0.25 * deviation)
        assert draws.std() == pytest.approx(deviation, rel=0.2)


@pytest.mark.parametrize(
    "use",
    [
        cf.posterior_maps,
        cf.plot_image,
        cf.plot_uncertainty,
        cf.plot_spectral_map,
        cf.plot_draw,
        cf.plot_ring,
        cf.measure_regions,
        cf.measure_ridge,
        cf.measure_core_shift,
        lambda results: cf.export(results, "maps"),
        lambda results: cf.report(results, "page.html", progress=False),
        lambda results: cf.fit_images(results.run.address, progress=False),
    ],
)
def test_what_needs_an_image_says_that_there_is_none(imageless, use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(cf.ChibiError, match="no Raster, and so no image"):
        use(imageless)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cf.sample(bands(), model()), "a Model and then its bands"),
        (lambda: cf.sample(model(), bands(), fov="1mas"), "no option fov"),
        (lambda: cf.sample(model(), bands(), scheduler=object()), "needs `out`"),
    ],
)
def test_a_mistaken_call_is_named(call, message):
    with pytest.raises(cf.ChibiError, match=message):
        call()
