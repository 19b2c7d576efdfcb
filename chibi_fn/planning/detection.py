"""Whether there is a source, and the defaults for one that a trial fit would only invent."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from chibi_fn.analysis.detection.evidence import SELF_CALIBRATION, Evidence, Faint, weigh_evidence
from chibi_fn.analysis.detection.search import Peak
from chibi_fn.data.averaging import WIDEST_AVERAGE
from chibi_fn.data.observation import SECONDS_PER_DAY, Observation
from chibi_fn.data.segments import LONGEST_SCAN
from chibi_fn.images.grid import MAS
from chibi_fn.images.text import angle_text, rounded
from chibi_fn.io import units
from chibi_fn.io.run.decision import Decision
from chibi_fn.planning.options import ImagingOptions

DETECTED, NOT_DETECTED = "source detected", "no source detected, flux under"
_ABOUT_GAINS = (
    *("preset", "closures", "phase_transfer", "centring"),
    *("gain_prior", "gain_interval", "gain_timescale"),
)
"""Whoever gives one of these wants gains."""
_ABOUT_SHAPE = "preset", "template", "mean_image", "mean_fwhm", "pixels", "prior", "fix", "bound"
_MARGIN, _FEWEST_PIXELS = 1.5, 24
"""Beams around the peaks, and pixels across them."""
_LEAST_FLUX_PRIOR = 0.15
"""For emission too faint to make a peak."""
_MOST_TURN = 0.5
"""Radians within an average, on the longest baseline. It costs that 1% of its amplitude."""
_EMPTY_PIXELS, _EMPTY_DRAWS = 8, 500
_KINDS = {"fov": "angles", "centre": "angles", "pixels": "shape"}


def with_detection(
    bands: Sequence[Observation], options: ImagingOptions, decisions: list[Decision]
) -> ImagingOptions:
    """What the user gave stays as it is."""
    middle = (0.0, 0.0) if options.centre is None else units.angles(options.centre, "centre")
    found = weigh_evidence(bands, is_calibrated=not options.gains, middle=middle)
    setting = DETECTED if found.flux_limit is None else NOT_DETECTED
    decisions.append(Decision(setting, found.flux_limit, found.reason, "flux"))
    if found.flux_limit is not None:
        options = _without_gains(options, "free phases would build a source from noise", decisions)
        return _for_empty_sky(bands, found.flux_limit, options, decisions)
    if found.faint is None:
        return options
    reason = (
        "the phases are calibrated, and the source is too faint to improve them: a station sees it "
        f"at {found.faint.strength:.2g}σ in a scan, and would need {SELF_CALIBRATION:g}σ"
    )
    options = _without_gains(options, reason, decisions)
    return options if options.gains else _for_faint_source(bands, found.faint, options, decisions)


def stored_evidence(decisions: Sequence[Decision]) -> Evidence | None:
    found = (each for each in decisions if each.setting in (DETECTED, NOT_DETECTED))
    return next((Evidence(each.reason, each.value) for each in found), None)


def _without_gains(
    options: ImagingOptions, reason: str, decisions: list[Decision]
) -> ImagingOptions:
    if not options.gains or any(getattr(options, name) for name in _ABOUT_GAINS):
        return options
    decisions.append(Decision("no gains", None, reason))
    return replace(options, gains=False)


def _for_empty_sky(
    bands: Sequence[Observation], limit: float, options: ImagingOptions, decisions: list[Decision]
) -> ImagingOptions:
    """The least run that has the usual form."""
    side = _EMPTY_PIXELS * min(band.beam for band in bands) / 2
    values: dict[str, Any] = {"average": "scan", "draws": _EMPTY_DRAWS}
    if options.fov is None:
        values |= {"fov": [side, side], "pixels": [_EMPTY_PIXELS] * 2}
    if options.law is None:
        values["order"] = 0
    reason = "there is nothing to image"
    return _with_flux(
        _filled(options, values, reason, decisions), limit / 10, 1.0, reason, decisions
    )


def _for_faint_source(
    bands: Sequence[Observation], faint: Faint, options: ImagingOptions, decisions: list[Decision]
) -> ImagingOptions:
    wanted = 0.0 if options.ref_freq is None else units.frequency(options.ref_freq, "ref_freq")
    flux, error = faint.fluxes[np.argmin([abs(band.band_frequency - wanted) for band in bands])]
    flux, reason = max(flux, error), "from the peaks of the dirty map"
    options = _with_flux(options, flux, max(error / flux, _LEAST_FLUX_PRIOR), reason, decisions)
    beams = [band.beam for band in bands]
    if options.fov is None and options.centre is None:
        is_shaped = any(getattr(options, name) for name in _ABOUT_SHAPE) or not options.raster
        if len(faint.peaks) == 1 and not is_shaped:
            options = _about_peak(faint.peaks[0], min(beams), options, decisions)
        options = _filled(options, _field(faint.peaks, beams), reason, decisions)
    distance = max(math.hypot(each.east, each.north) + each.fwhm for each in faint.peaks)
    if longest := _longest_average(distance / min(beams)):
        reason = f"longer would smear a source {angle_text(distance)} from the phase centre"
        options = _filled(options, {"average": longest}, reason, decisions)
    return options


def _field(peaks: Sequence[Peak], beams: Sequence[float]) -> dict[str, Any]:
    """With a pixel on the first peak."""
    east, north, fwhm = np.transpose(peaks)
    places, room = np.stack([east, north]), fwhm + _MARGIN * max(beams)
    ends = np.array([(places - room).min(axis=1), (places + room).max(axis=1)])
    pixel = min(np.ptp(ends, axis=0).max() / _FEWEST_PIXELS, max(min(beams), fwhm.min()) / 3)
    before, after = np.ceil(np.abs(ends - places[:, 0]) / pixel)
    counts = (before + after + 1).astype(int)
    centre = places[:, 0] + pixel * (after - before) / 2
    return {"fov": (pixel * counts).tolist(), "centre": centre.tolist(), "pixels": counts.tolist()}


def _about_peak(
    peak: Peak, beam: float, options: ImagingOptions, decisions: list[Decision]
) -> ImagingOptions:
    """No pixel is negative, so a prior that spreads flux freely adds about 3σ to a faint source."""
    size = (peak.fwhm or beam / 5) / MAS
    prior = {"fwhm": f"log-normal:{size:.3g}mas,0.5", "floor": "log-normal:0.01,1.5"}
    reason = "the dirty map shows one peak, and a halo that no baseline sees would bias its flux"
    values = {"template": "round-gaussian"}
    decisions.append(Decision("prior", prior, reason))
    return replace(
        _filled(options, values, "as the mean image, to find its place", decisions), prior=prior
    )


def _longest_average(beams: float) -> str | None:
    """By the loss of flux, since smearing adds little to the χ² of a faint source."""
    if math.tau * beams * WIDEST_AVERAGE > _MOST_TURN:
        return "none"
    turn = math.tau**2 * beams * LONGEST_SCAN / SECONDS_PER_DAY
    return f"{LONGEST_SCAN * _MOST_TURN / turn:.0f}s" if turn > _MOST_TURN else None


def _with_flux(
    options: ImagingOptions, flux: float, width: float, reason: str, decisions: list[Decision]
) -> ImagingOptions:
    if options.flux is not None:
        return options
    decisions.append(Decision("flux fitted, around", flux := rounded(flux, 3), reason, "flux"))
    given = options.flux_prior
    return replace(options, flux=flux, flux_prior=width if given is None else given)


def _filled(
    options: ImagingOptions, values: dict[str, Any], reason: str, decisions: list[Decision]
) -> ImagingOptions:
    changes = {name: each for name, each in values.items() if getattr(options, name) is None}
    for name, value in changes.items():
        decisions.append(Decision(name, value, reason, _KINDS.get(name, "")))
        if _KINDS.get(name) == "angles":
            changes[name] = [f"{each!r}rad" for each in value]
    return replace(options, **changes)
