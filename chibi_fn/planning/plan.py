"""From data and options to everything that a run needs, with a reason for each default."""

import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from chibi_fn import __version__
from chibi_fn.backend import Backend, HostArray
from chibi_fn.data.holding_out import hold_out
from chibi_fn.data.observation import Observation
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.io.run.decision import Decision
from chibi_fn.io.run.description import Description, SamplerSettings
from chibi_fn.io.run.observed import band_facts
from chibi_fn.model.checks import check_declarations, check_density
from chibi_fn.model.composition import Model
from chibi_fn.model.likelihood.measured_flux import MeasuredFlux
from chibi_fn.model.piece import describe, require_current
from chibi_fn.model.posterior import Posterior
from chibi_fn.model.sky.raster import Raster
from chibi_fn.planning import preparation
from chibi_fn.planning.detection import with_detection
from chibi_fn.planning.joining import Joined
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.recipe.centring import with_centring
from chibi_fn.planning.recipe.data import prepare_data
from chibi_fn.planning.recipe.grid import choose_grid, require_flat
from chibi_fn.planning.recipe.instrument import choose_instrument, gain_quantities
from chibi_fn.planning.recipe.noise import with_doubts
from chibi_fn.planning.recipe.outer_flux import flux_terms, outer_flux, whole_sky
from chibi_fn.planning.recipe.priors import with_priors
from chibi_fn.planning.recipe.raster import choose_raster
from chibi_fn.planning.sampler_choice import choose_sampler

FIRST_DRAWS = 500
"""Per chain, before convergence is first judged."""
MAX_MAP_NUMBERS = 2**25
"""Pixels × (maps + bands), summed over a batch of chains."""
_WIDEST_FIELD = 0.5
"""Radians. No flat field is so wide."""
MAX_VISIBILITIES = 5_000_000
MAX_GAIN_LINKS = 50_000_000
"""Visibilities × stations."""


class Plan(NamedTuple):
    description: Description
    bands: list[Observation]
    segments: list[HostArray]
    held_out: tuple[list[Observation], list[HostArray]]
    """The scans to predict and their gain segments, or two empty lists."""


@contextmanager
def _on_one_thread() -> Iterator[None]:
    """Rounding depends on the number of threads, and a plan must not."""
    with threadpool_limits(1):
        yield


@_on_one_thread()
def make_plan(inputs: preparation.Inputs, options: ImagingOptions) -> Plan:
    """With the built-in model."""
    gain_quantities(options)
    decisions: list[Decision] = []
    joined, chosen = preparation.read_bands(inputs, options, decisions), options.chosen()
    options = preparation.with_dish_names(options, joined.dishes)
    outer = outer_flux(joined.bands, options, decisions)
    raw = preparation.select_rows(joined.bands, outer, options, decisions)
    options = with_detection(raw, options, decisions)
    bands, likelihood, survey = prepare_data(raw, outer.fwhm, options, decisions)
    bands, held = hold_out(bands, options.hold_out)
    fitted, predicted = (preparation.gain_segments(each, options) for each in (bands, held))
    rows = Visibilities.of(bands, fitted)

    grid = choose_grid(survey, options, decisions)
    raster = choose_raster(bands, grid, survey, outer, options, decisions)
    instrument = choose_instrument(rows, survey, options, decisions)
    sky = whole_sky(raster, outer, bands, decisions)
    terms = flux_terms(raster, outer, bands, options)
    model = with_priors(
        Model(sky, instrument, [with_doubts(likelihood, bands, survey), *terms]), rows, options
    )
    model = with_centring(model, survey, options, decisions)

    description = _described(model, rows, joined._replace(bands=bands), options, decisions)
    given = {name: _plain(each) for name, each in chosen.items()}
    return Plan(replace(description, options=given), bands, fitted, (held, predicted))


@_on_one_thread()
def plan_with(model: Model, inputs: preparation.Inputs, options: ImagingOptions) -> Plan:
    """With a model that the user has composed. The data are fitted as they are."""
    require_current(model)
    describe(model, np.shape)  # Refuses what cannot be stored.
    transfer = bool(model.gains and model.gains.transfer)
    options = replace(options, gains=not model.is_calibrated, phase_transfer=transfer)
    decisions: list[Decision] = []
    joined = preparation.read_bands(inputs, options, decisions, keep_wild=True)
    if joined.is_reordered and model.find(MeasuredFlux) is not None:
        raise ChibiError("with MeasuredFlux, give the bands and their fluxes from low frequency up")
    if model.has_image:
        _check_raster(model.raster, joined.bands)
    segments = preparation.gain_segments(joined.bands, options)
    rows = Visibilities.of(joined.bands, segments)
    describe([each.prior for each in model.declared(rows)], np.shape)  # Refuses quantities.
    description = _described(model, rows, joined, options, decisions, is_own=True)
    return Plan(description, joined.bands, segments, ([], []))


def _check_raster(raster: Raster, bands: Sequence[Observation]) -> None:
    """A number in another unit would otherwise give a meaningless image."""
    grid, frequencies = raster.grid, [band.band_frequency for band in bands]
    sizes = [grid.nx * grid.dx, grid.ny * grid.dy, getattr(raster.mean, "fwhm", grid.dx)]
    if not (min(sizes) > 0 and max(sizes) < _WIDEST_FIELD):
        raise ChibiError(f"a raster's sizes are in radians, such as 150 * UAS, not {max(sizes):g}")
    if not frequencies[0] / 100 < raster.reference_frequency < 100 * frequencies[-1]:
        raise ChibiError(f"a reference frequency is in hertz, not {raster.reference_frequency:g}")
    if not raster.flux > 0:
        raise ChibiError("a raster's flux must be positive")
    require_flat(bands, grid, "the field")


def _described(
    model: Model,
    rows: Visibilities,
    joined: Joined,
    options: ImagingOptions,
    decisions: list[Decision],
    *,
    is_own: bool = False,
) -> Description:
    description = Description(
        identity=uuid.uuid4().hex,
        model=model,
        blocks=model.blocks(rows),
        sampler=choose_sampler(rows, model, options),
        draws=options.draws or FIRST_DRAWS,
        until_converged=options.draws is None,
        ess=options.ess,
        bands=[band_facts(band) for band in joined.bands],
        options={},
        decisions=decisions,
        inputs=joined.files,
        versions={"chibi_fn": __version__} | {n: version(n) for n in ("numpy", "scipy", "zarr")},
        dates=joined.dates,
        remarks=joined.remarks,
        warnings=joined.warnings,
    )
    _check_size(rows, model, description.sampler)
    posterior = Posterior.of(model, rows, Backend(precision=description.sampler.precision))
    check_declarations(posterior)
    if is_own or model.own_definitions():
        check_density(posterior)
    return description


def _check_size(rows: Visibilities, model: Model, sampler: SamplerSettings) -> None:
    images = model.grid.size * rows.band_count if model.has_image else 0
    numbers = (model.map_numbers * model.has_fields + images) * sampler.batch
    stations = [len(np.unique(rows.ends[:, rows.band == n])) for n in range(rows.band_count)]
    links = 0 if model.is_calibrated else int(np.bincount(rows.band) @ stations)
    for count, limit, what, remedy in (
        (numbers, MAX_MAP_NUMBERS, "pixels × (maps + bands) × batch", "use fewer pixels or bands"),
        (len(rows), MAX_VISIBILITIES, "the number of visibilities", "average more"),
        (links, MAX_GAIN_LINKS, "visibilities × stations", "average more, or fit no gains"),
    ):
        if count > limit:
            raise ChibiError(f"{what} is {count:,}, over the limit of {limit:,}: {remedy}")


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, int | float | str | dict) else str(value)
