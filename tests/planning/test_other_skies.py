"""The trial fits Gaussians. These skies have flat tops and sharp edges, which no Gaussian has."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from scipy.optimize import Bounds, minimize

from chibi_fn import Visibilities
from chibi_fn.images.grid import MAS
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan
from tests.planning.jets import noise, observed, times

SIGMA = 0.005
BEAM = 0.9
"""In mas, as is every length here."""
X, Y = np.meshgrid(*2 * [np.linspace(-9, 9, 241)])


def waves(band, x, y):
    return np.exp(2j * np.pi * (np.outer(band.u, x) + np.outer(band.v, y)))


class Cutout(NamedTuple):
    """Of points that are a twelfth of a beam apart, with 1.5 Jy in all."""

    brightness: np.ndarray

    def __call__(self, band):
        lit = self.brightness > 0
        flux = 1.5 * self.brightness[lit] / self.brightness.sum()
        return waves(band, X[lit] * MAS, Y[lit] * MAS) @ flux

    @property
    def extent(self):
        """The least and the greatest, of x and of y."""
        return np.array(
            [[own.min(), own.max()] for own in (X[self.brightness > 0], Y[self.brightness > 0])]
        )


def bent_jet():
    """A band that widens and fades as it curves to the south-west, from a small, bright disk."""
    band = (X > -7) & (X < 0) & (np.abs(Y + 0.08 * X**2) < 0.2 - 0.08 * X)
    return band / (1 + np.abs(X)) + 8 * (np.hypot(X, Y) < 0.25)


SKIES = {
    "ring": Cutout((np.abs(np.hypot(X, Y) - 1.8) < 0.4) * (3 + Y / 2)),
    "disk": Cutout(1.0 * (np.hypot(X, Y) < 1.3)),
    "bent jet": Cutout(bent_jet()),
}


@pytest.fixture(scope="module", params=SKIES)
def sky(request):
    return SKIES[request.param]


@pytest.fixture(scope="module", params=[True, False], ids=["gains", "calibrated"])
def plan(sky, request):
    band = observed(sky, sigma=SIGMA, gains=request.param)
    return make_plan(band, ImagingOptions(gains=request.param))


def decided(plan, setting):
    (values,) = (each.value for each in plan.description.decisions if each.setting == setting)
    return values[0]


def test_the_field_holds_the_source_with_little_to_spare(sky, plan):
    grid = plan.description.model.grid
    spare = (np.array([grid.x[[0, -1]], grid.y[[0, -1]]]) / MAS - sky.extent) * [-1, 1] / BEAM
    assert spare.min() > 0.5
    assert spare.max() < (5.5 if sky is SKIES["bent jet"] else 4), "a jet gets room to fade"


def added_chi2(sky, band, x, y):
    """Reduced, of a positive image on those pixels that is fitted to noiseless data."""
    design = waves(band, *(each.ravel() for each in np.meshgrid(x, y)))
    weighted = SIGMA * design / band.sigma[:, None], sky(band) / band.sigma
    design, truth = (np.concat([each.real, each.imag]) for each in weighted)

    def chi2(pixels):
        residual = design @ pixels - truth
        return np.mean(residual**2), 2 * residual @ design / len(truth)

    start, limits = np.zeros(design.shape[1]), Bounds(0, np.inf)
    return minimize(chi2, start, jac=True, bounds=limits, options={"maxiter": 300}).fun


def test_the_pixels_can_draw_the_source_to_within_the_noise(sky, plan):
    (band,), grid = plan.bands, plan.description.model.grid
    assert added_chi2(sky, band, grid.x, grid.y) < 0.05
    assert grid.dx == grid.dy > BEAM * MAS / 10
    coarse = round(BEAM * MAS / grid.dx)
    assert added_chi2(sky, band, grid.x[::coarse], grid.y[::coarse]) > 1, "a beam is too wide"


def test_what_gaussians_cannot_draw_is_not_taken_for_noise(sky, plan):
    assert plan.description.model.noise.floors[0] <= 0.01, "these data have no floor"
    # With gains, the trial draws the jet's edges too roughly, and errs on the high side.
    is_rough = sky is SKIES["bent jet"] and plan.description.model.gains
    assert 1 <= decided(plan, "noise_scale") <= (1.4 if is_rough else 1)
    assert plan.description.model.raster.flux == pytest.approx(1.5, rel=0.1)


def test_true_errors_are_still_found(sky):
    band = observed(sky, sigma=SIGMA / 5)
    spoilt = times(band, 1 + 0.04 * noise(band, 2))
    assert 0.03 <= make_plan(spoilt, ImagingOptions()).description.model.noise.floors[0] <= 0.07
    band = observed(sky, sigma=0.03)
    overweight = make_plan(replace(band, sigma=band.sigma / 3), ImagingOptions())
    rows = overweight.description.model.noise.first_guess(Visibilities.of(overweight.bands))
    assert 0.9 < np.median(rows.sigma) / 0.03 < 1.5
