"""M87's ring from closures, beside that with gains.

    python -m benchmarks.closures DATA FOLDER [RUN...]

Runs that FOLDER already holds are measured as they are.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np

import chibi_fn
from chibi_fn.analysis.draws import precisely
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.images.catalogue import named_template
from chibi_fn.model.likelihood import Prediction, misfit
from chibi_fn.vida.divergences import named_divergence
from chibi_fn.vida.features import OK, TemplateFit, left_out, left_out_text
from scenes.cases import CASES, files_of

RUNS = {
    "gains": {},
    "closures": {"closures": True, "uv_min": "0lambda"}
    | {"large_scale": "1mas", "total_flux": {"227GHz": "1.2+-2%"}},
    "closures-cut": {"closures": True},
}
FEATURES = "diameter_uas", "width_uas", "slash_angle_deg"
DRAWS = 64


def ring(results):
    """Each feature over the draws whose status is `ok`, and the status of every draw."""
    fit = TemplateFit(named_template("ring"), named_divergence("bhattacharyya"))
    images = [results.run.intensity(chain, n, n + 1) for chain, n in results.spread_out(DRAWS)]
    statuses, values = fit(np.concatenate(images, dtype=float), results.run.grid)
    if not len(values := values[np.array(statuses) == OK]):
        return ["no ring"] * len(FEATURES), statuses
    found = dict(zip((column.name for column in fit.columns), values.T % 360, strict=True))
    return [f"{found[name].mean():.1f} ± {found[name].std():.1f}" for name in FEATURES], statuses


def change_with_names(run):
    """The most that a draw's log likelihood changes when stations swap names, and so order."""
    (bands, segments), densities = run.observed, []
    values, random = precisely(run.values(0, -10)), np.random.default_rng(0)
    for _ in range(10):
        own = [
            replace(b, stations=tuple(random.permutation(b.stations))).canonical() for b in bands
        ]
        seen = run.model.predict(values, rows := Visibilities.of(own, segments))
        predicted = Prediction(run.model.sky, seen, misfit(rows, seen))
        densities.append(run.model.closures(values, rows, predicted))
    return np.ptp(densities, axis=0).max()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("folder", type=Path)
    parser.add_argument("runs", nargs="*", default=list(RUNS), help=", ".join(RUNS))
    parser.add_argument("--workers", type=int)
    given = parser.parse_args()
    given.folder.mkdir(exist_ok=True)
    print(f"| Run | Converged | Draws | χ² | {' | '.join(FEATURES)} | Change with names |")
    for name in given.runs:
        if not (out := given.folder / f"{name}.zarr").exists():
            options = CASES["ring48"][1] | RUNS[name] | {"batch": 4, "workers": given.workers}
            chibi_fn.image(files_of("ring48", given.data), out, progress=False, **options)
        results = chibi_fn.open_results(out)
        summary, is_closures = results.summary, results.run.model.closures
        features, statuses = ring(results)
        cells = (
            *(name, summary.converged, f"{summary.chains} × {summary.draws}"),
            *(f"{np.mean(summary.reduced_chi2):.2f}", *features),
            f"{change_with_names(results.run):.0e}" if is_closures else "",
        )
        notes = filter(None, (left_out_text(left_out(statuses)), *summary.warnings))
        print("| " + " | ".join(map(str, cells)) + " |", *notes, sep="\n", flush=True)


if __name__ == "__main__":
    main()
