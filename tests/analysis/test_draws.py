import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chibi_fn.analysis.maps.moments import Moments
from chibi_fn.analysis.sky_draws import SkyDraws
from chibi_fn.images.grid import Grid
from chibi_fn.model.sky.mean_image import GaussianMean
from chibi_fn.model.sky.raster import Raster

GRID, BEAM = Grid(47, 33, 1.0, 1.2, 5.0, -3.0), 4.0
offsets = st.floats(-5, 5)


def blob(east=0.0, north=0.0, **raster):
    """Its spectral index is zero at its middle, and grows by 0.1 per unit to the east."""
    x, y = GRID.x - 5 - east, GRID.y[:, None] + 3 - north
    image = np.exp(-(x**2 + y**2) / 8)
    values = {"intensity": image[None], "alpha": (0.1 * x + 0 * y)[None, None]}
    return SkyDraws(values, Raster(GRID, 8e9, 1, GaussianMean(1), **raster))


@given(offsets, offsets)
def test_the_centre_follows_the_source(east, north):
    np.testing.assert_allclose(blob(east, north).centres(BEAM), [[5 + east, north - 3]], atol=1e-3)


@given(offsets, offsets)
def test_blurred_maps_show_no_trace_of_the_pixels(east, north):
    x, y = np.array([[3.0, 5.0, 6.5]]), np.array([[-3.0, 0.0]])
    moved = blob(east, north).blurred_at(x + east, y + north, BEAM)
    np.testing.assert_allclose(moved, blob().blurred_at(x, y, BEAM), atol=1e-4)


def test_intensity_follows_the_spectral_index():
    sky = blob()
    np.testing.assert_allclose(sky.intensity(16e9), sky.reference * 2 ** sky.spectral[:, 0], 1e-6)


def test_bspline_pixels_widen_the_sky_by_their_own_variance():
    raw, smooth = blob().intensity()[0], blob(pixel_shape="bspline").intensity()[0]
    assert smooth.sum() == pytest.approx(raw.sum())
    assert ((smooth - raw) * (GRID.x - 5) ** 2).sum() / raw.sum() == pytest.approx(1 / 3)


@given(st.lists(st.integers(1, 49), unique=True))
def test_moments_do_not_depend_on_the_pieces(cuts):
    draws, moments = 1e6 + np.random.default_rng(0).normal(size=(50, 3)), Moments()
    for piece in np.split(draws, sorted(cuts)):
        moments = moments.including(piece)
    np.testing.assert_allclose(moments.mean, draws.mean(axis=0))
    np.testing.assert_allclose(moments.deviation, draws.std(axis=0, ddof=1))
