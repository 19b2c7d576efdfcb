"""CHIBI section III.3: today's EHT at 230 and 345 GHz, without gains, on a ring with a jet.

Fringes must be found within 10 s, which leaves few baselines at 345 GHz.
"""

from chibi_fn.simulate import Schedule
from examples.common import ring_and_jet
from examples.common.experiment import main


def study(experiment):
    truths = [ring_and_jet.sky(each) for each in (230e9, 345e9)]
    schedule = Schedule(scan_every=2400.0)
    bands = [ring_and_jet.observed("EHT", each, schedule, coherence=10.0) for each in truths]
    views = ring_and_jet.image(experiment, bands, truths, pixel=5.5, beam=20, gains=False)
    ring_and_jet.claim_joint_better(experiment, views, 1, "ring")
    return ring_and_jet.conclude(experiment, views)


if __name__ == "__main__":
    main(study)
