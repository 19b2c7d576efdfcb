"""Measure every image of an ensemble, a chunk per task, and keep what has been done."""

import hashlib
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from chibi_fn import __version__
from chibi_fn.backend import get_backend
from chibi_fn.backend.allocator import keep_freed_memory
from chibi_fn.errors import ChibiError
from chibi_fn.execution.dask.cluster import Scheduler, open_cluster
from chibi_fn.execution.ensemble_inputs import Chunk, split
from chibi_fn.execution.progress import progress_bar
from chibi_fn.images.grid import Grid
from chibi_fn.images.prepare import Preparation
from chibi_fn.images.sky_image import MAX_SIDE, MIN_SIDE, SkyImage
from chibi_fn.io.tables.features import PartialTable, Rows
from chibi_fn.vida.features import FAILED, Measurement

_RULES = 2
"""Raised when the same image may get another row, so that no kept chunk has an outdated one."""
_CHUNK = {"numpy": 64, "jax": 64, "cupy": 256}
_PIXELS_PER_IMAGE = 2**13
"""Times the usual chunk size: the most pixels that are measured at once."""
_SMALL_JOB = 300 * 64**2
"""Pixels that a simple fit gets through in about the time that a cluster takes to start."""


class Execution(NamedTuple):
    """Where and how a job runs. None of it changes a number."""

    scheduler: Scheduler = None
    workers: int | None = None
    chunk: int | None = None
    progress: bool = True


class _Result(NamedTuple):
    key: str
    rows: Rows
    all_read: bool


@dataclass(frozen=True)
class Job:
    """What is done to each chunk."""

    measurement: Measurement
    preparation: Preparation
    backend: str

    def __call__(self, task: tuple[str, Chunk]) -> _Result:
        key, chunk = task
        rows = Rows([""] * len(chunk), np.full((len(chunk), len(self.measurement.columns)), np.nan))
        waiting: dict[int, SkyImage] = {}
        all_read, held = True, 0
        for row, image in enumerate(chunk.images()):
            all_read &= isinstance(image, SkyImage)
            try:
                waiting[row] = self.prepared(image)
                held += waiting[row].grid.size
            except ChibiError as error:
                rows.status[row] = FAILED + " ".join(str(error).split())
            if held >= _CHUNK[self.backend] * _PIXELS_PER_IMAGE or row == len(chunk) - 1:
                self._measure(waiting, rows)
                waiting, held = {}, 0
        return _Result(key, rows, all_read)

    def prepared(self, image: SkyImage | ChibiError) -> SkyImage:
        """The image as it is measured. One that cannot be raises its reason."""
        if isinstance(image, ChibiError):
            raise image
        image = self.preparation.apply(image)
        if min(image.grid.shape) < MIN_SIDE or max(image.grid.shape) > MAX_SIDE:
            raise ChibiError(f"must be {MIN_SIDE} to {MAX_SIDE} pixels across: set pixels or fov")
        known = image.pixels[np.isfinite(image.pixels)]
        if not (known > 0).any():
            raise ChibiError("has no positive pixel")
        if np.ptp(known) <= 1e-12 * known.max():
            raise ChibiError("is the same everywhere")
        return image

    def _measure(self, images: dict[int, SkyImage], rows: Rows) -> None:
        backend, alike = get_backend(self.backend), defaultdict[Grid, list[int]](list)
        for row, image in images.items():
            alike[image.grid].append(row)
        for grid, members in alike.items():
            pixels = backend.asarray(np.stack([images[row].pixels for row in members]))
            for row, status, values in zip(members, *self.measurement(pixels, grid), strict=True):
                rows.status[row] = status
                rows.values[row] = np.nan if status.startswith(FAILED) else values


def measure_ensemble(
    job: Job, sources: list[Chunk], table: PartialTable | None, execution: Execution
) -> Rows:
    """The rows of all images in order. Chunks that `table` already holds are not done again."""
    total = sum(map(len, sources))
    # Small ensembles are still cut into enough chunks to share out.
    size = execution.chunk or min(_CHUNK[job.backend], max(total // 16, 1))
    settings = repr((__version__, _RULES, job.measurement.describe(), job.preparation, job.backend))
    tasks = [(_key(settings, chunk), chunk) for chunk in split(sources, size)]
    done = {key: rows for key, _ in tasks if table and (rows := table.load(key))}
    left = [(key, chunk) for key, chunk in tasks if key not in done]
    before = total - sum(len(chunk) for _, chunk in left)
    with (
        progress_bar("Measuring", total, done=before, unit="image", show=execution.progress) as bar,
        closing(_results(job, left, execution)) as results,
    ):
        for key, rows, all_read in results:
            done[key] = rows
            if table and all_read:  # What could not be read may have been repaired by next time.
                table.save(key, rows)
            bar.update(len(rows.status))
    status = [each for key, _ in tasks for each in done[key].status]
    return Rows(status, np.concatenate([done[key].values for key, _ in tasks]))


def _key(settings: str, chunk: Chunk) -> str:
    return hashlib.sha256(ascii((settings, chunk.reader, chunk.items)).encode()).hexdigest()[:32]


def _results(
    job: Job, tasks: list[tuple[str, Chunk]], execution: Execution
) -> Generator[_Result, None, None]:
    paths = sorted({path for _, chunk in tasks for path in chunk.reader.paths(chunk.items)})
    private = execution.scheduler is None and any(p.startswith("memory://") for p in paths)
    if not tasks or private or _runs_here(job, [chunk for _, chunk in tasks], execution):
        yield from _in_this_process(job, tasks)
        return
    with open_cluster(
        execution.scheduler,
        workers=execution.workers,
        tasks=len(tasks),
        backend=job.backend,
        paths=paths,
    ) as cluster:
        yield from cluster.map(job, tasks)


def _runs_here(job: Job, chunks: list[Chunk], execution: Execution) -> bool:
    if execution.scheduler is not None or (execution.workers or 1) > 1:
        return False
    side = job.preparation.pixels
    pixels = sum(len(chunk) * max(side**2 if side else chunk.pixels, 48**2) for chunk in chunks)
    return execution.workers == 1 or len(chunks) == 1 or pixels * job.measurement.cost < _SMALL_JOB


def _in_this_process(job: Job, tasks: list[tuple[str, Chunk]]) -> Iterator[_Result]:
    keep_freed_memory()
    with threadpool_limits(1):
        yield from map(job, tasks)
