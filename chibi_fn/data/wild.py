"""Samples that stand so far from their neighbours that each would spoil an average."""

import math

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.averaging import average_cells
from chibi_fn.data.observation import Observation
from chibi_fn.data.scatter import noise_scale
from chibi_fn.data.segments import segment_index

FALSE_ALARM = 1e-3
"""The chance that Gaussian noise costs a band any sample."""
_NORMAL_QUARTILE = 1.15
"""Three in four unit normal variables are smaller in size."""
_ENOUGH_ROWS = 100_000
"""To measure the noise."""
_GAP, _GAP_AT_SHORTEST, _MOST_APART = 3.0, 30.0, 0.05
"""A sky's amplitudes fill their range: so wide a gap under so few of them is a fault. Only the
shortest baselines can see much that all the others resolve."""


def wild_samples(band: Observation) -> HostArray:
    """A mask of the rows to leave out. Only amplitudes count, since phases may wander."""
    # Noise exceeds this many σ, in the complex plane, with the chance exp(−limit²/2).
    limit = math.sqrt(2 * math.log(len(band) / FALSE_ALARM))
    amplitude, sigma = np.abs(band.visibility), band.sigma
    is_wild, scan = np.zeros(len(band), bool), np.zeros(len(band), int)
    if band.has_stations:
        scan = segment_index(band)
        _, cell, _ = average_cells(band, scan)
        every = math.ceil(len(band) / _ENOUGH_ROWS)
        some = band if every == 1 else band.take(cell % every == 0)
        sigma = sigma * (noise_scale(some) or 1.0)
        is_wild = _deviations(amplitude, sigma, cell, band.baseline_index) > limit
    least = np.where(is_wild, 0, amplitude - limit * sigma)
    is_wild |= _too_bright(band, least.clip(min=limit * np.median(sigma)), scan)
    return is_wild


def _deviations(
    amplitude: HostArray, sigma: HostArray, cell: HostArray, baseline: HostArray
) -> HostArray:
    """From the median of each cell, in units of the largest of σ and two measured scatters.

    The cell's own allows for a source that varies. It is read at the upper quartile, so that a scan
    which is split between two levels keeps both. The baseline's serves where samples are few.
    """
    order, counts = np.argsort(cell, kind="stable"), np.bincount(cell)
    starts = np.cumsum(counts) - counts
    distance, scatter = np.zeros(len(cell)), np.zeros(len(counts))
    for count in np.unique(counts[counts > 2]).tolist():
        cells = np.flatnonzero(counts == count)
        rows = order[starts[cells, None] + np.arange(count)]
        middle, usual_sigma = (
            np.median(each[rows], axis=1)[:, None] for each in (amplitude, sigma)
        )
        # Noise raises amplitudes, so a precise sample can lie far below its noisy neighbours.
        distance[rows] = own = np.abs(amplitude[rows] - middle) / sigma[rows].clip(min=usual_sigma)
        scatter[cells] = np.sort(own)[:, -1 - max(count // 4, 1)] / _NORMAL_QUARTILE
    _, line = np.unique(baseline[order[starts]], return_inverse=True)
    # A mean of logarithms is robust to a bad scan, and leaves a scatter of under σ at σ.
    weight = counts * (counts > 2)
    logs = np.bincount(line, weight * np.log(scatter.clip(min=1)))
    usual = np.exp(logs / np.bincount(line, weight).clip(min=1))
    return np.asarray(distance / np.maximum(scatter, usual[line])[cell])


def _too_bright(band: Observation, least: HostArray, scan: HostArray) -> HostArray:
    """Rows far above all the others of the band, which need no neighbours in their scan.

    `least` is what the amplitudes must be, whatever the noise.
    """
    top = np.sort(least)[-1 - math.ceil(_MOST_APART * len(least)) :]
    gaps = np.flatnonzero(top[1:] > _GAP * top[:-1])
    if not len(gaps):
        return np.zeros(len(band), bool)
    ceiling, length = top[gaps[0]], band.baseline_length
    is_above = least > ceiling
    is_shortest = length < length[~is_above].min()
    is_wild = is_above & (~is_shortest | (least > _GAP_AT_SHORTEST * ceiling))
    # A baseline that is as bright in most of its scans has a cause in the sky or in the gains.
    line, scans = band.baseline_index, scan.max() + 1
    visits, bright = (
        np.bincount(np.unique(keys) // scans, minlength=line.max() + 1)
        for keys in (line * scans + scan, (line * scans + scan)[is_above])
    )
    return np.asarray(is_wild & (2 * bright <= visits.clip(min=2))[line])
