"""Laws, priors and templates by name: those built in, and those that a user has registered."""

import os
import re
import runpy
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias

from chibi_fn.errors import ChibiError

if TYPE_CHECKING:
    from chibi_fn.model.piece import Call

PIECES_VARIABLE = "CHIBI_PIECES"
"""Names Python files that register pieces, for commands."""

Factory: TypeAlias = Callable[..., Any]

REGISTERED: dict[tuple[str, str], Factory] = {}
"""The user's own, by kind and name."""


class UnknownPiece(ChibiError):
    """A user's own definition that this process lacks, or has in another form."""


def registered(kind: str, name: str) -> Factory | None:
    if (kind, name) not in REGISTERED:
        _run_files(os.environ.get(PIECES_VARIABLE, ""))
    return REGISTERED.get((kind, name))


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

    def make(self, call: "Call", *leading: Any) -> Any:
        """`leading` go to the factory before the call's own arguments."""
        factory = self._factory(call.name)
        try:
            return factory(*leading, *call.arguments, **call.keywords)
        except (TypeError, ValueError, ZeroDivisionError) as error:
            raise ChibiError(f"the {self.kind} {call.name} cannot be made: {error}") from error

    def _factory(self, name: str) -> Factory:
        if (factory := self.built_in.get(name) or registered(self.kind, name)) is None:
            known = [*self.built_in, *(own for kind, own in REGISTERED if kind == self.kind)]
            raise UnknownPiece(
                f"there is no {self.kind} {name!r}: choose from {', '.join(known)}. One of your "
                f"own needs register_{self.kind}, in your script or a file named by "
                + PIECES_VARIABLE
            )
        return factory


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
