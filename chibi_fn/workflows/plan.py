"""From data and options to everything that a run needs, with a reason for each default."""

import uuid
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from chibi_fn import __version__
from chibi_fn.backend import HostArray
from chibi_fn.data.holding_out import hold_out
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.io.run.description import Description, SamplerSettings
from chibi_fn.io.run.observed import band_facts
from chibi_fn.model.spec import ModelSpec
from chibi_fn.workflows import preparation
from chibi_fn.workflows.defaults.centring import with_centring
from chibi_fn.workflows.defaults.data import prepare_data
from chibi_fn.workflows.defaults.grid import choose_grid
from chibi_fn.workflows.defaults.model import choose_model
from chibi_fn.workflows.instrument_options import (
    check_instrument_options,
    with_instrument,
    with_intra_site_anchor,
)
from chibi_fn.workflows.model_pieces import with_pieces
from chibi_fn.workflows.options import ImagingOptions
from chibi_fn.workflows.sampler_choice import choose_sampler

FIRST_DRAWS = 500
"""Per chain, before convergence is first judged."""
MAX_MAP_NUMBERS = 2**25
"""Pixels × (maps + bands), summed over a batch of chains."""
MAX_VISIBILITIES = 5_000_000
MAX_GAIN_LINKS = 50_000_000
"""Visibilities × stations."""


class Plan(NamedTuple):
    description: Description
    bands: list[Observation]
    segments: list[HostArray]
    held_out: tuple[list[Observation], list[HostArray]]
    """The scans to predict and their gain segments, or two empty lists."""


def make_plan(
    inputs: preparation.Input | Sequence[preparation.Input], options: ImagingOptions
) -> Plan:
    check_instrument_options(options)
    notes: list[str] = []
    # Rounding depends on the number of threads, and the plan must not.
    with threadpool_limits(1):
        joined, files = preparation.read_bands(inputs, options, notes)
    raw, chosen = joined.bands, options.chosen()
    options = with_intra_site_anchor(
        raw, preparation.with_dish_names(options, joined.dishes), notes
    )
    most_flux = preparation.whole_flux(raw)
    raw = preparation.select_rows(raw, options, notes)
    with threadpool_limits(1):
        bands, survey = prepare_data(raw, options, notes)
        bands, held = hold_out(bands, options.hold_out)
        grid = choose_grid(survey, options, notes)
        model = choose_model(bands, grid, survey, most_flux, options, notes)
    fitted, predicted = (preparation.gain_segments(each, options) for each in (bands, held))
    model = with_instrument(model, bands, fitted, options, notes)
    model = with_pieces(model, bands, options, notes)
    with threadpool_limits(1):
        model = with_centring(model, survey, options, notes)
    sampler = choose_sampler(bands, model, options)
    _check_size(bands, model, sampler)
    description = Description(
        identity=uuid.uuid4().hex,
        model=model,
        sampler=sampler,
        draws=options.draws or FIRST_DRAWS,
        until_converged=options.draws is None,
        bands=[band_facts(band) for band in bands],
        options={name: _plain(value) for name, value in chosen.items()},
        defaults=notes,
        inputs=files,
        versions={"chibi_fn": __version__} | {n: version(n) for n in ("numpy", "scipy", "zarr")},
        dates=joined.dates,
        remarks=joined.remarks,
        warnings=joined.warnings,
    )
    return Plan(description, bands, fitted, (held, predicted))


def _check_size(bands: Sequence[Observation], model: ModelSpec, sampler: SamplerSettings) -> None:
    numbers = model.grid.size * (model.field_count + len(bands)) * sampler.batch
    links = sum(len(band) * len(band.stations) for band in bands) * model.gains
    for count, limit, what, remedy in (
        (numbers, MAX_MAP_NUMBERS, "pixels × (maps + bands) × batch", "use fewer pixels or bands"),
        (sum(map(len, bands)), MAX_VISIBILITIES, "the number of visibilities", "average more"),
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
