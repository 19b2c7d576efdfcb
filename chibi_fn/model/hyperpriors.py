"""The one table of a model's scalars: their names, units and priors."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from chibi_fn.backend import Backend
from chibi_fn.images.grid import UAS
from chibi_fn.model import hyperparameters as priors
from chibi_fn.model.densities import PRIORS, Link, Linked
from chibi_fn.model.hyperparameters import Hyperparameters, Prior, Scalars
from chibi_fn.model.spec import ModelSpec, TemplateParameter
from chibi_fn.model.spectrum import SpectralMap

SIGMA_PRIOR = 0.2
"""Scale of the half-normal prior on the σ of δ."""
_EXP = Link("exp")


class Scalar(NamedTuple):
    """An array of `posterior/` that is not a map or a gain."""

    name: str
    group: str
    """The field of `Hyperparameters` that holds it, after any earlier scalars of that group."""
    priors: Sequence[Prior]
    """One for each entry."""
    link: Link | None
    """None where its value depends on other hyperparameters too."""
    unit: str = ""
    dimension: str = ""
    period: float = 0.0
    """Of an angle that goes round freely, in its unit."""

    @property
    def entries(self) -> list[str]:
        """As `ModelSpec.priors` names them."""
        indices = range(len(self.priors))
        return [f"{self.name}[{n}]" for n in indices] if self.dimension else [self.name]

    def is_free(self, spec: ModelSpec) -> list[bool]:
        pairs = zip(self.entries, self.priors, strict=True)
        return [prior.scale != 0 or entry in spec.priors for entry, prior in pairs]


def scalars_of(spec: ModelSpec, bands: int, beam_pixels: float = 1.0) -> list[Scalar]:
    """It runs no registered code. `beam_pixels` matters only to the priors."""
    flux_scales = [priors.normal(0.0, spec.flux_error)] * bands
    return [
        Scalar(
            "flux", "log_flux", [priors.normal(math.log(spec.flux), spec.flux_prior)], _EXP, "Jy"
        ),
        *(_of_raster(spec, beam_pixels) if spec.raster else ()),
        *_of_spectrum(spec),
        Scalar("flux_scale", "log_flux_scale", flux_scales, _EXP, dimension="band"),
        *(_of_template(each, spec) for each in spec.template_parameters),
        *(_of_large_scale(spec) if spec.large_scale_fwhm else ()),
    ]


def _of_raster(spec: ModelSpec, beam_pixels: float) -> Iterator[Scalar]:
    # CHIBI eq. 18 puts 1% of ρ's prior below the beam.
    rho = priors.log_of_inverse_gamma(1.0, -math.log(0.01) * beam_pixels)
    sigmas = [priors.log_of_half_normal(SIGMA_PRIOR)] + [
        priors.log_of_half_normal(spec.spectral_scale_prior * each.scale)
        if spec.spectral_scale_prior
        else priors.fixed(math.log(each.scale))
        for each in spec.maps
    ]
    yield Scalar("floor", "logit_floor", [priors.logit_of_uniform()], Link("sigmoid"))
    yield Scalar("sigma", "log_sigma", sigmas, _EXP, dimension="map")
    yield Scalar("rho", "log_rho", [rho] * len(sigmas), _EXP, "pixel", "map")


def _of_spectrum(spec: ModelSpec) -> Iterator[Scalar]:
    def offset(each: SpectralMap) -> Prior:
        return priors.normal(each.centre, spec.spectral_offset_prior * each.deviation)

    if spec.law is None and spec.order:
        offsets = [offset(each) for each in spec.maps]
        yield Scalar("alpha_offset", "spectral_offset", offsets, Link(), dimension="term")
    for each in spec.law_maps:
        link = _EXP if each.logarithmic else Link()
        yield Scalar(f"{each.name}_offset", "spectral_offset", [offset(each)], link, each.unit)


def _of_template(parameter: TemplateParameter, spec: ModelSpec) -> Scalar:
    """Each is uniform: between its bounds, round the circle, or over the ways to share the flux."""
    link: Link | None = Link("sigmoid", parameter.upper - parameter.lower, parameter.lower)
    prior = priors.logit_of_uniform() if parameter.upper > parameter.lower else priors.fixed(0.0)
    if parameter.turns:
        link, prior = Link(span=1 / parameter.size), Prior(0.0)
    if parameter.shares:
        link = None
        if sum(each.shares for each in spec.template_parameters) > 1:
            prior = priors.log_of_exponential()
    period = parameter.period if parameter.turns else 0.0
    return Scalar(parameter.stored_name, "template", [prior], link, parameter.unit, period=period)


def _of_large_scale(spec: ModelSpec) -> Iterator[Scalar]:
    group, flux = "large_scale", priors.log_of_half_normal(spec.large_scale_flux)
    yield Scalar("large_scale_flux", group, [flux], _EXP, "Jy")
    yield Scalar("large_scale_index", group, [priors.normal(0.0, float(spec.order > 0))], Link())
    width = Link("exp", spec.large_scale_fwhm / UAS)
    yield Scalar("large_scale_fwhm_uas", group, [priors.fixed(0.0)], width, "uas")


def joint_prior(table: Sequence[Scalar], spec: ModelSpec, backend: Backend) -> Scalars:
    """Each of `spec.priors` takes the place of the table's own."""
    groups: dict[str, list[Prior]] = {name: [] for name in Hyperparameters._fields}
    densities = {}
    for scalar in sorted(table, key=lambda each: Hyperparameters._fields.index(each.group)):
        for entry, prior in zip(scalar.entries, scalar.priors, strict=True):
            if entry in spec.priors and scalar.link is not None:
                density = Linked(PRIORS.make(spec.priors[entry]), scalar.link)
                densities[sum(map(len, groups.values()))] = density
                prior = density.flat_prior(entry, prior, periodic=scalar.period > 0)
            groups[scalar.group].append(prior)
    return Scalars.of(Hyperparameters(**groups), backend, densities)
