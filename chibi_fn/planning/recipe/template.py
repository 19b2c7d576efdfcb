"""A template or a FITS image as the mean image, or as the whole sky."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.catalogue import MAX_COMPONENTS, SUMS
from chibi_fn.images.grid import UAS, Grid
from chibi_fn.images.resample import regrid
from chibi_fn.images.shapes import CONSTANT
from chibi_fn.images.template import Template
from chibi_fn.images.text import rounded
from chibi_fn.io.fits_image import read_image
from chibi_fn.io.run.decision import Decision
from chibi_fn.model.piece import Call
from chibi_fn.model.sky.template import IMAGE, TemplateMean, TemplateParameter, template_of
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.piece_text import parse_call
from chibi_fn.planning.template_options import build_template
from chibi_fn.vida.features import column_of
from chibi_fn.vida.space import parameter_space

LEAST_PIXELS = 1.5
"""A template is taken at the pixel centres, which a narrower feature would slip between."""
WIDEST_RIPPLE = 0.1
"""In fields of view."""
_LEAST_OVERLAP = 0.01


def template_mean(template: str, grid: Grid, **options: Any) -> TemplateMean | None:
    """A raster's mean image, from a name such as `ring`.

    `options` are `fix`, `bound`, `mean_image`, `raster` and `gains`, as `image` takes them.
    """
    return choose_template(grid, ImagingOptions(template=template, **options), [])


def choose_template(
    grid: Grid, options: ImagingOptions, decisions: list[Decision]
) -> TemplateMean | None:
    text = options.template or (IMAGE if options.mean_image else "")
    if not text:
        if options.fix or options.bound or not options.raster:
            raise ChibiError("fix, bound and no raster apply to a template: give one")
        return None
    if options.mean_fwhm is not None:
        raise ChibiError("mean_fwhm is that of the Gaussian, which a template or image replaces")
    pieces = _pieces(text, options.raster, decisions)
    if any(each.name == IMAGE for each in pieces) != bool(options.mean_image):
        raise ChibiError("the template named image, and only it, needs --mean-image FILE")
    pixels = _regridded(str(options.mean_image), grid, decisions) if options.mean_image else None
    bounds = {name: _ends(name, each) for name, each in options.bound.items()}
    template = build_template(template_of(pieces, pixels, grid), options.fix, bounds, None, None)
    template = _held_in_place(template, options.gains, decisions)
    return TemplateMean(pieces, _parameters(template, grid), pixels)


def _pieces(text: str, raster: bool, decisions: list[Decision]) -> tuple[Call, ...]:
    terms = re.split(r"\+(?=\s*[a-zA-Z])", text)
    if len(terms) > MAX_COMPONENTS:
        raise ChibiError(f"a template can sum at most {MAX_COMPONENTS} names")
    pieces = [parse_call(each) for term in terms for each in _summed(term)]
    kept = [each for each in pieces if each.name != CONSTANT.name]
    if raster and 0 < len(kept) < len(pieces):
        decisions.append(
            Decision("template without its constant", None, "the mean image's floor is one")
        )
        return tuple(kept)
    return tuple(pieces)


def _summed(term: str) -> list[str]:
    name = term.strip().lower()
    return SUMS[name].split("+") if name in SUMS else [term]


def _ends(name: str, text: str) -> tuple[str, str]:
    if text.count(":") != 1:
        raise ChibiError(f"the bound of {name} is LOW:HIGH, not {text!r}")
    lower, upper = text.split(":")
    return lower, upper


def _regridded(path: str, grid: Grid, decisions: list[Decision]) -> HostArray:
    given = read_image(path)
    light = np.where(np.isfinite(given.pixels), np.maximum(given.pixels, 0), 0.0)
    pixels: HostArray = regrid(light.astype(float), given.grid, grid)
    if not pixels.sum() > _LEAST_OVERLAP * light.sum():
        raise ChibiError(f"{path} has almost no positive flux in the field: check fov and centre")
    decisions.append(
        Decision(
            "mean_image regridded",
            None,
            f"{pixels.sum() / light.sum():.0%} of it lies in the field",
        )
    )
    return pixels


def _held_in_place(template: Template, has_gains: bool, decisions: list[Decision]) -> Template:
    """Gains absorb a shift of the whole, and an image is meant to stay where it is."""
    for index, (prefix, shape) in enumerate(zip(template.prefixes, template.shapes, strict=True)):
        if shape.centred and (shape.name == IMAGE or (has_gains and index == template.main)):
            for name in sorted({f"{prefix}x", f"{prefix}y"} - set(template.bounds)):
                template = template.fix(name, 0.0)
                reason = "the image stays put" if shape.name == IMAGE else "gains hide the position"
                decisions.append(Decision(f"{name} fixed at", 0, reason))
    return template


def _parameters(template: Template, grid: Grid) -> tuple[TemplateParameter, ...]:
    space, found = parameter_space(template, grid), []
    for index, parameter in enumerate(template.parameters):
        column, is_bounded = column_of(parameter), parameter.name in template.bounds
        unit = column.name.removeprefix(parameter.name).lstrip("_")
        named = TemplateParameter(parameter.name, unit, column.unit)
        if space.takes_rest[index]:
            found.append(replace(named, shares=True))
        elif column.period and not is_bounded:
            found.append(replace(named, period=column.period))
        else:
            ends = _range(
                template, index, grid, float(space.lower[index]), float(space.upper[index])
            )
            found.append(replace(named, lower=ends[0] / column.unit, upper=ends[1] / column.unit))
    if sum(own.upper for own, is_flux in zip(found, space.is_flux, strict=True) if is_flux) > 1:
        raise ChibiError("the upper bounds of the flux fractions must sum to 1 or less")
    return tuple(found)


def _range(
    template: Template, index: int, grid: Grid, lower: float, upper: float
) -> tuple[float, float]:
    """Narrower than that of a fit, since here it is the prior."""
    parameter, field = template.parameters[index], max(grid.nx * grid.dx, grid.ny * grid.dy)
    is_background = template.shapes[template.owners[index]].background
    if parameter.name not in template.bounds and not is_background:
        upper = min(
            upper, {"length": field, "ripple": WIDEST_RIPPLE * field}.get(parameter.kind, upper)
        )
    if parameter.kind == "length":
        least = LEAST_PIXELS * max(grid.dx, grid.dy)
        asked = template.bounds.get(parameter.name, (upper,))[0]
        if asked < least * (1 - 1e-9):
            raise ChibiError(
                f"{parameter.name} must reach {LEAST_PIXELS} pixels, which is "
                f"{rounded(1.005 * least / UAS, 3):g}uas: raise it or its lower bound, "
                "or use finer pixels"
            )
        lower = asked if parameter.name in template.bounds else max(lower, least)
    if not np.isfinite(upper - lower):
        raise ChibiError(f"{parameter.name} has no limits of its own: give it a bound")
    return lower, upper
