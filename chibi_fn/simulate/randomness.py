"""One seed gives each band, by its frequency and date, its own stream for each purpose."""

from enum import IntEnum

import numpy as np

from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError


class Stream(IntEnum):
    GAIN = 0
    NOISE = 1
    DELAY = 2
    OFFSET = 3


def generator(observation: Observation, seed: int, stream: Stream) -> np.random.Generator:
    if seed < 0:
        raise ChibiError(f"the seed must not be negative, not {seed}")
    minute = abs(round(observation.time.min() * 1440))
    return np.random.default_rng([seed, stream, round(observation.frequency.min()), minute])
