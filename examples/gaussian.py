"""CHIBI section II.4: a Gaussian whose spectral index is 0.717, with and without gains.

It has a FWHM of 1.5 mas, 1.2 Jy at 8.1 GHz and 1.6 Jy at 12.1 GHz. A simulated VLBA sees it.
"""

import math

import numpy as np

from chibi_fn.analysis.comparison import nxcorr
from chibi_fn.images.grid import FWHM_PER_SIGMA, MAS, Grid
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.simulate import Schedule, coverage, observe
from examples.common import known_sky
from examples.common.experiment import main
from examples.common.pictures import views_picture

FLUXES = {8.1e9: 1.2, 12.1e9: 1.6}
ALPHA = math.log(1.6 / 1.2) / math.log(12.1 / 8.1)
BEAM = 0.9 * MAS
"""One over the longest baseline at 8.1 GHz."""
FULL = {"pixels": 32}
QUICK = {
    "pixels": 20,
    "uv_max": "120Mlambda",
    "of_joint": {"chains": 2, "warmup": 80, "draws": 100},
}


def gaussian(frequency):
    grid = Grid.square(128, 10 * MAS)
    image = np.exp(-0.5 * (grid.x**2 + grid.y[:, None] ** 2) * (FWHM_PER_SIGMA / 1.5 / MAS) ** 2)
    return SkyImage(FLUXES[frequency] * image / image.sum(), grid, frequency=frequency)


def empty_band(frequency, _=None):
    schedule = Schedule(scan_length=20.0, scan_every=3600.0)
    return coverage("VLBA", frequency, target="OJ287", schedule=schedule, bandwidth=16e6)


def compare(experiment, *, gains):
    truths, errors = [gaussian(each) for each in FLUXES], known_sky.GAIN_ERRORS if gains else {}
    bands = [observe(empty_band(t.frequency), t.pixels, t.grid, seed=4, **errors) for t in truths]
    size = QUICK if experiment.quick else FULL
    case, options = "gains" if gains else "no gains", {"fov": "6mas", "mean_fwhm": "5mas"} | size
    views = known_sky.image_both_ways(
        experiment, bands, truths, BEAM, label=f"{case} ", gains=gains, **options
    )
    truth, joint, *_ = views.values()
    source = truth.over(0.1)
    alpha, likeness = joint.alpha[:, source], nxcorr(joint.mean, truth.mean).min()
    miss = np.abs((alpha.mean(axis=0) - ALPHA) / alpha.std(axis=0)).max()
    experiment.claim(
        f"{case}: truth",
        f"With {case}, joint imaging recovers both images and α = {ALPHA:.3f}",
        likeness > 0.99 and miss < 3,
        least_nxcorr=likeness,
        mean_alpha=alpha.mean(),
        largest_miss_in_error_bars=miss,
    )
    text = f"With {case}, α is better than from separate images"
    known_sky.claim_better_alpha(experiment, f"{case}: alpha", text, views, source, gains=gains)
    return views


def study(experiment):
    plain, corrupted = (compare(experiment, gains=each) for each in (False, True))
    experiment.claim_good_fits()
    shown = {"Joint, no gains": plain["Joint"]}
    shown |= {f"{way}, gains": each for way, each in corrupted.items() if way != "Truth"}
    return views_picture(shown, (ALPHA - 0.7, ALPHA + 0.7), faintest=0.03)


if __name__ == "__main__":
    main(study)
