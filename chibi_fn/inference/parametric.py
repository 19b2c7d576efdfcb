"""Skies of a few parameters: the search for those, and their metric where there are no fields.

A template's fit has local optima that no lowering of the noise escapes, so each chain makes its
own search from many starts. With no fields there is no chart, and NUTS runs on the posterior.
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
from chibi_fn.inference.moves import about_new_mean
from chibi_fn.inference.pixels import no_roll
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
    posterior: Posterior, positions: HostArray, random: np.random.Generator
) -> Parametric:
    """The mass is one, as under the prior, plus the Gauss-Newton curvature over `positions`."""
    ones = posterior.split(np.ones(posterior.size))
    # The gains' coordinates are nearly white already.
    share = ones._replace(gains=ones.gains * math.sqrt(DATA_SHARE)).join()
    anchors = Anchors(positions, no_roll(len(positions)))
    probes = data_probes(posterior, anchors, None, random, _PROBES) * posterior.backend.asarray(
        share
    )
    rank = posterior.parameters.size + _SPARE_RANK
    return Parametric(with_curvature(_unit(posterior), probes, max_rank=rank, least=1.0))


def _unit(posterior: Posterior) -> Diagonal:
    return posterior.backend.put(Diagonal(np.ones(posterior.size)))


def search(posterior: Posterior, seed: int, chains: Sequence[int]) -> HostArray:
    """The best position that each of `chains` finds, for a `posterior` with no fields."""
    streams = [generator(seed, number, 0, Purpose.START) for number in chains]
    positions = np.stack([_starts(posterior, each) for each in streams])
    ones = posterior.split(np.ones(posterior.size))
    is_free = ones._replace(scalars=1.0 * ~posterior.parameters.is_held).join()
    searching = posterior.backend.put(Diagonal(is_free))
    for count, added_noise in ROUNDS:
        positions, values = _climbed(
            posterior.loosened(added_noise), positions[:, :count], searching
        )
        best_first = np.argsort(-np.nan_to_num(values, nan=-np.inf), axis=1, kind="stable")
        positions = np.take_along_axis(positions, best_first[..., None], axis=1)
    metric = fit_parametric(posterior, positions[:, 0], streams[0]).metric
    return _climbed(posterior, positions[:, :1], metric)[0][:, 0]


def _starts(posterior: Posterior, random: np.random.Generator) -> HostArray:
    """A raster's flux and spectrum have no local optima, so only its shape is spread."""
    model = posterior.model
    is_spread = posterior.coordinates_of(model.raster.mean if model.has_image else model.sky)
    parts = posterior.split(np.zeros((ROUNDS[0][0], posterior.size)))
    drawn = _START_SPREAD * is_spread * random.standard_normal(parts.scalars.shape)
    return np.asarray(parts._replace(scalars=drawn + posterior.parameters.start).join())


def _climbed(
    posterior: Posterior, positions: HostArray, metric: Metric
) -> tuple[HostArray, HostArray]:
    """From `positions[chains, starts, size]`, with the log density that each reaches."""
    rows, model = positions.reshape(-1, positions.shape[-1]), posterior.model
    width = model.grid.size if model.has_image else len(posterior.rows)
    parts = min(len(rows), math.ceil(len(rows) * width / _PIXELS_AT_ONCE))
    climb = partial(lbfgs, posterior, metric=metric, evaluations=EVALUATIONS)
    ends = [to_host(climb(posterior.backend.asarray(each))) for each in np.array_split(rows, parts)]
    found, values = map(np.concatenate, zip(*ends, strict=True))
    return found.reshape(positions.shape), values.reshape(positions.shape[:2])


def about_best_mean(
    posterior: Posterior, positions: HostArray, seed: int, chains: Sequence[int]
) -> HostArray:
    """`positions` with the same random fields, about the mean image that fits best by itself."""
    model, raster = posterior.model, posterior.model.raster
    own = posterior.coordinates_of(raster.mean)
    if not (own & ~posterior.parameters.is_held).any():
        return positions
    bare = model.with_piece(raster, replace(raster, field_prior=None))
    left = {entry for each in bare.declared(posterior.rows) for entry in each.block().entries}
    bare = replace(bare, priors={name: each for name, each in model.priors.items() if name in left})
    alone = Posterior.of(bare, posterior.rows, posterior.backend)
    found = alone.split(search(alone, seed, chains)).scalars
    moved = posterior.split(positions.copy())
    moved.scalars[:, own] = found[:, alone.coordinates_of(raster.mean)]
    return np.asarray(about_new_mean(posterior, positions, moved))
