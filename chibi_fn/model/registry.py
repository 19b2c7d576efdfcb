"""Pieces of the model by name: those built in, and those that a user has registered.

A run stores a piece as its name and JSON arguments. Nothing is ever imported by that name.
"""

import os
import re
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

from chibi_fn.errors import ChibiError

PIECES_VARIABLE = "CHIBI_PIECES"
"""Names Python files that register pieces, for commands."""

Factory: TypeAlias = Callable[..., Any]

REGISTERED: dict[tuple[str, str], Factory] = {}
"""The user's own, by kind and name."""


@dataclass(frozen=True)
class Piece:
    """A call of a registered factory."""

    name: str
    arguments: list[Any] = field(default_factory=list)
    keywords: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Registry:
    kind: str
    built_in: Mapping[str, Factory]

    def register(self, name: str, factory: Factory) -> None:
        if not re.fullmatch("[a-z][a-z0-9-]*", name):
            raise ChibiError(f"a {self.kind}'s name is lower-case words with hyphens, not {name!r}")
        if name in self.built_in:
            raise ChibiError(f"the {self.kind} {name} is built in: choose another name")
        REGISTERED[self.kind, name] = factory

    def make(self, piece: Piece, *leading: Any) -> Any:
        """`leading` go to the factory before the piece's own arguments."""
        factory = self._factory(piece.name)
        try:
            return factory(*leading, *piece.arguments, **piece.keywords)
        except (TypeError, ValueError, ZeroDivisionError) as error:
            raise ChibiError(f"the {self.kind} {piece.name} cannot be made: {error}") from error

    def _factory(self, name: str) -> Factory:
        if name in self.built_in:
            return self.built_in[name]
        if (self.kind, name) not in REGISTERED:
            _run_files(os.environ.get(PIECES_VARIABLE, ""))
        if (self.kind, name) not in REGISTERED:
            known = [*self.built_in, *(own for kind, own in REGISTERED if kind == self.kind)]
            raise ChibiError(
                f"there is no {self.kind} {name!r}: choose from {', '.join(known)}. One of your "
                f"own needs register_{self.kind}, in your script or a file named by "
                + PIECES_VARIABLE
            )
        return REGISTERED[self.kind, name]


@cache
def _run_files(paths: str) -> None:
    for path in filter(None, paths.split(os.pathsep)):
        try:
            runpy.run_path(path)
        except OSError as error:
            raise ChibiError(f"{PIECES_VARIABLE}: cannot run {path}: {error}") from error


def require_plain_name(name: str) -> None:
    """Such a name becomes that of an array, and of a file."""
    if not re.fullmatch("[a-z][a-z0-9_]{0,63}", name):
        raise ChibiError(f"{name!r} is not a name of lower-case letters, digits and underscores")


def require_positive(**values: Any) -> None:
    for name, value in values.items():
        if not (isinstance(value, int | float) and 0 < value < float("inf")):
            raise ValueError(f"{name} must be a positive number, not {value!r}")
