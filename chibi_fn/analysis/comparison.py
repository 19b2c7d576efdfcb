"""Comparing images that need share neither a grid nor a position (CHIBI appendix A)."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import signal

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import FWHM_PER_SIGMA, Grid
from chibi_fn.images.resample import blur, regrid, separable
from chibi_fn.images.sky_image import FLUX_UNIT, SkyImage

SAME_IMAGE = 0.99
"""The NXCORR from which the paper calls two images identical."""


def nxcorr(first: HostArray, second: HostArray) -> HostArray:
    """The normalised cross-correlation of images `[..., y, x]` as they lie (eq. A1)."""
    if np.shape(first)[-2:] != np.shape(second)[-2:]:
        raise ChibiError("the images have different shapes: align one onto the other first")
    return np.asarray(np.mean(_standardised(first) * _standardised(second), axis=(-2, -1)))


def _standardised(images: HostArray) -> HostArray:
    if not (np.ptp(images, axis=(-2, -1)) > 0).all():
        raise ChibiError("an image that is flat or not finite has no correlation")
    centred = images - np.mean(images, axis=(-2, -1), keepdims=True)
    return np.asarray(centred / np.std(centred, axis=(-2, -1), keepdims=True))


def alignment_offset(image: SkyImage, reference: SkyImage) -> tuple[float, float]:
    """The move east and north, in radians, that best lays `image` on `reference`.

    It is the peak of their cross-correlation, found to a fraction of the reference's pixel.
    """
    target = reference.grid
    own = _same_field(image.grid, target.dx, target.dy)
    pixels = regrid(_filled(image), image.grid, own)
    correlation = signal.correlate(_filled(reference), pixels, method="fft")
    if not correlation.max() > 0:
        raise ChibiError("the images have no emission in common to align")
    row, column = np.unravel_index(correlation.argmax(), correlation.shape)
    east = target.x[0] - own.x[-1] + target.dx * _vertex(correlation[row], int(column))
    north = target.y[0] - own.y[-1] + target.dy * _vertex(correlation[:, column], int(row))
    return float(east), float(north)


def _same_field(grid: Grid, dx: float, dy: float) -> Grid:
    nx, ny = (math.ceil(each - 1e-6) for each in (grid.nx * grid.dx / dx, grid.ny * grid.dy / dy))
    if max(nx, ny) > 8192:
        raise ChibiError("the image spans over 8192 of the reference's pixels: cut out the source")
    return replace(grid, nx=nx, ny=ny, dx=dx, dy=dy)


def _vertex(values: HostArray, peak: int) -> float:
    """The top of the parabola through a peak and its neighbours."""
    if not 0 < peak < len(values) - 1:
        return peak
    before, top, after = values[peak - 1 : peak + 2]
    bend = before - 2 * top + after
    return float(peak + (before - after) / (2 * bend)) if bend < 0 else peak


def _filled(image: SkyImage) -> HostArray:
    return np.where(np.isfinite(image.pixels), image.pixels, 0.0)


def align(
    image: SkyImage, reference: SkyImage, offset: tuple[float, float] | None = None
) -> SkyImage:
    """`image` on the grid of `reference`, moved by `offset` or else by `alignment_offset`."""
    east, north = alignment_offset(image, reference) if offset is None else offset
    moved = replace(image.grid, x0=image.grid.x0 + east, y0=image.grid.y0 + north)
    pixels = regrid(_filled(image), moved, reference.grid)
    return replace(image, pixels=pixels, grid=reference.grid)


def _blurred(image: SkyImage, fwhm: float) -> SkyImage:
    if not 0 <= fwhm < math.inf:
        raise ChibiError(f"a blur must be zero or a positive angle, not {fwhm}")
    return replace(image, pixels=blur(_filled(image), image.grid, fwhm))


def nxcorr_against_blur(
    first: SkyImage,
    second: SkyImage,
    fwhms: Sequence[float],
    *,
    offset: tuple[float, float] | None = None,
) -> HostArray:
    """NXCORR `[i, j]` of `first` blurred by `fwhms[i]` with `second` blurred by `fwhms[j]`.

    Each pair is compared on the grid of `first` after `align`, which takes the `offset`.
    """
    firsts, seconds = ([_blurred(each, fwhm) for fwhm in fwhms] for each in (first, second))
    return np.array(
        [[nxcorr(a.pixels, align(b, a, offset).pixels) for b in seconds] for a in firsts]
    )


def agreement_scale(
    fwhms: Sequence[float], correlations: HostArray, threshold: float = SAME_IMAGE
) -> float | None:
    """The least blur, shared by both images, from which they stay alike; None if there is none."""
    widths, alike = np.asarray(fwhms, float), np.diagonal(correlations) >= threshold
    beyond = widths[widths > widths[~alike].max(initial=-np.inf)]
    return float(beyond.min()) if len(beyond) else None


def spectral_index_map(
    first: SkyImage,
    second: SkyImage,
    *,
    beam: float,
    floor: float = 0.005,
    offset: tuple[float, float] | None = None,
) -> SkyImage:
    """α, with S ∝ ν^α, from two separately made images: the paper's baseline method.

    Both are blurred by a Gaussian of FWHM `beam`, and `second` is aligned onto `first`. α is NaN
    where either is fainter than `floor` times its own peak. Cross-correlation lays core on core,
    so give the `offset` where the core shifts with frequency, or (0, 0) where positions are true.
    """
    if not (first.frequency and second.frequency) or first.frequency == second.frequency:
        raise ChibiError("a spectral index needs images that state two different frequencies")
    if {first.unit, second.unit} != {FLUX_UNIT}:
        raise ChibiError(f"a spectral index needs images in {FLUX_UNIT}")
    reference = _blurred(first, beam)
    pair = np.stack([reference.pixels, align(_blurred(second, beam), reference, offset).pixels])
    is_bright = pair > np.maximum(floor * pair.max(axis=(1, 2), keepdims=True), 0)
    logs = np.log(np.where(is_bright, pair, np.nan))
    index = (logs[1] - logs[0]) / math.log(second.frequency / first.frequency)
    return replace(first, pixels=index, unit="")


def seen_through_beam(images: HostArray, grid: Grid, onto: Grid, fwhm: float) -> HostArray:
    """`images[..., y, x]` from Jy/pixel to Jy/beam, at the pixel centres of another grid.

    The circular beam is evaluated at each centre, so images on any two grids compare exactly.
    """
    if not 0 < fwhm < math.inf:
        raise ChibiError(f"a beam must be a positive angle, not {fwhm}")
    rows, columns = (
        np.exp(-0.5 * np.minimum(np.abs(new[:, None] - old) * FWHM_PER_SIGMA / fwhm, 12) ** 2)
        for old, new in ((grid.y, onto.y), (grid.x, onto.x))
    )
    return np.asarray(separable(np.asarray(images, float), rows, columns))


def interval_coverage(draws: HostArray, truth: HostArray, level: float) -> float:
    """The share of `truth[...]` that lies in the central `level` of `draws[draws, ...]`."""
    # Of the usual quantiles, only Weibull's holds a further draw at the stated rate.
    low, high = np.quantile(draws, [(1 - level) / 2, (1 + level) / 2], axis=0, method="weibull")
    return float(np.mean((low <= truth) & (truth <= high)))
