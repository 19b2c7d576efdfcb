"""Taking a user's own pieces to the workers."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from chibi_fn.model.composition import Model
from chibi_fn.model.registry import REGISTERED, Factory


def carrying_pieces(task: Callable[..., Any], model: Model) -> Callable[..., Any]:
    """`task`, with what `model` needs. That comes from this process, and never from the run."""
    own = model.own_definitions()
    return partial(_after_registering, own, task) if own else task


def _after_registering(
    own: Mapping[tuple[str, str], Factory], task: Callable[..., Any], *arguments: Any
) -> Any:
    REGISTERED.update(own)
    return task(*arguments)
