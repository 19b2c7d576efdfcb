"""Where a chain starts: a draw from the prior, pulled to the data as added noise is lowered.

The prior is centred on that draw while optimising. A plain optimum is far too smooth and overfits;
this one has the roughness of a posterior draw, and differs from chain to chain.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from chibi_fn.backend import Array, HostArray, namespace, sum_of_products, to_host
from chibi_fn.backend.primitives import roll_each
from chibi_fn.inference.chart import Chart, charted_density, to_point, to_position
from chibi_fn.inference.frame import fit_template
from chibi_fn.inference.geometry import fit_geometry, prior_chart
from chibi_fn.inference.guide import guided
from chibi_fn.inference.parametric import about_best_template, search
from chibi_fn.inference.problem import Problem
from chibi_fn.model.posterior import Blocks, Posterior, Variables
from chibi_fn.sampling.optimise import lbfgs
from chibi_fn.sampling.randomness import Purpose, generator

ADDED_NOISE = (1.0, 0.3, 0.1, 0.03, 0.01, 0.0)
"""The fraction of each amplitude added to σ, stage by stage."""
SPECTRAL_ROUGHNESS = (0.0, 0.0, 0.0, 0.5, 1.0, 1.0)
"""Of the spectral maps' draws. While they are flat, the bands cannot grow in different places."""
EVALUATIONS = 200
SIGMA, FLOOR = 1.0, 0.05
"""Held until warm-up. Left free, σ would run to zero or without bound."""


def optimise_stage(
    problem: Problem, positions: HostArray | None, stage: int, seed: int, chains: Sequence[int]
) -> HostArray:
    """The positions of `chains` after `stage`, from their positions after the one before."""
    if not problem.spec.raster:
        return search(problem, seed, chains) if positions is None else positions
    host, backend, frames = problem.on_host, problem.backend, problem.on_host.no_roll(len(chains))
    roughness = SPECTRAL_ROUGHNESS[stage]
    draws = _prior_draws(host, [generator(seed, n, 0, Purpose.START) for n in chains], roughness)
    draws = guided(host, draws)
    if positions is None:
        now = about_best_template(problem, draws, seed, chains)
    else:
        now = host.backend.asarray(positions)
        if not SPECTRAL_ROUGHNESS[stage - 1] and problem.spec.gains:
            now = _registered(host.posterior, now)
        now = _recentred(host, now)
    fields, hyper, _ = host.posterior.variables(draws)
    tilt = -host.posterior.field_prior(fields, hyper, hyper)[1]

    loosened = problem.loosened(ADDED_NOISE[stage])
    random = generator(seed, chains[0], 1 + stage, Purpose.START)
    chart, metric, _ = fit_geometry(loosened, now, random, probes=96, hold_prior=True)
    host_chart = to_host(chart)
    points, _ = lbfgs(
        partial(_tilted_density, loosened.posterior),
        backend.asarray(to_point(host.posterior, now, host_chart, frames)),
        metric,
        evaluations=EVALUATIONS,
        args=(chart, *backend.put((frames, tilt))),
    )
    found: HostArray = to_position(host.posterior, to_host(points), host_chart, frames)
    return found


def _tilted_density(
    posterior: Posterior, point: Array, chart: Chart, frames: Array, tilt: Array
) -> tuple[Array, Array]:
    def tilted(variables: Variables) -> tuple[Array, Variables]:
        value, gradient = posterior.conditional(variables, normalised=False)
        value += namespace(value).sum(sum_of_products(tilt, variables.fields), axis=-1)
        return value, gradient._replace(fields=gradient.fields + tilt)

    return charted_density(posterior, tilted, point, chart, frames, 0.0)


def _prior_draws(host: Problem, streams: list[np.random.Generator], roughness: float) -> Array:
    """Random fields, with every hyperparameter at a plain value and the gains at their estimate."""
    posterior, scalars = host.posterior, host.posterior.scalars
    coordinates = np.zeros((len(streams), len(scalars.is_free)))
    coordinates[:, 0] = math.log(SIGMA) - scalars.centres[0]
    coordinates[:, scalars.spans.logit_floor] = math.log(FLOOR / (1 - FLOOR))
    white = posterior.split(np.stack([each.standard_normal(posterior.size) for each in streams]))
    white.fields[:, 1:] *= roughness
    point = Blocks(white.fields, coordinates[:, scalars.is_free], 0 * white.instrument).join()
    point, chart = host.backend.put((point, prior_chart(host)))
    return to_position(posterior, point, chart, host.no_roll(len(streams)))


def _registered(posterior: Posterior, positions: HostArray) -> HostArray:
    """With flat spectra again, for gains hide it when a band has grown in another place."""
    blocks = posterior.split(positions.copy())
    blocks.fields[:, 1:] = 0
    return np.asarray(blocks.join())


def _recentred(host: Problem, positions: HostArray) -> Array:
    """With gains the optimiser leaves the source anywhere, so roll it to where the prior has it."""
    if not host.spec.gains or host.spec.start_sky:
        return positions
    posterior, (fields, hyper, _) = host.posterior, host.posterior.variables(positions)
    if posterior.pin:
        window = posterior.pin.moments[0]
        images, targets = (
            posterior.sky(fields, hyper)[0].bands[:, -1],
            1.0 * (window == window.max()),
        )
    else:
        images, targets = host.unit_image(positions), posterior.field_prior.mean_image(hyper)[0] - 1
    frames = [
        fit_template(target.reshape(posterior.shape), host.beam_pixels).best_frame(
            image.reshape(1, *posterior.shape)
        )
        for image, target in zip(images, np.broadcast_to(targets, fields[:, 0].shape), strict=True)
    ]
    rolled = roll_each(host.maps(positions), -np.concatenate(frames))
    return posterior.split(positions)._replace(fields=rolled).join()
