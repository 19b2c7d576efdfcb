from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from chibi_fn.backend import namespace, to_host, with_gradient
from chibi_fn.model.sky.fields import GaussianField, Gmrf, eigenvalues, sine_basis
from tests.model.plain import dense_precision

sides = st.integers(1, 9)


@given(ny=sides, nx=sides, log_sigma=st.floats(-2, 2), log_rho=st.floats(-3, 9))
def test_density_and_gradients_match_a_dense_matrix(backend, ny, nx, log_sigma, log_rho):
    field = np.random.default_rng(0).normal(size=ny * nx)

    def dense(log_sigma, log_rho):
        precision = dense_precision(ny, nx, np.exp(log_sigma), np.exp(log_rho))
        return stats.multivariate_normal(cov=np.linalg.inv(precision)).logpdf(field)

    def ours(given):
        xp, (fields, *logs) = namespace(given[0]), given
        return Gmrf()(dict(zip(("sigma", "rho"), map(xp.exp, logs), strict=True)), fields)

    given = backend.put((field.reshape(1, ny, nx), np.array([log_sigma]), np.array([log_rho])))
    value, (force, of_sigma, of_rho) = to_host(with_gradient(ours)(given))
    assert value == pytest.approx(dense(log_sigma, log_rho))
    precision = dense_precision(ny, nx, np.exp(log_sigma), np.exp(log_rho))
    np.testing.assert_allclose(force.ravel(), -precision @ field)
    for found, step in (of_sigma, np.array([1e-5, 0])), (of_rho, np.array([0, 1e-5])):
        at = np.array([log_sigma, log_rho])
        assert found == pytest.approx((dense(*at + step) - dense(*at - step)) / 2e-5, 1e-5, 1e-4)


def test_it_is_the_gaussian_field_of_its_deviations():
    fields = np.random.default_rng(0).normal(size=(3, 2, 4, 5))
    values = {"sigma": np.array([0.3, 2.0]), "rho": np.array([9.0, 0.5])}
    np.testing.assert_allclose(Gmrf()(values, fields), GaussianField()(values, fields))


def log_determinant(shape, mass):
    values = {"sigma": 1 + 0 * mass, "rho": mass**-0.5}
    return -2 * Gmrf().log_volume(values, shape)


@pytest.mark.parametrize("shape", [(3, 4), (4, 3)])
def test_known_log_determinant(shape):
    assert log_determinant(shape, np.array([0.25])) == pytest.approx(16.176031336769, abs=1e-11)


@pytest.mark.parametrize("shape", [(32, 48), (33, 47), (2048, 2048)])
@pytest.mark.parametrize("mass", [1e-12, 1e-3, 1e4])
def test_log_determinant_does_not_overflow(shape, mass):
    value, trace = with_gradient(partial(log_determinant, shape))(np.array([mass], np.float32))
    assert value.dtype == trace.dtype == np.float32
    modes = mass + eigenvalues(shape[0])[:, None] + eigenvalues(shape[1])
    assert value == pytest.approx(np.log(modes).sum(), rel=1e-5)
    assert trace == pytest.approx((1 / modes).sum(), rel=1e-4)


@given(sides, sides)
def test_the_sine_basis_diagonalises_the_precision(ny, nx):
    basis = np.kron(sine_basis(ny), sine_basis(nx))
    modes = (1 + eigenvalues(ny)[:, None] + eigenvalues(nx)).ravel()
    np.testing.assert_allclose(
        basis @ dense_precision(ny, nx, 1, 1) @ basis, np.diag(modes), atol=1e-12
    )
