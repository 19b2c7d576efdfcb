import math

import pytest

from chibi_fn import ChibiError
from chibi_fn.io import units
from chibi_fn.io.units import angles
from chibi_fn.planning.piece_text import parse_call

ARCSEC = math.radians(1 / 3600)


@pytest.mark.parametrize(
    ("read", "texts", "value"),
    [
        (units.angle, ["150 UAS", "150\u00a0µas", "150 muas", "150 micro-arcsec"], 150e-6 * ARCSEC),
        (units.angle, ["−2 MAS", "-2 milliarcseconds", '-0.002"', "-2E-3 Arcsec"], -2e-3 * ARCSEC),
        (units.angle, ["30 Degrees", "30°", "1800 ARCMIN"], math.pi / 6),
        (units.frequency, ["230 ghz", "230GHZ", "230 Ghz", "2.3e5 mhz", "230000 mHz"], 230e9),
        (units.duration, ["30 sec", "30 SECS", "30 S", "0.5 mins", "0.5m", "30000 ms"], 30),
        (units.duration, ["48 hrs", "48 H", "2 Days"], 172800),
        (units.flux, ["600 mjy", "600 mJY", "0.6 JY", "0.6 jansky", "0.6"], 0.6),
        (units.baseline, ["0.1 glambda", "100 mlambda", "100 M λ", "1E8 wavelengths"], 1e8),
    ],
)
def test_units_are_read_as_people_type_them(read, texts, value):
    assert [read(text, "it") for text in texts] == pytest.approx([value] * len(texts), 1e-9, 0)


@pytest.mark.parametrize(
    ("read", "text", "message"),
    [
        (units.flux, "600 MJy", "megajansky"),
        (units.flux, "600 MJY", "megajansky"),
        (units.angle, "30 sec", "needs a number with a unit"),
        (units.angle, "30 m", "needs a number with a unit"),
        (units.angle, "1,5 mas", "needs a number with a unit"),
        (units.frequency, "230", "needs a number with a unit"),
        (units.baseline, "100 m", "needs a length"),
    ],
)
def test_a_doubtful_unit_is_refused(read, text, message):
    with pytest.raises(ChibiError, match=message):
        read(text, "it")


def test_pairs_and_pieces_take_the_same_spellings():
    assert angles("20 MAS X 10 MAS", "fov") == angles("20mas,10mas", "fov")
    assert parse_call("lines:230 ghz,fwhm=5 KM/S") == parse_call("lines:230GHz,fwhm=5km/s")
