"""The options of `image` from a TOML file, and a run's options as one."""

import difflib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from os import PathLike
from typing import Any, get_args, get_origin

from chibi_fn.errors import ChibiError
from chibi_fn.io.run import Run, open_run
from chibi_fn.io.settings import at_home, read_toml, toml_text
from chibi_fn.planning.options import ALL_STATIONS, TYPES, ImagingOptions

_TYPES = TYPES | {"inputs": Sequence[str], "max_time": str}
_ELSEWHERE = ("out", "scheduler", "workers", "quiet")
_WORDS = {bool: "true or false, without quotes", int: "a whole number", float: "a number"}


def read_settings(path: str | PathLike[str], **overrides: Any) -> dict[str, Any]:
    """Arguments for `image`, as in `image(out="run.zarr", **read_settings("m87.toml"))`.

    `overrides` win over the file; a table such as `gain_prior` is merged key by key.
    """
    settings: dict[str, Any] = {}
    try:
        for name, value in _entries(read_toml(path)):
            if name in settings:
                raise ChibiError(f"{name} is set twice")
            settings[name] = _with_home(name, _checked(name, value))
        if not settings:
            raise ChibiError("holds no settings")
        ImagingOptions(**{n: v for n, v in settings.items() if n not in ("inputs", "max_time")})
    except ChibiError as error:
        raise ChibiError(f"{path}: {error}") from error
    for name, value in overrides.items():
        is_table = isinstance(value, Mapping) and name in settings
        settings[name] = {**settings[name], **value} if is_table else value
    return settings


def _entries(table: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    """Headings such as `[sampler]` only group the lines under them."""
    for key, value in table.items():
        if isinstance(value, dict) and _kinds(_name(key)) != {Mapping}:
            yield from _entries(value)
        else:
            yield _name(key), value


def _name(key: str) -> str:
    return key.strip().lower().replace("-", "_").lstrip("_")


def _kinds(name: str) -> set[Any]:
    hint = _TYPES.get(name)
    is_union = type(None) in get_args(hint)
    return {get_origin(each) or each for each in (get_args(hint) if is_union else [hint])}


def _checked(name: str, value: Any) -> Any:
    """Refuses what Python would take in another sense, such as "false" for a truth value."""
    if name not in _TYPES:
        raise ChibiError(_unknown(name))
    kinds = _kinds(name)
    if Mapping in kinds:
        return _numbers_by_station(name, value) if name == "gain_prior" else value
    if Sequence in kinds:
        return _names(name, value)
    if Any in kinds or tuple in kinds:
        parts = value if isinstance(value, list) else [value]
        if all(type(each) in (str, int, float) for each in parts):
            return value
        raise ChibiError(f"{name} must be a number or text, not {value!r}")
    return _as(next(each for each in (bool, float, int, str) if each in kinds), name, value)


def _with_home(name: str, value: Any) -> Any:
    """No shell has seen these paths, so their `~` is still to be expanded."""
    if name == "inputs":
        return [at_home(each) for each in value]
    return at_home(value) if PathLike in _kinds(name) else value


def _unknown(name: str) -> str:
    if name in _ELSEWHERE:
        return f"{name} belongs on the command line, as --{name}"
    like = ["inputs"] if name == "files" else difflib.get_close_matches(name, _TYPES, n=1)
    return f"there is no setting {name!r}" + (f": did you mean {like[0]}?" if like else "")


def _as(kind: type, name: str, value: Any) -> Any:
    if type(value) is kind:
        return value
    if kind in (int, float) and type(value) in (str, int, float):
        with suppress(ValueError, OverflowError):
            if isinstance(value, str) or kind(value) == value:
                return kind(value)
    raise ChibiError(f"{name} must be {_WORDS.get(kind, 'text in quotes')}, not {value!r}")


def _names(name: str, value: Any) -> list[str]:
    if isinstance(value, str) and name != "inputs":
        return value.replace(",", " ").split()
    return [_as(str, name, each) for each in (value if isinstance(value, list) else [value])]


def _numbers_by_station(name: str, value: Any) -> dict[str, float]:
    if isinstance(value, str | list):
        raise ChibiError(f"{name} is a number, or a table such as {{ LM = 1.0 }}, not {value!r}")
    table = value if isinstance(value, dict) else {ALL_STATIONS: value}
    for key in table:
        if key.islower() and _name(key) in _TYPES:
            raise ChibiError(f"{key} lies under [{name}], where it is a station: move it above")
    return {key: _as(float, f"{name} of {key}", each) for key, each in table.items()}


def run_settings(run: str | PathLike[str] | Run) -> str:
    """TOML that, with the same data and versions, gives the draws that the run has."""
    run = run if isinstance(run, Run) else open_run(run)
    description = run.description
    if not description.options:
        return toml_text({}, ["Its model was composed in Python, which settings cannot express."])
    names = [each["name"] for each in description.inputs]
    settings = {
        **({"inputs": names} if names else {}),
        **description.options,
        "draws": run.draws_done or description.draws,
        "batch": description.sampler.batch,
        "precision": description.sampler.precision,
    }
    comments = [
        "To repeat the run, in the folder of its inputs:",
        "  chibi image --settings THIS.toml --out NEW.zarr",
        "Made with " + ", ".join(f"{name} {v}" for name, v in description.versions.items()),
        *(f"SHA-256 {each['sha256']}  {each['name']}" for each in description.inputs),
        *(f"Default {line}" for line in description.defaults),
    ]
    return toml_text({name: value for name, value in settings.items() if value != {}}, comments)
