"""Check that the imaging kernel samples the same posterior as plain NUTS on a small problem.

    python -m benchmarks.exactness [--draws 300]

The plain run has no warp, frames or translations. Scores are in Monte Carlo errors.
"""

import argparse

import numpy as np

from chibi_fn.inference.chain import START_STAGES, Chains
from chibi_fn.inference.transition import Kernel
from chibi_fn.model.posterior import Blocks
from chibi_fn.sampling.sample import sample
from scenes.problems import small_problem, structured_problem

WARMUP = 150


def ours(problem, chains, draws):
    stepper = Chains(problem, Kernel(problem), range(chains), 0, WARMUP)
    state, kept = stepper.initial_state(), []
    for _ in range(START_STAGES + WARMUP + draws):
        state, report = stepper.step(state)
        kept += [] if report is None else [state.position]
    return np.stack(kept, axis=1)


def plain(problem, start, draws):
    """In the paper's fields, divided by σ about the mean image: without that NUTS is biased."""
    posterior = problem.posterior

    def pieces(point):
        blocks, hyper = posterior.split(point), posterior.variables(point).hyper
        mean, _ = posterior.field_prior.mean_image(hyper)
        return blocks, hyper, mean, np.exp(hyper.log_sigma)[..., None]

    def position_of(point):
        blocks, _, mean, sigma = pieces(point)
        fields = posterior.field_prior.less_mean(sigma * blocks.fields, 1 / mean)
        return blocks._replace(fields=fields).join()

    def log_density(point):
        blocks, hyper, mean, sigma = pieces(point)
        value, gradient = posterior(position_of(point))
        of, pixels = posterior.split(gradient), posterior.field_shape[1]
        of_hyper = type(hyper)(*map(np.zeros_like, hyper))._replace(
            log_sigma=np.vecdot(of.fields * sigma, blocks.fields) + pixels,
            logit_floor=np.vecdot(of.fields[:, 0], 1 / mean - 1)[:, None],
        )
        scalars = of.scalars + posterior.scalars.pullback(of_hyper)
        return value + pixels * hyper.log_sigma.sum(-1), Blocks(
            of.fields * sigma, scalars, of.instrument
        ).join()

    blocks, _, mean, sigma = pieces(start)
    start = blocks._replace(fields=posterior.field_prior.less_mean(blocks.fields, mean) / sigma)
    with np.errstate(all="ignore"):
        points, _ = sample(log_density, start.join(), warmup=WARMUP, draws=draws, seed=1)
    return np.stack([position_of(chain) for chain in points])


def with_level_apart(posterior, positions):
    """The free level of ln I₀ would otherwise give all of its pixels much the same score."""
    image, rest = np.split(positions, [posterior.field_shape[1]], axis=-1)
    level = image.mean(axis=-1, keepdims=True)
    return np.concatenate([level, image - level, rest], axis=-1)


def disagreement(problem, *, chains, draws):
    """For the mean and variance of each coordinate. Errors come from the scatter between chains."""
    first = ours(problem, chains, draws)
    second = plain(problem, first[:, -1], draws)
    first, second = (with_level_apart(problem.posterior, each) for each in (first, second))
    centre = (first.mean(axis=(0, 1)) + second.mean(axis=(0, 1))) / 2
    a, b = (
        np.concatenate([each.mean(axis=1), ((each - centre) ** 2).mean(axis=1)], axis=1)
        for each in (first, second)
    )
    error = np.sqrt((a.var(axis=0, ddof=1) + b.var(axis=0, ddof=1)) / chains)
    return (a.mean(axis=0) - b.mean(axis=0)) / error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    draws = parser.parse_args().draws
    for name, problem in {
        "weak data": small_problem(),
        "strong data": structured_problem(),
        "strong data, no gains, fitted flux": structured_problem(gains=False, flux_prior=0.3),
    }.items():
        scores = disagreement(problem, chains=32, draws=draws)
        rms, largest = np.sqrt(np.mean(scores**2)), np.abs(scores).max()
        print(f"{name}: {len(scores)} scores, rms {rms:.2f}, largest {largest:.2f}", flush=True)


if __name__ == "__main__":
    main()
