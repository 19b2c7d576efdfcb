"""Matrix products by cuBLAS directly, since CuPy refuses to call it while a graph is captured."""

import ctypes
import math
import threading
from ctypes import c_int, c_longlong, c_size_t, c_void_p
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from chibi_fn.backend.replay.nodes import Node

WORKSPACE_BYTES = 4 * 2**20


class Operand(NamedTuple):
    """A stack of matrices, as a column-major, strided, batched GEMM reads it."""

    transposed: bool
    leading: int
    stride: int


class Gemm(NamedTuple):
    """Read by columns, a b is bᵀ aᵀ in the same memory: so `first` is b, and `second` is a."""

    first: Operand
    second: Operand
    sizes: tuple[int, int, int]
    count: int  # type: ignore[assignment]


def gemm_of(product: Node) -> Gemm:
    (*batch, rows, columns), a = product.shape, product.args[0]
    *turned, stretch = product.detail
    second, first = map(_operand, product.args, turned)
    count, inner = math.prod(batch), a.shape[-2 if second.transposed else -1]
    if stretch:
        first, second, inner = (
            first._replace(stride=stretch),
            second._replace(stride=stretch),
            stretch,
        )
    elif not first.stride and not second.transposed:  # One tall product is faster than many.
        rows, count = rows * count, 1
    return Gemm(first, second, (columns, rows, inner), count)


def _operand(stack: Node, transposed: bool) -> Operand:
    each = math.prod(stack.shape[-2:])
    return Operand(transposed, stack.shape[-1], 0 if stack.size == each else each)


@cache
def _library() -> ctypes.CDLL:
    from cuda.pathfinder import load_nvidia_dynamic_lib

    return ctypes.CDLL(load_nvidia_dynamic_lib("cublas").abs_path)


def _call(name: str, *arguments: Any) -> None:
    if status := getattr(_library(), f"cublas{name}")(*arguments):
        raise RuntimeError(f"cublas{name} failed with status {status}")


@cache
def _handle(device: int, thread: int) -> c_void_p:
    handle = c_void_p()
    _call("Create_v2", ctypes.byref(handle))
    return handle


def multiply(gemm: Gemm, a: Any, b: Any, out: Any, workspace: Any, stream: int) -> None:
    """With a workspace of its own, it allocates nothing and can run beside other products."""
    handle = _handle(out.device.id, threading.get_ident())
    _call("SetStream_v2", handle, c_void_p(stream))
    _call("SetWorkspace_v2", handle, c_void_p(workspace.data.ptr), c_size_t(workspace.nbytes))
    one, zero, (m, n, _) = np.ones(1, out.dtype), np.zeros(1, out.dtype), gemm.sizes

    def matrices(array: Any, operand: Operand) -> tuple[Any, ...]:
        return c_void_p(array.data.ptr), c_int(operand.leading), c_longlong(operand.stride)

    _call(
        {"f": "S", "d": "D"}[out.dtype.char] + "gemmStridedBatched",
        *(handle, *map(c_int, (gemm.first.transposed, gemm.second.transposed, *gemm.sizes))),
        *(c_void_p(one.ctypes.data), *matrices(b, gemm.first), *matrices(a, gemm.second)),
        *(c_void_p(zero.ctypes.data), *matrices(out, Operand(False, m, m * n)), c_int(gemm.count)),
    )
