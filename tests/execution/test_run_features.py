import json
import shutil

import numpy as np
import pytest

from chibi_fn import Observation, fit_images, named_template, plot_distributions, render
from chibi_fn.execution.imaging import image
from chibi_fn.images.grid import UAS
from chibi_fn.io.run import open_run
from chibi_fn.io.run.writer import write_draws

DIAMETERS = 40 + np.arange(8.0).reshape(2, 4)


def point_source(frequency):
    first, second = np.triu_indices(5, 1)
    u, v = np.random.default_rng(0).normal(0, 3e9, (2, len(first)))
    one = np.ones(len(first))
    rows = u, v, one + 0j, 0.3 * one, 58000 * one, frequency * one, first, second
    return Observation(*rows, stations=tuple("ABCDE"))


@pytest.fixture(scope="module")
def run_of_rings(tmp_path_factory, client):
    """A short run whose draws are replaced by even rings, with a spectrum that rises southwards."""
    path = tmp_path_factory.mktemp("run") / "rings.zarr"
    model = {"fov": "100uas", "pixels": 24, "ref_freq": "200GHz", "order": 1, "gains": False}
    sampler = {"chains": 2, "warmup": 20, "draws": 4, "scheduler": client, "progress": False}
    image([point_source(200e9), point_source(400e9)], path, **model, **sampler)
    run = open_run(path)
    values = {"diameter": DIAMETERS * UAS, "width": 12 * UAS, "flux_fraction": 0.9}
    rings = render(named_template("ring"), values, run.grid)
    alpha = np.broadcast_to(-run.grid.y[:, None] / (40 * UAS), rings.shape)[:, :, None]
    write_draws(run, range(2), 0, {"posterior/intensity": rings, "posterior/alpha": alpha})
    return path


def test_each_draw_gets_a_row(run_of_rings):
    table = fit_images(run_of_rings, chunk=3).table
    np.testing.assert_allclose(table["diameter_uas"], DIAMETERS.ravel(), atol=1e-3)
    assert table["chain"].values.tolist() == [0] * 4 + [1] * 4
    assert table["draw"].values.tolist() == [0, 1, 2, 3] * 2
    assert (table["slash"] < 1e-3).all()


def test_draws_can_be_taken_at_another_band(run_of_rings):
    table = fit_images(run_of_rings, freq="400GHz").table
    np.testing.assert_allclose(table["slash_angle_deg"], 180, atol=0.1)
    np.testing.assert_allclose(table["slash"], np.log(2) * DIAMETERS.ravel() / 80, atol=0.04)


@pytest.mark.parametrize("command", ["fit", "rex"])
def test_the_summary_of_an_unconverged_run_says_so(chibi, run_of_rings, tmp_path, command):
    assert "NOT converged" in chibi(command, run_of_rings, "--out", tmp_path / "a.csv").stdout
    summary = json.loads(chibi(command, run_of_rings, "--out", tmp_path / "b.csv", "--json").stdout)
    assert [run["converged"] for run in summary["runs"]] == [False]
    diameter = summary["features"]["diameter_uas"]
    assert (diameter["mean"], diameter["std"]) == pytest.approx((43.5, np.sqrt(6)), abs=0.1)


def test_the_figure_of_an_unconverged_run_says_so(run_of_rings):
    assert "NOT converged" in plot_distributions(fit_images(run_of_rings)).get_suptitle()


def test_a_lost_chunk_fails_its_own_draws(chibi, run_of_rings, tmp_path):
    path = shutil.copytree(run_of_rings, tmp_path / "damaged.zarr")
    shutil.rmtree(path / "posterior/intensity/c/1")
    result = chibi("fit", path, "--out", tmp_path / "t.csv")
    assert result.exit_code == 3
    assert "4 of 8 images" in result.stdout
    assert "is missing" in result.stderr


def test_a_run_without_draws_is_refused(chibi, run_of_rings, tmp_path):
    path = shutil.copytree(run_of_rings, tmp_path / "young.zarr")
    for checkpoint in (path / "checkpoints").glob("*.npz"):
        checkpoint.unlink()
    assert "no draws yet" in chibi("fit", path, "--out", tmp_path / "t.csv").stderr
