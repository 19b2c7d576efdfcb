"""Whether a fitted template describes its image. `benchmarks.vida_judgement` tries these rules."""

import numpy as np

from chibi_fn.backend import Array, HostArray, to_host
from chibi_fn.backend.rows import take_rows
from chibi_fn.images.catalogue import named_template
from chibi_fn.images.grid import Grid
from chibi_fn.images.template import Template
from chibi_fn.vida.divergences import Divergence
from chibi_fn.vida.fit import Fit, fit_template
from chibi_fn.vida.residuals import Depression, Residuals, is_ring, residuals_of

LEAST_SIGNIFICANCE = 8.0
"""A fit chooses among millions of places and shapes, so it finds 5 to 7 σ in pure noise."""
LEAST_DEPTH, SLIGHT_DEPTH = 2.0, 1.0
"""In r.m.s. residuals. Speckle alone makes dips up to the first, and hides any under the second."""
LEAST_ENCLOSED = 0.6
"""In turns. A blob gives up to half of one, and the faint side of a ring may be missing."""
LEAST_EXPLAINED, LEAST_EXPLAINED_BY_RING = 0.85, 0.5
"""Speckle leaves up to a tenth. A ring has its own tests, and can be measured beside a jet."""

RING = named_template("ring")


def _is_depression(found: Depression, least_depth: float = LEAST_DEPTH) -> Array:
    return (found.depth > least_depth) & (found.enclosed > LEAST_ENCLOSED)


def shows_ring(found: Residuals) -> Array:
    """Whether the hole that was asked for is that of a ring, given what `RING` leaves."""
    stands_out = found.significance[RING.main] > LEAST_SIGNIFICANCE
    return stands_out & _is_depression(found.in_hole) & (found.explained > LEAST_EXPLAINED_BY_RING)


def objections(
    images: Array, grid: Grid, template: Template, divergence: Divergence, fit: Fit
) -> list[str]:
    """For each image, the first reason why the fit does not describe it; or an empty text."""
    found: Residuals = to_host(residuals_of(images, grid, template, fit.vector))
    failing = _failing(found, template)
    if not any(shape.hollow for shape in template.shapes):
        # Only the fit of a ring can tell a true hole from a gap between speckles.
        rows = np.flatnonzero(_is_depression(found.in_hole, SLIGHT_DEPTH))
        better = np.zeros(len(found.explained), dtype=bool)
        if rows.size:
            suspects, to_beat = take_rows(to_host((images, fit.divergence)), rows)
            better[rows] = _ring_is_better(suspects, grid, divergence, to_beat)
        failing = {"the image is a ring": better} | failing
    return [
        next((reason for reason, fails in failing.items() if fails[row]), "")
        for row in range(len(found.explained))
    ]


def _failing(found: Residuals, template: Template) -> dict[str, HostArray]:
    """Each reason, with the images that it applies to."""
    names = [
        prefix.rstrip("_") or f"the {'ring' if is_ring(shape) else shape.name}"
        for prefix, shape in zip(template.prefixes, template.shapes, strict=True)
    ]
    failing = {
        f"{names[at]} is lost in the noise or the residuals": ~(each > LEAST_SIGNIFICANCE)
        for at, each in found.significance.items()
        if at in found.rings or not found.rings  # Beside a ring, the others only take stray flux.
    }
    for at, (in_image, in_template) in found.rings.items():
        failing[f"{names[at]} encloses no central depression"] = ~_is_depression(in_image)
        filled = f"{names[at]} is so thick that it is filled, so try adding large-gaussian"
        failing[filled] = ~(in_template.depth > SLIGHT_DEPTH)
    least = LEAST_EXPLAINED_BY_RING if found.rings else LEAST_EXPLAINED
    return failing | {"it leaves much of the image unexplained": ~(found.explained > least)}


def _ring_is_better(
    images: HostArray, grid: Grid, divergence: Divergence, to_beat: HostArray
) -> HostArray:
    fit = fit_template(images, grid, RING, divergence)
    found = residuals_of(images, grid, RING, fit.vector)
    in_image, _ = found.rings[RING.main]
    return np.asarray((fit.divergence < to_beat) & shows_ring(found._replace(in_hole=in_image)))
