"""Derivatives of any function that can be recorded, on any back end.

Arguments and results are records of arrays. A complex number counts as two real ones.
"""

from collections.abc import Callable
from itertools import count
from typing import Any

from chibi_fn.backend.arrays import Array
from chibi_fn.backend.control import recorded
from chibi_fn.backend.records import arrays_in, map_arrays
from chibi_fn.backend.replay.functions import ones_like, zeros_like
from chibi_fn.backend.replay.nodes import Node, lift
from chibi_fn.backend.replay.pullbacks import pulled_back

_VARIABLES = count()


def with_gradient(function: Callable[..., Array]) -> Callable[..., tuple[Array, Any]]:
    """`function`, giving also its gradient by its first argument.

    Where its result has batch axes, each entry must depend on its own part of the batch alone.
    """

    def both(x: Any, *others: Any) -> tuple[Array, Any]:
        value, pullback = _linearised(lambda at: function(at, *others), x)
        return value, pullback(ones_like(value))

    return recorded(both)


def vjp(function: Callable[[Any], Any], x: Any, cotangent: Any) -> Any:
    """Jᵀv, where J is the Jacobian of `function` at `x`."""
    return recorded(lambda at, of: _linearised(function, at)[1](of))(x, cotangent)


def jvp(function: Callable[[Any], Any], x: Any, tangent: Any) -> Any:
    """Jv. The pullback is linear and is recorded too, so this is the pullback of that."""

    def pushed(at: Any, along: Any) -> Any:
        result, pullback = _linearised(function, at)
        return _linearised(pullback, map_arrays(zeros_like, result))[1](along)

    return recorded(pushed)(x, tangent)


def _linearised(function: Callable[[Any], Any], x: Any) -> tuple[Any, Callable[[Any], Any]]:
    def variable(array: Array) -> Node:
        node = Node("variable", [lift(array)], next(_VARIABLES), array.shape, array.dtype)
        node.is_fixed = False
        return node

    result = map_arrays(lift, function(x := map_arrays(variable, x)))

    def pullback(of: Any) -> Any:
        found = iter(pulled_back(arrays_in(result), map(lift, arrays_in(of)), arrays_in(x)))
        return map_arrays(lambda _: next(found), x)

    return result, pullback
