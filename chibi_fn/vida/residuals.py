"""What a fitted template leaves of an image, measured against the image's own noise.

Shapes are compared in the root of the brightness, as the Bhattacharyya divergence does, and blurred
to a fixed share of the source's size. So neither speckle nor the pixel scale sways the result.
"""

import math
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, backend_of, namespace
from chibi_fn.backend.rows import in_blocks
from chibi_fn.images.grid import Grid
from chibi_fn.images.resample import interpolate
from chibi_fn.images.shape import Shape, Values
from chibi_fn.images.template import FLUX, Template
from chibi_fn.vida.target import distribution

_BLUR, _LEAST_BLUR = 0.2, 0.6
"""The σ of the blur: in σ of the main component along its minor axis, and its least in pixels."""
_RAYS = 48
_CENTRE, _MOAT, _RIDGE = (0.0,), (0.0, 0.25, 0.5, 0.65), (0.5, 0.65, 0.8, 0.95, 1.1, 1.25, 1.4)
"""Places along a ray, in radii of the outline."""
_WALL = 0.1
"""A ray meets a wall if it rises by this share of what the brighter rays do."""
_SIGMA_PER_MAD = 1.4826
_TINY = 1e-300


class Outline(NamedTuple):
    """An ellipse, as arrays `[images, 1]`."""

    x: Array
    y: Array
    diameter: Array
    ellipticity: Array
    ellipticity_angle: Array


class Depression(NamedTuple):
    """How the brightness rises from the centre of an outline, as arrays `[images]`."""

    depth: Array
    """The median rise, over the r.m.s. residual under the template."""
    enclosed: Array
    """The longest unbroken wall around it, in turns. A filled blob gives at most half of one."""


class Residuals(NamedTuple):
    """Arrays `[images]`. Components are known by their place in the template."""

    significance: dict[int, Array]
    """Of each component that is no background: the signal-to-noise ratio of its matched filter."""
    explained: Array
    """The template's share of the variance that stands above the noise."""
    rings: dict[int, tuple[Depression, Depression]]
    """Within each ring of the template: that of the image, and that of the template itself."""
    in_hole: Depression
    """Within the outline that was asked for."""


def is_ring(shape: Shape) -> bool:
    """A spiral is hollow too, but need not close."""
    return shape.hollow and "diameter" in (parameter.name for parameter in shape.own)


def residuals_of(
    images: Array, grid: Grid, template: Template, vector: Array, hole: Outline | None = None
) -> Residuals:
    """For `images[n, y, x]` and the parameters `[n, parameters]` fitted to them.

    By default the `hole` is of the source's size, and lies where the template is most in excess.
    """
    rows = images, vector, hole
    with np.errstate(all="ignore"):  # A fit that failed gives NaN, which passes no test.
        return in_blocks(lambda some: _residuals(grid, template, *some), rows, width=grid.size // 4)


def _residuals(
    grid: Grid, template: Template, images: Array, vector: Array, hole: Outline | None
) -> Residuals:
    xp, backend = namespace(images), backend_of(images)
    light, known = (xp.reshape(each, images.shape) for each in distribution(images))
    fitted = list(template.split(vector, template.tables(backend)))
    parts = [_rendered(shape, values, known, grid) for shape, values in fitted]
    sources = [at for at, shape in enumerate(template.shapes) if not shape.background]
    sources, model = sources or [template.main], sum(parts)

    pixels = xp.where(known > 0, images, 0.0)
    gain, noise = _regression(pixels / xp.max(pixels, axis=(1, 2), keepdims=True), model, known)
    significance = {at: _significance(gain * parts[at], noise, known) for at in sources}

    root, model_root = xp.sqrt(light), xp.sqrt(model)
    gain, left = _regression(root, model_root, known)
    blur = _Blur.of(_BLUR * _spreads(parts[template.main], grid)[0], grid)
    left, structure = blur(left), blur(gain * _less_mean(model_root, known))
    explained = _sum(structure**2)
    unexplained = _sum(xp.maximum(left**2 - (3 * _scatter(left, known)) ** 2, 0.0))

    # A ring may have another component within it, and then a moat lies between them.
    whole, inside = structure + left, _MOAT if len(sources) > 1 else _CENTRE

    def depression(maps: Array, at: int, values: Values) -> Depression:
        return _depression(maps, _rms(left, parts[at]), _outline(values), grid, inside)

    rings = {
        at: (depression(whole, at, values), depression(structure, at, values))
        for at, (shape, values) in enumerate(fitted)
        if is_ring(shape)
    }
    source = sum(parts[at] for at in sources)
    hole = hole or _hole(left, source, grid)
    in_hole = _depression(whole, _rms(left, source), hole, grid, _CENTRE)
    return Residuals(significance, (explained / (explained + unexplained))[:, 0, 0], rings, in_hole)


def _sum(maps: Array) -> Array:
    return namespace(maps).sum(maps, axis=(1, 2), keepdims=True)


def _rms(maps: Array, weights: Array) -> Array:
    return namespace(maps).sqrt(_sum(weights * maps**2) / _sum(weights))[:, 0, 0]


def _less_mean(maps: Array, known: Array) -> Array:
    return (maps - _sum(maps * known) / _sum(known)) * known


def _flat(maps: Array) -> Array:
    return namespace(maps).reshape(maps, (maps.shape[0], -1))


def _centres(grid: Grid, like: Array) -> tuple[Array, Array]:
    return backend_of(like).asarray(grid.x[None]), backend_of(like).asarray(grid.y[:, None])


def _rendered(shape: Shape, values: Values, known: Array, grid: Grid) -> Array:
    xp = namespace(known)
    x, y = (_flat(xp.broadcast_to(each, known.shape)) for each in _centres(grid, known))
    light = xp.reshape(shape.brightness(values, x, y), known.shape) * known
    return light * (values[FLUX.name][..., None] / _sum(light))


def _regression(maps: Array, model: Array, known: Array) -> tuple[Array, Array]:
    """The gain of the model that best matches the maps above any floor, and what it leaves."""
    maps, model = _less_mean(maps, known), _less_mean(model, known)
    gain = namespace(maps).maximum(_sum(maps * model) / (_sum(model**2) + _TINY), 0.0)
    return gain, maps - gain * model


def _scatter(maps: Array, known: Array) -> Array:
    """σ, from the median size of the values. Blank pixels are taken to hold the smallest."""
    xp = namespace(maps)
    ordered = xp.sort(xp.abs(_flat(maps)), axis=1, stable=False)
    middle = xp.astype(ordered.shape[1] - _sum(known)[:, 0, :] / 2, xp.int64)
    return _SIGMA_PER_MAD * xp.take_along_axis(ordered, middle, axis=1)[..., None]


def _significance(part: Array, noise: Array, known: Array) -> Array:
    """The noise is what the same filter finds elsewhere, so it may be correlated, as by a beam."""
    xp, part = namespace(part), _less_mean(part, known)
    spectrum = xp.fft.rfftn(noise, axes=(1, 2)) * xp.conj(xp.fft.rfftn(part, axes=(1, 2)))
    elsewhere = xp.fft.irfftn(spectrum, s=part.shape[1:], axes=(1, 2))
    return (_sum(part**2) / (_scatter(elsewhere, known) + _TINY))[:, 0, 0]


def _spreads(light: Array, grid: Grid) -> tuple[Array, Array]:
    """σ along the minor and the major axis."""
    xp, share = namespace(light), light / _sum(light)
    x, y = (each - _sum(share * each) for each in _centres(grid, light))
    xx, xy, yy = (_sum(share * each) for each in (x * x, x * y, y * y))
    mean, half_gap = (xx + yy) / 2, xp.hypot((xx - yy) / 2, xy)
    return xp.sqrt(xp.maximum(mean - half_gap, 0.0)), xp.sqrt(mean + half_gap)


class _Blur(NamedTuple):
    """By a Gaussian of another size for each image."""

    transfer: Array

    @classmethod
    def of(cls, sigma: Array, grid: Grid) -> "_Blur":
        xp, backend = namespace(sigma), backend_of(sigma)
        sigma = xp.maximum(sigma, _LEAST_BLUR * max(grid.dx, grid.dy))
        across, along = (
            xp.exp(-2 * (math.pi * sigma * backend.asarray(frequencies)) ** 2)
            for frequencies in (
                np.fft.rfftfreq(grid.nx, grid.dx)[None],
                np.fft.fftfreq(grid.ny, grid.dy)[:, None],
            )
        )
        return cls(across * along)

    def __call__(self, maps: Array) -> Array:
        fft = namespace(maps).fft
        spectrum = fft.rfftn(maps, axes=(1, 2)) * self.transfer
        return fft.irfftn(spectrum, s=maps.shape[1:], axes=(1, 2))


def _outline(values: Values) -> Outline:
    return Outline(*(values.get(name, 0 * values["diameter"]) for name in Outline._fields))


def _hole(left: Array, source: Array, grid: Grid) -> Outline:
    xp, backend = namespace(left), backend_of(left)
    place = xp.argmin(_flat(left * source), axis=1)
    x = xp.take(backend.asarray(grid.x), place % grid.nx)[:, None]
    y = xp.take(backend.asarray(grid.y), place // grid.nx)[:, None]
    diameter = 2 * xp.maximum(_spreads(source, grid)[1][:, 0, :], grid.dx)
    return Outline(x, y, diameter, 0 * x, 0 * x)


def _depression(
    maps: Array, misfit: Array, outline: Outline, grid: Grid, inside: tuple[float, ...]
) -> Depression:
    """Each ray rises from the darkest of its points `inside` to the brightest near the outline."""
    xp, backend = namespace(maps), backend_of(maps)
    turn = backend.asarray(np.arange(_RAYS) * math.tau / _RAYS)
    off_axis, ratio = turn - outline.ellipticity_angle, 1 - outline.ellipticity
    stretch = xp.sqrt(xp.cos(off_axis) ** 2 * ratio + xp.sin(off_axis) ** 2 / ratio)
    places = backend.asarray([*inside, *(each for each in _RIDGE if each >= inside[-1])])
    radii = (outline.diameter / 2 / stretch)[..., None] * places
    column = (outline.x + _flat(radii * xp.sin(turn)[:, None]) - float(grid.x[0])) / grid.dx
    row = (outline.y + _flat(radii * xp.cos(turn)[:, None]) - float(grid.y[0])) / grid.dy
    indices = (xp.where(xp.isfinite(each), each, -1.0) for each in (column, row))
    rays = interpolate(maps - xp.min(maps, axis=(1, 2), keepdims=True), *indices)
    rays, count = xp.reshape(rays, radii.shape), len(inside)
    rise = xp.max(rays[..., count:], axis=2) - xp.min(rays[..., :count], axis=2)
    ordered = xp.sort(rise, axis=1)
    wall = rise - _WALL * xp.abs(ordered[:, 3 * _RAYS // 4, None])
    return Depression(ordered[:, _RAYS // 2] / (misfit + _TINY), _longest_run(wall))


def _longest_run(values: Array) -> Array:
    """The greatest share of each row that is positive without a break, going round its ends."""
    xp, count = namespace(values), values.shape[1]
    steps = (np.arange(count) - np.arange(count)[:, None]) % count
    to_break = xp.where(values[:, None, :] > 0, 1.0, backend_of(values).asarray(steps / count))
    return xp.max(xp.min(to_break, axis=2), axis=1)
