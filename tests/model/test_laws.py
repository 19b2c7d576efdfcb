import numpy as np
import pytest
from astropy import constants, units
from astropy.modeling.physical_models import BlackBody
from hypothesis import given
from hypothesis import strategies as st

from chibi_fn.backend import vjp
from chibi_fn.backend.control import recorded
from chibi_fn.model.sky.laws import named_law

REFERENCE = 100e9
FREQUENCIES = np.array([20e9, 99.99e9, 100e9, 100.02e9, 345e9, 900e9])
SLAB, DUST = (named_law(name, REFERENCE) for name in ("self-absorbed", "modified-black-body"))


def log_ratio(law, *maps, frequencies=FREQUENCIES, dtype=float):
    log_frequency = np.log(frequencies / REFERENCE).astype(dtype)[:, None]
    maps = np.array(maps, dtype)[:, None, None]

    def formula(at):
        return law.log_ratio([at[n] for n in range(len(at))], log_frequency)[:, 0]

    value = recorded(formula)(maps)
    return value, vjp(formula, maps, np.ones_like(value))


def assert_follows(found, spectrum):
    np.testing.assert_allclose(found[0], np.log(spectrum / spectrum[2]), atol=1e-7)


@given(turnover=st.floats(1, 1000), thin=st.floats(-2, 0.5))
def test_self_absorption_is_that_of_a_slab(turnover, thin):
    depth = (FREQUENCIES / 1e9 / turnover) ** (thin - 2.5)
    found = log_ratio(SLAB, np.log(turnover), thin)
    assert_follows(found, FREQUENCIES**2.5 * -np.expm1(-depth))


@given(temperature=st.floats(3, 2000), emissivity=st.floats(-1, 3))
def test_the_black_body_is_plancks(temperature, emissivity):
    planck = BlackBody(temperature * units.K)(FREQUENCIES * units.Hz).value
    found = log_ratio(DUST, np.log(temperature), emissivity)
    assert_follows(found, planck * FREQUENCIES**emissivity)


def test_a_receding_line_lies_at_a_lower_frequency_and_has_its_width():
    velocity, fwhm, contrast = 30.0, 8.0, 4.0
    speeds = np.array([velocity, velocity - fwhm / 2, velocity + fwhm / 2, -velocity])
    frequencies = 115e9 * (1 - speeds / constants.c.to_value("km/s"))
    law = named_law("lines", REFERENCE, 115e9, fwhm=5.0)
    found, _ = log_ratio(
        law, 2.0, np.log(contrast), velocity, np.log(fwhm), frequencies=frequencies
    )
    over_continuum = np.exp(found) / (frequencies / REFERENCE) ** 2
    np.testing.assert_allclose(over_continuum, [5, 3, 3, 1], rtol=1e-3)


@pytest.mark.parametrize(
    ("law", "maps"),
    [
        (SLAB, (-20, -5)),
        (SLAB, (30, -5)),
        (DUST, (np.log(0.05), 2)),
        (DUST, (60, 2)),
        (named_law("lines", REFERENCE, 100e9, fwhm=1.0), (0, 30, 0, -5)),
    ],
)
def test_single_precision_holds_where_the_plain_formula_overflows(law, maps):
    for single, double in zip(log_ratio(law, *maps, dtype="f"), log_ratio(law, *maps), strict=True):
        assert single.dtype == np.float32
        assert np.isfinite(double).all()
        np.testing.assert_allclose(single, double, rtol=1e-4, atol=1e-4)
