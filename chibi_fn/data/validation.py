"""Checks on the plain arrays from which a user builds an observation."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from chibi_fn.backend import HostArray
from chibi_fn.data.impossible import LONGEST_BASELINE, impossible_rows
from chibi_fn.errors import ChibiError

_LOWEST_FREQUENCY = 1e6


def checked_columns(
    u: ArrayLike,
    v: ArrayLike,
    visibility: ArrayLike,
    sigma: ArrayLike,
    frequency: ArrayLike,
    time: ArrayLike | None,
    station1: ArrayLike | None,
    station2: ArrayLike | None,
) -> dict[str, Any]:
    """The fields of an observation, as copies of one length."""
    rows = np.size(_numbers(u, "u", float))
    if rows == 0:
        raise ChibiError("u is empty: an observation needs at least one visibility")
    if time is None and station1 is not None:
        raise ChibiError("stations need time (MJD), which says which rows share a gain")
    columns = {
        "u": _column(u, "u", rows),
        "v": _column(v, "v", rows),
        "visibility": _column(visibility, "visibility", rows, kind=complex),
        "sigma": _column(sigma, "sigma", rows, repeat=True),
        "frequency": _column(frequency, "frequency", rows, repeat=True),
        "time": _column(0.0 if time is None else time, "time", rows, repeat=True),
    }
    _require(columns["sigma"] > 0, "sigma must be positive")
    _require(columns["frequency"] >= _LOWEST_FREQUENCY, "frequency must be in Hz, 1e6 or more")
    is_too_long = np.hypot(columns["u"], columns["v"]) > LONGEST_BASELINE * columns["frequency"]
    rest = (columns[name] for name in ("visibility", "sigma", "time"))
    for quantity, is_impossible in impossible_rows(is_too_long, *rest).items():
        _require(~is_impossible, f"the {quantity} must be one that a measurement can have")
    return columns | _station_columns(station1, station2, rows)


def _numbers(values: ArrayLike, name: str, kind: type) -> HostArray:
    # NumPy would silently drop a unit, a mask or an imaginary part.
    if getattr(values, "unit", None):
        raise ChibiError(f"{name} must be plain numbers (wavelengths, Jy, Hz, MJD), with no unit")
    if np.ma.is_masked(values):
        raise ChibiError(f"{name} has masked values: leave those rows out")
    try:
        return np.asarray(values).astype(kind, casting="same_kind")
    except (TypeError, ValueError) as error:
        wanted = "numbers" if kind is complex else "real numbers"
        raise ChibiError(f"{name} must be an array of {wanted}") from error


def _column(
    values: ArrayLike, name: str, rows: int, *, kind: type = float, repeat: bool = False
) -> HostArray:
    column = _numbers(values, name, kind)
    if repeat and column.ndim == 0:
        column = np.full(rows, column)
    _require_shape(column, name, rows)
    _require(np.isfinite(column), f"{name} must be finite")
    return column


def _station_columns(
    first: ArrayLike | None, second: ArrayLike | None, rows: int
) -> dict[str, Any]:
    if first is None and second is None:
        unknown = np.zeros(rows, np.intp)
        return {"station1": unknown, "station2": unknown, "stations": ()}
    if first is None or second is None:
        raise ChibiError("give both station1 and station2, or neither")
    labels = [_station_names(first, "station1", rows), _station_names(second, "station2", rows)]
    names, index = np.unique(np.concatenate(labels), return_inverse=True)
    _require(index[:rows] != index[rows:], "station1 and station2 must differ")
    return {"station1": index[:rows], "station2": index[rows:], "stations": tuple(names.tolist())}


def _station_names(values: ArrayLike, name: str, rows: int) -> HostArray:
    labels = np.asarray(values)
    _require_shape(labels, name, rows)
    if labels.dtype.kind == "f":
        is_whole = np.isfinite(labels) & (labels == np.round(labels))
        _require(is_whole, f"{name} must hold names or whole numbers")
        labels = labels.astype(int)
    names: HostArray = np.strings.strip(labels.astype(str))
    _require(names != "", f"{name} must not be blank")
    return names


def _require_shape(column: HostArray, name: str, rows: int) -> None:
    if column.shape != (rows,):
        raise ChibiError(f"{name} must be a flat array of {rows} values, not shape {column.shape}")


def _require(holds: HostArray, rule: str) -> None:
    if not holds.all():
        bad = np.flatnonzero(~holds)
        raise ChibiError(f"{rule}: {len(bad)} of {len(holds)} rows fail, first at index {bad[0]}")
