"""M87's ring from closures, beside that with gains.

    python -m benchmarks.closures DATA FOLDER [RUN...]

Runs that FOLDER already holds are measured as they are.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
from chibi_fn.model.instrument_choice import build_instrument

import chibi_fn
from chibi_fn.backend import Backend
from chibi_fn.images.catalogue import named_template
from chibi_fn.vida.divergences import named_divergence
from chibi_fn.vida.features import TemplateFit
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
    fit = TemplateFit(named_template("ring"), named_divergence("bhattacharyya"))
    images = [results.run.intensity(chain, n, n + 1) for chain, n in results.spread_out(DRAWS)]
    _, values = fit(np.concatenate(images, dtype=float), results.run.grid)
    found = dict(zip((column.name for column in fit.columns), values.T % 360, strict=True))
    return [f"{found[name].mean():.1f} ± {found[name].std():.1f}" for name in FEATURES]


def change_with_names(run):
    """The most that a draw's log likelihood changes when stations swap names, and so order."""
    (bands, segments), values = run.observed, []
    sky, random = run.sky(0, -10), np.random.default_rng(0)
    for _ in range(10):
        own = [
            replace(b, stations=tuple(random.permutation(b.stations))).canonical() for b in bands
        ]
        model = np.hstack([sky.visibilities(b.band_frequency, b.u, b.v) for b in own])
        closures = build_instrument(own, segments, run.model, Backend())
        values.append(closures(model, model[:, :0]).log_density)
    return np.ptp(values, axis=0).max()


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
        cells = (
            *(name, summary.converged, f"{summary.chains} × {summary.draws}"),
            *(f"{np.mean(summary.reduced_chi2):.2f}", *ring(results)),
            f"{change_with_names(results.run):.0e}" if is_closures else "",
        )
        print("| " + " | ".join(map(str, cells)) + " |", *summary.warnings, sep="\n", flush=True)


if __name__ == "__main__":
    main()
