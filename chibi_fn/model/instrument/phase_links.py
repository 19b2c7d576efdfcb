"""Which gain phases frequency phase transfer compares. On the host.

A station's phase at a band is ν/ν₀ times its delay, which is its unwrapped phase at the lowest
band, plus an offset. Delay and offset are both random walks, so their changes between segments are
independent and no starting value is needed. Only differences between stations can be measured, so
a *step* is the change between two segments in the difference between two stations, and a *link*
sets one band's step against the lowest band's.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import SECONDS_PER_DAY
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.model.instrument.gain_layout import GainSites, gain_sites

SIMULTANEOUS = 30.0
"""Seconds by which the middles of two bands' segments may differ."""
LEAST_DRIFT = math.radians(1)
"""Of an offset in one step, however short. Less would make the sampler's coordinates stiff."""
_SIGNS = np.array([1.0, -1.0, -1.0, 1.0])


class PhaseLinks(NamedTuple):
    changes: Any
    """From phases, then drifts, to each step at the lowest band, then to each link's at its own.

    A drift is the change of a reference station's offset, in units of its prior. It enters every
    link from that station, so it is sampled: links are then independent.
    """
    drift_times: HostArray
    step: HostArray
    """Of each link."""
    ratio: HostArray
    """Of each link: its frequency over the lowest."""
    deviation: HostArray
    """Of each link: radians by which it may differ from `ratio` times the step's delay."""
    delay_deviation: float
    """Of a step's delay, in radians at the lowest band."""

    def precision(self) -> Any:
        """The curvature of the prior where it holds."""
        own = self.changes[-len(self.step) :]
        slip = own - scipy.sparse.diags_array(self.ratio) @ self.changes[self.step]
        return (slip.T / self.deviation**2) @ slip

    def widened(self, radians: float | HostArray) -> "PhaseLinks":
        return self._replace(deviation=np.hypot(self.deviation, radians))


def phase_links(rows: Visibilities, delay_step: float, drift: float) -> PhaseLinks:
    """`delay_step` is per station and segment, and `drift` per station in an hour, in radians."""
    sites = gain_sites(rows)
    frequency = rows.frequency[np.unique(rows.gain_set, return_index=True)[1]]
    low, own = np.concatenate(list(_compared_sites(rows, sites, frequency))).transpose(1, 0, 2)
    hours = 24 * (sites.time[low[:, 0]] - sites.time[low[:, 2]])
    deviation = np.maximum(drift * np.sqrt(hours), LEAST_DRIFT)
    steps, step = np.unique(low, axis=0, return_inverse=True)
    references, reference = np.unique(own[:, 1::2], axis=0, return_inverse=True)
    drifts = scipy.sparse.csr_array((deviation, (np.arange(len(own)), reference.ravel())))
    count = len(sites.gain_set)
    changes = [[_signed(steps, count), None], [_signed(own, count), drifts]]
    return PhaseLinks(
        scipy.sparse.block_array(changes, format="csr"),
        sites.time[references[:, 0]],
        step.ravel(),
        frequency[sites.gain_set[own[:, 0]]] / frequency.min(),
        deviation,
        math.sqrt(2) * delay_step,
    )


def _signed(quartets: HostArray, columns: int) -> Any:
    count = len(quartets)
    entries = np.tile(_SIGNS, count), (np.arange(count).repeat(4), quartets.ravel())
    return scipy.sparse.csr_array(entries, (count, columns))


def _compared_sites(
    rows: Visibilities, sites: GainSites, frequency: HostArray
) -> Iterator[HostArray]:
    """For each higher band, `[links, 2, 4]`: four sites at the lowest band, and the same at it.

    They are a station and its reference now, and the two in an earlier segment.
    """
    lowest, column = int(frequency.argmin()), sites.ranks(rows)
    times = np.unique(sites.time[sites.gain_set == lowest])
    low, group = _table(sites, lowest, times, column), sites.groups()
    for band in np.delete(np.arange(len(frequency)), lowest).tolist():
        pair = np.stack([low, _table(sites, band, times, column)])
        joint = np.where(pair.min(axis=0) < 0, -1, group[pair[0]] * len(group) + group[pair[1]])
        if not (found := [pair[:, *each] for each in _steps(joint)]):
            raise ChibiError(
                f"phase transfer needs bands observed at the same times, but those at "
                f"{frequency[lowest] / 1e9:.4g} and {frequency[band] / 1e9:.4g} GHz share no "
                f"baseline in two segments, to within {SIMULTANEOUS:.0f} s"
            )
        yield np.array(found)


def _table(sites: GainSites, band: int, times: HostArray, column: HostArray) -> HostArray:
    """`[times, stations]`: the band's site in its segment at each time, or −1."""
    own = np.flatnonzero(sites.gain_set == band)
    own_times, segment = np.unique(sites.time[own], return_inverse=True)
    row = _nearest(times, own_times)
    is_matched = _nearest(own_times, times)[row] == np.arange(len(row))
    is_matched &= np.abs(times[row] - own_times) * SECONDS_PER_DAY <= SIMULTANEOUS
    table, kept = np.full((len(times), column.max() + 1), -1), is_matched[segment]
    table[row[segment[kept]], column[own[kept]]] = own[kept]
    return table


def _nearest(ordered: HostArray, values: HostArray) -> HostArray:
    return np.searchsorted((ordered[1:] + ordered[:-1]) / 2, values)


def _steps(group: HostArray) -> Iterator[tuple[list[int], list[int]]]:
    """The times and stations of each step's sites, for `group[times, stations]`, −1 if absent.

    A station steps from its last appearance. Its reference comes earlier in one order for the
    segment, so no step follows from the others.
    """
    last = np.full(group.shape[1], -1)
    for now, labels in enumerate(group):
        known = np.flatnonzero((labels >= 0) & (last >= 0))
        order = known[np.argsort(-last[known], kind="stable")]
        for place, station in enumerate(order):
            then, ahead = last[station], order[:place]
            shared = np.all(group[[now, then]][:, ahead] == group[[now, then], station, None], 0)
            if shared.any():
                yield [now, now, then, then], [station, ahead[shared.argmax()]] * 2
        last[labels >= 0] = now
