"""CHIBI section III.5: the ngEHT at 86 and 230 GHz, with gains, on a ring with a jet.

The spectral map has the default prior. That section's own (eq. 26) holds α's constant within 0.1
of zero, and this jet's is near −1.
"""

from chibi_fn.simulate import Schedule
from examples.common import known_sky, ring_and_jet
from examples.common.experiment import main


def study(experiment):
    truths = [ring_and_jet.sky(each) for each in (86e9, 230e9)]
    schedule = Schedule(scan_every=(3 if experiment.quick else 1.5) * 3600.0)
    bands = [ring_and_jet.observed("ngEHT", t, schedule, **known_sky.GAIN_ERRORS) for t in truths]
    # The source fills the field, so unless it is pinned it drifts for thousands of draws.
    centring = "centroid" if experiment.quick else "pin"
    views = ring_and_jet.image(experiment, bands, truths, pixel=6, beam=20, centring=centring)
    ring, jet = ring_and_jet.regions(views)
    text = "Joint imaging gives the 86 GHz image better than that band alone"
    known_sky.claim_better_image(experiment, "image", text, views, 0, ring | jet)
    text = "It aligns the bands, and so gives α better"
    known_sky.claim_better_alpha(experiment, "alpha", text, views, ring | jet, gains=True)
    return ring_and_jet.conclude(experiment, views)


if __name__ == "__main__":
    main(study)
