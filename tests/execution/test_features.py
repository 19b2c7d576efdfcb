import csv
import errno
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import xarray
import zarr
from astropy import units

from chibi_fn import (
    ChibiError,
    fit_images,
    open_stack,
    plot_distributions,
    plot_fit,
    render,
    stack_images,
    summarise_features,
    write_image,
    write_stack,
)
from chibi_fn.execution import ensemble
from chibi_fn.images.grid import MAS, UAS, Grid
from chibi_fn.images.shape import Shape, length
from chibi_fn.io.places import Place
from scenes.vida_cases import GRID, RING, noisy_rings

IMAGES, _ = noisy_rings(10)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    made = tmp_path_factory.mktemp("rings [1]")
    for index, image in enumerate(IMAGES):
        write_image(made / f"ring{index}.fits", image, GRID)
    (made / "notes.txt").write_text("not an image")
    (made / "._ring0.fits").write_text("left by macOS")
    return made


@pytest.fixture(scope="module")
def expected(folder):
    return fit_images(folder).table


@pytest.fixture
def measured(monkeypatch):
    """The number of images of each task that runs. Setting `limit` interrupts the job there."""

    class Tasks(list):
        limit = None

    tasks, run = Tasks(), ensemble.Job.__call__

    def counted(job, task):
        if len(tasks) == tasks.limit:
            raise KeyboardInterrupt
        tasks.append(len(task[1]))
        return run(job, task)

    monkeypatch.setattr(ensemble.Job, "__call__", counted)
    return tasks


def rows_of(path):
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def ring(grid, unit=UAS, **values):
    sizes = {"diameter": 40 * unit, "width": 10 * unit, "flux_fraction": 0.9, "slash": 0.5}
    return render(RING, sizes | values, grid)


def assert_same_numbers(table, other):
    xarray.testing.assert_identical(table.drop_vars("image"), other.drop_vars("image"))


def test_the_command_writes_every_digit_in_input_order(chibi, folder, expected, tmp_path):
    first = folder / "ring7.fits"
    result = chibi("fit", first, folder, "--out", tmp_path / "new" / "t.csv", "--json")
    assert result.exit_code == 0
    assert json.loads(result.stdout)["ok"] == 11
    assert "Measuring" in result.stderr
    rows = rows_of(tmp_path / "new" / "t.csv")
    assert [row["image"] for row in rows] == [str(first), *expected["image"].values]
    assert expected["image"].values[3] == str(folder / "ring3.fits")
    for name in "divergence", "diameter_uas", "width_uas", "ellipticity", "slash_angle_deg":
        assert [float(row[name]) for row in rows[1:]] == expected[name].values.tolist()
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["t.csv"]


@pytest.mark.parametrize("chunk", [3, 64])
def test_results_depend_on_neither_chunks_nor_workers(folder, expected, client, chunk):
    assert fit_images(folder, chunk=chunk).table.identical(expected)
    assert fit_images(folder, chunk=chunk, scheduler=client).table.identical(expected)


def test_sizes_and_scales_can_be_mixed(tmp_path):
    grids = Grid.square(64, 128 * UAS), Grid(33, 47, 3 * MAS, 2.5 * MAS), Grid.square(64, 99 * UAS)
    for name, grid, unit in zip("abc", grids, (UAS, MAS, UAS), strict=True):
        write_image(tmp_path / f"{name}.FITS", ring(grid, unit), grid)
    table = fit_images(tmp_path, chunk=3).table
    np.testing.assert_allclose(table["diameter_uas"], [40, 40_000, 40], rtol=1e-5)


@pytest.mark.parametrize("command", ["fit", "rex"])
def test_bad_images_get_their_reason_and_the_others_go_on(chibi, tmp_path, command):
    bad = {"blank": np.nan, "dark": -1.0, "flat": 1.0}
    for name, value in bad.items():
        write_image(tmp_path / f"{name}.fits", np.full(GRID.shape, value), GRID)
    (tmp_path / "empty.fits").touch()
    write_image(tmp_path / "good.fits", ring(GRID), GRID)
    write_image(tmp_path / "tiny.fits", np.eye(2), Grid.square(2, UAS))
    result = chibi(command, tmp_path, "--out", tmp_path / "t.csv")
    assert result.exit_code == 3
    assert "5 failed" in result.stderr
    reasons = (
        "no positive",
        "no positive",
        "cannot be read",
        "same everywhere",
        "ok",
        "pixels across",
    )
    for row, reason in zip(rows_of(tmp_path / "t.csv"), reasons, strict=True):
        assert reason in row["status"]
        diameter = 40 if reason == "ok" else np.nan
        assert float(row["diameter_uas"]) == pytest.approx(diameter, abs=0.05, nan_ok=True)


def test_names_stay_text_in_a_spreadsheet(chibi, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    risky, plain = ["=1+1.fits", "@a.fits", "+b.fits", "007", "2017-04-11"], ['c;=d,"é"\n.fits']
    for name in risky + plain:
        write_image(name, IMAGES[0], GRID)
    assert chibi("fit", *risky, *plain, "--out", "t.csv").exit_code == 0
    assert [row["image"] for row in rows_of("t.csv")] == [f"'{name}" for name in risky] + plain


def test_options_reach_the_fit(chibi, tmp_path):
    write_image(path := tmp_path / "ring.fits", ring(GRID, slash_angle=1.0), GRID)
    options = "--template slashed-ring+constant --blur 10uas --pixels 48 --fov 120uas --clip 1e-4"
    options += " --fix diameter=39uas --fix x=0 --bound slash_angle=-30deg:30deg --divergence renyi"
    assert chibi("fit", path, "--out", tmp_path / "t.csv", *options.split()).exit_code == 0
    (row,) = rows_of(tmp_path / "t.csv")
    assert row["status"] == "on a bound: slash_angle"
    found = [float(row[name]) for name in ("diameter_uas", "x_uas", "slash_angle_deg")]
    assert found == pytest.approx([39, 0, 30])
    assert float(row["width_uas"]) == pytest.approx(np.hypot(10, 10), abs=0.6)
    table = fit_images(path, template="image", template_image=path, fix={"y": 0 * units.uas}).table
    assert table["divergence"] < 1e-9


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("missing.fits", "no such file"),
        ("--template blob", "unknown template"),
        ("--template constant", "nothing to fit"),
        ("--template image", "--template-image"),
        ("--fix diameter=42", "with a unit"),
        ("--fix slash=1uas", "plain number"),
        ("--fix slash", "NAME=VALUE"),
        ("--fix slash=0 --bound slash=0:1", "both fixed and bounded"),
        ("--fix flux_fraction=0.5 --fix constant_flux_fraction=0.5", "leave at least one"),
        ("--blur 10", "with a unit"),
        ("--freq 8GHz", "only to a run"),
        ("--effort 0", "effort"),
    ],
)
def test_a_mistake_gives_one_message_and_no_file(chibi, folder, tmp_path, options, message):
    result = chibi("fit", folder, "--out", tmp_path / "t.csv", *options.split())
    assert result.exit_code in (1, 2)
    assert message in result.stderr
    assert not list(tmp_path.iterdir())


def test_a_finished_table_is_never_replaced(folder, tmp_path, measured):
    (out := tmp_path / "t.csv").write_text("mine")
    with pytest.raises(ChibiError, match="already exists"):
        fit_images(folder, out)
    assert not measured
    # As when another process has finished first: the same table is no error, and another is.
    place, scratch = Place.of(out), Place.of(tmp_path / "scratch")
    place.publish(b"mine", scratch)
    with pytest.raises(ChibiError, match="already exists"):
        place.publish(b"other", scratch)
    assert out.read_text() == "mine"


def test_a_job_killed_while_tidying_up_can_be_repeated(folder, tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Place, "remove_folder", lambda place: None)
        fit_images(folder, out := tmp_path / "t.csv")
    written = out.read_bytes()
    with pytest.raises(ChibiError, match="already exists"):
        fit_images(folder, out, template="gaussian")
    fit_images(folder, out)
    assert out.read_bytes() == written
    assert list(tmp_path.iterdir()) == [out]


def test_an_interrupted_job_redoes_only_what_it_must(folder, expected, tmp_path, measured):
    copy, out = shutil.copytree(folder, tmp_path / "images"), tmp_path / "t[1].csv"
    measured.limit = 4
    with pytest.raises(KeyboardInterrupt):
        fit_images(copy, out, chunk=2)
    assert not out.exists()
    measured.limit = 5
    with pytest.raises(KeyboardInterrupt):  # Other settings share no part.
        fit_images(copy, out, chunk=2, divergence="kl")
    measured.limit = None
    write_image(copy / "ring0.fits", IMAGES[1], GRID)
    table = fit_images(copy, out, chunk=2).table
    assert len(measured) == 5 + 2
    assert_same_numbers(table, expected.isel(image=[1, *range(1, 10)]))
    assert sorted(path.name for path in tmp_path.iterdir()) == ["images", out.name]


def test_a_full_disk_gives_a_message_and_loses_nothing(folder, expected, tmp_path, monkeypatch):
    files, out = type(Place.of(tmp_path).files), tmp_path / "t.csv"

    def full(*arguments):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    def half_written(self, path, data):
        Path(path).write_bytes(data[: len(data) // 2])
        full()

    for owner, name, broken in (files, "pipe_file", half_written), (os, "fsync", full):
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, broken)
            with pytest.raises(ChibiError, match="No space left"):
                fit_images(folder, out, chunk=5)
        assert not out.exists()
    assert fit_images(folder, out, chunk=5).table.identical(expected)


def test_a_killed_command_is_continued_by_two_at_once(tmp_path):
    write_stack(stack := tmp_path / "s.zarr", np.tile(IMAGES, (8, 1, 1)), GRID)
    fit_images(stack, tmp_path / "expected.csv")
    out = tmp_path / "t.csv"
    command = [sys.executable, "-m", "chibi_fn", "fit", stack, "--out", out, "--chunk", "1"]
    with subprocess.Popen(command) as first:
        while first.poll() is None and len(list(tmp_path.glob("*partial/*.json"))) < 3:
            time.sleep(0.005)
        first.kill()
    assert not out.exists()
    with subprocess.Popen(command) as second, subprocess.Popen(command) as third:
        assert 0 in (second.wait(), third.wait())
    assert out.read_bytes() == (tmp_path / "expected.csv").read_bytes()


def test_a_users_shape_reaches_the_workers(tmp_path, client):
    cone = Shape("cone", (length("size"),), lambda v, x, y: np.exp(-np.hypot(x, y) / v["size"]))
    write_image(tmp_path / "a.fits", render(cone, {"size": 9 * UAS, "x": 5 * UAS}, GRID), GRID)
    table = fit_images(tmp_path, template=cone, scheduler=client).table
    assert table["size_uas"].item() == pytest.approx(9)


def test_a_stack_gives_the_rows_of_its_files(chibi, folder, expected, tmp_path):
    path = tmp_path / "s.zarr"
    assert chibi("stack", folder, "--out", path).exit_code == 0
    assert fit_images(path, chunk=3).table.identical(expected)
    with xarray.open_zarr(path, consolidated=False) as opened:
        np.testing.assert_array_equal(opened["images"], IMAGES)
        assert opened["x"].values == pytest.approx(GRID.x / UAS)
    assert "already exists" in chibi("stack", folder, "--out", path).stderr
    assert len(open_stack(path)) == 10


def test_stores_and_tables_may_be_urls(folder, expected, tmp_path):
    url = f"memory://{tmp_path.name}"
    stack_images(folder, f"{url}/s.zarr")
    assert fit_images(f"{url}/s.zarr", f"{url}/t.csv").table.identical(expected)
    assert Place.of(f"{url}/t.csv").read().count(b"\n") == 11
    assert not Place.of(f"{url}/t.csv.chibi-partial").exists()


def test_a_stack_regrids_only_when_asked(tmp_path):
    for pixels in 64, 80:
        grid = Grid.square(pixels, 128 * UAS)
        write_image(tmp_path / f"{pixels}.fits", ring(grid), grid)
    with pytest.raises(ChibiError, match=r"80\.fits is not on the first image's grid"):
        stack_images(tmp_path, path := tmp_path / "s.zarr")
    assert not path.exists()
    stack_images(tmp_path, path, pixels=48)
    np.testing.assert_allclose(fit_images(path).table["diameter_uas"], 40, atol=0.1)


@pytest.mark.parametrize("damage", ["deleted", "truncated", "emptied", "flipped"])
def test_a_damaged_chunk_fails_its_own_rows(tmp_path, damage):
    write_stack(path := tmp_path / "s.zarr", np.tile(IMAGES.astype("float32"), (7, 1, 1)), GRID)
    chunk = path / "images/c/0/0/0"
    data = chunk.read_bytes()
    chunk.unlink()
    flipped = data[:999] + bytes([data[999] ^ 1]) + data[1000:]
    if damage != "deleted":
        chunk.write_bytes({"truncated": data[:999], "emptied": b"", "flipped": flipped}[damage])
    table = fit_images(path, chunk=50).table
    assert all(status.startswith("failed: chunk 0 of") for status in table["status"].values[:64])
    assert np.isnan(table["diameter_uas"][:64]).all()
    assert (table["status"][64:] == "ok").all()


@pytest.mark.parametrize(
    ("attributes", "message"),
    [({"complete": False}, "unfinished"), ({"version": 2}, "newer"), ({"format": ""}, "neither")],
)
def test_a_stack_that_cannot_be_trusted_is_refused(tmp_path, attributes, message):
    write_stack(path := tmp_path / "s.zarr", IMAGES, GRID)
    zarr.open_group(path).update_attributes(attributes)
    with pytest.raises(ChibiError, match=message):
        fit_images(path)


def test_a_stack_with_other_codecs_is_not_decoded(tmp_path):
    write_stack(path := tmp_path / "s.zarr", IMAGES, GRID)
    zarr.create_array(
        path / "images", data=IMAGES, compressors=zarr.codecs.GzipCodec(), overwrite=True
    )
    with pytest.raises(ChibiError, match="codecs"):
        fit_images(path)


def test_angles_are_summarised_on_the_circle(tmp_path):
    directions = np.radians([-20, -10, 0, 10, 20]) - 0.01
    write_stack(path := tmp_path / "s.zarr", ring(GRID, slash_angle=directions), GRID)
    features = fit_images(path)
    found = summarise_features(features)["features"]["slash_angle_deg"]
    assert (found["mean"], found["median"]) == pytest.approx((359.43, 359.43), abs=0.01)
    assert found["std"] == pytest.approx(np.sqrt(200), abs=0.1)
    assert (found["low"], found["high"]) == pytest.approx((345.83, 13.03), abs=0.01)
    panel = next(
        a for a in plot_distributions(features).axes if a.get_xlabel() == "slash_angle_deg"
    )
    assert np.ptp(panel.get_xlim()) < 60


def test_the_figure_shows_east_on_the_left_and_cuts_through_the_slash(tmp_path):
    write_image(tmp_path / r"$\a$.fits", ring(GRID, slash_angle=np.pi / 2), GRID)
    figure = plot_fit(fit_images(tmp_path))
    figure.savefig(tmp_path / "fit.png")
    maps, cuts = (part.axes for part in figure.subfigs)
    assert maps[0].xaxis_inverted()
    assert np.abs(maps[2].images[0].get_array()).max() < 1e-4
    offsets, brightness = cuts[0].lines[0].get_data()
    assert offsets[brightness.argmax()] == pytest.approx(20, abs=1.1)


def test_the_command_saves_figures_and_replaces_none(chibi, folder, tmp_path):
    figures = tmp_path / "figures"
    assert chibi("fit", folder, "--out", tmp_path / "a.csv", "--figures", figures).exit_code == 0
    assert sorted(path.stem for path in figures.iterdir()) == ["distributions", "typical", "worst"]
    again = chibi("rex", folder, "--out", tmp_path / "b.csv", "--figures", figures)
    assert "already exists" in again.stderr
