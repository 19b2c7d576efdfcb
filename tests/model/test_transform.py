import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chibi_fn.backend import Backend, to_host
from chibi_fn.images.grid import Grid
from chibi_fn.model.transform import METHODS, TOLERANCES, cheaper_method, plan_transform
from scenes.problems import direct_sum


@st.composite
def problems(draw):
    """Odd, even, rectangular and off-centre grids, with baselines up to past the Nyquist limit."""
    nx, ny = draw(st.integers(1, 48)), draw(st.integers(1, 48))
    grid = Grid(
        nx, ny, 1.0, draw(st.floats(0.5, 2)), draw(st.floats(-9, 9)), draw(st.floats(-9, 9))
    )
    random = np.random.default_rng(draw(st.integers(0, 999)))
    u, v = draw(st.floats(0.01, 1.2)) * random.uniform(-1, 1, (2, draw(st.integers(1, 300))))
    return grid, u, v, random


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("precision", TOLERANCES)
@given(problems())
def test_every_pixel_is_within_the_stated_accuracy(method, precision, problem):
    grid, u, v, random = problem
    backend = Backend(precision=precision)
    pixels = [0, grid.nx - 1, grid.size - 1, *random.integers(grid.size, size=5)]
    points = (np.arange(grid.size) == np.c_[pixels]).reshape(-1, *grid.shape).astype(float)
    found = plan_transform(grid, u, v, backend=backend, method=method).forward(
        backend.asarray(points)
    )
    assert found.real.dtype == precision
    assert np.abs(found - direct_sum(points, grid, u, v)).max() < TOLERANCES[precision]


@pytest.mark.parametrize("method", METHODS)
@given(problem=problems())
def test_adjoint_is_exact(backend, method, problem):
    grid, u, v, random = problem
    transform = plan_transform(grid, u, v, backend=backend, method=method, pixel_shape="bspline")
    image = random.normal(size=(2, *grid.shape))
    visibility = random.normal(size=(2, len(u), 2)) @ [1, 1j]
    forward = to_host(transform.forward(backend.asarray(image)))
    adjoint = to_host(transform.adjoint(backend.asarray(visibility)))
    np.testing.assert_allclose(
        np.vecdot(forward, visibility).real, (image * adjoint).sum((1, 2)), atol=1e-10
    )


def test_a_source_to_the_east_has_positive_phase():
    image = np.array([[0, 0, 1.0]])
    found = plan_transform(Grid(3, 1, 1, 1), np.array([0.1]), np.array([0.3])).forward(image)
    assert np.angle(found) == pytest.approx(2 * np.pi * 0.1)


@pytest.mark.parametrize(("shape", "power"), [("square", 1), ("bspline", 4)])
def test_pixel_shapes(shape, power):
    u, v = np.array([0.1, 0.3]), np.array([-0.2, 0.05])
    found = plan_transform(Grid(1, 1, 1, 2), u, v, pixel_shape=shape).forward(np.ones((1, 1)))
    np.testing.assert_allclose(found, (np.sinc(u) * np.sinc(2 * v)) ** power, atol=1e-7)


@pytest.mark.parametrize(("count", "method"), [(300, "projected"), (50_000, "gridded")])
def test_the_method_follows_the_number_of_visibilities(count, method):
    u, v = np.random.default_rng(0).uniform(-0.25, 0.25, (2, count))
    assert cheaper_method(Grid(128, 128, 1, 1), u, v, 1e-5) == method
