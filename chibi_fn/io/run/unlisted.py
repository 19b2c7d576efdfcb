"""How far a run has come, on a host that serves files but lists no folder.

A checkpoint's name cannot be looked up there, but it can be guessed: it is at the last step, or
else at most a segment behind the draws that have been written.
"""

from contextlib import suppress
from typing import Any

import numpy as np
import zarr

from chibi_fn.errors import ChibiError
from chibi_fn.io.groups import DAMAGE, safe_array
from chibi_fn.io.places import Forbidden, Place
from chibi_fn.io.run.checkpoints import Checkpoints
from chibi_fn.io.run.description import Description

_IN_EVERY_DRAW = "sample_stats/lp"
_GUESSES_AT_ONCE = 100


def iterations_unlisted(
    checkpoints: Checkpoints, group: zarr.Group, description: Description
) -> list[int]:
    """The steps that each batch has completed, or 0 for one that has no draw yet."""
    place, settings = checkpoints.run, description.sampler
    first_draw = settings.start_stages + settings.warmup

    def newest(batch: int, chain: int) -> int:
        if last := checkpoints.first_saved(batch, [first_draw + description.draws]):
            return last
        written = _draws_written(place, safe_array(group, _IN_EVERY_DRAW, place), chain)
        guesses = range(first_draw + written, first_draw, -1)
        for start in range(0, written, _GUESSES_AT_ONCE):
            if found := checkpoints.first_saved(batch, guesses[start : start + _GUESSES_AT_ONCE]):
                return found
        if written:
            raise ChibiError(
                f"{place.address} has draws, but no checkpoint that says they are whole: "
                "copy the run again, with its folder checkpoints/"
            )
        return 0

    return [newest(batch, chains.start) for batch, chains in enumerate(settings.batches)]


def _draws_written(place: Place, array: Any, chain: int) -> int:
    """Up to the first gap. A damaged chunk counts, so that reading it will name the damage."""
    size = array.chunks[1]
    for start in range(0, array.shape[1], size):
        gaps = np.ones(1, bool)
        with suppress(Forbidden), place.reading():
            try:
                gaps = np.isnan(array[chain, start : start + size])
            except DAMAGE:
                continue
        if gaps.any():
            return start + int(gaps.argmax())
    return int(array.shape[1])
