"""Which gains exist, and the fixed matrices that relate them to the data. On the host."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree

from chibi_fn.backend import HostArray
from chibi_fn.data.bands import rows_by_label
from chibi_fn.data.observation import SECONDS_PER_DAY
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError

WEAKEST_LINK = 5.0
"""The signal-to-noise ratio under which a model visibility may pass through zero. Its phase would
then spin, so no gain is estimated from it."""
WIDEST_PHASE = 1.0
"""Radians: the scale of the sampler's coordinate for a phase that the data hardly constrain."""
_WINDOW = 256
"""Gains that a prior links through time are solved for in windows of about this many."""
_NEGLIGIBLE = 1e-3


class GainSites(NamedTuple):
    """One gain for each gain set, segment and station that has data, sorted in that order."""

    gain_set: HostArray
    band: HostArray
    """The first that has this gain set. In a run each band has its own."""
    time: HostArray
    """Mean MJD of the segment."""
    station: HostArray
    """Names."""
    of_row: HostArray
    """[2, visibilities]: the two sites of each visibility."""

    def incidence(self) -> tuple[Any, Any]:
        """Sparse `[visibilities, sites]`: from ln A, and from φ, to those of g₁ conj(g₂)."""
        rows = np.arange(self.of_row.shape[1])
        first, second = (
            scipy.sparse.csr_array(
                (np.ones(len(rows)), (rows, site)), (len(rows), len(self.gain_set))
            )
            for site in self.of_row
        )
        return first + second, first - second

    def groups(self, linking: HostArray | slice = slice(None)) -> HostArray:
        """A label per site, shared by those that the `linking` visibilities connect."""
        ends = self.of_row[:, linking]
        graph = scipy.sparse.csr_array(
            (np.ones(ends.shape[1]), tuple(ends)), (len(self.gain_set),) * 2
        )
        labels: HostArray = connected_components(graph, directed=False)[1]
        return labels

    def ranks(self, rows: Visibilities) -> HostArray:
        """Of each site's station over the whole track, from 0 for the most sensitive."""
        station = np.unique(self.station, return_inverse=True)[1]
        sensitivity = np.bincount(station, rows.strength**2 @ self.incidence()[0])
        ranks: HostArray = np.argsort(np.argsort(-sensitivity, kind="stable"))[station]
        return ranks

    def subarrays(self, group: HostArray) -> Iterator["Subarray"]:
        """Each group that has a visibility between two of its own sites."""
        first, second = group[self.of_row]
        inside = np.flatnonzero(first == second)
        for own in filter(len, rows_by_label(first[inside])):
            members, ends = np.unique(self.of_row[:, inside[own]], return_inverse=True)
            yield Subarray(members, inside[own], ends.reshape(2, -1))


class Subarray(NamedTuple):
    """Connected stations in one band and segment."""

    sites: HostArray
    rows: HostArray
    ends: HostArray
    """[2, rows]: indices into `sites`."""

    def incidence(self) -> tuple[HostArray, HostArray]:
        """As that of `GainSites`, but dense."""
        first, second = np.eye(len(self.sites))[self.ends]
        return first + second, first - second

    def strongest_tree(self, merit: HostArray) -> HostArray:
        """Which of its rows connect all stations through the highest `merit[visibilities]`."""
        order = np.argsort(-merit[self.rows], kind="stable")
        low, high = np.sort(self.ends[:, order], axis=0)
        rank = np.full((len(self.sites),) * 2, np.inf)
        np.minimum.at(rank, (low, high), np.arange(1.0, len(order) + 1))
        rows: HostArray = order[minimum_spanning_tree(rank).data.astype(int) - 1]
        return rows


def gain_sites(rows: Visibilities) -> GainSites:
    return rows.planned(GainSites, lambda: _sites(rows))


def _sites(rows: Visibilities) -> GainSites:
    if not rows.stations:
        raise ChibiError("gains and closures need the stations of each row")
    names, segment = np.array(rows.stations), np.unique(rows.segment, return_inverse=True)[1]
    _, first, slot = np.unique(rows.gain_set * len(rows) + segment, True, True)
    time = np.bincount(slot, rows.time) / np.bincount(slot)
    keys, of_row = np.unique(slot * len(names) + rows.ends, return_inverse=True)
    site_slot, site_station = np.divmod(keys, len(names))
    row = first[site_slot]
    return GainSites(
        rows.gain_set[row], rows.band[row], time[site_slot], names[site_station], of_row
    )


def amplitude_whitener(sites: GainSites, deviation: HostArray, timescale: float) -> Any:
    """The sparse matrix that makes the prior of ln A white. `deviation` is per site.

    With a `timescale` in seconds, each station of each band follows an Ornstein-Uhlenbeck process:
    values Δt apart have the correlation exp(−Δt/timescale).
    """
    if not timescale:
        return scipy.sparse.diags_array(1 / deviation)
    order = np.lexsort((sites.time, sites.station, sites.gain_set))
    before, now = order[:-1], order[1:]
    follows = (sites.gain_set[before] == sites.gain_set[now]) & (
        sites.station[before] == sites.station[now]
    )
    before, now, memory = before[follows], now[follows], np.zeros(len(order))
    memory[now] = np.exp((sites.time[before] - sites.time[now]) * SECONDS_PER_DAY / timescale)
    recall = scipy.sparse.csr_array((memory[now], (now, before)), (len(order),) * 2)
    innovation = deviation * np.sqrt(1 - memory**2)
    return scipy.sparse.diags_array(1 / innovation) @ (scipy.sparse.eye_array(len(order)) - recall)


class Shear(NamedTuple):
    """The sampler's coordinates for either the log amplitudes or the phases."""

    estimate: Any
    """Mismatch between data and model in each visibility, to a cheap estimate of the best gains."""
    spread: Any
    """Unit coordinates, to departures from that estimate."""


def amplitude_shear(sites: GainSites, snr: HostArray, whitener: Any) -> Shear:
    total, _ = sites.incidence()
    weighted = total.T * snr**2
    covariance, spread = _inverse_in_blocks(weighted @ total + whitener.T @ whitener, sites.time)
    return Shear(covariance @ weighted, spread)


def phase_shear(
    sites: GainSites,
    snr: HostArray,
    strength: HostArray,
    prior_precision: Any = None,
    hidden_times: Sequence[float] | HostArray = (),
    *,
    weakest: float = WEAKEST_LINK,
) -> Shear:
    """For the phases, and then any hidden variables that `prior_precision` links to them.

    Per visibility, `snr` is what is fitted, and `strength` is that before any loosening. The tree
    follows `strength`, so that a position keeps its meaning as the noise is lowered in stages.
    """
    time = np.concatenate([sites.time, hidden_times])
    is_free, trees = np.ones(len(time), bool), []
    for subarray in sites.subarrays(sites.groups()):
        total, difference = subarray.incidence()
        # A phase common to the group is unmeasurable: pin the most sensitive station's.
        free = np.arange(len(subarray.sites)) != np.argmax(strength[subarray.rows] ** 2 @ total)
        is_free[subarray.sites] = free
        # Phases are solved on a tree: whole coefficients keep them continuous on the circle.
        tree = subarray.strongest_tree(strength)
        rows, solution = subarray.rows[tree], np.round(np.linalg.inv(difference[tree][:, free]))
        trees.append((subarray.sites[free], rows, solution * (strength[rows] > weakest)))
    _, design = sites.incidence()
    design.resize(len(snr), len(time))
    precision = (design.T * snr**2) @ design + scipy.sparse.eye_array(len(time)) / WIDEST_PHASE**2
    if prior_precision is not None:
        precision += prior_precision
    embed = scipy.sparse.eye_array(len(time), format="csr")[:, is_free]
    _, spread = _inverse_in_blocks(embed.T @ precision @ embed, time[is_free])
    return Shear(assembled(trees, (len(time), len(snr))), embed @ spread)


def assembled(
    blocks: Iterable[tuple[HostArray, HostArray, HostArray]], shape: tuple[int, int]
) -> Any:
    """A sparse matrix from dense blocks, each given as its rows, its columns and its values."""
    entries = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for own_rows, own_columns, block in blocks:
        *stack, row, column = np.nonzero(block)
        entries.append((own_rows[*stack, row], own_columns[*stack, column], block[block != 0]))
    rows, columns, values = map(np.concatenate, zip(*entries, strict=True))
    return scipy.sparse.csr_array((values, (rows, columns)), shape)


def _inverse_in_blocks(precision: Any, time: HostArray) -> tuple[Any, Any]:
    """The covariance and a triangular factor of it, both sparse.

    What links one window of time to the next is left out. That changes the sampler's coordinates
    only, and not the posterior.
    """
    precision = scipy.sparse.csr_array(precision)
    scale, windows = precision.diagonal() ** -0.5, rows_by_label(_windows(precision, time))
    covariances, factors = [], []
    for size in set(map(len, windows)):
        members = np.array([each for each in windows if len(each) == size])
        rows, columns = np.broadcast_arrays(members[:, :, None], members[:, None, :])
        covariance = np.linalg.inv(precision[rows.ravel(), columns.ravel()].reshape(rows.shape))
        factor, least = np.linalg.cholesky(covariance), _NEGLIGIBLE * scale[rows]
        factors.append((members, members, factor * (np.abs(factor) > least)))
        matters = np.abs(covariance) > least * scale[columns]
        covariances.append((members, members, covariance * matters))
    return assembled(covariances, precision.shape), assembled(factors, precision.shape)


def _windows(precision: Any, time: HostArray) -> HostArray:
    """Labels for the connected unknowns, cut between segments where they are too many."""
    part = connected_components(precision, directed=False)[1]
    key = part * len(time) + np.unique(time, return_inverse=True)[1]
    ordered = np.sort(key)
    earlier = ordered.searchsorted(key) - ordered.searchsorted(part * len(time))
    return np.unique(part * len(time) + earlier // _WINDOW, return_inverse=True)[1]
