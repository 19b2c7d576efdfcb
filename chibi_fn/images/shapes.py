"""The template components other than rings."""

import math
from dataclasses import dataclass, replace

import numpy as np

from chibi_fn.backend import Array, HostArray, namespace
from chibi_fn.backend.primitives import clamp
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import FWHM_PER_SIGMA, Grid
from chibi_fn.images.outlines import ELLIPSE, azimuth, circular, stretched
from chibi_fn.images.resample import interpolate
from chibi_fn.images.shape import Parameter, Shape, Values, angle, length, number
from chibi_fn.images.slopes import Sloped, bell, chain, merge


def _constant(values: Values, x: Array, y: Array) -> Sloped:
    return Sloped(namespace(x).ones_like(x), {})


def _half_at_one(radius: Sloped) -> Sloped:
    value = bell(radius.value * (FWHM_PER_SIGMA / 2))
    return Sloped(value, chain(radius, value * radius.value * -math.log(4)))


def _gaussian(values: Values, x: Array, y: Array) -> Sloped:
    """exp(−p²/2σa² − q²/2σb²), where the FWHM is that of √(σa σb)."""
    return _half_at_one(stretched(values, x, y, "fwhm"))


def _round_gaussian(values: Values, x: Array, y: Array) -> Sloped:
    return _half_at_one(circular(values, x, y, "fwhm"))


def _disk(values: Values, x: Array, y: Array) -> Sloped:
    """1 inside `radius`, then a Gaussian edge of FWHM `width` (eq. 1)."""
    distance, flat = circular(values, x, y, "width"), 2 * values["radius"] / values["width"]
    by_flat = {"radius": -2 / values["width"], "width": flat / values["width"]}
    beyond = namespace(x).maximum(distance.value - flat, 0.0)
    return _half_at_one(Sloped(beyond, merge(distance.slopes, by_flat)))


def _disk_diameter(values: Values) -> Array:
    """Across the half-brightness contour (eq. 14)."""
    return 2 * values["radius"] + values["width"]


def _spiral(values: Values, x: Array, y: Array) -> Sloped:
    """exp(−Δr²/2σ² − 2ϑ²/δφ²) about the arm r₀ exp(kϑ), with k the tangent of the pitch."""
    xp = namespace(x)
    around, growth = azimuth(x, y, values["radius"]), xp.tan(values["pitch"]) + 1e-20
    phase = xp.atan2(around.sin, around.cos) - values["angle"]
    winding = _nearest_turn(around.turn.value / values["radius"], phase, growth)
    arm = values["radius"] * xp.exp(clamp(growth * winding, -50.0, 50.0))
    across = (around.turn.value - arm) * (FWHM_PER_SIGMA / values["width"])
    along = 2 * winding / values["extent"]
    value = bell(xp.sqrt(across * across + along * along))
    by_arm = value * across * (FWHM_PER_SIGMA / values["width"])
    by_winding = by_arm * arm * growth - 2 * value * along / values["extent"]
    slopes = {
        "x": by_arm * around.sin,
        "y": by_arm * around.cos,
        "radius": by_arm * arm / values["radius"],
        "pitch": by_arm * arm * winding * (1 + growth * growth),
        "width": value * across * across / values["width"],
        "extent": value * along * along / values["extent"],
        "angle": -by_winding,
    }
    return Sloped(value, merge(slopes, chain(around.turn, by_winding)))


def _nearest_turn(radius: Array, phase: Array, growth: Array) -> Array:
    """The unwrapped angle at which the arm exp(growth ϑ) passes closest along each point's ray."""
    xp = namespace(radius)
    before = phase + math.tau * xp.floor((xp.log(radius) / growth - phase) / math.tau)
    gaps = [
        xp.abs(radius - xp.exp(xp.minimum(growth * each, 50.0)))
        for each in (before, before + math.tau)
    ]
    return xp.where(gaps[0] <= gaps[1], before, before + math.tau)


def _spiral_curvature(values: Values) -> Array:
    """κ, from k = √(1 − κ²)/κ."""
    return namespace(values["pitch"]).cos(values["pitch"])


CONSTANT = Shape("constant", (), _constant, background=True, centred=False)
GAUSSIAN = Shape("gaussian", (length("fwhm"), *ELLIPSE), _gaussian)
ROUND_GAUSSIAN = Shape("round-gaussian", (length("fwhm"),), _round_gaussian)
LARGE_GAUSSIAN = replace(
    GAUSSIAN,
    name="large-gaussian",
    own=(length("fwhm", (4.0, 8.0), least=0.4), *ELLIPSE),
    background=True,
)
DISK = Shape(
    "disk",
    (length("radius", (0.5, 0.9)), length("width", (0.5, 1.0))),
    _disk,
    derived=((length("diameter"), _disk_diameter),),
)
SPIRAL = Shape(
    "spiral",
    (
        length("radius", (0.7, 1.4)),
        Parameter("pitch", "angle", (-1.4, 1.4), (-0.6, 0.6)),
        length("width", (0.4, 0.8)),
        Parameter("extent", "angle", (0.1, 20 * math.pi), (2.0, 7.0)),
        angle("angle"),
    ),
    _spiral,
    hollow=True,
    rugged=True,
    derived=((number("curvature", (0.0, 1.0)), _spiral_curvature),),
)


@dataclass(frozen=True)
class _ImageFormula:
    grid: Grid

    def __call__(self, values: Values, x: Array, y: Array) -> Array:
        xp, grid = namespace(x), self.grid
        column = (x - grid.x0) / grid.dx + (grid.nx - 1) / 2
        row = (y - grid.y0) / grid.dy + (grid.ny - 1) / 2
        found = interpolate(values["pixels"], xp.reshape(column, (-1,)), xp.reshape(row, (-1,)))
        return xp.reshape(found, x.shape) + 1e-80


def image_shape(pixels: HostArray, grid: Grid) -> Shape:
    """The image `[y, x]`, interpolated linearly and free to shift by `x` and `y`."""
    light = np.where(np.isfinite(pixels), np.maximum(pixels, 0), 0)
    if not light.any():
        raise ChibiError("the template image has no positive pixel")
    light = light / light.sum()
    centroid = float(light.sum(axis=0) @ grid.x), float(light.sum(axis=1) @ grid.y)
    return Shape(
        "image", (), _ImageFormula(grid), rugged=True, anchor=centroid, tables={"pixels": light}
    )
