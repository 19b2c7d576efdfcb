"""Where a chain starts: a draw from the prior, pulled to the data as added noise is lowered.

The prior is centred on that draw while optimising. A plain optimum is far too smooth and overfits;
this one has the roughness of a posterior draw, and differs from chain to chain.
"""

import math
from dataclasses import replace

import numpy as np

from chibi_fn.backend import Array, HostArray, namespace, sum_of_products, to_host
from chibi_fn.backend.primitives import roll_each
from chibi_fn.data.noise import add_noise
from chibi_fn.inference.chart import charted_density, to_point, to_position
from chibi_fn.inference.frame import fit_template
from chibi_fn.inference.geometry import fit_geometry, prior_chart
from chibi_fn.inference.problem import Problem
from chibi_fn.model.instrument_choice import build_instrument
from chibi_fn.model.posterior import Blocks, Variables
from chibi_fn.sampling.optimise import lbfgs
from chibi_fn.sampling.randomness import Purpose, generator

ADDED_NOISE = (1.0, 0.3, 0.1, 0.03, 0.01, 0.0)
"""The fraction of each amplitude added to σ, stage by stage."""
EVALUATIONS = 200
SIGMA, FLOOR = 1.0, 0.05
"""Held until warm-up. Left free, σ would run to zero or without bound."""


def optimise_stage(
    problem: Problem, position: HostArray | None, stage: int, seed: int, chain: int
) -> HostArray:
    """One chain's position `[1, size]` after `stage`, from its position after the one before."""
    backend = problem.backend
    draw = _prior_draw(problem, generator(seed, chain, 0, Purpose.START))
    now = draw if position is None else _recentred(problem, backend.asarray(position))
    bands = [add_noise(band, ADDED_NOISE[stage]) for band in problem.bands]
    instrument = build_instrument(
        problem.bands, problem.segments, problem.spec, backend, loosened_by=ADDED_NOISE[stage]
    )
    posterior = replace(problem.posterior, instrument=instrument)
    loosened = replace(problem, bands=bands, posterior=posterior)
    random = generator(seed, chain, 1 + stage, Purpose.START)
    chart, metric, _ = backend.put(
        fit_geometry(loosened, to_host(now), random, probes=96, hold_prior=True)
    )
    fields, hyper, _ = posterior.variables(draw)
    tilt = -posterior.field_prior(fields, hyper, hyper)[1]
    frame = problem.no_roll(1)

    def tilted(variables: Variables) -> tuple[Array, Variables]:
        value, gradient = posterior.conditional(variables)
        value += namespace(value).sum(sum_of_products(tilt, variables.fields), axis=-1)
        return value, gradient._replace(fields=gradient.fields + tilt)

    def objective(point: Array) -> tuple[Array, Array]:
        return charted_density(posterior, tilted, point, chart, frame, 0.0)

    point, _ = lbfgs(
        objective, to_point(posterior, now, chart, frame), metric, evaluations=EVALUATIONS
    )
    found: HostArray = to_host(to_position(posterior, point, chart, frame))
    return found


def _prior_draw(problem: Problem, random: np.random.Generator) -> Array:
    """Random fields, with every hyperparameter at a plain value and the gains at their estimate."""
    posterior, backend = problem.posterior, problem.backend
    scalars = posterior.scalars
    coordinates = np.zeros(len(scalars.is_free))
    coordinates[0] = math.log(SIGMA) - to_host(scalars.centres)[0]
    coordinates[scalars.spans.logit_floor] = math.log(FLOOR / (1 - FLOOR))
    white = posterior.split(random.standard_normal((1, posterior.size)))
    point = Blocks(white.fields, coordinates[None, scalars.is_free], 0 * white.instrument).join()
    chart = backend.put(prior_chart(problem))
    return to_position(posterior, backend.asarray(point), chart, problem.no_roll(1))


def _recentred(problem: Problem, position: Array) -> Array:
    """With gains the optimiser leaves the source anywhere, so roll it onto the mean image."""
    if not problem.spec.gains:
        return position
    posterior = problem.posterior
    mean = to_host(posterior.field_prior.mean_shape).reshape(posterior.shape)
    template = problem.backend.put(fit_template(mean, problem.beam_pixels))
    maps = roll_each(problem.maps(position), -template.best_frame(problem.unit_image(position)))
    return posterior.split(position)._replace(fields=maps).join()
