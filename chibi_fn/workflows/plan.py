"""From data and options to everything that a run needs, with a reason for each default."""

import math
import uuid
from collections.abc import Sequence
from importlib.metadata import version
from typing import Any, NamedTuple

import numpy as np

from chibi_fn import __version__
from chibi_fn.backend import HostArray
from chibi_fn.data.noise import add_noise
from chibi_fn.data.observation import Observation
from chibi_fn.data.selection import require_stations
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import MAS, UAS, Grid
from chibi_fn.io import units
from chibi_fn.io.run.description import Description, SamplerSettings
from chibi_fn.model.posterior import beam
from chibi_fn.model.spec import ModelSpec
from chibi_fn.workflows import preparation
from chibi_fn.workflows.instrument_options import check_instrument_options, with_instrument
from chibi_fn.workflows.model_pieces import with_pieces
from chibi_fn.workflows.options import (
    MAX_PIXELS,
    ImagingOptions,
    angles,
    pair,
    positive,
    whole_number,
)
from chibi_fn.workflows.sampler_choice import choose_sampler

ALL_STATIONS = "*"
FIRST_DRAWS = 500
"""Per chain, before convergence is first judged."""
DEFAULT_NOISE = 0.01
MAX_MAP_NUMBERS = 2**25
"""Pixels × (maps + bands), summed over a batch of chains."""
MAX_VISIBILITIES = 5_000_000
MAX_GAIN_LINKS = 50_000_000
"""Visibilities × stations."""
_PIXELS_PER_BEAM = 3.6
_DEFAULT_PIXELS = (48, 256)


class Plan(NamedTuple):
    description: Description
    bands: list[Observation]
    segments: list[HostArray]


def make_plan(inputs: Sequence[preparation.Input], options: ImagingOptions) -> Plan:
    check_instrument_options(options)
    notes: list[str] = []
    bands, files = preparation.read_bands(inputs, options)
    require_stations(bands, set(options.gain_prior) - {ALL_STATIONS})
    bands = preparation.select_rows(bands, options, notes)
    grid = _grid(bands, options, notes)
    reach = max(np.abs(grid.x).max(), np.abs(grid.y).max()) / beam(bands)
    bands = preparation.average_rows(bands, options, reach, notes)
    if options.noise is None:
        notes.append(f"noise {DEFAULT_NOISE}: for errors that station gains cannot absorb")
    bands = [
        add_noise(each, DEFAULT_NOISE if options.noise is None else options.noise) for each in bands
    ]
    model = _model(bands, grid, options, notes)
    segments = preparation.gain_segments(bands, options)
    model = with_instrument(model, bands, segments, options, notes)
    model = with_pieces(model, bands, options, notes)
    sampler = choose_sampler(bands, model, options)
    _check_size(bands, model, sampler)
    description = Description(
        identity=uuid.uuid4().hex,
        model=model,
        sampler=sampler,
        draws=options.draws or FIRST_DRAWS,
        until_converged=options.draws is None,
        bands=[_facts(band) for band in bands],
        options={name: _plain(value) for name, value in options.chosen().items()},
        defaults=notes,
        inputs=files,
        versions={"chibi_fn": __version__} | {n: version(n) for n in ("numpy", "scipy", "zarr")},
    )
    return Plan(description, bands, segments)


def _grid(bands: Sequence[Observation], options: ImagingOptions, notes: list[str]) -> Grid:
    pixel, (fewest, most) = beam(bands) / _PIXELS_PER_BEAM, _DEFAULT_PIXELS
    shape = None
    if options.pixels is not None:
        shape = [whole_number(n, "pixels", 4, MAX_PIXELS) for n in pair(options.pixels, "pixels")]
    if options.fov is None:
        shortest = min(float(band.baseline_length.min()) for band in bands)
        widest = max(shape or [most]) * pixel
        fov = (max(min(1 / max(shortest, 1.0), widest), 4 * beam(bands)),) * 2
        notes.append(
            f"fov {angle_text(fov[0])}: what the shortest baseline resolves, within the pixel count"
        )
    else:
        fov = angles(options.fov, "fov")
        positive(min(fov), "fov")
    if shape is None:
        pixel = min(pixel, max(fov) / fewest)
        shape = [8 * math.ceil(side / pixel / 8 - 1e-6) for side in fov]
        if max(shape) > MAX_PIXELS:
            raise ChibiError(f"this fov needs {max(shape)} pixels, and the limit is {MAX_PIXELS}")
        notes.append(f"pixels {shape[0]}x{shape[1]}: at least {_PIXELS_PER_BEAM} to a beam")
    centre = (0.0, 0.0) if options.centre is None else angles(options.centre, "centre")
    return Grid(shape[0], shape[1], fov[0] / shape[0], fov[1] / shape[1], *centre)


def _model(
    bands: Sequence[Observation], grid: Grid, options: ImagingOptions, notes: list[str]
) -> ModelSpec:
    frequencies = [band.band_frequency for band in bands]
    reference = frequencies[0]
    if options.ref_freq is not None:
        reference = positive(units.frequency(options.ref_freq, "ref_freq"), "ref_freq")
    flux, flux_prior = _flux(bands, reference, options, notes)
    widths = {name.strip().upper(): width for name, width in options.gain_prior.items()}
    stations = sorted({name for band in bands for name in band.stations})
    return ModelSpec(
        grid,
        reference,
        flux,
        _mean_fwhm(bands, grid, options, notes),
        flux_prior=flux_prior,
        order=int(
            frequencies[-1] > 1.001 * frequencies[0] if options.order is None else options.order
        ),
        pixel_shape=options.pixel_shape,
        spectral_offset_prior=options.alpha_offset_prior,
        spectral_scale_prior=options.alpha_scale_prior,
        gains=options.gains,
        gain_prior=widths.get(ALL_STATIONS, ModelSpec.gain_prior),
        station_gain_priors={n: widths[n.upper()] for n in stations if n.upper() in widths},
        flux_error=options.flux_error,
    )


def _flux(
    bands: Sequence[Observation], reference: float, options: ImagingOptions, notes: list[str]
) -> tuple[float, float]:
    if options.flux is not None:
        return positive(units.flux(options.flux, "flux"), "flux"), options.flux_prior or 0.0
    band = min(bands, key=lambda each: abs(each.band_frequency - reference))
    shortest = np.argsort(band.baseline_length)[: max(len(band) // 20, 1)]
    flux = positive(float(np.median(np.abs(band.visibility[shortest]))), "the data's amplitude")
    notes.append(f"flux fitted, around {flux:.3g} Jy: the amplitude on the shortest baselines")
    return flux, 1.0 if options.flux_prior is None else options.flux_prior


def _mean_fwhm(
    bands: Sequence[Observation], grid: Grid, options: ImagingOptions, notes: list[str]
) -> float:
    if options.mean_fwhm is not None:
        return positive(units.angle(options.mean_fwhm, "mean_fwhm"), "mean_fwhm")
    fov = max(grid.nx * grid.dx, grid.ny * grid.dy)
    fwhm, reason = fov / 2, "half the field"
    if options.gains:
        fwhm, reason = max(fov / 10, 2 * beam(bands)), "it holds the source in the field"
    notes.append(f"mean_fwhm {angle_text(fwhm)}: {reason}")
    return fwhm


def _check_size(bands: Sequence[Observation], model: ModelSpec, sampler: SamplerSettings) -> None:
    numbers = model.grid.size * (1 + model.order + len(bands)) * sampler.batch
    links = sum(len(band) * len(band.stations) for band in bands) * model.gains
    for count, limit, what, remedy in (
        (numbers, MAX_MAP_NUMBERS, "pixels × (maps + bands) × batch", "use fewer pixels or bands"),
        (sum(map(len, bands)), MAX_VISIBILITIES, "the number of visibilities", "average more"),
        (links, MAX_GAIN_LINKS, "visibilities × stations", "average more, or fit no gains"),
    ):
        if count > limit:
            raise ChibiError(f"{what} is {count:,}, over the limit of {limit:,}: {remedy}")


def angle_text(angle: float) -> str:
    for size, unit in (1000 * MAS, "arcsec"), (MAS, "mas"):
        if angle >= size:
            return f"{angle / size:.3g}{unit}"
    return f"{angle / UAS:.3g}uas"


def _facts(band: Observation) -> dict[str, Any]:
    place = {"source": band.source, "ra": float(band.ra), "dec": float(band.dec)}
    positions = None if band.positions is None else band.positions.tolist()
    array = {"stations": list(band.stations), "positions": positions}
    widths = {"bandwidth": float(band.bandwidth), "integration": float(band.integration)}
    return {"frequency": band.band_frequency, **array, **widths, **place}


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    if isinstance(value, np.generic):
        return value.item()
    return value if isinstance(value, int | float | str | dict) else str(value)
