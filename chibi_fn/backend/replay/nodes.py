"""Stand-ins for arrays, which record the operations applied to them."""

import math
from collections.abc import Callable, Sequence
from contextvars import Context
from functools import lru_cache
from itertools import count
from typing import Any, TypeAlias
from weakref import WeakValueDictionary, finalize

import numpy as np

from chibi_fn.backend.arrays import RECORDER, namespace

Pullback: TypeAlias = Callable[..., Sequence[Any]]
"""From the cotangent of a result, that of each input: an array, None, or a function without
arguments that gives one. The last is called only if that input needs it."""

_VIEWS = frozenset({"reshape", "slice", "permute", "broadcast"})
_NUMBERS = count()
_COMPARED_BY_VALUE = 2**12
_CONVERTED: WeakValueDictionary[Any, Any] = WeakValueDictionary()
"""Constants in another precision, which recordings share."""


class Node:
    """The result of `op` on `args`. `detail` is hashable, and holds whatever else defines it."""

    __array_ufunc__ = None
    """Makes real arrays leave mixed arithmetic to us."""
    device = None
    # `_define_operators` gives these, and the others.
    __add__: Any
    __sub__: Any
    __mul__: Any
    __rmul__: Any
    __truediv__: Any
    __rtruediv__: Any
    __lt__: Any
    __gt__: Any

    def __init__(
        self, op: str, args: Sequence["Node"], detail: Any, shape: Sequence[int], dtype: Any
    ) -> None:
        self.op, self.args, self.detail = op, tuple(args), detail
        self.shape, self.dtype = tuple(map(int, shape)), host_dtype(dtype)
        self.ndim, self.size, self.number = len(shape), math.prod(self.shape), next(_NUMBERS)
        self.value: Any = None
        """Of a constant."""
        self.is_fixed: bool = op != "input" and all(each.is_fixed for each in args)
        """Whether it depends on no argument."""

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return namespace(self)

    def __matmul__(self, other: Any) -> Any:
        return namespace(self).matmul(self, other)

    def __rmatmul__(self, other: Any) -> Any:
        return namespace(self).matmul(other, self)

    def __pos__(self) -> "Node":
        return self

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

    T = mT

    def __getitem__(self, key: Any) -> "Node":
        key = key if isinstance(key, tuple) else (key,)
        arrays = [at for at, each in enumerate(key) if getattr(each, "ndim", 0)]
        if arrays:
            return self._gathered(key, *arrays)
        shape = outline(self)[(*key, ...) if ... not in key else key].shape
        used = [each for each in key if each is not None]
        at = used.index(...) if ... in used else len(used)
        used[at : at + 1] = [slice(None)] * (self.ndim - len(used) + (... in used))
        spans = tuple(_span(*pair) for pair in zip(used, self.shape, strict=True))
        return reshape(sliced(self, spans), shape)

    def _gathered(self, key: tuple[Any, ...], at: int) -> "Node":
        """For slices and one array of indices."""
        if any(isinstance(each, int) for each in key) or host_dtype(key[at].dtype).kind == "b":
            raise IndexError("index with one array of whole numbers, and otherwise with slices")
        before, after = key[:at], key[at + 1 :]
        axis = -1 - len(after) if ... in before else at
        taken: Node = namespace(self).take(self[*before, :, *after], key[at], axis=axis)
        return taken

    def __pow__(self, exponent: Any) -> "Node":
        if isinstance(exponent, int) and 1 <= exponent <= 4:
            return self if exponent == 1 else elementwise("multiply", self, self ** (exponent - 1))
        return elementwise("pow", self, exponent)


def _span(index: Any, length: int) -> range:
    chosen = range(length)[index]
    return chosen if isinstance(chosen, range) else range(chosen, chosen + 1)


def outline(node: Node) -> Any:
    """An array of the same shape and type that takes no memory, to ask NumPy for shapes."""
    return _outline(node.shape, node.dtype)


# Asking NumPy would take most of the time of recording, and the same questions keep coming.
@lru_cache(maxsize=4096)
def _outline(shape: tuple[int, ...], dtype: Any) -> Any:
    return np.broadcast_to(np.ones((), dtype), shape)


@lru_cache(maxsize=4096)
def _result_type(name: str, *dtypes: Any) -> Any:
    return getattr(np, name)(*(np.ones(0, each) for each in dtypes)).dtype


_joint_shape = lru_cache(maxsize=4096)(np.broadcast_shapes)


def host_dtype(dtype: Any) -> np.dtype[Any]:
    """NumPy's, for that of any library."""
    try:
        return np.dtype(dtype)  # type: ignore[no-any-return]
    except TypeError:
        return np.dtype(str(dtype).rpartition(".")[2])


def lift(item: Any, dtype: Any = None) -> Node:
    """A node for an array of any library, or for a number."""
    if isinstance(item, Node):
        return item
    if np.isscalar(item):
        number = np.array(item, dtype)
        node = Node("number", (), number.tobytes(), (), number.dtype)
        node.value = number
    else:
        is_small = type(item) is np.ndarray and item.size <= _COMPARED_BY_VALUE
        node = Node(
            "constant", (), item.tobytes() if is_small else id(item), item.shape, item.dtype
        )
        node.value = item
    return node


def is_known(node: Node) -> bool:
    """Whether its value is on the host, so that what follows from it can be worked out at once."""
    return type(node.value) is np.ndarray


def uniform_value(node: Node) -> Any:
    """The number that fills `node`, or None."""
    if node.op in _VIEWS:
        return uniform_value(node.args[0])
    return node.value[()] if node.op == "number" else None


def reshape(node: Node, shape: Sequence[int]) -> Node:
    shape, node = outline(node).reshape(shape).shape, node.args[0] if node.op == "reshape" else node
    if shape == node.shape:
        return node
    if node.op == "constant" and is_known(node):
        return lift(node.value.reshape(shape))
    if node.op == "broadcast" and _long(shape) == _long(node.shape):
        # Kept a broadcast, which then costs nothing.
        own = (1,) * (node.ndim - node.args[0].ndim) + node.args[0].shape
        kept = iter(n for n, length in zip(own, node.shape, strict=True) if length != 1)
        return broadcast(reshape(node.args[0], [1 if n == 1 else next(kept) for n in shape]), shape)
    return Node("reshape", [node], None, shape, node.dtype)


def _long(shape: Sequence[int]) -> list[int]:
    return [length for length in shape if length != 1]


def sliced(node: Node, spans: tuple[range, ...]) -> Node:
    if spans == tuple(map(range, node.shape)):
        return node
    if node.op == "concat" and (span := spans[node.detail]).step == 1:
        axis, start = node.detail, 0
        for part in node.args:
            if start <= span.start < span.stop <= start + part.shape[axis]:
                own = range(span.start - start, span.stop - start)
                return sliced(part, (*spans[:axis], own, *spans[axis + 1 :]))
            start += part.shape[axis]
    return Node("slice", [node], spans, [len(each) for each in spans], node.dtype)


def slices_of(node: Node) -> tuple[slice, ...]:
    """The key that makes a "slice" node."""
    return tuple(
        slice(s.start, s[-1] + 1 if s.step > 0 else s[-1] - 1 if s[-1] else None, s.step)
        if s
        else slice(0, 0)
        for s in node.detail
    )


def permute(node: Node, axes: Sequence[int]) -> Node:
    if node.op == "permute":
        node, axes = node.args[0], [node.detail[axis] for axis in axes]
    if tuple(axes) == tuple(range(node.ndim)):
        return node
    return Node("permute", [node], tuple(axes), [node.shape[axis] for axis in axes], node.dtype)


def broadcast(node: Node, shape: Sequence[int]) -> Node:
    if shape == node.shape:
        return node
    if np.broadcast_to(outline(node), shape).size == node.size:
        return reshape(node, shape)
    return Node("broadcast", [unrepeated(node)], None, shape, node.dtype)


def unrepeated(node: Node) -> Node:
    return node.args[0] if node.op == "broadcast" else node


def convert(node: Node, dtype: Any) -> Node:
    if node.dtype == (dtype := host_dtype(dtype)):
        return node
    if node.op == "broadcast":
        return broadcast(convert(node.args[0], dtype), node.shape)
    if node.op == "number":
        return lift(node.value.astype(dtype)[()])
    if not is_known(node):
        return Node("map", [node], "astype", node.shape, dtype)
    if (values := _CONVERTED.get(key := (node.detail, node.shape, node.dtype, dtype))) is None:
        _CONVERTED[key] = values = node.value.astype(dtype)
        # The source lives as long as its entry, so that no other array can take its id.
        finalize(values, id, node.value)
    return lift(values)


def promoted(items: Sequence[Any]) -> list[Node]:
    """Constants take the precision of the other arrays, as Python's numbers do."""
    if all(type(each) is Node and each.dtype == items[0].dtype for each in items):
        return list(items)
    nodes = [lift(each) if hasattr(each, "dtype") else each for each in items]
    dtype = np.result_type(*(getattr(each, "dtype", each) for each in nodes))
    moving = [n.dtype for n in nodes if isinstance(n, Node) and not n.is_fixed]
    if inexact := [each for each in moving if each.kind in "fc"]:
        dtype = np.result_type(*inexact, 1j if dtype.kind == "c" else 1.0)
    return [convert(lift(each, dtype), dtype) for each in nodes]


def elementwise(name: str, *items: Any) -> Node:
    args = [lift(items[0]), *promoted(items[1:])] if name == "where" else promoted(items)
    dtype = _result_type(name, *(each.dtype for each in args))
    if dtype.kind == "f" and args[-1].dtype.kind in "biu":
        args = [convert(each, dtype) for each in args]
    shape = _joint_shape(*(each.shape for each in args))
    return broadcast(_simplest(name, list(map(unrepeated, args)), dtype), shape)


def _simplest(name: str, args: list[Node], dtype: Any) -> Node:
    if name in ("conj", "real") and args[0].dtype.kind != "c":
        return args[0]
    if name == "log" and (args[0].op, args[0].detail, dtype.kind) == ("map", "exp", "f"):
        return args[0].args[0]
    if all(map(is_known, args)):
        with np.errstate(all="ignore"):
            return lift(getattr(np, name)(*(each.value for each in args))[()])
    if name in ("add", "multiply"):
        for first, second in args, args[::-1]:
            if uniform_value(first) == (name == "multiply"):
                return second
    return Node("map", args, name, _joint_shape(*(each.shape for each in args)), dtype)


def with_pullback(result: Any, inputs: Sequence[Any], pullback: Pullback) -> Any:
    """`result`, whose derivative by `inputs` is given, and not derived from how it was made."""
    if not RECORDER.get():
        return result
    result = lift(result)
    return Node("rule", [result, *map(lift, inputs)], pullback, result.shape, result.dtype)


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


def in_order(outputs: Sequence[Node], *, since: int | None = None) -> tuple[list[Node], list[Node]]:
    """What `outputs` need, in the order of recording and with nothing done twice; and `outputs`.

    With `since`, only the nodes from that number on, and with what is needed for derivatives.
    """
    needed, pending, first = {}, list(outputs), since or 0
    while pending:
        node = pending.pop()
        if node.number not in needed and node.number >= first:
            needed[node.number] = node
            pending += node.args[:1] if node.op == "rule" and since is None else node.args
    distinct: dict[Any, Node] = {}
    same: dict[Node, Node] = {}
    for _, node in sorted(needed.items(), key=lambda pair: pair[0]):
        if node.op in ("rule", "variable") and since is None:
            same[node] = same[node.args[0]]
            continue
        node.args = tuple(same.get(each, each) for each in node.args)
        detail = None if node.op == "rule" else node.detail
        key = (node.op, detail, node.shape, node.dtype, *(each.number for each in node.args))
        same[node] = distinct.setdefault(key, node)
    return list(distinct.values()), [same.get(each, each) for each in outputs]
