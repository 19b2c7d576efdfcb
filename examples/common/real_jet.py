"""Imaging a real jet at several bands together, and at its outer two bands apart."""

import numpy as np

from chibi_fn import read_uvfits
from chibi_fn.analysis.comparison import SAME_IMAGE, nxcorr
from chibi_fn.images.text import angle_text
from examples.common.pictures import views_picture
from examples.common.views import joint_views, separate_views

FAINTEST = 0.002
"""Of the lowest band's peak: where the jet is taken to end."""


def compare(experiment, pattern, options, **of_joint):
    """The `Views` of both ways, through the lowest band's beam, with masks of core and jet."""
    files = sorted(experiment.files(pattern), key=lambda path: read_uvfits(path)[0].band_frequency)
    # Real bands differ in their flux scales, which the paper's model leaves out.
    options = {"flux_error": 0.05} | options
    joint = experiment.image("joint", files, **options, **of_joint)
    beam = 1 / joint.run.observed[0][0].baseline_length.max()
    views = {"Joint": joint_views(joint, beam)}
    if experiment.separate:
        # Alone, the highest band would get too small a field to show the jet's α.
        options = field_of(joint.run.grid) | options
        low = experiment.image("lowest band", files[0], **options)
        high = experiment.image("highest band", files[-1], **options)
        views["Separate"] = separate_views(low, high, joint, beam)
    return views, *_core_and_jet(views["Joint"], beam)


def field_of(grid):
    pairs = {"fov": (grid.nx * grid.dx, grid.ny * grid.dy), "centre": (grid.x0, grid.y0)}
    return {name: ",".join(map(angle_text, pair)) for name, pair in pairs.items()}


def _core_and_jet(views, beam):
    """Within half a beam of the highest band's peak; and the emission over two beams from it."""
    grid = views.grid
    row, column = np.unravel_index(views.mean[1].argmax(), grid.shape)
    distance = np.hypot(grid.x - grid.x[column], grid.y[:, None] - grid.y[row])
    return distance < beam / 2, views.over(FAINTEST) & (distance > 2 * beam)


def region_alpha(views, where):
    """`[draws]`: α of the flux in a region."""
    return views._replace(images=views.images[..., where].sum(axis=-1)).alpha


def conclude(experiment, views, jet):
    """Claim what the paper says of both its sources, and draw the picture."""
    experiment.claim_joint_better(
        "alpha",
        "The jet's α map is more precise than from separate images",
        views,
        lambda each: {"error_bar": np.median(each.alpha[:, jet].std(axis=0))},
    )
    if experiment.separate:
        low, high = nxcorr(views["Joint"].mean, views["Separate"].mean)
        text, holds = "Both ways give the same blurred images", min(low, high) > SAME_IMAGE
        experiment.claim("images", text, holds, low_nxcorr=low, high_nxcorr=high)
    experiment.claim_good_fits()
    return views_picture(views, (-2, 1.5), FAINTEST, band=0)


def spectra(joint, core, jet):
    """Means and deviations of α in the core and in the jet, and of their difference."""
    found = {"core": region_alpha(joint, core), "jet": region_alpha(joint, jet)}
    found["difference"] = found["core"] - found["jet"]
    return {
        key: value
        for name, draws in found.items()
        for key, value in ((name, draws.mean()), (f"{name}_std", draws.std()))
    }
