"""A template that does not describe an image is not `ok`, and one that does is."""

import numpy as np
import pytest

from chibi_fn.images.catalogue import named_template
from chibi_fn.images.grid import UAS
from chibi_fn.images.prepare import Preparation
from chibi_fn.images.template import render
from chibi_fn.io.fits_image import read_image
from chibi_fn.vida.divergences import bhattacharyya
from chibi_fn.vida.features import RingExtraction, TemplateFit
from scenes.vida_cases import GRID
from scenes.vida_shapes import NAMES, RINGS, Families

RING = {"diameter": 44 * UAS, "width": 10 * UAS}


def statuses(method, images, grid=GRID):
    is_rex = method == "rex"
    measure = RingExtraction() if is_rex else TemplateFit(named_template(method), bhattacharyya)
    return set(measure(images, grid)[0])


def family(name, count=2):
    return getattr(Families(count), name)()


@pytest.mark.parametrize("method", ["ring", "rex"])
@pytest.mark.parametrize("name", RINGS)
def test_a_ring_is_ok(name, method):
    assert statuses(method, family(name)) == {"ok"}


@pytest.mark.parametrize("name", [name for name in NAMES if name not in RINGS])
def test_no_other_source_is_a_ring(name):
    reason = "encloses no central depression"
    if "noise" in name:
        reason = "is lost in the noise or the residuals"
    assert statuses("ring", family(name)) == {f"wrong template: the ring {reason}"}
    assert statuses("rex", family(name)) == {"failed: no ring was found"}


@pytest.mark.parametrize(
    ("template", "name", "status"),
    [
        ("gaussian+constant", "gaussians", "ok"),
        ("gaussian+constant", "speckled_gaussians", "ok"),
        ("disk+constant", "speckled_disks", "ok"),
        ("gaussian+gaussian+constant", "doubles", "ok"),
        ("gaussian+constant", "blurred_rings", "wrong template: the image is a ring"),
        ("disk+constant", "thick_rings", "wrong template: the image is a ring"),
        ("gaussian+constant", "smooth_noise", "wrong template: the gaussian is lost in the noise"),
        ("gaussian-ring+round-gaussian", "disks", "wrong template: the ring encloses no"),
        ("power-law-ring", "disks", "wrong template: the ring encloses no"),
    ],
)
def test_every_template_is_judged(template, name, status):
    assert {each[: len(status)] for each in statuses(template, family(name, 1))} == {status}


def test_one_gaussian_is_not_a_double():
    pair = {"gaussian1_x": -25 * UAS, "gaussian2_x": 25 * UAS, "gaussian1_flux_fraction": 0.6}
    pair |= {"gaussian1_fwhm": 12 * UAS, "gaussian2_fwhm": 12 * UAS}
    image = render(named_template("gaussian+gaussian"), pair, GRID)[None]
    expected = "wrong template: it leaves much of the image unexplained"
    assert statuses("round-gaussian+constant", image) == {expected}


def test_a_ring_that_swells_to_cover_a_halo_is_not_ok():
    template = named_template("gaussian-ring+round-gaussian")
    image = render(template, RING | {"round_gaussian_fwhm": 70 * UAS, "flux_fraction": 0.2}, GRID)
    assert statuses("ring", image[None]) == {
        "wrong template: the ring is so thick that it is filled, so try adding large-gaussian"
    }
    assert statuses("ring+large-gaussian", image[None]) == {"ok"}


def test_a_ring_may_hold_a_core():
    template = named_template("gaussian-ring+round-gaussian")
    image = render(template, RING | {"round_gaussian_fwhm": 15 * UAS, "flux_fraction": 0.6}, GRID)
    assert statuses("gaussian-ring+round-gaussian", image[None]) == {"ok"}


def test_a_ring_that_is_dark_on_one_side_is_on_no_bound():
    image = render(named_template("slashed-ring"), RING | {"slash": 1.0}, GRID)
    assert statuses("ring", image[None] ** 1.3) == {"ok"}


def test_the_judgement_is_the_same_on_every_back_end(backend):
    images = np.concatenate([family(name, 1) for name in ("thick_rings", "white_noise")])
    found, _ = TemplateFit(named_template("round-gaussian"), bhattacharyya)(
        backend.asarray(images), GRID
    )
    assert found[0] == "wrong template: the image is a ring"
    assert "lost in the noise" in found[1]


@pytest.mark.parametrize("blur", [0, 20 * UAS])
@pytest.mark.parametrize("name", ["example_image", "jason_mad_eofn", "m87_101_smili"])
def test_published_rings_are_ok(real_data, name, blur):
    image = Preparation(blur).apply(read_image(real_data / "images" / f"{name}.fits"))
    for method in "ring", "rex":
        assert statuses(method, image.pixels[None], image.grid) == {"ok"}


def test_a_clean_jet_is_no_ring(real_data):
    image = read_image(real_data / "images" / "3C111_W_2014_05_08.fits")
    (status,) = statuses("ring", image.pixels[None], image.grid)
    assert status.startswith("wrong template")
