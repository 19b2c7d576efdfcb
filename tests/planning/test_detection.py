from dataclasses import replace

import numpy as np
import pytest

from chibi_fn import ChibiError, ImagingOptions, Observation, average
from chibi_fn.analysis.detection.cells import Cells
from chibi_fn.analysis.detection.evidence import weigh_evidence
from chibi_fn.analysis.detection.phase_blind import flux_limit, signs_of_source
from chibi_fn.planning.plan import make_plan
from scenes.faint import empty_track, point_noise, power_flux, seen
from tests.planning.jets import noise, observed, times

TRACK = empty_track()
ONCE, SIGMA = average(TRACK), point_noise(TRACK)


def evidence(*bands, is_calibrated=False):
    return weigh_evidence(bands, is_calibrated=is_calibrated)


@pytest.mark.parametrize("track", [TRACK, ONCE])
@pytest.mark.parametrize("tails", [None, 3])
def test_noise_surprises_no_more_often_than_it_should(track, tails):
    wrong = 10 ** np.random.default_rng(0).uniform(-2.3, -1.7, len(track))
    bands = (replace(seen(track, 0, n, tails=tails), sigma=wrong * track.sigma) for n in range(25))
    most = [max(signs_of_source([Cells.of(band)]))[0] for band in bands]
    assert max(most) < np.log(100)


@pytest.mark.parametrize("weights", [1e-3, 1e3])
def test_noise_has_the_same_limit_whatever_its_weights(weights):
    band = seen(TRACK, 0, 1)
    right = evidence(band, is_calibrated=True).flux_limit
    assert 6 * SIGMA < right < 9 * SIGMA
    wrong = evidence(replace(band, sigma=weights * band.sigma), is_calibrated=True)
    assert wrong.flux_limit == pytest.approx(right)


@pytest.mark.parametrize("track", [TRACK, ONCE])
def test_the_limit_holds_a_source_with_random_phases(track):
    flux = power_flux(track, 3)
    bands = (seen(track, flux, seed, is_calibrated=False) for seed in range(30))
    limits = np.array([flux_limit([Cells.of(band)]) for band in bands])
    assert limits.min() > flux
    assert np.median(limits) < 1.7 * flux


@pytest.mark.parametrize("track", [TRACK, ONCE])
def test_a_source_with_random_phases_keeps_its_gains(track):
    found = evidence(seen(track, power_flux(track, 10), 0, is_calibrated=False))
    assert (found.flux_limit, found.faint) == (None, None)


def test_strong_sources_need_no_point_and_no_closure():
    resolved = observed([(0, 0, 25.0, 5.0)])
    turns = np.exp(1j * np.random.default_rng(0).uniform(0, 2 * np.pi, len(ONCE)))
    scrambled = times(seen(ONCE, 500 * SIGMA, 0), turns)
    assert "shortest baselines" in evidence(resolved).reason
    assert "steadier" in evidence(scrambled).reason


def test_a_faint_source_is_found_in_one_band_of_two_and_without_stations():
    band = seen(TRACK, 10 * SIGMA, 2, beams=(30, -12))
    other = replace(seen(empty_track(12e9), 0, 2), sigma=TRACK.sigma[0] / 100 + 0 * TRACK.sigma)
    bare = Observation.from_arrays(band.u, band.v, band.visibility, band.sigma, 8e9)
    for faint in evidence(band, other).faint, evidence(bare).faint:
        ((east, north, fwhm),) = np.divide(faint.peaks, band.beam)
        assert (east, north, fwhm) == pytest.approx((30, -12, 0), abs=0.2)
        assert np.divide(faint.fluxes[0], SIGMA) == pytest.approx((10, 1), rel=0.25)


def test_two_faint_sources_share_a_field_with_no_gains():
    band = seen(TRACK, 15 * SIGMA, 3, beams=(8, 0))
    band = replace(band, visibility=band.visibility + 12 * SIGMA)
    shapes = np.stack([np.exp(2j * np.pi * 8 * band.beam * band.u), 1 + 0 * band.u]) / band.sigma
    ideal = np.linalg.solve(
        *((shapes.conj() @ x).real for x in (shapes.T, band.visibility / band.sigma))
    )
    model = make_plan(band, ImagingOptions()).description.model
    assert model.gains is None
    assert model.grid.x[[0, -1]] / band.beam == pytest.approx([-1.5, 9.5], abs=0.5)
    assert model.raster.flux == pytest.approx(ideal.sum(), abs=0.5 * SIGMA)


def test_a_source_that_can_be_self_calibrated_is():
    assert evidence(seen(TRACK, 60 * SIGMA, 0)).faint is None


def test_the_users_options_win():
    given = ImagingOptions(gain_interval="scan", fov="6mas", pixels=10, flux=0.01, draws=7)
    plan = make_plan(seen(TRACK, 0, 0), given).description
    assert plan.model.gains
    assert (plan.model.grid.nx, plan.model.raster.flux, plan.draws) == (10, 0.01, 7)


def test_zeros_are_refused_in_words():
    with pytest.raises(ChibiError, match="every visibility of a band is zero"):
        make_plan(replace(ONCE, visibility=0 * noise(ONCE, 0)), ImagingOptions())
