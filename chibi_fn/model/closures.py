"""The likelihood of log closure amplitudes and closure phases, with their full covariance."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, namespace, sum_of_products
from chibi_fn.backend.sparse import sparse_product
from chibi_fn.model.closure_layout import ClosureSet
from chibi_fn.model.instrument import Comparison, Instrument

LOGARITHMIC_ABOVE = 50.0
"""The signal-to-noise ratio from which a visibility's log amplitude and phase are Gaussian."""
_FAINTEST = 1e-3
"""In σ. A visibility of exactly zero has no logarithm."""


@dataclass(frozen=True)
class Closures(Instrument):
    """Gaussian in c = ln A + iψ, the model's closures less the data's, with ψ wrapped to ±π.

    Its χ² is Σ snr² |e|², where e is each visibility's share of c: what is left once the best gains
    are taken out. Any independent set of closures gives the same e.

    A weak visibility's logarithm is far from Gaussian, which would bias the image. So it counts
    with exp(e) − 1, its complex residual. That is the same to first order, but it holds at any
    signal-to-noise ratio, never wraps, and lets the model pass through zero.
    """

    size: int
    is_closure: HostArray
    inverse_observed: Array
    is_weak: Array
    is_strong: Array
    snr: Array
    """Twice over: for amplitudes, then for phases."""
    to_closures: Callable[[Array], Array]
    from_closures: Callable[[Array], Array]
    to_gains: Callable[[Array], Array]
    from_gains: Callable[[Array], Array]

    @classmethod
    def of(
        cls,
        observed: HostArray,
        sigma: HostArray,
        strength: HostArray,
        closures: ClosureSet,
        on: Backend,
    ) -> "Closures":
        """`strength` is each signal-to-noise ratio before any loosening of `sigma`."""
        observed = np.where(strength > _FAINTEST, observed, _FAINTEST * sigma)
        snr, is_weak = np.abs(observed) / sigma, 1.0 * (strength < LOGARITHMIC_ABOVE)
        design, gains = closures.design(), closures.gain_directions(snr)
        return cls(
            0,
            closures.is_closure,
            *on.put((1 / observed, is_weak, 1 - is_weak, np.tile(snr, 2))),
            *(sparse_product(each, on) for each in (design, design.T, gains, gains.T)),
        )

    def degrees(self, rows: slice) -> int:
        return int(self.is_closure[:, rows].sum())

    def __call__(self, model: Array, coordinates: Array) -> Comparison:
        xp, ratio = namespace(model), model * self.inverse_observed
        logs = xp.log(xp.abs(ratio)), xp.atan2(xp.imag(ratio), xp.real(ratio))
        amplitude, phase = _halves(self.to_closures(xp.concat(logs, axis=-1)))
        phase = phase - math.tau * xp.round(phase / math.tau)
        bounded, pull_bounded = self._bounded(amplitude, phase)
        gains = _halves(self._absorbed(self.snr * bounded) / self.snr)
        misfit, pull_misfit = self._misfit(amplitude - gains[0], phase - gains[1])
        residual = -self.snr * misfit

        def pullback(of: Array) -> tuple[Array, Array]:
            of_shares = pull_misfit(of)
            of_closures = self.snr * of_shares - pull_bounded(self.snr * self._absorbed(of_shares))
            of_size, of_angle = _halves(self.from_closures(of_closures))
            return (of_size + 1j * of_angle) / xp.conj(model), coordinates

        log_density = -0.5 * sum_of_products(residual, residual)
        return Comparison(log_density, residual, coordinates, pullback)

    def _absorbed(self, values: Array) -> Array:
        """The part that gains can take up. The map is symmetric, so it is its own pullback."""
        return self.from_gains(self.to_gains(values))

    def _bounded(self, amplitude: Array, phase: Array) -> tuple[Array, Callable[[Array], Array]]:
        """c, or where it is weak a smooth and bounded function of exp(c) that starts as c does."""
        xp, size, angle = namespace(phase), self.is_weak * amplitude, self.is_weak * phase
        tanh, sech = xp.tanh(size), 1 / xp.cosh(size)
        sine = sech * xp.sin(angle)

        def pullback(of: Array) -> Array:
            first, second = _halves(of)
            of_amplitude = first * sech * sech - second * sine * tanh
            return xp.concat((of_amplitude, second * sech * xp.cos(angle)), axis=-1)

        values = tanh + self.is_strong * amplitude, sine + self.is_strong * phase
        return xp.concat(values, axis=-1), pullback

    def _misfit(self, amplitude: Array, phase: Array) -> tuple[Array, Callable[[Array], Array]]:
        """e, or where it is weak exp(e) − 1. The derivative of either is real + i imaginary."""
        xp, angle = namespace(phase), self.is_weak * phase
        size = xp.exp(self.is_weak * amplitude)
        real, imaginary = size * xp.cos(angle), size * xp.sin(angle)

        def pullback(of: Array) -> Array:
            first, second = _halves(of)
            turned = first * real + second * imaginary, second * real - first * imaginary
            return xp.concat(turned, axis=-1)

        values = real - 1 + self.is_strong * amplitude, imaginary + self.is_strong * phase
        return xp.concat(values, axis=-1), pullback


def _halves(values: Array) -> tuple[Array, Array]:
    middle = values.shape[-1] // 2
    return values[..., :middle], values[..., middle:]
