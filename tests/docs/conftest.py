"""The files that the manual's code expects, and sampling cut short behind its back."""

import math
from contextlib import nullcontext
from dataclasses import replace

import numpy as np
import pytest

import chibi_fn
from chibi_fn import composed
from chibi_fn.execution import imaging
from chibi_fn.images.grid import MAS, UAS, Grid
from chibi_fn.simulate import Schedule, coverage, observe

SHORT = {"chains": 2, "batch": 2, "warmup": 20, "draws": 4}
GAIN_ERRORS = {"gain_amplitude": 0.05, "gain_phase": math.inf}


@pytest.fixture
def short_sampling(monkeypatch, client):
    new_run, resume = imaging.new_run, imaging.resume

    def short_run(planner, options, *execution):
        return new_run(planner, replace(options, **SHORT), *execution)

    def short_resume(path, *, draws=None, ess=None, **execution):
        return resume(path, draws=(draws or ess) and SHORT["draws"] + 2, ess=ess, **execution)

    for module in imaging, composed:
        monkeypatch.setattr(module, "new_run", short_run)
    monkeypatch.setattr(imaging, "resume", short_resume)
    monkeypatch.setattr(
        "chibi_fn.execution.dask.cluster.local_client", lambda *_: nullcontext(client)
    )


@pytest.fixture(scope="session")
def given_files(tmp_path_factory):
    """A folder of small simulated stand-ins for the reader's files."""
    folder = tmp_path_factory.mktemp("given")
    _ring(folder)
    _jet(folder)
    return folder


@pytest.fixture(scope="session")
def earlier_outputs():
    """Where each command that has been run left its `--out`."""
    return {}


def _ring(folder):
    grid, ring = Grid.square(32, 120 * UAS), chibi_fn.named_template("slashed-ring")
    values = {"diameter": np.linspace(41, 43, 3) * UAS, "width": 14 * UAS, "slash": 0.5}
    images = 0.6 * chibi_fn.render(ring, values | {"slash_angle": math.pi}, grid)
    (folder / "reconstructions").mkdir()
    for number, image in enumerate(images):
        chibi_fn.write_image(folder / "reconstructions" / f"{number:03}.fits", image, grid)
    files = {folder / "m87_lo.uvfits": 227e9, folder / "m87_hi.uvfits": 229e9}
    for path, frequency in files.items():
        rows = coverage("EHT2017", frequency, schedule=Schedule(scan_every=3600.0), bandwidth=1e8)
        chibi_fn.write_uvfits(path, observe(rows, images[1], grid, seed=0, **GAIN_ERRORS))


def _jet(folder):
    """A core, and two knots to its west-south-west."""
    grid = Grid.square(32, 8 * MAS)
    east, north = grid.x / MAS, grid.y[:, None] / MAS
    knots = [np.exp(-4 * ((east + 1.2 * n) ** 2 + (north + 0.5 * n) ** 2)) / 2**n for n in range(3)]
    files = {folder / "jet_8GHz.uvfits": 8.1e9, folder / "jet_15GHz.uvfits": 15.4e9}
    for path, frequency in files.items():
        image = sum(0.1 * k * (frequency / 8.1e9) ** (0.4 - 0.6 * n) for n, k in enumerate(knots))
        schedule = Schedule(scan_length=20.0, scan_every=7200.0)
        rows = coverage("VLBA", frequency, target="OJ287", schedule=schedule, bandwidth=4e6)
        rows = chibi_fn.select(rows, uv_max=2e8)
        chibi_fn.write_uvfits(path, observe(rows, image, grid, seed=0, **GAIN_ERRORS))
    chibi_fn.write_image(folder / "jet.fits", image, grid)
