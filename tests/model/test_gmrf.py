import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from chibi_fn.backend import Backend, to_host
from chibi_fn.model.sky.fields import Gmrf, eigenvalues, sine_basis
from tests.model.plain import dense_precision

sides = st.integers(1, 9)


@given(ny=sides, nx=sides, log_sigma=st.floats(-2, 2), log_rho=st.floats(-3, 9))
def test_density_and_gradients_match_a_dense_matrix(backend, ny, nx, log_sigma, log_rho):
    field = np.random.default_rng(0).normal(size=ny * nx)

    def dense(log_sigma, log_rho):
        precision = dense_precision(ny, nx, np.exp(log_sigma), np.exp(log_rho))
        return stats.multivariate_normal(cov=np.linalg.inv(precision)).logpdf(field)

    arguments = backend.put((field[None], np.array([log_sigma]), np.array([log_rho])))
    value, force, of_sigma, of_rho = to_host(Gmrf.on((ny, nx), backend)(*arguments))
    assert value == pytest.approx(dense(log_sigma, log_rho))
    precision = dense_precision(ny, nx, np.exp(log_sigma), np.exp(log_rho))
    np.testing.assert_allclose(force[0], -precision @ field)
    for found, step in (of_sigma, np.array([1e-5, 0])), (of_rho, np.array([0, 1e-5])):
        at = np.array([log_sigma, log_rho])
        assert found == pytest.approx((dense(*at + step) - dense(*at - step)) / 2e-5, 1e-5, 1e-4)


@pytest.mark.parametrize("shape", [(3, 4), (4, 3)])
def test_known_log_determinant(shape):
    value, _ = Gmrf.on(shape, Backend()).log_determinant(np.array([0.25]))
    assert value + 12 * np.log(2 * np.pi) == pytest.approx(16.176031336769, abs=1e-11)


@pytest.mark.parametrize("shape", [(32, 48), (33, 47), (2048, 2048)])
@pytest.mark.parametrize("mass", [1e-12, 1e-3, 1e4])
def test_log_determinant_does_not_overflow(shape, mass):
    backend = Backend(precision="float32")
    value, trace = Gmrf.on(shape, backend).log_determinant(backend.asarray([mass]))
    modes = mass + eigenvalues(shape[0])[:, None] + eigenvalues(shape[1])
    assert value == pytest.approx(np.log(modes / (2 * np.pi)).sum(), rel=1e-5)
    assert trace == pytest.approx((1 / modes).sum(), rel=1e-4)


@given(sides, sides)
def test_the_sine_basis_diagonalises_the_precision(ny, nx):
    basis = np.kron(sine_basis(ny), sine_basis(nx))
    modes = (1 + eigenvalues(ny)[:, None] + eigenvalues(nx)).ravel()
    np.testing.assert_allclose(
        basis @ dense_precision(ny, nx, 1, 1) @ basis, np.diag(modes), atol=1e-12
    )
