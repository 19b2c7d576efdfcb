"""The tuned sampler against plain NUTS, which has no warp, frames or translations."""

from itertools import islice

import numpy as np

from chibi_fn.backend import namespace, with_gradient
from chibi_fn.inference.chain import Chains
from chibi_fn.inference.pixels import mean_image
from chibi_fn.inference.transition import Transition
from chibi_fn.model.sky.raster import less_mean
from chibi_fn.sampling.sample import sample

WARMUP = 150


def tuned(posterior, chains, draws, seed):
    steps = Chains(Transition(posterior), range(chains), seed, WARMUP).draws()
    return np.stack([state.position for state, _ in islice(steps, draws)], axis=1)


def plain(posterior, start, draws, seed):
    """In the paper's fields, divided by σ about the mean image: without that NUTS is biased."""

    def opened(point):
        parts = posterior.split(point)
        sigma = posterior.parameters.values(parts.scalars)["sigma"]
        return parts, mean_image(posterior, point), sigma[..., None]

    def position_of(point):
        parts, mean, sigma = opened(point)
        return parts._replace(fields=less_mean(sigma * parts.fields, 1 / mean)).join()

    @with_gradient
    def log_density(point):
        xp, sigma = namespace(point), opened(point)[2]
        log_jacobian = posterior.field_shape[1] * xp.sum(xp.log(sigma), axis=(-2, -1))
        return posterior.log_density(position_of(point)) + log_jacobian

    parts, mean, sigma = opened(start)
    start = parts._replace(fields=less_mean(parts.fields, mean) / sigma).join()
    with np.errstate(all="ignore"):
        points, _ = sample(log_density, start, warmup=WARMUP, draws=draws, seed=seed)
    return np.stack([position_of(chain) for chain in points])


def with_level_apart(posterior, positions):
    """The free level of ln I₀ would otherwise give all of its pixels much the same score."""
    image, rest = np.split(positions, [posterior.field_shape[1]], axis=-1)
    level = image.mean(axis=-1, keepdims=True)
    return np.concatenate([level, image - level, rest], axis=-1)


def disagreement(posterior, *, chains, draws, seed=0):
    """For the mean and variance of each coordinate. Errors come from the scatter between chains."""
    first = tuned(posterior, chains, draws, seed)
    second = plain(posterior, first[:, -1], draws, seed + 1)
    first, second = (with_level_apart(posterior, each) for each in (first, second))
    centre = (first.mean(axis=(0, 1)) + second.mean(axis=(0, 1))) / 2
    a, b = (
        np.concatenate([each.mean(axis=1), ((each - centre) ** 2).mean(axis=1)], axis=1)
        for each in (first, second)
    )
    error = np.sqrt((a.var(axis=0, ddof=1) + b.var(axis=0, ddof=1)) / chains)
    return (a.mean(axis=0) - b.mean(axis=0)) / error
