"""Images as the fit sees them: in full, and as a small view of the source to search in."""

from typing import NamedTuple

from chibi_fn.backend import Array, backend_of, matmul, namespace
from chibi_fn.backend.primitives import clamp
from chibi_fn.images.grid import Grid
from chibi_fn.images.template import pixel_centres
from chibi_fn.vida.divergences import Divergence, bhattacharyya

VIEW_PIXELS = 32


class Target(NamedTuple):
    """Arrays `[images, pixels]`."""

    light: Array
    """Non-negative, of unit sum."""
    area: Array
    """Relative; zero where a pixel holds no data."""
    x: Array
    y: Array


def distribution(images: Array) -> tuple[Array, Array]:
    """`light` and `area` of images `[..., y, x]`: negative pixels clipped, NaN ones left out."""
    xp = namespace(images)
    flat = xp.reshape(images, (*images.shape[:-2], -1))
    known = xp.isfinite(flat)
    light = xp.where(known, xp.maximum(flat, 0.0), 0.0)
    return light / xp.sum(light, axis=-1, keepdims=True), xp.astype(known, flat.dtype)


def divergence_between(
    images: Array, models: Array, divergence: Divergence = bhattacharyya
) -> Array:
    """The divergence of `models` from `images`, both `[..., y, x]` and on any scale."""
    xp = namespace(images)
    light, area = distribution(images)
    model, _ = distribution(xp.where(xp.isfinite(images), models, 0.0))
    return divergence(light, model, area).value


def full_target(images: Array, grid: Grid) -> Target:
    light, area = distribution(images)
    centres = pixel_centres(grid, backend_of(images))
    return Target(light, area, *(namespace(images).broadcast_to(c, light.shape) for c in centres))


def views(target: Target, grid: Grid) -> tuple[Target, Target]:
    """Two squares of `VIEW_PIXELS`: the whole field, and a close view of each image's source.

    Between them the search has no fixed scale, and a bright knot cannot hide a wide, faint ring.
    """
    xp, backend = namespace(target.light), backend_of(target.light)
    signal = xp.reshape(_signal(target), (-1, *grid.shape))
    (x, across), (y, along) = (
        _extent(xp.sum(signal, axis=axis), backend.asarray(centres))
        for axis, centres in ((1, grid.x), (2, grid.y))
    )
    field = max(grid.nx * grid.dx, grid.ny * grid.dy)
    least = min(VIEW_PIXELS * min(grid.dx, grid.dy), field)
    side = xp.clip(1.25 * xp.maximum(across, along), least, field)
    return _view(target, grid, x, y, xp.full_like(side, field)), _view(target, grid, x, y, side)


def _view(target: Target, grid: Grid, middle_x: Array, middle_y: Array, side: Array) -> Target:
    xp, backend = namespace(side), backend_of(side)
    view_x, columns = _bins(middle_x, side, backend.asarray(grid.x), grid.dx)
    view_y, rows = _bins(middle_y, side, backend.asarray(grid.y), grid.dy)
    light, area = (
        matmul(rows, matmul(xp.reshape(each, (-1, *grid.shape)), columns.mT))
        for each in (target.light, target.area)
    )
    planes = light, area, *xp.broadcast_arrays(view_x[:, None, :], view_y[:, :, None])
    light, area, x, y = (xp.reshape(plane, (-1, VIEW_PIXELS**2)) for plane in planes)
    return Target(light / xp.sum(light, axis=1, keepdims=True), area, x, y)


def view_pixel(view: Target) -> Array:
    """The pixel size `[images, 1]` of a view."""
    return view.x[:, 1:2] - view.x[:, :1]


def _signal(target: Target) -> Array:
    """The root of what stands above the floor and the noise, which favours faint structure."""
    xp = namespace(target.light)
    ordered, count = xp.sort(target.light, axis=1, stable=False), target.light.shape[1]
    median, quartile, peak = (ordered[:, at, None] for at in (count // 2, 3 * count // 4, -1))
    level = xp.minimum(median + 5 * (quartile - median), median + 0.1 * (peak - median))
    return xp.sqrt(xp.maximum(target.light - xp.minimum(level, 0.9 * peak), 0.0))


def _extent(profile: Array, centres: Array) -> tuple[Array, Array]:
    """The middle and the length of the interval that holds 99% of each profile."""
    xp = namespace(profile)
    below = xp.cumulative_sum(profile, axis=1)
    first, last = (
        xp.take(centres, xp.count_nonzero(below < share * below[:, -1:], axis=1))[:, None]
        for share in (0.005, 0.995)
    )
    return (first + last) / 2, last - first


def _bins(middle: Array, side: Array, centres: Array, step: float) -> tuple[Array, Array]:
    """The view's pixel centres, kept on the field, and the share of each old pixel in each."""
    xp = namespace(centres)
    field_middle = (centres[0] + centres[-1]) / 2
    slack = xp.maximum(centres.shape[0] * step - side, 0.0) / 2
    middle = field_middle + clamp(middle - field_middle, -slack, slack)
    index = xp.arange(VIEW_PIXELS + 1, dtype=centres.dtype, device=backend_of(centres).device)
    edges = middle + side * (index / VIEW_PIXELS - 0.5)
    covered = xp.clip((edges[:, :, None] - centres) / step + 0.5, 0.0, 1.0)
    return (edges[:, 1:] + edges[:, :-1]) / 2, covered[:, 1:, :] - covered[:, :-1, :]
