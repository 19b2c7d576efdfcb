"""Each change of coordinates and each extra move must leave the posterior as it is."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from chibi_fn import FittedNoise, GainWidths, Grid, Matern, MoffatMean, StationGains, Tether
from chibi_fn.backend import to_host, with_gradient
from chibi_fn.inference import compression, geometry
from chibi_fn.inference.chart import charted_density, to_point, to_position
from chibi_fn.inference.frame import matcher_of
from chibi_fn.inference.geometry import fit_geometry
from chibi_fn.inference.hyper_moves import hyper_proposals
from chibi_fn.inference.moves import Shift, Translation, change_floor, translate
from chibi_fn.inference.origin import fit_origin
from chibi_fn.inference.pixels import maps, mean_image
from chibi_fn.inference.warp import pivot_matrix
from chibi_fn.model.sky.fields import Waves
from chibi_fn.model.sky.raster import less_mean
from chibi_fn.model.sky.spectrum import Polynomial
from chibi_fn.sampling.metric import Diagonal, with_curvature
from scenes.problems import (
    MODELS,
    assert_gradient_matches,
    blocks_of,
    random_positions,
    small_band,
    small_problem,
    structured_problem,
)
from tests.model.plain import dense_precision

seeds = st.integers(0, 10**6)
frames = st.tuples(st.integers(-7, 7), st.integers(-7, 7)).map(lambda pair: np.array([pair]))


def geometry_for(posterior, seed):
    anchors = 3 * random_positions(posterior, seed, chains=3)
    return fit_geometry(posterior, anchors, np.random.default_rng(seed), probes=16)


def log_determinant(function, at):
    steps = 1e-6 * np.eye(at.shape[-1])
    return np.linalg.slogdet((function(at + steps) - function(at - steps)) / 2e-6)[1]


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("kind", ["prior", "faint floor", "bright floor"])
@settings(max_examples=2)
@given(seed=seeds, frame=frames)
def test_the_chart_has_the_right_inverse_jacobian_and_gradient(
    model, kind, monkeypatch, seed, frame
):
    monkeypatch.setattr(geometry, "CLEAR_DEPARTURE", np.inf if kind == "prior" else 0)
    monkeypatch.setattr(geometry, "UNSEEN_FLOOR", np.inf if kind == "faint floor" else -np.inf)
    monkeypatch.setattr(geometry, "SMALL_SIGMA", 0.0)
    posterior = small_problem(**model)
    chart = geometry_for(posterior, seed).chart
    assert (chart.usual_mean is None) == (kind == "bright floor")
    assert_chart_is_right(posterior, chart, frame, seed)


def test_so_has_that_of_the_default_model(monkeypatch):
    monkeypatch.setattr(geometry, "CLEAR_DEPARTURE", 0)
    posterior = small_problem(
        mean=MoffatMean(3.0),
        field_prior=Matern(),
        gains=StationGains(fitted=GainWidths()),
        likelihood=[FittedNoise(), Tether(0.2, 0.1)],
    )
    anchors = random_positions(posterior, 0, chains=8) + 3 * random_positions(posterior, 1)
    chart = fit_geometry(posterior, anchors, np.random.default_rng(0), probes=16).chart
    assert np.ptp(chart.held[0]) > 0
    assert np.ptp(chart.long_waves.factor) > 0.5
    assert_chart_is_right(posterior, chart, np.zeros((1, 2), int), 1)


def test_the_origin_keeps_what_the_anchors_share_and_drops_their_noise():
    grid = Grid.square(32, 32.0)
    posterior, waves = small_problem(grid=grid, field_prior=Matern()), Waves.on(grid.shape)
    positions = np.zeros((32, posterior.size))
    values = posterior.parameters.values(posterior.split(positions).scalars)
    deviations = Matern().deviations(values, waves.squared)
    fields = waves.transform(deviations * np.random.default_rng(0).normal(size=deviations.shape))
    knot = 8 * np.exp(-((grid.x - 5) ** 2 + grid.y[:, None] ** 2) / 4)
    fields[:, 0] += knot - fields[:, 0, 16:17, 20:21] * knot / 8
    origin, long_waves = fit_origin(posterior, fields, positions)
    noisy, denoised = (
        np.sum((waves.transform(each - [knot, 0 * knot]) / deviations[0]) ** 2, axis=(1, 2))
        for each in (fields.mean(axis=0), origin)
    )
    assert (denoised < [0.5, 0.05] * noisy).all()
    assert origin[0].max() == pytest.approx(knot.max(), rel=0.25)
    assert np.ptp(long_waves.factor[0]) > 1, "the knot makes some waves count as long"


def assert_chart_is_right(posterior, chart, frame, seed):
    position = 2 * random_positions(posterior, seed + 1)
    point = to_point(posterior, position, chart, frame)
    np.testing.assert_allclose(to_position(posterior, point, chart, frame), position, atol=1e-9)

    density = with_gradient(partial(charted_density, posterior, chart=chart, frame=frame))
    unfold = partial(to_position, posterior, chart=chart, frame=frame.repeat(posterior.size, 0))
    expected = posterior(position)[0] + log_determinant(unfold, point)
    # The charted density leaves out these constants.
    expected += np.prod(posterior.field_shape) * np.log(2 * np.pi) / 2
    expected -= np.log(chart.warp.slope).sum()
    assert density(point)[0] == pytest.approx(expected, abs=1e-4)
    assert_gradient_matches(density, point, blocks_of(posterior))


def test_the_warp_inverts_at_a_pixel_far_brighter_than_usual():
    posterior = structured_problem()
    warp = geometry_for(posterior, 0).chart.warp
    rows = np.zeros((1, len(warp.sources)))
    rows[0, warp.indices] = (warp.from_pivots @ warp.usual).ravel()
    rows[0, warp.indices[np.argmin(warp.usual[0])]] += 12
    np.testing.assert_allclose(warp(warp.invert(rows))[0], rows, atol=1e-9)


@pytest.mark.parametrize("transposed", [False, True])
@given(seed=seeds, backward=st.booleans())
def test_a_translation_keeps_volume_and_is_undone_by_its_opposite(transposed, seed, backward):
    posterior = small_problem()
    shift = Shift.on(posterior, transposed=transposed)

    def moved(positions, backward):
        return translate(posterior, shift, positions, np.full(len(positions), 1.0 - backward))

    position = random_positions(posterior, seed)
    assert not np.allclose(moved(position, backward), position)
    np.testing.assert_allclose(moved(moved(position, backward), not backward), position, atol=1e-12)
    assert log_determinant(partial(moved, backward=backward), position) == pytest.approx(
        0, abs=1e-6
    )


@given(seed=seeds, uniform=st.floats(0, 0.4))
def test_a_change_of_floor_holds_the_fluctuations_and_can_be_undone(seed, uniform):
    posterior = small_problem()

    def fluctuations(position):
        return less_mean(posterior.split(position).fields, mean_image(posterior, position))

    position = random_positions(posterior, seed)
    moved = change_floor(posterior, position, np.array([uniform]))
    assert not np.allclose(moved, position)
    np.testing.assert_allclose(fluctuations(moved), fluctuations(position), atol=1e-12)
    back = change_floor(posterior, moved, np.array([1 - uniform]))
    np.testing.assert_allclose(back, position, atol=1e-12)


@pytest.mark.parametrize(
    ("model", "count"), [("default", 6), ("curved", 12), ("fitted scale", 7), ("the paper's", 5)]
)
@settings(max_examples=3)
@given(seed=seeds, uniform=st.floats(0, 0.4))
def test_moves_of_the_prior_hold_the_sky_and_its_volume(model, count, seed, uniform):
    posterior = small_problem(**MODELS[model])
    position, proposals = random_positions(posterior, seed), list(hyper_proposals(posterior))
    assert len(proposals) == count
    for propose in proposals:
        moved = propose(position, np.array([uniform]))
        assert not np.allclose(moved, position)
        np.testing.assert_allclose(propose(moved, np.array([1 - uniform])), position, atol=1e-12)
        likelihoods = (posterior.log_likelihood(posterior.split(at)) for at in (moved, position))
        np.testing.assert_allclose(*likelihoods)
        everywhere = partial(propose, uniform=np.full(posterior.size, uniform))
        assert log_determinant(everywhere, position) == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize("transposed", [False, True])
def test_weak_stations_follow_a_translation(transposed):
    """On baselines that close, the data cannot see the move."""
    places = np.random.default_rng(0).uniform(-0.1, 0.1, (2, 4))
    band = small_band(8e9, 0, sigma=0.3)
    u, v = places[:, band.station1] - places[:, band.station2]
    posterior = small_problem(bands=[replace(band, u=u, v=v)], spectrum=Polynomial(0))
    shift = Shift.on(posterior, transposed=transposed)
    position = np.zeros((1, posterior.size))
    maps(posterior, position)[0, 0, 2:4, 2:4] = 30

    def fit(at):
        return posterior.residual(posterior.split(at))[:, : 2 * len(band)]

    bare = shift._replace(of_gains=0 * shift.of_gains)
    followed, left = (fit(translate(posterior, s, position, np.ones(1))) for s in (shift, bare))
    assert np.abs(followed - fit(position)).max() < 0.03 * np.abs(left - fit(position)).max()


def test_a_translation_suits_the_prior_far_better_than_a_roll():
    precision = dense_precision(40, 48, 1.0, 50.0)
    white = np.random.default_rng(0).normal(size=(40 * 48, 30))
    fields = np.linalg.solve(np.linalg.cholesky(precision).T, white).T.reshape(30, 40, 48)

    def energy(moved):
        flat = moved.reshape(30, -1)
        return 0.5 * np.vecdot(flat @ precision, flat).mean()

    repaired, rolled = Translation.on(40, 48)(fields, 0 * fields), np.roll(fields, 1, axis=-1)
    assert energy(repaired) - energy(fields) < 0.3 * (energy(rolled) - energy(fields))
    np.testing.assert_allclose(repaired[..., 20:28], rolled[..., 20:28], atol=1e-3)


@given(up=st.integers(0, 19), right=st.integers(0, 26))
def test_frames_find_a_rolled_image_with_the_spread_asked_for(up, right):
    y, x = np.ogrid[-10:10, -13:14]
    image = np.exp(-(x**2 + y**2) / 18)
    matcher, rolled = matcher_of(image, 5.0), np.roll(image / image.sum(), (up, right), (0, 1))
    assert matcher.best_frame(rolled[None]).tolist() == [[up, right]]
    weights = np.exp(matcher.log_weights(rolled[None], 0.7)).reshape(image.shape)
    weights = np.roll(weights, (10 - up, 13 - right), (0, 1))
    assert np.sqrt((weights * x**2).sum()) == pytest.approx(0.7, rel=0.1)
    assert weights[np.hypot(x, y) > 5].sum() < 1e-8, "a distant frame would diverge"


@pytest.mark.parametrize(
    ("log_frequencies", "order", "pivots"),
    [
        ([0, 0.01], 1, None),
        ([0, 0.6], 0, None),
        ([-0.3, 0, 0.3], 1, [-0.3, 0.3]),
        ([0, 0.04, 0.4, 0.7], 2, [0, 0.4, 0.7]),
        ([0, 0.04, 0.7], 2, [0, 0.7]),
    ],
)
def test_pivots_are_bands_well_apart(log_frequencies, order, pivots):
    expected = [[1]] if pivots is None else np.vander(pivots, order + 1, increasing=True)
    np.testing.assert_array_equal(pivot_matrix(np.array(log_frequencies), order), expected)


def test_a_compressed_metric_keeps_the_curvature(backend, monkeypatch):
    """Stiff directions that are smooth along one axis and confined along the other."""
    monkeypatch.setattr(compression, "_FITS_IN_CACHE", 0)
    random, shape = np.random.default_rng(0), (24, 20)
    waves = np.cos(np.outer(np.arange(5), np.arange(20)) / 4)
    pictures = np.zeros((12, 2, *shape))
    pictures[:, :, 9:15] = random.normal(size=(12, 2, 6, 5)) @ waves
    probes = np.hstack([pictures.reshape(12, -1), random.normal(size=(12, 3))])
    base = backend.put(Diagonal(random.uniform(0.5, 2, probes.shape[1])))
    dense = with_curvature(base, backend.asarray(probes), max_rank=12, least=1.0)
    small = compression.compressed(dense, 2, shape, 0.03)
    assert small.directions.shape[1] == 2 * 8 * 8 + 3
    vectors = backend.asarray(probes[:3] + random.normal(size=(3, probes.shape[1])))
    for apply in ("push", "pull"):
        found, expected = (to_host(getattr(each, apply)(vectors)) for each in (small, dense))
        np.testing.assert_allclose(found, expected, atol=1e-8)
