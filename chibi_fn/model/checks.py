"""Faults in a model that would otherwise show only on a worker, or as a sampler that crawls."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from chibi_fn.backend import Array, HostArray, jvp, namespace
from chibi_fn.backend.control import recorded
from chibi_fn.errors import ChibiError
from chibi_fn.model.likelihood.measured_flux import MeasuredFlux
from chibi_fn.model.posterior import Parts, Posterior
from chibi_fn.model.priors import without_slopes
from chibi_fn.model.sky.fields import FieldPrior
from chibi_fn.model.sky.laws import Law

_UNSEEN = 1e-15
_RULES = (
    "Take functions from the array's own namespace and not from NumPy, keep the leading batch "
    "axes, and neither read an array's values nor assign to its items"
)


def check_declarations(posterior: Posterior) -> None:
    """Quick: it plans no transform."""
    model, rows, parameters = posterior.model, posterior.rows, posterior.parameters
    model.blocks(rows)
    if not (parameters.size or model.has_fields):
        raise ChibiError("every parameter of the sky is fixed, so there is nothing to sample")
    if model.gains and (unknown := sorted(model.gains.station_priors.keys() - set(rows.stations))):
        raise ChibiError(f"no station is called {unknown[0]}: there are {', '.join(rows.stations)}")
    if (fluxes := model.find(MeasuredFlux)) and len(fluxes.measurements) != rows.band_count:
        raise ChibiError(
            f"MeasuredFlux needs a measurement, or None, for each of {rows.band_count} bands"
        )
    for entry, linked in parameters.densities.items():
        prior = parameters.priors[entry]
        values = linked.link(prior.centre + prior.scale * np.linspace(-1.1, 0.9, 8))
        _slopes(f"the prior of {entry}", lambda x, of=linked.density: of(*x), {"its value": values})  # type: ignore[misc]
    if law := model.find(Law):
        _check_law(law, np.log(rows.plane_frequencies / law.reference_frequency)[:, None])


def _check_law(law: Law, log_frequency: HostArray) -> None:
    if len(log_frequency) < 2:
        raise ChibiError("a spectral law needs bands at two frequencies or more")
    random = np.random.default_rng(0)
    maps = {
        each.name: each.centre + each.scale * random.normal(size=(1, 1, 16)) for each in law.maps
    }
    slopes = _slopes("the law", lambda at: law.evaluated(at, log_frequency), maps)
    for each, slope in zip(law.maps, slopes, strict=True):
        if not np.any(np.ptp(slope, axis=-2) * each.scale > _UNSEEN):
            raise ChibiError(f"no band sees {each.name}: check the law's frequencies")


def _slopes(
    what: str, formula: Callable[[Sequence[Any]], Any], at: dict[str, HostArray]
) -> list[HostArray]:
    """Of an elementwise `formula`, by each argument. Any that it gives itself must agree."""
    point, found = tuple(at.values()), []
    for name in at:
        along = tuple(np.full_like(each, key == name) for key, each in at.items())
        found.append(_explained(what, jvp, lambda x: without_slopes(formula(x)), point, along))
    if isinstance(result := formula(point), tuple):
        given = result[1] if isinstance(result[1], list | tuple) else [result[1]]
        for name, ours, theirs in zip(at, found, given, strict=False):
            if not np.allclose(ours, theirs, 1e-3, 1e-6 * np.abs(ours).max()):
                raise ChibiError(
                    f"{what}: the slope by {name} is not the derivative of the value. Correct one "
                    "of them, or return the value alone"
                )
    return found


def check_density(posterior: Posterior) -> None:
    """That it can be recorded and differentiated, is finite, and keeps its chains apart."""
    host = posterior.on_host
    positions = 0.1 * np.random.default_rng(0).normal(size=(3, host.size))
    (values, gradient), *alone = (
        _explained("the model", host, at) for at in (positions, *positions[:, None])
    )
    apart = np.ravel([value for value, _ in alone])
    if values.shape != (3,) or not np.allclose(values, apart, 1e-3, 1e-3, equal_nan=True):
        raise ChibiError(f"a piece of the model mixes the chains of a batch. {_RULES}")
    if not (np.isfinite(values).all() and np.isfinite(gradient).all()):
        raise ChibiError(
            "the model's density or its gradient is not finite near the prior's centre"
        )
    if host.model.has_fields:
        _check_field_prior(host, host.split(positions))
        _check_prior_is_unseen(host, host.split(positions))


def _check_field_prior(host: Posterior, parts: Parts) -> None:
    """NUTS and the Metropolis moves use different methods of it, which must be one density."""
    prior, shape = host.model.raster.field_prior, host.model.grid.shape
    assert prior is not None

    @recorded
    def gap(at: Parts) -> Array:
        volume = FieldPrior.log_volume(prior, host.parameters.values(at.scalars), shape)
        whole = host.log_prior(at) + namespace(volume).sum(volume, axis=-1)
        return whole - host.log_prior(at, of_white=True)

    if np.ptp(gap(parts)) > 1e-4:
        raise ChibiError(
            f"the field prior {type(prior).__name__} is not one density: derive it from FieldPrior "
            "and define `__call__`, or from GaussianField and define `deviations` alone"
        )


def _check_prior_is_unseen(host: Posterior, parts: Parts) -> None:
    """The sampler changes σ, ρ and the offsets with the sky held, and never asks the data."""
    parameters, raster = host.parameters, host.model.raster
    offsets = [entry for each in raster.spectrum.offsets(1.0) for entry in each.block().entries]
    step = parameters.coordinates_of(["sigma", "rho"]) + sum(map(parameters.step_of, offsets))
    constants = np.array([0, *(each in parameters.free for each in offsets)])[:, None]
    moved = Parts(parts.fields - constants, parts.scalars + step, parts.gains)
    before, after = map(recorded(host.log_likelihood), host.backend.put((parts, moved)))
    if not np.allclose(before, after, 1e-3, 1e-3):
        raise ChibiError(
            "the data depend on sigma, rho or a spectral offset other than through the maps: "
            "give the piece that derives a value from them a parameter of its own"
        )


def _explained(what: str, function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except KeyError as error:
        raise ChibiError(f"{what} reads {error}, which no piece gives it") from error
    except (TypeError, AttributeError, IndexError, ValueError) as error:
        raise ChibiError(f"{what} cannot be differentiated: {error}. {_RULES}") from error
