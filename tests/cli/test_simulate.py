import math
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from chibi_fn import summarise
from chibi_fn.analysis.residuals import normalised_residuals, reduced_chi2
from chibi_fn.images.grid import MAS, UAS, Grid
from chibi_fn.io.fits.maps import write_image
from chibi_fn.io.fits_image import read_image
from chibi_fn.io.uvfits import read_uvfits

GAUSSIAN = "--template round-gaussian --set fwhm=1.5mas"
VLBA = "--array VLBA --freq 8GHz"
GRID = Grid(9, 6, 0.1 * MAS, 0.1 * MAS)


@pytest.fixture
def simulate(chibi, tmp_path, monkeypatch):
    """Run in an empty folder, and read back the bands that were written."""
    monkeypatch.chdir(tmp_path)

    def run(arguments, out="sim.uvfits"):
        result = chibi("simulate", *arguments.split(), "--out", out)
        assert result.exit_code == 0, result.stderr
        return [read_uvfits(path)[0] for path in result.stdout.split() if "truth" not in path]

    return run


def point(name, flux, **settings):
    pixels = np.zeros(GRID.shape)
    pixels[4, 7] = flux
    write_image(name, pixels, GRID, **settings)


def test_a_template_has_its_analytic_visibilities_and_spectrum(simulate):
    bands = simulate(
        f"{GAUSSIAN} --set x=1mas --set y=-0.5mas --flux 1.2 --alpha 0.7 --alpha -0.3 "
        f"--freq 12GHz {VLBA} --no-noise"
    )
    assert sorted(map(str, Path().iterdir())) == ["sim_12GHz.uvfits", "sim_8GHz.uvfits"]
    for band in bands:
        log_ratio = math.log(band.band_frequency / 8e9)
        flux = 1.2 * math.exp(0.7 * log_ratio - 0.3 * log_ratio**2)
        taper = -((np.pi * 1.5 * MAS * band.baseline_length) ** 2) / math.log(16)
        phase = 2 * np.pi * MAS * (band.u - 0.5 * band.v)
        assert_allclose(band.visibility, flux * np.exp(taper + 1j * phase), atol=1e-5)


def test_bands_share_their_delays_and_amplitudes_hold_for_their_timescale(simulate):
    gains = "--delay-step 180deg --phase-drift 0deg --gain-amplitude 0.2 --gain-timescale 30d"
    source = "--template round-gaussian --set fwhm=0.1mas --stations BR,OV"
    low, high = simulate(f"{source} {VLBA} --freq 16GHz {gains} --no-noise")
    assert np.angle(low.visibility).std() > 1
    left = high.visibility / low.visibility**2
    assert np.abs(np.angle(left / left[0])).max() < 1e-4
    assert 1e-3 < np.diff(np.log(np.abs(low.visibility))).std() < 0.03


def test_the_saved_truth_fits_the_saved_data(simulate):
    ring = "--template ring --set diameter=42uas --set width=12uas --set slash=0.5"
    (band,) = simulate(f"{ring} --set slash_angle=90deg --array eht --freq 230GHz --truth")
    truth = read_image("sim_truth.fits")
    assert truth.pixels[0, 0] < 1e-12
    assert truth.pixels.sum(axis=0) @ truth.grid.x > 3 * UAS
    chi2 = reduced_chi2(normalised_residuals(band, truth.pixels, truth.grid))
    assert chi2 == pytest.approx(1, abs=4 / math.sqrt(len(band)))


def test_images_bring_their_frequency_and_position(simulate):
    point("u.fits", 2, frequency=15e9, source="J1", ra=1.0, dec=0.9)
    point("x.fits", 3, frequency=8e9)
    high, low = simulate("u.fits x.fits --array VLBA --no-noise")
    assert (high.source, high.band_frequency, low.band_frequency) == ("J1", 15e9, 8e9)
    assert_allclose([high.ra, high.dec], [1.0, 0.9])
    phase = 2 * np.pi * (low.u * GRID.x[7] + low.v * GRID.y[4])
    assert_allclose(low.visibility, 3 * np.exp(1j * phase), atol=1e-5)
    low, high = simulate(f"u.fits x.fits {VLBA} --freq 15.3GHz --no-noise", "other")
    assert_allclose(abs(high.visibility), 2, atol=1e-5)


def test_a_spectral_map_keeps_its_values_on_another_grid(simulate):
    point("sky.fits", 1, frequency=4e9)
    coarse = Grid(4, 4, 0.3 * MAS, 0.3 * MAS)
    write_image("alpha.fits", np.broadcast_to(np.sign(coarse.x), (4, 4)), coarse, unit="")
    (band,) = simulate(f"sky.fits --alpha alpha.fits {VLBA} --no-noise")
    assert_allclose(abs(band.visibility), 2, atol=1e-5)


def test_copied_coverage_keeps_rows_and_noise_and_the_seed_decides_the_rest(simulate):
    (first,) = simulate(f"{GAUSSIAN} {VLBA} --integration 1min --duration 1h")
    errors = f"{GAUSSIAN} --like sim.uvfits --gain-phase uniform --gain-amplitude 0.1"
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        (copy,) = simulate(f"{errors} --seed {seed}", name)
    assert_allclose([copy.u, copy.sigma], [first.u, first.sigma], rtol=1e-6)
    assert Path("a").read_bytes() == Path("b").read_bytes() != Path("c").read_bytes()


def test_a_table_and_a_schedule(simulate):
    Path("a.csv").write_text("name,lat,lon,sefd_8\nN,70,0,500\nE,60,40,500\nW,65,-30,500\n")
    (band,) = simulate(
        f"{GAUSSIAN} --array a.csv --freq 8GHz --stations n,w --ra 3h --dec 80d30m "
        "--start 2040-01-01T06:00 --duration 1h --scan-length 2min --scan-every 30min --nights 2"
    )
    assert (band.stations, math.degrees(band.ra)) == (("N", "W"), pytest.approx(45))
    assert_allclose((band.time - 66154.25) * 1440, [1, 31, 1441, 1471], atol=1e-3)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (VLBA, "either as FITS images or as a --template"),
        (GAUSSIAN, "either as an --array or"),
        (f"{GAUSSIAN} --array VLBA", "give the frequency"),
        (f"{GAUSSIAN} --array VLBA --freq 8", "needs a number with a unit"),
        (f"{GAUSSIAN} --array none.csv --freq 8GHz", "none.csv: No such file"),
        (f"{GAUSSIAN} --like sky.fits", "not UVFITS"),
        (f"{GAUSSIAN} --like sky.fits --freq 8GHz", "--freq only has a meaning with --array"),
        (f"{GAUSSIAN} {VLBA} --set x=3", "x needs a number with a unit"),
        (f"{GAUSSIAN} {VLBA} --set size=3mas", "no parameter 'size'"),
        (f"{GAUSSIAN} {VLBA} --set x", "NAME=VALUE"),
        (f"{GAUSSIAN} {VLBA} --set flux_fraction=0.5", "add up to 1"),
        (f"{GAUSSIAN} {VLBA} --set x=1deg", "the limit is 2,048"),
        (f"{GAUSSIAN} {VLBA} --pixels 4", "too coarse"),
        (f"{GAUSSIAN} {VLBA} --ra 12:30:49 --dec 12deg", "ra needs units"),
        (f"{GAUSSIAN} {VLBA} --date 11/04/2017", "needs a date such as"),
        (f"{GAUSSIAN} {VLBA} --gain-phase 30", "uniform or such as 30deg"),
        (f"{GAUSSIAN} {VLBA} --threshold 1e9", "nothing is detected"),
        (f"{GAUSSIAN} {VLBA} --freq 15GHz", "sim_15GHz.uvfits exists"),
        (f"--template ring {VLBA}", "needs a value for diameter, width"),
        (f"sky.fits {VLBA}", "unit is K: give its flux"),
        (f"sky.fits {VLBA} --flux 1 --alpha none.fits", "none.fits"),
        (f"sky.fits sky.fits {VLBA} --flux 1", "needs a single image"),
    ],
)
def test_a_mistake_gives_one_message_and_makes_nothing(arguments, cause, chibi, simulate):
    point("sky.fits", 1, unit="K")
    Path("sim_15GHz.uvfits").write_text("precious")
    result = chibi("simulate", *arguments.split(), "--out", "sim.uvfits")
    assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
    assert cause in result.stderr
    assert sorted(map(str, Path().iterdir())) == ["sim_15GHz.uvfits", "sky.fits"]
    assert Path("sim_15GHz.uvfits").read_text() == "precious"


def test_bands_as_close_as_a_lines_channels_can_be_imaged(simulate, chibi, client):
    channels = " ".join(f"--freq {22.235 + 0.001 * step:.3f}GHz" for step in (-1, 0, 1))
    bands = simulate(f"{GAUSSIAN} --flux 5 --array VLBA --stations LA,PT,KP,FD {channels}")
    assert [np.max(band.bandwidth) for band in bands] == pytest.approx([1e6] * 3)
    sky = "--fov 8mas --pixels 8 --flux 5 --noise 0.02 --no-gains"
    law = "--law lines:22.235GHz,fwhm=10km/s"
    sampler = f"--chains 1 --warmup 20 --draws 5 --scheduler {client.scheduler.address}"
    files = sorted(Path().glob("*.uvfits"))
    result = chibi("image", *files, "--out", "run.zarr", *f"{sky} {law} {sampler}".split())
    assert result.exit_code == 0, result.stderr
    summary = summarise("run.zarr")
    assert summary.frequencies_hz == pytest.approx([22.234e9, 22.235e9, 22.236e9], abs=1e3)
    assert max(summary.reduced_chi2) < 1.5
