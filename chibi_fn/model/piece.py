"""What every piece of a model is: a frozen record of plain values, stored under its class's name.

A run holds each piece's name and fields as JSON. Nothing is ever imported by that name.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, dataclass_transform

import numpy as np

from chibi_fn.backend import Array, HostArray
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.errors import ChibiError
from chibi_fn.images.grid import Grid
from chibi_fn.model.registry import PIECES_VARIABLE, REGISTERED, UnknownPiece, registered

if TYPE_CHECKING:
    from chibi_fn.model.parameters import Block, Scalar

Values: TypeAlias = Mapping[str, Array]
"""A model's parameters by name, in the units that a run stores, with leading batch axes.

A single number is `[..., 1]`, so that it broadcasts against rows.
"""
Kind = TypeVar("Kind")

_PLAIN = int, float, str, type(None)
_BUILT_IN: dict[str, type] = {"Grid": Grid}


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
class Piece:
    """A subclass is a frozen dataclass, and defining it registers it.

    Its fields hold numbers, text, NumPy arrays, grids, other pieces, and lists or dicts of those.
    """

    def __init_subclass__(cls) -> None:
        # Unpickling a class first makes an empty one, which must not displace the real one.
        is_empty = vars(cls).keys() <= {"__module__", "__doc__"}
        dataclass(frozen=True, eq=False)(cls)
        if cls.__module__.startswith("chibi_fn."):
            _BUILT_IN[cls.__name__] = cls
        elif cls.__name__ in _BUILT_IN:
            raise ChibiError(f"the piece {cls.__name__} is built in: choose another name")
        elif not (is_empty and ("piece", cls.__name__) in REGISTERED):
            REGISTERED["piece", cls.__name__] = cls

    def __eq__(self, other: object) -> bool:
        listed = np.ndarray.tolist
        return type(self) is type(other) and describe(self, listed) == describe(other, listed)

    def __hash__(self) -> int:
        return hash(type(self))

    def scalars(self, rows: Visibilities) -> Sequence["Scalar"]:
        """Its own parameters, without those of the pieces that it holds."""
        return ()

    def derived(self, values: Values, rows: Visibilities) -> Values:
        """What follows from the parameters, for other pieces to read."""
        return {}

    def stored(self) -> Sequence["Block"]:
        """Which of those a run keeps."""
        return ()

    def walk(self) -> Iterator["Piece"]:
        """It and every piece within it, each before those that it holds."""
        return _pieces_in(self)

    def find(self, kind: type[Kind]) -> Kind | None:
        return next((each for each in self.walk() if isinstance(each, kind)), None)

    def with_piece(self, old: "Piece", new: "Piece") -> Any:
        """With `new` wherever it holds `old`."""
        return _swapped(self, old, new)


class Absent(Piece):
    """A user's piece that this process lacks. Its run can be read, but predicts nothing."""

    name: str
    arguments: Mapping[str, Any]

    def __call__(self, *_: Any) -> Any:
        raise UnknownPiece(
            f"there is no piece {self.name!r} with the fields of this run: define it in your "
            f"script, or in a file named by {PIECES_VARIABLE}"
        )

    def scalars(self, rows: Visibilities) -> Any:
        return self()


def require_current(model: Piece) -> None:
    """A run names each piece's class, so that must be the class that has the name now."""
    for kind in map(type, model.walk()):
        if kind is not (_BUILT_IN.get(kind.__name__) or REGISTERED["piece", kind.__name__]):
            raise ChibiError(
                f"{kind.__name__} was defined again after this model was made: make it anew"
            )


def _fields_of(item: Any) -> Mapping[str, Any]:
    if isinstance(item, Absent):
        return item.arguments
    return {each.name: getattr(item, each.name) for each in fields(item)}


def _pieces_in(item: Any) -> Iterator[Piece]:
    if isinstance(item, Piece):
        yield item
        item = _fields_of(item)
    if isinstance(item, Mapping | list | tuple):
        for each in item.values() if isinstance(item, Mapping) else item:
            yield from _pieces_in(each)


def _swapped(item: Any, old: Piece, new: Piece) -> Any:
    if item is old:
        return new
    if isinstance(item, list | tuple):
        return tuple(_swapped(each, old, new) for each in item)
    if not isinstance(item, Piece) or all(each is not old for each in item.walk()):
        return item
    own = {key: _swapped(each, old, new) for key, each in _fields_of(item).items()}
    return replace(item, **own)  # type: ignore[type-var]


def describe(item: Any, keep: Callable[[HostArray], Any]) -> Any:
    """As JSON, where each array is what `keep` gives for it."""
    if isinstance(item, Piece | Grid):
        name = item.name if isinstance(item, Absent) else type(item).__name__
        return {"piece": name, **describe(_fields_of(item), keep)}
    if isinstance(item, Mapping) and all(isinstance(key, str) for key in item):
        return {"fields": {key: describe(each, keep) for key, each in item.items()}}
    if isinstance(item, list | tuple):
        return [describe(each, keep) for each in item]
    if (
        type(item) is np.ndarray
        and item.dtype.kind in "biuf"
        and item.size
        and np.isfinite(item).all()
    ):
        return {"array": keep(item)}
    if isinstance(plain := item.item() if isinstance(item, np.generic) else item, _PLAIN):
        return plain
    raise ChibiError(
        f"a piece cannot hold {item!r}: give plain numbers (radians, hertz, jansky), text, finite "
        "real NumPy arrays or other pieces"
    )


def restore(facts: Any, fetch: Callable[[Any], HostArray]) -> Any:
    """The inverse of `describe`."""
    if isinstance(facts, list):
        return tuple(restore(each, fetch) for each in facts)
    if not isinstance(facts, dict):
        return facts
    if "array" in facts:
        return fetch(facts["array"])
    arguments = {key: restore(each, fetch) for key, each in facts["fields"].items()}
    if (name := facts.get("piece")) is None:
        return arguments
    if name in _BUILT_IN:
        return _BUILT_IN[name](**arguments)
    own: Any = registered("piece", name)
    if own is None or {each.name for each in fields(own)} != arguments.keys():
        return Absent(name, arguments)
    return own(**arguments)


class Call(Piece):
    """A call of a registered law, prior or template, as in `Call("normal", [42, 3])`."""

    name: str
    arguments: Sequence[Any] = ()
    keywords: Mapping[str, Any] = field(default_factory=dict)
