"""The rule for convergence, and how far to sample before asking again."""

import math
from collections.abc import Mapping

import numpy as np

from chibi_fn.analysis.verdict.mixing import Mixing, worst

STANDARD_ESS = 400
"""With R-hat under 1.01, the rule of Vehtari et al. (2021)."""
MAX_DIVERGENT_SHARE = 0.01
LEAST_GROWTH, MOST_GROWTH = 1.25, 2.0
"""Of a run's length, from one check to the next."""


def rhat_limit(ess: float) -> float:
    """What four chains with `ess` effective draws give on average, but never under 1.01.

    The mean of each half chain has 8/ESS of the posterior's variance, so R-hat is about 1 + 4/ESS.
    A limit under the standard's would find no further fault, and treble the draws asked for.
    """
    return 1 + 4 / min(ess, STANDARD_ESS)


def has_mixed(found: Mixing, ess: float) -> bool:
    return found.rhat < rhat_limit(ess) and found.least_ess >= ess


def failures(
    groups: Mapping[str, Mixing], chains: int, divergent_share: float, ess: float = STANDARD_ESS
) -> list[str]:
    """Why the run has not converged, in words. Empty if it has."""
    found = [] if chains > 1 else ["one chain cannot show convergence"]
    if np.isnan(worst(groups.values())).any():
        return [*found, "there are too few distinct draws to judge"]
    name = max(groups, key=lambda each: groups[each].rhat)
    if not (rhat := groups[name].rhat) < (limit := rhat_limit(ess)):
        found.append(f"the chains disagree on the {name} (R-hat {rhat:.3f}, not under {limit:.4g})")
    name = min(groups, key=lambda each: groups[each].least_ess)
    if not (least := groups[name].least_ess) >= ess:
        where = "the tails of " * (least < groups[name].ess)
        found.append(f"there are only {int(least)} of {ess} effective draws of {where}the {name}")
    if not divergent_share < MAX_DIVERGENT_SHARE:
        found.append(f"{divergent_share:.1%} of the draws diverged")
    return found


def growth(found: Mixing, ess: float) -> float | None:
    """The factor by which to lengthen the chains, or None if they may stop.

    A run that stopped as soon as it passed would often stop on an ESS that happens to be
    overestimated. So it stops only two standard errors beyond `ess`. The autocorrelations are
    summed over about three autocorrelation times, which gives the ESS a variance of about 12 ESS.
    """
    safe = ess + 2 * math.sqrt(12 * ess)
    if found.rhat < rhat_limit(ess) and found.least_ess >= safe:
        return None
    # The ESS grows in proportion to the length, and R-hat less one falls so.
    needed = np.max([safe / found.least_ess, (found.rhat - 1) / (rhat_limit(ess) - 1)])
    return float(np.clip(np.nan_to_num(needed, nan=MOST_GROWTH), LEAST_GROWTH, MOST_GROWTH))
