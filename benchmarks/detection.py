"""How often noise is taken for a source, a 10σ source is missed, and an upper limit holds.

    python -m benchmarks.detection [--trials 20] [--like FILE] [--case WORD]

Only the planning that decides this is run. `--like` takes the coverage and weights of a real file.
"""

import argparse
from dataclasses import replace

import numpy as np

from chibi_fn import ImagingOptions, average, read_uvfits
from chibi_fn.planning.detection import stored_evidence, with_detection
from chibi_fn.planning.preparation import read_bands
from scenes.faint import empty_track, point_noise, power_flux, scan_noise, seen

FARTHEST = 40
"""Beams from the phase centre, to the east or north."""


def cases(band):
    """Each one's name, true flux, options, and bands for a seed."""
    sigma, once = point_noise(band), average(band)
    higher = replace(band, u=1.5 * band.u, v=1.5 * band.v, frequency=1.5 * band.frequency)

    def case(name, flux, track=band, *, weights=1.0, far=0, others=(), gains=True, **how):
        def bands(seed):
            beams = np.random.default_rng(seed).uniform(-far, far, 2)
            first = seen(track, flux, seed, beams=beams, **how)
            return [
                replace(first, sigma=weights * first.sigma),
                *(seen(b, 0, seed) for b in others),
            ]

        return name, flux, ImagingOptions(gains=gains), bands

    yield case("noise", 0)
    yield case("noise, σ 30 times too low, heavy tails", 0, weights=1 / 30, tails=3)
    yield case("noise, σ 30 times too low, one sample a scan", 0, once, weights=1 / 30)
    yield case("10σ in the track, at the centre", 10 * sigma)
    yield case("10σ in the track, off centre", 10 * sigma, far=FARTHEST)
    yield case(
        "10σ in the track, σ 30 times too high, heavy tails", 10 * sigma, weights=30, tails=3
    )
    yield case("10σ in the track, one band of two", 10 * sigma, others=[higher])
    blind = {"is_calibrated": False}
    yield case("10σ in a scan, random phases", 10 * scan_noise(band), **blind)
    yield case("10σ in power, random phases", power_flux(band, 10), **blind)
    yield case(
        "10σ in power, random phases, one sample a scan", power_flux(once, 10), once, **blind
    )
    yield case("limit: 4σ in the track, no gains", 4 * sigma, far=FARTHEST, gains=False)
    yield case("limit: 3σ in power, random phases", power_flux(band, 3), **blind)
    yield case("limit: 3σ in power, one sample a scan", power_flux(once, 3), once, **blind)


def trial(bands, options):
    """The limit, or NaN for a detection, and whether the run would fit gains."""
    decisions = []
    planned = with_detection(read_bands(bands, options, decisions).bands, options, decisions)
    return stored_evidence(decisions).flux_limit or np.nan, planned.gains


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--like", metavar="FILE")
    parser.add_argument("--case", default="", help="Only the cases whose name holds this.")
    arguments = parser.parse_args()
    track = read_uvfits(arguments.like)[0] if arguments.like else empty_track()
    print("| Case | Detected | With gains | Limit holds | Median limit, in σ of the track |")
    print("|---|---|---|---|---|")
    for name, flux, options, bands in cases(track):
        if arguments.case in name:
            seeds = range(arguments.trials)
            limits, gains = np.transpose([trial(bands(seed), options) for seed in seeds])
            limits = limits[np.isfinite(limits)]
            held = f"{np.sum(limits > flux)} of {len(limits)}" if len(limits) else ""
            usual = f"{np.median(limits) / point_noise(track):.1f}" if len(limits) else ""
            detected = f"{len(seeds) - len(limits)} of {len(seeds)}"
            print(f"| {name} | {detected} | {gains.sum():.0f} | {held} | {usual} |", flush=True)
