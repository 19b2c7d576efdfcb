import base64
from dataclasses import replace
from html.parser import HTMLParser

import numpy as np
import pytest
from matplotlib.figure import Figure

import chibi_fn
from chibi_fn import ChibiError, named_template, open_results, render, report
from chibi_fn.analysis.maps.ring import draws_left_out, ring_of
from chibi_fn.images.grid import MAS
from scenes.jets import FREQUENCIES, imaged, observed
from scenes.spectra import source

NEEDS = {"plot_gains": {"station": "br"}}
OF_RINGS = "plot_ring", "plot_ring_feature"
ELSEWHERE = {
    *("plot_fit", "plot_distributions"),
    *("plot_core_shift", "plot_registration", "plot_held_out"),
}
PLOTS = [name for name in chibi_fn.__all__ if name.startswith("plot_") and name not in ELSEWHERE]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data)


@pytest.fixture(scope="module")
def page(known, chibi, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "new" / "report.html"
    result = chibi("report", known.path, "--out", path, "--beam", "0.8mas", "--quiet")
    assert result.exit_code == 0, result.stderr
    return Page(path)


@pytest.fixture(scope="module")
def rings(known, rewritten):
    diameters = MAS * np.linspace(2.6, 2.8, 12).reshape(2, 6)
    values = {"diameter": diameters, "width": 0.8 * MAS, "flux_fraction": 0.99}
    return open_results(rewritten(intensity=render(named_template("ring"), values, known.grid)))


def drawn(name, results, /, **options):
    axes = Figure().add_subplot()
    assert getattr(chibi_fn, name)(results, axes, **NEEDS.get(name, {}) | options) is axes
    return axes


def test_the_page_has_every_part(page):
    sections = "Images", "Spectra", "Credibility", "Draws", "Jet", "Fit", "Traces", "Settings"
    assert {*sections, "Gain amplitudes", "Checks"} <= set(page.texts)
    assert "Ring" not in page.texts
    pictures = {attributes["alt"] for tag, attributes in page.tags if tag == "img"}
    assert {"Mean image at 16 GHz", "Residuals at 8 GHz", "uv coverage"} <= pictures
    assert any(text.startswith("NOT CONVERGED: ") for text in page.texts)


def test_the_page_needs_nothing_else(page):
    for tag, attributes in page.tags:
        assert attributes.get("href", "#").startswith(("#", "data:"))
        if "src" in attributes:
            kind, data = attributes["src"].split(",")
            assert (tag, kind) == ("img", "data:image/png;base64")
            assert base64.b64decode(data).startswith(b"\x89PNG")


def test_names_from_files_stay_text(known, page):
    assert known.source in page.texts
    assert not {"script", "b"} & {tag for tag, _ in page.tags}
    assert "Gain phase of Z$^$<b>" in {attributes.get("alt") for _, attributes in page.tags}


def test_an_earlier_page_is_kept(known, tmp_path):
    (tmp_path / "a.html").write_text("mine")
    with pytest.raises(ChibiError, match="already exists"):
        report(known.results, tmp_path / "a.html")
    assert (tmp_path / "a.html").read_text() == "mine"


@pytest.mark.parametrize("name", PLOTS)
def test_each_figure_takes_an_axis_and_bears_the_mark(known, rings, name):
    axes = drawn(name, rings if name in OF_RINGS else known.results)
    assert axes.has_data()
    assert [text.get_text() for text in axes.texts].count("NOT CONVERGED") == 1


def test_a_converged_run_bears_no_mark(known):
    results = open_results(known.path)
    vars(results)["summary"] = replace(known.results.summary, converged=True, failures=[])
    assert "NOT CONVERGED" not in [text.get_text() for text in drawn("plot_image", results).texts]


def test_east_is_left_with_the_beam_and_a_true_scale_bar(known):
    axes = drawn("plot_image", known.results, beam="2mas,0.5mas,45deg", log=False)
    axes.apply_aspect()
    pixels = axes.images[0].get_array()
    row, column = np.unravel_index(pixels.argmax(), pixels.shape)
    west, east, south, north = axes.images[0].get_extent()
    peak = west + (column + 0.5) * 0.4, south + (row + 0.5) * 0.4
    assert pixels.shape == pytest.approx(((north - south) / 0.4, (east - west) / 0.4))
    assert peak == pytest.approx((1, 0.6))
    across, up = axes.transLimits.transform(peak)
    assert across < 0.5 < up
    (beam,), (bar,) = axes.patches, axes.lines
    tip = beam.get_patch_transform().transform((0, 1)) - beam.center
    assert tip == pytest.approx((0.5**0.5, 0.5**0.5))
    assert np.ptp(bar.get_xdata()) == pytest.approx(2)
    assert "2 mas" in [text.get_text() for text in axes.texts]


def test_an_index_that_the_data_leave_free_is_blank(known, rewritten):
    free = np.broadcast_to(np.resize([1.0, -1.0], (2, 6, 1, 1, 1)), (2, 6, 1, *known.grid.shape))
    results = open_results(rewritten(alpha=free))
    assert drawn("plot_spectral_map", results).images[0].get_array().mask.all()
    assert not drawn("plot_spectral_map", results, masked=False).images[0].get_array().mask.any()
    profile = drawn("plot_ridge_profile", results, alpha=True)
    assert np.isnan(profile.lines[0].get_ydata()).all()
    assert "The data do not constrain it" in [text.get_text() for text in profile.texts]


def test_a_ring_is_measured_only_where_there_is_one(known, rings):
    found = {column.name: values for column, values in ring_of(rings).items()}
    np.testing.assert_allclose(found["diameter_uas"], np.linspace(2600, 2800, 12), rtol=1e-3)
    with pytest.raises(ChibiError, match="no ring"):
        drawn("plot_ring", known.results)


def test_a_draw_without_a_ring_is_left_out_and_counted(known, rings, rewritten):
    draws = np.stack([rings.run.intensity(chain, 0, 6) for chain in range(2)])
    draws[0, 0] = render(named_template("round-gaussian"), {"fwhm": 2 * MAS}, known.grid)
    results = open_results(rewritten(intensity=draws))
    assert {len(values) for values in ring_of(results).values()} == {11}
    assert draws_left_out(results).startswith("Left out: 1 (wrong template")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("plot_gains", {"station": "XX"}, "the stations are BR"),
        ("plot_trace", {"name": "sigma"}, r"sigma\[0\]"),
        ("plot_residuals", {"band": 0}, "from 1 to 2"),
        ("plot_draw", {"draw": 6}, "draws 0 to 5"),
        ("plot_spectral_map", {"term": 2}, "no term 2"),
    ],
)
def test_a_wrong_choice_is_told_the_right_ones(known, name, options, message):
    with pytest.raises(ChibiError, match=message):
        drawn(name, known.results, **options)


def test_the_maps_of_a_law_are_named_with_their_units(tmp_path):
    bands = [
        observed(source(0, each, 2), each, 0, scans=2, sigma=0.05, longest=2.6e8)
        for each in FREQUENCIES
    ]
    sampler = {"chains": 1, "warmup": 20, "draws": 4}
    path = imaged(
        tmp_path / "law.zarr", bands, law="self-absorbed", fov="4mas", pixels=10, **sampler
    )
    results = open_results(path)
    axes = drawn("plot_spectral_map", results)
    assert axes.get_title() == "Turnover ν(τ=1), restored"
    assert axes.child_axes[0].get_ylabel() == "ν(τ=1) in GHz"
    assert {"turnover_ghz", "thin_index_std"} <= set(chibi_fn.measure_regions(results))
