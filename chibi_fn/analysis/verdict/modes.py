"""Chains that keep to different modes, told from chains that only mix slowly.

A slow chain wanders, within its own draws, about as far as it lies from the others. One in a mode
of its own does not. So each gap between the chains is measured by the time that they would take
to cross it, if their wandering were a random walk.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chibi_fn.analysis.verdict.monitoring import Group
from chibi_fn.analysis.verdict.words import chains_text, listed
from chibi_fn.backend import HostArray

FEWEST_DRAWS = 100
WIDE_GAP, CERTAIN_GAP = 10.0, 100.0
"""Crossing times, in lengths of the run. A wide gap parts two modes if it stands out."""
STANDING_OUT = 4.0
"""Over the widest gap within any mode. Slow chains leave gaps of all sizes."""
_SHORTEST_RUN = 500
"""A shorter run counts as this long, since in a few draws every chain is slow."""
_BLOCKS = 6


@dataclass(frozen=True)
class Mode:
    chains: list[int]
    reduced_chi2: list[float]
    """Per band."""
    means: dict[str, float]
    """Of the quantities that best tell the modes apart. Each mode has the same ones."""


class _Gap(NamedTuple):
    crossing_time: float
    is_above: tuple[bool, ...]
    """Per chain."""
    group: str
    quantity: int


def modes(groups: Mapping[str, Group], chi2: HostArray) -> list[Mode]:
    """That with the most chains first. `chi2` is `[chains, draws, bands]`."""
    gaps = [gap for name, group in groups.items() for gap in _gaps(name, group.draws)]
    gaps.sort(reverse=True)
    sets, telling = _sets_of_chains(gaps, len(chi2)), dict[str, HostArray]()
    for other in sets[1:]:
        widest: dict[str, int] = {}
        for time, is_above, name, quantity in gaps:
            sides = [{is_above[n] for n in each} for each in (sets[0], other)]
            if time >= WIDE_GAP and not sides[0] & sides[1]:
                widest.setdefault(name, quantity)
        telling |= {groups[g].name_of(q): groups[g].draws[..., q] for g, q in widest.items()}
    return [
        Mode(
            chains,
            chi2[chains].mean(axis=(0, 1)).tolist(),
            {name: float(draws[chains].mean()) for name, draws in telling.items()},
        )
        for chains in sets
    ]


def _gaps(name: str, draws: HostArray) -> list[_Gap]:
    """Between chains whose means are neighbours, where that could matter."""
    chains, count, _ = draws.shape
    if chains < 2 or count < FEWEST_DRAWS:
        return []
    blocks = np.stack([each.mean(1, float) for each in np.array_split(draws, _BLOCKS, 1)], axis=1)
    means = blocks.mean(axis=1)
    # A random walk's mean moves, from one block to the next, by 2/3 of a block's variance.
    variance_per_draw = 1.5 * np.mean(np.diff(blocks, axis=1) ** 2, axis=1) * _BLOCKS / count
    order = np.argsort(means, axis=0)
    ranked, pace = (np.take_along_axis(each, order, 0) for each in (means, variance_per_draw))
    pace = np.maximum((pace[1:] + pace[:-1]) / 2, pace.mean(axis=0))
    with np.errstate(all="ignore"):
        times = np.diff(ranked, axis=0) ** 2 / pace / max(count, _SHORTEST_RUN)
    return [
        _Gap(times[below, n], tuple(means[:, n] > ranked[below, n]), name, n)
        for below, n in np.argwhere(times >= WIDE_GAP / STANDING_OUT).tolist()
    ]


def _sets_of_chains(gaps: Sequence[_Gap], chains: int) -> list[list[int]]:
    """Part the chains at ever narrower gaps, and keep the last parting that holds."""
    found = sets = [list(range(chains))]
    times, partings = [], []
    for time, is_above, *_ in gaps:
        sides = ([n for n in each if is_above[n] == side] for each in sets for side in (0, 1))
        if len(finer := list(filter(None, sides))) > len(sets):
            sets = finer
            times.append(time)
            partings.append(finer)
    for time, narrower, sets in zip(times, [*times[1:], 0], partings, strict=False):
        # With one chain in each set, nothing shows how close the chains of one mode come.
        stands_out = len(sets) < chains and time >= max(WIDE_GAP, STANDING_OUT * narrower)
        if stands_out or time >= CERTAIN_GAP:
            found = sets
    return sorted(found, key=lambda each: (-len(each), each))


def modes_text(found: Sequence[Mode]) -> str:
    """Which chains lie apart, in what, and how well they fit."""
    differences = [
        f"{name} ({' against '.join(f'{mode.means[name]:.3g}' for mode in found)})"
        for name in found[0].means
    ]
    return (
        f"the chains are in {len(found)} different modes: "
        f"{' against '.join(chains_text(mode.chains) for mode in found)}. They differ in "
        f"{listed(differences)}, and have reduced χ² "
        f"{listed([f'{np.mean(mode.reduced_chi2):.3g}' for mode in found])}"
    )
