"""What a file holds, as `chibi info` reports it."""

import math
from typing import Any

import numpy as np

from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index
from chibi_fn.io.uvfits.opening import FilePath
from chibi_fn.io.uvfits.parts import Part, read_contents
from chibi_fn.io.uvfits.read import split_bands


def describe_uvfits(path: FilePath) -> dict[str, Any]:
    """Facts about all the Stokes I cells that have a usable weight, as values that JSON can hold.

    `bands` has the same facts for each band of each source, subarray and frequency set-up.
    """
    contents = read_contents(path, apply_flag_table=False)
    parts = contents.parts
    return {
        "file": str(path),
        **_facts([part.observation for part in parts]),
        "n_flagged_by_table": contents.flagged_by_table,
        "sources": sorted({part.choice.source for part in parts}),
        "subarrays": sorted({part.choice.subarray for part in parts}),
        "setups": sorted({part.choice.setup for part in parts}),
        "remarks": list(dict.fromkeys(each for part in parts for each in part.observation.remarks)),
        "bands": [_band(part, band) for part in parts for band in split_bands(part, "auto")],
    }


def _band(part: Part, band: Observation) -> dict[str, Any]:
    return {
        "source": part.choice.source,
        "subarray": part.choice.subarray,
        "setup": part.choice.setup,
        "ra_deg": math.degrees(band.ra) % 360,
        "dec_deg": math.degrees(band.dec),
        "frequency_hz": band.band_frequency,
        "n_scans": int(segment_index(band).max()) + 1,
        **_facts([band]),
    }


def _facts(observations: list[Observation]) -> dict[str, Any]:
    frequency, length, visibility, sigma, time = (
        np.concatenate([getattr(each, name) for each in observations])
        for name in ("frequency", "baseline_length", "visibility", "sigma", "time")
    )
    return {
        "n_visibilities": len(time),
        "stations": sorted({name for each in observations for name in each.stations}),
        "min_frequency_hz": float(frequency.min()),
        "max_frequency_hz": float(frequency.max()),
        "min_baseline_wavelengths": float(length.min()),
        "max_baseline_wavelengths": float(length.max()),
        "median_amplitude_jy": float(np.median(np.abs(visibility))),
        "median_sigma_jy": float(np.median(sigma)),
        "start_mjd": float(time.min()),
        "end_mjd": float(time.max()),
    }
