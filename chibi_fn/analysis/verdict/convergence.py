"""Whether chains have converged."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import HostArray

MAX_RHAT, MIN_ESS, MAX_DIVERGENT_SHARE = 1.05, 100.0, 0.01
FEWEST_DRAWS, FEWEST_DRAWS_FOR_MODES = 4, 100
MODE_SEPARATION = 5.0
_AT_ONCE = 64


class Mixing(NamedTuple):
    """The worst of a group of quantities: rank-normalised split R-hat, and bulk ESS."""

    rhat: float
    ess: float


def mixing(draws: HostArray) -> Mixing:
    """For `draws[chains, draws, quantities]`. One chain is judged by its two halves."""
    from arviz_stats.base import array_stats

    chains, count, quantities = draws.shape
    if count < FEWEST_DRAWS * (2 if chains == 1 else 1):
        return Mixing(np.nan, np.nan)
    split = draws if chains > 1 else draws[0, count % 2 :].reshape(2, count // 2, quantities)
    rhat, ess = [], []
    for first in range(0, quantities, _AT_ONCE):
        part = slice(first, first + _AT_ONCE)
        with np.errstate(all="ignore"):
            rhat.append(array_stats.rhat(split[..., part], chain_axis=0, draw_axis=1))
            ess.append(array_stats.ess(draws[..., part], chain_axis=0, draw_axis=1))
    return Mixing(float(np.concatenate(rhat).max()), float(np.concatenate(ess).min()))


def worst(groups: Mapping[str, Mixing]) -> Mixing:
    rhat, ess = np.array(list(groups.values())).T
    return Mixing(float(rhat.max()), float(ess.min()))


def failures(groups: Mapping[str, Mixing], chains: int, divergent_share: float) -> list[str]:
    """Why the run has not converged, in words. Empty if it has."""
    found = [] if chains > 1 else ["one chain cannot show convergence"]
    if np.isnan(worst(groups)).any():
        return [*found, "there are too few distinct draws to judge"]
    name = max(groups, key=lambda each: groups[each].rhat)
    if not groups[name].rhat < MAX_RHAT:
        found.append(f"the chains disagree on the {name} (R-hat {groups[name].rhat:.3f})")
    name = min(groups, key=lambda each: groups[each].ess)
    if not groups[name].ess > MIN_ESS:
        found.append(f"there are only {groups[name].ess:.0f} effective draws of the {name}")
    if not divergent_share < MAX_DIVERGENT_SHARE:
        found.append(f"{divergent_share:.1%} of the draws diverged")
    return found


class Split(NamedTuple):
    """Two sets of chains that keep to different values of one quantity."""

    quantity: int
    separation: float
    """The gap between them, in deviations within a chain."""
    chains: tuple[list[int], list[int]]
    means: tuple[float, float]


def widest_split(draws: HostArray) -> Split | None:
    """For `draws[chains, draws, quantities]`. None where the chains may only be mixing slowly.

    A slow chain drifts about as far as it lies from the others. One in a mode of its own does not.
    """
    chains, count, _ = draws.shape
    if chains < 2 or count < FEWEST_DRAWS_FOR_MODES:
        return None
    means, early = draws.mean(axis=1, dtype=float), draws[:, : count // 2].mean(axis=1)
    spread = np.maximum(draws.std(axis=1), 2 * np.abs(early - means))
    order = np.argsort(means, axis=0)
    ranked, spread = (np.take_along_axis(each, order, axis=0) for each in (means, spread))
    width = np.maximum((spread[1:] + spread[:-1]) / 2, np.median(spread, axis=0))
    gaps = np.diff(ranked, axis=0) / np.where(width > 0, width, np.inf)
    below, quantity = map(int, np.unravel_index(gaps.argmax(), gaps.shape))
    if gaps[below, quantity] < MODE_SEPARATION:
        return None
    low, high = (sorted(each.tolist()) for each in np.split(order[:, quantity], [below + 1]))
    values = float(means[low, quantity].mean()), float(means[high, quantity].mean())
    return Split(quantity, float(gaps[below, quantity]), (low, high), values)
