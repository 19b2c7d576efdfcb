"""Effective draws per second, ours beside the peers', on one posterior and the same hardware.

python -m benchmarks.samplers DATA CASE... [--peers numpyro nutpie] [--backend cupy] [--chains 4]

Ours runs from the files until it converges. A peer gets `--patience` times as long, and starts
from our optimiser's results, for which it is not charged. Our own summary judges all the draws.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

import chibi_fn
from benchmarks import peer_samplers
from benchmarks.converge import timed_run
from chibi_fn.backend import Backend
from chibi_fn.inference.chain import START_STAGES, ChainState
from chibi_fn.inference.start import optimise_stage
from chibi_fn.io.places import Place
from chibi_fn.io.run.layout import create_run
from chibi_fn.io.run.writer import write_checkpoint, write_draws
from chibi_fn.model.posterior import Parts, build_posterior
from chibi_fn.sampling.adaptation import Tuner
from scenes.cases import CASES, plan_of

HEADER = (
    "| Case | Sampler | Converged | s | Warm-up + draws | Gradients a draw | R-hat | ESS | ESS/s "
    "| Ours / this |"
)
PEER_TRANSFORMS = {"jet": "finufft", "paper": "finufft"}
"""On a CPU, the faster in `benchmarks.gradient`. All others are separable."""


def compare(case, given, folder):
    options = {"backend": given.backend, "chains": given.chains, "max_time": given.max_time}
    ours, seconds, gradients = timed_run(case, given.data, Path(folder, f"{case}.zarr"), **options)
    plan, rate = plan_of(case, given.data, chains=given.chains), ours.min_ess / seconds
    yield row(case, "chibi", ours, seconds, plan.description.sampler.warmup, gradients, rate)
    if not given.peers:
        return
    posterior = build_posterior(plan.bands, plan.segments, plan.description.model, Backend())
    starts, allowed = starts_of(plan), given.patience * seconds
    transform = "separable" if given.backend == "cupy" else PEER_TRANSFORMS.get(case, "separable")
    for name in given.peers:
        draws, warmup, gradients = run_peer(name, plan, transform, starts, allowed, given.backend)
        theirs = summary_of(draws, posterior, plan, Path(folder, f"{case}-{name}.zarr"))
        yield row(case, name, theirs, allowed, warmup, gradients, rate)


def starts_of(plan):
    description, positions = plan.description, None
    backend = Backend(precision=description.sampler.precision)
    posterior = build_posterior(plan.bands, plan.segments, description.model, backend)
    for stage in range(START_STAGES):
        positions = optimise_stage(
            posterior, positions, stage, 0, range(description.sampler.chains)
        )
    return positions.astype(float)


def run_peer(name, plan, transform, starts, seconds, backend):
    """A process for each core, or one for the GPU."""
    cores = [None] if backend == "cupy" else sorted(os.sched_getaffinity(0))[: len(starts)]
    with ProcessPoolExecutor(len(cores), multiprocessing.get_context("spawn")) as pool:
        tasks = [
            pool.submit(peer_samplers.run, name, plan, transform, own, seconds, core)
            for core, own in zip(cores, np.array_split(starts, len(cores)), strict=True)
        ]
        parts, warmups, gradients = zip(*(task.result() for task in tasks), strict=True)
    count = min(each["log_sigma"].shape[1] for each in parts)
    draws = {key: np.concatenate([each[key][:, :count] for each in parts]) for key in parts[0]}
    return draws, max(warmups), np.mean(gradients)


def summary_of(draws, posterior, plan, path):
    """Of the peer's parameters `[chains, draws, ...]`, by way of a run."""
    chains, count = draws["log_sigma"].shape
    sampler = replace(plan.description.sampler, batch=1)
    description = replace(plan.description, sampler=sampler, draws=max(count, 1))
    create_run(Place.of(path), description, plan.bands, plan.segments)
    run = chibi_fn.open_run(path)
    for chain in range(chains):
        for start in range(0, count, sampler.chunk):
            some = {key: each[chain, start : start + sampler.chunk] for key, each in draws.items()}
            stored = posterior.stored(position_of(some, posterior))
            stored["posterior/gain_amplitude"] = np.exp(some["log_amplitude"])
            stored["sample_stats/diverging"] = np.zeros(len(some["log_sigma"]), bool)
            write_draws(run, sampler.batches[chain], start, {k: v[None] for k, v in stored.items()})
        state = ChainState(run.first_draw + count, np.zeros(0), Tuner.at(1), Tuner.at(1))
        write_checkpoint(run, chain, state, since=0)
    return chibi_fn.summarise(path)


def position_of(p, posterior):
    """Our positions for the peer's parameters `[draws, ...]`, but for the gains."""
    raster, parameters, count = posterior.model.raster, posterior.parameters, len(p["log_sigma"])
    unbounded = {"sigma[0]": p["log_sigma"], "floor": p["logit_floor"]}
    unbounded["flux"] = np.log(raster.flux) + p.get("log_flux", 0.0)
    for ours, theirs in ("rho", "log_rho"), ("flux_scale", "log_scale"), ("alpha_offset", "offset"):
        if theirs in p:
            unbounded |= {f"{ours}[{n}]": h for n, h in enumerate(p[theirs].reshape(count, -1).T)}
    priors = {entry: parameters.priors[entry] for entry in parameters.free}
    scalars = np.stack([(unbounded[e] - each.centre) / each.scale for e, each in priors.items()], 1)
    values = parameters.values(scalars)
    fields = p["fields"].reshape(count, *posterior.field_shape) * values["sigma"][..., None]
    fields[:, 0] += np.log(raster.mean_image(values))
    gains = posterior.split(np.zeros((count, posterior.size))).gains
    return Parts(fields, scalars, gains).join()


def row(case, name, summary, seconds, warmup, gradients, our_rate):
    rate = summary.min_ess / seconds
    cells = (
        f"{case} | {name} | {'yes' if summary.converged else 'no'} | {seconds:.0f}",
        f"{summary.chains} × ({warmup} + {summary.draws}) | {gradients:.0f}",
        f"{summary.max_rhat:.3f} | {summary.min_ess:.0f} | {rate:.3g} | {our_rate / rate:.3g}",
    )
    return "| " + " | ".join(cells) + " |"


def add_arguments(parser):
    parser.add_argument("--peers", nargs="*", choices=peer_samplers.SAMPLERS, default=["numpyro"])
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--chains", type=int, default=4)
    parser.add_argument("--patience", type=float, default=10)
    parser.add_argument("--max-time", default="10min")
    parser.add_argument("--keep", help="a folder in which to keep the runs")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("cases", nargs="+", choices=CASES)
    add_arguments(parser)
    given = parser.parse_args()
    print(HEADER)
    with tempfile.TemporaryDirectory() as scratch:
        for case in given.cases:
            for line in compare(case, given, given.keep or scratch):
                print(line, flush=True)


if __name__ == "__main__":
    main()
