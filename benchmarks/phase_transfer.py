"""An offset between two bands, measured with phase transfer and with independent gains.

    python -m benchmarks.phase_transfer [--seeds 20] [--drift 2] [--noise 0.015]

The source is a round Gaussian, which lies further east at the higher band. It has no feature by
which the bands could be registered. Both fits have the same data.
"""

import argparse
import time
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.recovery import Trial, posterior_of, sampled
from benchmarks.recovery_gains import AS_SIMULATED, band_images, moments, observed
from chibi_fn import Grid
from chibi_fn.images.grid import UAS

GRID = Grid.square(8, 160 * UAS)
BEAM, FWHM, OFFSET = 70 * UAS, 45 * UAS, 12 * UAS
SKY = {"fov": "160uas", "pixels": 8, "mean_fwhm": "50uas", "flux": 1.0}


def offsets(draw):
    low, high = (moments(each, GRID)[0] * GRID.dx / UAS for each in band_images(draw))
    return {"east": (high - low).real, "north": (high - low).imag}


def trial(given, seed, *, transfer):
    images = [16.0 ** -(((GRID.x - x) ** 2 + GRID.y[:, None] ** 2) / FWHM**2) for x in (0, OFFSET)]
    array = {"stations": 5, "scans": 8, "sigma": given.noise}
    images = [each / each.sum() for each in images]
    bands = observed(
        images, GRID, seed, longest=1 / BEAM, drift=np.radians(given.drift), array=array
    )
    shared = {"phase_transfer": True, "phase_drift": f"{given.drift}deg"} if transfer else {}
    posterior = posterior_of(bands, **SKY | AS_SIMULATED | shared)
    return Trial(posterior, {"east": OFFSET / UAS, "north": 0.0}, offsets)


def report(name, make, seeds):
    started, trials = time.process_time(), [make(seed) for seed in range(seeds)]
    found = [
        each.measure(*sampled(each.posterior, n, warmup=60, draws=60))
        for n, each in enumerate(trials)
    ]
    print(f"{name}: {seeds} seeds, {time.process_time() - started:.0f} CPU s")
    for axis, truth in trials[0].truth.items():
        mean, error = np.transpose([(each[axis].mean(), each[axis].std()) for each in found])
        z = (mean - truth) / error
        print(
            f"  {axis}: truth {truth:.0f} µas, found {mean.mean():.1f} with a scatter of "
            f"{mean.std(ddof=1):.1f} and an error bar of {np.median(error):.1f}; "
            f"within 1σ {np.sum(abs(z) < 1)}, within 2σ {np.sum(abs(z) < 2)}",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--independent-seeds", type=int, default=5)
    parser.add_argument("--drift", type=float, default=2.0, help="degrees in an hour")
    parser.add_argument("--noise", type=float, default=0.015, help="Jy, for a source of 1 Jy")
    given = parser.parse_args()
    threadpool_limits(1)
    report("phase transfer", partial(trial, given, transfer=True), given.seeds)
    report("independent gains", partial(trial, given, transfer=False), given.independent_seeds)


if __name__ == "__main__":
    main()
