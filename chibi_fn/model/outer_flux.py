"""Flux beyond the image: a large-scale component, and measurements of the whole source."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, namespace, sum_of_products
from chibi_fn.data.observation import Observation
from chibi_fn.model.hyperparameters import Hyperparameters

Hyper: TypeAlias = Hyperparameters[Array]
AddGradient: TypeAlias = Callable[[Array, Hyper], Hyper]
"""Adds the gradient that a cotangent gives."""

_DEEPEST_FALL = 40.0
"""Keeps out subnormal numbers, which are slow."""


def gaussian_fall(fwhm: Array, baseline: HostArray) -> Array:
    """−ln(V/flux) of a circular Gaussian."""
    return (math.pi * fwhm * baseline) ** 2 / (4 * math.log(2))


@dataclass(frozen=True)
class LargeScale:
    """A circular Gaussian on the phase centre, with a power-law spectrum. It needs no pixels.

    Its hyperparameters are ln flux, the index, and ln(FWHM/usual FWHM).
    """

    log_frequency: Array
    """[bands]"""
    falls: tuple[Array, ...]
    """Of each band's rows, at the usual FWHM."""

    @classmethod
    def of(
        cls, bands: Sequence[Observation], log_frequency: HostArray, fwhm: float, backend: Backend
    ) -> "LargeScale":
        falls = tuple(gaussian_fall(fwhm, band.baseline_length) for band in bands)
        return cls(*backend.put((log_frequency, falls)))

    def flux(self, hyper: Hyper) -> tuple[Array, AddGradient]:
        """`[..., bands]`"""
        xp, own = namespace(hyper.large_scale), hyper.large_scale
        flux = xp.exp(own[..., :1] + own[..., 1:2] * self.log_frequency)

        def pullback(of_flux: Array, of: Hyper) -> Hyper:
            of_log = of_flux * flux
            of_index = sum_of_products(of_log, self.log_frequency)
            added = xp.stack((xp.sum(of_log, axis=-1), of_index, 0 * of_index), axis=-1)
            return of._replace(large_scale=of.large_scale + added)

        return flux, pullback

    def __call__(self, hyper: Hyper, band_rows: Sequence[slice]) -> tuple[Array, AddGradient]:
        """Its visibilities as the array sees them: times each band's flux scale."""
        xp, (flux, pull_flux) = namespace(hyper.large_scale), self.flux(hyper)
        scale, area = xp.exp(hyper.log_flux_scale), xp.exp(2 * hyper.large_scale[..., 2:])
        falls = [xp.minimum(area * each, _DEEPEST_FALL) for each in self.falls]
        seen = flux * scale
        parts = [seen[..., n : n + 1] * xp.exp(-fall) for n, fall in enumerate(falls)]

        def pullback(of_model: Array, of: Hyper) -> Hyper:
            pairs = zip(band_rows, parts, strict=True)
            of_logs = [xp.real(of_model[..., rows]) * part for rows, part in pairs]
            of_scale = xp.stack([xp.sum(each, axis=-1) for each in of_logs], axis=-1)
            of_width = -2 * sum(map(sum_of_products, of_logs, falls))
            added = xp.stack((0 * of_width, 0 * of_width, of_width), axis=-1)
            of = of._replace(
                large_scale=of.large_scale + added, log_flux_scale=of.log_flux_scale + of_scale
            )
            return pull_flux(of_scale / flux, of)

        return xp.concat(parts, axis=-1), pullback


def total_flux(
    bands: Array, hyper: Hyper, large_scale: LargeScale | None
) -> tuple[Array, Array, AddGradient]:
    """Of the sky itself at each band, from the `bands[..., bands, pixels]` that the array sees.

    Also gives its slope by any pixel of its band, and the pullback to the hyperparameters.
    """
    xp = namespace(bands)
    unscaled = xp.exp(-hyper.log_flux_scale)
    in_field = xp.sum(bands, axis=-1) * unscaled
    outside, pull_outside = large_scale.flux(hyper) if large_scale else (0.0, lambda _, of: of)

    def pullback(of_total: Array, of: Hyper) -> Hyper:
        of = of._replace(log_flux_scale=of.log_flux_scale - of_total * in_field)
        return pull_outside(of_total, of)

    return in_field + outside, unscaled, pullback


@dataclass(frozen=True)
class MeasuredFlux:
    """Arrays `[bands]`."""

    flux: Array
    inverse_error: Array
    """Zero at a band with no measurement."""

    @classmethod
    def of(cls, measured: Sequence[Sequence[float] | None], backend: Backend) -> "MeasuredFlux":
        flux, error = np.array([each or (0.0, np.inf) for each in measured], float).T
        return cls(*backend.put((flux, 1 / error)))
