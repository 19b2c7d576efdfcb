"""How the source is held in place, or its draws aligned, since gains leave its position free."""

from dataclasses import replace

import numpy as np

from chibi_fn.errors import ChibiError
from chibi_fn.inference.trial.components import Box
from chibi_fn.inference.trial.survey import Survey
from chibi_fn.io.run.decision import Decision
from chibi_fn.model.composition import Model
from chibi_fn.model.likelihood.pin import Pin
from chibi_fn.model.likelihood.tether import Tether
from chibi_fn.model.sky.mean_image import GaussianMean, MoffatMean
from chibi_fn.model.sky.raster import Raster
from chibi_fn.planning.options import ImagingOptions

MOST_OUTSIDE = 0.01
"""With more of the flux beyond the field, the source must be free to slide into it."""


def with_centring(
    model: Model, survey: Survey, options: ImagingOptions, decisions: list[Decision]
) -> Model:
    if not model.wanders:
        return model
    if (centring := options.centring) is None:
        centring, reason = _centring(model.raster, survey, options)
        decisions.append(Decision("centring", centring, reason))
    raster = replace(model.raster, centring=centring)
    if centring == "pin":
        if not _is_within(raster, survey):
            raise ChibiError("a pin needs a field that holds the whole source: widen --fov")
        # Only a core can be told from its rivals as the chains start.
        if not survey.centre.is_core:
            raster = replace(raster, start=survey.sky(raster.reference_frequency).rows)
        model = replace(model, likelihood=[*model.likelihood, Pin(*survey.pin(raster.grid))])
    # Whoever asks for `core` wants the core left free.
    is_loose = centring != "pin" and options.centring != "core"
    is_round = isinstance(raster.mean, GaussianMean | MoffatMean)
    if is_loose and is_round and not (model.rolls or options.phase_transfer):
        tether = Tether() if options.centring else _tether(raster, survey)
        model = replace(model, likelihood=[*model.likelihood, tether])
    return model.with_piece(model.raster, raster)  # type: ignore[no-any-return]


def _centring(raster: Raster, survey: Survey, options: ImagingOptions) -> tuple[str, str]:
    # A template or shared delays say something of the position, so a pin would strain them.
    is_free = not (
        options.template or options.mean_image or options.phase_transfer or options.is_paper
    )
    if is_free and survey.is_reliable and _is_within(raster, survey):
        if survey.centre.is_core:
            return "pin", "the trial's core has no rival, so it is held in place"
        if survey.has_compact_peak:
            return "pin", "the trial's brightest knot is held from the start"
    if survey.centre.is_core:
        return "core", "the trial's brightest point has no rival"
    return "centroid", "no core stands out in the trial"


def _tether(raster: Raster, survey: Survey) -> Tether:
    """Where the trial's source lies in the field."""
    x, y = np.meshgrid(raster.grid.x, raster.grid.y)
    sky = survey.sky(raster.reference_frequency)
    weight = np.stack([sky.brightness(*row, survey.beam) for row in zip(x, y, strict=True)]) ** 2
    return Tether(float(np.average(x, weights=weight)), float(np.average(y, weights=weight)))


def _is_within(raster: Raster, survey: Survey) -> bool:
    sky, field = (
        survey.sky(raster.reference_frequency),
        Box.around(raster.grid.x, raster.grid.y, 0.0),
    )
    return bool(np.average(~field.holds(sky.x, sky.y, 0.0), weights=sky.flux) < MOST_OUTSIDE)
