"""`image` and `resume`: sample the posterior into a run, with chains on a Dask cluster."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any, NamedTuple

from chibi_fn.analysis.verdict.convergence import growth
from chibi_fn.analysis.verdict.summary import Summary
from chibi_fn.backend import Backend, get_backend
from chibi_fn.errors import ChibiError
from chibi_fn.execution import segment
from chibi_fn.execution.dask.cluster import Cluster, Scheduler, open_cluster
from chibi_fn.execution.dask.local_cluster import JobStopped
from chibi_fn.execution.judging import summarise, summary_of
from chibi_fn.execution.own_pieces import carrying_pieces
from chibi_fn.execution.progress import note, progress_bar
from chibi_fn.io import units
from chibi_fn.io.places import Inaccessible, Place
from chibi_fn.io.run import Run, open_run
from chibi_fn.io.run.description import SAMPLER_VERSION, Description
from chibi_fn.io.run.layout import create_run, enlarge_run
from chibi_fn.io.run.writer import require_writable, sole_writer
from chibi_fn.io.units import positive
from chibi_fn.model.checks import check_density
from chibi_fn.model.piece import Absent, Call
from chibi_fn.planning.options import MAX_DRAWS, ImagingOptions, whole_number
from chibi_fn.planning.plan import Plan, make_plan
from chibi_fn.planning.preparation import Input

MAX_TIME = "1h"
"""How long sampling until convergence may take. A set number of draws has no limit by default."""


class _Execution(NamedTuple):
    """Where and for how long to sample. None of it changes a draw."""

    deadline: float
    scheduler: Scheduler
    workers: int | None
    progress: bool


def image(
    inputs: Input | Sequence[Input],
    out: str | PathLike[str],
    *,
    max_time: units.Quantity | None = None,
    scheduler: Scheduler = None,
    workers: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Summary:
    """Image UVFITS files or observations into a new run at `out`. See `ImagingOptions`.

    Without `draws`, sampling goes on until the chains converge or `max_time` has passed. The
    result says which: check its `converged`.
    """
    planner = partial(make_plan, inputs)
    return new_run(
        planner, ImagingOptions(**options), Place.of(out), max_time, scheduler, workers, progress
    )


def new_run(
    planner: Callable[[ImagingOptions], Plan],
    options: ImagingOptions,
    place: Place,
    max_time: units.Quantity | None,
    scheduler: Scheduler,
    workers: int | None,
    progress: bool,
) -> Summary:
    deadline = _deadline(max_time, until_converged=options.draws is None)
    if place.exists():
        raise place.taken()
    if scheduler is None:
        # An outside cluster may have a GPU where this machine has none.
        get_backend(options.backend)
    plan = planner(options)
    for line in plan.description.defaults:
        note(f"Default {line}", show=progress)
    create_run(place, *plan)
    with _held(place), _removed_if_refused(place):
        execution = _Execution(deadline, scheduler, workers, progress)
        return _sample(run := open_run(place.address), run.description, execution)


@contextmanager
def _held(place: Place) -> Iterator[None]:
    """Be a run's only writer. A fault of its store, such as a full disk, loses nothing."""
    try:
        with sole_writer(place):
            yield
    except Inaccessible as error:
        raise JobStopped(f"{error}. The run is kept, to resume once that is put right") from error


@contextmanager
def _removed_if_refused(place: Place) -> Iterator[None]:
    """If a new run is refused before any work, the corrected command can simply be repeated."""
    try:
        yield
    except (JobStopped, Inaccessible):
        raise
    except ChibiError as error:
        if any(open_run(place.address).iterations):
            raise
        place.remove_folder()
        raise ChibiError(
            f"{error}. {place.address} held no work yet, and has been removed"
        ) from error


def resume(
    path: str | PathLike[str],
    *,
    draws: int | None = None,
    ess: int | None = None,
    max_time: units.Quantity | None = None,
    scheduler: Scheduler = None,
    workers: int | None = None,
    progress: bool = True,
) -> Summary:
    """Continue a run from wherever it stopped, or extend it to `draws` per chain in all.

    `ess` replaces the precision that the verdict asks for. Without `draws`, sampling then goes on
    until the run has it.
    """
    run = open_run(path)
    aim = _new_aim(run, draws, ess)
    deadline = _deadline(max_time, until_converged=aim.until_converged)
    is_same = (aim.draws, aim.ess) == (run.description.draws, run.description.ess)
    if run.is_full and is_same and not aim.until_converged:
        return summary_of(run)
    _require_this_sampler(run)
    if run.model.find(Call) or run.model.find(Absent) or run.model.own_definitions():
        # What is missing or has changed is named here, before a worker meets it.
        check_density(segment.posterior_of(run, Backend()))
    require_writable(run.place)
    with _held(run.place):
        return _sample(run, aim, _Execution(deadline, scheduler, workers, progress))


def _new_aim(run: Run, draws: int | None, ess: int | None) -> Description:
    aim = run.description
    if ess is not None:
        ess = int(ImagingOptions(ess=ess).ess)
        # A composed model has no options, and is known by that.
        options = aim.options and aim.options | {"ess": ess}
        aim = replace(aim, ess=ess, until_converged=True, options=options)
    if draws is not None:
        aim = replace(aim, draws=whole_number(draws, "draws", 1, MAX_DRAWS), until_converged=False)
    if aim.draws < run.description.draws:
        raise ChibiError(
            f"{run.address} is set to {run.description.draws} draws per chain, and cannot shrink: "
            "draws is the total, not the number to add"
        )
    return aim


def _require_this_sampler(run: Run) -> None:
    """Another sampler's steps would not continue the chains that the run's settings describe."""
    if run.description.sampler.version != SAMPLER_VERSION:
        release = run.description.versions["chibi_fn"]
        raise ChibiError(
            f"{run.address} is from sampler {run.description.sampler.version}, and this "
            f"chibi_fn has sampler {SAMPLER_VERSION}. Its {run.draws_done} draws per chain can be "
            f"read as they are. To add more, install chibi_fn {release}, or start a new run"
        )


def _deadline(max_time: units.Quantity | None, *, until_converged: bool) -> float:
    if max_time is None and not until_converged:
        return math.inf
    limit = units.duration(MAX_TIME if max_time is None else max_time, "max_time")
    return time.monotonic() + positive(limit, "max_time")


def _sample(run: Run, aim: Description, execution: _Execution) -> Summary:
    place, settings = run.place, run.description.sampler
    judge = carrying_pieces(summarise, run.model)
    with open_cluster(
        execution.scheduler,
        workers=execution.workers,
        tasks=len(settings.batches),
        backend=settings.backend,
        paths=[place.address],
        deadline=execution.deadline,
    ) as cluster:
        if aim is not run.description:
            _enlarge(place, aim)
        while True:
            _fill(open_run(place.address), cluster, execution)
            # On a worker, since R-hat needs memory in proportion to the number of draws.
            summary: Summary = cluster.call(judge, place.address)
            wanted = _draws_wanted(open_run(place.address), summary)
            if wanted is None or time.monotonic() >= execution.deadline:
                return summary
            doubts = "; ".join(summary.failures) or "it passes too narrowly to rule out luck"
            note(f"Not yet converged: {doubts}", show=execution.progress)
            _enlarge(place, replace(aim, draws=wanted))


def _enlarge(place: Place, aim: Description) -> None:
    # Another process may have enlarged it before this one became its only writer.
    run = open_run(place.address)
    aim = replace(aim, draws=max(aim.draws, run.description.draws))
    enlarge_run(place, aim, *run.given, run.given_held_out)


def _draws_wanted(run: Run, summary: Summary) -> int | None:
    """How many draws to try next, if more could help."""
    description = run.description
    if not description.until_converged or run.chains == 1 or summary.in_different_modes:
        return None
    if (factor := growth(summary.worst_mixing, description.ess)) is None:
        return None
    chunk = description.sampler.chunk
    wanted = min(chunk * math.ceil(factor * description.draws / chunk), MAX_DRAWS)
    return wanted if wanted > description.draws else None


def _fill(run: Run, cluster: Cluster, execution: _Execution) -> None:
    """Advance every batch, a segment at a time, until the arrays are full or time is up."""
    done, running = list(run.iterations), cluster.tasks()
    advance = carrying_pieces(segment.advance, run.model)

    def submit(batch: int) -> None:
        if done[batch] < run.last_step and time.monotonic() < execution.deadline:
            task = (run.address, run.description.identity, batch, segment.SEGMENT_SECONDS)
            running.add(advance, *task)

    for batch in range(len(done)):
        submit(batch)
    label, steps = f"Sampling to {run.description.draws} draws", run.last_step * len(done)
    with progress_bar(label, steps, done=sum(done), unit="step", show=execution.progress) as bar:
        for batch, iteration in running:
            bar.update(iteration - done[batch])
            done[batch] = iteration
            submit(batch)
    if run.checkpoints.iterations(len(done)) == run.iterations and sum(done) > sum(run.iterations):
        raise ChibiError(
            f"the workers wrote to their own copy of {run.address}: "
            "use storage that all machines share"
        )
