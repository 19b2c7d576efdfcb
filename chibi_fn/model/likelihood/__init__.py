"""Likelihoods: how a prediction is set against the data."""

from typing import NamedTuple

from chibi_fn.backend import Array, namespace, sum_of_products
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.piece import Piece, Values
from chibi_fn.model.sky import Sky


class Prediction(NamedTuple):
    sky: Sky
    visibility: Array
    """`[..., rows]`: the sky as the instrument measures it."""
    residual: Array
    """`[..., 2 × rows]`: its misfit over σ, along two axes at right angles in the complex plane."""
    power: Array
    """`[..., rows]`: |visibility|²/σ²."""

    @property
    def chi2(self) -> Array:
        """`[..., rows]`: |data − prediction|²/σ², whose mean is 2."""
        squares, count = self.residual * self.residual, self.visibility.shape[-1]
        return squares[..., :count] + squares[..., count:]


def misfit(rows: Visibilities, visibility: Array) -> Array:
    """`Prediction.residual`"""
    xp, scaled = namespace(visibility), (visibility - rows.visibility) * (1 / rows.sigma)
    return xp.concat((xp.real(scaled), xp.imag(scaled)), axis=-1)


class Likelihood(Piece):
    """One of your own defines `__call__`, or if it is Gaussian only `residual`."""

    def __call__(self, values: Values, rows: Visibilities, predicted: Prediction) -> Array:
        """Log densities `[..., terms]`, which add up."""
        residual = self.residual(values, rows, predicted)
        return -0.5 * sum_of_products(residual, residual)[..., None]

    def residual(self, values: Values, rows: Visibilities, predicted: Prediction) -> Array:
        """`[..., terms]` in units of their noise. The sampler takes its metric from these."""
        return predicted.residual


class GaussianNoise(Likelihood):
    """Of each complex visibility."""
