"""Fitting the sampler's coordinates and metric to a few positions, the anchors.

The mass is the prior's precision plus a share of the data's Gauss-Newton curvature, averaged over
the anchors and kept to its stiffest directions.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from chibi_fn.backend import Array, HostArray
from chibi_fn.backend.primitives import roll_each
from chibi_fn.images.grid import Grid
from chibi_fn.images.resample import blur
from chibi_fn.inference import pixels
from chibi_fn.inference.chart import Chart, to_point
from chibi_fn.inference.compression import compressed
from chibi_fn.inference.curvature import Anchors, data_probes, scalar_scales
from chibi_fn.inference.frame import Matcher, matcher_of
from chibi_fn.inference.moves import FLOOR_STEP, change_floor
from chibi_fn.inference.origin import fit_origin
from chibi_fn.inference.warp import fit_warp, pivot_matrix
from chibi_fn.model.posterior import Posterior
from chibi_fn.model.sky.fields import Waves
from chibi_fn.model.sky.mean_image import MoffatMean
from chibi_fn.model.sky.spectrum import Polynomial
from chibi_fn.sampling.metric import Diagonal, LowRank, with_curvature

LINEAR_ABOVE = 3.0
"""Pixels move linearly in flux from this many times the sensitivity."""
KNEE_DEPTH, KNEE_DEPTH_LIMITS = 0.3, (3.0, 25.0)
"""Over the step size. A deeper knee steepens the prior, which a short step can afford."""
CLEAR_DEPARTURE = 10.0
"""Under this many times the noise, the mean image alone may explain the data."""
SMALL_SIGMA = 0.5
UNSEEN_FLOOR = 5.0
"""The log density that a fall of the floor by a factor of e may cost, with δ held."""
DATA_SHARE = 0.2
"""The step is set by what no fixed metric can follow, so these few directions may stay stiff. A
lighter mass then moves faster along curved valleys, which the mean curvature overstates."""
LIGHTNESS = 3.0
"""So, too, the widths of the priors and the noise move faster than their curvature asks."""
SOFTEST, SOFTEST_LIMITS = 0.025, (2.0, 5.0)
"""Over the step size squared: softer directions cost the metric more than they save."""
LOST_SHARE = 0.06
"""Of that stiffness, which compression may take from each direction."""
MAX_RANK = 256
PROBE_BYTES, _ANCHOR_BYTES = 2**28, 2**25
"""These bound the memory that the probes, and work on the anchors, take."""
_ENOUGH_ANCHORS, _HELD_SCATTER = 8, 1.5
"""To tell where the data hold the image; and the deviation of ln I up to which they do."""
_IMAGE_SMOOTHING = 0.2
"""In beams. It removes the pixel noise that a few anchors leave in their mean."""


class Geometry(NamedTuple):
    chart: Chart
    metric: LowRank
    matcher: Matcher


def fit_geometry(
    posterior: Posterior,
    positions: HostArray,
    random: np.random.Generator,
    *,
    probes: int,
    step_size: float = 1.0,
    hold_prior: bool = False,
) -> Geometry:
    """On the back end. With `hold_prior` the metric never moves σ, ρ or the floor."""
    host, backend = posterior.on_host, posterior.backend
    positions = host.backend.asarray(positions)
    frames = _frames(host, positions)
    maps = roll_each(pixels.maps(host, positions), -frames)
    image = _mean_unit_image(maps[:, 0])
    chart = prior_chart(host)
    if _departure(host, positions) > CLEAR_DEPARTURE:
        depth = float(np.clip(KNEE_DEPTH / step_size, *KNEE_DEPTH_LIMITS))
        chart = _fitted_chart(host, maps, positions, depth)
    chart = host.backend.put(chart)
    parts = min(len(positions), 1 + positions.nbytes // _ANCHOR_BYTES)
    blocks = zip(np.array_split(positions, parts), np.array_split(frames, parts), strict=True)
    points = [host.backend.asarray(to_point(host, each, chart, own)) for each, own in blocks]
    anchors = Anchors(np.concatenate(points), frames)
    del maps, points

    scales = scalar_scales(host, anchors, chart, hold_prior=hold_prior)
    scales[host.parameters.is_held] *= LIGHTNESS
    ones = posterior.split(np.ones(posterior.size))
    base = backend.put(Diagonal(ones._replace(scalars=scales).join()))
    count = max(16, min(probes, PROBE_BYTES // positions[0].nbytes) // 16 * 16)
    pulled = data_probes(posterior, anchors, chart, random, count)
    pulled *= math.sqrt(DATA_SHARE) * base.scale
    least = float(np.clip(SOFTEST / step_size**2, *SOFTEST_LIMITS))
    dense = with_curvature(base, pulled, max_rank=min(MAX_RANK, count // 2), least=least)
    del pulled, anchors
    metric = compressed(dense, posterior.field_shape[0], image.shape, LOST_SHARE * least)
    matcher = matcher_of(image, pixels.beam_pixels(host))
    return Geometry(backend.put(chart), metric, backend.put(matcher))


def _frames(posterior: Posterior, positions: HostArray) -> Array:
    """The roll of each anchor from the last. A source that cannot wander has none."""
    if not posterior.model.rolls:
        return pixels.no_roll(len(positions))
    images = pixels.unit_image(posterior, positions)
    return matcher_of(images[-1], pixels.beam_pixels(posterior)).best_frame(images)


def prior_chart(posterior: Posterior) -> Chart:
    """The chart in which the prior is white."""
    maps, size = posterior.field_shape
    # So far below the sensitivity, the warp is the identity.
    warp = fit_warp(np.ones((1, 1)), 1e9, np.ones((1, 1)), maps * size, 1.0)
    return Chart(Waves.on(posterior.model.grid.shape), np.zeros(maps * size), warp, np.ones(size))


def _fitted_chart(
    posterior: Posterior, maps: HostArray, positions: HostArray, depth: float
) -> Chart:
    knee = LINEAR_ABOVE * pixels.sensitivity(posterior)
    # Not the image of the mean position: a template's angles may differ by whole turns.
    log_mean = np.zeros(maps.shape[1:])
    log_mean[0].flat = np.log(pixels.mean_image(posterior, positions)).mean(axis=0)
    fixed, long_waves = fit_origin(posterior, maps - log_mean, positions)
    origin = log_mean + fixed
    to_pivots = _pivots(posterior)
    usual = [_mean_unit_image(np.tensordot(row, maps[:, : len(row)], (0, 1))) for row in to_pivots]
    smooth = _smoothed(posterior, np.array(usual), _IMAGE_SMOOTHING).reshape(len(usual), -1)
    warp = fit_warp(smooth, knee, to_pivots, origin.size, depth)
    chart = Chart(Waves.on(maps.shape[-2:]), origin.ravel(), warp, None, long_waves)
    following = chart._replace(usual_mean=np.exp(log_mean[0].ravel()))
    if posterior.model.find(MoffatMean) and len(maps) >= _ENOUGH_ANCHORS:
        return following._replace(held=_held_pixels(posterior, maps[:, 0]))
    return following if _follows_mean(posterior, positions) else chart


def _held_pixels(posterior: Posterior, log_images: HostArray) -> HostArray:
    """`Chart.held`: the data hold those whose neighbourhood differs little between anchors."""
    images = _smoothed(posterior, softmax(log_images.astype(float), axis=(1, 2)), 0.5)
    scatter = np.log(images + 1e-30).std(axis=0) / _HELD_SCATTER
    held = _smoothed(posterior, 1 / (1 + scatter**4), 0.5)
    return np.stack([held.ravel(), images.mean(axis=0).ravel()])


def _follows_mean(posterior: Posterior, positions: HostArray) -> bool:
    """Whether the image goes with its mean as that changes. Otherwise the data hold the image."""
    last, sigma = (
        positions[-8:],
        posterior.parameters.values(posterior.split(positions).scalars)["sigma"],
    )
    if np.exp(np.log(sigma[:, 0]).mean()) < SMALL_SIGMA:
        return True
    lowered = change_floor(posterior, last, np.full_like(last[:, 0], 0.5 - 0.5 / FLOOR_STEP))
    losses = posterior.log_density(last) - posterior.log_density(lowered)
    return bool(np.median(losses) < UNSEEN_FLOOR)


def _mean_unit_image(log_images: HostArray) -> HostArray:
    return np.asarray(softmax(log_images.astype(float), axis=(1, 2)).mean(axis=0))


def _pivots(posterior: Posterior) -> HostArray:
    """Only a polynomial's log images are linear in its maps."""
    raster = posterior.model.raster
    order = raster.spectrum.order if isinstance(raster.spectrum, Polynomial) else 0
    return pivot_matrix(
        np.log(posterior.rows.plane_frequencies / raster.reference_frequency), order
    )


def _smoothed(posterior: Posterior, image: HostArray, beams: float) -> HostArray:
    ny, nx = image.shape[-2:]
    return np.asarray(blur(image, Grid(nx, ny, 1.0, 1.0), beams * pixels.beam_pixels(posterior)))


def _departure(posterior: Posterior, positions: HostArray) -> float:
    """By how many times the noise the anchors' smooth structure departs from the mean image."""
    mean = pixels.mean_image(posterior, positions)
    mean = posterior.model.raster.as_maps(mean / mean.sum(axis=-1, keepdims=True))
    difference = np.mean(pixels.unit_image(posterior, positions) - mean, axis=0)
    beam_area = max(1.0, 1.13 * pixels.beam_pixels(posterior) ** 2)
    size = float(np.linalg.norm(_smoothed(posterior, difference, 1.0)) * beam_area**0.5)
    return size / pixels.sensitivity(posterior)
