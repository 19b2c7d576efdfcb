"""CHIBI section III.4: BHEX at 79 and 230 GHz, without gains, on a ring with a jet.

One whole day, which is two orbits, stands in for the paper's thirty nights. Fringes may take a
whole scan, in place of frequency phase transfer.
"""

from chibi_fn.simulate import Schedule
from examples.common.experiment import main
from examples.common.ring_and_jet import study_without_gains


def study(experiment):
    schedule = Schedule(duration=24 * 3600.0, scan_every=1800.0)
    return study_without_gains(
        experiment, "BHEX", (79e9, 230e9), schedule, pixel=3.5, helped=(0, "jet")
    )


if __name__ == "__main__":
    main(study)
