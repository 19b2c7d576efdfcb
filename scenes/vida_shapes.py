"""Seeded families of rings and of other sources, to try the judgement of a fit on."""

import numpy as np
from scipy import ndimage

from chibi_fn.images.catalogue import named_template
from chibi_fn.images.grid import UAS
from chibi_fn.images.resample import blur
from chibi_fn.images.template import render
from scenes.vida_cases import GRID, noisy_rings


class Families:
    """Each public method gives `count` images `[count, y, x]` on `GRID`."""

    def __init__(self, count, seed=0):
        self.count, self.random = count, np.random.default_rng(seed)

    def rings_with_a_stray_blob(self):
        return noisy_rings(self.count, self.random.integers(1 << 30))[0]

    def thick_rings(self):
        return self._noisy(self._ring(width=(24, 34), diameter=(36, 48), slash=(0, 0.5)), 0.03)

    def lopsided_rings(self):
        return self._noisy(self._ring(slash=(0.85, 1.0)), 0.03)

    def blurred_rings(self):
        return blur(self._ring(width=(4, 12), diameter=(38, 50), slash=(0, 0.7)), GRID, 20 * UAS)

    def flattened_rings(self):
        return self._noisy(self._ring(ellipticity=(0.3, 0.5), width=(6, 12)), 0.03)

    def speckled_rings(self):
        return self._speckled(self._ring() + 2e-5, 0.7)

    def faint_rings(self):
        return self._noisy(self._ring(), 0.5)

    def rings_on_a_floor(self):
        rings = self._ring()
        return self._noisy(rings, 0.05) + 2 * rings.max(axis=(1, 2), keepdims=True)

    def white_noise(self):
        return self._white() + self._between(0, 4)[:, None, None]

    def smooth_noise(self):
        return np.stack([self._field(scale) for scale in self._between(1, 3)])

    def points(self):
        images = np.zeros((self.count, *GRID.shape))
        images[np.arange(self.count), *self.random.integers(4, 60, (2, self.count))] = 1
        return images

    def gaussians(self):
        return self._noisy(self._blob((10, 50), ellipticity=(0, 0.7)), 0.1)

    def speckled_gaussians(self):
        return self._speckled(self._blob((20, 50), ellipticity=(0, 0.5)), 0.4)

    def disks(self):
        return self._noisy(self._shape("disk", radius=(10, 35), width=(1, 15)), 0.1)

    def speckled_disks(self):
        return self._speckled(self._shape("disk", radius=(20, 35), width=(5, 15)), 0.3)

    def doubles(self):
        pair = self._along((0, 1), self._between(22, 55), (10, 22), fading=(0.4, 1))
        return self._noisy(pair, 0.03)

    def jets(self):
        knots = self._along(range(6), self._between(7, 11), (9, 14), fading=(0.5, 0.8), bend=0.15)
        return self._noisy(knots, 0.01)

    def _between(self, low, high):
        return self.random.uniform(low, high, self.count)

    def _shape(self, name, place=None, **ranges):
        template = named_template(name)
        ranges = {"x": (-10, 10), "y": (-10, 10)} | ranges
        values = {}
        for p in template.parameters:
            if ends := ranges.get(p.name, (0, 2 * np.pi) if p.kind == "angle" else None):
                values[p.name] = self._between(*ends) * (UAS if p.kind in _ON_SKY else 1)
        return render(template, values | (place or {}), GRID)

    def _ring(self, **ranges):
        usual = {"diameter": (35, 60), "width": (8, 18), "slash": (0, 0.7), "ellipticity": (0, 0.2)}
        return self._shape("general-ring", **usual | ranges)

    def _blob(self, fwhm, place=None, ellipticity=(0, 0.3)):
        return self._shape("gaussian", place, fwhm=fwhm, ellipticity=ellipticity)

    def _along(self, knots, step, fwhm, fading, bend=0.0):
        """Blobs that follow a line, which turns by up to `bend` radians at each."""
        heading = np.exp(1j * self._between(0, 2 * np.pi))
        turn, fade = np.exp(1j * self._between(-bend, bend)), self._between(*fading)
        here, images = -heading * step * (len(knots) - 1) / 2, 0.0
        for knot in knots:
            place = {"x": here.real * UAS, "y": here.imag * UAS}
            images = images + self._blob(fwhm, place) * (fade**knot)[:, None, None]
            here, heading = here + heading * step, heading * turn
        return images

    def _white(self):
        return self.random.normal(size=(self.count, *GRID.shape))

    def _field(self, pixels):
        field = ndimage.gaussian_filter(self.random.normal(size=GRID.shape), pixels, mode="wrap")
        return field / field.std()

    def _noisy(self, images, most):
        """With noise of up to `most` of the peak, which in every other image is a beam wide."""
        noise = self._white()
        for row in range(1, self.count, 2):
            noise[row] = self._field(1.5) / 3
        return images + noise * (images.max(axis=(1, 2)) * self._between(0, most))[:, None, None]

    def _speckled(self, images, deviation):
        """Times a log-normal field, as posterior draws are."""
        return images * np.exp([deviation * self._field(each) for each in self._between(0.5, 2)])


_ON_SKY = ("length", "position")
NAMES = [name for name in vars(Families) if not name.startswith("_")]
RINGS = [name for name in NAMES if "rings" in name]
