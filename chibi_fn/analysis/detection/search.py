"""The most telling peak of the dirty map, which only calibrated phases show.

Its noise is that of the same data with a random phase in each scan of each baseline. So neither
wrong weights, nor outliers, nor the speckles of an uncalibrated source pass for a peak.
"""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from chibi_fn.analysis.detection.cells import Cells
from chibi_fn.backend import Backend, HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.images.grid import Grid
from chibi_fn.model.sky.large_scale import gaussian_fall
from chibi_fn.model.transform import plan_transform

_SEARCHES = (0.0, 1024), (3.0, 256), (10.0, 128)
"""The FWHM of the source in beams, and the pixels across its map."""
_PIXELS_PER_FRINGE, _LEAST_RESPONSE = 10, 0.95
"""On a baseline of root-mean-square length; and what a peak between such pixels keeps."""
_SIZES = 0.5 * 1.3 ** np.arange(14)
"""FWHMs to try at a peak, in beams."""
_RESOLVED = 6.6
"""The fall in χ² that a size must bring, which noise gives a point once in 200 times."""
_LIMIT_DEVIATIONS = 2.33
"""For 99%."""


class Peak(NamedTuple):
    """A circular Gaussian. Angles are in radians."""

    east: float
    north: float
    fwhm: float

    def visibility(self, band: Observation) -> HostArray:
        """For 1 Jy."""
        turns = band.u * self.east + band.v * self.north
        fall = gaussian_fall(self.fwhm, band.baseline_length)
        return np.asarray(np.exp(2j * np.pi * turns - fall))

    def flux(self, scans: Sequence[Cells]) -> tuple[float, float]:
        """Its best value over these bands, and the deviation that random phases would give."""
        sums, weight = self._sums(scans)
        return float(sums.real.sum() / weight), float(np.linalg.norm(sums) / weight / math.sqrt(2))

    def significance(self, scans: Sequence[Cells]) -> float:
        """In deviations of a normal variable. The F test allows for the source's own power."""
        flux, deviation = self.flux(scans)
        numbers = 2 * sum(len(each.first) for each in scans)
        if not flux > 0:
            return 0.0
        return math.sqrt(
            -(numbers - 1) * math.log(max(1 - (flux / deviation) ** 2 / numbers, 1e-12))
        )

    def _sums(self, scans: Sequence[Cells]) -> tuple[HostArray, float]:
        sums, weight = [], np.finfo(float).tiny
        for cells in scans:
            white = self.visibility(cells.band) / cells.band.sigma
            sums.append(cells.total(cells.band.visibility / cells.band.sigma * white.conj()))
            weight += np.vdot(white, white).real
        return np.concatenate(sums), float(weight)


class Search(NamedTuple):
    peak: Peak
    significance: float
    surprise: float
    """−ln of the chance that noise gives as much in any of the maps."""
    flux_limit: float
    """What a point source in the map of all the bands is under, with 99% confidence."""
    reach: float
    """From the middle of that map to its sides."""


class _Map(NamedTuple):
    scans: Sequence[Cells]
    fwhm: float
    grid: Grid
    sums: HostArray
    """`[y, x]`: of the weighted visibilities."""
    variance: float
    looks: int
    """The maps that share one chance of a false alarm."""

    def surprise(self, significance: HostArray, east: HostArray, north: HostArray) -> HostArray:
        """A source is likelier near the middle, so each doubling of the distance has an equal share
        of the false alarms. A Gaussian map has √(2π det cov(u, v)) z exp(−z²/2) peaks over z in
        unit area (Adler's formula), and half the trace is at least the determinant's root.
        """
        grid = self.grid
        density = math.pi * math.sqrt(2 * math.pi) / 2 / (_PIXELS_PER_FRINGE * grid.dx) ** 2
        nearer = density * ((east - grid.x0) ** 2 + (north - grid.y0) ** 2)
        shares = self.looks * math.log1p(density * (grid.nx * grid.dx) ** 2 / 2)
        return np.asarray(significance**2 / 2 - np.log1p(nearer) - np.log1p(shares * significance))

    def best(self) -> tuple[float, Peak]:
        row, column = np.nonzero(self.sums >= min(self.sums.max(), 3 * self.variance**0.5))
        heights = self.sums[row, column].clip(min=0) / max(self.variance**0.5, 1e-30)
        east, north = self.grid.x[column], self.grid.y[row]
        best = int(np.argmax(surprise := self.surprise(heights, east, north)))
        return float(surprise[best]), Peak(float(east[best]), float(north[best]), self.fwhm)


def search(scans: Sequence[Cells], middle: tuple[float, float]) -> Search:
    """In all the bands together and in each alone, for a point and for two larger sources."""
    beam, maps = min(each.band.beam for each in scans), []
    for beams, pixels in _SEARCHES:
        for each in _maps(scans, beams * beam, pixels, middle):
            maps.append((*each.best(), each._replace(sums=each.sums.max())))
    _, peak, where = max(maps, key=lambda each: each[0])
    peak = _centred(peak, where.scans, where.grid.dx)
    significance = peak.significance(where.scans)
    surprise = where.surprise(*np.array([significance, peak.east, peak.north]))
    whole = next(each for *_, each in maps if len(each.scans) == len(scans))
    highest = max(float(whole.sums), 0) / _LEAST_RESPONSE + _LIMIT_DEVIATIONS * whole.variance**0.5
    return Search(
        _sized(peak, where.scans, beam),
        significance,
        float(surprise),
        highest / sum(float(each.weight.sum()) for each in scans),
        whole.grid.nx * whole.grid.dx / 2,
    )


def _maps(
    scans: Sequence[Cells], fwhm: float, pixels: int, middle: tuple[float, float]
) -> Iterator[_Map]:
    bands = [each.band for each in scans]
    lengths = np.concatenate([band.baseline_length for band in bands])
    sigma = np.concatenate([band.sigma for band in bands])
    weight = np.exp(-2 * gaussian_fall(fwhm, lengths)) / sigma**2
    if not weight @ lengths > 1e-6 * (sigma**-2.0 @ lengths):
        return
    pixel = 1 / _PIXELS_PER_FRINGE / math.sqrt(np.average(lengths**2, weights=weight))
    grid, on = Grid(pixels, pixels, pixel, pixel, *middle), Backend(precision="float64")
    looks = len(_SEARCHES) * (1 + (len(bands) > 1))
    whole = _Map(scans, fwhm, grid, np.zeros(grid.shape), 0.0, looks)
    for cells, band in zip(scans, bands, strict=True):
        values = (
            band.visibility * np.exp(-gaussian_fall(fwhm, band.baseline_length)) / band.sigma**2
        )
        transform = plan_transform(grid, band.u, band.v, backend=on, tolerance=1e-2)
        sums, variance = transform.adjoint(values), np.vdot(values, values).real / 2
        whole = whole._replace(sums=whole.sums + sums, variance=whole.variance + variance)
        if len(bands) > 1:
            yield _Map([cells], fwhm, grid, sums, variance, looks * len(bands))
    yield whole


def _centred(peak: Peak, scans: Sequence[Cells], pixel: float) -> Peak:
    """Gauss–Newton steps from the highest pixel."""
    for _ in range(3):
        flux, slope, curvature = peak.flux(scans)[0], np.zeros(2), np.zeros((2, 2))
        for band in (each.band for each in scans):
            rates = 2 * np.pi * np.stack([band.u, band.v]) * peak.visibility(band) / band.sigma
            slope += (rates.conj() @ (band.visibility / band.sigma)).imag
            curvature += flux * (rates.conj() @ rates.T).real
        east, north = np.linalg.lstsq(curvature, slope)[0].clip(-pixel / 2, pixel / 2).tolist()
        peak = Peak(peak.east + east, peak.north + north, peak.fwhm)
    return peak


def _sized(peak: Peak, scans: Sequence[Cells], beam: float) -> Peak:
    """A point, unless the data resolve it."""
    tried = [peak._replace(fwhm=size * beam) for size in (0.0, *_SIZES.tolist())]
    return max(tried, key=lambda each: each.significance(scans) ** 2 - _RESOLVED * bool(each.fwhm))
