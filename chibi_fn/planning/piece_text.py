"""A call of a law, prior or template, from text: `NAME:VALUE,KEY=VALUE`."""

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from chibi_fn.errors import ChibiError
from chibi_fn.io import units
from chibi_fn.model.piece import Call

PLAIN_UNITS = ("Hz", "rad", "K", "km/s", "Jy")
"""Those in which a factory receives an argument that has a unit."""


def parse_call(text: str, unit: str | None = None, by_key: Mapping[str, str] = {}) -> Call:
    """An argument with a unit is converted to that of its key, or `unit`, or else a plain one."""
    name, _, rest = text.partition(":")
    name, arguments, keywords = name.strip().lower().replace("_", "-"), [], {}
    for part in filter(str.strip, rest.replace(":", ",").split(",")):
        key, _, value = (each.strip() for each in part.rpartition("="))
        own = by_key.get(key, unit)
        parsed = _value(value, PLAIN_UNITS if own is None else (own,), name)
        if key:
            keywords[key.replace("-", "_")] = parsed
        else:
            arguments.append(parsed)
    return Call(name, arguments, keywords)


def _value(text: str, allowed: tuple[str, ...], name: str) -> Any:
    """A whole number, a number in one of the `allowed` units, a truth value or a word."""
    if text in ("true", "false"):
        return json.loads(text)
    if text[:1].isalpha():
        return text
    with suppress(ValueError):
        return int(text)
    for unit in ("", *allowed):
        with suppress(ChibiError):
            return units.in_unit(text, unit, name)
    wanted = " or ".join(filter(None, ("no unit", *allowed)))
    raise ChibiError(f"{name} cannot take {text!r}: it needs a number in {wanted}")
