"""CHIBI appendix A: our image of 0506+056 against MOJAVE's published CLEAN components.

The paper finds that the two are alike (NXCORR over 0.99) down to about a third of the CLEAN beam.
"""

import math

import numpy as np
from astropy.io import fits

from chibi_fn.analysis.comparison import SAME_IMAGE, agreement_scale, align, nxcorr_against_blur
from chibi_fn.images.grid import MAS, Grid
from chibi_fn.images.resample import blur, regrid
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.reporting.plots.sky import show_map
from examples.common.experiment import main
from examples.common.pictures import panels
from examples.common.views import mean_image

QUICK = {"fov": "8mas,10mas", "centre": "0mas,-2mas", "pixels": (20, 25), "uv_max": "150Mlambda"}
COMMON = Grid(161, 201, MAS / 20, MAS / 20, 0.0, -2 * MAS)
"""CLEAN's components lie on every other pixel of it."""


def clean_components(path):
    """As an image, with the geometric mean of the restoring beam's axes."""
    with fits.open(path) as hdus:
        header, table = hdus[0].header, hdus["AIPS CC"].data
        north, east = np.radians(table["DELTAY"]), np.radians(table["DELTAX"])
        edges = [np.append(a, a[-1] + COMMON.dx) - COMMON.dx / 2 for a in (COMMON.y, COMMON.x)]
        pixels, *_ = np.histogram2d(north, east, edges, weights=table["FLUX"])
    return SkyImage(pixels, COMMON), math.radians(math.sqrt(header["BMAJ"] * header["BMIN"]))


def study(experiment):
    clean, beam = clean_components(*experiment.files("mojave_0506+056/*.icn.fits"))
    files, options = experiment.files("mojave_0506+056/*.uvf"), QUICK if experiment.quick else {}
    ours = mean_image(experiment.image("15GHz", files, **options))
    ours = SkyImage(regrid(ours.pixels, ours.grid, COMMON), COMMON)
    shares = np.linspace(0, 1.5, 4 if experiment.quick else 31)
    likeness = [nxcorr_against_blur(ours, clean, [each * beam])[0, 0] for each in shares]
    scale = agreement_scale(shares, np.diag(likeness))
    experiment.claim(
        "scale",
        "The images are alike down to about a third of the CLEAN beam",
        scale is not None and scale < 0.45,
        alike_from_beams=math.inf if scale is None else scale,
        nxcorr_at_one_beam=np.interp(1, shares, likeness),
        beam_mas=beam / MAS,
    )
    experiment.claim_good_fits()
    return picture({"Ours": align(ours, clean), "CLEAN": clean}, beam / 3, shares, likeness)


def picture(images, fwhm, shares, likeness):
    figure, ((*maps, chart),) = panels(1, 3, COMMON.shape)
    blurred = {name: blur(each.pixels, COMMON, fwhm) for name, each in images.items()}
    span = blurred["CLEAN"].max() * np.array([1e-3, 1])
    for axes, (name, pixels) in zip(maps, blurred.items(), strict=True):
        shown, title = np.maximum(pixels, span[0]), f"{name}, at a third of the beam"
        show_map(axes, shown, COMMON, title, span=tuple(span), label="Jy/pixel", log=True)
    chart.plot(shares, likeness)
    chart.axhline(SAME_IMAGE, color="grey", linestyle=":")
    chart.set(xlabel="Blur of both, in CLEAN beams", ylabel="NXCORR", ylim=(0.9, 1))
    return figure


if __name__ == "__main__":
    main(study)
