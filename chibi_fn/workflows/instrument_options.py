"""The options for closures, phase transfer and correlated amplitudes, applied to a `ModelSpec`."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.data.selection import select
from chibi_fn.errors import ChibiError
from chibi_fn.images.text import angle_text
from chibi_fn.io import units
from chibi_fn.model.closure_layout import closure_set
from chibi_fn.model.gain_layout import gain_sites
from chibi_fn.model.phase_links import phase_links
from chibi_fn.model.spec import ModelSpec
from chibi_fn.workflows.options import ImagingOptions
from chibi_fn.workflows.preparation import intra_site_limit

_DAY = 86400.0
_QUANTITIES = {
    "gain_timescale": (units.duration, 1.0, 30 * _DAY, "1s to 30d"),
    "delay_step": (units.angle, math.radians(1), math.radians(3600), "1deg to 3600deg"),
    "phase_drift": (units.angle, 0.0, math.radians(360), "0deg to 360deg"),
}
_NEEDS = {
    "closures": "gains",
    "gain_timescale": "gains",
    "phase_transfer": "gains",
    "delay_step": "phase_transfer",
    "phase_drift": "phase_transfer",
}


def check_instrument_options(options: ImagingOptions) -> dict[str, float]:
    """Refuse what contradicts itself, and give the quantities that were chosen as numbers."""
    for name, needed in _NEEDS.items():
        if (value := getattr(options, name)) is None or value is False:
            continue
        if not getattr(options, needed):
            raise ChibiError(f"{name} has a meaning only with {needed}, which is off")
        if options.closures and name != "closures":
            raise ChibiError(f"{name} is a prior on gains, and closures fit none: leave one out")
    numbers = {}
    for name, (convert, least, most, limits) in _QUANTITIES.items():
        if (value := getattr(options, name)) is not None:
            numbers[name] = convert(value, name)
            if not least <= numbers[name] <= most:
                raise ChibiError(f"{name} must be from {limits}, not {value}")
    return numbers


def with_intra_site_anchor(
    bands: Sequence[Observation], options: ImagingOptions, notes: list[str]
) -> ImagingOptions:
    """For closures, keep the intra-site baselines that are otherwise dropped.

    Without them a blur of the image is nearly the same as low gains at the outlying stations, and
    the prior prefers the blur. They settle it, given the share of their flux that is in the field.
    """
    if not options.closures or options.uv_min is not None or options.large_scale is not None:
        return options
    bands = [select(band, exclude_stations=options.exclude_stations) for band in bands]
    if (limit := intra_site_limit(bands)) is None:
        return options
    fwhm, totals = angle_text(0.5 / limit), {}
    for band in bands:
        if len(seen := np.abs(band.visibility[band.baseline_length < limit])):
            totals[f"{band.band_frequency / 1e9:.6g}GHz"] = f"{np.median(seen):.3g}+-2%"
    notes.append(f"large_scale {fwhm}: closures need the intra-site baselines, which see it")
    if not options.total_flux:
        listed = ", ".join(map("=".join, totals.items()))
        notes.append(f"total_flux {listed}: the amplitudes of those baselines")
    return replace(options, large_scale=fwhm, total_flux=options.total_flux or totals)


def with_instrument(
    spec: ModelSpec,
    bands: Sequence[Observation],
    segments: Sequence[HostArray],
    options: ImagingOptions,
    notes: list[str],
) -> ModelSpec:
    """Data that cannot serve the chosen instrument are refused here, before a run is made."""
    chosen = {"closures": options.closures, "phase_transfer": options.phase_transfer}
    spec = replace(spec, **chosen | check_instrument_options(options))  # type: ignore[arg-type]
    if spec.phase_transfer:
        notes.append(_transfer_note(spec, bands, segments))
    if spec.closures:
        amplitudes, phases = closure_set(bands, segments).is_closure.sum(axis=1)
        notes.append(
            f"closures: {phases:,} phases and {amplitudes:,} log amplitudes, "
            f"from {sum(map(len, bands)):,} visibilities"
        )
        spec = _without_flux_scale(spec, options, notes)
    return spec


def _transfer_note(
    spec: ModelSpec, bands: Sequence[Observation], segments: Sequence[HostArray]
) -> str:
    if len(bands) < 2:
        raise ChibiError("phase transfer needs two bands or more")
    links = phase_links(bands, gain_sites(bands, segments), spec.delay_step, spec.phase_drift)
    return (
        f"phase_transfer: {len(links.step):,} changes of phase are tied to the lowest band's, with "
        f"delay_step {math.degrees(spec.delay_step):g}deg and "
        f"phase_drift {math.degrees(spec.phase_drift):g}deg"
    )


def _without_flux_scale(spec: ModelSpec, options: ImagingOptions, notes: list[str]) -> ModelSpec:
    """Closures see no band's flux. Sampling it would only add its prior's scatter to every map."""
    notes[:] = [note for note in notes if not note.startswith("gain_prior")]
    spec = replace(spec, flux_error=0.0)
    is_measured = options.total_flux and options.large_scale is None
    if is_measured or options.flux_prior or options.flux is not None:
        return spec
    notes[:] = [note for note in notes if not note.startswith("flux ")]
    notes.append(
        f"flux {spec.flux:.3g} Jy: a guess from the amplitudes, since closures have no scale"
    )
    return replace(spec, flux_prior=0.0)
