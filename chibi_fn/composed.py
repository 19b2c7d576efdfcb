"""`sample`: the tuned sampler, for a model that the user has composed."""

import tempfile
import uuid
import weakref
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from chibi_fn.analysis.verdict.summary import Summary
from chibi_fn.errors import ChibiError
from chibi_fn.execution.dask.cluster import Scheduler
from chibi_fn.execution.imaging import new_run
from chibi_fn.io.places import Place
from chibi_fn.io.run import open_run
from chibi_fn.io.units import Quantity
from chibi_fn.model.composition import Model
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import plan_with
from chibi_fn.planning.preparation import Inputs
from chibi_fn.reporting.results import Results

SAMPLER_OPTIONS = (
    "chains",
    "warmup",
    "draws",
    "ess",
    "seed",
    "backend",
    "batch",
    "precision",
    "merge_epochs",
)


def sample(
    model: Model,
    bands: Inputs,
    out: str | PathLike[str] | None = None,
    *,
    max_time: Quantity | None = None,
    scheduler: Scheduler = None,
    workers: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Results:
    """Sample `model` given `bands`, as they are, into a new run at `out` or else into memory.

    `options` are those of `image` that concern the sampler. The result goes to any figure, export
    or measurement. Check its `summary.converged`.
    """
    if not isinstance(model, Model):
        raise ChibiError(f"sample takes a Model and then its bands, not {type(model).__name__}")
    if unknown := sorted(options.keys() - set(SAMPLER_OPTIONS)):
        raise ChibiError(
            f"sample has no option {unknown[0]}: it takes {', '.join(SAMPLER_OPTIONS)}"
        )
    how = max_time, scheduler, workers, progress
    run_into = partial(new_run, partial(plan_with, model, bands), ImagingOptions(**options))
    if out is not None:
        return _results(run_into(Place.of(out), *how))
    if scheduler is not None:
        raise ChibiError("a cluster needs `out`, on storage that its workers share")
    memory = Place.of(f"memory://chibi/{uuid.uuid4().hex}.zarr")
    # The workers are processes, which hand their draws over through a folder.
    with tempfile.TemporaryDirectory() as scratch:
        summary = run_into(Place.of(folder := Path(scratch, "run.zarr")), *how)
        for file in filter(Path.is_file, folder.rglob("*")):
            (memory + f"/{file.relative_to(folder).as_posix()}").replace(file.read_bytes())
    results = _results(replace(summary, path=memory.address))
    weakref.finalize(results.run, memory.remove_folder).atexit = False
    return results


def _results(summary: Summary) -> Results:
    """With the summary that the workers have made, which would take a pass over every draw."""
    results = Results(open_run(summary.path))
    vars(results)["summary"] = summary
    return results
