from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import mutually_broadcastable_shapes

from chibi_fn.backend import Backend, accelerate, get_backend, matmul, sum_of_products, to_host, vjp
from chibi_fn.backend.primitives import add_to_columns, replacement_sources, roll_each
from chibi_fn.backend.rows import iterate_rows
from chibi_fn.backend.sparse import Sparse
from chibi_fn.errors import ChibiError

sizes, seeds = st.integers(1, 40), st.integers(0, 999)
products = mutually_broadcastable_shapes(signature="(m,k),(k,n)->(m,n)", max_dims=2, max_side=4)


@given(rows=sizes, columns=sizes, seed=seeds)
def test_sparse_products_match_dense(backend, rows, columns, seed):
    random = np.random.default_rng(seed)
    dense = random.normal(size=(rows, columns))
    dense *= random.random(dense.shape) < random.random((rows, 1)) ** 3
    matrix, x = scipy.sparse.csr_array(dense), random.normal(size=(2, 3, columns))
    for product in Sparse(matrix), backend.put(Sparse(matrix).gathered):
        found = to_host(product(backend.asarray(x)))
        np.testing.assert_allclose(found, x @ dense.T, atol=1e-12)


@given(seed=seeds)
def test_each_row_rolls_by_its_own_shift(backend, seed):
    random = np.random.default_rng(seed)
    maps, shifts = random.normal(size=(3, 2, 5, 4)), random.integers(-9, 9, (3, 2))
    expected = [np.roll(row, shift, (1, 2)) for row, shift in zip(maps, shifts, strict=True)]
    np.testing.assert_array_equal(to_host(roll_each(*backend.put((maps, shifts)))), expected)


def test_add_to_columns(backend):
    indices, values = np.array([3, 0]), np.array([[1.0, 2], [3, 4]])
    arrays = np.full((2, 4), 10.0), indices, replacement_sources(4, indices), values
    found = add_to_columns(*backend.put(arrays))
    assert to_host(found).tolist() == [[12, 10, 10, 11], [14, 10, 10, 13]]


@pytest.mark.parametrize(
    "shapes",
    [
        [(4,), (4,)],
        [(4, 4), (4, 4)],
        [(3, 4), (4,)],
        [(3, 1), (3, 4)],
        [(3, 4, 5), (4, 5)],
        [(1, 4, 1), (2, 3, 1, 5)],
    ],
    ids=str,
)
def test_sum_of_products_on_every_axis(backend, shapes):
    random = np.random.default_rng(0)
    a, b = (random.normal(size=shape) for shape in shapes)
    for axis in range(-(a * b).ndim, (a * b).ndim):
        plain, expected = partial(sum_of_products, axis=axis), (a * b).sum(axis)
        given, of = backend.put((a, b)), random.normal(size=expected.shape)
        for function in plain, accelerate(plain, given[0]):
            np.testing.assert_allclose(to_host(function(*given)), expected, strict=True)
        pulled = to_host(vjp(lambda pair, f=plain: f(*pair), given, backend.asarray(of)))
        # It is linear in each, so each cotangent gives the whole back.
        for own, cotangent in zip((a, b), pulled, strict=True):
            assert np.vdot(own, cotangent) == pytest.approx(np.vdot(of, expected))


@given(shapes=products)
def test_an_accelerated_product_keeps_earlier_results(backend, shapes):
    random = np.random.default_rng(0)
    pairs = [[random.normal(size=shape) for shape in shapes.input_shapes] for _ in range(3)]
    fast = accelerate(matmul, backend.asarray([0.0]))
    results = [fast(*map(backend.asarray, pair)) for pair in pairs]
    for result, (a, b) in zip(results, pairs, strict=True):
        np.testing.assert_allclose(to_host(result), a @ b, atol=1e-12)


def test_precision_applies_to_floats_alone():
    kinds = Backend(precision="float32").put((np.ones(1), np.ones(1, complex), np.ones(1, int)))
    assert [each.dtype.name for each in kinds] == ["float32", "complex64", "int64"]


def test_an_unknown_back_end_is_refused():
    with pytest.raises(ChibiError, match="numpy, cupy, jax"):
        get_backend("torch")


class Countdown(NamedTuple):
    left: object
    done: object


def count_down(state, _):
    return Countdown(state.left - 1, state.left <= 1)


@pytest.mark.parametrize("limit", [2, 6, 50])
def test_rows_stop_one_by_one_or_at_the_limit(backend, limit):
    start = np.random.default_rng(0).geometric(0.5, 200) + 0.0
    state = iterate_rows(count_down, backend.put(Countdown(start, start < 0)), (), limit=limit)
    np.testing.assert_array_equal(to_host(state.left), np.maximum(start - limit, 0))
