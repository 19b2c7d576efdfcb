"""The prior on the fields: ln I₀ is the log mean image plus a GMRF (CHIBI eqs. 6, 7 and 19)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, namespace, sum_of_products
from chibi_fn.images.grid import FWHM_PER_SIGMA, Grid
from chibi_fn.model.gmrf import Gmrf
from chibi_fn.model.hyperparameters import Hyperparameters
from chibi_fn.model.template_image import TemplateImage

MeanPullback: TypeAlias = Callable[[Array, Hyperparameters[Array]], Hyperparameters[Array]]
"""Adds the gradient that a cotangent of ln m gives."""


def gaussian_mean_image(grid: Grid, fwhm: float) -> HostArray:
    """A Gaussian on the phase centre, which stays put when the grid is off-centre."""
    exponent = -0.5 * (grid.x**2 + grid.y[:, None] ** 2) * (FWHM_PER_SIGMA / fwhm) ** 2
    image: HostArray = np.exp(exponent - exponent.max())
    return image


@dataclass(frozen=True)
class FieldPrior:
    gmrf: Gmrf
    mean_shape: Array
    """Flat, with a mean of one."""
    template: TemplateImage | None = None
    """If it has parameters to fit, it takes the place of `mean_shape`."""

    @classmethod
    def on(
        cls, mean_image: HostArray, backend: Backend, template: TemplateImage | None = None
    ) -> "FieldPrior":
        shape = mean_image.ravel() / mean_image.mean()
        # Subnormal numbers in the wings would slow every product that they enter.
        shape = backend.asarray(shape * (shape > 1e-20))
        return cls(Gmrf.on(mean_image.shape, backend), shape, template)

    def mean_image(self, hyper: Hyperparameters[Array]) -> tuple[Array, MeanPullback]:
        """m = (1 − f) g + f/pixels, in units of its floor. Normalising I₀ cancels the unit."""
        shape, pull_shape = (
            self.template(hyper.template) if self.template else (self.mean_shape, None)
        )
        contrast = namespace(hyper.logit_floor).exp(-hyper.logit_floor)
        mean = 1 + shape * contrast

        def pullback(of_log_mean: Array, of: Hyperparameters[Array]) -> Hyperparameters[Array]:
            of_floor = sum_of_products(of_log_mean, 1 / mean - 1)[..., None]
            if pull_shape:
                of = of._replace(template=of.template + pull_shape(of_log_mean * contrast / mean))
            return of._replace(logit_floor=of.logit_floor + of_floor)

        return mean, pullback

    def less_mean(self, fields: Array, mean_image: Array) -> Array:
        xp = namespace(fields)
        fluctuation = fields[..., :1, :] - xp.log(mean_image)[..., None, :]
        return xp.concat((fluctuation, fields[..., 1:, :]), axis=-2)

    def __call__(
        self,
        fields: Array,
        hyper: Hyperparameters[Array],
        of_hyper: Hyperparameters[Array],
        *,
        normalised: bool = True,
    ) -> tuple[Array, Array, Hyperparameters[Array]]:
        """The log density, its gradient for the fields, and its own added to `of_hyper`."""
        xp = namespace(fields)
        if not fields.shape[-2]:
            return 0.0, xp.zeros_like(fields), of_hyper
        mean, pull_mean = self.mean_image(hyper)
        value, force, of_sigma, of_rho = self.gmrf(
            self.less_mean(fields, mean), hyper.log_sigma, hyper.log_rho, normalised=normalised
        )
        of_hyper = of_hyper._replace(
            log_sigma=of_hyper.log_sigma + of_sigma, log_rho=of_hyper.log_rho + of_rho
        )
        return xp.sum(value, axis=-1), force, pull_mean(-force[..., 0, :], of_hyper)
