"""The Gaussian Markov random field with precision Q = (I/ρ² + G)/σ² (CHIBI eq. 14).

G has 4 on its whole diagonal and −1 for each neighbour: a boundary of zeros. ρ is in pixels.
"""

import math
from dataclasses import dataclass

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, namespace, sum_of_products


def eigenvalues(pixels: int) -> HostArray:
    """Of one axis. Those of G are the sums of one from each axis."""
    values: HostArray = 4 * np.sin(np.pi * np.arange(1, pixels + 1) / (2 * pixels + 2)) ** 2
    return values


def sine_basis(pixels: int) -> HostArray:
    """The eigenvectors of one axis: a symmetric matrix that is its own inverse."""
    index = np.arange(1, pixels + 1)
    basis: HostArray = np.sin(np.pi * np.outer(index, index) / (pixels + 1))
    return basis * math.sqrt(2 / (pixels + 1))


@dataclass(frozen=True)
class Gmrf:
    """The density on one grid. Fields are `[..., pixels]`, flattened row by row."""

    nx: int
    column_eigenvalues: Array
    has_right_neighbour: Array
    """For each pixel, after one entry for the place before the first."""

    @classmethod
    def on(cls, shape: tuple[int, ...], backend: Backend) -> "Gmrf":
        ny, nx = shape
        inside = (np.arange(nx * ny + 1) % nx != 0).astype(float)
        return cls(nx, backend.asarray(eigenvalues(ny)), backend.asarray(inside))

    def __call__(
        self, field: Array, log_sigma: Array, log_rho: Array, *, normalised: bool = True
    ) -> tuple[Array, Array, Array, Array]:
        """The log density, and its gradient for each argument."""
        xp, pixels = namespace(field), field.shape[-1]
        mass, precision = xp.exp(-2 * log_rho), xp.exp(-2 * log_sigma)
        force = self._neighbour_sum(field)
        force -= (4 + mass)[..., None] * field
        force *= precision[..., None]
        work = sum_of_products(field, force)
        of_mass = precision * sum_of_products(field, field)
        if not normalised:
            return 0.5 * work, force, -work, mass * of_mass
        log_determinant, trace = self.log_determinant(mass)
        value = 0.5 * (work + log_determinant) - pixels * log_sigma
        return value, force, -pixels - work, mass * (of_mass - trace)

    def log_determinant(self, mass: Array) -> tuple[Array, Array]:
        """ln det(Q/2π) at σ = 1 for `mass` = 1/ρ², and its derivative.

        The product over one axis is sinh((n + 1)t)/sinh t, where 2 cosh t = 2 + mass + eigenvalue.
        """
        xp, n = namespace(mass), self.nx
        rate = 2 * xp.asinh(0.5 * xp.sqrt(mass[..., None] + self.column_eigenvalues))
        whole, single = xp.expm1(-2 * (n + 1) * rate), xp.expm1(-2 * rate)
        logs = n * (rate - math.log(2 * math.pi)) + xp.log(whole / single)
        slopes = (1 / single - (n + 1) / whole - n / 2) / xp.sinh(rate)
        return xp.sum(logs, axis=-1), xp.sum(slopes, axis=-1)

    def _neighbour_sum(self, field: Array) -> Array:
        xp, row, size = namespace(field), self.nx, field.shape[-1]
        border = xp.zeros_like(field[..., :row])
        padded = xp.concat((border, field, border), axis=-1)
        total = padded[..., :size] + padded[..., 2 * row :]
        total += padded[..., row - 1 : row - 1 + size] * self.has_right_neighbour[:-1]
        total += padded[..., row + 1 : row + 1 + size] * self.has_right_neighbour[1:]
        return total
