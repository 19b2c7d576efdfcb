"""`fit_images` and `rex_images`: features of every image of an ensemble, as a table."""

from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import xarray

from chibi_fn.backend import BACKENDS, get_backend
from chibi_fn.errors import ChibiError
from chibi_fn.execution.dask.cluster import Scheduler
from chibi_fn.execution.ensemble import Execution, Job, measure_ensemble
from chibi_fn.execution.ensemble_inputs import Chunk, Inputs, chains_and_draws, find_sources
from chibi_fn.images.prepare import Preparation
from chibi_fn.images.shape import Shape
from chibi_fn.images.template import Template
from chibi_fn.io import units
from chibi_fn.io.fits_image import Orientation
from chibi_fn.io.places import Place
from chibi_fn.io.tables.features import PartialTable
from chibi_fn.io.units import Quantity
from chibi_fn.planning.template_options import build_template
from chibi_fn.vida.divergences import Divergence, named_divergence
from chibi_fn.vida.features import Measurement, RingExtraction, TemplateFit

MAX_EFFORT = 100


@dataclass(frozen=True, eq=False)
class Features:
    """The result of measuring an ensemble."""

    table: xarray.Dataset
    """A variable for each column, along `image`. `table.to_dataframe()` gives it to pandas."""
    job: Job
    sources: list[Chunk]


def fit_images(
    inputs: Inputs,
    out: str | PathLike[str] | None = None,
    *,
    template: str | Template | Shape = "ring",
    divergence: str | Divergence = "bhattacharyya",
    fix: Mapping[str, Quantity] | None = None,
    bound: Mapping[str, tuple[Quantity, Quantity]] | None = None,
    template_image: str | PathLike[str] | None = None,
    seed: int = 0,
    effort: int = 1,
    **options: Any,
) -> Features:
    """Fit a template to each image of FITS files, folders, stacks or runs (VIDA).

    `fix={"diameter": "42uas"}` holds parameters, and `bound={"slash": (0, 0.5)}` limits them.
    `template_image` is the FITS file of the template named `image`. `effort` widens the seeded
    global search. See `measure_images` for `out` and the `options`.
    """
    if seed < 0 or not 1 <= effort <= MAX_EFFORT:
        raise ChibiError(f"seed cannot be negative, and effort runs from 1 to {MAX_EFFORT}")
    built = build_template(
        template, fix or {}, bound or {}, template_image, options.get("orientation")
    )
    chosen = named_divergence(divergence) if isinstance(divergence, str) else divergence
    return measure_images(TemplateFit(built, chosen, seed, effort), inputs, out, **options)


def rex_images(
    inputs: Inputs,
    out: str | PathLike[str] | None = None,
    *,
    floor_radius: Quantity | None = None,
    radial_noise: float = 0.0,
    **options: Any,
) -> Features:
    """Measure the ring in each image of FITS files, folders, stacks or runs (REx).

    Rays reach `floor_radius`, by default 2.4 ring radii. `radial_noise` is the fractional noise of
    the peak radius to take out of the ellipticity. See `measure_images` for the rest.
    """
    reach = None if floor_radius is None else units.angle(floor_radius, "floor_radius")
    if (reach is not None and reach <= 0) or not 0 <= radial_noise < 1:
        raise ChibiError("floor_radius must be positive, and radial_noise from 0 to under 1")
    return measure_images(RingExtraction(reach, radial_noise), inputs, out, **options)


def measure_images(
    measurement: Measurement,
    inputs: Inputs,
    out: str | PathLike[str] | None = None,
    *,
    blur: Quantity | None = None,
    fov: Quantity | None = None,
    pixels: int | None = None,
    clip: float = 0.0,
    freq: Quantity | None = None,
    orientation: Orientation = None,
    backend: str = "numpy",
    scheduler: Scheduler = None,
    workers: int | None = None,
    chunk: int | None = None,
    progress: bool = True,
) -> Features:
    """One row per image, in input order. A bad image gets its reason and NaN values.

    With `out`, the table is also written as CSV, and the same call continues an interrupted job.
    Each image is first blurred by the FWHM `blur`, regridded to `fov` and `pixels`, and zeroed
    under `clip` times its peak. A run's draws are taken at `freq`, by default its reference.
    """
    if scheduler is None or backend not in BACKENDS:
        get_backend(backend)  # An outside cluster may have a GPU where this machine has none.
    if min(each for each in (workers, chunk, 1) if each is not None) < 1:
        raise ChibiError("workers and chunk must be at least 1")
    job = Job(measurement, preparation(blur, fov, pixels, clip), backend)
    frequency = None if freq is None else units.frequency(freq, "freq")
    sources = find_sources(inputs, orientation=orientation, frequency=frequency)
    partial = None if out is None else PartialTable(Place.of(out))
    if partial:
        partial.begin()
    rows = measure_ensemble(job, sources, partial, Execution(scheduler, workers, chunk, progress))
    columns: dict[str, Any] = {
        "image": np.array([name for source in sources for name in source.names], dtype=object),
        "status": np.array(rows.status, dtype=object),
        **chains_and_draws(sources),
        **dict(zip((column.name for column in measurement.columns), rows.values.T, strict=True)),
    }
    if partial:
        partial.finish(columns)
    table = xarray.Dataset({name: ("image", values) for name, values in columns.items()})
    return Features(table, job, sources)


def preparation(
    blur: Quantity | None, fov: Quantity | None, pixels: int | None, clip: float
) -> Preparation:
    return Preparation(
        0.0 if blur is None else units.angle(blur, "blur"),
        None if fov is None else units.angle(fov, "fov"),
        pixels,
        clip,
    )
