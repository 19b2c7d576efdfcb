"""The smallest grid that holds the source and resolves it."""

import math
from collections.abc import Sequence

import numpy as np

from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.images.text import angle_text
from chibi_fn.inference.trial.components import Box
from chibi_fn.inference.trial.survey import MARGIN, Survey
from chibi_fn.model.posterior import beam
from chibi_fn.workflows.options import (
    MAX_PIXELS,
    ImagingOptions,
    angles,
    pair,
    positive,
    whole_number,
)

FEWEST_PIXELS = 44
"""Across a square field. Fewer save no time, and draw a small source crudely."""
_SPLINE_PIXELS = 0.5
"""Smooth pixel shapes need pixels this much smaller than points do."""
_MOST_CURVATURE = 0.1
"""Radians of phase that a flat field may neglect, in its corner, on nine baselines in ten."""


def choose_grid(survey: Survey, options: ImagingOptions, notes: list[str]) -> Grid:
    shape = None
    if options.pixels is not None:
        shape = [whole_number(n, "pixels", 4, MAX_PIXELS) for n in pair(options.pixels, "pixels")]
    centre = None if options.centre is None else angles(options.centre, "centre")
    if options.fov is None:
        return _fitted_grid(survey, shape, centre, options, notes)
    fov = angles(options.fov, "fov")
    positive(min(fov), "fov")
    if shape is None:
        _counts(fov, beam(survey.bands) / 2)  # Refuses a hopeless field before any trial.
        shape = _counts(fov, _pixel(survey, fov, options))
        notes.append(_pixels_note(shape, fov[0] / shape[0], survey))
    return Grid(shape[0], shape[1], fov[0] / shape[0], fov[1] / shape[1], *(centre or (0.0, 0.0)))


def _fitted_grid(
    survey: Survey,
    shape: list[int] | None,
    centre: tuple[float, float] | None,
    options: ImagingOptions,
    notes: list[str],
) -> Grid:
    box = _emission(survey)
    if centre is not None:
        box = box.beside(box.moved(*2 * np.subtract(centre, box.middle)))
    if shape is None:
        pixel = _pixel(survey, box.sides, options)
        # With one pixel to spare, since the middle is yet to move.
        counts = _counts([side + pixel for side in box.sides], pixel)
    else:
        pixel, counts = max(side / n for side, n in zip(box.sides, shape, strict=True)), shape
    middle = centre or _with_pixel_on(survey.source, box.middle, counts, pixel)
    grid = Grid(counts[0], counts[1], pixel, pixel, middle[0], middle[1])
    _require_flat(survey.bands, grid)
    notes.append(
        f"fov {_pair_text([pixel * n for n in counts])}: it holds the emission that a trial fit "
        f"needs, with {MARGIN} beams to spare"
    )
    if centre is None:
        notes.append(f"centre {_pair_text(middle)}: the middle of that emission")
    if shape is None:
        notes.append(_pixels_note(counts, pixel, survey))
    return grid


def _emission(survey: Survey) -> Box:
    if not survey.found_source:
        uncalibrated = "If they are not self-calibrated, leave out --no-gains. "
        raise ChibiError(
            f"no compact source explains these data: a trial fit leaves {survey.unexplained:.0%} "
            f"of the signal. {'' if survey.has_gains else uncalibrated}The emission may fill a "
            "field too wide to image, some rows may be wild, or the weights may be far too high. "
            "To try even so, give --fov, and --noise-scale for wrong weights"
        )
    return survey.box


def _pixel(survey: Survey, sides: Sequence[float], options: ImagingOptions) -> float:
    pixel = survey.pixel(beam(survey.bands), math.sqrt(math.prod(sides)) / FEWEST_PIXELS)
    if options.pixel_shape == "bspline":
        return min(pixel, max(_SPLINE_PIXELS * pixel, beam(survey.bands) / 8))
    return pixel


def _counts(sides: Sequence[float], pixel: float) -> list[int]:
    counts = [4 * math.ceil(side / pixel / 4 - 1e-6) for side in sides]
    if max(counts) > MAX_PIXELS:
        raise ChibiError(
            f"a field of {_pair_text(sides)} needs {max(counts)} pixels, and the limit is "
            f"{MAX_PIXELS}: give a smaller --fov, or lower the resolution with --uv-max"
        )
    return counts


def _with_pixel_on(
    point: Sequence[float], middle: Sequence[float], counts: Sequence[int], pixel: float
) -> list[float]:
    """The nearest middle that puts a pixel on `point`, as an unresolved core needs."""
    half = (np.array(counts) - 1) / 2
    steps = np.round(np.subtract(middle, point) / pixel - half) + half
    return [float(each) for each in point + pixel * steps]


def _require_flat(bands: Sequence[Observation], grid: Grid) -> None:
    squared = np.abs(grid.x).max() ** 2 + np.abs(grid.y).max() ** 2
    depths = [np.quantile(np.abs(band.w), 0.9) for band in bands if band.w is not None]
    if math.pi * squared * max(depths, default=0) > _MOST_CURVATURE:
        raise ChibiError(
            f"the emission reaches {angle_text(math.sqrt(squared))} from the phase centre, where "
            "the sky's curvature matters, and only flat fields are imaged: give a smaller --fov"
        )


def _pixels_note(shape: Sequence[int], pixel: float, survey: Survey) -> str:
    reason = "the fewest on which the trial's source still fits"
    if math.prod(shape) < (FEWEST_PIXELS + 8) ** 2:
        reason = "fewer would save no time"
    return f"pixels {shape[0]}x{shape[1]}: {beam(survey.bands) / pixel:.2g} to a beam, {reason}"


def _pair_text(values: Sequence[float]) -> str:
    return ",".join(map(angle_text, values))
