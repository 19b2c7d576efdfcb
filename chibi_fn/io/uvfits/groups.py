"""The random groups: each row's parameters, and its Stokes I per IF and channel."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.data.dates import MJD_ZERO
from chibi_fn.errors import ChibiError
from chibi_fn.io.uvfits.hands import LL, RR, STOKES_I, XX, YY, Hands
from chibi_fn.io.uvfits.opening import card

_HAND_NAMES = {2: "Q", 3: "U", 4: "V", -3: "RL", -4: "LR", -7: "XY", -8: "YX"}
_DATA_AXES = ("IF", "FREQ", "STOKES", "COMPLEX")
# Writers gain precision by splitting these over two parameters, which add up.
_SUMMED = {"UU", "VV", "WW", "DATE"}
_WIDE_BASELINE = 65536
_IN_WAVELENGTHS = re.compile(r"(UU|VV|WW)-L")
_WEIGHT_SCALE = re.compile(
    rb"HISTORY +AIPS +WTSCAL[ =]+([-+]?(?:\d+\.?\d*|\.\d+)(?:[EDed][-+]?\d+)?)"
)
_NUMBER_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}


class Axis(NamedTuple):
    """A regular axis. `position` is its place among the array's axes after the rows."""

    position: int
    length: int
    reference: float
    step: float
    pixel: float

    @property
    def offsets(self) -> HostArray:
        """In steps from the reference pixel."""
        return np.arange(1, self.length + 1) - self.pixel


@dataclass(frozen=True)
class Groups:
    """The rows of a file. Antenna, subarray, source and set-up are the file's own numbers."""

    header: Any
    axes: dict[str, Axis]
    uvw: tuple[HostArray, ...]
    """Seconds, if the header is right."""
    time: HostArray
    integration: HostArray
    """Seconds, as stated; 0 where that is not."""
    antenna1: HostArray
    antenna2: HostArray
    subarray: HostArray
    source: HostArray
    has_source_numbers: bool
    setup: HostArray
    hands: Hands


def read_groups(unit: Any) -> Groups:
    header, stored = unit.header, _stored_numbers(unit)
    parameter_fields, data_field = np.split(stored, [header["PCOUNT"]], axis=1)
    axes = _axes(header)
    parameters = _parameters(header, list(parameter_fields.T), axes["FREQ"].reference)
    antenna1, antenna2, subarray = _antennas(parameters)
    ones = np.ones(len(stored))
    return Groups(
        header,
        axes,
        (parameters["UU"], parameters["VV"], parameters.get("WW", 0 * ones)),
        parameters["DATE"] - MJD_ZERO,
        parameters.get("INTTIM", 0 * ones),
        antenna1,
        antenna2,
        subarray,
        _whole(parameters.get("SOURCE", ones)).clip(min=1),
        "SOURCE" in parameters,
        _whole(parameters.get("FREQSEL", ones)).clip(min=1),
        _hands(_arranged(data_field, axes, header), axes["STOKES"], unit, parameters),
    )


def _stored_numbers(unit: Any) -> HostArray:
    """`[row, number]`, unscaled. Astropy's record view renames and rescales, and is slow."""
    place = unit.fileinfo()
    place["file"].seek(place["datLoc"])
    numbers = np.frombuffer(place["file"].read(unit.size), _NUMBER_TYPES[unit.header["BITPIX"]])
    return numbers.reshape(unit.header["GCOUNT"], -1)


def _weight_scale(unit: Any) -> float:
    """The factor on the weights, sign and all, that AIPS and Difmap keep in the history.

    Old lines stay there, so the last one holds. Astropy would be slow to parse thousands.
    """
    place = unit.fileinfo()
    place["file"].seek(place["hdrLoc"])
    cards = place["file"].read(place["datLoc"] - place["hdrLoc"])
    stated = [each[1] for each in _WEIGHT_SCALE.finditer(cards) if each.start() % 80 == 0]
    return (float(stated[-1].upper().replace(b"D", b"E")) if stated else 0.0) or 1.0


def _base_name(text: Any) -> str:
    """`UU` for `UU---SIN`, and `DATE` for `_DATE`."""
    return str(text).strip().upper().lstrip("_").split("-")[0]


def _parameters(header: Any, fields: list[HostArray], frequency: float) -> dict[str, HostArray]:
    found: dict[str, HostArray] = {}
    for number, field in enumerate(fields, 1):
        name = _base_name(card(header, f"PTYPE{number}"))
        scale = float(card(header, f"PSCAL{number}", 1.0))
        values = field.astype(float) * scale + float(card(header, f"PZERO{number}", 0.0))
        if _IN_WAVELENGTHS.match(str(card(header, f"PTYPE{number}")).strip().upper()):
            values /= frequency
        if name in found and name in _SUMMED:
            found[name] += values
        found.setdefault(name, values)
    if missing := [name for name in ("UU", "VV", "DATE") if name not in found]:
        raise ChibiError(f"not UVFITS: the groups have no {missing[0]} parameter")
    return found


def _axes(header: Any) -> dict[str, Axis]:
    count = header["NAXIS"]
    axes = {}
    for number in range(2, count + 1):
        name = _base_name(card(header, f"CTYPE{number}", "IF" if number == 5 else number))
        axes["IF" if name == "BAND" else name] = Axis(
            count - number,
            header[f"NAXIS{number}"],
            float(card(header, f"CRVAL{number}", 0.0)),
            float(card(header, f"CDELT{number}", 1.0)),
            float(card(header, f"CRPIX{number}", 1.0)),
        )
    if missing := [name for name in _DATA_AXES[1:] if name not in axes]:
        raise ChibiError(f"not UVFITS: the data have no {missing[0]} axis")
    if axes["COMPLEX"].length not in (2, 3):
        raise ChibiError(f"the COMPLEX axis has length {axes['COMPLEX'].length}, not 2 or 3")
    if long := [name for name, axis in axes.items() if axis.length > 1 and name not in _DATA_AXES]:
        raise ChibiError(f"the data have an axis of unknown meaning: {long[0]}")
    return axes


def _arranged(data: HostArray, axes: dict[str, Axis], header: Any) -> HostArray:
    """The stored numbers as [row, IF, channel, Stokes, complex]."""
    lengths = [header[f"NAXIS{number}"] for number in range(header["NAXIS"], 1, -1)]
    present = [axes[name] for name in _DATA_AXES if name in axes]
    moved = np.moveaxis(
        data.reshape(len(data), *lengths),
        [1 + axis.position for axis in present],
        range(-len(present), 0),
    )
    return moved.reshape(len(data), -1, *moved.shape[-3:])


def _whole(values: HostArray) -> HostArray:
    """0 for what is no count of anything, so that such a baseline passes as an autocorrelation."""
    whole: HostArray = np.rint(np.where(np.abs(values) < 2**31, values, 0)).astype(np.intp)
    return whole


def _antennas(parameters: dict[str, HostArray]) -> tuple[HostArray, HostArray, HostArray]:
    """Both antennas and the subarray. BASELINE is 256 a₁ + a₂ + (subarray − 1)/100."""
    if "ANTENNA1" in parameters and "ANTENNA2" in parameters:
        first, second = _whole(parameters["ANTENNA1"]), _whole(parameters["ANTENNA2"])
        subarray = parameters.get("SUBARRAY", np.ones(len(first)))
        return first, second, _whole(subarray).clip(min=1)
    if "BASELINE" not in parameters:
        raise ChibiError("not UVFITS: the groups have neither BASELINE nor ANTENNA1 and ANTENNA2")
    code, fraction = np.divmod(_whole(100 * parameters["BASELINE"]), 100)
    # MIRIAD's form for over 255 antennas is 2048 a₁ + a₂ + 65536.
    is_wide = code > _WIDE_BASELINE
    first, second = np.divmod(code - _WIDE_BASELINE * is_wide, np.where(is_wide, 2048, 256))
    return first, second, fraction + 1


def _hands(data: HostArray, stokes: Axis, unit: Any, parameters: dict[str, HostArray]) -> Hands:
    codes = _whole(stokes.reference + stokes.step * stokes.offsets).tolist()
    wanted = set(codes) & {STOKES_I} or set(codes) & {RR, LL, XX, YY}
    if not wanted:
        held = ", ".join(_HAND_NAMES.get(code, str(code)) for code in codes)
        raise ChibiError(f"no Stokes I or parallel hands (RR, LL, XX, YY): the file has {held}")
    scale = _weight_scale(unit)
    return {
        code: _hand(_physical(data[..., codes.index(code), :], unit.header), parameters, scale)
        for code in sorted(wanted)
    }


def _physical(stored: HostArray, header: Any) -> HostArray:
    values = stored.astype(float)
    if stored.dtype.kind != "f" and (blank := card(header, "BLANK")) is not None:
        values[stored == blank] = np.nan
    values *= float(card(header, "BSCALE", 1.0))
    values += float(card(header, "BZERO", 0.0))
    return values


def _hand(
    values: HostArray, parameters: dict[str, HostArray], weight_scale: float
) -> tuple[HostArray, HostArray]:
    visibility = values[..., :2].view(complex)[..., 0]
    if values.shape[-1] == 3:
        weight = values[..., 2] * weight_scale
    else:
        # Compressed data keep one weight and one scale per row.
        ones = np.ones(len(values))
        weight = parameters.get("WEIGHT", ones)[:, None, None]
        visibility = visibility * parameters.get("SCALE", ones)[:, None, None]
    is_usable = (weight > 0) & (weight < np.inf) & np.isfinite(visibility)
    return np.where(is_usable, visibility, 0.0), np.where(is_usable, weight, 0.0)
