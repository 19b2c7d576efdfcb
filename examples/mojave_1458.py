"""CHIBI section III.2, with 1458+718 at four bands standing in for PKS 1424+240."""

from examples.common import real_jet
from examples.common.experiment import main

QUICK = {"fov": "52mas,78mas", "centre": "10mas,-25mas", "pixels": (24, 36)}
QUICK |= {"uv_max": "30Mlambda", "noise": 0.1, "average": "scan"}


def study(experiment):
    views, core, jet = real_jet.compare(
        experiment, "mojave_1458+718/*.uvf", QUICK if experiment.quick else {}
    )
    alpha = real_jet.spectra(views["Joint"], core, jet)
    holds = alpha["difference"] > 2 * alpha["difference_std"]
    experiment.claim("spectra", "α is higher in the core than in the jet", holds, **alpha)
    return real_jet.conclude(experiment, views, jet)


if __name__ == "__main__":
    main(study)
