"""Flux and spectral index with error bars: in regions, and along a jet's ridge line."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray

from chibi_fn.analysis import regions as geometry
from chibi_fn.analysis.moments import Moments
from chibi_fn.analysis.regions import Region
from chibi_fn.analysis.restoring import Beam
from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import FWHM_PER_SIGMA, MAS, Grid
from chibi_fn.io import units
from chibi_fn.io.units import Quantity
from chibi_fn.workflows.options import angles
from chibi_fn.workflows.results import FITTED, Results, Source, listed, open_results

Regions: TypeAlias = str | Sequence[str] | Mapping[str, str | HostArray]

MAX_REGIONS, MAX_RIDGE_POINTS = 64, 4096
_FORMS = (
    "all, circle:EAST,NORTH,RADIUS, box:EAST,NORTH,WIDTH,HEIGHT[,ANGLE] "
    "or ellipse:EAST,NORTH,MAJOR,MINOR,ANGLE"
)


def measure_regions(run: Source, regions: Regions = "all") -> xarray.Dataset:
    """The flux in Jy at each band, and α between the outer bands, with their deviations.

    A region is text such as `core=circle:0mas,0mas,1mas`. A mapping takes names to such shapes or
    to masks `[y, x]`. Positions are those of the centred maps.
    """
    results = open_results(run)
    weights = region_weights(regions, results.run.grid)
    stack = np.stack(list(weights.values()))
    found = _columns(results, lambda images: np.tensordot(images, stack, ((1, 2), (1, 2))), "flux")
    return _table("region", {"region": np.array(list(weights), object), **found})


def region_weights(regions: Regions, grid: Grid) -> dict[str, HostArray]:
    named: list[tuple[str, Any]]
    if isinstance(regions, Mapping):
        named = list(regions.items())
    else:
        texts = (
            each.rpartition("=") for each in ([regions] if isinstance(regions, str) else regions)
        )
        named = [(name.strip() or shape, shape) for name, _, shape in texts]
    if not 0 < len(named) == len(dict(named)) <= MAX_REGIONS:
        raise ChibiError(f"give 1 to {MAX_REGIONS} regions, each with a name of its own")
    weights = {name: _weights(shape, grid) for name, shape in named}
    for name, each in weights.items():
        if not each.any():
            raise ChibiError(f"the region {name} covers no pixel of the field")
    return weights


def _weights(shape: str | HostArray, grid: Grid) -> HostArray:
    if isinstance(shape, str):
        is_all = shape.strip().lower() == "all"
        return np.ones(grid.shape) if is_all else _region(shape).coverage(grid)
    mask = np.asarray(shape, float)
    if mask.shape != grid.shape or not ((mask >= 0) & (mask <= 1)).all():
        raise ChibiError(f"a mask has the shape {grid.shape}, and values from 0 to 1")
    return mask


def _region(text: str) -> Region:
    found = re.fullmatch(r"\s*(\w+)\s*[:(](.*?)\)?\s*", text)
    shape, parts = (found[1].lower(), listed(found[2])) if found else ("", [])
    match shape, [0.0 if each == "0" else units.angle(each, "a region") for each in parts]:
        case "circle", [east, north, radius]:
            region = Region(east, north, 2 * radius, 2 * radius)
        case "ellipse", [east, north, major, minor, angle]:
            region = Region(east, north, major, minor, angle)
        case "box", [east, north, width, height, *turn] if len(turn) < 2:
            region = Region(east, north, height, width, sum(turn), is_box=True)
        case _:
            raise ChibiError(f"a region is {_FORMS}, not {text!r}")
    if min(region.length, region.width) <= 0:
        raise ChibiError(f"the size of {text!r} must be positive")
    return region


def measure_ridge(
    run: Source, *, beam: Quantity = FITTED, through: Sequence[Quantity] = ()
) -> xarray.Dataset:
    """Brightness in Jy/beam at each band, and α, every half beam along a jet, with deviations.

    The line is traced from the peak of the mean image, or runs `through` points such as
    `"-2mas,1mas"`. The beam is made circular, keeping its area.
    """
    results = open_results(run)
    circular, grid = results.beam(beam).circular, results.run.grid
    width = circular.major
    if width < max(grid.dx, grid.dy):
        raise ChibiError("a ridge line needs a beam at least a pixel wide")
    points = ridge_points(results, circular, through)
    columns, rows = (
        np.exp(-0.5 * ((at[:, None] - axis) * FWHM_PER_SIGMA / width) ** 2)
        for at, axis in zip(points.T, (grid.x, grid.y), strict=True)
    )
    found = _columns(results, lambda images: np.sum(rows @ images * columns, -1), "brightness")
    place = {
        "distance_mas": geometry.distances_along(points) / MAS,
        **dict(zip(("east_mas", "north_mas"), points.T / MAS, strict=True)),
        "beam_mas": np.full(len(points), width / MAS),
    }
    return _table("point", place | found)


def ridge_points(results: Results, beam: Beam, through: Sequence[Quantity] = ()) -> HostArray:
    """`[points, 2]`, x then y in radians, for a circular `beam`."""
    grid, width = results.run.grid, beam.major
    if len(through):
        return geometry.spaced(_corners(through, grid, width), width / 2)
    mean = results.image(beam=beam).linear.mean
    return geometry.trace_ridge(mean, results.emission(beam), grid, width)


def _corners(through: Sequence[Quantity], grid: Grid, beam: float) -> HostArray:
    if isinstance(through, str) or len(through) < 2:
        raise ChibiError("a line runs through two points or more")
    corners = points_in_field(through, grid, "a point of the line")
    if geometry.distances_along(corners)[-1] > MAX_RIDGE_POINTS * beam / 2:
        raise ChibiError(f"the line is over {MAX_RIDGE_POINTS // 2} beams long")
    return corners


def points_in_field(points: Sequence[Quantity], grid: Grid, name: str) -> HostArray:
    """`[points, 2]`, x then y in radians, from such as `"-2mas,1mas"`."""
    found = np.array([angles(each, name) for each in points])
    half_field = np.array([grid.nx * grid.dx, grid.ny * grid.dy]) / 2
    if (np.abs(found - [grid.x0, grid.y0]) > half_field).any():
        raise ChibiError(f"{name} lies outside the field")
    return found


def _columns(
    results: Results, measure: Callable[[HostArray], HostArray], quantity: str
) -> dict[str, HostArray]:
    """Each draw is measured whole, so the errors hold the correlations between pixels."""
    bands, found = results.run.frequencies, Moments()
    for draws in results.chunks():
        parts = draws.measured(measure, bands), draws.terms(measure, bands)
        found = found.including(np.concatenate(parts, axis=1))
    names = [f"{quantity}_band{n + 1}" for n in range(len(bands))]
    names += [each.name for each in results.run.description.model.maps]
    columns: dict[str, HostArray] = {}
    count = found.mean.shape[1]
    for name, mean, deviation in zip(names, found.mean, found.deviation, strict=True):
        columns |= {name: mean, f"{name}_std": deviation}
    columns |= {f"frequency_band{n + 1}_hz": np.full(count, each) for n, each in enumerate(bands)}
    return columns | {"converged": np.full(count, results.summary.converged)}


def _table(rows: str, columns: Mapping[str, HostArray]) -> xarray.Dataset:
    return xarray.Dataset({name: (rows, values) for name, values in columns.items()})
