"""The options of `image`, as users give them."""

import operator
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from os import PathLike
from typing import Any

from chibi_fn.backend import BACKENDS
from chibi_fn.errors import ChibiError
from chibi_fn.io import units
from chibi_fn.io.units import Quantity
from chibi_fn.model.transform import PIXEL_SHAPES, TOLERANCES

MAX_PIXELS = 2048
MAX_DRAWS = 1_000_000
_WHOLE_NUMBERS = {
    "order": (0, 8),
    "chains": (1, 1024),
    "batch": (1, 1024),
    "warmup": (20, MAX_DRAWS),
    "draws": (1, MAX_DRAWS),
    "seed": (0, 2**63 - 1),
}
_NUMBERS = {
    "noise": (0, 1),
    "noise_scale": (1e-6, 1e6),
    "hold_out": (0, 0.5),
    "flux_error": (0, 1),
    "flux_prior": (0, 3),
    "alpha_offset_prior": (0, 10),
    "alpha_scale_prior": (0, 10),
}
_CHOICES = {
    "pixel_shape": PIXEL_SHAPES,
    "centring": ("pin", "core", "centroid"),
    "backend": BACKENDS,
    "precision": TOLERANCES,
}
_TEXT_TABLES = {"fix": ",", "bound": ":", "total_flux": "+-", "prior": ":"}
"""With what joins the parts of a value."""


@dataclass(frozen=True)
class ImagingOptions:
    """None asks for a default from the data. docs/imaging.md describes each option."""

    source: str | None = None
    subarray: int | None = None
    setup: int | None = None
    bands: str = "auto"
    merge_epochs: bool = False
    uv_min: Quantity | None = None
    uv_max: Quantity | None = None
    exclude_stations: Sequence[str] = ()
    average: Quantity | None = None
    noise: float | None = None
    noise_scale: float | None = None
    hold_out: float = 0.0

    fov: Quantity | None = None
    pixels: int | str | tuple[int, int] | None = None
    centre: Quantity | None = None
    pixel_shape: str = "point"
    flux: Quantity | None = None
    flux_prior: float | None = None
    mean_fwhm: Quantity | None = None
    order: int | None = None
    ref_freq: Quantity | None = None
    alpha_offset_prior: float = 1.0
    alpha_scale_prior: float = 0.0

    law: str | None = None
    template: str | None = None
    mean_image: str | PathLike[str] | None = None
    raster: bool = True
    fix: Mapping[str, Any] = field(default_factory=dict)
    bound: Mapping[str, Any] = field(default_factory=dict)
    large_scale: Quantity | None = None
    total_flux: Mapping[Quantity, Any] = field(default_factory=dict)
    prior: Mapping[str, Any] = field(default_factory=dict)

    gains: bool = True
    gain_prior: Mapping[str, float] = field(default_factory=dict)
    gain_interval: Quantity | None = None
    gain_timescale: Quantity | None = None
    closures: bool = False
    phase_transfer: bool = False
    delay_step: Quantity | None = None
    phase_drift: Quantity | None = None
    flux_error: float = 0.05
    centring: str | None = None

    chains: int = 4
    warmup: int = 200
    draws: int | None = None
    seed: int = 0
    backend: str = "numpy"
    batch: int | None = None
    precision: str | None = None

    def __post_init__(self) -> None:
        for name, value in self.chosen().items():
            if name in _WHOLE_NUMBERS:
                whole_number(value, name, *_WHOLE_NUMBERS[name])
            elif name in _NUMBERS:
                _within(value, name, *_NUMBERS[name])
            elif name in _CHOICES and value not in _CHOICES[name]:
                raise ChibiError(f"{name} is one of {', '.join(_CHOICES[name])}, not {value!r}")
        for station, width in self.gain_prior.items():
            _within(width, f"the gain prior of {station}", 1e-4, 5)
        for name, joint in _TEXT_TABLES.items():
            object.__setattr__(self, name, _as_text(getattr(self, name), name, joint))
        for name in "law", "template":
            if not isinstance(getattr(self, name), str | None):
                raise ChibiError(f"{name} is a name. Give your own one with register_{name}")

    def chosen(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self)}
        return {name: value for name, value in values.items() if value is not None}


def _as_text(table: Any, name: str, joint: str) -> dict[str, str]:
    """As a run stores it, whether it came as text, numbers, quantities or pairs of them."""
    if not isinstance(table, Mapping):
        raise ChibiError(f"{name} is a table of names and values, not {table!r}")
    return {
        str(key): joint.join(map(str, value if isinstance(value, list | tuple) else [value]))
        for key, value in table.items()
    }


def whole_number(value: Any, name: str, least: int, most: int) -> int:
    try:
        number = operator.index(int(value) if isinstance(value, str) else value)
    except (TypeError, ValueError) as error:
        raise ChibiError(f"{name} must be a whole number, not {value!r}") from error
    _within(number, name, least, most)
    return number


def _within(value: Any, name: str, least: float, most: float) -> None:
    if isinstance(value, str) or not least <= value <= most:
        raise ChibiError(f"{name} must be a number from {least:,} to {most:,}, not {value!r}")


def positive(value: float, name: str) -> float:
    if not value > 0:
        raise ChibiError(f"{name} must be positive")
    return value


def pair(value: Any, name: str) -> tuple[Any, Any]:
    """East-west and north-south, from one value, two, or text such as `20mas,10mas` or `128x64`."""
    parts = re.split("[xX×,]", value) if isinstance(value, str) else value
    parts = list(parts) if getattr(parts, "ndim", isinstance(parts, list | tuple)) else [parts]
    if len(parts) not in (1, 2):
        raise ChibiError(f"{name} takes one value, or two for east-west and north-south")
    return parts[0], parts[-1]


def angles(value: Any, name: str) -> tuple[float, float]:
    along_x, along_y = (units.angle(each, name) for each in pair(value, name))
    return along_x, along_y
