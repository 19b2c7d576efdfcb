"""A draw from the prior is a draw from the posterior of the data that it gives (Geweke 2004).

So right transitions leave many such draws distributed as they were, whatever their step and metric.
Each chain has data of its own, which makes a thousand simulations one batch.
"""

import numpy as np
import pytest
from scipy import special, stats

from chibi_fn import Likelihood
from chibi_fn.backend import HostArray
from chibi_fn.inference import geometry
from chibi_fn.inference.pixels import mean_image
from chibi_fn.inference.transition import Transition
from chibi_fn.inference.warp import Warp
from chibi_fn.model.posterior import Parts
from chibi_fn.model.sky.fields import Gmrf
from chibi_fn.model.sky.raster import less_mean
from scenes import prior_simulation as prior
from scenes.simulated_posterior import draws_at, measured, posterior_of, site_places
from tests.model.plain import dense_precision

NOISE, STEP, FRAME_SPREAD = 0.1, 0.15, 0.5
LIMIT = 4.0
"""Deviations. A right transition exceeds it in one of 38 scores with a chance of 0.2%."""
UNBOUNDED = {"identity": lambda value: value, "exp": np.log, "sigmoid": special.logit}


class DataOfEachChain(Likelihood):
    shift: HostArray
    """Of the residual, from the posterior's own data to the chain's."""
    weight: float

    def residual(self, values, rows, predicted):
        return self.weight * (predicted.residual - self.shift)


def prior_draws(posterior, random, count):
    """With no phase at the stations where `posterior` pins it."""
    draws = [prior.prior_draw(random) for _ in range(count)]
    draws = {name: np.array([each[name] for each in draws]) for name in draws[0]}
    draws["gain_phase"] *= draws_at(posterior, np.ones((1, posterior.size)))["gain_phase"] != 0
    return draws


def positions_of(posterior, draws):
    spectral = draws["alpha"] - draws["alpha_offset"][..., None, None]
    fields, scalars = np.concatenate([draws["log_image"][:, None], spectral], axis=1), []
    for entry in posterior.parameters.free:
        (name, _, index), own = entry.partition("["), posterior.parameters.priors[entry]
        value = draws[name][:, int(index[:-1])] if index else draws[name]
        scalars.append((UNBOUNDED[own.link.function](value) - own.centre) / own.scale)
    still = posterior.split(np.zeros((len(fields), posterior.size)))
    parts = Parts(fields, np.transpose(scalars), still.gains)

    def gains(of):
        both = of["gain_amplitude"] * np.exp(1j * of["gain_phase"])
        return both[:, *site_places(posterior)]

    def logs(ratio):
        return np.hstack([np.log(np.abs(ratio)), np.angle(ratio)])

    # The gains' logarithms are an estimate that follows the sky, plus a fixed linear map.
    steps = 1e-3 * np.eye(posterior.size)[-still.gains.shape[1] :]
    slopes = logs(gains(draws_at(posterior, steps)) / gains(draws_at(posterior, 0 * steps))) / 1e-3
    missing = logs(gains(draws) / gains(draws_at(posterior, parts.join())))
    return parts._replace(gains=missing @ np.linalg.pinv(slopes)).join()


def compared(posterior, positions, data):
    """What the calibration ranks, and the fields' own power and level."""
    draws, fields = draws_at(posterior, positions), posterior.split(positions).fields
    own = less_mean(fields, mean_image(posterior, positions))
    work = np.vecdot(own @ dense_precision(prior.SIDE, prior.SIDE, 1, np.inf), own)
    power = (work + np.vecdot(own, own) / draws["rho"] ** 2) / draws["sigma"] ** 2
    return measured(draws, data) | {
        "contrast": draws["intensity"].max(axis=(1, 2)) / draws["flux"],
        "white power of δ": power[:, 0],
        "white power of α": power[:, 1],
        "level": fields[:, 0].mean(axis=-1),
    }


def scores(chains, transitions, weight=1.0, seed=0):
    """The change of each quantity's place and spread, and its correlation with what it was."""
    random, bands = np.random.default_rng(seed), list(enumerate(prior.coverage()))
    own_data = prior.simulation(np.random.default_rng(1))[1]
    usual = posterior_of(own_data, NOISE, "float64")
    anchors = positions_of(usual, prior_draws(usual, random, 32))
    fitted = geometry.fit_geometry(usual, anchors, random, probes=128)
    assert fitted.chart.warp.indices.size > prior.SIDE**2, "the warp should act"

    truth = prior_draws(usual, random, chains)
    data = [prior.model_visibilities(truth, *each) for each in bands]
    data = [each + NOISE * (random.normal(size=(*each.shape, 2)) @ [1, 1j]) for each in data]
    # Residuals are taken along and across the posterior's own visibilities.
    own = usual.rows.visibility
    shift = (np.hstack(data) - own) * np.abs(own) / own / NOISE
    likelihood = DataOfEachChain(np.hstack([shift.real, shift.imag]), weight)
    transition = Transition(posterior_of(own_data, NOISE, "float64", likelihood=likelihood))

    position = positions_of(usual, truth)
    before = compared(usual, position, data)
    for name, values in measured(truth, data).items():
        np.testing.assert_allclose(before[name], values, rtol=1e-6, atol=1e-9, err_msg=name)
    streams = random.spawn(chains)
    for _ in range(transitions):
        position = transition(position, streams, fitted, STEP, FRAME_SPREAD).position
    after = compared(usual, position, data)
    changes, likeness = {}, {}
    for name in before:
        first, last = stats.rankdata([before[name], after[name]]).reshape(2, -1) / chains - 1
        likeness[name] = np.corrcoef(first, last)[0, 1]
        for what, change in ("", last - first), ("spread of ", last**2 - first**2):
            changes[what + name] = change.mean() / stats.sem(change)
    return changes, likeness


@pytest.fixture(autouse=True)
def whole_chart(monkeypatch):
    """A strong warp, and short trees, since a batch waits for its longest."""
    monkeypatch.setattr(geometry, "CLEAR_DEPARTURE", 0)
    monkeypatch.setattr(geometry, "LINEAR_ABOVE", 0.1)
    monkeypatch.setattr("chibi_fn.inference.transition.DOUBLINGS", 3)


def test_transitions_keep_draws_from_the_prior_as_they_are():
    changes, likeness = scores(chains=1000, transitions=8)
    assert not {name: each for name, each in changes.items() if not abs(each) < LIMIT}
    assert max(likeness[name] for name in ("χ²", "σ", "white power of α")) < 0.6, (
        "chains that stand still would pass"
    )


def test_a_likelihood_that_is_a_tenth_too_sharp_fails():
    assert scores(chains=200, transitions=3, weight=1.1)[0]["χ²"] < -LIMIT


def test_a_warp_without_its_jacobian_fails(monkeypatch):
    warp = Warp.__call__
    monkeypatch.setattr(Warp, "__call__", lambda self, rows: (warp(self, rows)[0], 0.0))
    assert max(map(abs, scores(chains=500, transitions=4)[0].values())) > LIMIT


def test_a_normaliser_that_is_short_of_one_row_fails(monkeypatch):
    volume = Gmrf.log_volume
    monkeypatch.setattr(Gmrf, "log_volume", lambda self, at, shape: volume(self, at, (5, 6)))
    assert max(map(abs, scores(chains=300, transitions=3)[0].values())) > LIMIT
