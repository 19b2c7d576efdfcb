"""How well draws of the sky predict data that they were not fitted to."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import logsumexp

from chibi_fn.backend import HostArray
from chibi_fn.data.bands import rows_by_label
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index
from chibi_fn.model.instrument.free_gains import FreeGains, Integrated, without_gains

_ROWS_TOGETHER = 128
"""Of calibrated data. More would need more draws to estimate their covariance."""
_AT_ONCE = 2**22
"""Draws × rows × stations."""


class Score(NamedTuple):
    log_density: float
    chi2: float
    """Against the noise and the uncertainty of the prediction together."""
    degrees: int


def score_of(draws: Integrated) -> Score:
    """The likelihood averaged over the sky, whose residuals are taken as Gaussian.

    Averaging the draws' own likelihoods would rest on the luckiest one whenever the sky is less
    certain than the noise. That is too low, and more so for a model with more freedom.
    """
    mean, count = draws.residual.mean(axis=0), len(draws.residual)
    spread = (draws.residual - mean) / math.sqrt(max(count - 1, 1))
    _, singular, axes = np.linalg.svd(spread, full_matrices=False)
    chi2 = float(mean @ mean - (axes @ mean) ** 2 @ (singular**2 / (1 + singular**2)))
    volume = logsumexp(draws.volume) - math.log(count) - np.log1p(singular**2).sum() / 2
    return Score(float(volume - chi2 / 2), chi2, draws.degrees)


class Scans(NamedTuple):
    """A number for each scan of a band, in order of time."""

    time: HostArray
    log_density: HostArray
    """Of the visibilities in Jy."""
    chi2: HostArray
    degrees: HostArray


def predict_scans(
    band: Observation, segment: HostArray, model: HostArray, priors: HostArray | None
) -> Scans:
    """For `model[draws, rows]`. `priors` are those of each station's ln A, or None for no gains."""
    scan = segment_index(band)
    totals = np.zeros((scan.max() + 1, 3))
    for rows, draws in compared(band, segment, model, priors):
        totals[scan[rows[0]]] += score_of(draws)
    log_density, chi2, degrees = totals.T
    log_density -= 2 * np.bincount(scan, np.log(band.sigma))
    return Scans(np.bincount(scan, band.time) / np.bincount(scan), log_density, chi2, degrees)


def compared(
    band: Observation, segment: HostArray, model: HostArray, priors: HostArray | None
) -> Iterator[tuple[HostArray, Integrated]]:
    """The rows of each group that has gains of its own, and `model[draws, rows]` against them."""
    if priors is not None:
        for rows, gains in gain_groups(band, segment, priors):
            yield rows, _in_batches(gains, model[:, rows] / band.sigma[rows])
        return
    for own in rows_by_label(segment_index(band)):
        for rows in np.array_split(own, -(-len(own) // _ROWS_TOGETHER)):
            sigma = band.sigma[rows]
            yield rows, without_gains(band.visibility[rows] / sigma, model[:, rows] / sigma)


def gain_groups(
    band: Observation, segment: HostArray, priors: Any
) -> Iterator[tuple[HostArray, FreeGains]]:
    """The rows of each group of stations that baselines connect within a segment."""
    count, stations = len(band.stations), np.stack([band.station1, band.station2])
    sites = np.unique(segment, return_inverse=True)[1] * count + stations
    links = coo_array((np.ones(len(band)), tuple(sites)), shape=(sites.max() + 1,) * 2)
    for rows in rows_by_label(connected_components(links, directed=False)[1][sites[0]]):
        present, ends = np.unique(stations[:, rows], return_inverse=True)
        yield rows, FreeGains(band.visibility[rows] / band.sigma[rows], ends, priors[present])


def _in_batches(gains: FreeGains, model: HostArray) -> Integrated:
    batches = min(-(-model.size * len(gains.prior) // _AT_ONCE), len(model))
    found = map(gains.integrated, np.array_split(model, batches))
    residuals, volumes, degrees = zip(*found, strict=True)
    return Integrated(np.concatenate(residuals), np.concatenate(volumes), degrees[0])


def total_with_error(values: HostArray) -> tuple[float, float]:
    """The sum over scans, and its standard error from their scatter."""
    error = math.sqrt(len(values) * values.var(ddof=1)) if len(values) > 1 else math.nan
    return float(values.sum()), error
