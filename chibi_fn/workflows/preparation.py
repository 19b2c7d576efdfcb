"""From files to the bands that are fitted."""

import hashlib
import math
from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import TypeAlias

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index
from chibi_fn.data.selection import require_stations, select
from chibi_fn.errors import ChibiError
from chibi_fn.io import units
from chibi_fn.io.uvfits import read_uvfits
from chibi_fn.workflows.options import ImagingOptions

Input: TypeAlias = str | PathLike[str] | Observation

MAX_BANDS = 64
_SAME_FIELD = math.radians(1 / 60)
_INTRA_SITE_GAP = 20.0


def read_bands(
    inputs: Input | Sequence[Input], options: ImagingOptions
) -> tuple[list[Observation], list[dict[str, str]]]:
    """The bands in order of frequency, and each file's name and hash."""
    bands: list[Observation] = []
    files: list[dict[str, str]] = []
    choice = {name: getattr(options, name) for name in ("source", "subarray", "setup", "bands")}
    for each in [inputs] if isinstance(inputs, str | PathLike | Observation) else inputs:
        if isinstance(each, Observation):
            bands.append(each)
            continue
        bands += read_uvfits(each, **choice)
        with Path(each).open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
        if any(digest == known["sha256"] for known in files):
            raise ChibiError(f"{each} is given twice, which would count its data twice")
        files.append({"name": Path(each).name, "sha256": digest})
    if not 0 < len(bands) <= MAX_BANDS:
        raise ChibiError(f"imaging takes 1 to {MAX_BANDS} bands, not {len(bands)}")
    _require_one_field(bands)
    if options.gains and not all(band.has_stations for band in bands):
        raise ChibiError("gains need the stations of each row: give them, or set gains=False")
    return sorted(bands, key=lambda band: band.band_frequency), files


def _require_one_field(bands: Sequence[Observation]) -> None:
    first = bands[0]
    for band in bands[1:]:
        east = math.remainder(band.ra - first.ra, math.tau) * math.cos(first.dec)
        if math.hypot(east, band.dec - first.dec) > _SAME_FIELD:
            raise ChibiError(
                f"{first.source or 'one band'} and {band.source or 'another'} point at different "
                "places: image one source at a time"
            )


def select_rows(
    bands: Sequence[Observation], options: ImagingOptions, notes: list[str]
) -> list[Observation]:
    require_stations(bands, options.exclude_stations)
    uv_min, uv_max = (
        None if value is None else units.baseline(value, name)
        for name, value in (("uv_min", options.uv_min), ("uv_max", options.uv_max))
    )
    if uv_min is None and options.large_scale is None and (uv_min := intra_site_limit(bands)):
        notes.append(
            f"uv_min {uv_min / 1e6:.3g}Mlambda: a wide gap parts the shorter baselines from the "
            "rest, so they see emission far outside the field"
        )
    return [
        select(band, uv_min=uv_min, uv_max=uv_max, exclude_stations=options.exclude_stations)
        for band in bands
    ]


def whole_flux(bands: Sequence[Observation]) -> float:
    """What intra-site baselines see, which no image can exceed. Infinite without any."""
    limit = intra_site_limit(bands) or 0.0
    seen = [np.abs(band.visibility[band.baseline_length < limit]) for band in bands]
    return max((float(np.median(each)) for each in seen if len(each)), default=math.inf)


def intra_site_limit(bands: Sequence[Observation]) -> float | None:
    lengths = np.sort(np.concatenate([band.baseline_length for band in bands]))
    gaps = np.flatnonzero(lengths[1:] > _INTRA_SITE_GAP * lengths[:-1])
    gaps = gaps[gaps < len(lengths) / 3]
    return float(lengths[gaps[-1] + 1] / math.sqrt(_INTRA_SITE_GAP)) if len(gaps) else None


def gain_segments(bands: Sequence[Observation], options: ImagingOptions) -> list[HostArray]:
    """A shorter gain interval has by now been marked as scans."""
    if not options.gains:
        return [np.zeros(len(band), int) for band in bands]
    return [segment_index(band) for band in bands]
