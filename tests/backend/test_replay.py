"""Every way of replaying a function gives what the function itself does."""

import shutil
from functools import partial

import numpy as np
import pytest

from chibi_fn.backend import Backend, accelerate, control, matmul, namespace, to_host, with_gradient
from chibi_fn.backend.records import arrays_in
from chibi_fn.backend.replay.operators import EXPRESSIONS
from chibi_fn.images.catalogue import named_template
from chibi_fn.images.grid import Grid
from chibi_fn.images.template import render
from chibi_fn.inference.chart import charted_density
from chibi_fn.inference.geometry import fit_geometry
from chibi_fn.model.transform import plan_transform
from chibi_fn.vida import descent
from chibi_fn.vida.divergences import bhattacharyya
from chibi_fn.vida.objective import Objective
from chibi_fn.vida.search import full_problem
from scenes.problems import random_positions, structured_problem
from tests.backend.emulation import emulated
from tests.conftest import installed_backend


@pytest.fixture(params=["numpy", "emulated GPU", "cupy"])
def replay(request, monkeypatch):
    """A back end, and how to make a function fast on it."""
    monkeypatch.setattr(control, "_UNRECORDABLE", ())
    if request.param == "emulated GPU":
        if not shutil.which("g++"):
            pytest.skip("there is no C++ compiler to emulate a GPU with")
        return Backend(), emulated
    backend = installed_backend(request.param)
    return backend, partial(accelerate, like=backend.asarray([0.0]))


def assert_replays(replay, function, *arguments, expected=None):
    backend, fast = replay[0], replay[1](function)
    with np.errstate(all="ignore"):
        expected = arrays_in(function(*arguments) if expected is None else expected)
    for _ in range(2):
        found = arrays_in(to_host(fast(*backend.put(arguments))))
        for number, (value, truth) in enumerate(zip(found, expected, strict=True)):
            assert (value.shape, value.dtype) == (truth.shape, truth.dtype), number
            np.testing.assert_allclose(value, truth, rtol=1e-9, atol=1e-9, err_msg=str(number))


def normal(*shape):
    return np.random.default_rng(shape).normal(size=shape)


def test_every_elementwise_function(replay):
    def apply_all(x, y, whole, flags):
        xp, results = namespace(x), {}
        for name, expression in EXPRESSIONS.items():
            operands = (flags, flags[::-1]) if name.startswith(("bitwise", "logical")) else (x, y)
            operands = {"where": (flags, x, y), "imag": (x + 1j * y,)}.get(name, operands)
            count = sum(f"{{{at}}}" in expression for at in range(3))
            results[name] = getattr(xp, name)(*operands[:count])
        z = xp.exp(y + 1j * y[::-1])
        mixed = (-z / xp.conj(z + 2) * y, xp.abs(z), whole / 2, whole % 3, whole // -3, ~whole)
        return results, mixed, 2**y, xp.where(flags, xp.inf, y**3), xp.astype(9 * y, xp.int64)

    x = np.array([-2.5, -0.3, 0.4, 1.7, np.nan, 3.0])
    assert_replays(replay, apply_all, x, normal(6), np.arange(-3, 3), x > 0)


def test_views_gathers_and_joins(replay):
    def rearrange(x, order):
        xp = namespace(x)
        joined = xp.concat((x[:, ::-1, 1:4], x[..., :0], 2 * x[..., 4::-2]), axis=-1)
        return (
            xp.reshape(joined.mT, (4, 3, 1, -1))[1:, None, ..., 0, :] + 1,
            xp.take(xp.permute_dims(joined, (2, 0, 1)), order, axis=2),
            xp.stack((x[0, ...], xp.flip(x[1, ...]), xp.ones_like(x[0, ...])), axis=1)[:, 1, :],
            xp.take_along_axis(x, xp.broadcast_to(order[:, None], (2, 3, 5)), axis=1),
            xp.cumulative_sum(joined, axis=1),
            xp.reshape(x, (-1,)),
            x,
        )

    assert_replays(replay, rearrange, normal(2, 4, 5), np.array([3, 0, 3]))


def test_reductions_of_every_shape(replay):
    def reduce(*arrays):
        xp = namespace(arrays[0])
        sums = [(xp.sum(x, axis=1), xp.max(x - 9, axis=1, keepdims=True)) for x in arrays]
        x = arrays[1]
        return (
            *sums,
            xp.mean(x, axis=(0, 2)),
            xp.asarray(xp.count_nonzero(x > 0)),
            xp.all(x > -2, axis=1),
        )

    shapes = (2, 0, 3), (3, 2, 4), (2, 7, 3), (19, 30, 1), (2, 3000, 1), (2, 200, 9)
    assert_replays(replay, reduce, *(normal(*shape) for shape in shapes[1:]))
    assert_replays(replay, lambda x: namespace(x).sum(x, axis=1), normal(*shapes[0]))


def test_matrix_products(replay):
    def multiply(a, b, c):
        pairs = (a, b), (a, c), (b.mT, a.mT), (c.mT, b), (a[:1, ...], b), (a[:, None, ...], b)
        return (*(matmul(*pair) for pair in pairs), matmul(a[..., :1, :], a.mT), matmul(a.mT, a))

    assert_replays(replay, multiply, normal(2, 17, 30), normal(2, 30, 19), normal(30, 18))
    assert_replays(replay, lambda a, b: matmul(a, b.mT), normal(4, 4100), normal(130, 4100))


def test_constants_mix_with_arguments(replay):
    table = replay[0].asarray(normal(4))
    expected = (normal(4)[[2, 0]] - np.exp(normal(4)).sum(),)

    def look_up(index):
        xp = namespace(table)
        return (xp.take(table, index) - xp.sum(xp.exp(table)),)

    assert_replays(replay, look_up, np.array([2, 0]), expected=expected)


def test_host_constants_of_any_layout_and_type(replay):
    table = normal(70, 80)
    table.flags.writeable = False
    layouts = table.T, table[::-2, 3::7], np.broadcast_to(table[0], (70, 80)), table.astype(">f8")
    types = [np.arange(3).astype(kind) for kind in ("?", "i1", "u1", "i2", "u2", "i4", "u4", "u8")]

    def use(x):
        xp = namespace(x)
        return (
            *(x[:, : len(each)] @ each + x[:, :1] * each[:1] for each in layouts),
            *(xp.take(x, each, axis=1) for each in types[1:]),
            *(xp.where(x[:, :3] > 0, each, each[::-1]) * x[:, :3] for each in types),
            x * np.array(2.5) + np.float64(1),
            xp.asarray(table.T),
        )

    assert_replays(replay, use, normal(30, 80))


def test_the_sampler_s_density(replay):
    posterior = structured_problem()
    positions = random_positions(posterior, 0, chains=3)
    chart = fit_geometry(posterior, positions, np.random.default_rng(0), probes=16).chart
    arguments = positions, chart, np.array([[0, 0], [1, -2], [5, 3]])
    assert_replays(replay, with_gradient(partial(charted_density, posterior)), *arguments)


def test_the_gridded_transform(replay):
    def there_and_back(backend):
        grid, (u, v) = Grid(12, 10, 1.0, 1.0), 0.1 * normal(2, 40)
        plan = plan_transform(grid, u, v, backend=backend, method="gridded")
        return lambda image: plan.adjoint(plan.forward(image))

    image = normal(2, 10, 12)
    assert_replays(
        replay, there_and_back(replay[0]), image, expected=there_and_back(Backend())(image)
    )


@pytest.mark.parametrize(
    "step",
    [lambda s, k: (s[0] * k + s[1], s[1] - 1), lambda s, k: (s[1], s[0][::-1])],
    ids=["new arrays", "moved arrays"],
)
def test_results_feed_back(replay, step):
    backend, fast = replay[0], replay[1](step)
    start, factor = backend.put(((normal(3), np.arange(3.0)), np.array([0.5])))
    expected = start
    for _ in range(5):
        expected = step(expected, factor)
    for _ in range(2):
        np.testing.assert_allclose(to_host(fast(start, factor, times=5)), to_host(expected))


def test_numpy_runs_a_function_that_reads_its_values():
    fast = accelerate(lambda x: np.sort(x) if x[0] > 0 else -x, np.zeros(1))
    assert fast(np.array([2.0, 1.0])).tolist() == [1, 2]
    assert fast(np.array([-2.0, 1.0]), times=2).tolist() == [-1, 2]


def test_a_step_of_a_vida_fit(replay):
    grid, template = Grid.square(16, 16.0), named_template("ring")
    truth = {"diameter": 8.0, "width": 3.0, "slash": 0.4, "flux_fraction": 0.9}
    images = render(template, {name: np.array([each]) for name, each in truth.items()}, grid)

    problem = full_problem(template, images, grid)
    start = np.linspace(6, 0.2, len(template.names))[None, None]
    arguments = descent._initial(problem, start, 0.1), problem
    step = descent._Step(Objective(template, bhattacharyya), 1e-8)
    with np.errstate(all="ignore"):
        expected = step(*arguments)
    assert np.isfinite(expected.here.value).all()
    assert_replays(replay, step, *arguments, expected=expected)
