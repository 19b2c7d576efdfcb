"""Is an injected core shift recovered, and is none found where there is none?

    python -m benchmarks.core_shift FOLDER [--seeds 20] [--faint] [--picture shifts.png]

Runs are kept in the folder, so the same command goes on where it stopped.
"""

import argparse

import numpy as np
from matplotlib.figure import Figure

from chibi_fn import ChibiError, measure_core_shift
from chibi_fn.analysis.cores.position import law
from scenes.jets import FREQUENCIES, imaged, observed

SHIFT, K = 0.25, 1.0
"""In mas between the outer bands: 0.28 of the lowest band's beam."""
FAINT = np.array([1, 1, 1.6, 0.25])
"""Factors on each knot's place, width and flux, for a jet that registers poorly."""
STUDIES = {"Shift": (SHIFT, False), "No shift": (0.0, False), "Shift, faint jet": (SHIFT, True)}
OPTIONS = {
    **{"fov": "7.2mas,3.2mas", "pixels": (36, 16), "centre": "-2.2mas,0mas"},
    **{"order": 2, "chains": 2, "warmup": 50, "draws": 50},
}


def true_shifts(shift):
    return shift * law(np.array(FREQUENCIES), K, (FREQUENCIES[0], FREQUENCIES[-1]))


def jet(seed, band, shift, faint=False):
    """A core that narrows with frequency, and to its west three knots on a faint bridge.

    The jet's spectrum steepens along it, and differs from knot to knot.
    """
    random, ratio = np.random.default_rng(seed), FREQUENCIES[band] / FREQUENCIES[0]
    core = [-true_shifts(shift)[band], 0.0, 0.3 / ratio**0.5, ratio**0.3]
    west = np.array([2.0, 3.3, 4.6]) + random.uniform(-0.2, 0.2, 3)
    index = -0.6 - 0.06 * west + random.normal(0, 0.1, 3)
    knots = [-west, random.normal(0, 0.2, 3), [0.35, 0.45, 0.55], [0.25, 0.15, 0.1] * ratio**index]
    west = np.arange(1.0, 4.6, 0.4)
    bridge = [-west, 0 * west, 0.5 + 0 * west, 0.03 / west * ratio ** (-0.6 - 0.06 * west)]
    thin = np.vstack([np.transpose(knots), np.transpose(bridge)])
    return np.vstack([core, thin * FAINT**faint])


def run_of(folder, seed, shift, faint=False, **options):
    bands = [
        observed(jet(seed, band, shift, faint), frequency, seed, scans=4, sigma=0.02, longest=4e8)
        for band, frequency in enumerate(FREQUENCIES)
    ]
    return imaged(
        f"{folder}/shift{shift:g}{'-faint' * faint}-seed{seed}.zarr",
        bands,
        seed=seed,
        **OPTIONS | options,
    )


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
