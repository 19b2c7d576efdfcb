"""The prior that ties each band's gain phases to the lowest band's. See `phase_links`."""

import math

import numpy as np
import scipy.sparse
from scipy.special import i0e

from chibi_fn.backend import Array, namespace
from chibi_fn.backend.sparse import Sparse
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.model.instrument.phase_links import PhaseLinks, phase_links
from chibi_fn.model.piece import Piece

JUMP_CHANCE = 0.01
"""That a step breaks the relation, as when a receiver loses lock. It then says nothing."""
_REACH = 4.5
"""Deviations of the delay that the sum over turns covers."""


class PhaseTransfer(Piece):
    """The bands share each station's delay."""

    delay_step: float = math.pi
    """Deviation of a delay's change between segments, as a phase at the lowest band."""
    phase_drift: float = math.radians(10)
    """Deviation of the change in an hour of a band's phase offset."""

    def links(self, rows: Visibilities) -> PhaseLinks:
        if not rows.gain_set.any():
            raise ChibiError("phase transfer needs two bands or more")
        links = rows.planned(self, lambda: phase_links(rows, self.delay_step, self.phase_drift))
        # Added noise would scatter a step, which has four phases, by about this much.
        return links.widened(2 * rows.added_noise * links.ratio)


class StepDensity:
    """A step's delay is its phase x at the lowest band plus m turns. Each m is a mode that no chain
    could leave, so they are summed over, with Gaussian weights w(x + 2πm) of unit sum:

        p = Σₘ wₘ Π exp(κ cos(y − ratio (x + 2πm))) / I₀(κ)

    The product is over the step's links, each with its phase y and κ = 1/deviation².
    """

    def __init__(self, links: PhaseLinks) -> None:
        most, count = math.ceil(_REACH * links.delay_deviation / math.tau), len(links.step)
        total = scipy.sparse.csr_array((np.ones(count), (links.step, np.arange(count))))
        log_peak = math.log1p(-JUMP_CHANCE) - total @ np.log(i0e(links.deviation**-2.0))
        self._links, self._sum_links = links, Sparse(total)
        self._turns = math.tau * np.arange(-most, most + 1.0)[:, None]
        # With many bands this would underflow in single precision.
        self._jump = np.maximum(JUMP_CHANCE * np.exp(-log_peak), 1e-30)
        """Per step: the density after a jump, over the highest without one."""
        self.log_peak = float(log_peak.sum())
        """What the log density leaves out, for it to be zero with independent phases."""

    def __call__(self, changes: Array) -> Array:
        """The log density of `PhaseLinks.changes`."""
        xp, links, turns = namespace(changes), self._links, self._turns
        low, own = changes[..., None, : len(self._jump)], changes[..., None, len(self._jump) :]
        low = low - math.tau * xp.round(low / math.tau)
        weight = xp.exp((2 * low + turns) * (-0.5 * turns / links.delay_deviation**2))
        slip = own - links.ratio * xp.take(low + turns, links.step, axis=-1)
        fit = weight * xp.exp(self._sum_links(links.deviation**-2.0 * (xp.cos(slip) - 1)))
        held = xp.sum(fit, axis=-2) / xp.sum(weight, axis=-2)
        return xp.sum(xp.log(held + self._jump), axis=-1)

    def tension(self, changes: Array) -> Array:
        """Each delay and slip in units of its prior's width, but for whole turns."""
        xp, links = namespace(changes), self._links
        low, own = changes[..., : len(self._jump)], changes[..., len(self._jump) :]
        slip = own - links.ratio * xp.take(low, links.step, axis=-1)
        return xp.concat((low / links.delay_deviation, slip / links.deviation), axis=-1)
