"""CHIBI section III.4: BHEX at 79 and 230 GHz, without gains, on a ring with a jet.

One whole day, which is two orbits, stands in for the paper's thirty nights. Fringes may take a
whole scan, in place of frequency phase transfer.
"""

from chibi_fn.simulate import Schedule
from examples.common import ring_and_jet
from examples.common.experiment import main


def study(experiment):
    truths = [ring_and_jet.sky(each) for each in (79e9, 230e9)]
    schedule = Schedule(duration=24 * 3600.0, scan_every=1800.0)
    bands = [ring_and_jet.observed("BHEX", each, schedule) for each in truths]
    views = ring_and_jet.image(experiment, bands, truths, pixel=3.5, beam=20, gains=False)
    ring_and_jet.claim_joint_better(experiment, views, 0, "jet")
    return ring_and_jet.conclude(experiment, views)


if __name__ == "__main__":
    main(study)
