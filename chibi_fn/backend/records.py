"""Records: lists, tuples, named tuples and dicts of arrays, nested to any depth."""

from collections.abc import Callable
from typing import Any, TypeVar

Record = TypeVar("Record")


def map_arrays(function: Callable[..., Any], record: Record, *others: Record) -> Record:
    """Apply `function` to each array of `record` and its counterparts in `others`.

    Anything that is not an array, such as a number or a name, is kept from `record`.
    """
    mapped: Any = record
    if isinstance(record, tuple | list):
        items = [map_arrays(function, *group) for group in zip(record, *others, strict=True)]
        mapped = type(record)(*items) if hasattr(record, "_fields") else type(record)(items)
    elif isinstance(record, dict):
        records: Any = (record, *others)
        mapped = {key: map_arrays(function, *(each[key] for each in records)) for key in record}
    elif hasattr(record, "dtype"):
        mapped = function(record, *others)
    return mapped  # type: ignore[no-any-return]


def arrays_in(record: Any) -> list[Any]:
    """The arrays of `record`, in the order that `map_arrays` visits them."""
    found: list[Any] = []
    map_arrays(found.append, record)
    return found
