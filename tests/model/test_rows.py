"""Correlations, and that a row's band, plane and gain set are three things."""

from dataclasses import replace

import numpy as np
import pytest

from chibi_fn.backend import Backend
from chibi_fn.errors import ChibiError
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.model.posterior import Posterior
from scenes.problems import (
    GRID,
    MODELS,
    assert_gradient_matches,
    blocks_of,
    direct_sum,
    random_positions,
    small_band,
    small_model,
)
from tests.model.arrays import rows_of
from tests.model.plain import assert_is_the_plain_density, stored

ROWS = rows_of(small_band(8e9, 0), small_band(12e9, 1))
INTENSITY, (Q, U, V) = ROWS.visibility, 0.3 * np.random.default_rng(0).normal(size=(3, len(ROWS)))
CIRCULAR = {"RR": INTENSITY + V, "RL": Q + 1j * U, "LR": Q - 1j * U, "LL": INTENSITY - V}
LINEAR = {"XX": INTENSITY + Q, "XY": U + 1j * V, "YX": U - 1j * V, "YY": INTENSITY - Q}


def polarised(hands, noise=(1, 1, 1, 1)):
    measured = np.stack([*hands.values()], axis=1)
    noise = ROWS.noise * noise[: len(hands)]
    return replace(ROWS, measured=measured, noise=noise, correlations=tuple(hands))


def without(rows, row, *columns):
    measured, noise = rows.measured.copy(), rows.noise.copy()
    measured[row, columns], noise[row, columns] = np.nan, np.inf
    return replace(rows, measured=measured, noise=noise)


def posterior_of(rows, **choices):
    return Posterior.of(small_model(**choices), rows, Backend())


@pytest.mark.parametrize("hands", [CIRCULAR, LINEAR], ids=["circular", "linear"])
def test_four_correlations_are_fitted_as_their_stokes_i(hands):
    rows = without(polarised(hands, [2**0.5, 9, 9, 2**0.5]), 3, 1, 2)
    np.testing.assert_allclose(rows.visibility, INTENSITY)
    np.testing.assert_allclose(rows.sigma, ROWS.sigma)
    positions = random_positions(plain := posterior_of(ROWS), 0)
    np.testing.assert_allclose(posterior_of(rows)(positions)[1], plain(positions)[1], atol=1e-8)
    assert rows.take(np.array([4, 1])).measured.tolist() == rows.measured[[4, 1]].tolist()


def test_circular_hands_are_weighted_and_linear_ones_are_not():
    circular, linear = (polarised(each, [1, 9, 9, 2]) for each in (CIRCULAR, LINEAR))
    np.testing.assert_allclose(circular.visibility, INTENSITY + 0.6 * V)
    np.testing.assert_allclose(circular.sigma, 0.8**0.5 * ROWS.sigma)
    np.testing.assert_allclose(linear.visibility, INTENSITY)
    np.testing.assert_allclose(linear.sigma, 1.25**0.5 * ROWS.sigma)


def test_one_circular_hand_stands_for_both():
    rows = without(polarised(CIRCULAR), 3, 0)
    assert (rows.visibility[3], rows.sigma[3]) == pytest.approx((CIRCULAR["LL"][3], ROWS.sigma[3]))
    np.testing.assert_allclose(np.delete(rows.visibility, 3), np.delete(INTENSITY, 3))
    np.testing.assert_allclose(polarised({"RR": CIRCULAR["RR"]}).visibility, CIRCULAR["RR"])


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (polarised({name: LINEAR[name] for name in ("XX", "XY")}), "XX, XY do not give Stokes I"),
        (without(polarised(LINEAR), 3, 0), "Stokes I in 1 of 34 rows, first in row 3"),
        (without(polarised(CIRCULAR), 5, 0, 3), "Stokes I in 1 of 34 rows, first in row 5"),
    ],
)
def test_rows_without_stokes_i_are_refused(rows, message):
    with pytest.raises(ChibiError, match=message):
        posterior_of(rows).log_density(np.zeros((1, 141)))


LAYOUTS = {
    "two bands share a plane": rows_of(*map(small_band, (8e9, 12e9, 8e9), range(3))),
    "two bands share gains": replace(ROWS, gain_set=0 * ROWS.band),
    "a band spans two planes": replace(ROWS, band=0 * ROWS.band, gain_set=0 * ROWS.band),
    "rows are shuffled": ROWS.take(np.random.default_rng(0).permutation(len(ROWS))),
    "all three differ": replace(ROWS, plane=np.arange(len(ROWS)) % 2, gain_set=ROWS.segment % 2),
    "a plane is unseen": replace(
        ROWS, plane=2 * ROWS.plane, plane_frequencies=np.array([7e9, 8e9, 12e9])
    ),
}


@pytest.mark.parametrize("rows", LAYOUTS.values(), ids=LAYOUTS)
def test_each_row_has_its_own_plane_scale_and_gains(rows):
    posterior = posterior_of(rows)
    positions = random_positions(posterior, 0, chains=3)
    draw = {name: each[0] for name, each in stored(posterior, positions).items()}
    keys = [
        (own, segment, rows.stations[end])
        for ends in rows.ends
        for own, segment, end in zip(rows.gain_set, rows.segment, ends, strict=True)
    ]
    sites = sorted(set(keys))
    assert len(sites) == len(draw["gain_phase"]) == len(gain_sites(rows).time)
    assert len(draw["flux_scale"]) == len(set(rows.band))
    gains = (draw["gain_amplitude"] * np.exp(1j * draw["gain_phase"]))[list(map(sites.index, keys))]
    images = draw["intensity"] * (rows.plane_frequencies[:, None, None] / 8e9) ** draw["alpha"]
    sky = direct_sum(images, GRID, rows.u, rows.v)[rows.plane, np.arange(len(rows))]
    expected = gains[: len(rows)] * gains[len(rows) :].conj() * draw["flux_scale"][rows.band] * sky
    np.testing.assert_allclose(posterior.model.predict(draw, rows), expected, atol=1e-6)
    assert_is_the_plain_density(posterior, positions)
    assert_gradient_matches(posterior, positions, blocks_of(posterior))


def test_bands_at_one_frequency_share_a_plane_and_nothing_else():
    rows = LAYOUTS["two bands share a plane"]
    first = np.unique(rows.band, return_index=True)[1]
    assert (rows.plane[first].tolist(), rows.gain_set[first].tolist()) == ([0, 1, 0], [0, 1, 2])


def test_models_on_different_grids_can_share_rows():
    for grid in GRID, replace(GRID, x0=-1.0, dx=0.8):
        posterior = posterior_of(ROWS, **MODELS["pinned"], grid=grid)
        assert_is_the_plain_density(posterior, random_positions(posterior, 0, chains=2))
