"""The sky's pieces as users meet them: options, refusals, files, and pieces of their own."""

import json
import shutil
import sys
import tomllib
from dataclasses import replace
from pathlib import Path

import click
import numpy as np
import pytest
from astropy.io import fits

from chibi_fn import (
    Call,
    ChibiError,
    ImagingOptions,
    LargeScale,
    MeasuredFlux,
    export,
    image,
    measure_regions,
    open_run,
    read_settings,
    register_prior,
    run_settings,
    summarise,
)
from chibi_fn.cli import imaging_options
from chibi_fn.images.grid import UAS
from chibi_fn.io.run.writer import write_draws
from chibi_fn.model import registry
from chibi_fn.model.sky.laws import register_law
from chibi_fn.model.sky.spectrum import SpectralMap
from chibi_fn.planning.plan import make_plan
from scenes.runs import OPTIONS, bands
from tests import own_pieces

SETTLED = OPTIONS | {"noise": 0.01, "average": "scan", "centring": "core", "gain_prior": {"*": 0.2}}
SETTLED |= {"flux": 1.0, "flux_prior": 0.25}
"""With little left for a trial fit to choose."""
OWN = {
    "law": "own-cut-off:500GHz",
    "template": "plummer+slashed-ring",
    "raster": False,
    "gains": False,
    "fix": {"slashed_ring_diameter": "40uas", "slashed_ring_width": "20uas"},
    "prior": {"flux": "gamma:20,0.05"},
}


def model_of(**options):
    return make_plan(bands(), ImagingOptions(**SETTLED | options)).description.model


@pytest.fixture(scope="module")
def own_run(tmp_path_factory):
    """Sampled by another process, which cannot import the law by its module."""

    class Local(own_pieces.CutOff):
        pass

    register_law("own-cut-off", Local)
    path = tmp_path_factory.mktemp("own") / "run.zarr"
    image(bands(), path, **SETTLED | OWN | {"batch": 2}, workers=1, progress=False)
    return path


@pytest.fixture
def unregistered(monkeypatch):
    """Gives what was registered."""
    before = dict(registry.REGISTERED)
    for key in before:
        monkeypatch.delitem(registry.REGISTERED, key)
    return before


def test_own_pieces_are_stored_as_names_and_json(own_run):
    model = json.loads((own_run / "zarr.json").read_text())["attributes"]["model"]
    law = {"name": "own-cut-off", "arguments": [500e9], "keywords": {"fields": {}}}
    spectrum = model["fields"]["sky"]["fields"]["spectrum"]
    assert {"piece": "Call", "fields": law} in spectrum["fields"].values()
    assert model["fields"]["priors"]["fields"]["flux"]["fields"]["arguments"] == [20, 0.05]
    posterior = open_run(own_run).to_datatree()["posterior"]
    assert (posterior["cutoff_ghz"].units, posterior["radius_uas"].units) == ("GHz", "uas")
    assert not {"alpha", "sigma", "rho", "floor"} & set(posterior)


def test_exports_follow_the_law(own_run, tmp_path, monkeypatch):
    # Two bands barely narrow the cut-off's prior. Beside a wide one it is surely not masked.
    monkeypatch.setattr("chibi_fn.analysis.maps.averages.offset_deviation", lambda *_: 10.0)
    export(own_run, tmp_path, cube="200GHz,600GHz", beam="20uas")
    run = open_run(own_run)
    reference, cutoff = (run.read_all(f"posterior/{n}") for n in ("intensity", "cutoff_ghz"))
    expected = np.mean(reference * 3**-0.5 * np.exp(-400 / cutoff), axis=(0, 1))
    cube = fits.getdata(tmp_path / "cube_restored_mean.fits").squeeze()
    assert cube[1].sum() / cube[0].sum() == pytest.approx(
        expected.sum() / reference.mean(axis=(0, 1)).sum(), rel=0.02
    )
    for name in "cutoff_ghz_mean.fits", "cutoff_ghz_restored_masked.fits":
        pixels, header = fits.getdata(tmp_path / name, header=True)
        assert np.nanmean(pixels) == pytest.approx(cutoff.mean(), rel=1e-4)
        assert header["BUNIT"] == "GHz"
    assert measure_regions(own_run)["cutoff_ghz"].item() == pytest.approx(cutoff.mean(), rel=1e-4)
    assert not list(tmp_path.glob("alpha*"))


def test_stored_settings_give_the_same_model(own_run, tmp_path):
    (tmp_path / "again.toml").write_text(run_settings(own_run))
    assert tomllib.loads(run_settings(own_run))["law"] == OWN["law"]
    assert model_of(**read_settings(tmp_path / "again.toml")) == open_run(own_run).description.model


def test_an_angle_is_summarised_across_north(own_run, tmp_path):
    run = open_run(shutil.copytree(own_run, tmp_path / "run.zarr"))
    angles = np.linspace(-15, 5, 20).reshape(2, 10) % 360
    write_draws(run, range(2), 0, {"posterior/slashed_ring_slash_angle_deg": angles})
    levels = summarise(tmp_path / "run.zarr").parameters["slashed_ring_slash_angle_deg"]
    assert list(levels.values()) == pytest.approx([348.2, 355, 361.8])


def test_without_its_pieces_a_run_is_summarised_and_not_resumed(chibi, own_run, unregistered):
    assert summarise(own_run).parameters["radius_uas"]["median"] > 0
    with pytest.raises(ChibiError, match=r"no law 'own-cut-off'.*register_law"):
        open_run(own_run).intensity(0, frequency=300e9)
    for kind, name in ("prior", "gamma"), ("template", "plummer"), ("law", "own-cut-off"):
        refusal = chibi("resume", own_run, "--draws", 20, "--workers", 1).stderr
        assert f"no {kind} {name!r}" in refusal
        assert f"register_{kind}" in refusal
        registry.REGISTERED[kind, name] = unregistered[kind, name]


def test_a_name_in_a_store_is_never_imported(own_run, tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    path = shutil.copytree(own_run, tmp_path / "run.zarr")
    root = (path / "zarr.json").read_text()
    (path / "zarr.json").write_text(root.replace('"own-cut-off"', '"planted"'))
    with pytest.raises(ChibiError, match="no law 'planted'"):
        export(path, tmp_path / "maps")
    assert "planted" not in sys.modules
    (path / "zarr.json").write_text(root.replace('"cutoff_ghz"', '"../cutoff"'))
    with pytest.raises(ChibiError, match="not a name"):
        open_run(path)


def test_commands_find_pieces_in_the_file_that_the_user_names(unregistered, monkeypatch):
    monkeypatch.setenv("CHIBI_PIECES", str(Path(own_pieces.__file__)))
    assert [each.name for each in model_of(law="cut-off:400GHz").maps] == ["cutoff_ghz"]


def test_a_law_that_has_changed_is_refused(own_run, monkeypatch):
    monkeypatch.setitem(registry.REGISTERED, ("law", "own-cut-off"), named("another"))
    with pytest.raises(ChibiError, match="not this run's"):
        open_run(own_run).intensity(0, frequency=300e9)


def named(name, slope=1.0):
    class Law:
        def __init__(self, *_):
            self.maps = [SpectralMap(name)]

        def __call__(self, maps, log_frequency):
            return maps[0] * log_frequency, [slope * log_frequency]

    return Law


def test_the_command_line_gives_the_same_model():
    words = (
        "--law lines:200GHz,fwhm=5km/s --template ring --no-raster --fix ellipticity=0 "
        "--bound diameter=30uas:60uas --large-scale 0.1mas --total-flux 200GHz=1.2+-0.1 "
        "--prior width=normal:25uas,2uas"
    )
    command = click.command()(imaging_options.imaging_options(lambda **given: given))
    given = command.main(words.split(), standalone_mode=False)
    model = model_of(**{k: v for k, v in given.items() if v not in (None, [], {})})
    assert model.raster.spectrum.find(Call).keywords == {"fwhm": 5.0}
    assert not model.has_fields
    assert model.find(MeasuredFlux) == MeasuredFlux([(1.2, 0.1), None])
    assert model.find(LargeScale).fwhm == pytest.approx(100 * UAS)
    assert model.priors["width_uas"].arguments == pytest.approx([25, 2])
    ranges = {each.name: (each.lower, each.upper) for each in model.raster.mean.parameters}
    assert (ranges["diameter"], ranges["x"]) == (pytest.approx((30, 60)), (0, 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"law": "synchrotron"}, "choose from self-absorbed"),
        ({"law": own_pieces.CutOff}, "register_law"),
        ({"law": "self-absorbed", "order": 2}, "either order or law"),
        ({"law": "self-absorbed:turnover=-3GHz"}, "turnover must be a positive"),
        ({"law": "self-absorbed:peak=3GHz"}, "unexpected keyword"),
        ({"law": "self-absorbed:turnover=3kg"}, "cannot take '3kg'"),
        ({"law": "self-absorbed:turnover=15"}, "needs its unit"),
        ({"law": "lines:200GHz,fwhm=20kHz"}, "no unit or km/s"),
        ({"law": "lines:230GHz"}, "give frequencies and a width"),
        ({"law": "lines:100GHz,fwhm=5km/s"}, "no band sees line1_contrast"),
        ({"law": "wrong-slope"}, "slope by index is not the derivative"),
        ({"law": "taken"}, "has its own posterior/flux"),
        ({"total_flux": {"8GHz": "1+-0.1"}}, "bands are at 200GHz, 300GHz"),
        ({"total_flux": {"200GHz": 1.0}}, "needs its error"),
        ({"total_flux": {"200GHz": "1+-0"}}, "must be positive"),
        ({"total_flux": {"200GHz": "1+-0.1", "201GHz": "1+-0.1"}}, "twice"),
        ({"total_flux": {"200GHz": "1+-0.1"}, "flux_prior": 0}, "leave one out"),
        ({"total_flux": "1+-0.1"}, "a table"),
        ({"large_scale": "1arcsec"}, "no baseline sees"),
        ({"raster": False}, "apply to a template"),
        ({"template": "donut"}, "no template 'donut'"),
        ({"template": "constant"}, "nothing to fit"),
        ({"template": "image"}, "needs --mean-image"),
        ({"template": "disk", "mean_fwhm": "20uas"}, "replaces"),
        ({"template": "ring", "fix": {"width": "2uas"}}, "use finer pixels"),
        ({"template": "ring", "bound": {"width": "10uas:40uas"}}, r"1.5 pixels, which is 18.8uas"),
        ({"template": "ring", "fix": {"radius": "20uas"}}, "no parameter 'radius'"),
        ({"template": "ring", "bound": {"width": "20uas"}}, "LOW:HIGH"),
        ({"template": "disk+gaussian", "prior": {"flux_fraction": "normal:0,1"}}, "a bound"),
        ({"mean_image": "none.fits"}, "cannot be read"),
        ({"prior": {"sigmas": "normal:0,1"}}, r"It has sigma\[\d\]"),
        ({"prior": {"flux": "normal:1"}}, "missing 1 required"),
        ({"prior": {"flux": "normal:1uas,1"}}, "a number in no unit or Jy"),
        ({"prior": {"alpha_offset": "log-normal:1,1"}}, "not defined wherever"),
        ({"prior": {"alpha_offset": "normal:0,1000"}}, "too wide"),
        ({"prior": {"flux": "wrong-slope"}}, "prior of flux: the slope .* is not the derivative"),
    ],
)
def test_a_mistake_is_named(options, message):
    register_law("wrong-slope", named("index", slope=2.0))
    register_prior("wrong-slope", lambda: lambda flux: (-50 * (flux - 1) ** 2, -50 * (flux - 1)))
    register_law("taken", named("flux"))
    with pytest.raises(ChibiError, match=message):
        model_of(**options)


def test_a_bound_that_the_pixels_can_hold_is_kept_as_given():
    parameters = model_of(template="ring", bound={"width": "19uas:40uas"}).raster.mean.parameters
    (width,) = (each for each in parameters if each.name == "width")
    assert (width.lower, width.upper) == pytest.approx((19, 40))


def test_a_law_needs_two_frequencies():
    twice = [bands()[0], replace(bands()[0], time=bands()[0].time + 1)]
    with pytest.raises(ChibiError, match="two frequencies"):
        make_plan(twice, ImagingOptions(**OPTIONS, law="self-absorbed"))
