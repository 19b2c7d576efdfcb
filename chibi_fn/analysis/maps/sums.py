"""Weighted sums of pixels, in regions or along a line, and which of them the data measure."""

from collections.abc import Callable

import numpy as np

from chibi_fn.analysis.maps import regions as geometry
from chibi_fn.analysis.maps import spectra
from chibi_fn.analysis.maps.averages import Averages
from chibi_fn.analysis.maps.moments import Moments
from chibi_fn.analysis.maps.restoring import Beam, middle, with_margin
from chibi_fn.backend import HostArray
from chibi_fn.images.grid import FWHM_PER_SIGMA


def summed(results: Averages, measure: Callable[[HostArray], HostArray]) -> Moments:
    """`[bands + terms, ...]`: `measure` of each band's image, and then the spectrum of that.

    Each draw is measured whole, so the errors hold the correlations between pixels.
    """
    bands, found = results.run.frequencies, Moments()
    for draws in results.chunks():
        parts = draws.measured(measure, bands), draws.terms(measure, bands)
        found = found.including(np.concatenate(parts, axis=1))
    return found


def _terms(results: Averages) -> range:
    return range(1, len(results.run.model.maps) + 1)


def measured_in(
    results: Averages, weights: HostArray, found: Moments, beam: Beam
) -> list[HostArray]:
    """The maps' rule, for each of `summed`: most of a region's flux must lie where the restored map
    is not masked, and the sum must itself pass the test that the map's pixels passed."""
    grid, bands = results.run.grid, results.run.frequencies
    results.average_bands(beam)

    def is_mostly(unmasked: HostArray, frequency: float | None = None) -> HostArray:
        # A beam spreads a source over the empty sky beside it, but a region's pixels hold none.
        holds = middle(unmasked, grid) & results.emission(None, frequency)
        flux = weights * results.image(frequency).linear.mean
        return np.asarray((flux * holds).sum(axis=(1, 2)) > flux.sum(axis=(1, 2)) / 2)

    # The field's flux is a parameter of the model, and needs no empty sky to stand out from.
    is_field = (weights == 1).all(axis=(1, 2))
    significant = spectra.is_significant(found.mean, found.deviation)
    fluxes = [
        (is_field | is_mostly(results.emission(beam, frequency), frequency)) & significant[band]
        for band, frequency in enumerate(bands)
    ]
    terms = [
        is_mostly(results.constrained(term, beam))
        & results.informs(term, found.part(len(bands) + term - 1), beam)
        & np.any(fluxes, axis=0)
        for term in _terms(results)
    ]
    return fluxes + terms


def along_line(
    results: Averages, points: HostArray, circular: Beam
) -> tuple[Moments, list[HostArray]]:
    """As `summed` and `measured_in`, through a beam at each of `points`."""
    grid, width = results.run.grid, circular.major
    columns, rows = (
        np.exp(-0.5 * ((at[:, None] - axis) * FWHM_PER_SIGMA / width) ** 2)
        for at, axis in zip(points.T, (grid.x, grid.y), strict=True)
    )
    found = summed(results, lambda images: np.sum(rows @ images * columns, -1))
    results.average_bands(circular)
    masks = [results.emission(circular, each) for each in results.run.frequencies]
    masks += [results.constrained(term, circular) for term in _terms(results)]
    measured = [mask[geometry.nearest_pixels(points, results.grid(circular))] for mask in masks]
    return found, measured


def traced_ridge(results: Averages, beam: Beam) -> HostArray:
    grid, width = results.run.grid, beam.major
    mean, wider = results.image(beam=beam).linear.mean, results.grid(beam)
    # Beyond the field there is only the beam's own tail to follow.
    detected = with_margin(middle(results.emission(beam), grid), wider)
    return geometry.trace_ridge(mean, detected, wider, width)
