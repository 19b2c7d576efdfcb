"""The verdict on synthetic chains: what stopping does to it, and which chains it calls modes.

python -m benchmarks.verdict [--runs 300]
"""

import argparse
import math

import numpy as np
from scipy.special import ndtr

from chibi_fn.analysis.verdict.convergence import STANDARD_ESS, growth, has_mixed
from chibi_fn.analysis.verdict.mixing import mixing
from chibi_fn.planning.plan import FIRST_DRAWS
from scenes.chains import autoregressive, chains_in_modes

CHUNK, SLOWEST = 100, 30


def hidden(random):
    """A fifth of the variance moves slowly, which makes the ESS hard to estimate."""
    fast, slow = (autoregressive(random, time, 20_000) for time in (1, 96))
    return math.sqrt(0.8) * fast + math.sqrt(0.2) * slow


def narrow(random):
    return autoregressive(random, 3, 2000) * np.array([0.6, 1, 1, 1])[:, None, None]


def many(random):
    times = np.geomspace(8, 1, 10)
    return np.concatenate([autoregressive(random, time, 5000, SLOWEST) for time in times], axis=-1)


# The autocorrelation time of the slowest quantities, the share of the runs, and the chains.
STOPPING = {
    "One quantity, τ = 6": (6, 1, lambda random: autoregressive(random, 6, 6000)),
    "One quantity, τ = 20": (20, 1, lambda random: autoregressive(random, 20, 20_000)),
    "A slow part under fast noise, τ = 20": (20, 1, hidden),
    "One chain 40% too narrow, τ = 3": (3, 1, narrow),
    "300 quantities, τ = 1 to 8": (8, 0.04, many),
}


def first_pass(draws):
    """Look after every chunk."""
    for count in range(FIRST_DRAWS, draws.shape[1] + 1, CHUNK):
        parts = (draws[:, :count, n : n + SLOWEST] for n in range(0, draws.shape[2], SLOWEST))
        if all(has_mixed(mixing(part), STANDARD_ESS) for part in parts):
            return count
    return None


def scheduled(draws):
    count = FIRST_DRAWS
    while count <= draws.shape[1]:
        if (factor := growth(mixing(draws[:, :count]), STANDARD_ESS)) is None:
            return count
        count = CHUNK * math.ceil(factor * count / CHUNK)
    return None


def stopping_row(case, rule, runs):
    (time, share, make), random, stops = STOPPING[case], np.random.default_rng(0), []
    draws = make(random)
    for _ in range(runs := math.ceil(share * runs)):
        # Other chains of the same length show what the ESS is when it did not choose the length.
        other, draws = draws, make(random)
        if count := rule(draws):
            true, kept = 4 * count / time, draws[:, :count, :SLOWEST].reshape(4 * count, -1)
            ess = [mixing(each[:, :count, :1]).ess / true for each in (draws, other)]
            held = np.diff(ndtr(np.quantile(kept, [0.025, 0.975], axis=0)), axis=0).mean()
            error = true * np.mean(kept.mean(axis=0) ** 2)
            stops.append((true < STANDARD_ESS, count, *ess, error, kept.std(axis=0).mean(), held))
    cells = [case, rule.__name__.replace("_", " "), f"{len(stops)} of {runs}"]
    if stops:
        short, count, ess, unchosen, error, deviation, held = np.mean(stops, axis=0)
        cells += [
            f"{short:.0%} | {count:.0f} | {ess:.2f} | {unchosen:.2f}",
            f"{math.sqrt(error):.2f} | {deviation:.3f} | {held:.1%}",
        ]
    return f"| {' | '.join(cells)} |"


# The chains' offsets in one quantity, the autocorrelation time, and the number of quantities.
MODES = [
    *(((0, 0, 0, 0), time, 300) for time in (5, 200, 2000)),
    ((0, 0, 0, 0), 2000, 1),
    ((0, 0), 200, 300),
    ((0, 0, 0, 2), 5, 300),
    ((0, 0, 0, 5), 5, 300),
    ((0, 0, 5, 10), 5, 300),
    ((0, 0, 0, 5), 50, 300),
    ((0, 0, 10, 10), 200, 300),
]


def modes_row(offsets, time, quantities, runs):
    random, counts = np.random.default_rng(0), FIRST_DRAWS * 2 ** np.arange(4)
    true = sorted(np.flatnonzero(np.array(offsets) == each).tolist() for each in set(offsets))
    right, wrong = np.zeros(len(counts), int), 0
    for _ in range(runs):
        draws = autoregressive(random, time, counts[-1], quantities, len(offsets))
        draws[..., 0] += np.array(offsets)[:, None]
        for count in counts:
            if len(found := sorted(chains_in_modes(draws[:, :count]))) > 1:
                right += (found == true) & (counts >= count)
                wrong += found != true
                break
    cells = ", ".join(map(str, offsets)), time, quantities, runs, *right, wrong
    return f"| {' | '.join(map(str, cells))} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    runs = parser.parse_args().runs
    print(
        "| Chains | Stop | Converged | Of which short | Mean draws | ESS / true | "
        "The same, not chosen | Error of the mean / expected | Deviation | Held by 95% |"
    )
    for case in STOPPING:
        for rule in first_pass, scheduled:
            print(stopping_row(case, rule, runs), flush=True)
    print("\n| Offsets | τ | Quantities | Runs | Found by 500 | 1,000 | 2,000 | 4,000 | Wrong |")
    for offsets, time, quantities in MODES:
        print(modes_row(offsets, time, quantities, runs // 10 if quantities > 1 else runs))


if __name__ == "__main__":
    main()
