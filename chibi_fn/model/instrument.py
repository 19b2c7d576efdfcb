"""The likelihood of complex visibilities, with or without station gains."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import scipy.sparse

from chibi_fn.backend import Array, Backend, HostArray, namespace, sum_of_products
from chibi_fn.backend.sparse import sparse_product
from chibi_fn.model.gain_layout import GainSites, gain_matrices

PHASE_CONCENTRATION = 1 / math.pi**2
"""Of the von Mises prior on each gain phase (CHIBI eq. 21)."""


class Comparison(NamedTuple):
    """A model set against the data."""

    log_density: Array
    residual: Array
    """(data − model)/σ: two numbers per visibility, in two halves, then any Gaussian prior's."""
    gains: Array
    """All log amplitudes, then all phases."""
    pullback: Callable[[Array], tuple[Array, Array]]
    """From `residual`, the gradient for the model visibilities and the instrument's coordinates.

    From white noise in its place, a draw whose covariance is the Gauss-Newton curvature.
    """


class Instrument(Protocol):
    size: int
    """The number of coordinates to sample."""

    def __call__(self, model: Array, coordinates: Array) -> Comparison: ...

    def degrees(self, rows: slice) -> int:
        """How many real numbers are fitted in these visibilities: the divisor of a reduced χ²."""
        return 2 * int(rows.stop - rows.start)


@dataclass(frozen=True)
class Calibrated(Instrument):
    """Every gain is one."""

    observed: Array
    inverse_sigma: Array
    size: int = 0

    def __call__(self, model: Array, coordinates: Array) -> Comparison:
        xp, count = namespace(model), model.shape[-1]
        misfit = (self.observed - model) * self.inverse_sigma
        residual = xp.concat((xp.real(misfit), xp.imag(misfit)), axis=-1)

        def pullback(of: Array) -> tuple[Array, Array]:
            return (of[..., :count] + 1j * of[..., count:]) * self.inverse_sigma, coordinates

        return Comparison(
            -0.5 * sum_of_products(residual, residual), residual, coordinates, pullback
        )


@dataclass(frozen=True)
class StationGains(Instrument):
    """V_obs = g₁ conj(g₂) V + noise, with g = exp(ln A + iφ) per band, segment and station.

    The sampler moves the gains' departure from an estimate of the best gains for the current image.
    That is a shear, so the posterior is unchanged, but image and gains become nearly independent.
    """

    size: int
    snr: Array
    log_power: Array
    """ln(1 + snr²)"""
    to_data_frame: Array
    """Turns a visibility so that the observed one is real, and divides it by σ."""
    inverse_prior: Array
    to_gains: Callable[[Array], Array]
    from_gains: Callable[[Array], Array]
    to_baselines: Callable[[Array], Array]
    from_baselines: Callable[[Array], Array]

    @classmethod
    def of(
        cls,
        observed: HostArray,
        sigma: HostArray,
        strength: HostArray,
        sites: GainSites,
        prior: HostArray,
        on: Backend,
    ) -> "StationGains":
        """See `gain_matrices` for `strength` and `prior`."""
        snr, count = np.abs(observed) / sigma, len(sigma)
        matrices = gain_matrices(sites, snr, strength, prior)
        # The mismatch comes as a log ratio of powers, and as the model's phase less the data's.
        estimate = matrices.estimate * np.repeat([0.5, -1.0], count)
        to_gains = scipy.sparse.hstack([estimate, matrices.spread])
        products = (to_gains, to_gains.T, matrices.baselines, matrices.baselines.T)
        return cls(
            matrices.spread.shape[1],
            *on.put((snr, np.log1p(snr**2), np.exp(-1j * np.angle(observed)) / sigma, 1 / prior)),
            *(sparse_product(matrix, on) for matrix in products),
        )

    def __call__(self, model: Array, coordinates: Array) -> Comparison:
        xp, count, sites = namespace(model), model.shape[-1], self.inverse_prior.shape[0]
        turned = model * self.to_data_frame
        size, angle = xp.abs(turned), xp.atan2(xp.imag(turned), xp.real(turned))
        power = size * size
        mismatch = self.log_power - xp.log(1 + power)
        gains = self.to_gains(xp.concat((mismatch, angle, coordinates), axis=-1))
        baseline = self.to_baselines(gains)
        amplitude, phase = size * xp.exp(baseline[..., :count]), angle + baseline[..., count:]
        # The residual is resolved along and across the model, which needs no complex exponential.
        along, across = self.snr * xp.cos(phase) - amplitude, self.snr * xp.sin(-phase)
        residual = xp.concat((along, across, gains[..., :sites] * -self.inverse_prior), axis=-1)
        log_density = -0.5 * sum_of_products(residual, residual)
        log_density += PHASE_CONCENTRATION * xp.sum(xp.cos(gains[..., sites:]), axis=-1)

        def pullback(of: Array) -> tuple[Array, Array]:
            of_baseline = of[..., : 2 * count] * xp.concat((amplitude, amplitude), axis=-1)
            of_phase_prior = -PHASE_CONCENTRATION * xp.sin(gains[..., sites:])
            of_priors = xp.concat(
                (of[..., 2 * count :] * self.inverse_prior, of_phase_prior), axis=-1
            )
            back = self.from_gains(self.from_baselines(of_baseline) + of_priors)
            of_size = of_baseline[..., :count] - back[..., :count] * (2 * power / (1 + power))
            of_angle = of_baseline[..., count:] + back[..., count : 2 * count]
            return (of_size + 1j * of_angle) / xp.conj(model), back[..., 2 * count :]

        return Comparison(log_density, residual, gains, pullback)
