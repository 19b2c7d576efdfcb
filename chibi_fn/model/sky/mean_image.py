"""The shape about which a raster's pixels fluctuate (CHIBI eq. 7)."""

import math
from collections.abc import Sequence

import numpy as np

from chibi_fn.backend import Array, namespace
from chibi_fn.backend.primitives import softplus
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.images.grid import FWHM_PER_SIGMA, UAS, Grid
from chibi_fn.model.parameters import Scalar
from chibi_fn.model.piece import Piece, Values
from chibi_fn.model.priors import Link, Prior


class MeanImage(Piece):
    def floor(self) -> Scalar:
        """The share of the flux that a raster spreads evenly under it."""
        return Scalar("floor", Prior.uniform(0.0, 1.0), start=[0.05])

    def __call__(self, values: Values, grid: Grid) -> Array:
        """`[..., pixels]`, row after row, with a mean of one."""
        raise NotImplementedError


class GaussianMean(MeanImage):
    """On the phase centre, where it stays when the grid is off-centre."""

    fwhm: float

    def __call__(self, values: Values, grid: Grid) -> Array:
        exponent = -0.5 * (grid.x**2 + grid.y[:, None] ** 2) * (FWHM_PER_SIGMA / self.fwhm) ** 2
        image = np.exp(exponent - exponent.max()).ravel()
        image /= image.mean()
        # Subnormal numbers in the wings would slow every product that they enter.
        return image * (image > 1e-20)


class MoffatMean(MeanImage):
    """A round peak whose width, top and wings the data choose.

    It is [1 + (2^(1/p) − 1)(2r/FWHM)^n]^−p. The `mean_flatness` n goes from a cusp through
    Moffat's 2 to a disk, and a large `mean_falloff` p takes the wings away.
    """

    fwhm: float
    """The median of its log-normal prior."""
    x: float = 0.0
    y: float = 0.0
    flatness_prior: float = 0.6
    """The deviation of ln n. Zero suits a core, whose edge would fall between two pixels."""
    first_floor: float = 0.05
    """At which chains start. A jet grows more easily from a high one, and so does a ghost."""

    def floor(self) -> Scalar:
        """Its wings can make a halo, so the floor is usually faint."""
        logit_normal = Prior(Link("sigmoid"), -5.0, 2.0, precision=1.0)
        return Scalar("floor", logit_normal, start=[self.first_floor])

    def scalars(self, rows: Visibilities) -> Sequence[Scalar]:
        fwhm = self.fwhm / UAS
        return [
            Scalar("mean_fwhm_uas", Prior.log_normal(fwhm, 1.0), "uas", start=[fwhm]),
            Scalar("mean_flatness", Prior.log_normal(2.0, self.flatness_prior), start=[3.0]),
            Scalar("mean_falloff", Prior.log_normal(2.0, 0.7), start=[10.0]),
        ]

    def __call__(self, values: Values, grid: Grid) -> Array:
        fwhm, flatness, falloff = (values[f"mean_{n}"] for n in ("fwhm_uas", "flatness", "falloff"))
        xp, squared = namespace(fwhm), (grid.x - self.x) ** 2 + (grid.y[:, None] - self.y) ** 2
        # A pixel's own mean square radius keeps a cusp finite.
        log_radius = np.log((squared.ravel() + grid.dx * grid.dy / 6) / UAS**2) / 2
        level = xp.log(xp.expm1(math.log(2) / falloff)) - flatness * xp.log(fwhm / 2)
        fall = falloff * softplus(flatness * log_radius + level)
        image = xp.exp(xp.maximum(xp.min(fall, axis=-1, keepdims=True) - fall, -40.0))
        return image * (1 / xp.mean(image, axis=-1, keepdims=True))
