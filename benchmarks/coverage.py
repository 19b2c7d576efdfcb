"""Do the error bars hold the truth on skies that are no draws from the prior?

    python -m benchmarks.coverage DATA lines.jsonl [SKY...] [--seeds 5] [--picture coverage.png]
    python -m benchmarks.coverage DATA old.jsonl --package FOLDER

Each sky is written to files and imaged by the command with no options. `--draws` stops sooner, and
`--package` images with the chibi_fn in another folder. A run appends a line to the file, and the
same command goes on where it stopped. It exits with 1 if a share lies outside its limits.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import chibi_fn
from benchmarks.coverage_scores import scored
from benchmarks.coverage_skies import SEEDS, SKIES, simulated

LIMITS = {0.68: (0.58, 0.85), 0.95: (0.88, 1.0)}
KINDS = "bright", "faint", "α", "regions", "diameter", "bright shape"
"""The last is shown, and not judged."""


def line_of(name, seed, data, package, options):
    bands, truths = simulated(name, seed, data)
    with tempfile.TemporaryDirectory() as folder:
        files, out = [f"{folder}/{n}.uvfits" for n in range(len(bands))], f"{folder}/run.zarr"
        for file, band in zip(files, bands, strict=True):
            chibi_fn.write_uvfits(file, band)
        start, command = time.perf_counter(), [sys.executable, "-m", "chibi_fn", "image"]
        done = subprocess.run(
            [*command, *files, "--out", out, *options], cwd=package, capture_output=True, text=True
        )
        if not Path(out).exists():
            raise SystemExit(done.stderr)
        seconds, results = time.perf_counter() - start, chibi_fn.open_results(out)
        (ranks, error), summary = scored(results, truths, SKIES[name]), results.summary
        facts = {n: getattr(summary, n) for n in ("converged", "draws", "max_rhat", "min_ess")}
    return {"sky": name, "seed": seed, "seconds": seconds, "error": error, **facts, "ranks": ranks}


def pooled(lines):
    """Each kind's ranks, over all the seeds."""
    kinds = [kind for kind in KINDS if kind in lines[0]["ranks"]]
    return {kind: np.concatenate([line["ranks"][kind] for line in lines]) for kind in kinds}


def share_inside(ranks, level):
    return float(np.mean(np.abs(ranks - 0.5) < level / 2))


def holds(ranks):
    return all(low <= share_inside(ranks, level) <= high for level, (low, high) in LIMITS.items())


def table(by_sky):
    yield f"| Sky | {' | '.join(KINDS)} | Error | Converged | Least ESS |"
    for name, lines in by_sky.items():
        cells = dict.fromkeys(KINDS, "")
        for kind, ranks in pooled(lines).items():
            text = ", ".join(f"{100 * share_inside(ranks, level):.0f}" for level in LIMITS)
            cells[kind] = text if holds(ranks) or kind == KINDS[-1] else f"**{text}**"
        error = np.sqrt(np.mean([line["error"] ** 2 for line in lines]))
        yield (
            f"| {name} | {' | '.join(cells.values())} | {100 * error:.2f}% | "
            f"{sum(line['converged'] for line in lines)} of {len(lines)} | "
            f"{np.median([line['min_ess'] for line in lines]):.0f} |"
        )


def draw_coverage(path, by_sky):
    figure, levels = Figure((11, 5.6), 80, layout="constrained"), np.linspace(0, 0.99, 34)
    panels = figure.subplots(2, -(-len(by_sky) // 2), sharex=True, sharey=True, squeeze=False)
    curves = {}
    for axes, (name, lines) in zip(panels.flat, by_sky.items(), strict=False):
        axes.plot([0, 1], [0, 1], color="0.7")
        for kind, ranks in pooled(lines).items():
            shares = [share_inside(ranks, each) for each in levels]
            (curves[kind],) = axes.plot(levels, shares, color=f"C{KINDS.index(kind)}")
        axes.set_title(name)
    figure.legend(curves.values(), curves, loc="outside upper center", ncols=len(curves))
    figure.supxlabel("The interval's stated probability")
    figure.supylabel("The share that holds the truth")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data")
    parser.add_argument("file", type=Path)
    parser.add_argument("skies", nargs="*", help=f"of {', '.join(SKIES)}; all by default")
    parser.add_argument("--seeds", type=int, default=SEEDS)
    parser.add_argument("--package", help="a folder that holds another chibi_fn")
    parser.add_argument("--picture")
    for name in (passed := ("draws", "workers")):
        parser.add_argument(f"--{name}", help="as in chibi image")
    given = parser.parse_args()
    if unknown := set(given.skies) - set(SKIES):
        parser.error(f"there is no sky {min(unknown)}")
    options = [f"--{name}={value}" for name in passed if (value := getattr(given, name))]
    saved = given.file.read_text().splitlines() if given.file.exists() else []
    lines = {(line["sky"], line["seed"]): line for line in map(json.loads, saved)}
    names, seeds = given.skies or list(SKIES), range(given.seeds)
    for key in ((name, seed) for seed in seeds for name in names if (name, seed) not in lines):
        lines[key] = line_of(*key, given.data, given.package, options)
        with given.file.open("a") as file:
            print(json.dumps(lines[key]), file=file)
    by_sky = {name: [lines[name, seed] for seed in seeds] for name in names}
    print(*table(by_sky), sep="\n")
    if given.picture:
        draw_coverage(given.picture, by_sky)
    judged = (pooled(each).items() for each in by_sky.values())
    if not all(holds(ranks) for own in judged for kind, ranks in own if kind != KINDS[-1]):
        raise SystemExit("The shares in bold lie outside their limits.")


if __name__ == "__main__":
    main()
