"""Derived Jᵀv and Jv against differences, for each function of the standard."""

import weakref

import numpy as np
import pytest
import scipy.sparse
from array_api_compat import array_namespace
from hypothesis import given
from hypothesis.extra.numpy import basic_indices

from chibi_fn.backend import accelerate, control, jvp, sum_of_products, to_host, vjp, with_gradient
from chibi_fn.backend.primitives import add_to_columns, columns_of, replacement_sources, roll_each
from chibi_fn.backend.replay import standard
from chibi_fn.backend.sparse import Sparse
from tests.backend.emulation import emulated, needs_compiler
from tests.conftest import installed_backend

SHAPE = 2, 3, 4
TABLE = np.random.default_rng(0).normal(size=(4, 4))
COLUMNS = np.array([3, 0]), replacement_sources(4, np.array([3, 0]))
OF_ONE = "acos asin asinh atan atanh cos cosh sin sinh tan tanh exp expm1 log log1p log2 log10 sqrt"
OF_TWO = "add subtract multiply divide pow atan2 hypot logaddexp maximum minimum remainder copysign"


def complex_of(x):
    return x + 1j * x[::-1, ...] ** 2


def in_columns(xp, x):
    rows = xp.reshape(x, (-1, 4))
    return add_to_columns(rows, *COLUMNS, -3 * xp.sin(columns_of(rows, *COLUMNS)))


FUNCTIONS = {
    "of one": lambda xp, x: xp.stack([getattr(xp, name)(x) for name in OF_ONE.split()]),
    "of two": lambda xp, x: xp.stack(
        [getattr(xp, name)(x[:, :1, :], x[0, 1:, 1:2]) for name in OF_TWO.split()]
    ),
    "kinks": lambda xp, x: xp.where(x > 0.5, xp.abs(x - 0.7), xp.clip(x, 0.2, 0.4) - xp.floor(x)),
    "powers": lambda xp, x: x**2 - 2 * x**-1.5 + 3**x + xp.square(-x) * xp.acosh(1 + x) / 4,
    "signs": lambda xp, x: xp.sign(x - 0.5) * xp.reciprocal(+x) - xp.trunc(9 * x) - x - x,
    "complex": lambda xp, x: xp.exp(z := complex_of(x)) / xp.conj(z - 2) * (1 + 2j) * z * z,
    "parts": lambda xp, x: xp.abs(z := complex_of(x)) * xp.imag(z * z) - 2 * xp.real(1 / z),
    "sums": lambda xp, x: xp.sum(x * x[:1, ...], axis=(0, 2)) * xp.mean(x) - xp.max(x, axis=(0, 2)),
    "spreads": lambda xp, x: xp.std(x, axis=1, correction=1) * xp.prod(x, axis=1) + xp.min(x),
    "x @ x": lambda xp, x: x @ x.mT @ x @ TABLE + x[0, 0, :] @ x[1, 0, :] + (TABLE @ x[0, ...].T).T,
    "complex products": lambda xp, x: complex_of(x) @ complex_of(x).mT + xp.vecdot(x, x)[..., None],
    "contractions": lambda xp, x: xp.tensordot(x, x, axes=([0, 2], [0, 2])),
    "norms": lambda xp, x: xp.linalg.outer(x[0, 0, :], xp.linalg.vector_norm(x, axis=(1, 2))),
    "a stencil": lambda xp, x: xp.diff(x, axis=1)[..., 1:] * xp.diff(x, axis=2)[:, :-1, :],
    "joins": lambda xp, x: xp.concat((x, -x[:, ::-2, :], 3 * x), axis=1) ** 3,
    "axes": lambda xp, x: (
        xp.squeeze(xp.moveaxis(x, 0, -1)[None, ...], 0) * xp.unstack(x.mT)[1].T[..., None]
    ),
    "repeats": lambda xp, x: xp.tile(x, (2, 1, 1)) * xp.repeat(xp.roll(x, 1, axis=2), 2, axis=0),
    "triangles": lambda xp, x: xp.tril(x) + xp.triu(x, k=2) * xp.meshgrid(x[0, 0], x[0, :, 0])[0],
    "gathers": lambda xp, x: (
        complex_of(x)[..., np.array([3, -1, 0])] * xp.take(x, COLUMNS[0][:1], axis=2)
    ),
    "gathers from the end": lambda xp, x: (
        xp.take(x, xp.asarray([-1, 0, -3]), axis=2)
        * xp.take_along_axis(x, xp.asarray([[[-1], [0], [-4]]]), axis=2)
    ),
    "a moving gather": lambda xp, x: xp.take_along_axis(x * x, xp.argsort(x), axis=-1),
    "running sums": lambda xp, x: xp.cumulative_sum(x, axis=1, include_initial=True) ** 2,
    "fft": lambda xp, x: xp.fft.fftshift(xp.fft.ifft(xp.fft.fft(complex_of(x), n=6) ** 2, axis=1)),
    "real fft": lambda xp, x: xp.fft.irfftn(
        xp.fft.rfftn(x, axes=(2, 1)) ** 2, s=(4, 3), axes=(2, 1)
    ),
    "even real fft": lambda xp, x: xp.fft.irfft(xp.fft.rfft(x, norm="ortho") ** 2),
    "sparse": lambda xp, x: Sparse(scipy.sparse.csr_array(np.triu(TABLE)[:3]))(x) ** 2,
    "products": lambda xp, x: (
        sum_of_products(x, x, axis=1) * sum_of_products(x, x[0, :, :1], axis=-2)
    ),
    "columns": in_columns,
    "rolls": lambda xp, x: (
        roll_each(x[:, None, ...], np.array([[1, 2], [-1, 0]])) * x[:, None, ...]
    ),
}


def derivatives_of(function):
    """A function that gives the value, Jv and Jᵀv, then its arguments and what it should give."""

    def formula(x):
        return function(array_namespace(x), x)

    random = np.random.default_rng(1)
    x, along = random.uniform(0.1, 0.9, SHAPE), random.normal(size=SHAPE)
    value, steps = formula(x), 1e-6 * np.eye(x.size).reshape(-1, *SHAPE)
    jacobian = np.stack([(formula(x + each) - formula(x - each)) / 2e-6 for each in steps], -1)
    of = random.normal(size=value.shape) * (
        1 - 2j * random.random() if value.dtype.kind == "c" else 1
    )
    pulled = np.tensordot(of, jacobian.conj(), value.ndim).real.reshape(SHAPE)

    def all_three(x, along, of):
        return formula(x), jvp(formula, x, along), vjp(formula, x, of)

    return all_three, (x, along, of), (value, jacobian @ along.ravel(), pulled)


def assert_derived(function, fast, put=lambda arrays: arrays):
    all_three, arguments, expected = derivatives_of(function)
    for found, truth in zip(to_host(fast(all_three)(*put(arguments))), expected, strict=True):
        np.testing.assert_allclose(found, truth, rtol=1e-6, atol=1e-7 * max(np.abs(truth).max(), 1))


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_both_directions_on_every_back_end(function, backend, monkeypatch):
    monkeypatch.setattr(control, "_UNRECORDABLE", ())
    assert_derived(function, lambda each: accelerate(each, backend.asarray([0.0])), backend.put)


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_without_acceleration(function):
    assert_derived(function, lambda each: each)


def together(names):
    """One function, which is compiled once."""
    return lambda xp, x: xp.stack([xp.sum(xp.abs(FUNCTIONS[n](xp, x)) ** 2) for n in names])


def test_under_jax():
    backend = installed_backend("jax")
    some = together(["complex", "x @ x", "gathers", "even real fft", "sparse", "columns"])
    assert_derived(some, lambda each: accelerate(each, backend.asarray([0.0])), backend.put)


@needs_compiler
def test_on_an_emulated_gpu():
    assert_derived(together(FUNCTIONS), emulated)


@given(first=basic_indices(SHAPE), second=basic_indices(SHAPE))
def test_any_slices(first, second):
    assert_derived(lambda xp, x: xp.sum(x[first] ** 2) * x - 2 * xp.sum(x[second]), lambda f: f)


def test_constants_take_the_precision_of_the_argument():
    both = with_gradient(lambda x: array_namespace(x).sum(x @ TABLE * np.exp(TABLE[0]), axis=-1))
    value, gradient = both(np.ones((2, 4), np.float32))
    assert value.dtype == gradient.dtype == np.float32
    np.testing.assert_allclose(gradient[1], TABLE @ np.exp(TABLE[0]), rtol=1e-5)


def test_a_converted_constant_keeps_its_source_for_as_long_as_it_is_shared():
    """It is found by the id of its source, which Python could give to another array."""
    source = weakref.ref(table := np.ones(6400))
    view = standard.reshape(standard.astype(table, np.float32), (80, 80))
    del table
    assert source() is not None
    del view
    assert source() is None


def test_a_constant_index_past_the_end_is_refused():
    with pytest.raises(IndexError, match="3 is out of bounds"):
        vjp(lambda x: array_namespace(x).take(x, np.array([3])), np.ones(3), np.ones(1))


def test_an_argument_may_be_changed_between_calls():
    both, x = with_gradient(lambda x: x @ x), np.ones(3)
    both(x)
    x *= 2
    assert both(x)[1].tolist() == [4, 4, 4]


def test_a_function_without_a_derivative_is_named():
    with pytest.raises(TypeError, match="sort has no derivative"):
        with_gradient(lambda x: array_namespace(x).sort(x)[0])(np.ones(3))


def test_arguments_and_results_may_be_lists():
    def product_and_sum(pair):
        return [pair[0] * pair[1], pair[0] + pair[1]]

    at, along = [np.array([2.0]), np.array([3.0])], [np.array([1.0]), np.array([10.0])]
    np.testing.assert_array_equal(jvp(product_and_sum, at, along), [[23], [11]])
    np.testing.assert_array_equal(vjp(product_and_sum, at, along), [[13], [12]])
