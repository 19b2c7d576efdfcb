"""Where a chain starts: a draw from the prior, pulled to the data as added noise is lowered.

The prior is centred on that draw while optimising. A plain optimum is far too smooth and overfits;
this one has the roughness of a posterior draw, and differs from chain to chain.
"""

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
RIVALS = (8, 8, 4, 3, 2, 2, 1)
"""The starts that each chain has before each stage, and after the last, where ghosts can form."""
_MOST_FOR_RIVALS = 30_000
"""Unknowns. Only sparse data admit ghosts, and their grids are small."""


def optimise_stage(
    posterior: Posterior, positions: HostArray | None, stage: int, seed: int, chains: Sequence[int]
) -> HostArray:
    """The positions of `chains` after `stage`, from their positions after the one before.

    Until the last stage a chain may have several, the best first. They climb the same density.
    """
    model = posterior.model
    if not model.has_fields:
        return search(posterior, seed, chains) if positions is None else positions
    has_rivals = model.wanders and not model.rolls and posterior.size < _MOST_FOR_RIVALS
    before, after = RIVALS[stage : stage + 2] if has_rivals else (1, 1)
    host, backend, roughness = posterior.on_host, posterior.backend, SPECTRAL_ROUGHNESS[stage]
    streams = [generator(seed, n, 0, Purpose.START) for n in chains]

    def drawn(size: float = 1.0) -> HostArray:
        own = guided(host, _prior_draws(host, streams, size, roughness))
        return np.asarray(own, backend.precision)

    draws = drawn()
    if positions is None:
        rivals = draws, *(drawn() for _ in range(1, before))
        starts = [about_best_mean(posterior, each, seed, chains) for each in rivals]
        now = np.stack(starts, axis=1).reshape(-1, host.size)
    else:
        now = host.backend.asarray(positions)
        if not SPECTRAL_ROUGHNESS[stage - 1] and not model.is_calibrated:
            now = _registered(host, now)
        now = _recentred(host, now)
    # A draw's swells could favour a ghost, so rivals are first judged by the prior itself.
    centre = host.split(drawn(0.0) if after > 2 else draws)
    tilt = -with_gradient(host.log_prior)(centre)[1].fields.repeat(before, axis=0)

    loosened, frames = posterior.loosened(ADDED_NOISE[stage]), pixels.no_roll(len(now))
    random = generator(seed, chains[0], 1 + stage, Purpose.START)
    chart, metric, _ = fit_geometry(loosened, now, random, probes=96, hold_prior=True)
    host_chart = to_host(chart)
    points, values = lbfgs(
        with_gradient(partial(_tilted_density, loosened)),
        backend.asarray(to_point(host, now, host_chart, frames)),
        metric,
        evaluations=EVALUATIONS,
        args=(chart, *backend.put((frames, tilt))),
    )
    found = np.asarray(to_position(host, to_host(points), host_chart, frames), backend.precision)
    best = np.argsort(-to_host(values).reshape(-1, before), axis=1, kind="stable")[:, :after]
    return np.asarray(found[(best + before * np.arange(len(chains))[:, None]).ravel()])


def _tilted_density(
    posterior: Posterior, point: Array, chart: Chart, frames: Array, tilt: Array
) -> Array:
    parts, _ = unfold(posterior, point, chart, frames)
    tilted = namespace(point).sum(sum_of_products(tilt, parts.fields), axis=-1)
    return posterior.log_likelihood(parts) + posterior.log_prior(parts, of_white=True) + tilted


def _prior_draws(
    host: Posterior, streams: list[np.random.Generator], size: float, roughness: float
) -> Array:
    """Random fields, with every scalar at a plain value and the gains at their estimate."""
    white = host.split(np.stack([each.standard_normal(host.size) for each in streams]))
    white.fields[:, 1:] *= roughness
    scalars = 0 * white.scalars + host.parameters.start
    point = Parts(size * white.fields, scalars, 0 * white.gains).join()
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
