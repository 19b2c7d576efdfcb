"""The likelihood of complex visibilities, with or without station gains."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import scipy.sparse

from chibi_fn.backend import Array, Backend, HostArray, namespace, sum_of_products
from chibi_fn.backend.sparse import sparse_product
from chibi_fn.model.gain_layout import GainSites, amplitude_shear, phase_shear
from chibi_fn.model.phase_links import PhaseLinks
from chibi_fn.model.phase_transfer import PhaseTransfer

PHASE_CONCENTRATION = 1 / math.pi**2
"""Of the von Mises prior on each gain phase (CHIBI eq. 21)."""


class Comparison(NamedTuple):
    """A model set against the data."""

    log_density: Array
    residual: Array
    """(data − model)/σ: two numbers per visibility, in two halves, then those of any prior."""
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
    sites: int
    priors_end: int
    """Where the terms that are white under the prior end, and those for `transfer` begin."""
    transfer: PhaseTransfer | None
    snr: Array
    log_power: Array
    """ln(1 + snr²)"""
    to_data_frame: Array
    """Turns a visibility so that the observed one is real, and divides it by σ."""
    to_gains: Callable[[Array], Array]
    from_gains: Callable[[Array], Array]
    to_terms: Callable[[Array], Array]
    """Gains, to each visibility's ln A, then its φ, each site's φ, and the priors' inputs."""
    from_terms: Callable[[Array], Array]

    @classmethod
    def of(
        cls,
        observed: HostArray,
        sigma: HostArray,
        strength: HostArray,
        sites: GainSites,
        whitener: Any,
        links: PhaseLinks | None,
        on: Backend,
    ) -> "StationGains":
        """See `phase_shear` for `strength`, and `amplitude_whitener` for `whitener`."""
        snr, count = np.abs(observed) / sigma, len(sites.band)
        amplitudes = amplitude_shear(sites, snr, whitener)
        linking = (links.precision(), links.drift_times) if links else ()
        phases = phase_shear(sites, snr, strength, *linking)
        # The mismatch comes as a log ratio of powers, and as the model's phase less the data's.
        estimate = scipy.sparse.block_diag([0.5 * amplitudes.estimate, -phases.estimate])
        spread = scipy.sparse.block_diag([amplitudes.spread, phases.spread])
        to_gains = scipy.sparse.hstack([estimate, spread])
        total, difference = sites.incidence()
        unknowns = scipy.sparse.eye_array(phases.spread.shape[0], format="csr")
        phase, drift = unknowns[:count], unknowns[count:]
        terms = [[total, None], [None, difference @ phase], [None, phase]]
        terms += [[whitener, None], [None, drift], *([[None, links.changes]] if links else [])]
        to_terms = scipy.sparse.block_array(terms)
        return cls(
            spread.shape[1],
            count,
            2 * (len(snr) + count) + drift.shape[0],
            PhaseTransfer.of(links, on) if links else None,
            *on.put((snr, np.log1p(snr**2), np.exp(-1j * np.angle(observed)) / sigma)),
            *(sparse_product(each, on) for each in (to_gains, to_gains.T, to_terms, to_terms.T)),
        )

    def __call__(self, model: Array, coordinates: Array) -> Comparison:
        xp, count = namespace(model), model.shape[-1]
        turned = model * self.to_data_frame
        size, angle = xp.abs(turned), xp.atan2(xp.imag(turned), xp.real(turned))
        power = size * size
        mismatch = self.log_power - xp.log(1 + power)
        gains = self.to_gains(xp.concat((mismatch, angle, coordinates), axis=-1))
        terms, priors_start = self.to_terms(gains), 2 * count + self.sites
        amplitude, phase = size * xp.exp(terms[..., :count]), angle + terms[..., count : 2 * count]
        # The residual is resolved along and across the model, which needs no complex exponential.
        along, across = self.snr * xp.cos(phase) - amplitude, self.snr * xp.sin(-phase)
        residual = xp.concat((along, across, -terms[..., priors_start : self.priors_end]), axis=-1)
        gain_phase, white = terms[..., 2 * count : priors_start], residual.shape[-1]
        log_density = -0.5 * sum_of_products(residual, residual)
        log_density += PHASE_CONCENTRATION * xp.sum(xp.cos(gain_phase), axis=-1)
        if self.transfer:
            log_prior, force, pull_transfer = self.transfer(terms[..., self.priors_end :])
            log_density, residual = log_density + log_prior, xp.concat((residual, force), axis=-1)

        def pullback(of: Array) -> tuple[Array, Array]:
            of_size, of_angle = of[..., :count] * amplitude, of[..., count : 2 * count] * amplitude
            of_phase = -PHASE_CONCENTRATION * xp.sin(gain_phase)
            of_terms = [of_size, of_angle, of_phase, of[..., 2 * count : white]]
            of_terms += [pull_transfer(of[..., white:])] if self.transfer else []
            back = self.from_gains(self.from_terms(xp.concat(of_terms, axis=-1)))
            of_size = of_size - back[..., :count] * (2 * power / (1 + power))
            of_angle = of_angle + back[..., count : 2 * count]
            return (of_size + 1j * of_angle) / xp.conj(model), back[..., 2 * count :]

        return Comparison(log_density, residual, gains[..., : 2 * self.sites], pullback)
