"""Where a chain starts: a draw from the prior, pulled to the data as added noise is lowered.

The prior is centred on that draw while optimising. A plain optimum is far too smooth and overfits;
this one has the roughness of a posterior draw, and differs from chain to chain.
"""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from chibi_fn.backend import Array, HostArray, namespace, sum_of_products, to_host, with_gradient
from chibi_fn.backend.primitives import roll_each
from chibi_fn.inference import pixels
from chibi_fn.inference.chart import Chart, to_point, to_position, unfold
from chibi_fn.inference.frame import matcher_of
from chibi_fn.inference.geometry import fit_geometry, prior_chart
from chibi_fn.inference.guide import guided
from chibi_fn.inference.parametric import about_best_mean, search
from chibi_fn.model.likelihood.pin import Pin
from chibi_fn.model.posterior import Parts, Posterior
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
    posterior: Posterior, positions: HostArray | None, stage: int, seed: int, chains: Sequence[int]
) -> HostArray:
    """The positions of `chains` after `stage`, from their positions after the one before."""
    if not posterior.model.has_fields:
        return search(posterior, seed, chains) if positions is None else positions
    host, backend, frames = posterior.on_host, posterior.backend, pixels.no_roll(len(chains))
    roughness = SPECTRAL_ROUGHNESS[stage]
    draws = _prior_draws(host, [generator(seed, n, 0, Purpose.START) for n in chains], roughness)
    draws = host.backend.asarray(guided(host, draws))
    if positions is None:
        now = about_best_mean(posterior, draws, seed, chains)
    else:
        now = host.backend.asarray(positions)
        if not SPECTRAL_ROUGHNESS[stage - 1] and not posterior.model.is_calibrated:
            now = _registered(host, now)
        now = _recentred(host, now)
    tilt = -with_gradient(host.log_prior)(host.split(draws))[1].fields

    loosened = posterior.loosened(ADDED_NOISE[stage])
    random = generator(seed, chains[0], 1 + stage, Purpose.START)
    chart, metric, _ = fit_geometry(loosened, now, random, probes=96, hold_prior=True)
    host_chart = to_host(chart)
    points, _ = lbfgs(
        with_gradient(partial(_tilted_density, loosened)),
        backend.asarray(to_point(host, now, host_chart, frames)),
        metric,
        evaluations=EVALUATIONS,
        args=(chart, *backend.put((frames, tilt))),
    )
    return np.asarray(to_position(host, to_host(points), host_chart, frames), backend.precision)


def _tilted_density(
    posterior: Posterior, point: Array, chart: Chart, frames: Array, tilt: Array
) -> Array:
    parts, _ = unfold(posterior, point, chart, frames)
    tilted = namespace(point).sum(sum_of_products(tilt, parts.fields), axis=-1)
    return posterior.log_likelihood(parts) + posterior.log_prior(parts, of_white=True) + tilted


def _prior_draws(host: Posterior, streams: list[np.random.Generator], roughness: float) -> Array:
    """Random fields, with every scalar at a plain value and the gains at their estimate."""
    white = host.split(np.stack([each.standard_normal(host.size) for each in streams]))
    white.fields[:, 1:] *= roughness
    point = Parts(white.fields, 0 * white.scalars, 0 * white.gains).join()
    for entry, h in ("sigma[0]", math.log(SIGMA)), ("floor", math.log(FLOOR / (1 - FLOOR))):
        point = host.moved(point, entry, h - host.parameters.priors[entry].centre).join()
    point, chart = host.backend.put((point, prior_chart(host)))
    return to_position(host, point, chart, pixels.no_roll(len(streams)))


def _registered(posterior: Posterior, positions: HostArray) -> HostArray:
    """With flat spectra again, for gains hide it when a band has grown in another place."""
    parts = posterior.split(positions.copy())
    parts.fields[:, 1:] = 0
    return np.asarray(parts.join())


def _recentred(host: Posterior, positions: HostArray) -> Array:
    """With gains the optimiser leaves the source anywhere, so roll it to where the prior has it."""
    model, raster, beam = host.model, host.model.raster, pixels.beam_pixels(host)
    if model.is_calibrated or raster.start:
        return positions
    if pin := model.find(Pin):
        window = raster.as_maps(pin.moments(raster.grid, host.rows.beam)[0])
        images = raster.images(host.values(host.split(positions)), host.rows.plane_frequencies)[-1]
        frames = matcher_of(1.0 * (window == window.max()), beam).best_frame(images)
    else:
        means = raster.as_maps(pixels.mean_image(host, positions) - 1)
        pairs = zip(pixels.unit_image(host, positions), means, strict=True)
        frames = np.concatenate(
            [matcher_of(mean, beam).best_frame(own[None]) for own, mean in pairs]
        )
    rolled = roll_each(pixels.maps(host, positions), -frames)
    return host.split(positions)._replace(fields=rolled).join()
