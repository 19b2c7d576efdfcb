"""The ring in a run's draws, if it has one."""

from functools import lru_cache

import numpy as np

from chibi_fn.analysis.maps.averages import Averages
from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.catalogue import named_template
from chibi_fn.images.grid import UAS
from chibi_fn.vida.divergences import named_divergence
from chibi_fn.vida.features import OK, Column, RingExtraction, TemplateFit, left_out, left_out_text

DRAWS = 64


def has_ring(results: Averages) -> bool:
    """Whether REx finds one in the mean image, and the data resolve it."""
    rex = RingExtraction()
    (status,), values = rex(results.image().linear.mean[None], results.run.grid)
    found = dict(zip((column.name for column in rex.columns), values[0], strict=True))
    return bool(status == OK and found["diameter_uas"] * UAS > results.run.rows.beam)


def ring_of(results: Averages) -> dict[Column, HostArray]:
    """The general ring and a constant, fitted to some draws as by `chibi fit`: the `ok` ones.

    It is empty where there is no ring.
    """
    return _fitted(results)[0]


def draws_left_out(results: Averages) -> str:
    """A sentence on the draws that `ring_of` fitted but does not hold, or nothing."""
    return left_out_text(_fitted(results)[1])


@lru_cache(maxsize=1)
def _fitted(results: Averages) -> tuple[dict[Column, HostArray], dict[str, int]]:
    if not has_ring(results):
        return {}, {}
    fit = TemplateFit(named_template("ring"), named_divergence("bhattacharyya"))
    picked = results.spread_out(DRAWS)
    # The draws are fitted as they were sampled, and the fitted positions are centred.
    images = [results.run.intensity(chain, draw, draw + 1) for chain, draw in picked]
    statuses, values = fit(np.concatenate(images, dtype=float), results.run.grid)
    position = [[column.name for column in fit.columns].index(n) for n in ("x_uas", "y_uas")]
    values[:, position] -= np.array([results.centres[each] for each in picked]) / UAS
    ok = [status == OK for status in statuses]
    return dict(zip(fit.columns, values[ok].T, strict=True)) if any(ok) else {}, left_out(statuses)


def required_ring(results: Averages) -> dict[Column, HostArray]:
    if not (ring := ring_of(results)):
        reason = f"no ring was found in {results.run.address}. {draws_left_out(results)}"
        raise ChibiError(reason.removesuffix(". "))
    return ring
