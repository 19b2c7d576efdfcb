"""From white noise to draws of the GMRF, by the sine transform that diagonalises it."""

from collections.abc import Callable
from typing import NamedTuple

from chibi_fn.backend import Array, matmul, namespace, sum_of_products
from chibi_fn.model.gmrf import eigenvalues, sine_basis


class Colouring(NamedTuple):
    """Fields and their modes are `[..., maps, pixels]`."""

    sine_y: Array
    sine_x: Array
    eigenvalues: Array

    @classmethod
    def on(cls, shape: tuple[int, int]) -> "Colouring":
        ny, nx = shape
        modes = eigenvalues(ny)[:, None] + eigenvalues(nx)
        return cls(sine_basis(ny), sine_basis(nx), modes.ravel())

    def __call__(
        self, white: Array, log_sigma: Array, log_rho: Array
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array, Array]]]:
        """The fields, and the pullback. The Jacobian is the inverse of the GMRF's normaliser."""
        mass, precision, scale = self._scales(log_sigma, log_rho)

        def pullback(of_fields: Array) -> tuple[Array, Array, Array]:
            of_white = self._sine_transform(of_fields, white.shape) * scale
            of_rho = mass * sum_of_products(of_white, white / precision)
            return of_white, sum_of_products(of_white, white), of_rho

        return self._sine_transform(white * scale, white.shape), pullback

    def invert(self, fields: Array, log_sigma: Array, log_rho: Array) -> Array:
        return self._sine_transform(fields, fields.shape) / self._scales(log_sigma, log_rho)[2]

    def _scales(self, log_sigma: Array, log_rho: Array) -> tuple[Array, Array, Array]:
        xp = namespace(log_rho)
        mass = xp.exp(-2 * log_rho)
        precision = self.eigenvalues + mass[..., None]
        return mass, precision, xp.exp(log_sigma)[..., None] / xp.sqrt(precision)

    def _sine_transform(self, values: Array, shape: tuple[int, ...]) -> Array:
        xp, ny, nx = namespace(values), self.sine_y.shape[0], self.sine_x.shape[0]
        along_x = matmul(xp.reshape(values, (-1, nx)), self.sine_x)
        return xp.reshape(matmul(self.sine_y, xp.reshape(along_x, (-1, ny, nx))), shape)
