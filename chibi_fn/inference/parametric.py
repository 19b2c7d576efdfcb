"""Templates in the sampler: the search for their parameters, and their metric when they are alone.

A template's fit has local optima that no lowering of the noise escapes, so each chain makes its
own search from many starts. With no raster there is no chart, and NUTS runs on the posterior.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import HostArray, to_host
from chibi_fn.inference.curvature import Anchors, data_probes
from chibi_fn.inference.geometry import DATA_SHARE
from chibi_fn.inference.problem import Problem
from chibi_fn.model.posterior import Posterior
from chibi_fn.sampling.integrator import Metric
from chibi_fn.sampling.metric import Diagonal, LowRank, with_curvature
from chibi_fn.sampling.optimise import lbfgs
from chibi_fn.sampling.randomness import Purpose, generator

ROUNDS = ((24, 0.5), (8, 0.1), (4, 0.0))
"""The starts that each chain has left, and the fraction of each amplitude added to σ."""
EVALUATIONS = 60
_START_SPREAD = 1.5
"""Of the logit of each bounded parameter: about that of its prior."""
_PROBES = 192
_SPARE_RANK = 16
"""Directions of the metric beyond the count of scalars, for the gains."""
_PIXELS_AT_ONCE = 2**17


class Parametric(NamedTuple):
    """All the geometry that a posterior without fields has."""

    metric: LowRank


def fit_parametric(
    problem: Problem, positions: HostArray, random: np.random.Generator
) -> Parametric:
    """The mass is one, as under the prior, plus the Gauss-Newton curvature over `positions`."""
    posterior, ones = problem.posterior, problem.posterior.split(np.ones(problem.posterior.size))
    # The gains' coordinates are nearly white already.
    share = ones._replace(instrument=ones.instrument * math.sqrt(DATA_SHARE)).join()
    anchors = Anchors(positions, problem.on_host.no_roll(len(positions)), None)
    probes = data_probes(problem, anchors, random, _PROBES) * problem.backend.asarray(share)
    rank = posterior.scalars.size + _SPARE_RANK
    return Parametric(with_curvature(_unit(problem), probes, max_rank=rank, least=1.0))


def _unit(problem: Problem) -> Diagonal:
    return problem.backend.put(Diagonal(np.ones(problem.posterior.size)))


def search(problem: Problem, seed: int, chains: Sequence[int]) -> HostArray:
    """The best position that each of `chains` finds, for a `problem` with no raster."""
    streams = [generator(seed, number, 0, Purpose.START) for number in chains]
    positions = np.stack([_starts(problem.host_posterior, each) for each in streams])
    for count, added_noise in ROUNDS:
        positions, values = _climbed(
            problem.loosened(added_noise), positions[:, :count], _unit(problem)
        )
        best_first = np.argsort(-np.nan_to_num(values, nan=-np.inf), axis=1, kind="stable")
        positions = np.take_along_axis(positions, best_first[..., None], axis=1)
    metric = fit_parametric(problem, positions[:, 0], streams[0]).metric
    return _climbed(problem, positions[:, :1], metric)[0][:, 0]


def _starts(posterior: Posterior, random: np.random.Generator) -> HostArray:
    scalars, count = posterior.scalars, ROUNDS[0][0]
    spread = np.zeros(len(scalars.is_free))
    spread[scalars.spans.template] = _START_SPREAD
    blocks = posterior.split(np.zeros((count, posterior.size)))
    drawn = spread[scalars.is_free] * random.standard_normal(blocks.scalars.shape)
    return np.asarray(blocks._replace(scalars=drawn).join())


def _climbed(problem: Problem, positions: HostArray, metric: Metric) -> tuple[HostArray, HostArray]:
    """From `positions[chains, starts, size]`, with the log density that each reaches."""
    rows = positions.reshape(-1, positions.shape[-1])
    parts = min(len(rows), math.ceil(len(rows) * problem.spec.grid.size / _PIXELS_AT_ONCE))
    climb = partial(lbfgs, problem.posterior, metric=metric, evaluations=EVALUATIONS)
    ends = [to_host(climb(problem.backend.asarray(each))) for each in np.array_split(rows, parts)]
    found, values = map(np.concatenate, zip(*ends, strict=True))
    return found.reshape(positions.shape), values.reshape(positions.shape[:2])


def about_best_template(
    problem: Problem, positions: HostArray, seed: int, chains: Sequence[int]
) -> HostArray:
    """`positions` with the same random fields, about the template that fits best by itself."""
    posterior = problem.host_posterior
    if posterior.field_prior.template is None:
        return positions
    spec = replace(problem.spec, raster=False)
    alone = Problem.of(problem.bands, problem.segments, spec, problem.backend)
    found = alone.host_posterior.split(search(alone, seed, chains)).scalars
    blocks = posterior.split(positions)
    scalars = blocks.scalars.copy()
    scalars[:, _of_template(posterior)] = found[:, _of_template(alone.host_posterior)]
    old, new = (
        posterior.field_prior.mean_image(posterior.scalars.values(each))[0]
        for each in (blocks.scalars, scalars)
    )
    fields = posterior.field_prior.less_mean(blocks.fields, old / new)
    return np.asarray(blocks._replace(fields=fields, scalars=scalars).join())


def _of_template(posterior: Posterior) -> HostArray:
    """Which of the scalars' coordinates are the template's."""
    is_free = posterior.scalars.is_free
    marked = np.zeros_like(is_free)
    marked[posterior.scalars.spans.template] = True
    return np.asarray(marked[is_free])
