import gzip
import math

import numpy as np
import pytest
from astropy.io import fits
from astropy.wcs import WCS

from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import UAS
from chibi_fn.io.fits_image import read_image

RA, DEC = 187.7, 12.4
MAS_IN_DEGREES = 1 / 3.6e6
HEADER = {
    "CTYPE1": "RA---SIN",
    "CTYPE2": "DEC--SIN",
    "CRVAL1": RA,
    "CRVAL2": DEC,
    "CRPIX1": 20.0,
    "CRPIX2": 31.0,
    "CDELT1": -MAS_IN_DEGREES,
    "CDELT2": MAS_IN_DEGREES,
    "BUNIT": "JY/PIXEL",
}
BLOB = np.exp(-((np.arange(33) - 13) ** 2 + (np.arange(47)[:, None] - 20) ** 2) / 8)


def save(path, pixels=BLOB, **changes):
    cards = {key: value for key, value in (HEADER | changes).items() if value is not None}
    fits.PrimaryHDU(pixels, fits.Header(cards)).writeto(path, overwrite=True)
    return path


def astropy_offset(path, column, row):
    position = WCS(fits.getheader(path), fix=False).pixel_to_world(column, row)
    east = (position.ra.deg - RA) * math.cos(math.radians(DEC))
    return np.radians([east, position.dec.deg - DEC])


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"CDELT1": 2 * MAS_IN_DEGREES},
        {"CDELT2": -MAS_IN_DEGREES, "CRPIX1": -200.0},
        {"CROTA2": 30.0, "CDELT2": 1.5 * MAS_IN_DEGREES},
        {"CROTA2": 90.0, "CDELT2": 1.5 * MAS_IN_DEGREES},
        {"LONPOLE": 150.0},
        {"PC1_1": 0.6, "PC1_2": 0.8, "PC2_1": -0.8, "PC2_2": 0.6},
        {"CDELT1": None, "CDELT2": None, "CD1_2": 3e-7, "CD2_1": 2e-7},
        {"CTYPE1": "DEC--SIN", "CTYPE2": "RA---SIN", "CRVAL1": DEC, "CRVAL2": RA},
    ],
    ids=str,
)
def test_the_wcs_is_honoured(tmp_path, changes):
    path = save(tmp_path / "image.fits", **changes)
    image = read_image(path)
    pixels = np.nan_to_num(image.pixels)
    found = np.array([pixels.sum(0) @ image.grid.x, pixels.sum(1) @ image.grid.y]) / pixels.sum()
    np.testing.assert_allclose(found, astropy_offset(path, 13, 20), atol=3 * UAS)
    assert pixels.sum() == pytest.approx(BLOB.sum(), rel=1e-3)


def test_other_forms_of_one_image_read_alike(tmp_path):
    clean = read_image(save(tmp_path / "clean.fits"))
    beam = {"BUNIT": "mJy/beam", "BMAJ": 4 * MAS_IN_DEGREES, "BMIN": 2 * MAS_IN_DEGREES}
    cube = np.stack([BLOB, -BLOB])[:, None]
    axes = {"CTYPE3": "FREQ", "CRVAL3": 1e9, "CTYPE4": "STOKES", "CRVAL4": 1}
    extension = [fits.PrimaryHDU(), fits.ImageHDU(BLOB, fits.Header(HEADER))]
    fits.HDUList(extension).writeto(tmp_path / "extension.fits")
    (tmp_path / "zipped.fits.gz").write_bytes(gzip.compress((tmp_path / "clean.fits").read_bytes()))
    save(tmp_path / "beam.fits", BLOB * 1e3 * 8 * np.pi / np.log(16), **beam)
    save(tmp_path / "cube.fits", cube, **axes)
    save(tmp_path / "mas.fits", CDELT1=-1, CDELT2=1, CUNIT1="mas", CUNIT2="MAS")
    save(tmp_path / "bare.fits", CRVAL1=None, CRVAL2=None, CTYPE1=None, CTYPE2=None, FREQ=0)
    for path in tmp_path.iterdir():
        image = read_image(path)
        np.testing.assert_allclose(image.pixels, clean.pixels, rtol=1e-9, err_msg=path.name)
        np.testing.assert_allclose(image.grid.x, clean.grid.x, atol=1e-19)
        assert image.frequency == (1e9 if path.name == "cube.fits" else None)


def test_an_old_comrade_file_asks_which_way_is_east(tmp_path):
    clean = read_image(save(tmp_path / "clean.fits"))
    path = save(tmp_path / "old.fits", CTYPE2="DEC---SIN", CDELT1=MAS_IN_DEGREES)
    with pytest.raises(ChibiError, match=r"old\.fits.*--orientation"):
        read_image(path)
    assert (read_image(path, orientation="east-left").pixels == clean.pixels).all()
    assert (read_image(path, orientation="header").pixels == clean.pixels[:, ::-1]).all()


@pytest.mark.parametrize(
    ("pixels", "changes", "cause"),
    [
        (BLOB, {"CDELT1": None}, "no pixel size"),
        (BLOB, {"CDELT1": "small"}, "CDELT1 is not a number"),
        (BLOB, {"CUNIT1": "m"}, "not an angle"),
        (BLOB, {"CTYPE1": "GLON-SIN", "CTYPE2": "GLAT-SIN"}, "GLON"),
        (np.stack([BLOB, BLOB]), {"CTYPE3": "FREQ"}, "cube of 2 FREQ"),
        (np.stack([BLOB, BLOB]), {"CTYPE3": "STOKES", "CRVAL3": 2}, "no Stokes I"),
        (None, {}, "no image"),
    ],
)
def test_an_unusable_image_names_the_file_and_the_cause(tmp_path, pixels, changes, cause):
    with pytest.raises(ChibiError, match=f"bad.fits.*{cause}"):
        read_image(save(tmp_path / "bad.fits", pixels, **changes))


@pytest.mark.parametrize("kept", [0, 100, 2880, 6000])
def test_a_truncated_file_is_refused(tmp_path, kept):
    path = save(tmp_path / "cut.fits")
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(ChibiError, match=r"cut\.fits: cannot be read"):
        read_image(path)


def test_real_files(real_data):
    clean_map = real_data / "mojave_0506+056" / "0506+056.u.2010_07_12.icn.fits"
    image = read_image(clean_map)
    assert image.pixels.sum() == pytest.approx(fits.getdata(clean_map, 1)["FLUX"].sum(), rel=0.05)
    assert (image.grid.x[255], image.grid.y[256]) == pytest.approx((-image.grid.dx, 0), abs=1e-18)
    assert read_image(real_data / "images" / "jason_mad_eofn.fits").grid.x0 == 0
    with pytest.raises(ChibiError, match="visibilities"):
        read_image(real_data / "formats" / "sample.uvfits")
