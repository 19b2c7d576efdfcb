"""Do held-out scans pick the spectral order or law that made the data?

    python -m benchmarks.model_choice FOLDER [--seeds 20] [--truths 1 2 absorbed]

Runs are kept in the folder, so the same command goes on where it stopped.
"""

import argparse

import numpy as np

from chibi_fn import check_fit, choose_model
from scenes.spectra import runs_of

CONTESTS = {1: (1, 2), 2: (1, 2), "absorbed": (1, "absorbed")}
"""The models that are fitted to the data of each."""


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
