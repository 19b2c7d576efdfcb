"""Templates, outer flux and priors against formulas of their own."""

import numpy as np
import pytest
from scipy import stats

import tests.own_pieces  # noqa: F401 (it registers them)
from chibi_fn import named_template, render
from chibi_fn.analysis.sky_draws import SkyDraws
from chibi_fn.backend import Backend
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.images.grid import UAS
from chibi_fn.model.posterior import build_posterior
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan
from scenes.problems import direct_sum, random_positions
from scenes.runs import OPTIONS, bands
from tests.model.plain import stored


def planned(**options):
    plan = make_plan(bands(), ImagingOptions(**OPTIONS | {"gains": False} | options))
    return plan, build_posterior(plan.bands, plan.segments, plan.description.model, Backend())


def test_a_template_alone_is_what_its_stored_parameters_render():
    name = "cosine-ring:1:2+disk+constant"
    plan, posterior = planned(template=name, raster=False, pixels=16)
    draw, model = stored(posterior, 3 * random_positions(posterior, 0, 3)), plan.description.model
    values = {p.name: p.size * draw[p.stored_name] for p in model.raster.mean.parameters}
    expected = render(named_template(name), values, model.grid) * draw["flux"][:, None, None]
    np.testing.assert_allclose(draw["intensity"], expected, atol=1e-12)
    np.testing.assert_array_equal(np.ptp(draw["alpha"], axis=(-2, -1)), 0)
    assert "sigma" not in draw


def test_a_fixed_template_is_the_same_mean_image_as_the_gaussian():
    _, gaussian = planned(mean_fwhm="30uas")
    _, template = planned(template="round-gaussian", fix={"fwhm": "30uas", "x": 0, "y": 0})
    positions = random_positions(gaussian, 1)
    np.testing.assert_allclose(template(positions)[1], gaussian(positions)[1], atol=1e-8)


def density_of_values(posterior, name):
    """Values of a stored scalar along its own coordinate, and their normalised prior density."""
    start = np.zeros((1, posterior.size))
    nudged = (
        stored(posterior, start + np.eye(posterior.size))[name] - stored(posterior, start)[name]
    )
    (index,) = np.flatnonzero(np.abs(nudged.reshape(posterior.size, -1)[:, 0]) > 1e-9)
    positions = np.linspace(-12, 12, 1201)[:, None] * np.eye(posterior.size)[index]
    values = stored(posterior, positions)[name].reshape(len(positions), -1)[:, 0]
    weights = np.exp(posterior.parameters.log_prior(posterior.split(positions).scalars))
    return values, (weights.cumsum() - weights / 2) / weights.sum()


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("flux", {"prior": {"flux": "gamma:20,50mJy"}}, stats.gamma(20, scale=0.05)),
        ("flux", {"flux": 1, "prior": {"flux": "normal:2,1e-3"}}, stats.norm(2, 1e-3)),
        ("sigma", {"prior": {"sigma[0]": "log-normal:2,0.3"}}, stats.lognorm(0.3, scale=2)),
        ("alpha_offset", {"prior": {"alpha_offset": ("normal", -0.7, 0.1)}}, stats.norm(-0.7, 0.1)),
        (
            "fwhm_uas",
            {"template": "round-gaussian", "bound": {"fwhm": "40uas:0.07mas"}},
            stats.uniform(40, 30),
        ),
        (
            "fwhm_uas",
            {"template": "round-gaussian", "prior": {"fwhm": "normal:0.06mas,5uas"}},
            stats.norm(60, 5),
        ),
    ],
)
def test_a_prior_is_a_density_of_the_stored_value(name, options, expected):
    values, cumulative = density_of_values(planned(pixels=4, order=1, **options)[1], name)
    np.testing.assert_allclose(cumulative, expected.cdf(values), atol=1e-3)


def test_outer_flux_joins_the_visibilities_and_the_measured_total():
    options = {"large_scale": "90uas", "total_flux": {"300GHz": "1.7+-10%"}, "law": "self-absorbed"}
    plan, posterior = planned(**options, noise=0)
    position, model = random_positions(posterior, 2), plan.description.model
    draw = {name: each[0] for name, each in stored(posterior, position).items()}
    values = {name: np.atleast_1d(each)[None] for name, each in draw.items()}
    sky, chi2 = SkyDraws(values, model.raster), 0
    for band, scale in zip(plan.bands, draw["flux_scale"], strict=True):
        image = sky.intensity(band.band_frequency)[0]
        flux = draw["large_scale_flux"] * (band.band_frequency / 200e9) ** draw["large_scale_index"]
        wide = flux * np.exp(-2 * (np.pi * 90 * UAS / 2.35482 * band.baseline_length) ** 2)
        expected = direct_sum(image, model.grid, band.u, band.v) + wide
        assert wide.max() > 0.01
        found = model.sky(values, Visibilities.of([band]))[0]
        np.testing.assert_allclose(found, expected, atol=1e-5)
        chi2 += np.sum(np.abs((band.visibility - scale * expected) / band.sigma) ** 2)
    assert draw["total_flux"][1] == pytest.approx(image.sum() + flux, rel=1e-5)
    chi2 += ((image.sum() + flux - 1.7) / 0.17) ** 2
    assert posterior.log_likelihood(posterior.split(position))[0] == pytest.approx(
        -chi2 / 2, rel=1e-5
    )
