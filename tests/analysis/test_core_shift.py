from dataclasses import replace

import numpy as np
import pytest

from chibi_fn.analysis.cores.position import (
    NoJet,
    Registration,
    independent_bands,
    index_posterior,
    law,
)
from chibi_fn.analysis.cores.refit import refit_core
from chibi_fn.analysis.maps.moments import Moments
from chibi_fn.analysis.maps.restoring import Beam, restore
from chibi_fn.data.segments import segment_index
from chibi_fn.images.grid import MAS, Grid
from scenes.jets import observed, visibilities
from scenes.shifted_cores import jet, true_shifts

GRID = Grid(72, 36, 0.12, 0.14, -2.2, 0.1)
BEAM = Beam(1.0, 0.8, 0.3)
BANDS = np.array([8.0, 13.0, 22.0])


def image_of(knots):
    east, north, width, flux = np.transpose(knots)[..., None, None]
    shapes = 16.0 ** -(((GRID.x - east) ** 2 + (GRID.y[:, None] - north) ** 2) / width**2)
    return 1e-9 + np.sum(flux * shapes / shapes.sum(axis=(1, 2), keepdims=True), axis=0)


def measured(bands, moves=0.0, **choices):
    """The shifts `[bands, 2]` of one set of knots per band, and their error of registration."""
    images = np.array([image_of(knots) for knots in bands])
    restored = restore(images, GRID, BEAM)
    moments = Moments(2, restored, np.full_like(restored, 1e-3**2))
    registration = Registration.of(images, moments, GRID, BEAM, **choices)
    moved = np.array([image_of(knots) for knots in np.add(bands, moves)])
    (shifts,), (misfits,) = registration.measure(moved[None])
    return shifts, np.sqrt(np.diag(registration.template.disagreement(misfits))).reshape(-1, 2)


@pytest.mark.parametrize("shift", [0.0, 0.25])
def test_the_shift_is_found_wherever_each_band_lies(shift):
    bands = [jet(1, band, shift) for band in range(3)]
    found, _ = measured(bands)
    np.testing.assert_allclose(found, np.outer(true_shifts(shift), [-1, 0]), atol=0.02)
    moves = [0.21, -0.13, 0, 0], [-0.17, 0.2, 0, 0], [0.05, 0.3, 0, 0]
    moved, _ = measured(bands, np.array(moves)[:, None])
    np.testing.assert_allclose(moved, found, atol=0.001)


def test_knots_that_disagree_widen_the_error_and_a_region_leaves_them_out():
    bands = [jet(1, band, 0.0) for band in range(3)]
    _, agreeing = measured(bands)
    bands[0][3, 1] += 0.2
    found, error = measured(bands)
    assert agreeing[0, 1] < 0.005 < 0.02 < abs(found[0, 1]) < 2.5 * error[0, 1]
    inner, _ = measured(bands, region=np.broadcast_to(GRID.x > -3.6, GRID.shape))
    assert abs(inner[0, 1]) < 0.005


def test_a_core_fainter_than_a_knot_can_be_named():
    bands = [jet(1, band, 0.25) for band in range(3)]
    for knots in bands:
        knots[2, 3] *= 40
    found, _ = measured(bands, start=np.zeros(2))
    assert found[0, 0] == pytest.approx(-0.25, abs=0.03)


def test_a_bare_core_is_refused():
    with pytest.raises(NoJet, match="too little jet"):
        measured([jet(1, band, 0.0)[:1] for band in range(3)])


def test_the_rank_of_k_is_uniform_when_k_is_drawn_from_its_prior():
    random, ranks = np.random.default_rng(0), []
    root = np.pad(0.01 * np.kron([[1, 0], [0.6, 0.8]], [[1, 0], [0.3, 1.5]]), (0, 2))
    for k in 0.2 * 25 ** random.uniform(size=200):
        shifts = np.outer(law(BANDS, k, (8, 22)), random.normal([0.3, -0.2], 0.05))
        shifts += (root @ random.normal(size=6)).reshape(3, 2)
        found = index_posterior(BANDS, shifts, root @ root.T)
        ranks.append(found.probability[found.values < k].sum())
        assert (found.low < k < found.high) == (0.16 < ranks[-1] < 0.84) or abs(
            abs(ranks[-1] - 0.5) - 0.34
        ) < 0.03
    assert np.mean(np.abs(np.array(ranks) - 0.5) < 0.34) == pytest.approx(0.68, abs=0.1)
    assert np.mean(ranks) == pytest.approx(0.5, abs=0.06)


@pytest.mark.parametrize(
    ("maps", "expected"), [(1, [0, 3]), (2, [0, 2, 3]), (3, [0, 1, 2, 3]), (5, [0, 1, 2, 3])]
)
def test_k_uses_only_as_many_bands_as_the_law_leaves_free(maps, expected):
    assert independent_bands(np.array([8.1, 8.4, 12.1, 15.4]), maps).tolist() == expected


@pytest.mark.parametrize("priors", [np.full(10, 0.1), None])
def test_the_data_move_a_misplaced_core_back(priors):
    knots = jet(1, 0, 0.0)
    band = observed(knots, 8e9, 0, scans=4, sigma=0.02, longest=4e8)
    if priors is None:
        band = replace(band, visibility=visibilities(np.add(knots, [0.01, 0.005, 0, 0]), band))
    knots[0, :2] -= 0.04, -0.02
    sky, core = (visibilities(each, band)[None] for each in (knots, knots[:1]))
    (move,), covariance = refit_core(band, segment_index(band), sky, core, priors)
    error = np.sqrt(np.diag(covariance)) / MAS
    np.testing.assert_array_less(np.abs(move / MAS - [0.04, -0.02]), 3 * error)
    assert error[0] < 0.005
