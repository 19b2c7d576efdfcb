"""The options that go beyond the paper's sky, applied to a `ModelSpec`."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from chibi_fn.backend import Backend
from chibi_fn.data.bands import WIDEST_BAND
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.io import units
from chibi_fn.io.run.layout import require_distinct_arrays
from chibi_fn.model.hyperpriors import Scalar, joint_prior, scalars_of
from chibi_fn.model.laws import LAWS
from chibi_fn.model.outer_flux import gaussian_fall
from chibi_fn.model.posterior import beam_in_pixels
from chibi_fn.model.registry import Piece
from chibi_fn.model.spec import ModelSpec
from chibi_fn.workflows.options import ImagingOptions, positive
from chibi_fn.workflows.piece_text import parse_piece
from chibi_fn.workflows.template_choice import with_template

MAX_LAW_MAPS = 25
_LAW_UNITS = {"turnover": "Hz", "temperature": "K", "fwhm": "km/s", "contrast": ""}
_UNSEEN = 1e-15
_LAST_SEEN = 3.0
"""A baseline sees the large-scale component while its ln V has fallen by less than this."""


def with_pieces(
    spec: ModelSpec, bands: Sequence[Observation], options: ImagingOptions, notes: list[str]
) -> ModelSpec:
    """`notes` gains a line for each default that is chosen."""
    spec = with_template(_with_law(spec, bands, options), options, notes)
    spec = _with_total_flux(_with_large_scale(spec, bands, options, notes), bands, options)
    require_distinct_arrays(spec, len(bands))
    return _with_priors(spec, bands, options)


def _with_law(spec: ModelSpec, bands: Sequence[Observation], options: ImagingOptions) -> ModelSpec:
    if options.law is None or options.law.strip().lower() == "polynomial":
        return spec
    if options.order is not None:
        raise ChibiError("order is that of the polynomial: give either order or law")
    piece = parse_piece(options.law)
    if piece.name in LAWS.built_in:
        piece = parse_piece(options.law, by_key=_LAW_UNITS)
    maps = tuple(LAWS.make(piece, spec.reference_frequency).maps)
    if not 0 < len(maps) <= MAX_LAW_MAPS:
        raise ChibiError(f"a law has 1 to {MAX_LAW_MAPS} maps, not {len(maps)}")
    if len({band.band_frequency for band in bands}) < 2:
        raise ChibiError("a spectral law needs bands at two frequencies or more")
    spec = replace(spec, law=piece, law_maps=maps, order=len(maps))
    _check_law(spec, bands)
    return spec


def _check_law(spec: ModelSpec, bands: Sequence[Observation]) -> None:
    """A wrong slope would only show as a sampler that crawls."""
    law, random = spec.log_ratio(), np.random.default_rng(0)
    log_frequency = np.log([[band.band_frequency / spec.reference_frequency] for band in bands])
    usual, scale = np.array([(each.centre, each.scale) for each in spec.maps]).T[..., None]
    maps = usual + scale * random.normal(size=(1, spec.order, 16))
    value, pullback = law(maps, log_frequency)
    weights = random.normal(size=value.shape)
    for n, (each, slope) in enumerate(zip(spec.maps, pullback(weights)[0], strict=True)):
        step = 1e-5 * scale * np.eye(spec.order)[n, :, None]
        rise = law(maps + step, log_frequency)[0] - law(maps - step, log_frequency)[0]
        if not np.allclose(np.sum(weights * rise, axis=1) / 2e-5, slope * each.scale, 1e-3, 1e-6):
            raise ChibiError(f"the law's slope by {each.name} is not the derivative of its value")
        if not np.any(np.abs(slope) * each.scale > _UNSEEN):
            raise ChibiError(f"no band sees {each.name}: check the law's frequencies")


def _with_large_scale(
    spec: ModelSpec, bands: Sequence[Observation], options: ImagingOptions, notes: list[str]
) -> ModelSpec:
    if options.large_scale is None:
        return spec
    fwhm = positive(units.angle(options.large_scale, "large_scale"), "large_scale")
    seen = [
        np.abs(b.visibility[gaussian_fall(fwhm, b.baseline_length) < _LAST_SEEN]) for b in bands
    ]
    brightest = max(np.concatenate(seen), default=0.0)
    if not (brightest or options.total_flux):
        raise ChibiError(
            f"no baseline sees a large-scale component of {options.large_scale}: "
            "lower uv_min, narrow the component, or give total_flux"
        )
    measured = (_measurement(each)[0] for each in options.total_flux.values())
    scale = float(max([brightest, *measured]))
    notes.append(f"large-scale flux half-normal, of scale {scale:.3g} Jy: the most that is seen")
    return replace(spec, large_scale_fwhm=fwhm, large_scale_flux=scale)


def _with_total_flux(
    spec: ModelSpec, bands: Sequence[Observation], options: ImagingOptions
) -> ModelSpec:
    if not options.total_flux:
        return spec
    frequencies = np.array([band.band_frequency for band in bands])
    measured: list[tuple[float, float] | None] = [None] * len(bands)
    for text, value in options.total_flux.items():
        gaps = np.abs(frequencies / positive(units.frequency(text, "total_flux"), "total_flux") - 1)
        band = int(gaps.argmin())
        if gaps[band] > WIDEST_BAND:
            known = ", ".join(f"{each / 1e9:.5g}GHz" for each in frequencies)
            raise ChibiError(f"total_flux names {text}, and the bands are at {known}")
        if measured[band]:
            raise ChibiError(f"total_flux is given twice for the band near {text}")
        is_held = not (spec.flux_prior or spec.large_scale_fwhm or "flux" in options.prior)
        if is_held and (frequencies[band] == spec.reference_frequency or not spec.order):
            raise ChibiError(f"flux fixes what total_flux measures at {text}: leave one out")
        measured[band] = _measurement(value)
    return replace(spec, total_flux=tuple(measured))


def _measurement(text: str) -> tuple[float, float]:
    parts = re.split(r"\+/?-|±", text)
    if len(parts) != 2:
        raise ChibiError(f"a total flux needs its error, as 2.45+-0.05 or 2.45+-2%, not {text!r}")
    flux = positive(units.flux(parts[0], "total_flux"), "total_flux")
    error = units.flux(parts[1].strip().removesuffix("%"), "the error of total_flux")
    unit = flux / 100 if parts[1].strip().endswith("%") else 1.0
    return flux, positive(error * unit, "the error of total_flux")


def _with_priors(
    spec: ModelSpec, bands: Sequence[Observation], options: ImagingOptions
) -> ModelSpec:
    table = scalars_of(spec, len(bands), beam_in_pixels(bands, spec.grid))
    priors: dict[str, Piece] = {}
    # An entry such as sigma[0] sorts after the whole array, and so wins over it.
    for name, text in sorted(options.prior.items()):
        scalar, entries = _named(name.strip().lower(), table)
        if scalar.link is None or not scalar.link.span:
            raise ChibiError(f"{name} takes a prior only within bounds: give it a bound")
        priors |= dict.fromkeys(entries, parse_piece(text, scalar.unit))
    spec = replace(spec, priors=priors)
    if not joint_prior(table, spec, Backend()).size:
        raise ChibiError("every parameter of the sky is fixed, so there is nothing to sample")
    return spec


def _named(name: str, table: Sequence[Scalar]) -> tuple[Scalar, list[str]]:
    for scalar in table:
        if scalar.name in (name, f"{name}_{scalar.unit}"):
            return scalar, scalar.entries
        if name in scalar.entries:
            return scalar, [name]
    known = [entry for scalar in table for entry in scalar.entries]
    like = difflib.get_close_matches(name, known) or known
    raise ChibiError(f"this model has no {name!r} to put a prior on. It has {', '.join(like)}")
