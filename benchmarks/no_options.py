"""Image real observations with no options, and report the time, the fit and the convergence.

python -m benchmarks.no_options DATA [SET...] [--backend cupy] [--max-time 10min] [--keep DIR]
"""

import argparse
import tempfile
import time
from pathlib import Path

import chibi_fn
from chibi_fn.execution.imaging import MAX_TIME
from chibi_fn.reporting.verdict import verdict_lines

SETS = {
    "m87-101": "m87_2017/*_101_*.uvfits",
    "m87-096": "m87_2017/*_096_*.uvfits",
    "m87-2018": "m87_2018/*.uvfits",
    "0506+056": "mojave_0506+056/*.uvf",
    "oj287": "oj287/*.uvf",
    "1458+718": "mojave_1458+718/*.uvf",
}


def report(name, data, folder, **options):
    files, out = sorted(Path(data).glob(SETS[name])), Path(folder, f"{name}.zarr")
    start = time.perf_counter()
    summary = chibi_fn.image(files, out, progress=False, **options)
    seconds, run = time.perf_counter() - start, chibi_fn.open_run(out)
    cells = (
        f"{name} | {run.grid.nx} × {run.grid.ny} | {'yes' if summary.converged else 'no'}",
        f"{seconds:.0f} | {summary.chains} × {summary.draws}",
        ", ".join(f"{chi2:.2f}" for chi2 in summary.reduced_chi2),
        f"{summary.max_rhat:.3f} | {summary.min_ess:.0f}",
    )
    print("| " + " | ".join(cells) + " |", flush=True)
    return [f"{name}: {line}" for line in verdict_lines(summary)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("sets", nargs="*", help=f"of {', '.join(SETS)}; all by default")
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--max-time", default=MAX_TIME)
    parser.add_argument("--keep", help="a folder in which to keep the runs")
    given = parser.parse_args()
    if unknown := set(given.sets) - set(SETS):
        parser.error(f"there is no set {min(unknown)}")
    options = {"backend": given.backend, "seed": given.seed, "max_time": given.max_time}
    print("| Data | Pixels | Converged | s | Draws | Reduced χ² | R-hat | ESS |")
    with tempfile.TemporaryDirectory() as scratch:
        folder = given.keep or scratch
        verdicts = [report(name, given.data, folder, **options) for name in given.sets or SETS]
    print("\n".join(line for lines in verdicts for line in lines))


if __name__ == "__main__":
    main()
