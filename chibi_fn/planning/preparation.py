"""From files to the bands that are fitted."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.joining.dishes import Dish, dish_called
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index
from chibi_fn.data.selection import select
from chibi_fn.errors import ChibiError
from chibi_fn.io import units
from chibi_fn.io.run.decision import Decision
from chibi_fn.io.uvfits import read_uvfits
from chibi_fn.planning.joining import Joined, Origin, join
from chibi_fn.planning.options import ALL_STATIONS, ImagingOptions
from chibi_fn.planning.recipe.outer_flux import OuterFlux, intra_site_limit
from chibi_fn.planning.wild_samples import without_wild_samples

Input: TypeAlias = str | PathLike[str] | Observation
Inputs: TypeAlias = Input | Sequence[Input]

MAX_BANDS = 64


def read_bands(
    inputs: Inputs, options: ImagingOptions, decisions: list[Decision], *, keep_wild: bool = False
) -> Joined:
    bands: list[tuple[Observation, Origin]] = []
    files: list[dict[str, str]] = []
    choice = {name: getattr(options, name) for name in ("source", "subarray", "setup", "bands")}
    listed = [inputs] if isinstance(inputs, str | PathLike | Observation) else list(inputs)
    for number, each in enumerate(listed):
        if isinstance(each, Observation):
            bands.append((each, Origin(number, f"observation {number + 1}")))
            continue
        # The run keeps these words, so a folder is named only where it tells two files apart.
        name = Path(each).name
        paths = (Path(other) for other in listed if not isinstance(other, Observation))
        label = name if sum(path.name == name for path in paths) == 1 else str(each)
        bands += [(band, Origin(number, label, each)) for band in read_uvfits(each, **choice)]
        with Path(each).open("rb") as file:
            files.append({"name": name, "sha256": hashlib.file_digest(file, "sha256").hexdigest()})
    if not 0 < len(bands) <= MAX_BANDS:
        raise ChibiError(f"imaging takes 1 to {MAX_BANDS} bands, not {len(bands)}")
    if options.gains and not all(band.has_stations for band, _ in bands):
        raise ChibiError("gains need the stations of each row: give them, or set gains=False")
    if keep_wild or options.preset == "paper":
        return join(bands, options, decisions)._replace(files=files)
    tame, remarks, warnings = without_wild_samples([band for band, _ in bands], decisions)
    joined = join(list(zip(tame, (origin for _, origin in bands), strict=True)), options, decisions)
    return joined._replace(
        files=files, remarks=joined.remarks + remarks, warnings=joined.warnings + warnings
    )


def with_dish_names(options: ImagingOptions, dishes: Sequence[Dish]) -> ImagingOptions:
    """With each station called as in the run, whichever of its names was given."""
    excluded = options.exclude_stations
    excluded = [excluded] if isinstance(excluded, str) else excluded
    widths: dict[str, float] = {}
    for given, width in options.gain_prior.items():
        name = given if given == ALL_STATIONS else dish_called(given, dishes)
        if widths.setdefault(name, width) != width:
            raise ChibiError(f"station {name} is given two gain priors, one of them as {given}")
    return replace(
        options,
        exclude_stations=[dish_called(each, dishes) for each in excluded],
        gain_prior=widths,
    )


def select_rows(
    bands: Sequence[Observation],
    outer: OuterFlux,
    options: ImagingOptions,
    decisions: list[Decision],
) -> list[Observation]:
    uv_min, uv_max = (
        None if value is None else units.baseline(value, name)
        for name, value in (("uv_min", options.uv_min), ("uv_max", options.uv_max))
    )
    if uv_min is None and not outer.fwhm and (uv_min := intra_site_limit(bands)):
        reason = (
            "a wide gap parts the shorter baselines from the rest, so they see emission far "
            "outside the field"
        )
        decisions.append(Decision("uv_min", uv_min, reason, "baseline"))
    return [
        select(band, uv_min=uv_min, uv_max=uv_max, exclude_stations=options.exclude_stations)
        for band in bands
    ]


def gain_segments(bands: Sequence[Observation], options: ImagingOptions) -> list[HostArray]:
    """A shorter gain interval has by now been marked as scans."""
    if not options.gains:
        return [np.zeros(len(band), int) for band in bands]
    return [segment_index(band) for band in bands]
