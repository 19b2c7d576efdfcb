"""Simulation-based calibration: are the error bars right when the truth is a draw from the prior?

    python -m benchmarks.calibration ranks.jsonl [--simulations 400] [--picture ranks.png]
    python -m benchmarks.calibration paper.jsonl --model paper
    python -m benchmarks.calibration broken.jsonl --simulations 40 --model broken

Each simulation runs the start, the warm-up and the sampler, with gains, and appends a line to the
file. The same command goes on where it stopped. If all is right, the truth's rank among the draws
is uniform. It exits with 1 if the ranks, or the share of truths inside an interval, say otherwise.
"""

import argparse
import json
import time
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure
from scipy import stats

from chibi_fn.analysis.verdict.mixing import mixing
from chibi_fn.inference.chain import Chains
from chibi_fn.inference.transition import Transition
from scenes import default_simulation
from scenes import prior_simulation as prior
from scenes.simulated_posterior import draws_at, measured, posterior_of

CHAINS, WARMUP, DRAWS, THINNING = 4, 80, 50, 5
LEVELS = 0.68, 0.95
FALSE_ALARM = 0.05
"""The chance that a right sampler fails any of the tests."""
BROKEN_NOISE = 0.5
"""The share of the true noise that the broken likelihood assumes."""


def sampled(posterior, seed, warmup, draws):
    """`[draws, chains, ...]` in the form of `prior_draw`, and the number of divergences."""
    steps = Chains(Transition(posterior), range(CHAINS), seed, warmup).draws()
    states = [state for state, _ in islice(steps, draws)]
    found = draws_at(posterior, np.concatenate([each.position for each in states]))
    shaped = {name: each.reshape(draws, CHAINS, *each.shape[1:]) for name, each in found.items()}
    return shaped, states[-1].divergences


def simulate(seed, *, model="default", warmup=WARMUP, draws=DRAWS):
    """One line of the file. Ranks are spread over their step, so they are uniform on (0, 1)."""
    random, start = np.random.default_rng([seed, 1]), time.process_time()
    if model == "default":
        truth, data = default_simulation.simulation(random, is_pinned=seed % 2)
        posterior = default_simulation.posterior_of(data, is_pinned=seed % 2)
    else:
        truth, data = prior.simulation(random)
        posterior = posterior_of(data, prior.NOISE * (BROKEN_NOISE if model == "broken" else 1))
    found, divergences = sampled(posterior, seed, warmup, draws)
    measure = default_simulation.measured if model == "default" else measured
    true, drawn = measure(truth, data), measure(found, data)
    below = {name: values[::THINNING] < true[name] for name, values in drawn.items()}
    return {
        "seed": seed,
        "model": model,
        "ranks": {
            n: (each.sum() + random.uniform()) / (each.size + 1) for n, each in below.items()
        },
        "ess": {name: mixing(values.T[..., None]).ess for name, values in drawn.items()},
        "divergent": divergences / (CHAINS * draws),
        "seconds": time.process_time() - start,
    }


def completed(path, simulations, **options):
    """The lines for the first `simulations` seeds, after adding those that the file lacks."""
    path = Path(path)
    # A line that a kill cut short has no line end.
    whole = path.read_text().rpartition("\n")[0] if path.exists() else ""
    lines = {line["seed"]: line for line in map(json.loads, whole.splitlines())}
    if any(line["model"] != options.get("model", "default") for line in lines.values()):
        raise SystemExit(f"{path} is from another model: name another file")
    with path.open("a") as file:
        file.truncate(len(whole) + bool(whole))
        for seed in sorted(set(range(simulations)) - set(lines)):
            lines[seed] = simulate(seed, **options)
            print(json.dumps(lines[seed]), file=file, flush=True)
    return [lines[seed] for seed in range(simulations)]


class Verdict(NamedTuple):
    uniform: float
    """The p-value of Kolmogorov and Smirnov's test."""
    coverage: list[float]
    """At each of `LEVELS`."""
    least: float
    """The least of that p-value and the binomial ones of the coverage."""


def judged(ranks):
    inside = [int(np.sum(np.abs(ranks - 0.5) < level / 2)) for level in LEVELS]
    chances = [
        stats.binomtest(n, len(ranks), p).pvalue for n, p in zip(inside, LEVELS, strict=True)
    ]
    uniform = stats.kstest(ranks, "uniform").pvalue
    return Verdict(uniform, [n / len(ranks) for n in inside], min(uniform, *chances))


def ranks_of(lines):
    return {name: np.array([line["ranks"][name] for line in lines]) for name in lines[0]["ranks"]}


def failures(ranks):
    limit = FALSE_ALARM / (len(ranks) * (1 + len(LEVELS)))
    return [name for name, values in ranks.items() if judged(values).least < limit]


def draw_ranks(path, ranks, bins=10):
    figure = Figure((11, 0.2 + 0.36 * len(ranks)), 80, layout="constrained")
    panels = figure.subplots(len(ranks) // 5, 5, sharex=True, sharey=True)
    for axes, (name, values) in zip(panels.flat, ranks.items(), strict=True):
        axes.axhspan(*stats.binom.interval(0.95, len(values), 1 / bins), color="0.85")
        axes.hist(values, bins, range=(0, 1), histtype="step", linewidth=1.5)
        axes.set(title=name, xlim=(0, 1))
    figure.supxlabel(f"Rank of the truth in {len(values)} simulations. Grey holds 95% of bins.")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("file")
    parser.add_argument("--simulations", type=int, default=400)
    parser.add_argument(
        "--model",
        choices=("default", "paper", "broken"),
        default="default",
        help="broken is the paper's, with half the true noise",
    )
    parser.add_argument("--picture")
    given = parser.parse_args()
    lines = completed(given.file, given.simulations, model=given.model)
    ranks = ranks_of(lines)
    print(f"{'':26}p of uniform   68%   95%  median ESS")
    for name, values in ranks.items():
        uniform, (narrow, wide), _ = judged(values)
        ess = np.median([line["ess"][name] for line in lines])
        print(f"{name:26}{uniform:12.2g}{narrow:6.1%}{wide:6.1%}{ess:12.0f}")
    divergent, seconds = (
        np.mean([line[key] for line in lines]) for key in ("divergent", "seconds")
    )
    print(f"{divergent:.2%} of draws diverged; {seconds:.1f} CPU seconds a simulation")
    if given.picture:
        draw_ranks(given.picture, ranks)
    if failed := failures(ranks):
        raise SystemExit(f"NOT CALIBRATED: {', '.join(failed)}")
    print("Calibrated.")


if __name__ == "__main__":
    main()
