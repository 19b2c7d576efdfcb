"""R-hat and the bulk and tail ESS of Vehtari et al. (2021, arXiv:1903.08008).

The numbers are ArviZ's. It takes one quantity at a time, which is too slow for thousands of gains.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from scipy import fft
from scipy.special import ndtri

from chibi_fn.backend import HostArray

FEWEST_DRAWS = 8
_NUMBERS_AT_ONCE = 2**17
_TAILS = 0.05, 0.95


class Mixing(NamedTuple):
    """The worst of some quantities. All is NaN if one of them is constant, or draws are too few."""

    rhat: float = np.nan
    """Split and rank-normalised: the greater of that of the draws, and that of the folded draws."""
    ess: float = np.nan
    """Of the bulk."""
    tail_ess: float = np.nan
    """The lesser of those of the 5% and 95% quantiles."""

    @property
    def least_ess(self) -> float:
        return min(self.ess, self.tail_ess)


def worst(found: Iterable[Iterable[float]]) -> Mixing:
    rhat, ess, tail_ess = np.array(list(found)).T
    return Mixing(float(rhat.max()), float(ess.min()), float(tail_ess.min()))


def mixing(draws: HostArray) -> Mixing:
    """For `draws[chains, draws, quantities]`. One chain is judged by its two halves."""
    chains, count, quantities = draws.shape
    if count < FEWEST_DRAWS:
        return Mixing()
    step = max(_NUMBERS_AT_ONCE // (chains * count), 1)
    with np.errstate(all="ignore"):
        parts = [_of_each(draws[..., n : n + step]) for n in range(0, quantities, step)]
    return worst(np.concatenate(parts))


def _of_each(draws: HostArray) -> HostArray:
    """`[quantities, 3]`"""
    chains, count, quantities = draws.shape
    half, by_quantity = count // 2, np.moveaxis(draws, -1, 0)
    shape = quantities, 2 * chains, half
    pooled = np.stack([by_quantity[..., :half], by_quantity[..., -half:]], 2).reshape(shape[0], -1)
    scores, ordered = _normal_scores(pooled)
    median = ordered[:, chains * half - 1 : chains * half + 1].mean(1, float, keepdims=True)
    low, high = np.quantile(by_quantity, _TAILS, axis=(1, 2))[..., None]
    folded = _normal_scores(np.abs(pooled - median))[0]
    rhat = np.fmax(_rhat(scores.reshape(shape)), _rhat(folded.reshape(shape)))
    series = np.stack([scores, pooled <= low, pooled <= high])
    bulk, *tails = _ess(series.reshape(3, *shape))
    found = np.column_stack([rhat, bulk, np.fmin(*tails)])
    return np.where(ordered[:, :1] < ordered[:, -1:], found, np.nan)


def _normal_scores(values: HostArray) -> tuple[HostArray, HostArray]:
    """Of each row's ranks, with ties sharing their mean rank; and the sorted rows."""
    count = values.shape[1]
    order = np.argsort(values) + count * np.arange(len(values))[:, None]
    ordered, is_new = values.ravel()[order], np.ones(values.shape, bool)
    is_new[:, 1:] = ordered[:, 1:] != ordered[:, :-1]
    first = np.flatnonzero(is_new)
    ties = np.diff(first, append=values.size)
    by_half_rank = ndtri((np.arange(2 * count - 1) / 2 + 5 / 8) / (count + 1 / 4)).astype("f")
    scores = np.empty(values.size, "f")
    scores[order.ravel()] = np.repeat(by_half_rank[2 * (first % count) + ties - 1], ties)
    return scores.reshape(values.shape), ordered


def _rhat(halves: HostArray) -> HostArray:
    """For `[..., half chains, draws]`."""
    between, within = halves.mean(axis=-1).var(axis=-1, ddof=1), halves.var(axis=-1, ddof=1)
    return np.asarray(
        np.sqrt(1 - 1 / halves.shape[-1] + between / within.mean(axis=-1, dtype=float))
    )


def _ess(halves: HostArray) -> HostArray:
    """For `[..., half chains, draws]`, by Geyer's initial monotone sequence."""
    chains, count = halves.shape[-2:]
    means, length = halves.mean(axis=-1, keepdims=True), fft.next_fast_len(2 * count, real=True)
    waves = fft.rfft(halves - means, length)
    power = (waves.real**2 + waves.imag**2).mean(axis=-2)
    covariance = fft.irfft(power, length)[..., : max((count - 1) // 2, 1) * 2].astype(float) / count
    within = covariance[..., :1]
    total = within + means.var(axis=-2, ddof=1)
    correlation = 1 - (within * count / (count - 1) - covariance) / total
    correlation[..., 0] = 1
    even = correlation[..., ::2]
    pairs = np.minimum.accumulate(even + correlation[..., 1::2], axis=-1)
    is_summed = pairs[..., :-1] > 0
    # The first term that is left out lessens the noise of an antithetic chain's sum.
    last = np.take_along_axis(even, is_summed.sum(axis=-1, keepdims=True), -1)[..., 0]
    time = 2 * np.sum(pairs[..., :-1] * is_summed, axis=-1) - 1 + np.maximum(last, 0)
    return np.asarray(chains * count / np.maximum(time, 1 / np.log10(chains * count)))
