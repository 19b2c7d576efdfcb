"""How the source is held in place, or its draws aligned, since gains leave its position free."""

from dataclasses import replace

import numpy as np

from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.inference.trial.components import Box
from chibi_fn.inference.trial.survey import Survey
from chibi_fn.model.spec import ModelSpec
from chibi_fn.workflows.options import ImagingOptions

MOST_OUTSIDE = 0.01
"""With more of the flux beyond the field, the source must be free to slide into it."""


def with_centring(
    spec: ModelSpec, survey: Survey, options: ImagingOptions, notes: list[str]
) -> ModelSpec:
    if not spec.wanders:
        return spec
    centring = options.centring or _centring(spec, survey, notes)
    if centring != "pin":
        return replace(spec, centring=centring)
    if not _field(spec.grid).holds(*np.zeros(2), spec.grid.dx + spec.grid.dy):
        raise ChibiError("the core is pinned on the phase centre, which the field must hold")
    return replace(spec, centring=centring, pin=survey.pin(spec.grid))


def _centring(spec: ModelSpec, survey: Survey, notes: list[str]) -> str:
    if not survey.centre.is_core:
        notes.append("centring centroid: no core stands out in the trial")
        return "centroid"
    # A template or shared delays say something of the position, so a pin would strain them.
    is_free = not (spec.template or spec.phase_transfer)
    sky = survey.sky(spec.reference_frequency)
    outside = np.average(~_field(spec.grid).holds(sky.x, sky.y, 0.0), weights=sky.flux)
    if is_free and survey.found_source and outside < MOST_OUTSIDE:
        notes.append("centring pin: the trial's core has no rival, and is held on the phase centre")
        return "pin"
    notes.append("centring core: the trial's brightest point has no rival")
    return "core"


def _field(grid: Grid) -> Box:
    return Box.around(grid.x, grid.y, 0.0)
