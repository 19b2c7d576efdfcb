"""REx: a ring's features from the peaks along rays (Tiede et al. 2022, appendix A)."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, backend_of, namespace
from chibi_fn.backend.rows import in_blocks, take_in_rows
from chibi_fn.images.catalogue import named_template
from chibi_fn.images.grid import Grid
from chibi_fn.images.resample import interpolate
from chibi_fn.images.spline import spline_coefficients, spline_values
from chibi_fn.vida.descent import descend
from chibi_fn.vida.dispersion import ellipticity_from_dispersion, mean_radius
from chibi_fn.vida.divergences import bhattacharyya
from chibi_fn.vida.fit import wrap
from chibi_fn.vida.judgement import RING, shows_ring
from chibi_fn.vida.objective import Objective
from chibi_fn.vida.residuals import Outline, residuals_of
from chibi_fn.vida.search import full_problem, search

REACH = 2.4
"""Of the rays, in ring radii: for M87 the 50 µas at which the paper measures the floor."""
_SEARCH_RAYS, _RAYS, _ANNULUS_RADII = 48, 180, 24


class Rex(NamedTuple):
    """Arrays `[images]`. Lengths are in the unit of the grid; angles are east of north."""

    diameter: Array
    diameter_std: Array
    """Twice the scatter of the peak radius over the rays."""
    width: Array
    width_std: Array
    dispersion: Array
    """f_d, the scatter of the peak radius over its mean."""
    ellipticity: Array
    """τ of the ellipse with that dispersion."""
    ellipse_diameter: Array
    """2√(ab) of that ellipse, which is what a template fit reports."""
    slash: Array
    slash_angle: Array
    x: Array
    y: Array
    floor: Array
    """As a fraction of the mean peak brightness."""
    is_ring: Array
    """Whether most rays rise to a peak and fall again, about a depression that is no noise."""


class _Guess(NamedTuple):
    """Arrays `[images, ...]`."""

    coefficients: Array
    known: Array
    x: Array
    y: Array
    radius: Array


def extract_rings(
    images: Array, grid: Grid, *, floor_radius: float | None = None, noise: float = 0.0
) -> Rex:
    """Measure the dominant ring of each of the float64 `images[n, y, x]`.

    `floor_radius` is how far the rays reach, and where the floor is measured. `noise` is the
    fractional noise of the peak radius, which is taken out of the ellipticity (eq. A7).
    """
    xp, template = namespace(images), named_template("slashed-ring+constant")
    problem = full_problem(template, images, grid)
    rough = search(Objective(template, bhattacharyya), problem, grid)
    x, y, diameter = (rough.vector[:, :1, template.names.index(n)] for n in ("x", "y", "diameter"))
    light, known = (
        xp.reshape(each, images.shape) for each in (problem.target.light, problem.target.area)
    )
    guess = _Guess(spline_coefficients(light), known, x, y, diameter / 2)
    measure = partial(_measure, grid=grid, floor_radius=floor_radius)
    with np.errstate(all="ignore"):  # An image with no ring gives NaN, and `is_ring` says so.
        found = in_blocks(measure, guess, width=_SEARCH_RAYS * _radii(grid))
        excess = xp.sqrt(xp.maximum(found.dispersion**2 - noise**2, 0.0))
        ellipticity = ellipticity_from_dispersion(excess)
    return found._replace(
        ellipticity=ellipticity,
        ellipse_diameter=found.diameter / mean_radius(ellipticity),
        is_ring=found.is_ring & _stands_out(images, grid, found),
    )


def _stands_out(images: Array, grid: Grid, found: Rex) -> Array:
    """Rays find peaks in any noise. What a ring template leaves of the image gives its level."""
    xp, one = namespace(images), namespace(images).ones_like(found.x)
    known = {"ellipticity": 0 * one, "ellipticity_angle": 0 * one, "flux_fraction": 0.9 * one}
    values = found._asdict() | known | {"constant_flux_fraction": 0.1 * one}
    start = xp.stack([values[name] for name in RING.names], axis=1)[:, None, :]
    objective, problem = Objective(RING, bhattacharyya), full_problem(RING, images, grid)
    fit = descend(objective, problem, start, steps=10, tolerance=1e-2, skip=~found.is_ring)
    circle = Outline(*(values[name][:, None] for name in Outline._fields))
    return shows_ring(residuals_of(images, grid, RING, fit.vector[:, 0, :], circle))


def _radii(grid: Grid) -> int:
    return min(max(40, round(0.6 * max(grid.shape))), 256)


def _measure(guess: _Guess, grid: Grid, floor_radius: float | None) -> Rex:
    xp = namespace(guess.x)
    ring = _centred(guess, grid, floor_radius)
    radii = _along(_reach(ring, floor_radius), 2 * _radii(grid))
    rays = _rays(ring, grid, radii, _RAYS)[:, 0, ...]
    peak, step = _peak(rays), radii[:, 1:2]
    floor = _floor(ring, grid, radii[:, -1:])
    widths, lit = _full_widths(rays - floor[:, None, None], peak)
    radius, scatter = (f(peak * step, axis=1) for f in (xp.mean, xp.std))
    width = _mean(widths * step, lit)
    width_std = xp.sqrt(_mean((widths * step - width[:, None]) ** 2, lit))
    slash, direction = _first_moment(ring, grid, radius, width)
    inside = xp.astype((peak > 1) & (peak < radii.shape[1] - 2), step.dtype)
    top = xp.mean(xp.max(rays, axis=2), axis=1)
    return Rex(
        *(2 * radius, 2 * scatter, width, width_std, scatter / radius),
        *(xp.zeros_like(radius), 2 * radius, slash, direction, ring.x[:, 0], ring.y[:, 0]),
        floor=floor / top,
        is_ring=(xp.mean(inside * lit, axis=1) > 0.75) & (scatter < 0.5 * radius),
    )


def _reach(ring: _Guess, floor_radius: float | None) -> Array:
    xp = namespace(ring.radius)
    return REACH * ring.radius if floor_radius is None else xp.full_like(ring.radius, floor_radius)


def _centred(ring: _Guess, grid: Grid, floor_radius: float | None) -> _Guess:
    """Minimise the dispersion (eq. A2) with a shrinking compass search."""
    xp = namespace(ring.x)
    radii = _along(_reach(ring, floor_radius), _radii(grid))
    peaks = _peak_radii(ring, grid, radii)
    for halvings in range(8):
        moved = _moves(ring, peaks, 0.15 / 2**halvings)
        pairs = (ring.x, moved.x), (ring.y, moved.y), (peaks, _peak_radii(moved, grid, radii))
        x, y, peaks = _roundest(*(xp.concat(pair, axis=1) for pair in pairs))
        ring = ring._replace(x=x, y=y)
    return ring._replace(radius=xp.mean(peaks, axis=2))


def _moves(ring: _Guess, peaks: Array, stride: float) -> _Guess:
    """Centres to try: four around the present one, and that of the circle through the peaks."""
    xp = namespace(peaks)
    x, y = (
        start + xp.concat([ring.radius * stride * way, 2 * xp.mean(peaks * part, axis=2)], axis=1)
        for start, way, part in zip(
            (ring.x, ring.y), _turn(4, ring), _turn(_SEARCH_RAYS, ring), strict=True
        )
    )
    return ring._replace(x=x, y=y)


def _roundest(x: Array, y: Array, peaks: Array) -> tuple[Array, ...]:
    xp = namespace(peaks)
    spread = xp.std(peaks, axis=2) / xp.mean(peaks, axis=2)
    best = xp.argmin(xp.where(xp.isnan(spread), xp.inf, spread), axis=1, keepdims=True)
    return take_in_rows((x, y, peaks), best)


def _peak_radii(ring: _Guess, grid: Grid, radii: Array) -> Array:
    return _peak(_rays(ring, grid, radii, _SEARCH_RAYS)) * radii[:, 1:2, None]


def _along(length: Array, count: int) -> Array:
    return length * backend_of(length).asarray(np.linspace(0, 1, count))


def _turn(count: int, ring: _Guess) -> tuple[Array, Array]:
    angles, backend = np.arange(count) * math.tau / count, backend_of(ring.x)
    return backend.asarray(np.sin(angles)), backend.asarray(np.cos(angles))


def _indices(ring: _Guess, grid: Grid, radii: Array, count: int) -> tuple[Array, Array]:
    """Pixel indices `[images, centres, rays, radii]`."""
    sin, cos = _turn(count, ring)
    start_x, start_y = (ring.x - float(grid.x[0])) / grid.dx, (ring.y - float(grid.y[0])) / grid.dy
    column = start_x[..., None, None] + radii[:, None, None, :] * (sin[:, None] / grid.dx)
    return column, start_y[..., None, None] + radii[:, None, None, :] * (cos[:, None] / grid.dy)


def _rays(ring: _Guess, grid: Grid, radii: Array, count: int) -> Array:
    return spline_values(ring.coefficients, *_indices(ring, grid, radii, count))


def _peak(rays: Array) -> Array:
    """The fractional index of each ray's brightest point, from a parabola through three."""
    xp = namespace(rays)
    top = xp.argmax(rays, axis=-1, keepdims=True)
    middle = xp.clip(top, 1, rays.shape[-1] - 2)
    before, at, after = (xp.take_along_axis(rays, middle + k, axis=-1) for k in (-1, 0, 1))
    bend = 2 * at - before - after
    offset = xp.where((top == middle) & (bend > 0), (after - before) / (2 * bend), 0.0)
    return (xp.astype(top, rays.dtype) + offset)[..., 0]


def _floor(ring: _Guess, grid: Grid, radius: Array) -> Array:
    """The mean brightness on the part of a circle that holds data; zero if none does."""
    xp = namespace(radius)
    column, row = (each[:, 0, :, 0] for each in _indices(ring, grid, radius, _RAYS))
    seen = xp.astype(interpolate(ring.known, column, row) > 0.999, radius.dtype)
    total = xp.sum(spline_values(ring.coefficients, column, row) * seen, axis=1)
    return total / xp.maximum(xp.sum(seen, axis=1), 1.0)


def _full_widths(rays: Array, peak: Array) -> tuple[Array, Array]:
    """The FWHM of each ray in samples (eq. A8), and 1 for the rays that rise above zero."""
    xp, count = namespace(rays), rays.shape[-1]
    top = xp.max(rays, axis=-1, keepdims=True)
    excess, index = rays - top / 2, backend_of(rays).asarray(np.arange(count - 1.0))
    near, far = excess[..., :-1], excess[..., 1:]
    crossing = index + near / (near - far)
    rising = (near < 0) & (far >= 0) & (crossing < peak[..., None])
    falling = (near >= 0) & (far < 0) & (crossing > peak[..., None])
    inner = xp.max(xp.where(rising, crossing, 0.0), axis=-1)
    outer = xp.min(xp.where(falling, crossing, count - 1.0), axis=-1)
    return outer - inner, xp.astype(top[..., 0] > 0, rays.dtype)


def _mean(values: Array, weights: Array) -> Array:
    xp = namespace(values)
    return xp.sum(values * weights, axis=-1) / xp.sum(weights, axis=-1)


def _first_moment(ring: _Guess, grid: Grid, radius: Array, width: Array) -> tuple[Array, Array]:
    """The slash (eq. A10) and its direction (eq. A9), over the radii within the ring's width."""
    xp = namespace(radius)
    width = xp.where(xp.isnan(width), 0.0, width)
    inner = xp.maximum(radius - width / 2, 0.0)[:, None]
    radii = inner + _along((radius + width / 2)[:, None] - inner, _ANNULUS_RADII)
    rays = _rays(ring, grid, radii, _RAYS)[:, 0, ...]
    east, north = (xp.sum(rays * part[:, None], axis=1) for part in _turn(_RAYS, ring))
    strength = xp.hypot(east, north)
    direction = xp.atan2(xp.sum(east / strength, axis=1), xp.sum(north / strength, axis=1))
    return 2 * xp.mean(strength / xp.sum(rays, axis=1), axis=1), wrap(direction, 1)
