"""A ring with a limb-brightened jet and a known α map, seen by millimetre arrays.

It stands in for the GRMHD frames of CHIBI sections III.3 to III.5, which are not public. It is no
draw from the prior, so it also tests the error bars on a sky that the model did not expect.
"""

import math

import numpy as np

from chibi_fn import add_noise
from chibi_fn.analysis.maps.restoring import along_and_across
from chibi_fn.images.grid import UAS, Grid
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.simulate import coverage, detect, observe
from examples.common import known_sky
from examples.common.pictures import views_picture

WIDTH, HEIGHT, CENTRE = 250, 180, (-60, 20)
"""Of the imaged field, in µas."""
RING_FLUX, JET_FLUX, JET_ANGLE = 0.6, 0.2, math.radians(288)
"""Jy at 230 GHz, and east of north."""
SCATTER = 0.01
"""The fraction of each amplitude that is added to the simulated noise, and to σ."""
RING, JET = 0.2, 0.01
"""The ring is what exceeds the first fraction of the blurred peak; the jet lies between them."""


def sky(frequency):
    """α falls from 0 at the centre to −1 along the jet."""
    grid = Grid(WIDTH, HEIGHT, UAS, UAS, *(each * UAS for each in CENTRE))
    east, north = grid.x / UAS, grid.y[:, None] / UAS
    radius = np.hypot(east, north)
    ring = _bell(radius - 21, 5.5) * (1 - 0.5 * north / radius)
    along, across = along_and_across(east, north, JET_ANGLE)
    limb = np.sqrt(21**2 + 8 * np.maximum(along, 0))
    jet = (_bell(across - limb, 7) + _bell(across + limb, 7)) * _bell(along - 20, 50)
    jet /= 1 + np.exp((20 - along) / 8)
    image = RING_FLUX * ring / ring.sum() + JET_FLUX * jet / jet.sum()
    alpha = _bell(radius, 45) - 1
    return SkyImage(image * (frequency / 230e9) ** alpha, grid, frequency=frequency)


def _bell(offset, deviation):
    return np.exp(-0.5 * (offset / deviation) ** 2)


def observed(array, truth, schedule, *, coherence=None, **gain_errors):
    """The baselines that a fringe fit at 5σ would keep."""
    rows = coverage(array, truth.frequency, schedule=schedule)
    exact = observe(rows, truth.pixels, truth.grid, seed=0, noise=False)
    rows = add_noise(exact.take(detect(exact, 5, coherence)), SCATTER)
    return observe(rows, truth.pixels, truth.grid, seed=1, **gain_errors)


def image(experiment, bands, truths, *, pixel, beam, **options):
    """Views through a `beam`, from runs with this `pixel`. Both are in µas."""
    if experiment.quick:
        pixel, beam, options = 10, 40, options | {"uv_max": "5.5Glambda", "noise": 0.05}
    field = {
        "fov": f"{WIDTH}uas,{HEIGHT}uas",
        "pixels": (round(WIDTH / pixel), round(HEIGHT / pixel)),
        "centre": ",".join(f"{each}uas" for each in CENTRE),
        "mean_fwhm": "80uas",
        "uv_min": "0lambda",
    }
    return known_sky.image_both_ways(experiment, bands, truths, beam * UAS, **field | options)


def regions(views):
    """Masks of the ring and of the jet."""
    ring = views["Truth"].over(RING)
    return ring, views["Truth"].over(JET) & ~ring


def study_without_gains(experiment, array, frequencies, schedule, *, pixel, helped, coherence=None):
    """`helped` is the band that should gain from the other, and the region: `ring` or `jet`."""
    truths, (band, region) = [sky(each) for each in frequencies], helped
    bands = [observed(array, each, schedule, coherence=coherence) for each in truths]
    views = image(experiment, bands, truths, pixel=pixel, beam=20, gains=False)
    where, gigahertz = regions(views)[region == "jet"], views["Truth"].frequencies[band] / 1e9
    text = f"Joint imaging gives the {region} at {gigahertz:g} GHz better than that band alone"
    known_sky.claim_better_image(experiment, "image", text, views, band, where)
    text = f"It gives the {region}'s α better"
    known_sky.claim_better_alpha(experiment, "alpha", text, views, where)
    return conclude(experiment, views)


def conclude(experiment, views):
    """Claim what is asked of every array, and draw the picture."""
    for name, where in zip(("ring", "jet"), regions(views), strict=True):
        text = f"The joint run's intervals cover the blurred truth on the {name}"
        known_sky.claim_coverage(experiment, f"{name} coverage", text, views, where)
    experiment.claim_good_fits()
    return views_picture(views, (-1.6, 0.4), faintest=JET)
