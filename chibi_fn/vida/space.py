"""Where a template's parameters may go, and how a step moves them.

Steps are of order one whatever the scale of the image. A length grows by a factor. An amplitude
and its direction move as one vector, which has no singularity at zero amplitude. Flux fractions
keep their sum.
"""

import math
from typing import NamedTuple

import numpy as np

from chibi_fn.backend import Array, namespace
from chibi_fn.backend.primitives import clamp
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.images.shape import SKY_KINDS, Parameter, Shape
from chibi_fn.images.template import Template

LEAST_PIXELS = 0.2
LEAST_FLUX = 1e-30
_LEAST_AMPLITUDE = 1e-8


class Space(NamedTuple):
    """Arrays `[parameters]`."""

    lower: Array
    upper: Array
    on_sky: Array
    is_length: Array
    is_flux: Array
    takes_rest: Array
    """The flux fractions that the user has not bounded."""
    is_amplitude: Array
    is_direction: Array
    partner: Array
    """The direction of an amplitude, and the reverse."""
    order: Array
    flux_index: Array
    """The flux fraction of the same component."""
    identity: Array
    """The unit matrix."""


def parameter_space(template: Template, grid: Grid) -> Space:
    """The space on the host. Limits that the user has not set come from the grid."""
    check_flux_bounds(template)
    parameters, names, bounds = template.parameters, template.names, template.bounds
    shapes = [template.shapes[owner] for owner in template.owners]
    limits = [_limits(p, s, grid, bounds) for p, s in zip(parameters, shapes, strict=True)]
    lower, upper = np.array(limits).T
    partner, is_direction = np.arange(len(names)), np.zeros(len(names), dtype=bool)
    for index, parameter in enumerate(parameters):
        amplitude = names.index(parameter.amplitude or parameter.name)
        if amplitude != index and names[index] not in bounds and upper[amplitude] > 0:
            partner[[index, amplitude]], is_direction[index] = (amplitude, index), True
    kinds = np.array([parameter.kind for parameter in parameters])
    return Space(
        lower,
        upper,
        on_sky=np.isin(kinds, SKY_KINDS),
        is_length=kinds == "length",
        is_flux=kinds == "flux",
        takes_rest=(kinds == "flux") & ~np.isin(names, list(bounds)),
        is_amplitude=is_direction[partner],
        is_direction=is_direction,
        partner=partner,
        order=np.array([max(parameter.order, 1.0) for parameter in parameters], dtype=float),
        flux_index=np.flatnonzero(kinds == "flux")[template.owners],
        identity=np.eye(len(names)),
    )


def check_flux_bounds(template: Template) -> None:
    fluxes = [b for name, b in template.bounds.items() if template.parameter(name).kind == "flux"]
    if len(fluxes) == len(template.components):
        raise ChibiError("flux fractions sum to 1, so leave at least one of them free")
    if sum(lower for lower, _ in fluxes) >= 1:
        raise ChibiError("the fixed and least flux fractions must sum to less than 1")


def _limits(
    parameter: Parameter, shape: Shape, grid: Grid, bounds: dict[str, tuple[float, float]]
) -> tuple[float, float]:
    width, height = grid.nx * grid.dx, grid.ny * grid.dy
    lower, upper = parameter.limits
    if parameter.kind == "position":
        east = parameter.name.endswith("x")
        middle = grid.x0 - shape.anchor[0] if east else grid.y0 - shape.anchor[1]
        lower, upper = (middle + side * (width if east else height) for side in (-0.5, 0.5))
    elif parameter.kind in SKY_KINDS:
        lower, upper = lower * max(width, height), upper * max(width, height)
    floor = {"length": LEAST_PIXELS * min(grid.dx, grid.dy), "flux": LEAST_FLUX}
    least = floor.get(parameter.kind, -math.inf)
    if parameter.name not in bounds:
        return max(lower, least), upper
    lower, upper = bounds[parameter.name]
    return lower or min(max(lower, least), upper), upper


def confine(vector: Array, size: Array, space: Space) -> Array:
    """Bring `[rows, parameters]` within the space, for sources of `size[rows, 1]`."""
    xp = namespace(vector)
    # A direction keeps a slope only while its amplitude is not quite zero.
    least = _LEAST_AMPLITUDE * xp.where(space.on_sky, size, 1.0)
    vector = xp.where(space.is_amplitude, xp.maximum(vector, least), vector)
    vector = clamp(vector, space.lower, space.upper)
    bounded = xp.where(space.is_flux & ~space.takes_rest, vector, 0.0)
    # Bounded fractions that leave nothing for the rest are scaled back towards their least.
    floor = xp.where(space.is_flux & ~space.takes_rest, space.lower, 0.0)
    room, asked = (xp.sum(each, axis=-1, keepdims=True) for each in (floor, bounded - floor))
    bounded = floor + (bounded - floor) * xp.minimum((1 - room) / (asked + LEAST_FLUX), 1.0)
    rest = xp.maximum(1 - xp.sum(bounded, axis=-1, keepdims=True), LEAST_FLUX)
    return xp.where(space.is_flux, bounded + rest * _shares(vector, space), vector)


def move(vector: Array, step: Array, size: Array, space: Space) -> Array:
    """The parameters after `step`."""
    xp = namespace(vector)
    linear = step * xp.where(space.on_sky, size, 1.0)
    moved = vector + linear
    # As vectors: along the amplitude's direction, and across it.
    other = xp.take(moved, space.partner, axis=1)
    across = step * xp.where(xp.take(space.on_sky, space.partner), size, 1.0)
    turned = vector + xp.atan2(across, other) / space.order
    lengthened = xp.sqrt(moved**2 + xp.take(across, space.partner, axis=1) ** 2)
    moved = xp.where(space.is_direction, turned, xp.where(space.is_amplitude, lengthened, moved))
    # Flux shrinks as its root does, which empties a component in one Gauss-Newton step.
    shrunk = vector * xp.maximum(1 + step / (2 * xp.abs(vector) + LEAST_FLUX), 0.0) ** 2
    moved = xp.where(space.is_flux & (step < 0), shrunk, moved)
    return confine(xp.where(space.is_length, vector * xp.exp(step), moved), size, space)


def tangent(vector: Array, size: Array, space: Space) -> Array:
    """`[rows, step, parameter]`: the derivative of `move` at a step of zero."""
    xp = namespace(vector)
    unit = xp.where(space.on_sky, size, 1.0)
    arm = space.order * xp.take(vector / unit, space.partner, axis=1)
    turn = 1 / xp.where(space.is_direction, arm, 1.0)
    scale = xp.where(space.is_length, vector, unit * turn)
    taken = xp.where(space.is_flux[:, None], _shares(vector, space)[:, None, :], 0.0)
    return space.identity * scale[:, None, :] - taken


def _shares(vector: Array, space: Space) -> Array:
    xp = namespace(vector)
    free = xp.where(space.takes_rest, vector, 0.0)
    return free / xp.sum(free, axis=-1, keepdims=True)
