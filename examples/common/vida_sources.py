"""The sources of the VIDA paper, as images `[y, x]` of unit flux. Lengths are µas."""

import numpy as np
from scipy import special

from chibi_fn.images.grid import FWHM_PER_SIGMA, UAS, Grid
from chibi_fn.images.resample import blur

GRID = Grid.square(128, 128 * UAS)
EAST, NORTH = GRID.x / UAS, GRID.y[:, None] / UAS
RADIUS, ANGLE = np.hypot(EAST, NORTH), np.arctan2(EAST, NORTH)
DIAMETER = 44


def crescent(towards, fwhm=10, slash=0.46):
    """A thin ring, brightest `towards` so many degrees, convolved exactly with a Gaussian."""
    sigma = fwhm / FWHM_PER_SIGMA
    product, dipole = RADIUS * DIAMETER / 2 / sigma**2, slash * np.cos(ANGLE - np.radians(towards))
    profile = np.exp(-0.5 * ((RADIUS - DIAMETER / 2) / sigma) ** 2)
    return unit_flux(profile * (special.i0e(product) + dipole * special.i1e(product)))


def disk(diameter=70, fwhm=10):
    return unit_flux(blur(np.clip(diameter / 2 + 0.5 - RADIUS, 0, 1), GRID, fwhm * UAS))


def double(fwhm=20, east=30, north=-12):
    """Gaussians of 0.27 and 0.33 Jy, the brighter so far from the fainter."""
    fainter, brighter = (
        16.0 ** -(((EAST - side * east) ** 2 + (NORTH - side * north) ** 2) / fwhm**2)
        for side in (-0.5, 0.5)
    )
    return unit_flux(0.27 * fainter + 0.33 * brighter)


def unit_flux(image):
    return image / image.sum()
