"""Coherent averages over time and neighbouring frequencies."""

from dataclasses import replace

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.bands import frequency_groups
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import integration_times, segment_bounds, segment_index

WIDEST_AVERAGE = 0.005
"""Fractional spread of the frequencies in one average. It costs 2.5% at 25 beams off centre."""


def average(observation: Observation, interval: float | None = None) -> Observation:
    """Inverse-variance averages per baseline over each scan, or each `interval` seconds of one.

    Every row of a segment gets the time of its middle. Frequencies too far apart to average stay
    separate rows. Rows are in order of time, baseline and frequency. Each has the seconds and the
    bandwidth of the data that went into it. Without stations no two rows are known to share a
    baseline, so the observation is returned as it is.
    """
    if not observation.has_stations:
        return observation
    rows = observation.canonical()
    segment = segment_index(rows, interval)
    scan = segment if interval is None else segment_index(rows)
    first_row, cell, is_new_time = average_cells(rows, segment)
    weight = rows.sigma**-2.0
    total = np.bincount(cell, weight)
    share = weight / total[cell]

    def mean(values: HostArray) -> HostArray:
        return np.bincount(cell, share * values)

    start, end = segment_bounds(rows.time, segment)
    lengths = np.broadcast_to(rows.integration, len(rows))
    if not lengths.all():
        lengths = integration_times(rows.time, rows.station1, rows.station2, lengths)
    widths = np.broadcast_to(rows.bandwidth, len(rows))
    base = rows.frequency[first_row]
    return replace(
        rows,
        u=mean(rows.u),
        v=mean(rows.v),
        w=None if rows.w is None else mean(rows.w),
        visibility=mean(rows.visibility.real) + 1j * mean(rows.visibility.imag),
        sigma=total**-0.5,
        time=((start + end) / 2)[segment[first_row]],
        # Averaging the offsets keeps a single frequency exact.
        frequency=base + mean(rows.frequency - base[cell]),
        station1=rows.station1[first_row],
        station2=rows.station2[first_row],
        scan=scan[first_row],
        integration=np.bincount(cell, lengths * is_new_time),
        bandwidth=np.bincount(cell, widths) / np.bincount(cell, is_new_time),
    )


def average_cells(rows: Observation, segment: HostArray) -> tuple[HostArray, HostArray, HostArray]:
    """The first row of each average, the average to which each row belongs, and a mask that picks
    one row for each time in each average.
    """
    group = frequency_groups(rows.frequency, WIDEST_AVERAGE)
    key = (segment * len(rows.stations) ** 2 + rows.baseline_index) * (group.max() + 1) + group
    order = np.lexsort((rows.time, key))
    starts = np.diff(key[order], prepend=-1) != 0
    cell, is_new_time = np.empty(len(rows), np.intp), np.empty(len(rows), bool)
    cell[order] = np.cumsum(starts) - 1
    is_new_time[order] = starts | (np.diff(rows.time[order], prepend=0) != 0)
    return order[starts], cell, is_new_time
