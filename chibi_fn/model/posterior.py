"""The posterior: the pieces composed into one log density with its gradient."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, namespace
from chibi_fn.data.observation import Observation
from chibi_fn.images.grid import Grid
from chibi_fn.model import hyperparameters as priors
from chibi_fn.model.field_prior import FieldPrior, gaussian_mean_image
from chibi_fn.model.hyperparameters import Hyperparameters, Prior, Scalars
from chibi_fn.model.instrument import Comparison, Instrument
from chibi_fn.model.instrument_choice import build_instrument
from chibi_fn.model.sky import Maps, Sky
from chibi_fn.model.spec import ModelSpec
from chibi_fn.model.spectrum import Polynomial, SpectralLaw
from chibi_fn.model.transform import Transform, plan_transform

SIGMA_PRIOR = 0.2
"""Scale of the half-normal prior on the σ of δ."""


class Blocks(NamedTuple):
    """The parts of a position, in order."""

    fields: Array
    """[..., maps, pixels]: ln I₀ up to a constant, then each spectral map less its offset."""
    scalars: Array
    instrument: Array

    def join(self) -> Array:
        xp = namespace(self.fields)
        fields = xp.reshape(self.fields, (*self.scalars.shape[:-1], -1))
        return xp.concat((fields, self.scalars, self.instrument), axis=-1)


class Variables(NamedTuple):
    """A position with its hyperparameters worked out, or a gradient for those."""

    fields: Array
    hyper: Hyperparameters[Array]
    instrument: Array


class Prediction(NamedTuple):
    maps: Maps
    comparison: Comparison
    pullback: Callable[[Array], Variables]
    """`comparison.pullback`, carried on to the fields and hyperparameters."""


Term: TypeAlias = Callable[[Variables], tuple[Array, Variables]]
"""A part of the log density, with its gradient."""


@dataclass(frozen=True)
class Posterior:
    """Call it on positions `[..., size]` for the unnormalised log density and its gradient."""

    shape: tuple[int, int]
    scalars: Scalars
    field_prior: FieldPrior
    sky: Sky
    transforms: tuple[Transform, ...]
    band_rows: tuple[slice, ...]
    instrument: Instrument

    @cached_property
    def field_shape(self) -> tuple[int, int]:
        return 1 + self.sky.law.map_count, math.prod(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.field_shape) + self.scalars.size + self.instrument.size

    def split(self, position: Array) -> Blocks:
        start = math.prod(self.field_shape)
        end = start + self.scalars.size
        shape = (*position.shape[:-1], *self.field_shape)
        fields = namespace(position).reshape(position[..., :start], shape)
        return Blocks(fields, position[..., start:end], position[..., end:])

    def variables(self, position: Array) -> Variables:
        fields, scalars, instrument = self.split(position)
        return Variables(fields, self.scalars.values(scalars), instrument)

    def __call__(self, position: Array) -> tuple[Array, Array]:
        return self.with_hyperprior(self.conditional, position)

    def log_density(self, position: Array) -> Array:
        """The value alone, at half the cost."""
        variables = self.variables(position)
        prior = self.field_prior(variables.fields, variables.hyper, variables.hyper)[0]
        hyperprior = self.scalars.log_prior(self.split(position).scalars)[0]
        return self.predict(variables).comparison.log_density + prior + hyperprior

    def with_hyperprior(self, term: Term, position: Array) -> tuple[Array, Array]:
        """`term` plus the hyperprior, as a log density of positions."""
        fields, scalars, instrument = self.split(position)
        value, gradient = term(Variables(fields, self.scalars.values(scalars), instrument))
        prior, of_scalars = self.scalars.log_prior(scalars)
        of_scalars += self.scalars.pullback(gradient.hyper)
        return value + prior, Blocks(gradient.fields, of_scalars, gradient.instrument).join()

    def conditional(self, variables: Variables) -> tuple[Array, Variables]:
        """The density of data, gains and fields, given the hyperparameters."""
        _, comparison, pullback = self.predict(variables)
        of_fields, of_hyper, of_instrument = pullback(comparison.residual)
        prior, force, of_hyper = self.field_prior(variables.fields, variables.hyper, of_hyper)
        force += of_fields
        return comparison.log_density + prior, Variables(force, of_hyper, of_instrument)

    def predict(self, variables: Variables) -> Prediction:
        xp = namespace(variables.fields)
        maps, pull_sky = self.sky(variables.fields, variables.hyper)
        images = xp.reshape(maps.bands, (*maps.bands.shape[:-1], *self.shape))
        model = [each.forward(images[..., band, :, :]) for band, each in enumerate(self.transforms)]
        comparison = self.instrument(xp.concat(model, axis=-1), variables.instrument)

        def pullback(residual: Array) -> Variables:
            of_model, of_instrument = comparison.pullback(residual)
            pairs = zip(self.transforms, self.band_rows, strict=True)
            of_images = [each.adjoint(of_model[..., rows]) for each, rows in pairs]
            of_bands = xp.reshape(xp.concat(of_images, axis=-2), maps.bands.shape)
            return Variables(*pull_sky(of_bands), of_instrument)

        return Prediction(maps, comparison, pullback)


def build_posterior(
    bands: Sequence[Observation],
    segments: Sequence[HostArray],
    spec: ModelSpec,
    backend: Backend,
    *,
    law: SpectralLaw | None = None,
    mean_image: HostArray | None = None,
) -> Posterior:
    """`segments` gives, for each band, the gain segment of each row."""
    grid, law = spec.grid, law or Polynomial(spec.order)
    shape = gaussian_mean_image(grid, spec.mean_fwhm) if mean_image is None else mean_image
    log_frequency = np.log([[band.band_frequency / spec.reference_frequency] for band in bands])
    ends = accumulate(map(len, bands), initial=0)
    return Posterior(
        grid.shape,
        Scalars.of(_hyperpriors(bands, spec, law.map_count), backend),
        FieldPrior.on(shape, backend),
        Sky(law, backend.asarray(log_frequency)),
        tuple(
            plan_transform(grid, band.u, band.v, backend=backend, pixel_shape=spec.pixel_shape)
            for band in bands
        ),
        tuple(slice(*pair) for pair in pairwise(ends)),
        build_instrument(bands, segments, spec, backend),
    )


def beam(bands: Sequence[Observation]) -> float:
    """The resolution in radians: one over the longest baseline."""
    return 1 / max(float(band.baseline_length.max()) for band in bands)


def beam_in_pixels(bands: Sequence[Observation], grid: Grid) -> float:
    return beam(bands) / math.sqrt(grid.dx * grid.dy)


def _hyperpriors(
    bands: Sequence[Observation], spec: ModelSpec, spectral_maps: int
) -> Hyperparameters[Sequence[Prior]]:
    # CHIBI eq. 18 puts 1% of ρ's prior below the beam.
    rho = priors.log_of_inverse_gamma(1.0, -math.log(0.01) * beam_in_pixels(bands, spec.grid))
    scale = spec.spectral_scale_prior
    spectral_sigma = priors.log_of_half_normal(scale) if scale else priors.fixed(0.0)
    return Hyperparameters(
        log_sigma=[priors.log_of_half_normal(SIGMA_PRIOR), *[spectral_sigma] * spectral_maps],
        log_rho=[rho] * (1 + spectral_maps),
        logit_floor=[priors.logit_of_uniform()],
        log_flux=[priors.normal(math.log(spec.flux), spec.flux_prior)],
        spectral_offset=[priors.normal(0.0, spec.spectral_offset_prior)] * spectral_maps,
        log_flux_scale=[priors.normal(0.0, spec.flux_error)] * len(bands),
    )
