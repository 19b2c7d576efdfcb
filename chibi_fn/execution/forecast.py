"""`plan_image`: what `image` would do, and what that would cost. It writes nothing."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from chibi_fn.backend import accelerate, get_backend, to_host
from chibi_fn.execution.dask.local_cluster import worker_places
from chibi_fn.images.text import angle_text
from chibi_fn.inference.start import EVALUATIONS
from chibi_fn.io.run.description import Description
from chibi_fn.model.posterior import build_posterior
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import Plan, make_plan
from chibi_fn.planning.preparation import Input

GRADIENTS_PER_DRAW = 130
"""About fifty leapfrog steps, each of which also pays for the sampler's coordinates."""
DRAWS_PER_EFFECTIVE = 40
"""Roughly, over all chains, for the slowest quantity and with what R-hat needs beyond that."""
_BYTES_PER_WORKER, _BYTES_PER_UNKNOWN = 250e6, 10e3
_BYTES_PER_VISIBILITY, _BYTES_IF_CALIBRATED = 4e3, 1e3
"""From a worker's peak resident memory at 190,000 visibilities, with gains and without."""


@dataclass(frozen=True)
class Forecast:
    """The costs are estimates, good to a factor of about two."""

    description: Description
    """Its `decisions` give each choice with its reason, and its `model` the pieces."""
    visibilities: int
    unknowns: int
    workers: int
    seconds: float
    """For the warm-up and `description.draws` on this machine."""
    memory_bytes: float
    disk_bytes: float

    def lines(self) -> Iterator[str]:
        plan, grid = self.description, self.description.model.grid
        extension = max(2, DRAWS_PER_EFFECTIVE * plan.ess / (plan.sampler.chains * plan.draws))
        yield from (f"Default {line}" for line in plan.defaults)
        yield (
            f"Model: {len(plan.bands)} band(s), {self.visibilities:,} visibilities, {grid.nx}x"
            f"{grid.ny} pixels of {angle_text(grid.dx)}, {self.unknowns:,} unknowns"
        )
        yield (
            f"Time: about {_duration(self.seconds)} for {plan.sampler.chains} chain(s) of "
            f"{plan.draws} draws on {self.workers} worker(s)"
            + f"; converging may take {extension:.0f} times that or more"
            * plan.until_converged
        )
        yield f"Memory: about {self.memory_bytes / 1e9:.1f} GB"
        yield f"Disk: up to {self.disk_bytes / 1e6:,.0f} MB for those draws"


def plan_image(
    inputs: Input | Sequence[Input], *, workers: int | None = None, **options: Any
) -> Forecast:
    """The settings that `image` would choose, with its expected time and memory."""
    plan = make_plan(inputs, ImagingOptions(**options))
    sampler, model = plan.description.sampler, plan.description.model
    count = len(worker_places(workers, len(sampler.batches), sampler.backend))
    unknowns, seconds = _timed_gradient(plan)
    steps = sampler.warmup + plan.description.draws
    gradients = GRADIENTS_PER_DRAW * steps + 3 * EVALUATIONS * sampler.start_stages
    stored = unknowns + model.map_numbers * (not model.has_fields)
    rows = sum(map(len, plan.bands))
    per_row = _BYTES_IF_CALIBRATED if model.is_calibrated else _BYTES_PER_VISIBILITY
    each = _BYTES_PER_WORKER + _BYTES_PER_UNKNOWN * unknowns + per_row * rows
    return Forecast(
        plan.description,
        rows,
        unknowns,
        count,
        seconds * gradients * math.ceil(len(sampler.batches) / count),
        _BYTES_PER_WORKER + count * each,
        4.0 * stored * sampler.chains * plan.description.draws,
    )


def _timed_gradient(plan: Plan) -> tuple[int, float]:
    """The number of unknowns, and the seconds for one batch."""
    sampler = plan.description.sampler
    backend = get_backend(sampler.backend, sampler.precision)
    posterior = build_posterior(plan.bands, plan.segments, plan.description.model, backend)
    position = backend.asarray(
        np.random.default_rng(0).normal(0, 0.1, (sampler.batch, posterior.size))
    )
    gradient, times = accelerate(posterior, position), []
    with threadpool_limits(1), np.errstate(all="ignore"):
        for _ in range(8):
            start = time.perf_counter()
            to_host(gradient(position)[0])
            times.append(time.perf_counter() - start)
    return posterior.size, min(times)


def _duration(seconds: float) -> str:
    for size, unit in (3600, "h"), (60, "min"):
        if seconds >= 2 * size:
            return f"{seconds / size:.0f} {unit}"
    return f"{max(round(seconds, -1), 10):.0f} s"
