"""The many ways in which a header gives an image's polarisation, frequency, rotation and beam."""

import numpy as np
import pytest
from astropy.io import fits

from chibi_fn.errors import ChibiError
from chibi_fn.io.fits_image import read_image
from tests.io.test_fits_image import BLOB, HEADER, MAS_IN_DEGREES, save

LIGHT = 299_792_458
COS, SIN = np.cos(np.radians(30)), np.sin(np.radians(30))
PER_BEAM = BLOB * 8 * np.pi / np.log(16)
"""For a beam of 4 by 2 pixels."""


def stokes(first, step=1):
    return {"CTYPE3": "STOKES", "CRVAL3": first, "CDELT3": step, "CRPIX3": 1}


@pytest.mark.parametrize(
    ("pixels", "cards", "held"),
    [
        (BLOB[None], stokes(2), "Q"),
        (BLOB[None], stokes(1) | {"CRPIX3": -2}, "V"),
        (BLOB[None], stokes(-3), "RL"),
        (BLOB[None], stokes(-5), "XX"),
        (BLOB[None], stokes(8), "code 8"),
        (BLOB, stokes(3), "U"),
        (BLOB, {"STOKES": "q"}, "Q"),
        (BLOB, {"STOKES": 4}, "V"),
        (BLOB, {"EXTNAME": "STOKES_U"}, "U"),
    ],
)
def test_a_lone_plane_of_polarised_light_is_refused(tmp_path, pixels, cards, held):
    with pytest.raises(ChibiError, match=f"bad.fits: has no Stokes I plane, only {held}$"):
        read_image(save(tmp_path / "bad.fits", pixels, **cards))


@pytest.mark.parametrize(
    ("shares", "cards"),
    [
        ([1], stokes(-1)),
        ([1], stokes(-2)),
        ([1.1, 0.9], stokes(-1, -1)),
        ([1.3, 0.7, 0.1, 0.1], stokes(-5, -1)),
        ([0.2, 1], stokes(2, -1) | {"STOKES": "Q"}),
        ([1], {"STOKES": "STOKES"}),
    ],
)
def test_total_intensity_is_found_in_the_parallel_hands(tmp_path, shares, cards):
    image = read_image(save(tmp_path / "a.fits", np.multiply.outer(shares, BLOB), **cards))
    np.testing.assert_allclose(image.pixels, BLOB[:, ::-1])


@pytest.mark.parametrize(
    ("kind", "value", "cards", "hertz"),
    [
        ("FREQ", 230, {"CUNIT3": "GHz"}, 230e9),
        ("FREQ-LSR", 8400, {"CUNIT3": "MHZ"}, 8.4e9),
        ("FREQ", 0.23, {"CUNIT3": "THz"}, 230e9),
        ("FREQ", 230, {"CUNIT3": "GHz", "CRPIX3": 3, "CD3_3": 2}, 226e9),
        ("WAVE", 1.3, {"CUNIT3": "mm"}, LIGHT / 1.3e-3),
        ("WAVE", 0.02, {}, LIGHT / 0.02),
        ("WAVE", 0, {}, None),
        ("VRAD", LIGHT / 10, {"RESTFRQ": 22e9}, 22e9 * 0.9),
        ("VOPT", LIGHT / 1e4, {"RESTFRQ": 22e9, "CUNIT3": "KM/S"}, 22e9 / 1.1),
        ("VELO", LIGHT * 0.6, {"RESTWAV": LIGHT / 22e9}, 11e9),
        ("VELO-LSR", LIGHT / 10, {"RESTFREQ": 22e9, "VELREF": 257}, 22e9 * 0.9),
        ("FELO-HEL", LIGHT / 10, {"RESTFREQ": 22e9}, 22e9 / 1.1),
        ("ZOPT", 1, {"RESTFRQ": 22e9}, 11e9),
        ("VRAD", 3e7, {}, None),
        ("FREQ", 230, {}, None),
        (None, None, {"FREQ": (230, "[GHz] observed")}, 230e9),
    ],
)
def test_the_frequency_is_in_hertz_or_unknown(tmp_path, kind, value, cards, hertz):
    header = fits.Header(HEADER | ({"CTYPE3": kind, "CRVAL3": value} if kind else {}))
    header.update(cards)
    fits.writeto(tmp_path / "a.fits", BLOB[None], header)
    assert read_image(tmp_path / "a.fits").frequency == pytest.approx(hertz)


@pytest.mark.parametrize("form", ["PC{:02}_{:02}", "PC{:03}{:03}", "CD{:02}_{:02}", "CD{:03}{:03}"])
def test_a_rotation_in_old_cards_is_the_same_rotation(tmp_path, form):
    expected = read_image(save(tmp_path / "aips.fits", CROTA2=30.0))
    matrix = np.array([[COS, SIN], [-SIN, COS]])
    if form.startswith("CD"):
        matrix *= [[-MAS_IN_DEGREES], [MAS_IN_DEGREES]]
    cards = {form.format(i + 1, j + 1): value for (i, j), value in np.ndenumerate(matrix)}
    image = read_image(save(tmp_path / "old.fits", **cards))
    np.testing.assert_allclose(image.pixels, expected.pixels, atol=1e-9)
    np.testing.assert_allclose(image.grid.x, expected.grid.x, atol=1e-18)


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        ({"CROTA2": 30.0, "PC1_1": 1.0}, "CROTA turns the image by 30°, but its PC"),
        ({"CROTA1": 30.0}, "CROTA1 turns the image, but CROTA2"),
        ({"CTYPE3": "FREQ", "CRVAL3": 5, "CUNIT3": "channel"}, "CUNIT3 is 'channel'"),
    ],
)
def test_a_header_in_doubt_is_refused(tmp_path, cards, cause):
    with pytest.raises(ChibiError, match=f"bad.fits: {cause}"):
        read_image(save(tmp_path / "bad.fits", **cards))


@pytest.mark.parametrize("unit", ["JY/BEAM", "Jy / beam", "beam-1 Jy", "Jy.beam**-1"])
def test_the_beam_is_the_last_that_aips_states(tmp_path, unit):
    header = fits.Header(HEADER | {"BUNIT": unit})
    header.add_history("AIPS   CLEAN BMAJ=  9.0000E-07 BMIN=  9.0000E-07 BPA=   0.00")
    header.add_history("AIPS   CLEAN BMAJ=  1.1111E-06 BMIN=  5.5556E-07 BPA= -80.43")
    header.add_history("IMAGR BMAJ=  0.0040 BMIN=  0.0020 BPA=   0.0")
    fits.writeto(tmp_path / "a.fits", PER_BEAM, header)
    image = read_image(tmp_path / "a.fits")
    assert (image.unit, image.pixels.sum()) == ("Jy/pixel", pytest.approx(BLOB.sum(), rel=1e-4))


def test_the_beam_may_be_in_the_table_of_casa(tmp_path):
    header = fits.Header(HEADER | stokes(1) | {"BUNIT": "Jy/beam", "CASAMBM": True})
    sizes = {"BMAJ": [0.004, 0.005], "BMIN": [0.002, 0.003]}
    columns = [fits.Column(key, "E", "arcsec", array=each) for key, each in sizes.items()]
    beams = fits.BinTableHDU.from_columns([*columns, fits.Column("POL", "J", array=[0, 1])])
    beams.name = "BEAMS"
    fits.HDUList([fits.PrimaryHDU([PER_BEAM, BLOB], header), beams]).writeto(tmp_path / "a.fits")
    assert read_image(tmp_path / "a.fits").pixels.sum() == pytest.approx(BLOB.sum())


def test_a_turned_map_of_oblong_pixels_keeps_its_flux(tmp_path):
    beam = {"BUNIT": "JY/BEAM", "BMAJ": 8 * MAS_IN_DEGREES, "BMIN": 2 * MAS_IN_DEGREES}
    path = save(tmp_path / "a.fits", PER_BEAM, CDELT2=2 * MAS_IN_DEGREES, CROTA2=30.0, **beam)
    assert np.nansum(read_image(path).pixels) == pytest.approx(BLOB.sum(), rel=1e-3)
