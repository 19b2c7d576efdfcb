"""Check that the tuned sampler samples the same posterior as plain NUTS on a small problem.

    python -m benchmarks.exactness [--draws 300] [--only "weak data" ...]

The plain run has no warp, frames or translations. Scores are in Monte Carlo errors.
"""

import argparse
from functools import partial

import numpy as np

from scenes.heavy_tails import LogisticField, StudentNoise
from scenes.plain_nuts import disagreement
from scenes.problems import small_problem, structured_problem

PROBLEMS = {
    "weak data": small_problem,
    "strong data": structured_problem,
    "no gains": partial(structured_problem, gains=None, flux_prior=0.3),
    "logistic field": partial(structured_problem, field_prior=LogisticField()),
    "Student noise": partial(structured_problem, likelihood=StudentNoise()),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--only", nargs="+", choices=PROBLEMS, default=PROBLEMS)
    given = parser.parse_args()
    for name in given.only:
        scores = disagreement(PROBLEMS[name](), chains=32, draws=given.draws)
        rms, largest = np.sqrt(np.mean(scores**2)), np.abs(scores).max()
        print(f"{name}: {len(scores)} scores, rms {rms:.2f}, largest {largest:.2f}", flush=True)


if __name__ == "__main__":
    main()
