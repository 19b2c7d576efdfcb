"""CHIBI section III.3: today's EHT at 230 and 345 GHz, without gains, on a ring with a jet.

Fringes must be found within 10 s, which leaves few baselines at 345 GHz.
"""

from chibi_fn.simulate import Schedule
from examples.common.experiment import main
from examples.common.ring_and_jet import study_without_gains


def study(experiment):
    schedule = Schedule(scan_every=2400.0)
    return study_without_gains(
        experiment, "EHT", (230e9, 345e9), schedule, pixel=5.5, helped=(1, "ring"), coherence=10.0
    )


if __name__ == "__main__":
    main(study)
