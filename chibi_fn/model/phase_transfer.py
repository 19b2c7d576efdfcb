"""The prior that ties each band's gain phases to the lowest band's. See `phase_links`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import scipy.sparse
from scipy.special import i0e

from chibi_fn.backend import Array, Backend, namespace
from chibi_fn.backend.sparse import sparse_product
from chibi_fn.model.phase_links import PhaseLinks

JUMP_CHANCE = 0.01
"""That a step breaks the relation, as when a receiver loses lock. It then says nothing."""
_REACH = 4.5
"""Deviations of the delay that the sum over turns covers."""


@dataclass(frozen=True)
class PhaseTransfer:
    """A step's delay is its phase x at the lowest band plus m turns. Each m is a mode that no chain
    could leave, so they are summed over, with Gaussian weights w(x + 2πm) of unit sum:

        p = Σₘ wₘ Π exp(κ cos(y − ratio (x + 2πm))) / I₀(κ)

    The product is over the step's links, each with its phase y and κ = 1/deviation².
    """

    turns: Array
    """[turns, 1], in radians."""
    delay_deviation: float
    step: Array
    ratio: Array
    root_concentration: Array
    jump: Array
    """Per step: the density after a jump, over the highest without one."""
    log_peak: float
    """What the log density leaves out, for it to be zero with independent phases."""
    sum_links: Callable[[Array], Array]

    @classmethod
    def of(cls, links: PhaseLinks, on: Backend) -> "PhaseTransfer":
        most = math.ceil(_REACH * links.delay_deviation / math.tau)
        turns = math.tau * np.arange(-most, most + 1.0)[:, None]
        count = len(links.step)
        total = scipy.sparse.csr_array((np.ones(count), (links.step, np.arange(count))))
        log_peak = math.log1p(-JUMP_CHANCE) - total @ np.log(i0e(links.deviation**-2.0))
        # With many bands this would underflow in single precision.
        jump = np.maximum(JUMP_CHANCE * np.exp(-log_peak), 1e-30)
        return cls(
            on.asarray(turns),
            links.delay_deviation,
            *on.put((links.step.astype(np.int64), links.ratio, 1 / links.deviation, jump)),
            float(log_peak.sum()),
            sparse_product(total, on),
        )

    def __call__(self, changes: Array) -> tuple[Array, Array, Callable[[Array], Array]]:
        """The log density of `PhaseLinks.changes`, its gradient in units of the prior's width, and
        the linear map from that to the gradient."""
        xp, steps = namespace(changes), self.jump.shape[0]
        low, own = changes[..., None, :steps], changes[..., None, steps:]
        low = low - math.tau * xp.round(low / math.tau)
        weight = xp.exp(self.turns * (2 * low + self.turns) * (-0.5 / self.delay_deviation**2))
        weight = weight / xp.sum(weight, axis=-2, keepdims=True)
        slip = own - self.ratio * xp.take(low + self.turns, self.step, axis=-1)
        fit = weight * xp.exp(self.sum_links(self.root_concentration**2 * (xp.cos(slip) - 1)))
        held = xp.sum(fit, axis=-2)
        density = held + self.jump
        share = fit / density[..., None, :]
        surprise = weight * (held / density)[..., None, :] - share
        on_weights = xp.sum(surprise * self.turns, axis=-2) / self.delay_deviation
        pull = xp.sum(xp.take(share, self.step, axis=-1) * xp.sin(slip), axis=-2)

        def pullback(of: Array) -> Array:
            of_own = of[..., steps:] * self.root_concentration
            of_low = of[..., :steps] / self.delay_deviation - self.sum_links(of_own * self.ratio)
            return xp.concat((of_low, of_own), axis=-1)

        force = xp.concat((on_weights, -self.root_concentration * pull), axis=-1)
        return xp.sum(xp.log(density), axis=-1), force, pullback
