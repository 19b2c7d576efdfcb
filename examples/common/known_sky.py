"""Imaging a known sky at two bands, together and apart, and scoring both against it."""

import math

import numpy as np

from chibi_fn.analysis.comparison import interval_coverage
from examples.common.views import joint_views, separate_views, true_views

PAPERS_MODEL = {
    **{"noise": 0, "noise_scale": 1, "average": "scan"},
    **{"flux_error": 0, "gain_prior": {"*": 0.2}, "centring": "centroid"},
}
GAIN_ERRORS = {"gain_amplitude": 0.1, "gain_phase": math.inf}


def image_both_ways(experiment, bands, truths, beam, *, label="", of_joint=None, **options):
    """`Views` of the truth, the joint run and the separate runs. Fluxes are the true ones."""
    options, fluxes = PAPERS_MODEL | options, [float(each.pixels.sum()) for each in truths]
    joint = experiment.image(f"{label}joint", bands, flux=fluxes[0], **options, **of_joint or {})
    views = {"Truth": true_views(*truths, joint, beam), "Joint": joint_views(joint, beam)}
    if experiment.separate:
        apart = [
            experiment.image(f"{label}{truth.frequency / 1e9:g}GHz", band, flux=flux, **options)
            for band, truth, flux in zip(bands, truths, fluxes, strict=True)
        ]
        views["Separate"] = separate_views(*apart, joint, beam)
    return views


def claim_better_alpha(experiment, key, text, views, where, *, gains=False):
    """By the rms error of the mean map, less its average if there are `gains`.

    They leave a constant in the joint run's α free, while each separate run is told its flux.
    """

    def score(each):
        draws = each.alpha[:, where]
        error = draws.mean(axis=0) - views["Truth"].alpha[0][where]
        rms = error.std() if gains else _rms(error)
        return {"rms_error": rms, "offset": error.mean(), "error_bar": draws.std(axis=0).mean()}

    experiment.claim_joint_better(key, text + ", up to a constant" * gains, views, score)


def claim_better_image(experiment, key, text, views, band, where):
    """By the rms of ln(mean / truth), in which a faint jet counts as much as a core."""

    def score(each):
        return {"rms_error": _rms(np.log(each.mean / views["Truth"].mean)[band][where])}

    experiment.claim_joint_better(key, text, views, score)


def claim_coverage(experiment, key, text, views, where):
    """It holds if the 95% intervals cover 85%: the pixels span only tens of beams."""
    truth, joint, *_ = views.values()
    maps = {
        "low_band": (joint.images[0], truth.mean[0]),
        "high_band": (joint.images[1], truth.mean[1]),
        "alpha": (joint.alpha, truth.alpha[0]),
    }
    shares = {
        f"{name}_{level}": interval_coverage(draws[:, where], true[where], level / 100)
        for name, (draws, true) in maps.items()
        for level in (68, 95)
    }
    holds = min(shares[f"{name}_95"] for name in maps) > 0.85
    experiment.claim(key, text, holds, **shares, pixels=where.sum())


def _rms(values):
    return np.sqrt(np.mean(values**2))
