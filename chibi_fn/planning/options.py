"""The options of `image`, declared once for Python, the command and settings files.

The command's help reads this file, so it imports no science.
"""

import operator
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Annotated, Any, NamedTuple, TypeAlias, get_type_hints

from chibi_fn.errors import ChibiError

Quantity: TypeAlias = Any

MAX_DRAWS = 1_000_000
ALL_STATIONS = "*"
FLUX_ERROR = 0.05


class Option(NamedTuple):
    help: str
    metavar: str | None = None
    limits: tuple[float, float] | None = None
    choices: tuple[str, ...] = ()
    joint: str = ""
    """For a table of texts: what joins the parts of a value."""
    needs: str = ""
    """A switch without which it has no meaning."""


@dataclass(frozen=True)
class ImagingOptions:
    """None asks for a default from the data. docs/imaging.md describes each option."""

    preset: Annotated[
        str | None, Option("The CHIBI paper's model, without our additions.", choices=("paper",))
    ] = None
    source: Annotated[str | None, Option("The source, in a file that has several.", "NAME")] = None
    subarray: Annotated[int | None, Option("The subarray, in a file that has several.")] = None
    setup: Annotated[int | None, Option("The frequency set-up, in a file that has several.")] = None
    bands: Annotated[str, Option("What makes a band.", choices=("auto", "file", "if"))] = "auto"
    merge_epochs: Annotated[
        bool, Option("Image data as one sky, however far apart their dates.")
    ] = False
    uv_min: Annotated[
        Quantity | None, Option("Drop shorter baselines, as 0.1Glambda.", "LENGTH")
    ] = None
    uv_max: Annotated[Quantity | None, Option("Drop longer baselines.", "LENGTH")] = None
    exclude_stations: Annotated[Sequence[str], Option("Drop stations.", "A,B")] = ()
    average: Annotated[Quantity | None, Option("A time such as 30s, scan or none.", "TIME")] = None
    noise: Annotated[
        float | None, Option("Fraction of each amplitude to add to σ.", limits=(0, 1))
    ] = None
    noise_scale: Annotated[
        float | None,
        Option("Factor on every σ, where weights are not 1/variance.", limits=(1e-6, 1e6)),
    ] = None
    hold_out: Annotated[
        float,
        Option("Share of the scans to leave out, for `chibi check` to predict.", limits=(0, 0.5)),
    ] = 0.0

    fov: Annotated[
        Quantity | None,
        Option("Field of view: 150uas, or 20mas,10mas for width and height.", "ANGLE"),
    ] = None
    pixels: Annotated[
        int | str | tuple[int, int] | None, Option("Pixels across: 64, or 128x64.", "N")
    ] = None
    centre: Annotated[
        Quantity | None, Option("Middle of the field, as -4mas,-2mas.", "EAST,NORTH")
    ] = None
    pixel_shape: Annotated[
        str, Option("The shape of a pixel.", choices=("point", "square", "bspline"))
    ] = "point"
    flux: Annotated[
        Quantity | None, Option("Flux at the reference frequency, if not fitted.", "JY")
    ] = None
    flux_prior: Annotated[
        float | None, Option("Fit the flux, with this deviation of its logarithm.", limits=(0, 3))
    ] = None
    mean_fwhm: Annotated[Quantity | None, Option("Width of the Gaussian mean image.", "ANGLE")] = (
        None
    )
    order: Annotated[
        int | None, Option("Spectral terms: 0 none, 1 index, 2 curvature too.", limits=(0, 8))
    ] = None
    ref_freq: Annotated[
        Quantity | None, Option("Reference frequency, if not the lowest.", "FREQ")
    ] = None
    alpha_offset_prior: Annotated[
        float, Option("Deviation of each spectral map's constant.", limits=(0, 10))
    ] = 1.0
    alpha_scale_prior: Annotated[
        float | None,
        Option("A half-normal prior on each spectral map's σ. 0 fixes it.", limits=(0, 10)),
    ] = None

    law: Annotated[
        str | None,
        Option(
            "A spectral law: self-absorbed, modified-black-body or lines:230.538GHz,fwhm=5km/s.",
            "NAME[:VALUES]",
        ),
    ] = None
    template: Annotated[
        str | None, Option("A template of `chibi fit` as the mean image.", "NAME")
    ] = None
    mean_image: Annotated[
        str | PathLike[str] | None, Option("A FITS image as the mean image.", "FILE")
    ] = None
    raster: Annotated[bool, Option("Without it, fit the template alone.")] = True
    fix: Annotated[
        Mapping[str, Any],
        Option("Hold a template's parameter: ellipticity=0.", "NAME=VALUE", joint=","),
    ] = field(default_factory=dict)
    bound: Annotated[
        Mapping[str, Any],
        Option("Limit a parameter: diameter=30uas:60uas.", "NAME=LOW:HIGH", joint=":"),
    ] = field(default_factory=dict)
    large_scale: Annotated[
        Quantity | None, Option("Add a Gaussian of this FWHM for the shortest baselines.", "ANGLE")
    ] = None
    total_flux: Annotated[
        Mapping[Quantity, Any],
        Option("The whole source's flux: 8.1GHz=2.45+-0.05.", "FREQ=JY+-ERROR", joint="+-"),
    ] = field(default_factory=dict)
    prior: Annotated[
        Mapping[str, Any],
        Option("Replace a scalar's prior: diameter=normal:42uas,3uas.", "NAME=PRIOR", joint=":"),
    ] = field(default_factory=dict)

    gains: Annotated[bool, Option("Fit station gains.")] = True
    gain_prior: Annotated[
        Mapping[str, float],
        Option("Fix the deviation of ln(gain amplitude), as LM=1.", "[STATION=]WIDTH"),
    ] = field(default_factory=dict)
    gain_interval: Annotated[Quantity | None, Option("How long a gain holds.", "TIME")] = None
    gain_timescale: Annotated[
        Quantity | None,
        Option("Correlate gain amplitudes over this time, as 2h.", "TIME", needs="gains"),
    ] = None
    closures: Annotated[bool, Option("Fit closure quantities only.", needs="gains")] = False
    phase_transfer: Annotated[bool, Option("Share delays across bands.", needs="gains")] = False
    delay_step: Annotated[
        Quantity | None,
        Option("A delay's change per segment, if not 180deg.", "ANGLE", needs="phase_transfer"),
    ] = None
    phase_drift: Annotated[
        Quantity | None,
        Option("A band's drift in an hour, if not 10deg.", "ANGLE", needs="phase_transfer"),
    ] = None
    flux_error: Annotated[
        float | None, Option("Error of each band's flux scale, if not 0.05.", limits=(0, 1))
    ] = None
    centring: Annotated[
        str | None,
        Option(
            "Hold the core in place, or align the draws on the core or the centroid.",
            choices=("pin", "core", "centroid"),
        ),
    ] = None

    chains: Annotated[int, Option("Independent chains.", limits=(1, 1024))] = 4
    warmup: Annotated[int, Option("Warm-up steps per chain.", limits=(20, MAX_DRAWS))] = 200
    draws: Annotated[
        int | None, Option("Draws per chain, if not until converged.", limits=(1, MAX_DRAWS))
    ] = None
    ess: Annotated[
        int, Option("Effective draws that convergence asks for.", limits=(100, 100_000))
    ] = 400
    seed: Annotated[int, Option("Fixes the random numbers.", limits=(0, 2**63 - 1))] = 0
    backend: Annotated[str, Option("Array library.", choices=("numpy", "cupy", "jax"))] = "numpy"
    batch: Annotated[int | None, Option("Chains that advance together.", limits=(1, 1024))] = None
    precision: Annotated[
        str | None, Option("Precision of the sampler's numbers.", choices=("float32", "float64"))
    ] = None

    def __post_init__(self) -> None:
        for name, value in self.chosen().items():
            option = OPTIONS[name]
            if option.limits:
                is_whole = TYPES[name] in (int, int | None)
                (whole_number if is_whole else _within)(value, name, *option.limits)
            if option.choices and value not in option.choices:
                raise ChibiError(f"{name} is one of {', '.join(option.choices)}, not {value!r}")
            if option.joint:
                object.__setattr__(self, name, _as_text(value, name, option.joint))
            if option.needs and value is not False:
                if not getattr(self, option.needs):
                    raise ChibiError(f"{name} has a meaning only with {option.needs}, which is off")
                if self.closures and name != "closures":
                    raise ChibiError(
                        f"{name} is a prior on gains, and closures fit none: leave one out"
                    )
        for station, width in self.gain_prior.items():
            _within(width, f"the gain prior of {station}", 1e-4, 5)
        for name in "law", "template":
            if not isinstance(getattr(self, name), str | None):
                raise ChibiError(f"{name} is a name. Give your own one with register_{name}")

    @property
    def is_paper(self) -> bool:
        return self.preset == "paper"

    @property
    def flux_scale_error(self) -> float:
        return (
            (0.0 if self.is_paper else FLUX_ERROR) if self.flux_error is None else self.flux_error
        )

    @property
    def frees_flux(self) -> bool:
        return any(name.strip().lower() == "flux" for name in self.prior)

    def chosen(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in OPTIONS if getattr(self, name) is not None}


TYPES = get_type_hints(ImagingOptions)
OPTIONS: dict[str, Option] = {
    name: ImagingOptions.__annotations__[name].__metadata__[0] for name in TYPES
}


def _as_text(table: Any, name: str, joint: str) -> dict[str, str]:
    """As a run stores it, whether it came as text, numbers, quantities or pairs of them."""
    if not isinstance(table, Mapping):
        raise ChibiError(f"{name} is a table of names and values, not {table!r}")
    return {
        str(key): joint.join(map(str, value if isinstance(value, list | tuple) else [value]))
        for key, value in table.items()
    }


def whole_number(value: Any, name: str, least: float, most: float) -> int:
    try:
        number = operator.index(int(value) if isinstance(value, str) else value)
    except (TypeError, ValueError) as error:
        raise ChibiError(f"{name} must be a whole number, not {value!r}") from error
    _within(number, name, least, most)
    return number


def _within(value: Any, name: str, least: float, most: float) -> None:
    if isinstance(value, str) or not least <= value <= most:
        raise ChibiError(f"{name} must be a number from {least:,} to {most:,}, not {value!r}")
