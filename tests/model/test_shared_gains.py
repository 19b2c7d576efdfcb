from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from chibi_fn.backend import jvp, sum_of_products
from chibi_fn.errors import ChibiError
from chibi_fn.model.instrument.gain_layout import amplitude_whitener, gain_sites
from chibi_fn.model.instrument.gains import StationGains
from chibi_fn.model.instrument.phase_links import phase_links
from chibi_fn.model.instrument.phase_transfer import JUMP_CHANCE, PhaseTransfer, StepDensity
from chibi_fn.simulate import shared_phases
from tests.model.arrays import (
    assert_derived_gradient_matches,
    band_of,
    near,
    relabelled,
    rows_of,
)

seeds = st.integers(0, 2**31)
TRACK = ["ABCD", "BCD", "AB CD", "ABCD", "ABCDE", "ACE"]
FREQUENCIES = (86e9, 230e9, 345e9)


def shared_gains(bands, **transfer):
    gains = StationGains(timescale=7200.0, transfer=PhaseTransfer(**transfer))
    return gains.coordinates(rows_of(*bands))


def log_density(gains, model, coordinates):
    fitted = gains({}, model, coordinates)
    return fitted.log_prior - 0.5 * sum_of_products(fitted.residual, fitted.residual)


def bands_of(track=TRACK, frequencies=FREQUENCIES, **choices):
    return [band_of(track, n, frequency=f, **choices) for n, f in enumerate(frequencies)]


def links_of(bands, delay_step=np.pi, drift=0.3):
    rows = rows_of(*bands)
    return gain_sites(rows), phase_links(rows, delay_step, drift)


def log_prior(links, phases, drifts=0.0):
    transfer = StepDensity(links)
    unknowns = np.append(phases, np.broadcast_to(drifts, len(links.drift_times)))
    return transfer(links.changes @ unknowns) + transfer.log_peak


def test_amplitudes_have_the_covariance_of_an_ornstein_uhlenbeck_process():
    sites = gain_sites(rows_of(*bands_of()))
    deviation = np.where(sites.station == "C", 1.0, 0.2)
    whitener = amplitude_whitener(sites, deviation, 3600.0).toarray()
    same = (sites.gain_set[:, None] == sites.gain_set) & (sites.station[:, None] == sites.station)
    expected = same * deviation**2 * np.exp(-24 * abs(sites.time[:, None] - sites.time))
    np.testing.assert_allclose(np.linalg.inv(whitener.T @ whitener), expected, atol=1e-9)


@given(seed=seeds)
def test_one_step_has_the_density_of_an_unwrapped_delay(seed):
    random = np.random.default_rng(seed)
    _, links = links_of(bands_of(["AB", "AB"], minutes=60), delay_step=2.0)
    phases = np.zeros((3, 4))
    phases[:, 2] = random.normal(0, 5) * np.array(FREQUENCIES) / 86e9 + random.normal(0, 0.3, 3)
    delay = phases[0, 2] + 2 * np.pi * np.arange(-50, 51)
    weight = special.softmax(stats.norm(scale=2 * 2**0.5).logpdf(delay))
    offset = stats.vonmises(0.3**-2)
    for phase, frequency in zip(phases[1:, 2], FREQUENCIES[1:], strict=True):
        weight *= 2 * np.pi * offset.pdf(phase - delay * frequency / 86e9)
    expected = np.log((1 - JUMP_CHANCE) * weight.sum() + JUMP_CHANCE)
    assert log_prior(links, phases.ravel()) == pytest.approx(expected, abs=1e-3)


@given(seed=seeds)
def test_only_what_baselines_can_measure_matters(seed):
    random, (sites, links) = np.random.default_rng(seed), links_of(bands_of())
    phases = random.normal(0, 0.1, len(sites.gain_set))
    turns = 2 * np.pi * random.integers(-5, 5, len(phases))
    common = random.normal(size=len(phases))[sites.groups()]
    offsets = random.normal(size=(3, 5))[
        sites.gain_set, np.unique(sites.station, return_inverse=True)[1]
    ]
    moved = phases + turns + common + offsets
    assert log_prior(links, moved) == pytest.approx(log_prior(links, phases))


def test_no_step_follows_from_the_others():
    _, links = links_of(bands_of(frequencies=FREQUENCIES[:2]))
    steps = links.changes[: links.step.max() + 1].toarray()
    assert np.linalg.matrix_rank(steps) == len(steps) == 2 + 2 + 2 + 3 + 2


def test_links_are_as_wide_as_the_simulated_offsets():
    bands = bands_of(["ABCD"] * 400, FREQUENCIES[:2])
    _, links = links_of(bands, drift=0.2)
    phases = np.ravel(shared_phases(bands, 1, delay_step=np.pi, drift=0.2))
    low, own = np.split(links.changes[:, : len(phases)] @ phases, 2)
    assert low.std() == pytest.approx(links.delay_deviation, rel=0.1)
    drifts = links.changes[len(low) :, len(phases) :].toarray()
    slip = own - links.ratio * low[links.step]
    white = np.linalg.solve(
        np.linalg.cholesky(np.diag(links.deviation**2) + drifts @ drifts.T), slip
    )
    assert white.std() == pytest.approx(1, abs=3 / (2 * len(white)) ** 0.5)


@given(seed=seeds, names=st.permutations("VWXYZ"))
def test_the_names_of_the_stations_do_not_matter(seed, names):
    bands, names = bands_of(), dict(zip("ABCDE", names, strict=True))
    models = [near(band, seed) for band in bands]
    others = [relabelled(*pair, names, seed) for pair in zip(bands, models, strict=True)]
    values = []
    for own_bands, own_models in (bands, models), zip(*others, strict=True):
        gains = shared_gains(own_bands)
        values.append(log_density(gains, np.concatenate(own_models), np.zeros(gains.size)))
    assert values[0] == pytest.approx(values[1], abs=1e-3)


@pytest.mark.parametrize("delay_step", [0.05, np.pi])
def test_the_gradient_matches_differences(delay_step):
    bands = bands_of(snr=(3, 30))
    gains = shared_gains(bands, delay_step=delay_step, phase_drift=1.0)
    model = np.concatenate([near(band, 1) for band in bands])
    coordinates = np.random.default_rng(0).normal(size=gains.size)
    assert_derived_gradient_matches(partial(log_density, gains), model, coordinates)


def test_coordinates_have_unit_scale_on_a_track_of_several_windows():
    bands = bands_of(["ABCD"] * 70, FREQUENCIES[:2], snr=(6, 30), minutes=5)
    gains, model = shared_gains(bands), np.concatenate([band.visibility for band in bands])

    def residual(coordinates):
        fitted = gains({}, np.tile(model, (len(coordinates), 1)), coordinates)
        return fitted.residual, fitted.tension

    rows = np.hstack(jvp(residual, np.zeros((gains.size,) * 2), np.eye(gains.size))).T
    curvature = np.linalg.eigvalsh(rows.T @ rows)
    assert curvature.max() < 2.1
    assert curvature.min() > 0.1
    assert np.median(curvature) == pytest.approx(1, abs=0.05)


def test_bands_from_different_times_are_refused():
    low, high = bands_of(frequencies=FREQUENCIES[:2])
    shared_gains([low, replace(high, time=high.time + 20 / 86400)])
    with pytest.raises(ChibiError, match="86 and 230 GHz share no baseline"):
        shared_gains([low, replace(high, time=high.time + 120 / 86400)])
