"""What is only the prior's is given as no measurement, and what is sampled is not called fixed."""

from dataclasses import replace

import numpy as np
import pytest

from chibi_fn import measure_regions, measure_ridge, open_results, posterior_maps
from chibi_fn.images.grid import MAS
from chibi_fn.reporting.measurements import region_weights
from chibi_fn.reporting.page import _images
from scenes.jets import imaged, observed

REGIONS = {
    "core": "circle:1mas,0.6mas,1.1mas",
    "blank": "circle:-2.2mas,1.7mas,0.4mas",
    "beside": "circle:1.8mas,-1.4mas,0.2mas",
    "over the edge": "box:3mas,-2mas,2mas,2mas,45deg",
    "around": "circle:0,0,20mas",
}


def test_blank_sky_has_a_limit_and_no_flux_or_index(known):
    table = measure_regions(known.results, REGIONS)
    holds_source = [True, False, False, False, True]
    for name in "alpha", "flux_band1", "flux_band2":
        for column in name, f"{name}_std":
            assert np.isfinite(table[column]).values.tolist() == holds_source, column
        assert table[f"{name}_measured"].values.tolist() == holds_source
    assert table["within_field"].values.tolist() == [True, True, True, False, False]
    assert np.isnan(table["flux_band1_limit"]).values.tolist() == holds_source
    pixels = region_weights(REGIONS, known.grid)["blank"].sum()
    limit = pixels * 1e-9 * (1 + 3 * known.scale.std(ddof=1))
    assert table["flux_band1_limit"][1].item() == pytest.approx(limit, rel=0.01)


def test_a_line_is_blank_exactly_where_the_map_is(known):
    table = measure_ridge(known.results, beam="0.8mas", through=["1mas,0.6mas", "3mas,-2.2mas"])
    for name in "alpha", "alpha_std", "brightness_band2":
        assert np.isnan(table[name].values[[0, -1]]).tolist() == [False, True]
    assert table["alpha"][0].item() == pytest.approx(0.5, abs=0.01)
    maps = posterior_maps(known.results, beam="0.8mas")
    rows = np.abs(maps.grid.y / MAS - table["north_mas"].values[:, None]).argmin(axis=1)
    columns = np.abs(maps.grid.x / MAS - table["east_mas"].values[:, None]).argmin(axis=1)
    np.testing.assert_array_equal(table["alpha_measured"], maps.measured[0, rows, columns])


def test_a_beam_that_fills_the_field_leaves_the_source_measured(known):
    maps = posterior_maps(known.results, beam="4mas")
    assert maps.measured[0].flat[maps.intensity.mean.argmax()]


def test_a_bright_region_whose_index_is_free_has_only_its_flux(known, rewritten):
    free = np.broadcast_to(np.resize([0.1, -0.1], (2, 6, 1, 1, 1)), (2, 6, 1, *known.grid.shape))
    sky = known.scale.reshape(2, 6, 1, 1) * known.intensity
    table = measure_regions(rewritten(intensity=sky, alpha=free), [REGIONS["core"], "all"])
    assert np.isnan(table["alpha"]).all()
    np.testing.assert_allclose(table["flux_band1"], [1, 1.25], rtol=0.01)


def gaussian_run(path, frequencies, **options):
    bands = [
        observed([(0, 0, 1.0, 1.5)], each, 0, scans=2, sigma=0.02, longest=2.6e8)
        for each in frequencies
    ]
    sky = {"template": "gaussian", "raster": False, "mean_fwhm": None, "fov": "5mas", "pixels": 12}
    bands = [replace(band, bandwidth=1e7) for band in bands]  # So that close bands do not overlap.
    return open_results(imaged(path, bands, **sky, chains=1, warmup=60, draws=40, **options))


@pytest.mark.parametrize(
    ("second", "options", "is_measured"),
    [
        (16e9, {}, True),
        (8.05e9, {}, False),
        (8.05e9, {"prior": {"alpha_offset": "normal:-0.5,0.05"}}, False),
    ],
)
def test_a_templates_one_index_is_judged_against_its_prior(tmp_path, second, options, is_measured):
    results = gaussian_run(tmp_path / "run.zarr", (8e9, second), **options)
    assert np.isfinite(measure_regions(results)["alpha"].item()) == is_measured
    assert results.constrained(1, results.beam()).any() == is_measured


@pytest.mark.parametrize("prior", [{}, {"flux": "normal:1.2,0.2"}])
def test_the_report_calls_a_flux_fixed_only_if_it_is(tmp_path, prior):
    results = gaussian_run(tmp_path / "run.zarr", [8e9], flux_prior=0.0, prior=prior)
    (plan,) = _images(results, results.beam())
    flux = results.run.read_all("posterior/flux")
    expected = f"{flux.mean():.4g} ± {flux.std(ddof=1):.2g}" if prior else "1.5 (fixed)"
    assert plan.table[1] == ["8 GHz", expected]
