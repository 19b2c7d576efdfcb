"""Reading one source of a file as bands."""

from functools import partial
from typing import Any

import numpy as np

from chibi_fn.data.bands import automatic_bands, rows_by_label
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.io.uvfits.opening import FilePath
from chibi_fn.io.uvfits.parts import Choice, Part, read_contents

BAND_RULES = ("auto", "file", "if")
_NOUNS = {"source": "source", "subarray": "subarray", "setup": "frequency set-up"}


def read_uvfits(
    path: FilePath,
    *,
    source: str | int | None = None,
    subarray: int | None = None,
    setup: int | None = None,
    bands: str = "auto",
) -> list[Observation]:
    """The Stokes I cross-correlations of a UVFITS file: one observation per band, lowest first.

    A file with several sources, subarrays or frequency set-ups needs one of each chosen, a source
    by name or number. `bands` is "file" (all IFs are one band), "if" (each is a band) or "auto",
    which keeps IFs together while they span under 3% and lie within 1 GHz of their neighbours.
    """
    if bands not in BAND_RULES:
        raise ChibiError(f"bands must be one of {', '.join(BAND_RULES)}, not {bands!r}")
    choose = partial(_chosen, wanted={"source": source, "subarray": subarray, "setup": setup})
    (part,) = read_contents(path, apply_flag_table=True, choose=choose).parts
    return split_bands(part, bands)


def split_bands(part: Part, rule: str) -> list[Observation]:
    whole = part.observation
    if rule == "file":
        return [whole]
    labels = part.if_index if rule == "if" else automatic_bands(whole.frequency, part.if_index)
    if np.ptp(labels) == 0:
        return [whole]
    return sorted(map(whole.take, rows_by_label(labels)), key=lambda band: band.band_frequency)


def _chosen(choices: list[Choice], wanted: dict[str, Any]) -> list[Choice]:
    for key, value in wanted.items():
        if value is not None:
            if not (matching := _matching(choices, key, str(value).strip())):
                held = _listed(choices, key)
                raise ChibiError(f"no usable data for {_NOUNS[key]} {value}: choose from {held}")
            choices = matching
    for key, noun in _NOUNS.items():
        if len({getattr(choice, key) for choice in choices}) > 1:
            raise ChibiError(
                f"the file holds more than one {noun} ({_listed(choices, key)}): "
                f"choose one with --{key}"
            )
    return choices


def _matching(choices: list[Choice], key: str, value: str) -> list[Choice]:
    exact = [choice for choice in choices if str(getattr(choice, key)) == value]
    if exact or key != "source":
        return exact
    named = [choice for choice in choices if choice.source.upper() == value.upper()]
    return named or [choice for choice in choices if str(choice.source_number) == value]


def _listed(choices: list[Choice], key: str) -> str:
    return ", ".join(map(str, sorted({getattr(choice, key) for choice in choices})))
