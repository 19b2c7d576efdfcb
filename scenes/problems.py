"""Small imaging problems, in units where a pixel is about one."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from chibi_fn.backend import Backend
from chibi_fn.data.observation import Observation
from chibi_fn.images.grid import Grid
from chibi_fn.model.composition import Model
from chibi_fn.model.instrument.flux_scale import FluxScale
from chibi_fn.model.instrument.gains import StationGains
from chibi_fn.model.likelihood import GaussianNoise
from chibi_fn.model.likelihood.pin import Pin
from chibi_fn.model.posterior import build_posterior
from chibi_fn.model.sky.mean_image import GaussianMean
from chibi_fn.model.sky.raster import Raster
from chibi_fn.model.sky.spectrum import Polynomial

GRID = Grid(7, 6, 1.0, 1.2, 0.3, -0.2)
GAINS = StationGains()
SEGMENTS = (("ABCD",), ("BCD",), ("AB", "CD"), ("ABCD",))
"""The connected groups in each: a station drops out, and then the array splits."""


def direct_sum(image, grid, u, v):
    along_x, along_y = (np.exp(2j * np.pi * np.outer(*pair)) for pair in ((u, grid.x), (v, grid.y)))
    return np.einsum("...yx,nx,ny->...n", image, along_x, along_y, optimize=True)


def small_band(frequency, seed, sigma=0.05, knot=0.0):
    random = np.random.default_rng(seed)
    rows = [
        (time, *pair)
        for time, groups in enumerate(SEGMENTS)
        for group in groups
        for pair in combinations(group, 2)
    ]
    time, first, second = map(np.array, zip(*rows, strict=True))
    u, v = random.uniform(-0.15, 0.15, (2, len(rows)))
    sky = np.exp(-0.4 * (GRID.x**2 + GRID.y[:, None] ** 2))
    sky[1, 5] += knot * sky.sum()
    sigmas = sigma * random.uniform(0.5, 1.5, len(rows))
    noise = sigmas * (random.normal(size=(len(rows), 2)) @ [1, 1j])
    visibility = direct_sum(sky / sky.sum(), GRID, u, v) + noise
    return Observation.from_arrays(
        u, v, visibility, sigmas, frequency, time=57000.0 + time, station1=first, station2=second
    )


def small_bands(*arguments):
    return [small_band(frequency, seed, *arguments) for seed, frequency in enumerate((8e9, 12e9))]


def small_raster(**fields):
    return replace(Raster(GRID, 8e9, 1.0, GaussianMean(3.0)), **fields)


def small_model(
    sky=None, gains=GAINS, flux_error=0.05, likelihood=Model.likelihood, priors=None, **raster
):
    """`raster` changes fields of the `Raster` that is the sky unless another is given."""
    instrument = [FluxScale(flux_error), *([gains] if gains else [])]
    return Model(sky or small_raster(**raster), instrument, likelihood, priors or {})


def small_problem(backend=None, *, bands=None, model=None, **choices):
    """The posterior of `model`, or else of `small_model(**choices)`. Each time is a segment."""
    bands = bands or small_bands()
    segments = [np.unique(band.time, return_inverse=True)[1] for band in bands]
    return build_posterior(bands, segments, model or small_model(**choices), backend or Backend())


def structured_problem(**choices):
    """Strong signal from a source unlike the mean image, so that the whole chart acts."""
    return small_problem(bands=small_bands(0.015, 0.5), **choices)


MODELS = {
    "default": {},
    "one frequency": {"spectrum": Polynomial(0), "flux_error": 0.0},
    "no gains": {"gains": None, "flux_prior": 0.3},
    "curved": {"spectrum": Polynomial(3), "reference_frequency": 10e9, "pixel_shape": "bspline"},
    "fitted scale": {"scale_prior": 0.3, "offset_prior": 0.1, "flux_prior": 0.5},
    "the paper's": {"offset_prior": 0.0, "flux_error": 0.0},
    "pinned": {"likelihood": [GaussianNoise(), Pin(0.4, -0.3)], "centring": "pin"},
    "wide station": {"gains": StationGains(station_priors={"C": 1.0})},
}


def random_positions(posterior, seed, chains=1):
    return 0.4 * np.random.default_rng(seed).normal(size=(chains, posterior.size))


def blocks_of(posterior):
    """The coordinates of each map, each scalar, and each half of the gains."""
    blocks = posterior.split(np.arange(posterior.size))
    return [
        *blocks.fields,
        *blocks.scalars[:, None],
        *filter(len, np.array_split(blocks.gains, 2)),
    ]


def assert_gradient_matches(density, position, blocks, seed=0):
    """Along a random direction in each block, none of which may be silently flat."""
    (value, gradient), random = density(position), np.random.default_rng(seed)
    rounding = 1e-6 + 1e-8 * np.abs(value).max()
    for block in blocks:
        direction = np.zeros_like(position)
        direction[:, block] = random.normal(size=len(block))
        rise = density(position + 1e-6 * direction)[0] - density(position - 1e-6 * direction)[0]
        slope = np.vecdot(gradient, direction)
        assert np.all(slope != 0)
        np.testing.assert_allclose(slope, rise / 2e-6, rtol=1e-5, atol=rounding)
