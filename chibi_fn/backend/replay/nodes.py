"""Stand-ins for arrays, which record the operations applied to them."""

import math
from collections.abc import Callable, Sequence
from contextvars import Context
from itertools import count
from typing import Any

import numpy as np

_VIEWS = frozenset({"reshape", "slice", "permute", "broadcast"})
_NUMBERS = count()


class Node:
    """The result of `op` on `args`. `detail` is hashable, and holds whatever else defines it."""

    __array_ufunc__ = None
    """Makes real arrays leave mixed arithmetic to us."""
    device = None

    def __init__(
        self, op: str, args: Sequence["Node"], detail: Any, shape: Sequence[int], dtype: Any
    ) -> None:
        self.op, self.args, self.detail = op, tuple(args), detail
        self.shape, self.dtype = tuple(map(int, shape)), np.dtype(dtype)
        self.ndim, self.size, self.number = len(shape), math.prod(self.shape), next(_NUMBERS)
        self.value: Any = None
        """Of a constant."""

    def __array__(self, *_: Any, **__: Any) -> Any:
        raise TypeError("an accelerated function cannot read the values of its arrays")

    __bool__ = __float__ = __int__ = __iter__ = __array__

    def __hash__(self) -> int:
        return self.number

    def __len__(self) -> int:
        return self.shape[0]

    @property
    def is_view(self) -> bool:
        return self.op in _VIEWS or (self.op == "map" and self.detail in ("real", "imag"))

    @property
    def mT(self) -> "Node":
        return permute(self, (*range(self.ndim - 2), self.ndim - 1, self.ndim - 2))

    def __getitem__(self, key: Any) -> "Node":
        key = key if isinstance(key, tuple) else (key,)
        shape = outline(self)[(*key, ...) if ... not in key else key].shape
        used = [each for each in key if each is not None]
        at = used.index(...) if ... in used else len(used)
        used[at : at + 1] = [slice(None)] * (self.ndim - len(used) + (... in used))
        spans = tuple(_span(*pair) for pair in zip(used, self.shape, strict=True))
        if spans == tuple(map(range, self.shape)):
            return reshape(self, shape)
        return reshape(Node("slice", [self], spans, [len(s) for s in spans], self.dtype), shape)

    def __pow__(self, exponent: Any) -> "Node":
        if isinstance(exponent, int) and 1 <= exponent <= 4:
            return self if exponent == 1 else elementwise("multiply", self, self ** (exponent - 1))
        return elementwise("pow", self, exponent)


def _span(index: Any, length: int) -> range:
    chosen = range(length)[index]
    return chosen if isinstance(chosen, range) else range(chosen, chosen + 1)


def outline(node: Node) -> Any:
    """An array of the same shape and type that takes no memory, to ask NumPy for shapes."""
    return np.broadcast_to(np.ones((), node.dtype), node.shape)


def lift(item: Any, dtype: Any = None) -> Node:
    """A node for an array of any library, or for a number."""
    if isinstance(item, Node):
        return item
    if np.isscalar(item):
        number = np.array(item, dtype)
        node = Node("number", (), number.tobytes(), (), number.dtype)
        node.value = number
    else:
        node = Node("constant", (), id(item), item.shape, item.dtype)
        node.value = item
    return node


def reshape(node: Node, shape: Sequence[int]) -> Node:
    shape, node = outline(node).reshape(shape).shape, node.args[0] if node.op == "reshape" else node
    return node if shape == node.shape else Node("reshape", [node], None, shape, node.dtype)


def permute(node: Node, axes: Sequence[int]) -> Node:
    return Node("permute", [node], tuple(axes), [node.shape[axis] for axis in axes], node.dtype)


def broadcast(node: Node, shape: Sequence[int]) -> Node:
    if np.broadcast_to(outline(node), shape).size == node.size:
        return reshape(node, shape)
    return Node("broadcast", [node], None, shape, node.dtype)


def convert(node: Node, dtype: Any) -> Node:
    return node if node.dtype == dtype else Node("map", [node], "astype", node.shape, dtype)


def promoted(items: Sequence[Any]) -> list[Node]:
    dtype = np.result_type(*(getattr(each, "dtype", each) for each in items))
    return [convert(lift(each, dtype), dtype) for each in items]


def elementwise(name: str, *items: Any) -> Node:
    args = [lift(items[0]), *promoted(items[1:])] if name == "where" else promoted(items)
    dtype = getattr(np, name)(*(np.ones(0, each.dtype) for each in args)).dtype
    if dtype.kind == "f" and args[-1].dtype.kind in "biu":
        args = [convert(each, dtype) for each in args]
    shape = np.broadcast_shapes(*(each.shape for each in args))
    if name == "add" and any(map(_is_zero, args)):
        return broadcast(args[_is_zero(args[0])], shape)
    return Node("map", args, name, shape, dtype)


def _is_zero(node: Node) -> bool:
    return _is_zero(node.args[0]) if node.is_view else node.op == "number" and not node.value


def call(function: Callable[..., Any], *arrays: Any, **options: Any) -> Node:
    """`function(*arrays, out=out, **options)`, run as it is. `out` may be None."""
    args = [lift(each) for each in arrays]
    zeros = [np.zeros(each.shape, each.dtype) for each in args]
    # For its shape and type, in a context of its own, which records nothing.
    result = Context().run(np.errstate(all="ignore")(function), *zeros, out=None, **options)
    return Node("call", args, (function, tuple(options.items())), result.shape, result.dtype)


def _define_operators() -> None:
    def forward(name: str) -> Callable[..., Node]:
        return lambda *operands: elementwise(name, *operands)

    def reflected(name: str) -> Callable[..., Node]:
        return lambda right, left: elementwise(name, left, right)

    arithmetic = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide"}
    arithmetic |= {"floordiv": "floor_divide", "mod": "remainder"}
    arithmetic |= {each: f"bitwise_{each}" for each in ("and", "or", "xor")}
    others = {"neg": "negative", "abs": "abs", "invert": "bitwise_invert"}
    others |= {"lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
    for operator, name in (arithmetic | others | {"eq": "equal", "ne": "not_equal"}).items():
        setattr(Node, f"__{operator}__", forward(name))
    for operator, name in (arithmetic | {"pow": "pow"}).items():
        setattr(Node, f"__r{operator}__", reflected(name))


_define_operators()


def in_order(outputs: Sequence[Node]) -> tuple[list[Node], list[Node]]:
    """What `outputs` need, in the order of recording and with nothing done twice; and `outputs`."""
    needed, pending = {}, list(outputs)
    while pending:
        node = pending.pop()
        if node.number not in needed:
            needed[node.number] = node
            pending += node.args
    first: dict[Any, Node] = {}
    same: dict[int, Node] = {}
    for number, node in sorted(needed.items(), key=lambda pair: pair[0]):
        node.args = tuple(same[each.number] for each in node.args)
        key = (node.op, node.detail, node.shape, node.dtype, *(each.number for each in node.args))
        same[number] = first.setdefault(key, node)
    return list(first.values()), [same[each.number] for each in outputs]
