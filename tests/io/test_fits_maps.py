import math

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from chibi_fn import Grid, read_image, write_image

RA, DEC, STEP = 187.7, 62.4, 1e-8
WHERE = {"ra": math.radians(RA), "dec": math.radians(DEC)}
GRIDS = [
    Grid(32, 48, STEP, STEP),
    Grid(33, 47, STEP, 2 * STEP),
    Grid(32, 47, 2 * STEP, STEP, 7 * STEP, -3 * STEP),
    Grid(33, 24, STEP, STEP, -6.3 * STEP, 4.1 * STEP),
    Grid(24, 24, STEP, STEP, 60 * STEP, 0.0),
]


def point_file(folder, grid, **facts):
    pixels = np.zeros(grid.shape)
    pixels[5, 20] = 1
    write_image(folder / "point.fits", pixels, grid, **WHERE, **facts)
    return folder / "point.fits"


def offset(ra, dec):
    return np.radians([(ra - RA) * math.cos(math.radians(dec)), dec - DEC])


@pytest.mark.parametrize("grid", GRIDS)
def test_a_written_point_is_where_astropy_and_the_reader_find_it(tmp_path, grid):
    path = point_file(tmp_path, grid, frequency=8e9, source="Sgr A★ é\n", cards={"N": 3})
    pixels, header = fits.getdata(path, header=True)
    (index,), wanted = np.argwhere(pixels), [grid.x[20], grid.y[5]]
    ra, dec, frequency, stokes = WCS(header).pixel_to_world_values(*index[::-1])
    np.testing.assert_allclose(offset(ra, dec), wanted, rtol=1e-5)
    assert (frequency, stokes, header["N"], header["BUNIT"]) == (8e9, 1, 3, "JY/PIXEL")
    assert header["CDELT1"] < 0
    image = read_image(path)
    ((row, column),) = np.argwhere(image.pixels)
    np.testing.assert_allclose([image.grid.x[column], image.grid.y[row]], wanted, rtol=1e-11)
    assert (image.pixels.sum(), image.frequency, image.source) == (1, 8e9, "Sgr A? e?")
    assert (image.ra, image.dec) == pytest.approx(tuple(WHERE.values()))


@pytest.mark.parametrize("grid", GRIDS[:2])
def test_a_centred_image_is_read_back_as_it_was(tmp_path, grid):
    pixels = np.random.default_rng(0).random(grid.shape)
    write_image(tmp_path / "plain.fits", pixels, grid)
    image = read_image(tmp_path / "plain.fits")
    np.testing.assert_array_equal(image.pixels, pixels)
    np.testing.assert_allclose(image.grid.x, grid.x, atol=1e-19)
    np.testing.assert_allclose(image.grid.y, grid.y, atol=1e-19)
    assert image.frequency is None


@pytest.mark.parametrize("grid", GRIDS)
def test_a_reader_that_takes_the_middle_for_the_centre_finds_the_point(tmp_path, grid):
    pixels, header = fits.getdata(point_file(tmp_path, grid, frequency=8e9), header=True)
    row, column = np.argwhere(pixels.squeeze())[0] - (np.array(pixels.shape[-2:]) - 1) / 2
    from_middle = np.radians([column * header["CDELT1"], row * header["CDELT2"]])
    on_sky = WCS(header).celestial.pixel_to_world_values(*np.argwhere(pixels.squeeze())[0][::-1])
    middle = offset(header["OBSRA"], header["OBSDEC"])
    np.testing.assert_allclose(middle + from_middle, offset(*on_sky), atol=2e-3 * STEP)
    if abs(grid.x0) < grid.nx * grid.dx / 2:
        assert (np.abs(middle) <= [grid.dx / 4, grid.dy / 4]).all()
    assert pixels.size <= 4 * grid.size


def test_a_map_that_is_no_brightness_is_padded_with_blanks(tmp_path):
    index = fits.getdata(point_file(tmp_path, GRIDS[3], unit=""))
    assert index.size > np.isfinite(index).sum() == GRIDS[3].size


def test_the_date_is_written_for_every_reader(tmp_path):
    header = fits.getheader(point_file(tmp_path, GRIDS[0], mjd=57854.25))
    assert header["DATE-OBS"].startswith("2017-04-11T06:00:00")
    assert header["MJD-OBS"] == header["MJD"] == 57854.25
