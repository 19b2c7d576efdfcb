"""Is an injected core shift recovered, and is none found where there is none?

    python -m benchmarks.core_shift FOLDER [--seeds 20] [--faint] [--picture shifts.png]

Runs are kept in the folder, so the same command goes on where it stopped.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

from chibi_fn import ChibiError, measure_core_shift
from scenes.jets import FREQUENCIES
from scenes.shifted_cores import SHIFT, K, run_of, true_shifts

STUDIES = {"Shift": (SHIFT, False), "No shift": (0.0, False), "Shift, faint jet": (SHIFT, True)}


def measurements(folder, seeds, shift, faint):
    found = []
    for seed in seeds:
        try:
            found.append(measure_core_shift(run_of(folder, seed, shift, faint)))
        except ChibiError as error:
            print(f"seed {seed} was refused: {error}")
    return found


def describe(name, found):
    shift, _ = STUDIES[name]
    print(f"{name}: {len(found)} runs, {sum(f.converged for f in found)} converged")
    for band, true in enumerate(true_shifts(shift)[:-1]):
        for axis, truth in ("along", true), ("north", 0.0):
            values, errors = (
                np.array([getattr(each, axis + part)[band] for each in found])
                for part in ("_mas", "_mas_std")
            )
            misses = np.abs(values - truth) / errors
            print(
                f"  {FREQUENCIES[band] / 1e9:2.0f} GHz, {axis}: true {truth:.3f}, mean "
                f"{values.mean():.3f} ± {values.std(ddof=1) / len(found) ** 0.5:.3f}, error bar "
                f"{errors.mean():.3f}; misses in error bars: rms {np.mean(misses**2) ** 0.5:.2f}, "
                f"largest {misses.max():.1f}, {np.sum(misses < 1)} under 1, "
                f"{np.sum(misses < 2)} under 2"
            )
    indices = [each.k for each in found if each.k]
    ranks = np.array([each.probability[each.values < K].sum() for each in indices])
    print(f"  k is given for {len(indices)}")
    if indices:
        median, low, high = np.median([each[:3] for each in indices], axis=0)
        inside = [int(np.sum(np.abs(ranks - 0.5) < level / 2)) for level in (0.68, 0.95)]
        print(
            f"  typically {median:.2f} ({low:.2f} to {high:.2f}); 68% and 95% hold {K} in", inside
        )


def draw_shifts(path, studies):
    figure = Figure((11, 3.2), 80, layout="constrained")
    panels = figure.subplots(1, len(studies), sharey=True)
    for axes, (name, found) in zip(panels, studies.items(), strict=True):
        for band, true in enumerate(true_shifts(STUDIES[name][0])[:-1]):
            values = np.transpose([(f.along_mas[band], f.along_mas_std[band]) for f in found])
            label, places = f"{FREQUENCIES[band] / 1e9:g} GHz", np.arange(len(found)) + 0.25 * band
            axes.errorbar(places, *values, fmt=".", color=f"C{band}", label=label)
            axes.axhline(true, color=f"C{band}", lw=0.6)
        axes.set(title=name, xlabel="Simulation", xticks=[])
    panels[1].legend(frameon=False)
    figure.supylabel("From the 22 GHz core (mas)", size="medium")
    figure.savefig(path)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("folder")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--faint", action="store_true", help="also a faint, smooth jet")
    parser.add_argument("--picture")
    given, studies = parser.parse_args(), {}
    for first, (name, study) in enumerate(list(STUDIES.items())[: 2 + given.faint]):
        seeds = range(first, len(STUDIES) * given.seeds, len(STUDIES))
        studies[name] = measurements(given.folder, seeds, *study)
        describe(name, studies[name])
    if given.picture:
        draw_shifts(given.picture, studies)


if __name__ == "__main__":
    main()
