"""CHIBI section III.1: OJ287, here at 8.1, 15.4 and 23.8 GHz in 2009, with spectral curvature."""

from examples.common import real_jet
from examples.common.experiment import main

QUICK = {"fov": "15mas,12mas", "centre": "-4mas,-2mas", "pixels": (30, 24)}
QUICK |= {"uv_max": "110Mlambda", "noise": 0.02, "average": "scan"}
FULL = {"noise": 0.01}
"""With the default, which is a quarter of it, curvature mixes very slowly."""


def study(experiment):
    views, core, jet = real_jet.compare(
        experiment, "oj287/*.uvf", QUICK if experiment.quick else FULL, order=2
    )
    alpha = real_jet.spectra(views["Joint"], core, jet)
    holds = alpha["core"] > 2 * alpha["core_std"] and alpha["jet"] < -2 * alpha["jet_std"]
    experiment.claim("spectra", "α is positive in the core and negative in the jet", holds, **alpha)
    return real_jet.conclude(experiment, views, jet)


if __name__ == "__main__":
    main(study)
