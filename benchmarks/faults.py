"""SIGKILL the client, a worker or the scheduler at random moments of `chibi image` and `chibi fit`.

    python -m benchmarks.faults [--kills 100] [--seed 0] [--job image] [--job fit]

After each kill the store must open and hold only whole, right draws. Each job must end with the
bits of one that was never interrupted. The first failure stops the benchmark.
"""

import argparse
import tempfile
from collections import Counter
from contextlib import nullcontext
from itertools import count
from pathlib import Path

import numpy as np

from scenes.kills import Fitting, Imaging, run_with_kills
from scenes.real_cluster import OutsideCluster

JOBS = {"image": lambda folder: Imaging(folder, 60), "fit": lambda folder: Fitting(folder, 60)}
LOCAL_SHARE = 0.1
"""Of the kills, on the command's own cluster of two workers, whose scheduler is in the client."""


def study(name: str, kills: int, random: np.random.Generator, folder: Path) -> None:
    job, local = JOBS[name](folder), round(kills * LOCAL_SHARE)
    for where, number, kinds in (
        ("outside", kills - local, ["client", "worker", "scheduler"]),
        ("local", local, ["client", "worker"]),
    ):
        victims = random.permutation(np.resize(kinds, number)).tolist()
        tally, moments = dict(Counter(victims)), []
        with OutsideCluster(folder, workers=1) if where == "outside" else nullcontext() as cluster:
            for jobs in count(1):
                out = folder / f"{where}{jobs}{job.ending}"
                moments += run_with_kills(job, out, cluster, victims, random)
                if not victims:
                    break
        print(f"{name}, {where} cluster: killed {tally} in {jobs} jobs, all identical at the end")
        print(f"  steps or parts saved at each kill: {sorted(moments)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--job", action="append", choices=JOBS)
    arguments = parser.parse_args()
    for name in arguments.job or JOBS:
        with tempfile.TemporaryDirectory() as folder:
            study(name, arguments.kills, np.random.default_rng(arguments.seed), Path(folder))
