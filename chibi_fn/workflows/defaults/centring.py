"""How the source is held in place, or its draws aligned, since gains leave its position free."""

from dataclasses import replace

import numpy as np

from chibi_fn.errors import ChibiError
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
    if not _is_within(spec, survey):
        raise ChibiError("a pin needs a field that holds the whole source: widen --fov")
    # Only a core can be told from its rivals as the chains start.
    start = spec.start_sky if survey.centre.is_core else survey.sky(spec.reference_frequency).rows
    return replace(spec, centring=centring, pin=survey.pin(spec.grid), start_sky=start)


def _centring(spec: ModelSpec, survey: Survey, notes: list[str]) -> str:
    # A template or shared delays say something of the position, so a pin would strain them.
    is_free = not (spec.template or spec.phase_transfer)
    if is_free and survey.is_sure and _is_within(spec, survey):
        if survey.centre.is_core:
            notes.append("centring pin: the trial's core has no rival, so it is held in place")
            return "pin"
        if survey.has_compact_peak:
            notes.append("centring pin: the trial's brightest knot is held from the start")
            return "pin"
    if survey.centre.is_core:
        notes.append("centring core: the trial's brightest point has no rival")
        return "core"
    notes.append("centring centroid: no core stands out in the trial")
    return "centroid"


def _is_within(spec: ModelSpec, survey: Survey) -> bool:
    sky, field = survey.sky(spec.reference_frequency), Box.around(spec.grid.x, spec.grid.y, 0.0)
    return bool(np.average(~field.holds(sky.x, sky.y, 0.0), weights=sky.flux) < MOST_OUTSIDE)
