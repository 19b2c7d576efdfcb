"""The posterior: the pieces composed into one log density with its gradient."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

import numpy as np

from chibi_fn.backend import Array, Backend, HostArray, namespace, sum_of_products
from chibi_fn.data.observation import Observation
from chibi_fn.images.grid import Grid
from chibi_fn.model.field_prior import FieldPrior, gaussian_mean_image
from chibi_fn.model.hyperparameters import Hyperparameters, Scalars
from chibi_fn.model.hyperpriors import joint_prior, scalars_of
from chibi_fn.model.instrument import Comparison, Instrument
from chibi_fn.model.instrument_choice import build_instrument
from chibi_fn.model.outer_flux import AddGradient, LargeScale, MeasuredFlux, total_flux
from chibi_fn.model.pin import Pin
from chibi_fn.model.sky import Maps, Sky, TemplateSky
from chibi_fn.model.spec import ModelSpec
from chibi_fn.model.template_image import TemplateImage
from chibi_fn.model.transform import Transform, plan_transform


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
    pullback: Callable[..., Variables]
    """`comparison.pullback`, carried on to the fields and hyperparameters."""


Term: TypeAlias = Callable[[Variables], tuple[Array, Variables]]
"""A part of the log density, with its gradient."""


@dataclass(frozen=True)
class Posterior:
    """Call it on positions `[..., size]` for the unnormalised log density and its gradient."""

    shape: tuple[int, int]
    scalars: Scalars
    field_prior: FieldPrior
    sky: Sky | TemplateSky
    transforms: tuple[Transform, ...]
    band_rows: tuple[slice, ...]
    instrument: Instrument
    spec: ModelSpec
    template: TemplateImage | None
    large_scale: LargeScale | None
    measured: MeasuredFlux | None
    pin: Pin | None

    @cached_property
    def field_shape(self) -> tuple[int, int]:
        return self.spec.field_count, math.prod(self.shape)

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
        comparison = self.predict(self.variables(position)).comparison
        return comparison.log_density + self.log_prior(position)

    def log_prior(self, position: Array) -> Array:
        """Of the fields and the scalars."""
        fields, hyper, _ = self.variables(position)
        hyperprior = self.scalars.log_prior(self.split(position).scalars)[0]
        return self.field_prior(fields, hyper, hyper)[0] + hyperprior

    def with_hyperprior(self, term: Term, position: Array) -> tuple[Array, Array]:
        """`term` plus the hyperprior, as a log density of positions."""
        fields, scalars, instrument = self.split(position)
        value, gradient = term(Variables(fields, self.scalars.values(scalars), instrument))
        prior, of_scalars = self.scalars.log_prior(scalars)
        of_scalars += self.scalars.pullback(gradient.hyper)
        return value + prior, Blocks(gradient.fields, of_scalars, gradient.instrument).join()

    def conditional(
        self, variables: Variables, *, normalised: bool = True
    ) -> tuple[Array, Variables]:
        """The density of data, gains and fields, given the hyperparameters.

        Unless `normalised`, it leaves out the determinant of the fields' precision.
        """
        _, comparison, pullback = self.predict(variables)
        of_fields, of_hyper, of_instrument = pullback(comparison.residual)
        prior, force, of_hyper = self.field_prior(
            variables.fields, variables.hyper, of_hyper, normalised=normalised
        )
        force += of_fields
        return comparison.log_density + prior, Variables(force, of_hyper, of_instrument)

    def predict(self, variables: Variables) -> Prediction:
        xp, hyper = namespace(variables.fields), variables.hyper
        maps, pull_sky = self.sky(variables.fields, hyper)
        images = xp.reshape(maps.bands, (*maps.bands.shape[:-1], *self.shape))
        parts = [each.forward(images[..., band, :, :]) for band, each in enumerate(self.transforms)]
        model = xp.concat(parts, axis=-1)
        if self.large_scale:
            wide, pull_wide = self.large_scale(hyper, self.band_rows)
            model = model + wide
        comparison = self.instrument(model, variables.instrument)

        def pullback(residual: Array, of_pixels: Array | None = None) -> Variables:
            of_model, of_instrument = comparison.pullback(residual)
            pairs = zip(self.transforms, self.band_rows, strict=True)
            of_images = [each.adjoint(of_model[..., rows]) for each, rows in pairs]
            of_bands = xp.reshape(xp.concat(of_images, axis=-2), maps.bands.shape)
            of_fields, of = pull_sky(of_bands if of_pixels is None else of_bands + of_pixels)
            return Variables(
                of_fields, pull_wide(of_model, of) if self.large_scale else of, of_instrument
            )

        prediction = Prediction(maps, comparison, pullback)
        if self.pin:
            prediction = _with_residual(prediction, *self.pin(maps.bands))
        if self.measured:
            total, by_pixel, pull_total = total_flux(maps.bands, hyper, self.large_scale)
            weight = self.measured.inverse_error
            prediction = _with_residual(
                prediction,
                (self.measured.flux - total) * weight,
                lambda of: (of * weight * by_pixel)[..., None],
                lambda of, of_hyper: pull_total(of * weight, of_hyper),
            )
        return prediction


def _with_residual(
    prediction: Prediction,
    misfit: Array,
    to_pixels: Callable[[Array], Array],
    add_to_hyper: AddGradient = lambda _, of_hyper: of_hyper,
) -> Prediction:
    """A prior on the images joins the residual, so that the sampler's metric knows of it."""
    maps, seen, pull_seen = prediction
    count = seen.residual.shape[-1]
    comparison = seen._replace(
        log_density=seen.log_density - 0.5 * sum_of_products(misfit, misfit),
        residual=namespace(misfit).concat((seen.residual, misfit), axis=-1),
    )

    def pullback(residual: Array, of_pixels: Array | None = None) -> Variables:
        own = to_pixels(residual[..., count:])
        of = pull_seen(residual[..., :count], own if of_pixels is None else own + of_pixels)
        return of._replace(hyper=add_to_hyper(residual[..., count:], of.hyper))

    return Prediction(maps, comparison, pullback)


def build_posterior(
    bands: Sequence[Observation], segments: Sequence[HostArray], spec: ModelSpec, backend: Backend
) -> Posterior:
    """`segments` gives, for each band, the gain segment of each row."""
    grid, table = spec.grid, scalars_of(spec, len(bands), beam_in_pixels(bands, spec.grid))
    log_frequency = np.log([band.band_frequency / spec.reference_frequency for band in bands])
    sky = Sky(spec.log_ratio(), backend.asarray(log_frequency[:, None]))
    template = TemplateImage.of(spec, backend) if spec.template else None
    is_fitted = any(any(each.is_free(spec)) for each in table if each.group == "template")
    ends = accumulate(map(len, bands), initial=0)
    return Posterior(
        grid.shape,
        joint_prior(table, spec, backend),
        FieldPrior.on(_mean_shape(spec), backend, template if is_fitted else None),
        TemplateSky(sky, template) if template and not spec.raster else sky,
        tuple(
            plan_transform(grid, band.u, band.v, backend=backend, pixel_shape=spec.pixel_shape)
            for band in bands
        ),
        tuple(slice(*pair) for pair in pairwise(ends)),
        build_instrument(bands, segments, spec, backend),
        spec,
        template,
        LargeScale.of(bands, log_frequency, spec.large_scale_fwhm, backend)
        if spec.large_scale_fwhm
        else None,
        MeasuredFlux.of(spec.total_flux, backend) if spec.total_flux else None,
        backend.put(Pin.on(grid, spec.pin, beam(bands), len(bands))) if spec.pin else None,
    )


def _mean_shape(spec: ModelSpec) -> HostArray:
    """The Gaussian, or the template with each parameter in the middle of its range."""
    if not spec.template:
        return gaussian_mean_image(spec.grid, spec.mean_fwhm)
    image, _ = TemplateImage.of(spec, Backend())(np.zeros((1, len(spec.template_parameters))))
    return np.asarray(image).reshape(spec.grid.shape)


def beam(bands: Sequence[Observation]) -> float:
    """The resolution in radians: one over the longest baseline."""
    return 1 / max(float(band.baseline_length.max()) for band in bands)


def beam_in_pixels(bands: Sequence[Observation], grid: Grid) -> float:
    return beam(bands) / math.sqrt(grid.dx * grid.dy)
