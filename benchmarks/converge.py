"""Image a case from its files until it converges, and report the time and the effective draws.

python -m benchmarks.converge DATA CASE... [--seeds 0 1] [--max-time 10min] [--keep DIR]
"""

import argparse
import tempfile
import time
from pathlib import Path

import chibi_fn
from scenes.cases import CASES, files_of


def timed_run(case, data, out, **options):
    """The summary, the seconds from files to verdict, and the mean gradients in a draw."""
    start = time.perf_counter()
    summary = chibi_fn.image(files_of(case, data), out, progress=False, **CASES[case][1] | options)
    seconds = time.perf_counter() - start
    return summary, seconds, chibi_fn.open_run(out).read_all("sample_stats/n_steps").mean()


def row(case, data, folder, seed, **options):
    out = Path(folder, f"{case}-{seed}.zarr")
    summary, seconds, gradients = timed_run(case, data, out, seed=seed, **options)
    draws = summary.chains * summary.draws
    cells = (
        f"{case} | {seed} | {'yes' if summary.converged else 'no'} | {seconds:.0f}",
        f"{summary.chains} × {summary.draws} | {gradients:.0f} | {summary.max_rhat:.3f}",
        f"{summary.min_ess:.0f} | {summary.divergences / max(draws, 1):.2%}",
        ", ".join(f"{chi2:.2f}" for chi2 in summary.reduced_chi2),
    )
    return "| " + " | ".join(cells) + " |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("cases", nargs="+", choices=CASES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--max-time", default="10min")
    parser.add_argument("--keep", help="a folder in which to keep the runs")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--chains", type=int, default=4)
    given = parser.parse_args()
    options = {"max_time": given.max_time, "backend": given.backend, "chains": given.chains}
    print(
        "| Case | Seed | Converged | s | Draws | Gradients a draw | R-hat | ESS | Diverged | χ² |"
    )
    with tempfile.TemporaryDirectory() as scratch:
        for case in given.cases:
            for seed in given.seeds:
                print(row(case, given.data, given.keep or scratch, seed, **options), flush=True)


if __name__ == "__main__":
    main()
