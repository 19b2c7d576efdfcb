"""Posterior predictive checks: would data simulated from a draw misfit it as much as ours do?

Simulated data leave standard normal residuals, so each statistic's distribution is known, and
nothing need be simulated.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.special import chdtrc

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index

_LENGTH_BINS = 8


class Groups(NamedTuple):
    """Sets of one band's rows. Each has a statistic that is χ² for a right model."""

    members: Any
    """A sparse `[groups, rows]`."""
    labels: Sequence[str]
    coherent: bool = False
    """Whether it is the χ² of a complex factor common to the rows, and not of every row."""

    @property
    def degrees(self) -> HostArray:
        counts = self.members.sum(axis=1)
        return np.asarray(2 * (np.ones_like(counts) if self.coherent else counts))

    def chi2(self, residuals: HostArray, model: HostArray) -> HostArray:
        """`[draws, groups]`, from `[draws, rows]` in units of σ."""
        if not self.coherent:
            return np.asarray(np.abs(residuals) ** 2 @ self.members.T)
        overlap = np.abs(residuals * model.conj() @ self.members.T) ** 2
        return np.asarray(overlap / np.maximum(np.abs(model) ** 2 @ self.members.T, 1e-300))


def groupings(band: Observation) -> dict[str, Groups]:
    """By the name of each check that the band allows."""
    rows, length = np.arange(len(band)), band.baseline_length
    rank = np.argsort(np.argsort(length, kind="stable")) * min(_LENGTH_BINS, len(band)) // len(band)
    spans = (length[rank == each] / 1e6 for each in range(rank.max() + 1))
    scan = segment_index(band)
    found = {
        "band": Groups(_sets(0 * rows), ["all"]),
        "length": Groups(_sets(rank), [f"{each.min():.3g}–{each.max():.3g} Mλ" for each in spans]),
        "scan": Groups(_sets(scan), [f"scan {n + 1}" for n in range(scan.max() + 1)]),
        "visibility": Groups(_sets(rows), [f"row {n + 1}" for n in rows]),
    }
    if band.has_stations:
        used, ends = np.unique([band.station1, band.station2], return_inverse=True)
        members = sum(_sets(each, len(used)) for each in ends)
        found["station"] = Groups(members, [band.stations[each] for each in used])
        pairs, pair = np.unique(band.station1 * len(band.stations) + band.station2, False, True)
        names = np.array(band.stations)[np.array(np.divmod(pairs, len(band.stations)))]
        found["baseline"] = Groups(_sets(pair), list(map("–".join, names.T)), coherent=True)
    return found


def _sets(labels: HostArray, count: int | None = None) -> Any:
    shape = count or labels.max() + 1, len(labels)
    return scipy.sparse.csr_array((np.ones(len(labels)), (labels, np.arange(len(labels)))), shape)


@dataclass(frozen=True)
class Tally:
    """One check of one band, over the draws so far."""

    groups: Groups
    chi2: HostArray
    """`[groups]`: summed over the draws."""
    least: HostArray
    """`[draws]`: the chance of so large a χ² in the group where that is least."""

    @classmethod
    def empty(cls, groups: Groups) -> "Tally":
        return cls(groups, np.zeros(len(groups.labels)), np.zeros(0))

    def including(self, residuals: HostArray, model: HostArray) -> "Tally":
        chi2, degrees = self.groups.chi2(residuals, model), self.groups.degrees
        chances = [
            chdtrc(each, chi2[:, degrees == each].max(axis=1)) for each in np.unique(degrees)
        ]
        least = np.append(self.least, np.min(chances, axis=0))
        return Tally(self.groups, self.chi2 + chi2.sum(axis=0), least)

    @property
    def reduced_chi2(self) -> HostArray:
        return np.asarray(self.chi2 / len(self.least) / self.groups.degrees)


def p_value(bands: Sequence[Tally]) -> float:
    """The chance that the worst group of simulated data is worse than ours, over all bands.

    Groups are counted as independent. Stations share rows, so their p-value errs high.
    """
    count = sum(len(each.groups.labels) for each in bands)
    least = np.min([each.least for each in bands], axis=0).clip(max=1 - 1e-16)
    return float(np.mean(-np.expm1(count * np.log1p(-least))))


def worst_group(bands: Sequence[Tally]) -> tuple[int, int]:
    """The band and group whose mean χ² is least likely."""
    scores = []
    for each in bands:
        # Wilson and Hilferty's normal score ranks misfits whose chances would round to zero.
        variance = 2 / (9 * each.groups.degrees)
        scores.append((np.cbrt(each.reduced_chi2) - 1 + variance) / np.sqrt(variance))
    band = int(np.argmax([each.max() for each in scores]))
    return band, int(scores[band].argmax())
