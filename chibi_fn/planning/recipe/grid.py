"""The smallest grid that holds the source and resolves it."""

import math
from collections.abc import Sequence

import numpy as np

from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.images.text import angle_text
from chibi_fn.inference.trial.components import Box
from chibi_fn.inference.trial.survey import Survey
from chibi_fn.io.run.decision import Decision
from chibi_fn.io.units import angles, pair, positive
from chibi_fn.planning.options import ImagingOptions, whole_number

MAX_PIXELS = 2048
FEWEST_PIXELS = 44
"""Across a square field. Fewer save no time, and draw a small source crudely."""
_SPLINE_PIXELS = 0.5
"""Smooth pixel shapes need pixels this much smaller than points do."""
_MOST_CURVATURE = 0.1
"""Radians of phase that a flat field may neglect, in its corner, on nine baselines in ten."""


def choose_grid(survey: Survey, options: ImagingOptions, decisions: list[Decision]) -> Grid:
    shape = None
    if options.pixels is not None:
        shape = [whole_number(n, "pixels", 4, MAX_PIXELS) for n in pair(options.pixels, "pixels")]
    centre = None if options.centre is None else angles(options.centre, "centre")
    if options.fov is None:
        return _fitted_grid(survey, shape, centre, options, decisions)
    fov = angles(options.fov, "fov")
    positive(min(fov), "fov")
    middle = centre or (0.0, 0.0)
    # Before any trial, which a hopeless field would only slow.
    require_flat(survey.bands, Grid(2, 2, *fov, *middle), "the field")
    if shape is not None:
        return Grid(shape[0], shape[1], fov[0] / shape[0], fov[1] / shape[1], *middle)
    _counts(fov, survey.beam / 2)
    counts = _counts(fov, _pixel(survey, fov, options))
    # Square, since some programs take any pixel to be. One side may gain part of one.
    pixel = min(side / count for side, count in zip(fov, counts, strict=True))
    counts = _counts(fov, pixel, multiple=1)
    decisions.append(_pixels_decision(counts, pixel, survey))
    return Grid(counts[0], counts[1], pixel, pixel, *middle)


def _fitted_grid(
    survey: Survey,
    shape: list[int] | None,
    centre: tuple[float, float] | None,
    options: ImagingOptions,
    decisions: list[Decision],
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
    require_flat(survey.bands, grid, "the emission")
    reason = "it holds all the emission that a trial fit finds, out to where that fades"
    decisions.append(Decision("fov", [pixel * n for n in counts], reason, "angles"))
    if centre is None:
        decisions.append(Decision("centre", list(middle), "the middle of that emission", "angles"))
    if shape is None:
        decisions.append(_pixels_decision(counts, pixel, survey))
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
    pixel = survey.pixel(math.sqrt(math.prod(sides)) / FEWEST_PIXELS)
    if options.pixel_shape == "bspline":
        return min(pixel, max(_SPLINE_PIXELS * pixel, survey.beam / 8))
    return pixel


def _counts(sides: Sequence[float], pixel: float, multiple: int = 4) -> list[int]:
    counts = [multiple * math.ceil(side / pixel / multiple - 1e-6) for side in sides]
    if max(counts) > MAX_PIXELS:
        raise ChibiError(
            f"a field of {','.join(map(angle_text, sides))} needs {max(counts)} pixels, "
            f"and the limit is {MAX_PIXELS}: give a smaller --fov, or lower the resolution "
            "with --uv-max"
        )
    return counts


def _with_pixel_on(
    point: Sequence[float], middle: Sequence[float], counts: Sequence[int], pixel: float
) -> list[float]:
    """The nearest middle that puts a pixel on `point`, as an unresolved core needs."""
    half = (np.array(counts) - 1) / 2
    steps = np.round(np.subtract(middle, point) / pixel - half) + half
    return [float(each) for each in point + pixel * steps]


def require_flat(bands: Sequence[Observation], grid: Grid, what: str) -> None:
    squared = np.abs(grid.x).max() ** 2 + np.abs(grid.y).max() ** 2
    depths = [np.quantile(np.abs(band.w), 0.9) for band in bands if band.w is not None]
    if math.pi * squared * max(depths, default=0) > _MOST_CURVATURE:
        raise ChibiError(
            f"{what} reaches {angle_text(math.sqrt(squared))} from the phase centre, where "
            "the sky's curvature matters, and only flat fields are imaged: give a smaller --fov"
        )


def _pixels_decision(shape: Sequence[int], pixel: float, survey: Survey) -> Decision:
    reason = "the fewest on which the trial's source still fits"
    if math.prod(shape) < (FEWEST_PIXELS + 8) ** 2:
        reason = "fewer would save no time"
    return Decision(
        "pixels", list(shape), f"{survey.beam / pixel:.2g} to a beam, {reason}", "shape"
    )
