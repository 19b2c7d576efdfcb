"""Flux and spectral index with error bars: in regions, and along a jet's ridge line.

What the maps would mask is NaN here, with False in its column `_measured`: it is only the prior's.
"""

import re
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import xarray

from chibi_fn.analysis.maps import regions as geometry
from chibi_fn.analysis.maps import spectra
from chibi_fn.analysis.maps.moments import Moments
from chibi_fn.analysis.maps.regions import Region
from chibi_fn.analysis.maps.restoring import Beam
from chibi_fn.analysis.maps.sums import along_line, measured_in, summed, traced_ridge
from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import MAS, Grid
from chibi_fn.io import units
from chibi_fn.io.units import Quantity, angles
from chibi_fn.reporting.results import FITTED, Results, Source, listed, open_results

Regions: TypeAlias = str | Sequence[str] | Mapping[str, str | HostArray]

MAX_REGIONS, MAX_RIDGE_POINTS = 64, 4096
_FORMS = (
    "all, circle:EAST,NORTH,RADIUS, box:EAST,NORTH,WIDTH,HEIGHT[,ANGLE] "
    "or ellipse:EAST,NORTH,MAJOR,MINOR,ANGLE"
)


def measure_regions(
    run: Source, regions: Regions = "all", *, beam: Quantity = FITTED
) -> xarray.Dataset:
    """The flux in Jy at each band, and α between the outer bands, with their deviations.

    A region is text such as `core=circle:0mas,0mas,1mas`. A mapping takes names to such shapes or
    to masks `[y, x]`. Positions are those of the centred maps. The maps restored with `beam` say
    what is measured; it changes no value.
    """
    results = open_results(run)
    grid, restoring = results.run.grid, results.beam(beam)
    shapes = _shapes(regions, grid)
    weights = np.stack(list(_weights(shapes, grid).values()))
    found = summed(results, lambda images: np.tensordot(images, weights, ((1, 2), (1, 2))))
    within = [not isinstance(each, Region) or each.lies_within(grid) for each in shapes.values()]
    columns = _columns(results, "flux", found, measured_in(results, weights, found, restoring))
    place = {"region": np.array(list(shapes), object), "within_field": np.array(within)}
    return _table("region", place | columns)


def region_weights(regions: Regions, grid: Grid) -> dict[str, HostArray]:
    """`[y, x]` for each region: the share of each pixel that it holds."""
    return _weights(_shapes(regions, grid), grid)


def _shapes(regions: Regions, grid: Grid) -> dict[str, Region | HostArray]:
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
    return {name: _shape(given, grid) for name, given in named}


def _weights(shapes: Mapping[str, Region | HostArray], grid: Grid) -> dict[str, HostArray]:
    weights = {
        name: each.coverage(grid) if isinstance(each, Region) else each
        for name, each in shapes.items()
    }
    for name, each in weights.items():
        if not each.any():
            raise ChibiError(f"the region {name} covers no pixel of the field")
    return weights


def _shape(given: str | HostArray, grid: Grid) -> Region | HostArray:
    if isinstance(given, str):
        return np.ones(grid.shape) if given.strip().lower() == "all" else _region(given)
    mask = np.asarray(given, float)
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
    results.require_source("ridge line")
    circular, grid = results.beam(beam).circular, results.run.grid
    width = circular.major
    if width < max(grid.dx, grid.dy):
        raise ChibiError("a ridge line needs a beam at least a pixel wide")
    points = ridge_points(results, circular, through)
    found, measured = along_line(results, points, circular)
    place = {
        "distance_mas": geometry.distances_along(points) / MAS,
        **dict(zip(("east_mas", "north_mas"), points.T / MAS, strict=True)),
        "beam_mas": np.full(len(points), width / MAS),
    }
    return _table("point", place | _columns(results, "brightness", found, measured))


def ridge_points(results: Results, beam: Beam, through: Sequence[Quantity] = ()) -> HostArray:
    """`[points, 2]`, x then y in radians, for a circular `beam`."""
    grid, width = results.run.grid, beam.major
    if len(through):
        return geometry.spaced(_corners(through, grid, width), width / 2)
    return traced_ridge(results, beam)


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
    results: Results, quantity: str, found: Moments, measured: Sequence[HostArray]
) -> dict[str, HostArray]:
    bands, count = results.run.frequencies, found.mean.shape[1]
    fluxes = [f"{quantity}_band{n + 1}" for n in range(len(bands))]
    names = fluxes + [each.name for each in results.run.model.maps]
    columns: dict[str, HostArray] = {}
    summary = results.summary
    for name, mean, std, seen in zip(names, found.mean, found.deviation, measured, strict=True):
        flag = seen & summary.detected
        columns[name], columns[f"{name}_std"] = np.where(flag, [mean, std], np.nan)
        columns[f"{name}_measured"] = flag
        if name in fluxes:
            limit = summary.flux_limit_jy or spectra.upper_limit(mean, std)
            columns[f"{name}_limit"] = np.where(flag, np.nan, limit)
    columns |= {f"frequency_band{n + 1}_hz": np.full(count, each) for n, each in enumerate(bands)}
    return columns | {"converged": np.full(count, summary.converged)}


def _table(rows: str, columns: Mapping[str, HostArray]) -> xarray.Dataset:
    return xarray.Dataset({name: (rows, values) for name, values in columns.items()})
