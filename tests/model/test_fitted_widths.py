"""The fitted noise, gain widths, field and mean image, against their plain formulas."""

from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from chibi_fn import Call, FittedNoise, GainWidths, Matern, MoffatMean, StationGains
from chibi_fn.backend.control import recorded
from chibi_fn.images.grid import UAS
from chibi_fn.model.instrument.gain_layout import gain_sites
from chibi_fn.model.instrument.gains import PHASE_CONCENTRATION
from scenes.problems import GRID, random_positions, small_problem
from tests.model.plain import dense_precision

NOISES = {
    "steady": FittedNoise(),
    "guessed": FittedNoise(scales=[2.0, 0.5], floors=[0.1, 0.003], doubts=np.linspace(1, 3, 34)),
    "varying": FittedNoise(variability=0.05, knee=0.1),
    "no floor": FittedNoise(0.0, 0.0),
}
GAINS = {
    "fitted": StationGains(fitted=GainWidths(guesses={"A": 0.5, "B": 0.001})),
    "one fixed": StationGains(station_priors={"C": 0.7}, fitted=GainWidths()),
    "correlated": StationGains(timescale=1e5, fitted=GainWidths()),
}


def plain_density(posterior, values):
    """Of the data and of the gains themselves, for one draw."""
    model, rows, sites = posterior.model, posterior.rows, gain_sites(posterior.rows)
    seen = model.predict({name: each[None] for name, each in values.items()}, rows)[0]
    scale, tail = values["noise_scale"][rows.band], values["noise_tail"][rows.band]
    floor = values.get("noise_floor", np.zeros(2))[rows.band]
    fall = (1 + (rows.baseline_length / model.noise.knee) ** 2) ** -values.get(
        "variability_slope", 1
    )
    variance = (scale * rows.thermal) ** 2 + np.abs(floor * seen) ** 2
    variance += values.get("variability", 0) ** 2 * fall
    total = PHASE_CONCENTRATION * np.cos(values["gain_phase"]).sum()
    for misfit, own, share in zip(rows.visibility - seen, variance, tail, strict=True):
        total += stats.multivariate_t.logpdf([misfit.real, misfit.imag], [0, 0], own, 1 / share)
    for band, (number, name) in ((b, s) for b in range(2) for s in enumerate(rows.stations)):
        own = (sites.band == band) & (sites.station == name)
        lag = 86400 * np.abs(sites.time[own] - sites.time[own, None])
        likeness = np.exp(-lag / model.gains.timescale) if model.gains.timescale else lag == 0
        spread = (
            values["gain_width"][number] ** 2 * likeness + values["gain_offset_width"][number] ** 2
        )
        total += stats.multivariate_normal.logpdf(np.log(values["gain_amplitude"][own]), cov=spread)
    return total


def values_at(posterior, positions):
    stored = posterior.stored(positions).items()
    return {
        path.partition("/")[2]: each.reshape(len(each), *each.shape[1:] or [1])
        for path, each in stored
    }


def log_jacobian(posterior, position):
    """From the gains' coordinates to their logarithms."""
    count = posterior.gain_coordinates.size
    values = values_at(
        posterior,
        position
        + 1e-5 * np.eye(posterior.size)[-count - 1 :] * (np.arange(count + 1) > 0)[:, None],
    )
    gains = values["gain_amplitude"] * np.exp(1j * values["gain_phase"])
    changes = np.log(gains[1:] / gains[0])
    slopes = np.hstack([changes.real, changes.imag])
    return np.linalg.slogdet(slopes @ slopes.T)[1] / 2


@pytest.mark.parametrize(
    ("noise", "gains"),
    [*((n, "fitted") for n in NOISES), *(("steady", g) for g in list(GAINS)[1:])],
)
def test_the_density_is_students_t_with_an_offset_for_each_station(noise, gains):
    posterior = small_problem(gains=GAINS[gains], likelihood=NOISES[noise])
    positions = 2 * random_positions(posterior, 0, chains=4)
    values, ours = values_at(posterior, positions), recorded(posterior.log_likelihood)
    plain = [
        plain_density(posterior, {name: each[n] for name, each in values.items()})
        + log_jacobian(posterior, positions[n])
        for n in range(4)
    ]
    assert np.ptp(plain) > 10
    assert np.ptp(ours(posterior.split(positions)) - plain) < 1e-2


def test_the_gains_coordinates_stay_of_order_one_as_the_noise_and_the_widths_shrink():
    posterior = small_problem(
        gains=StationGains(fitted=GainWidths(least=0.0)), likelihood=FittedNoise(floor_prior=0.0)
    )
    parts = posterior.split(np.zeros((2, posterior.size)))
    parts.scalars[1] = -2.0 * posterior.parameters.coordinates_of(["noise_scale", "gain_width"])
    moved = parts._replace(gains=parts.gains + 0.01)
    before, after = (values_at(posterior, each.join())["gain_amplitude"] for each in (parts, moved))
    wide, narrow = np.linalg.norm(np.log(after / before), axis=1)
    assert narrow / wide == pytest.approx(np.exp(-2), rel=0.05)


@pytest.mark.parametrize("order", [1.0, 2.0])
def test_a_whole_smoothness_is_a_power_of_the_papers_precision(order):
    fields = np.random.default_rng(0).normal(size=(1, 1, *GRID.shape))
    values = {"sigma": [[0.7]], "rho": [[3.0]], "smoothness": [[order]]}
    found = Matern(0.8)({name: np.array(each) for name, each in values.items()}, fields)
    precision = np.linalg.matrix_power(dense_precision(*GRID.shape, 1.0, 3.0), int(order))
    covariance = np.linalg.inv(precision) * 0.7**2 * (0.8**2 + 1 / 9) ** (order - 1)
    assert found[0, 0] == pytest.approx(
        stats.multivariate_normal.logpdf(fields.ravel(), cov=covariance)
    )


@pytest.mark.parametrize(("flatness", "falloff"), [(1.0, 0.7), (2.0, 30.0), (12.0, 2.0)])
def test_the_mean_image_has_its_fwhm_whatever_its_shape(flatness, falloff):
    grid = replace(GRID, nx=801, ny=1, dx=0.1 * UAS, dy=0.1 * UAS, x0=0.0, y0=0.0)
    shape = {"mean_fwhm_uas": 20.0, "mean_flatness": flatness, "mean_falloff": falloff}
    image = recorded(lambda at: MoffatMean(1.0, 5 * UAS)(at, grid))(
        {n: np.array([v]) for n, v in shape.items()}
    )
    assert image.mean() == pytest.approx(1)
    half = grid.x[image > image.max() / 2] / UAS
    assert (half.min(), half.max()) == pytest.approx((-5, 15), abs=0.25)


def test_a_prior_of_ones_own_is_not_held_above_the_defaults_least_value():
    priors = {"sigma[0]": Call("log-normal", [0.2, 0.1])}
    parameters = small_problem(field_prior=Matern(), priors=priors).parameters
    assert parameters.values(np.zeros(parameters.size))["sigma"][0] == pytest.approx(0.2, rel=0.02)
