"""Restored maps hold all that the beam spreads beyond the field."""

import numpy as np
import pytest
from matplotlib.figure import Figure

from chibi_fn import ChibiError, export, open_results, plot_image, posterior_maps, read_image
from chibi_fn.analysis.maps import restoring
from chibi_fn.images.grid import MAS, Grid

BEAMS = "fit", "3mas,0.8mas,60deg", "6mas"


@pytest.fixture(scope="module")
def cornered(known, rewritten):
    """A point of 2 Jy in the north-east corner."""
    sky = np.full((2, 6, *known.grid.shape), 1e-9)
    sky[..., -1, -1] = 2
    return open_results(rewritten(intensity=sky, alpha=np.zeros_like(sky)[:, :, None]))


def edge_share(pixels):
    return max(pixels[[0, -1]].max(), pixels[:, [0, -1]].max()) / pixels.max()


@pytest.mark.parametrize("beam", BEAMS)
def test_a_source_on_the_edge_keeps_its_flux_and_place(known, cornered, tmp_path, beam):
    export(cornered, tmp_path, beam=beam, draws=1)
    maps = posterior_maps(cornered, beam=beam)
    (draw,) = (tmp_path / "draws_restored").iterdir()
    area = maps.beam.area / (maps.grid.dx * maps.grid.dy)
    files = map(read_image, (tmp_path / "band2_restored_mean.fits", draw))
    views = [(maps.intensity.mean / area, maps.grid), *((each.pixels, each.grid) for each in files)]
    for pixels, grid in views:
        assert pixels.sum() == pytest.approx(2, rel=1e-4)
        assert edge_share(pixels) < 4e-4
        centre = np.array([pixels.sum(axis=0) @ grid.x, pixels.sum(axis=1) @ grid.y]) / 2
        assert centre / MAS == pytest.approx([3.0, 2.2], abs=2e-3)


def test_a_figure_shows_the_whole_beam(cornered):
    axes = plot_image(cornered, Figure().add_subplot(), beam=BEAMS[1])
    assert edge_share(axes.images[0].get_array()) < 4e-4
    assert max(axes.get_xlim()) == max(axes.images[0].get_extent()[:2])


def test_the_margin_is_not_taken_for_empty_sky(known, rewritten):
    scale = 1 + 0.01 * np.resize([1, -1], (2, 6, 1, 1))
    results = open_results(rewritten(intensity=scale * np.ones(known.grid.shape)))
    assert not results.emission(results.beam("1mas")).any()


def test_a_beam_too_large_for_memory_is_refused():
    with pytest.raises(ChibiError, match="beam is too large"):
        restoring.restored_grid(Grid(1024, 8, 1.0, 1.0), restoring.Beam(1000, 1000))
