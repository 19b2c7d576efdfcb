"""Signs of a source that no station's phase can hide or make.

None needs the weights to be right, or the noise to be free of outliers: each compares the data
with themselves. A surprise is −ln of the chance that noise gives as much.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import scipy.sparse

from chibi_fn.analysis.detection.cells import Cells
from chibi_fn.backend import HostArray

_SHORT_INTERVAL = 30.0
"""Seconds, for phases that do not hold through a scan."""
_BRIGHT = 4.0
"""Times the median signal-to-noise ratio. Gaussian noise reaches it in one average of 65,000."""
_LIMIT_DEVIATIONS = 3.0
"""For 99%, with room for the skew of a product of noisy terms."""
_TINY = 1e-12


class Products(NamedTuple):
    """Sums of products of visibilities in which the phases cancel, by independent group."""

    measured: HostArray
    per_jansky: HostArray
    """What a point source of 1 Jy gives."""
    variance: HostArray
    """If the phases were random and the amplitudes as they are."""


def signs_of_source(scans: Sequence[Cells]) -> Iterator[tuple[float, str]]:
    """The surprise of each sign, less what is owed to looking at them all, and what it is.

    The cheapest come first, so that a bright source need not wait for the rest.
    """
    closing = "closure phases gather about zero"
    signs: list[tuple[str, Callable[[Cells], HostArray], Callable[[HostArray], float]]] = [
        ("the samples of each scan agree in phase", _fringes, _gamma_surprise),
        ("the samples of each scan agree in phase", partial(_fringes, alike=True), _gamma_surprise),
        (closing, _closing, _normal_surprise),
        ("amplitudes are steadier than noise", _steadiness, _gamma_surprise),
        ("the shortest baselines stand out", _short_and_bright, _gamma_surprise),
        ("successive samples agree in phase", partial(_briefly, _fringes), _gamma_surprise),
        (closing, partial(_briefly, _closing, interval=0.0), _normal_surprise),
    ]
    for words, terms_of, surprise in signs:
        terms = list(map(terms_of, scans))
        together = surprise(np.hstack(terms))
        if len(terms) > 1:
            together = max(together, max(map(surprise, terms)) - math.log(len(terms))) - math.log(2)
        yield together - math.log(len(signs)), words


def _briefly(
    terms_of: Callable[[Cells], HostArray], cells: Cells, interval: float = _SHORT_INTERVAL
) -> HostArray:
    return terms_of(Cells.of(cells.band, interval))


def _gamma_surprise(terms: HostArray) -> float:
    """Chernoff's bound, for `[weights, values]` of unit exponential variables."""
    if not terms.size:
        return 0.0
    weights = terms[0] / terms[0].max()
    total, tilt = weights @ terms[1], 0.5
    for step in 2.0 ** -np.arange(2, 16):
        tilt += math.copysign(step, total - np.sum(weights / (1 - tilt * weights)))
    return float(tilt * total + np.log1p(-tilt * weights).sum())


def _normal_surprise(terms: HostArray) -> float:
    """Likewise, for `[values, variances]`."""
    total, variance = terms.sum(axis=1)
    return float(total**2 / variance / 2) if min(total, variance) > 0 else 0.0


def _fringes(cells: Cells, *, alike: bool = False) -> HostArray:
    """Of n samples of noise, the share of the power that their mean holds is Beta(1, n − 1).

    Cells count as a point source would show in them, or `alike`, as suits a resolved one.
    """
    white, counts = cells.band.visibility / cells.band.sigma, np.bincount(cells.index)
    power = counts * cells.total(np.abs(white) ** 2)
    kept = (counts > 1) & (power > 0)
    share = np.abs(cells.total(white)[kept]) ** 2 / power[kept]
    values = -(counts[kept] - 1) * np.log((1 - share).clip(min=_TINY))
    return np.stack([np.ones(len(values)) if alike else cells.weight[kept], values])


def _steadiness(cells: Cells) -> HostArray:
    """Of two averages of noise, the first's share of their power is uniform."""
    band, first = cells.band, cells.first
    line = band.baseline_index[first]
    order = np.lexsort((band.baseline_length[first], band.time[first], line))
    early, late = order[:-1:2], order[1::2]
    power = np.abs(cells.weighted / cells.weight) ** 2
    kept = (line[early] == line[late]) & (power[early] > 0)
    one, other = power[early[kept]], power[late[kept]]
    values = -np.log((np.abs(one - other) / (one + other)).clip(min=_TINY))
    return np.stack([np.ones(len(values)), values])


def _short_and_bright(cells: Cells) -> HostArray:
    """Outliers of the noise fall on any baseline, and a resolved source on the shortest."""
    lengths, strength = cells.band.baseline_length[cells.first], cells.strength
    bright = lengths[strength > _BRIGHT * np.median(strength)]
    values = -np.log(np.sort(lengths).searchsorted(bright, "right") / len(lengths))
    return np.stack([np.ones(len(values)), values])


def _closing(cells: Cells) -> HostArray:
    found = triple_products(cells)
    return np.stack([found.measured, found.variance])


def triple_products(cells: Cells) -> Products:
    """By segment, over all its triangles of baselines."""
    if not cells.band.has_stations:
        return Products(*np.zeros((3, 1)))
    first, second = cells.sites
    size = int(second.max()) + 1

    def over_triangles(values: HostArray) -> HostArray:
        upper = scipy.sparse.csr_array((values, (first, second)), (size, size))
        by_site = (upper @ upper).multiply(upper.conj()).sum(axis=1).real
        return np.bincount(np.arange(size) // len(cells.band.stations), by_site)

    parts = cells.weighted, cells.weight, np.abs(cells.weighted) ** 2
    measured, per_jansky, squares = map(over_triangles, parts)
    return Products(measured, per_jansky, squares / 2)


def pair_products(cells: Cells) -> Products:
    """By cell, over all its pairs of samples: the power, less that of the noise."""
    weight = cells.band.sigma**-2.0
    power = np.abs(weight * cells.band.visibility) ** 2
    has_pairs = np.bincount(cells.index) > 1
    return Products(
        has_pairs * (np.abs(cells.weighted) ** 2 - cells.total(power)),
        has_pairs * (cells.weight**2 - cells.total(weight**2)),
        has_pairs * (cells.total(power) ** 2 - cells.total(power**2)),
    )


def flux_limit(scans: Sequence[Cells]) -> float:
    """What a point source is under with 99% confidence, if its phases hold through each scan.

    It comes from whichever product is the more sensitive, or else counts all power as the source's.
    """
    limits = []
    for degree, products in (2, pair_products), (3, triple_products):
        measured, per_jansky, variance = np.hstack([products(each) for each in scans])
        if (unit := per_jansky.sum()) > 0:
            value = measured.sum() / unit
            scatter = np.sum((measured - value * per_jansky) ** 2)
            reach = _LIMIT_DEVIATIONS * math.sqrt(max(variance.sum(), scatter)) / unit
            limits.append((reach ** (1 / degree), (max(value, 0) + reach) ** (1 / degree)))
    if limits:
        return float(min(limits)[1])
    weight = np.concatenate([each.weight for each in scans])
    power = np.concatenate([np.abs(each.weighted) ** 2 for each in scans]) / weight
    return math.sqrt((power.sum() + _LIMIT_DEVIATIONS * np.linalg.norm(power)) / weight.sum())
