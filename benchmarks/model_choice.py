"""Do held-out scans pick the spectral order or law that made the data?

    python -m benchmarks.model_choice FOLDER [--seeds 20] [--truths 1 2 absorbed]

Runs are kept in the folder, so the same command goes on where it stopped.
"""

import argparse

import numpy as np

from benchmarks.recovery_sky import self_absorbed
from chibi_fn import check_fit, choose_model, open_results
from scenes.jets import FREQUENCIES, imaged, observed

ABSORBED = 14.0, -0.7
"""The turnover in GHz, and the thin index."""
MODELS = {order: {"order": order} for order in range(3)}
MODELS["absorbed"] = {"law": "self-absorbed:turnover=10GHz"}
CONTESTS = {1: (1, 2), 2: (1, 2), "absorbed": (1, "absorbed")}
"""The models that are fitted to the data of each."""
OPTIONS = {
    **{"fov": "4mas,3mas", "pixels": (12, 9), "centre": "-0.7mas,0mas", "hold_out": 0.5},
    **{"chains": 2, "warmup": 40, "draws": 50},
}


def source(seed, frequency, order):
    """A core and a knot. With `order` 2 the core's spectrum curves, by 10% at the middle band.

    With `absorbed` it turns over there.
    """
    random, log_ratio = np.random.default_rng(seed), np.log(frequency / FREQUENCIES[0])
    index = random.normal([0.3, -0.7], 0.1)
    curvature = np.array([-0.4, 0.0]) * (order == 2)
    span = np.log(FREQUENCIES[-1] / FREQUENCIES[0])
    flux = [1.0, 0.6] * np.exp(log_ratio * (index + curvature * (log_ratio - span)))
    if order == "absorbed":
        flux[0] = self_absorbed(frequency, *ABSORBED) / self_absorbed(FREQUENCIES[0], *ABSORBED)
    return [[0.0, 0.0, 0.5, flux[0]], [-1.4, random.normal(0, 0.2), 0.6, flux[1]]]


def runs_of(folder, seed, truth, orders, **options):
    bands = [
        observed(source(seed, each, truth), each, seed, scans=6, sigma=0.02, longest=2.6e8)
        for each in FREQUENCIES
    ]
    paths = {order: f"{folder}/true{truth}-seed{seed}-order{order}.zarr" for order in orders}
    return {
        order: open_results(imaged(path, bands, seed=seed, **MODELS[order] | OPTIONS | options))
        for order, path in paths.items()
    }


def outcome(runs, truth):
    """For each model: its score less the true one's, whether it is ruled out, and its checks."""
    choice = choose_model(list(runs.values()))
    by_name = {each.run: each for each in choice.candidates}
    found = {order: by_name[str(each.run.address)] for order, each in runs.items()}
    return {
        order: {
            "lead": each.score - found[truth].score,
            "best": each.run == choice.best,
            "ruled out": each.run not in (choice.best, *choice.rivals),
            "χ²": each.reduced_chi2,
            "fails a check": not check_fit(runs[order]).passed,
            "converged": each.converged,
        }
        for order, each in found.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--truths", nargs="+", default=list(map(str, CONTESTS)))
    given = parser.parse_args()
    for first, (truth, models) in enumerate(CONTESTS.items(), start=1):
        if str(truth) not in given.truths:
            continue
        seeds = range(first, first + 2 * given.seeds, 2)
        found = [outcome(runs_of(given.folder, seed, truth, models), truth) for seed in seeds]
        for order in models:
            columns = {name: [each[order][name] for each in found] for name in found[0][order]}
            figures = (
                f"{name} {sum(values)}"
                if isinstance(values[0], bool)
                else f"{name} {np.mean(values):.2f} (scatter {np.std(values):.2f})"
                for name, values in columns.items()
            )
            print(f"True {truth}, fitted {order}:", ", ".join(figures), flush=True)


if __name__ == "__main__":
    main()
