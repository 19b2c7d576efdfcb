"""A mistake gives one message that names its cause, and makes or changes nothing."""

from dataclasses import fields, replace

import numpy as np
import pytest

import chibi_fn
from chibi_fn.cli.runs import image
from chibi_fn.planning.options import ImagingOptions
from scenes.jets import empty_band


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    band = empty_band(8.1e9)
    band = replace(band, visibility=band.visibility + 1)
    chibi_fn.write_uvfits(folder / "good", band)
    chibi_fn.write_uvfits(folder / "elsewhere", replace(band, ra=1.0, source="OTHER"))
    (folder / "empty").touch()
    (folder / "truncated").write_bytes((folder / "good").read_bytes()[:12_000])
    (folder / "text").write_text("u,v,amplitude\n" * 500)
    chibi_fn.write_image(folder / "picture", np.ones((4, 4)), chibi_fn.Grid.square(4, 1e-9))
    return folder


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("empty", "empty"),
        ("truncated", "truncated"),
        ("text", "FITS"),
        ("picture", "image"),
        ("missing", "missing"),
        ("good good", "twice"),
        ("good elsewhere", "one source at a time"),
        ("good --uv-min 100Glambda", "leaves no data"),
        ("good --uv-min 0.1", "unit"),
        ("good --fov 150", "unit"),
        ("good --fov 150GHz", "unit"),
        ("good --fov -5mas", "positive"),
        ("good --fov 2arcsec", "limit"),
        ("good --fov 1deg", "curvature"),
        ("good --fov 1mas,2mas,3mas", "one value, or two"),
        ("good --pixels 100000", "2,048"),
        ("good --pixels 2048 --order 8", "limit"),
        ("good --pixels many", "whole number"),
        ("good --mean-fwhm 50", "unit"),
        ("good --ref-freq 8.1", "unit"),
        ("good --average 30", "unit"),
        ("good --flux 0", "positive"),
        ("good --noise 2", "noise"),
        ("good --noise nan", "noise"),
        ("good --gain-prior XX=1", "no station is called XX"),
        ("good --gain-prior MK=wide", "LM=1"),
        ("good --gain-prior MK=0", "gain prior of MK"),
        ("good --exclude-stations XX", "no station is called XX"),
        ("good --chains 0", "chains"),
        ("good --seed -1", "seed"),
        ("good --max-time 5", "unit"),
    ],
)
def test_a_mistake(chibi, files, tmp_path, monkeypatch, arguments, cause):
    monkeypatch.chdir(files)
    result = chibi("image", *arguments.split(), "--out", tmp_path / "run.zarr")
    assert result.exit_code != 0
    assert result.stderr.count("Error:") == 1
    assert cause in result.stderr.partition("Error:")[2]
    assert not result.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("command", ["image", "demo"])
def test_an_existing_output_is_left_alone(chibi, files, tmp_path, command):
    (tmp_path / "notes.txt").write_text("mine")
    result = chibi(command, *[files / "good"] * (command == "image"), "--out", tmp_path)
    assert result.exit_code == 1
    assert "already exists" in result.stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_the_command_offers_every_option_of_the_library():
    assert {each.name for each in fields(ImagingOptions)} <= {each.name for each in image.params}
