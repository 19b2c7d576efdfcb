import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from astropy.time import Time
from astropy.wcs import WCS

from chibi_fn import (
    ChibiError,
    export,
    open_results,
    open_run,
    posterior_gains,
    posterior_maps,
    read_image,
    read_uvfits,
)
from chibi_fn.analysis.fit.gains import draw_fit
from chibi_fn.analysis.residuals import normalised_residuals, reduced_chi2
from chibi_fn.images.grid import MAS


@pytest.fixture(scope="module")
def folder(known, chibi, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    options = "--beam 1mas,0.6mas,30deg --cube 16GHz,8GHz,9GHz --draws 3 --uvfits --ridge"
    result = chibi("export", known.path, folder, *options.split(), "--region", "=1+1=all")
    assert result.exit_code == 0, result.stderr
    assert "NOT CONVERGED" in result.stderr
    return folder


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))


def test_the_maps_are_moments_of_the_centred_draws(known, folder):
    inner = np.s_[1:-1, 1:-1]
    bright = known.intensity[inner] > 2e-3
    expected = {
        "intensity_mean": known.intensity,
        "intensity_std": known.intensity * known.scale.std(ddof=1),
        "intensity_log10_std": np.full(known.grid.shape, np.log10(known.scale).std(ddof=1)),
        "alpha_mean": known.alpha,
        "alpha_std": np.full(known.grid.shape, known.tilt.std(ddof=1)),
        "band2_mean": known.intensity * 2**known.alpha,
    }
    for name, pixels in expected.items():
        found = read_image(folder / f"{name}.fits").pixels[inner]
        # Centres are good to 0.001 pixel, which is 0.1% of a steep image but 5% of its scatter.
        rtol = 0.05 if name.startswith("intensity") and name.endswith("std") else 0.005
        np.testing.assert_allclose(found[bright], pixels[inner][bright], rtol=rtol, err_msg=name)


def test_astropy_finds_the_core_to_the_north_east(known, folder):
    pixels, header = fits.getdata(folder / "band2_mean.fits", header=True)
    *_, row, column = np.unravel_index(pixels.argmax(), pixels.shape)
    ra, dec = np.radians(WCS(header).celestial.pixel_to_world_values(column, row))
    band = known.results.run.observed[0][0]
    offset = (ra - band.ra) * np.cos(dec) / MAS, (dec - band.dec) / MAS
    assert offset == pytest.approx((1.0, 0.6), abs=0.01)
    assert column < pixels.shape[-1] / 2
    assert (header["BUNIT"], header["FREQ"], header["OBJECT"]) == ("JY/PIXEL", 16e9, known.source)


def test_a_restored_map_keeps_its_flux_and_states_its_beam(folder):
    header = fits.getheader(folder / "intensity_restored_mean.fits")
    beam = [header[key] for key in ("BMAJ", "BMIN", "BPA")]
    assert header["BUNIT"] == "JY/BEAM"
    assert beam == pytest.approx([1 / 3.6e6, 0.6 / 3.6e6, 30])
    total = read_image(folder / "intensity_restored_mean.fits").pixels.sum()
    assert total == pytest.approx(1.25, rel=2e-3)


def test_the_masked_index_leaves_out_empty_sky(known, folder):
    masked = read_image(folder / "alpha_masked.fits").pixels
    assert np.isnan(masked[known.intensity < 1e-6]).all()
    bright = known.intensity > 1e-3
    np.testing.assert_allclose(masked[bright], known.alpha[bright], atol=0.01)


def frequencies_of(path, key=" "):
    with fits.open(path) as parts:
        planes = np.arange(parts[0].shape[1])
        return WCS(parts[0].header, parts, key).pixel_to_world_values(0, 0, planes, 0)[2]


def test_a_cube_has_its_uneven_frequencies(folder):
    path = folder / "cube_restored_mean.fits"
    assert frequencies_of(path, "F") == pytest.approx([8e9, 9e9, 16e9])
    for part in "mean", "std":
        plane = fits.getdata(folder / f"cube_restored_{part}.fits")[0, 2]
        band = fits.getdata(folder / f"band2_restored_{part}.fits")[0, 0]
        np.testing.assert_allclose(plane, band)


def test_an_uneven_cube_needs_no_table_for_its_coordinates(folder):
    cube, header = fits.getdata(folder / "cube_restored_mean.fits", header=True)
    assert WCS(header).wcs.ctype[2] == "PLANE"
    for n, frequency in enumerate([8e9, 9e9, 16e9]):
        path = folder / "cube_restored_planes" / f"plane{n + 1}_mean.fits"
        assert frequencies_of(path) == pytest.approx([frequency])
        np.testing.assert_array_equal(fits.getdata(path)[0, 0], cube[0, n])


def test_every_map_has_four_axes_and_the_date(known, folder):
    start = min(band.time.min() for band in known.results.run.observed[0])
    for path in folder.rglob("*.fits"):
        header = fits.getheader(path)
        assert (header["NAXIS"], header["CTYPE4"], header["CRVAL4"]) == (4, "STOKES", 1), path
        assert Time(header["DATE-OBS"]).mjd == pytest.approx(start, abs=1e-8)


def test_an_even_cube_has_a_plain_axis(known, tmp_path):
    export(known.results, tmp_path, cube="8GHz:14GHz:4")
    cube, header = fits.getdata(tmp_path / "cube_mean.fits", header=True)
    frequencies = frequencies_of(tmp_path / "cube_mean.fits")
    assert (header["CTYPE3"], header["CTYPE4"]) == ("FREQ", "STOKES")
    assert frequencies == pytest.approx([8e9, 10e9, 12e9, 14e9])
    ratio = frequencies / 8e9
    np.testing.assert_allclose(cube.sum(axis=(0, 2, 3)), ratio**0.5 + 0.25 / ratio, rtol=3e-3)


def test_draws_come_from_every_chain(folder):
    paths = sorted((folder / "draws_restored").iterdir())
    assert [path.stem for path in paths] == ["chain0_draw2", "chain1_draw0", "chain1_draw4"]
    assert read_image(paths[0]).pixels.sum() == pytest.approx(1.02 * 1.25, rel=2e-3)


def test_gains_follow_the_centring(known, folder):
    gains = posterior_gains(known.results)
    assert np.abs(known.results.run.read_all("posterior/gain_phase")).max() > 1
    assert np.abs([gains.phase, gains.phase_std]).max() < 0.01
    rows = rows_of(folder / "gains.csv")
    assert [float(row["amplitude"]) for row in rows] == pytest.approx([0.8] * len(gains.phase))
    assert sum(row["is_reference"] == "True" for row in rows) == len({*gains.sites.time}) * 2


def test_self_calibration_takes_known_gains_out(known, rewritten, tmp_path):
    run = known.results.run
    random = np.random.default_rng(0).uniform(0.5, 2, run.read_all("posterior/gain_phase").shape[2])
    same = {"gain_amplitude": random, "gain_phase": random, "intensity": known.intensity}
    same["flux_scale"] = np.array([1.0, 2.0])
    path = rewritten(**{n: np.broadcast_to(v, (2, 6, *v.shape)) for n, v in same.items()})
    export(path, tmp_path, uvfits=True)
    (found,), band = read_uvfits(tmp_path / "band2_selfcal.uvfits"), run.observed[0][1]
    sites = posterior_gains(path).sites
    first, second = (random * np.exp(1j * random))[sites.of_row[:, -len(band) :]]
    product = 2 * first * second.conj()
    np.testing.assert_allclose(found.visibility * product, band.visibility, atol=1e-5)
    np.testing.assert_allclose(found.sigma * np.abs(product), band.sigma, rtol=1e-5)
    np.testing.assert_allclose(found.positions, band.positions)
    np.testing.assert_allclose(found.w, band.w, rtol=1e-5)
    assert (found.integration, found.bandwidth) == (60, 512e6)


def test_the_self_calibrated_data_fit_the_exported_image(folder):
    image = read_image(folder / "band2_mean.fits")
    (band,) = read_uvfits(folder / "band2_selfcal.uvfits")
    assert reduced_chi2(normalised_residuals(band, image.pixels, image.grid)) < 0.01


def test_residuals_are_those_of_the_sampler(sampled):
    run = open_run(sampled)
    found = [reduced_chi2(draw_fit(run, band).residuals) for band in range(2)]
    np.testing.assert_allclose(found, run.read("sample_stats/reduced_chi2", 0)[-1], rtol=2e-3)


def test_every_file_of_an_unconverged_run_says_so(folder):
    headers = [fits.getheader(path) for path in folder.rglob("*fits")]
    assert len(headers) > 20
    assert {header["CONVERGE"] for header in headers} == {False}
    for name in "gains", "regions", "ridge":
        assert {row["converged"] for row in rows_of(folder / f"{name}.csv")} == {"False"}
    assert json.loads((folder / "summary.json").read_text())["converged"] is False


def test_a_converged_run_has_no_warning(known, tmp_path):
    results = open_results(known.path)
    vars(results)["summary"] = replace(known.results.summary, converged=True, failures=[])
    export(results, tmp_path)
    header = fits.getheader(tmp_path / "alpha_mean.fits")
    assert (header["CONVERGE"], header["NDRAWS"], "COMMENT" in header) == (True, 12, False)


def test_a_name_stays_text_in_a_spreadsheet(folder):
    assert rows_of(folder / "regions.csv")[0]["region"] == "'=1+1"


def test_nothing_is_overwritten_unless_asked(known, tmp_path):
    (tmp_path / "alpha_std.fits").write_text("mine")
    with pytest.raises(ChibiError, match="already exists"):
        export(known.results, tmp_path)
    with pytest.raises(ChibiError, match="outside the field"):
        export(known.results, tmp_path, ridge=["0mas,0mas", "9mas,0mas"], overwrite=True)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    export(known.results, tmp_path, overwrite=True)
    assert read_image(tmp_path / "alpha_std.fits").grid.shape == known.grid.shape


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"beam": "20"}, "with a unit"),
        ({"beam": "1mas,2mas"}, "MAJOR,MINOR,ANGLE"),
        ({"beam": "1mas,2mas,0deg"}, "major first"),
        ({"beam": "1deg"}, "fit in the field"),
        ({"cube": "8MHz"}, "from 0.8 to 160 GHz"),
        ({"cube": "8GHz:9GHz"}, "FIRST:LAST:PLANES"),
        ({"cube": "8GHz:9GHz:1000000000"}, "from 2 to 4,096"),
        ({"draws": -1}, "draws must be"),
        ({"regions": "circle:1mas"}, "a region is all"),
    ],
)
def test_a_bad_option_is_refused_before_anything_is_written(known, tmp_path, options, message):
    with pytest.raises(ChibiError, match=message):
        export(known.results, tmp_path / "new", **options)
    assert not (tmp_path / "new").exists()


def test_posterior_maps_agree_with_the_files(known, folder):
    maps = posterior_maps(known.results, beam="1mas,0.6mas,30deg")
    np.testing.assert_allclose(
        maps.bands.mean[1], fits.getdata(folder / "band2_restored_mean.fits")[0, 0, :, ::-1]
    )
    core = maps.intensity.mean.argmax()
    assert maps.spectral.mean[0].flat[core] == pytest.approx(0.5, abs=0.01)
    masked = read_image(folder / "alpha_restored_masked.fits").pixels
    np.testing.assert_array_equal(maps.measured[0], np.isfinite(masked))
