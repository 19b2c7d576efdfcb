from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from chibi_fn.analysis.comparison import (
    agreement_scale,
    align,
    alignment_offset,
    interval_coverage,
    nxcorr,
    nxcorr_against_blur,
    seen_through_beam,
    spectral_index_map,
)
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.images.sky_image import SkyImage

GRID = Grid(47, 33, 1.0, 1.25)
OTHER = Grid(64, 72, 0.7, 0.6, x0=2.0, y0=-1.0)


def blobs(grid, east=0.0, north=0.0, *, fwhm=4.0, fluxes=(1.0, 0.4), frequency=8e9):
    x, y = np.meshgrid(grid.x - east, grid.y - north)
    parts = [np.exp(-np.log(16) * ((x + dx) ** 2 + (y + dy) ** 2) / fwhm**2) for dx, dy in PLACES]
    pixels = sum(flux * part / part.sum() for flux, part in zip(fluxes, parts, strict=True))
    return SkyImage(pixels, grid, frequency=frequency)


PLACES = (-5, 0), (8, 3.75)


def test_nxcorr_is_pearson_s_correlation_per_image():
    first, second = np.random.default_rng(0).random((2, 3, 5, 7))
    expected = [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(first, second, strict=True)]
    assert_allclose(nxcorr(first, second), expected)
    assert_allclose(nxcorr(first, 1 - 2 * first), -1)


@given(st.floats(-5, 5), st.floats(-5, 5), st.sampled_from([GRID, OTHER]))
def test_alignment_undoes_a_shift_to_a_fraction_of_a_pixel(east, north, grid):
    moved, reference = blobs(grid, east, north), blobs(GRID)
    assert_allclose(alignment_offset(moved, reference), [-east, -north], atol=0.05)
    aligned = align(moved, reference)
    assert nxcorr(aligned.pixels, reference.pixels) > 0.995
    assert aligned.pixels.sum() == pytest.approx(1.4, rel=1e-3)


def test_images_in_separate_fields_can_be_aligned():
    far = blobs(replace(GRID, x0=500.0), east=500.0)
    assert_allclose(alignment_offset(far, blobs(GRID)), [-500, 0], atol=1e-6)


def test_nxcorr_peaks_where_the_blurs_make_up_the_difference():
    sharp, soft = blobs(OTHER, fwhm=3), blobs(GRID, 2, 1, fwhm=5)
    table = nxcorr_against_blur(sharp, soft, [0, 2, 4, 6])
    assert table[:, 0].argmax() == 2
    assert table[2, 0] > 0.998
    assert (np.diff(np.diagonal(table)) > 0).all()


@pytest.mark.parametrize(
    ("diagonal", "scale"), [([0.995, 0.9, 0.99, 1], 2), ([1] * 4, 0), ([1, 1, 1, 0.5], None)]
)
def test_agreement_must_last_to_the_widest_blur(diagonal, scale):
    assert agreement_scale(range(4), np.diag(diagonal)) == scale


def test_the_spectral_index_survives_other_pixels_and_a_shift():
    high = blobs(OTHER, 1.5, -2, fluxes=(2**0.5, 0.4 / 2), frequency=16e9)
    index = spectral_index_map(blobs(GRID), high, beam=4)
    assert_allclose([index.pixels[16, 28], index.pixels[13, 15]], [0.5, -1], atol=0.05)
    assert np.isnan(index.pixels[0, 0])


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda image: nxcorr(image.pixels, image.pixels.T), "shapes"),
        (lambda image: nxcorr(image.pixels, 0 * image.pixels), "flat"),
        (lambda image: align(replace(image, pixels=0 * image.pixels), image), "no emission"),
        (lambda image: nxcorr_against_blur(image, image, [-1]), "blur"),
        (lambda image: spectral_index_map(image, image, beam=1), "two different frequencies"),
    ],
)
def test_refusals(call, cause):
    with pytest.raises(ChibiError, match=cause):
        call(blobs(GRID))


def test_two_grids_see_the_same_through_a_beam():
    first, second = (blobs(grid, fluxes=(1.0, 0.0)) for grid in (GRID, OTHER))
    seen = [seen_through_beam(each.pixels, each.grid, GRID, 3.0) for each in (first, second)]
    assert_allclose(*seen, atol=1e-5)
    point = np.zeros(GRID.shape)
    point[10, 20] = 2.0
    assert_allclose(seen_through_beam(point, GRID, GRID, 2.0)[10, 19:22], [1, 2, 1])


@pytest.mark.parametrize("level", [0.68, 0.9])
def test_intervals_of_few_draws_cover_at_their_level(level):
    truth, *draws = np.random.default_rng(0).normal(size=(25, 20_000))
    assert interval_coverage(np.array(draws), truth, level) == pytest.approx(level, abs=0.012)
    assert interval_coverage(np.array(draws) / 2, truth, level) < level - 0.2
