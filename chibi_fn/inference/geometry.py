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
from chibi_fn.inference.chart import Chart, to_point
from chibi_fn.inference.colouring import Colouring
from chibi_fn.inference.compression import compressed
from chibi_fn.inference.curvature import Anchors, data_probes, scalar_scales
from chibi_fn.inference.frame import Template, fit_template
from chibi_fn.inference.moves import FLOOR_STEP, change_floor
from chibi_fn.inference.problem import Problem
from chibi_fn.inference.warp import fit_warp, pivot_matrix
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
SOFTEST, SOFTEST_LIMITS = 0.025, (2.0, 5.0)
"""Over the step size squared: softer directions cost the metric more than they save."""
LOST_SHARE = 0.06
"""Of that stiffness, which compression may take from each direction."""
MAX_RANK = 256
PROBE_BYTES, _ANCHOR_BYTES = 2**28, 2**25
"""These bound the memory that the probes, and work on the anchors, take."""
_IMAGE_SMOOTHING = 0.2
"""In beams. It removes the pixel noise that a few anchors leave in their mean."""


class Geometry(NamedTuple):
    chart: Chart
    metric: LowRank
    template: Template


def fit_geometry(
    problem: Problem,
    positions: HostArray,
    random: np.random.Generator,
    *,
    probes: int,
    step_size: float = 1.0,
    hold_prior: bool = False,
) -> Geometry:
    """On the back end. With `hold_prior` the metric never moves σ, ρ or the floor."""
    host, backend = problem.on_host, problem.backend
    posterior, positions = host.posterior, host.backend.asarray(positions)
    frames = _frames(host, positions)
    maps = roll_each(host.maps(positions), -frames)
    image = _mean_unit_image(maps[:, 0])
    chart = prior_chart(host)
    if _departure(host, positions) > CLEAR_DEPARTURE:
        depth = float(np.clip(KNEE_DEPTH / step_size, *KNEE_DEPTH_LIMITS))
        chart = _fitted_chart(host, maps, image, positions, depth)
    chart = host.backend.put(chart)
    parts = min(len(positions), 1 + positions.nbytes // _ANCHOR_BYTES)
    blocks = zip(np.array_split(positions, parts), np.array_split(frames, parts), strict=True)
    points = np.concatenate([to_point(posterior, each, chart, own) for each, own in blocks])
    anchors = Anchors(points, frames, chart)
    del maps

    scales = scalar_scales(posterior, anchors, hold_prior=hold_prior)
    ones = posterior.split(np.ones(posterior.size))
    base = backend.put(Diagonal(ones._replace(scalars=scales).join()))
    count = max(16, min(probes, PROBE_BYTES // positions[0].nbytes) // 16 * 16)
    pulled = data_probes(problem, anchors, random, count)
    pulled *= math.sqrt(DATA_SHARE) * base.scale
    least = float(np.clip(SOFTEST / step_size**2, *SOFTEST_LIMITS))
    dense = with_curvature(base, pulled, max_rank=min(MAX_RANK, count // 2), least=least)
    del pulled, anchors, points
    metric = compressed(dense, posterior.field_shape[0], posterior.shape, LOST_SHARE * least)
    return Geometry(backend.put(chart), metric, backend.put(fit_template(image, host.beam_pixels)))


def _frames(problem: Problem, positions: HostArray) -> Array:
    """The roll of each anchor from the last. A source that cannot wander has none."""
    if not problem.spec.wanders:
        return problem.no_roll(len(positions))
    images = problem.unit_image(positions)
    return fit_template(images[-1], problem.beam_pixels).best_frame(images)


def prior_chart(problem: Problem) -> Chart:
    """The chart in which the prior is white."""
    maps, pixels = problem.posterior.field_shape
    # So far below the sensitivity, the warp is the identity.
    warp = fit_warp(np.ones((1, 1)), 1e9, np.ones((1, 1)), maps * pixels, 1.0)
    return Chart(
        Colouring.on(problem.posterior.shape), np.zeros(maps * pixels), warp, np.ones(pixels)
    )


def _fitted_chart(
    problem: Problem, maps: HostArray, image: HostArray, positions: HostArray, depth: float
) -> Chart:
    hyper, knee = problem.posterior.variables(positions).hyper, LINEAR_ABOVE * problem.sensitivity
    # Not the image of the mean position: a template's angles may differ by whole turns.
    log_mean = np.zeros(maps.shape[1:])
    log_mean[0].flat = np.log(problem.posterior.field_prior.mean_image(hyper)[0]).mean(axis=0)
    origin = log_mean + _smoothed(problem, maps.mean(axis=0) - log_mean, 1.0)
    # Where nothing is seen, the mean of a spectral map is only the anchors' noise.
    seen = _smoothed(problem, image, 1.0) * problem.beam_pixels**2
    origin[1:] *= seen / (seen + knee)
    to_pivots = _pivots(problem)
    usual = [_mean_unit_image(np.tensordot(row, maps[:, : len(row)], (0, 1))) for row in to_pivots]
    smooth = _smoothed(problem, np.array(usual), _IMAGE_SMOOTHING).reshape(len(usual), -1)
    warp = fit_warp(smooth, knee, to_pivots, origin.size, depth)
    usual_mean = np.exp(log_mean[0].ravel()) if _follows_mean(problem, positions) else None
    return Chart(Colouring.on(problem.posterior.shape), origin.ravel(), warp, usual_mean)


def _follows_mean(problem: Problem, positions: HostArray) -> bool:
    """Whether the image goes with its mean as that changes. Otherwise the data hold the image."""
    posterior, last = problem.posterior, positions[-8:]
    if np.exp(posterior.variables(positions).hyper.log_sigma[:, 0].mean()) < SMALL_SIGMA:
        return True
    lowered = change_floor(posterior, last, np.full_like(last[:, 0], 0.5 - 0.5 / FLOOR_STEP))
    losses = posterior.log_density(last) - posterior.log_density(lowered)
    return bool(np.median(losses) < UNSEEN_FLOOR)


def _mean_unit_image(log_images: HostArray) -> HostArray:
    return np.asarray(softmax(log_images.astype(float), axis=(1, 2)).mean(axis=0))


def _pivots(problem: Problem) -> HostArray:
    """Only a polynomial's log images are linear in its maps."""
    spec = problem.spec
    ratios = [band.band_frequency / spec.reference_frequency for band in problem.bands]
    return pivot_matrix(np.log(ratios), spec.order if spec.law is None else 0)


def _smoothed(problem: Problem, image: HostArray, beams: float) -> HostArray:
    ny, nx = problem.posterior.shape
    return np.asarray(blur(image, Grid(nx, ny, 1.0, 1.0), beams * problem.beam_pixels))


def _departure(problem: Problem, positions: HostArray) -> float:
    """By how many times the noise the anchors' smooth structure departs from the mean image."""
    mean, _ = problem.posterior.field_prior.mean_image(problem.posterior.variables(positions).hyper)
    mean = (mean / mean.sum(axis=-1, keepdims=True)).reshape(-1, *problem.posterior.shape)
    difference = np.mean(problem.unit_image(positions) - mean, axis=0)
    beam_area = max(1.0, 1.13 * problem.beam_pixels**2)
    return (
        float(np.linalg.norm(_smoothed(problem, difference, 1.0)) * beam_area**0.5)
        / problem.sensitivity
    )
