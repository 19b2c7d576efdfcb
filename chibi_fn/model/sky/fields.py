"""Priors on a raster's random fields, which are `[..., maps, y, x]`.

Each map has a scale `sigma` and a correlation length `rho` in pixels, both `[..., maps]`.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, HostArray, matmul, namespace, sum_of_products
from chibi_fn.backend.replay.nodes import with_pullback
from chibi_fn.model.parameters import Scalar
from chibi_fn.model.piece import Piece, Values
from chibi_fn.model.priors import Link, Prior

PAPER_SIGMA = 0.2
"""The scale of CHIBI's half-normal prior on the σ of δ."""


def eigenvalues(pixels: int) -> HostArray:
    """Of the second difference along one axis: about the square of each wavenumber."""
    values: HostArray = 4 * np.sin(np.pi * np.arange(1, pixels + 1) / (2 * pixels + 2)) ** 2
    return values


def sine_basis(pixels: int) -> HostArray:
    """Its eigenvectors: a symmetric matrix that is its own inverse."""
    index = np.arange(1, pixels + 1)
    basis: HostArray = np.sin(np.pi * np.outer(index, index) / (pixels + 1))
    return basis * math.sqrt(2 / (pixels + 1))


class Waves(NamedTuple):
    """The sine waves of a grid, which vanish just beyond its edges."""

    sine_y: Array
    sine_x: Array
    eigenvalues: Array
    """Flat."""

    @staticmethod
    @lru_cache(maxsize=2)
    def on(shape: tuple[int, ...]) -> "Waves":
        ny, nx = shape
        modes = eigenvalues(ny)[:, None] + eigenvalues(nx)
        return Waves(sine_basis(ny), sine_basis(nx), modes.ravel())

    @property
    def squared(self) -> Array:
        """`[y, x]`: each one's squared wavenumber, in radians per pixel."""
        shape = self.sine_y.shape[0], self.sine_x.shape[0]
        return namespace(self.eigenvalues).reshape(self.eigenvalues, shape)

    def transform(self, values: Array) -> Array:
        """From amplitudes `[..., y, x]` to fields, or back."""
        xp, (ny, nx) = namespace(values), values.shape[-2:]
        along_x = matmul(xp.reshape(values, (-1, nx)), self.sine_x)
        return xp.reshape(matmul(self.sine_y, xp.reshape(along_x, (-1, ny, nx))), values.shape)


class FieldPrior(Piece):
    """One of your own defines `__call__`, and `scalars` if it has further parameters."""

    def declared(self, typical: Sequence[float], beam: float) -> list[Scalar]:
        """σ and ρ, given the σ that is `typical` of each spectral map, and the `beam` in pixels."""
        sigmas = [Prior.half_normal(PAPER_SIGMA), *(Prior.log_normal(s, 0.0) for s in typical)]
        # CHIBI eq. 18 puts 1% of ρ's prior below the beam.
        length = -math.log(0.01) * beam
        rhos = [Prior.inverse_gamma(1.0, length)] * len(sigmas)
        return [
            Scalar("sigma", sigmas, dimension="map", start=[1.0]),
            Scalar("rho", rhos, "pixel", "map", start=[length]),
        ]

    def __call__(self, values: Values, fields: Array) -> Array:
        """The log density `[..., maps]`, with whatever part of its normaliser can change."""
        raise NotImplementedError

    def deviations(self, values: Values, squared: Array) -> Array:
        """`[..., maps, y, x]`: the usual amplitude of each wave, given its squared wavenumber.

        The sampler works in these units, and is fastest when they match the prior.
        """
        sigma, rho = (values[name][..., None, None] for name in ("sigma", "rho"))
        return sigma / namespace(rho).sqrt(squared + 1 / rho**2)

    def log_volume(self, values: Values, shape: tuple[int, ...]) -> Array:
        """`[..., maps]`: the log Jacobian from white noise to fields."""
        deviations = self.deviations(values, Waves.on(shape).squared)
        xp = namespace(deviations)
        return xp.sum(xp.log(deviations), axis=(-2, -1))

    def of_white(self, values: Values, fields: Array) -> Array:
        """The log density of the white noise that makes `fields`."""
        return self(values, fields) + self.log_volume(values, fields.shape[-2:])


class GaussianField(FieldPrior):
    """Independent normal waves. One of your own defines `deviations` alone."""

    def __call__(self, values: Values, fields: Array) -> Array:
        shape = fields.shape[-2:]
        normaliser = self.log_volume(values, shape) + math.prod(shape) * math.log(math.tau) / 2
        return self.of_white(values, fields) - normaliser

    def of_white(self, values: Values, fields: Array) -> Array:
        waves = Waves.on(fields.shape[-2:])
        white = waves.transform(fields) / self.deviations(values, waves.squared)
        return -0.5 * namespace(fields).sum(white * white, axis=(-2, -1))


class Matern(GaussianField):
    """A field whose roughness is fitted: its waves fall as (k² + 1/ρ²) to the power −ν/2.

    The `smoothness` ν is 1 for `Gmrf`, whose draws are speckled, and 2 for a thin plate.
    """

    pivot: float = 1.0
    """The wavenumber, in radians per pixel, at which σ means what it does for `Gmrf`."""
    smoothness: float = 2.0
    smoothness_prior: float = 0.2
    """The mean and the deviation of ν's normal prior."""

    def declared(self, typical: Sequence[float], beam: float) -> list[Scalar]:
        # With a smaller σ the mean image alone would draw the source, and hide its own errors.
        of_image = Prior(Link("exp", 0.8, 0.8), scale=0.8, precision=1.0)
        sigmas = [of_image, *(Prior.log_normal(s / 3, 1.0) for s in typical)]
        # A shorter ρ with a larger σ makes specks, which sparse data cannot tell from a source.
        rho = Prior(Link("exp", 1.5 * beam, beam), precision=1.0)
        order, maps = Prior.normal(self.smoothness, self.smoothness_prior), len(sigmas)
        return [
            Scalar("sigma", sigmas, dimension="map", start=[1.1]),
            # Chains start close about the mean image: long swells would grow into ghosts.
            Scalar("rho", [rho] * maps, "pixel", "map", start=[1.1 * beam]),
            Scalar("smoothness", [order] * maps, dimension="map", start=[self.smoothness]),
        ]

    def deviations(self, values: Values, squared: Array) -> Array:
        xp, mass, order = namespace(values["rho"]), 1 / values["rho"] ** 2, values["smoothness"]
        level = xp.log(values["sigma"]) + (order - 1) / 2 * xp.log(self.pivot**2 + mass)
        fall = (order / 2)[..., None, None] * xp.log(squared + mass[..., None, None])
        return xp.exp(level[..., None, None] - fall)


class Gmrf(GaussianField):
    """The Gaussian Markov random field with precision Q = (I/ρ² + G)/σ² (CHIBI eq. 14).

    G has 4 on its whole diagonal and −1 for each neighbour. It needs no sine transform.
    """

    def of_white(self, values: Values, fields: Array) -> Array:
        xp, mass = namespace(fields), 1 / values["rho"] ** 2
        field = xp.reshape(fields, (*fields.shape[:-2], -1))
        force = (4 + mass)[..., None] * field - _neighbour_sum(field, fields.shape[-1])
        # The operator is symmetric, so the gradient needs no second pass of it.
        work = with_pullback(
            sum_of_products(field, force),
            (field, mass),
            lambda of: [2 * (of[..., None] * force), of * sum_of_products(field, field)],
        )
        return -0.5 * work / values["sigma"] ** 2

    def log_volume(self, values: Values, shape: tuple[int, ...]) -> Array:
        """The product over one axis is sinh((n + 1)t)/sinh t, where 2 cosh t = 2 + 1/ρ² + k²."""
        (ny, nx), mass = shape, 1 / values["rho"] ** 2
        xp = namespace(mass)
        rate = 2 * xp.asinh(0.5 * xp.sqrt(mass[..., None] + eigenvalues(ny)))
        whole, single = xp.expm1(-2 * (nx + 1) * rate), xp.expm1(-2 * rate)
        # The derived slope takes twice as many steps, which would slow a small gradient by 5%.
        log_determinant = with_pullback(
            xp.sum(nx * rate + xp.log(whole / single), axis=-1),
            [mass],
            lambda of: [
                of * xp.sum((1 / single - (nx + 1) / whole - nx / 2) / xp.sinh(rate), axis=-1)
            ],
        )
        return nx * ny * xp.log(values["sigma"]) - 0.5 * log_determinant


def _neighbour_sum(field: Array, row: int) -> Array:
    xp, size = namespace(field), field.shape[-1]
    follows = (np.arange(size + 1) % row != 0).astype(float)
    border = xp.zeros_like(field[..., :row])
    padded = xp.concat((border, field, border), axis=-1)
    total = padded[..., :size] + padded[..., 2 * row :]
    total = total + padded[..., row - 1 : row - 1 + size] * follows[:-1]
    return total + padded[..., row + 1 : row + 1 + size] * follows[1:]
