"""Fit a template to a batch of images, with no starting values (VIDA; Tiede et al. 2022)."""

import math
from functools import partial
from typing import NamedTuple

from chibi_fn.backend import Array, backend_of, namespace
from chibi_fn.backend.control import select
from chibi_fn.images.grid import Grid
from chibi_fn.images.outlines import ELLIPTICITY
from chibi_fn.images.shapes import CONSTANT
from chibi_fn.images.template import FLUX, Template
from chibi_fn.vida.descent import descend
from chibi_fn.vida.divergences import Divergence, bhattacharyya, nxcorr
from chibi_fn.vida.objective import Objective
from chibi_fn.vida.residuals import is_ring
from chibi_fn.vida.search import also_rans, full_problem, leaders, search, shaken
from chibi_fn.vida.space import Space

MAX_STEPS = 300
_EMPTY = 1e-6


class Fit(NamedTuple):
    """The best fit to each image."""

    vector: Array
    """`[images, parameters]`, in the order of the template's names and in canonical form."""
    divergence: Array
    converged: Array
    on_bound: Array
    """`[images, parameters]`."""


def fit_template(
    images: Array,
    grid: Grid,
    template: Template,
    divergence: Divergence = bhattacharyya,
    *,
    seed: int = 0,
    effort: int = 1,
    steps: int = MAX_STEPS,
) -> Fit:
    """Minimise the divergence for float64 `images[n, y, x]`, each with some positive pixel.

    A greater `effort` widens the global search. Angles come back wrapped, and components that
    could swap places come brightest first.
    """
    objective = Objective(_identifiable(template, divergence), divergence)
    problem = full_problem(objective.template, images, grid)
    finalists = search(objective, problem, grid, seed=seed, effort=effort)
    polish = partial(descend, objective, problem, steps=steps, tolerance=1e-8, damping=1e-3)
    best = leaders(polish(finalists.vector, skip=also_rans(finalists)), 1)
    if any(shape.rugged for shape in template.shapes):
        best = polish(shaken(objective, problem, best, seed=seed, rounds=4 * effort).vector)
    vector, value, converged = (each[:, 0, ...] for each in best)
    vector = _brightest_first(template, vector)
    on_bound = _on_bound(objective.template, vector, problem.space)
    return Fit(_wrapped(template, vector), value, converged, on_bound)


def _identifiable(template: Template, divergence: Divergence) -> Template:
    """Hold at zero what cannot be measured: the direction of nothing, and NxCorr's constant."""
    for each in template.parameters:
        if template.bounds.get(each.amplitude) == (0, 0) and each.name not in template.bounds:
            template = template.fix(each.name, 0.0)
    if divergence is not nxcorr or CONSTANT not in template.shapes or len(template.shapes) == 1:
        return template
    name = template.prefixes[template.shapes.index(CONSTANT)] + FLUX.name
    return template if name in template.bounds else template.fix(name, 0.0)


def _brightest_first(template: Template, vector: Array) -> Array:
    """Sort the components that have the same shape and bounds."""
    xp, components = namespace(vector), template.components
    starts = [template.owners.index(index) for index in range(len(components))]
    blocks = [
        vector[:, at : at + len(c.parameters)] for at, c in zip(starts, components, strict=True)
    ]
    for first, component in enumerate(components):
        for second in range(first + 1, len(components)):
            if components[second] == component and not component.shape.tables:
                pair = blocks[first], blocks[second]
                swap = pair[1][:, -1] > pair[0][:, -1]
                blocks[first], blocks[second] = select(swap, pair[::-1], pair)
    return xp.concat(blocks, axis=1)


def _on_bound(template: Template, vector: Array, space: Space) -> Array:
    xp = namespace(vector)
    counted = backend_of(vector).asarray([_flagged_ends(template, name) for name in template.names])
    at_lower = vector <= xp.where(space.is_flux, space.lower + _EMPTY, space.lower)
    at_upper = vector >= xp.where(space.is_flux, space.upper - _EMPTY, space.upper)
    return (at_lower & counted[:, 0]) | (at_upper & counted[:, 1])


def _flagged_ends(template: Template, name: str) -> tuple[bool, bool]:
    """Whether to flag each bound. No background, no slash or a full one is a true result."""
    owner = template.owners[template.names.index(name)]
    shape = template.shapes[owner]
    amplitudes = {parameter.amplitude for parameter in template.parameters}
    may_vanish = shape.background or name in amplitudes or name.endswith(ELLIPTICITY.name)
    if name not in template.bounds:
        if is_ring(shape) and name == template.prefixes[owner] + "slash":
            return False, False
        return not may_vanish, not shape.background and template.parameter(name).kind != "flux"
    lower, upper = template.bounds[name]
    return lower < upper and not (may_vanish and lower == 0), lower < upper


def _wrapped(template: Template, vector: Array) -> Array:
    columns = [wrap(vector[:, at], each.order) for at, each in enumerate(template.parameters)]
    return namespace(vector).stack(columns, axis=1)


def wrap(angle: Array, order: int) -> Array:
    """Into [0, 2π/order); unchanged for an order of 0."""
    # Twice, because a tiny negative angle first rounds to the period itself.
    return angle % (math.tau / order) % (math.tau / order) if order else angle
