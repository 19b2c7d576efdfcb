"""Skies that are no draws from any prior, seen with the coverage and the faults of real tracks."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from astropy.io import fits
from scipy.stats import norm

import chibi_fn as chibi
from chibi_fn.data.segments import segment_index
from chibi_fn.images.grid import MAS, UAS, Grid
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.simulate import observe

SEEDS = 5
FLUX_ERROR, GAIN_OFFSET, GAIN_SCATTER = 0.05, 0.05, 0.1
"""Deviations of ln A: of a band, of a station's whole track, and from scan to scan."""
NON_CLOSING = 0.01
"""Of each baseline in each scan, in amplitude and in radians."""


class Sky(NamedTuple):
    files: str
    """Those whose rows and weights are copied."""
    make: Any
    """From the folder of data to a grid, the image at the lowest band, and its α."""
    faintest: float
    """The share of the peak down to which emission is judged."""
    is_ring: bool = False


def _bell(offset, fwhm):
    return 16.0 ** -((offset / fwhm) ** 2)


def _places(pixels, pixel, unit):
    grid = Grid.square(pixels, pixels * pixel * unit)
    return grid, grid.x / unit + 1j * grid.y[:, None] / unit


def _summed(grid, parts):
    """Each part is a shape, its flux and its α. Where parts overlap, α is their weighted mean."""
    images = [flux * shape / shape.sum() for shape, flux, _ in parts]
    total = sum(images) + 1e-30
    return (
        grid,
        total,
        sum(each * part[2] for each, part in zip(images, parts, strict=True)) / total,
    )


def _ring(_):
    grid, z = _places(100, 1, UAS)
    return grid, *_summed(grid, [(_bell(abs(z) - 21, 13) * (1 - 0.6 * z.imag / abs(z)), 0.6, 0)])[
        1:
    ]


def _ring_and_knot(_):
    grid, z = _places(140, 1, UAS)
    ring = _bell(abs(z) - 25, 16) * (1 + 0.4 * np.cos(2 * np.angle(z) - 1) + 0.3 * z.real / abs(z))
    return _summed(grid, [(ring, 0.7, 0), (_bell(abs(z + 42 - 20j), 25), 0.08, -0.7)])


def _disk(_):
    grid, z = _places(100, 1, UAS)
    return _summed(grid, [(1 / (1 + np.exp((abs(z) - 32) / 1.5)), 0.6, 0)])


def _grmhd(data):
    image = chibi.read_image(data / "images/jason_mad_eofn.fits")
    return image.grid, 0.6 * image.pixels / image.pixels.sum(), 0.0


def _jet(z, angle, length, opening):
    along, across = (z * np.exp(-1j * angle)).real, (z * np.exp(-1j * angle)).imag
    width = 0.3 + opening * np.maximum(along, 0)
    ends = np.exp(-np.abs(along) / length - (along / (2.5 * length)) ** 4) * (along > 0)
    return _bell(across - 0.03 * along**2, width) * ends / width


def _faint_jet(_):
    grid, z = _places(200, 0.1, MAS)
    return _summed(grid, [(_bell(abs(z), 0.3), 0.5, 0.2), (_jet(z, 2.4, 2.5, 0.25), 0.12, -0.8)])


def _knots(_):
    grid, z = _places(256, 0.0125, MAS)
    knots = (0, 0.03, 1.5), (-0.05 - 0.22j, 0.08, 0.4), (0.1 - 0.6j, 0.15, 0.2), (-1.1j, 0.25, 0.12)
    return _summed(grid, [(_bell(abs(z - at), fwhm), flux, 0) for at, fwhm, flux in knots])


def _two_sided(_):
    grid, z = _places(160, 0.1, MAS)
    lobes = (2.6 + 1j, 1.3, 0.2, -0.9), (-3 - 1.4j, 1.6, 0.1, -0.6)
    parts = [(_bell(abs(z - at), fwhm), flux, alpha) for at, fwhm, flux, alpha in lobes]
    return _summed(
        grid, [(_bell(abs(z), 0.4), 0.25, 0.4), (_jet(z, 0.3, 1, 0.1), 0.08, -0.5), *parts]
    )


def _clean(data):
    """The positive components within the jet. Those further out are CLEAN's own noise."""
    table = fits.getdata(next(data.glob("mojave_0506+056/*.icn.fits")), 1)
    x, y = (np.radians(table[name].astype(float)) / MAS for name in ("DELTAX", "DELTAY"))
    edges = (np.arange(-180, 182) - 0.5) * 0.05
    image = np.histogram2d(y, x, [edges] * 2, weights=table["FLUX"])[0].clip(min=0)
    grid, z = _places(361, 0.05, MAS)
    return grid, image * (abs(z.real) < 2.5) * (abs(z.imag + 2.5) < 3.5), 0.0


SKIES = {
    "ring": Sky("m87_2017/*_101_*.uvfits", _ring, 0.02, True),
    "ring and knot": Sky("m87_2017/*_096_*.uvfits", _ring_and_knot, 0.02, True),
    "disk": Sky("m87_2017/*_096_lo*.uvfits", _disk, 0.02),
    "GRMHD": Sky("m87_2017/*_101_*.uvfits", _grmhd, 0.02, True),
    "faint jet": Sky("mojave_1458+718/*.[xj].*.uvf", _faint_jet, 0.003),
    "core and knots": Sky("bllac/*.UVP", _knots, 0.003),
    "two-sided": Sky("mojave_1458+718/*.[yj].*.uvf", _two_sided, 0.005),
    "CLEAN": Sky("mojave_0506+056/*.uvf", _clean, 0.003),
}


def simulated(name, seed, data):
    """The bands, and the true image of each."""
    sky, data = SKIES[name], Path(data)
    bands = [band for each in sorted(data.glob(sky.files)) for band in chibi.read_uvfits(each)]
    bands.sort(key=lambda band: band.band_frequency)
    (grid, image, alpha), lowest = sky.make(data), bands[0].band_frequency
    truths = [SkyImage(image * (b.band_frequency / lowest) ** alpha, grid) for b in bands]
    seen = [
        _seen(*each, seed, list(SKIES).index(name))
        for each in enumerate(zip(bands, truths, strict=True))
    ]
    return seen, truths


def _seen(number, pair, seed, sky):
    (band, truth), random = pair, np.random.default_rng([seed, sky, number])
    errors = {"gain_amplitude": GAIN_SCATTER, "gain_phase": math.inf}
    own_seed = int(random.integers(2**32))
    signal = observe(
        band, truth.pixels, truth.grid, seed=own_seed, noise=False, **errors
    ).visibility
    # One flux scale shifts every pixel alike, so five random ones would decide the study by luck.
    # Each band takes one from each fifth of the normal distribution.
    fifth = np.random.default_rng([sky, number, seed // SEEDS]).permutation(SEEDS)[seed % SEEDS]
    offsets = GAIN_OFFSET * random.normal(size=len(band.stations))
    # The stations' mean offset is part of that scale.
    offsets -= offsets.mean()
    scale = math.hypot(FLUX_ERROR, 2 * GAIN_OFFSET / math.sqrt(len(offsets)))
    factor = scale * norm.ppf((fifth + random.uniform()) / SEEDS)
    factor = np.exp(factor + offsets[band.station1] + offsets[band.station2])
    cell = np.unique([segment_index(band), band.baseline_index], axis=1, return_inverse=True)[1]
    factor = factor * (1 + NON_CLOSING * (random.normal(size=(cell.max() + 1, 2)) @ [1, 1j])[cell])
    noise = band.sigma * (random.normal(size=(len(band), 2)) @ [1, 1j])
    return replace(band, visibility=signal * factor + noise, remarks=())
