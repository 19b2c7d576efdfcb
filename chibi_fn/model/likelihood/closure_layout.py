"""A minimal independent set of closure quantities, and their covariance. On the host.

In each segment the strongest visibilities that would fix the gains form a basis. Every other one
closes exactly one loop with it, and stands for that loop. The basis follows signal-to-noise ratios
and baseline lengths alone, so the stations' names and order play no part.
"""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chibi_fn.backend import HostArray
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.model.instrument.gain_layout import WEAKEST_LINK, assembled, gain_sites


class Loops(NamedTuple):
    """The closures of one kind in one subarray: `rows` less `through` times `basis`.

    Indices count the log amplitudes of all visibilities, and then their phases.
    """

    rows: HostArray
    """They include the basis, whose own closures are zero."""
    basis: HostArray
    through: HostArray
    """[rows, basis], whole numbers."""


class ClosureSet(NamedTuple):
    loops: list[Loops]
    is_closure: HostArray
    """[2, visibilities]: which stand for a log closure amplitude, and which for a closure phase."""

    def design(self) -> Any:
        """D, from log amplitudes and then phases, to closures in the same places and else zero."""
        is_own = self.is_closure.ravel()
        blocks = [(rows, basis, is_own[rows, None] * each) for rows, basis, each in self.loops]
        return scipy.sparse.diags_array(1.0 * is_own) - assembled(blocks, (len(is_own),) * 2)

    def gain_directions(self, snr: HostArray) -> Any:
        """Orthonormal rows Q that span what gains can do to log amplitudes and phases, in σ.

        With S = diag(snr), closures c have the covariance C = D S⁻² Dᵀ, and
        cᵀC⁻¹c = |(1 − QᵀQ) S c|². That costs no more than gains do, however many c there are.
        """
        snr, blocks, count = np.tile(snr, 2), [], 0
        for rows, basis, through in self.loops:
            directions = np.linalg.qr(snr[rows, None] * through)[0].T
            blocks.append((count + np.arange(len(basis)), rows, directions))
            count += len(basis)
        return assembled(blocks, (count, len(snr)))


def closure_set(data: Visibilities) -> ClosureSet:
    """A visibility under `WEAKEST_LINK` can close a loop, but no other's loop runs through it."""
    strength, u, v = data.strength, np.abs(data.u), np.abs(data.v)
    merit = np.argsort(np.lexsort((-u, -np.hypot(u, v), strength)))
    sites, is_strong, loops = gain_sites(data), strength > WEAKEST_LINK, []
    for subarray in sites.subarrays(sites.groups(is_strong)):
        rows, (total, difference) = subarray.rows, subarray.incidence()
        tree = subarray.strongest_tree(merit)
        loops.append(_loops(len(strength) + rows, difference, tree))
        # Amplitudes need one visibility more than phases: the best that closes an odd loop.
        odd = np.flatnonzero(~_in_terms_of(total, tree)[1] & is_strong[rows])
        loops.append(_loops(rows, total, np.append(tree, odd[np.argsort(merit[rows[odd]])[-1:]])))
    is_closure = np.zeros((2, len(strength)), bool)
    for each in loops:
        is_closure.flat[np.setdiff1d(each.rows, each.basis)] = True
    _require_closures(data, is_closure[1])
    return ClosureSet(loops, is_closure)


def _in_terms_of(design: HostArray, basis: HostArray) -> tuple[HostArray, HostArray]:
    """Each row of `design` as a sum of its `basis` rows, and whether it is one."""
    through = np.round(design @ np.linalg.pinv(design[basis]))
    return through, np.all(through @ design[basis] == design, axis=1)


def _loops(rows: HostArray, design: HostArray, basis: HostArray) -> Loops:
    through, closes = _in_terms_of(design, basis)
    return Loops(rows[closes], rows[basis], through[closes])


def _require_closures(rows: Visibilities, has_phase: HostArray) -> None:
    if (is_bare := ~np.isin(rows.band, rows.band[has_phase])).any():
        raise ChibiError(
            f"the band at {rows.frequency[is_bare][0] / 1e9:.4g} GHz has no closure quantity. One "
            f"needs three stations at once, joined by baselines over {WEAKEST_LINK:.0f}σ: "
            "average longer, add less noise, or fit gains"
        )
