"""Whether each piece of the model recovers a simulated truth, and what it costs per gradient.

    python -m benchmarks.recovery [CASE...] [--seeds 20] [--draws 60] [--doublings 3]
    python -m benchmarks.recovery --costs

Each module `benchmarks/recovery_*.py` adds its own: `CASES` maps a name to a function from a random
generator to a `Trial`, and `COSTS` maps a name to options of `image`. The exit status is 1 if a
case fails.
"""

import argparse
import importlib
import time
import timeit
from collections.abc import Callable
from functools import partial
from itertools import combinations, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import stats
from threadpoolctl import threadpool_limits

from chibi_fn import ImagingOptions, Observation
from chibi_fn.analysis.verdict.mixing import mixing
from chibi_fn.backend import accelerate, get_backend
from chibi_fn.inference.chain import Chains
from chibi_fn.inference.transition import Transition
from chibi_fn.model.posterior import Posterior, build_posterior
from chibi_fn.planning.plan import make_plan

CHAINS, MAX_RHAT = 4, 1.1
FALSE_ALARM = 0.01
"""The chance that a case fails although all is right."""


class Trial(NamedTuple):
    posterior: Posterior
    truth: dict[str, float]
    """Drawn from the prior, if the error bars are to be exact."""
    measure: Callable = dict
    """From the arrays `[chains, draws, ...]` that a run stores, by name, to those of `truth`."""


def posterior_of(bands, **options):
    """As `image` would plan it, with the paper's prior, from which the truths are drawn."""
    plan = make_plan(bands, ImagingOptions(**{"preset": "paper", "flux_error": 0.05} | options))
    sampler = plan.description.sampler
    backend = get_backend(sampler.backend, sampler.precision)
    return build_posterior(plan.bands, plan.segments, plan.description.model, backend)


def empty_band(frequency, longest, *, stations=6, scans=4, sigma=0.01):
    """A turning array with no signal yet. `longest` is in wavelengths."""
    places = np.linspace(0.15, 1, stations) ** 1.5 * np.exp(2.4j * np.arange(stations))
    pairs = list(combinations(range(stations), 2))
    scan, first, second = np.transpose([(n, *pair) for n in range(scans) for pair in pairs])
    baselines = (places[first] - places[second]) * np.exp(1j * np.pi * scan / scans)
    baselines *= longest / np.abs(baselines).max()
    one = np.ones(len(scan))
    rows = baselines.real, baselines.imag, one + 0j, sigma * one, 58000 + scan / 24, frequency * one
    return Observation(*rows, first, second, stations=tuple(f"S{n}" for n in range(stations)))


def sampled(posterior, seed, *, warmup, draws, doublings=0):
    """What a run would store, `[chains, draws, ...]`, by the last part of each path.

    It yields that at `draws`, and again after each doubling.
    """
    drawn, kept = Chains(Transition(posterior), range(CHAINS), seed, warmup).draws(), []
    measure = accelerate(
        posterior.stored, posterior.backend.asarray(np.zeros((CHAINS, posterior.size)))
    )
    for doubling in range(1 + doublings):
        further = islice(drawn, (draws << doubling) - len(kept))
        kept += [measure(state.position) | report._asdict() for state, report in further]
        yield {k.rpartition("/")[2]: np.stack([each[k] for each in kept], axis=1) for k in kept[0]}


def score(draws, truth):
    """The truth's normal score among the draws, their deviation, and R-hat."""
    rank = (np.count_nonzero(draws < truth) + 0.5) / (draws.size + 1)
    return stats.norm.ppf(rank), draws.std(), mixing(draws[..., None]).rhat


def scored(case, seed, **lengths):
    """Each quantity's `score` once the chains agree on all, the divergent share, and the draws."""
    trial = case(np.random.default_rng(seed))
    for stored in sampled(trial.posterior, seed, **lengths):
        found = trial.measure(stored)
        scores = {n: score(np.asarray(found[n], float), true) for n, true in trial.truth.items()}
        if all(rhat < MAX_RHAT for *_, rhat in scores.values()):
            break
    return scores, stored["diverging"].mean(), stored["diverging"].shape[1]


def recovers(name, case, seeds, **lengths):
    """Prints a table. Right scores are standard normal: their mean and scatter are both tested."""
    started = time.process_time()
    outcomes = (scored(case, seed, **lengths) for seed in range(seeds))
    trials, diverging, draws = zip(*outcomes, strict=True)
    print(f"{name}: {seeds} seeds, {np.mean(diverging):.1%} divergences", end="")
    print(f", a median of {np.median(draws):.0f} draws", end="")
    print(f", {time.process_time() - started:.0f} CPU s")
    print(f"  {'':30}within 68%  95%   mean z  rms z  largest   error bar  R-hat>1.1")
    passed, level = True, FALSE_ALARM / (2 * len(trials[0]))
    for quantity in trials[0]:
        z, deviation, rhat = np.transpose([each[quantity] for each in trials])
        biased = 2 * stats.norm.sf(abs(z.sum()) / np.sqrt(seeds)) < level
        scattered = not level / 2 < stats.chi2.sf(np.sum(z**2), seeds) < 1 - level / 2
        passed &= not (biased or scattered)
        print(
            f"  {quantity:<30}{np.sum(abs(z) < 1):>10}{np.sum(abs(z) < 1.96):>5}{z.mean():>9.2f}"
            f"{np.sqrt(np.mean(z**2)):>7.2f}{abs(z).max():>9.2f}{np.median(deviation):>12.3g}"
            f"{np.sum(~(rhat < MAX_RHAT)):>11}{'  FAILS' * bool(biased or scattered)}",
            flush=True,
        )
    return passed


def gradient_with(options):
    """For two chains, 48² pixels and three bands of 224 visibilities, unless `options` differ."""
    bands = [empty_band(f, f / 30, stations=8, scans=8) for f in (200e9, 230e9, 260e9)]
    posterior = posterior_of(bands, **{"fov": "150uas", "pixels": 48, "noise": 0.02} | options)
    white = np.random.default_rng(0).normal(size=(2, posterior.size))
    position = posterior.backend.asarray(0.1 * white)
    return partial(accelerate(posterior, position), position)


def print_costs(pieces, rounds=30, repeats=15):
    """The pieces take turns, and each keeps its best round, so a busy machine treats all alike."""
    gradients = [gradient_with(options) for options in pieces.values()]
    timers = [timeit.Timer(each, timer=time.process_time) for each in gradients]
    best = np.min([[each.timeit(repeats) for each in timers] for _ in range(rounds)], axis=0)
    for name, seconds in zip(pieces, best, strict=True):
        each = 1e6 * seconds / repeats / 2
        print(f"{name:<28}{each:6.0f} µs of CPU per gradient, {seconds / best[0]:.2f}×")


def gathered(table):
    paths = sorted(Path(__file__).parent.glob("recovery_*.py"))
    modules = [importlib.import_module(f"benchmarks.{path.stem}") for path in paths]
    return {name: each for module in modules for name, each in getattr(module, table, {}).items()}


def main():
    parser, cases = argparse.ArgumentParser(description=__doc__), gathered("CASES")
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--costs", action="store_true", help="only the cost of each piece")
    for name, default in ("seeds", 20), ("warmup", 100), ("draws", 60), ("doublings", 3):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    if unknown := set(given.cases) - set(cases):
        parser.error(f"no case {', '.join(unknown)}")
    threadpool_limits(1)
    if not given.cases:
        print_costs({"none of them": {}} | gathered("COSTS"))
    lengths = {"warmup": given.warmup, "draws": given.draws, "doublings": given.doublings}
    names = [] if given.costs else given.cases or cases
    passed = [recovers(name, cases[name], given.seeds, **lengths) for name in names]
    raise SystemExit(not all(passed))


if __name__ == "__main__":
    main()
