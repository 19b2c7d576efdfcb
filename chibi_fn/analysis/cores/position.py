"""The core's position at each band once the optically thin jet is registered, and its law.

With gains the likelihood cannot see a shift between bands. The prior on the spectral maps then
pulls the cores together, so their separation in a draw is only a part of the core shift.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from chibi_fn.analysis.cores.registration import JetTemplate, beams_squared, peaks
from chibi_fn.analysis.maps import spectra
from chibi_fn.analysis.maps.moments import Moments
from chibi_fn.analysis.maps.restoring import Beam, restore
from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid

K_RANGE = 0.2, 5.0
"""Of the prior on k, which is uniform in ln k."""
_CORE_SHARE = 0.05
"""The most that the restored core may add to a point of the jet."""
_SMALLEST_JET = 2.0
"""Beam areas."""


class NoJet(ChibiError):
    """The images hold nothing on which bands can be registered."""


@dataclass(frozen=True)
class Registration:
    """Where the core and the jet are in the mean images. Bands are in order of frequency."""

    template: JetTemplate
    core: HostArray
    """x and y at the lowest band, whose jet is the template."""
    start: HostArray
    """From which each core is sought uphill."""
    extent: Beam
    """Its axes are the core's radii."""
    jet: HostArray
    """`[y, x]`: the mask of what is registered."""

    @classmethod
    def of(
        cls,
        means: HostArray,
        restored: Moments,
        grid: Grid,
        beam: Beam,
        *,
        start: HostArray | None = None,
        core_radius: float | None = None,
        region: HostArray | bool = True,
    ) -> "Registration":
        """`means` and `restored` are `[bands, y, x]`. The core's radius is one beam by default."""
        if start is None:
            row, column = np.unravel_index(restored.mean[-1].argmax(), grid.shape)
            start = np.array([grid.x[column], grid.y[row]])
        core = peaks(means[0], grid, start, beam)
        extent = beam if core_radius is None else Beam(core_radius, core_radius)
        is_core = beams_squared(grid.x - core[0], grid.y[:, None] - core[1], extent) < 1
        is_clear = restore(means * is_core, grid, beam) < _CORE_SHARE * restored.mean
        is_seen = spectra.is_detected(restored.mean[0], restored.deviation[0])
        jet = is_seen & is_clear.all(axis=0) & ~is_core & region
        if jet.sum() * grid.dx * grid.dy < _SMALLEST_JET * beam.area:
            raise NoJet("too little jet is detected clear of the core to register the bands on")
        fluxes = restored.mean[:, jet].sum(axis=1)[:, None, None]
        error = np.sqrt(np.mean((restored.deviation * fluxes[0] / fluxes) ** 2, axis=0))
        template = JetTemplate.of(restored.mean[0], error, jet, core, grid, beam)
        return cls(template, core, start, extent, jet)

    def core_pixels(self, centres: HostArray) -> HostArray:
        """`[draws, y, x]`: the core's mask in draws that lie `centres[draws, 2]` off centre."""
        grid, (east, north) = self.template.grid, (self.core + centres).T[..., None, None]
        return beams_squared(grid.x - east, grid.y[:, None] - north, self.extent) < 1

    def measure(self, images: HostArray) -> tuple[HostArray, HostArray]:
        """For `images[draws, bands, y, x]`, relative to the highest band: the core's shift
        `[draws, bands, 2]`, and the jet's misfit `[draws, bands, points]`. NaN marks a failure."""
        template = self.template
        cores = peaks(images, template.grid, self.start, template.beam)
        restored = restore(images, template.grid, template.beam)
        shifts, misfits = cores.copy(), np.empty((*cores.shape[:2], len(template.points)))
        for each in np.ndindex(cores.shape[:2]):
            offset, misfits[each] = template.fit(restored[each], cores[each] - self.core)
            shifts[each] -= offset
        return shifts - shifts[:, -1:], misfits - misfits[:, -1:]


class Index(NamedTuple):
    """The posterior of k, for a core whose distance from the jet's apex goes as ν^(−1/k)."""

    median: float
    low: float
    """The 16th percentile."""
    high: float
    values: HostArray
    """Evenly spaced in ln k."""
    probability: HostArray


def law(frequencies: HostArray, k: HostArray | float, ends: Sequence[float]) -> HostArray:
    """The shift from the highest of the two `ends`, as a share of that at the lowest."""
    power = -1 / np.asarray(k)[..., None]
    return np.asarray(((frequencies / ends[1]) ** power - 1) / ((ends[0] / ends[1]) ** power - 1))


def index_posterior(frequencies: HostArray, shifts: HostArray, covariance: HostArray) -> Index:
    """From `shifts[bands, 2]` relative to the last band, and their covariance, band by band.

    The shift between the outer bands is a vector with a flat prior, and is integrated out.
    """
    values, free = np.geomspace(*K_RANGE, 801), 2 * (len(frequencies) - 1)
    whiten = np.linalg.inv(np.linalg.cholesky(covariance[:free, :free]))
    shares = law(frequencies[:-1], values, frequencies[[0, -1]].tolist())
    design, data = whiten @ np.kron(shares[..., None], np.eye(2)), whiten @ shifts[:-1].ravel()
    normal, overlap = design.mT @ design, data @ design
    explained = np.vecdot(overlap, np.linalg.solve(normal, overlap[..., None])[..., 0])
    log_density = (explained - np.linalg.slogdet(normal)[1]) / 2
    probability = np.exp(log_density - log_density.max())
    probability /= probability.sum()
    levels = np.interp([0.5, 0.16, 0.84], np.cumsum(probability) - probability / 2, values)
    median, low, high = levels.tolist()
    return Index(median, low, high, values, probability)


def independent_bands(frequencies: HostArray, maps: int) -> HostArray:
    """Bands whose images a law of `maps` maps leaves free of each other, evenly spread in ln ν.

    The law interpolates any others, which would lend k a precision that is not the data's.
    """
    distance = np.abs(np.log(spectra.nodes(frequencies.tolist(), maps)[:, None] / frequencies))
    chosen = [0, len(frequencies) - 1]
    for node in distance[1:-1]:
        chosen += [band for band in np.argsort(node).tolist() if band not in chosen][:1]
    return np.sort(chosen)
