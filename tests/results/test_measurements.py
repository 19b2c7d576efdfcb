import math

import numpy as np
import pytest
from scipy import ndimage

from chibi_fn import ChibiError, Observation, measure_regions, measure_ridge
from chibi_fn.analysis.maps.centring import sharp_shift
from chibi_fn.analysis.maps.regions import Region, trace_ridge
from chibi_fn.analysis.maps.restoring import Beam, fitted_beam, restore
from chibi_fn.analysis.maps.spectra import is_informed, nodes, terms_through
from chibi_fn.images.grid import Grid

GRID = Grid(81, 61, 1.0, 1.0)


def blob(east, north):
    return np.exp(-((GRID.x - east) ** 2 + (GRID.y[:, None] - north) ** 2) / (2 * 1.5**2))


def test_a_shift_keeps_flux_and_width_where_interpolation_blurs():
    offsets = np.array([[2.5, -3.5], [-0.3, 7.0]])
    moved = sharp_shift(np.stack([blob(0, 0)] * 2), GRID, offsets, positive=True)
    wanted = np.stack([blob(*each) for each in offsets])
    linear = [ndimage.shift(blob(0, 0), each[::-1], order=1) for each in offsets]
    assert np.abs(moved - wanted).max() < np.abs(linear - wanted).max() / 4
    np.testing.assert_allclose(moved.sum(axis=(1, 2)), blob(0, 0).sum())


def test_a_shifted_image_stays_positive():
    rough = np.exp(np.random.default_rng(0).normal(0, 8, (3, *GRID.shape))).astype("f")
    offsets = np.array([[0.5, 0.5], [0.01, -0.01], [-200, 200.3]])
    assert sharp_shift(rough, GRID, offsets, positive=True).min() > 0


def test_a_beam_lies_east_of_north_and_peaks_at_the_flux():
    point = np.zeros(GRID.shape)
    point[30, 40] = 2
    restored = restore(point, GRID, Beam(20, 8, math.atan2(3, 4)))
    assert restored[30, 40] == pytest.approx(2)
    assert restored[30 + 8, 40 + 6] == pytest.approx(1)
    assert restored[30 + 8, 40 - 6] < 0.05


def test_a_beam_under_a_pixel_keeps_the_flux():
    beam = Beam(0.5, 0.3)
    assert restore(np.eye(61, 81), GRID, beam).sum() / beam.area == pytest.approx(61)


def test_the_fitted_beam_is_the_transform_of_gaussian_coverage():
    long, short = np.random.default_rng(0).normal(size=(2, 40_000)) * [[2e8], [1e8]]
    u, v = (long + short) / math.sqrt(2), (long - short) / math.sqrt(2)
    beam = fitted_beam(Observation.from_arrays(u, v, np.ones(len(u)), 1.0, 8e9))
    widths = 2.3548 / (math.tau * np.array([1e8, 2e8]))
    assert (beam.major, beam.minor, beam.angle) == pytest.approx(
        (*widths, -math.pi / 4), rel=0.02, abs=0
    )


def test_terms_are_those_of_a_curved_spectrum():
    frequencies = nodes([8e9, 15e9, 24e9], 2)
    log = np.log(frequencies / 12e9)
    found = terms_through(3 * np.exp(-0.7 * log + 0.2 * log**2)[None], frequencies, 12e9)
    np.testing.assert_allclose(found, [[-0.7, 0.2]])


def test_a_map_that_only_shows_its_prior_is_not_informed():
    assert not is_informed(np.random.default_rng(0).normal(0.02, 0.001, (20, 20))).any()


def test_a_region_covers_its_area_along_its_angle():
    ellipse = Region(5, -3, 30, 10, math.radians(45)).coverage(GRID)
    assert ellipse.sum() == pytest.approx(math.pi * 15 * 5, rel=2e-3)
    assert (ellipse[27 + 9, 45 + 9], ellipse[27 + 9, 45 - 9]) == (1, 0)
    assert Region(0, 0, 7.5, 3, is_box=True).coverage(GRID).sum() == 22.5


def test_a_ridge_follows_a_bent_jet_across_a_gap():
    along = np.r_[0:12:0.25, 19:35:0.25]
    x, y = 15 - along, -0.015 * along**2
    blobs = np.exp(
        -((GRID.x - x[:, None, None]) ** 2 + (GRID.y[:, None] - y[:, None, None]) ** 2) / 6
    )
    jet = np.tensordot(0.1 + 10 * (along == 0), blobs, 1)
    points = trace_ridge(jet, jet > 0.3, GRID, beam=4)
    assert points[0] == pytest.approx([15, 0], abs=0.2)
    assert np.hypot(*(points[-1] - [x[-1], y[-1]])) < 2.5
    assert np.abs(points[:, 1] + 0.015 * (15 - points[:, 0]) ** 2).max() < 1


def test_regions_give_flux_and_index_with_the_scatter_of_the_draws(known):
    regions = ["core=circle:1mas,0.6mas,1.1mas", "jet = Box(-1.2mas, -0.6mas, 2.2mas, 3mas)", "all"]
    table = measure_regions(known.results, regions)
    assert table["region"].values.tolist() == ["core", "jet", "all"]
    np.testing.assert_allclose(table["flux_band1"], [1, 0.25, 1.25], rtol=0.01)
    np.testing.assert_allclose(
        table["flux_band1_std"] / table["flux_band1"], known.scale.std(ddof=1), rtol=0.01
    )
    whole = math.log2((2**0.5 + 0.125) / 1.25)
    np.testing.assert_allclose(table["alpha"], [0.5, -1, whole], atol=0.01)
    np.testing.assert_allclose(table["alpha_std"], known.tilt.std(ddof=1), rtol=0.02)


def test_a_mask_is_a_region(known):
    table = measure_regions(known.results, {"steep": known.alpha < 0})
    assert table["flux_band2"].item() == pytest.approx(0.125, rel=0.01)


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        ("circle:0,0,1", "with a unit"),
        ("circle:0,0,-1mas", "must be positive"),
        ("circle:1deg,0,1mas", "covers no pixel"),
        (["a=all", "a=all"], "name of its own"),
        ({"mask": np.ones((3, 3))}, "has the shape"),
    ],
)
def test_a_bad_region_is_refused(known, regions, message):
    with pytest.raises(ChibiError, match=message):
        measure_regions(known.results, regions)


def test_the_ridge_runs_from_the_core_through_the_jet(known):
    table = measure_ridge(known.results, beam="1mas")
    core, jet = table.isel(point=0), table.isel(point=5)
    assert (core["east_mas"], core["north_mas"], core["alpha"]) == pytest.approx(
        (1, 0.6, 0.5), abs=0.01
    )
    assert (jet["east_mas"], jet["north_mas"], jet["alpha"]) == pytest.approx(
        (-1.14, -0.69, -1), abs=0.05
    )
    restored = known.results.image(beam=known.results.beam("1mas")).linear
    assert core["brightness_band1"].item() == pytest.approx(restored.mean.max())


def test_a_line_of_ones_own_is_followed(known):
    table = measure_ridge(known.results, beam="1mas", through=["-1mas,-0.6mas", "1mas,0.6mas"])
    assert table["distance_mas"][-1].item() == pytest.approx(math.hypot(2, 1.2))
    assert table["alpha"].values[[0, -1]] == pytest.approx([-1, 0.5], abs=0.01)
