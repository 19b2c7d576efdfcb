"""Replay on CuPy: fused kernels and cuBLAS, captured as one CUDA graph. Importing it needs CuPy."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from typing import Any

import cupy
import numpy as np

from chibi_fn.backend.arrays import Array
from chibi_fn.backend.replay import cublas
from chibi_fn.backend.replay.fusion import owner
from chibi_fn.backend.replay.kernels import COPIES_AT_ONCE, COPY, THREADS, Step, plan_steps
from chibi_fn.backend.replay.nodes import Node
from chibi_fn.backend.replay.operators import PRELUDE

_TABLE = np.dtype([("entries", np.uint64, (3, COPIES_AT_ONCE))])
_COPY_BLOCKS = 1024
_BUILDING = threading.Lock()
"""A capture fails if another thread allocates or synchronises."""


@lru_cache(maxsize=4096)
def _kernel(source: str) -> Any:
    return cupy.RawKernel(PRELUDE + source, "run", options=("--std=c++17",))


class CudaProgram:
    def __init__(self, order: Sequence[Node], outputs: Sequence[Node]) -> None:
        stored, self._steps = plan_steps(order, outputs)
        with _BUILDING:
            self.arrays = {node: _allocate(node) for node in stored}
            self.arrays |= {node: self._array(node) for node in outputs}
            self._launches = [self._launcher(step) for step in self._steps]
            self._compile()
            self._capture()

    def run(self) -> None:
        self._graph.launch()

    def copy(self, sources: Sequence[Array], targets: Sequence[Array]) -> None:
        """Many arrays in one launch, since each launch costs the host more than a copy takes."""
        sources = [each if each.flags.c_contiguous else each.copy(order="C") for each in sources]
        rows = [(a.data.ptr, b.data.ptr, b.nbytes) for a, b in zip(sources, targets, strict=True)]
        for first in range(0, len(rows), COPIES_AT_ONCE):
            some, table = rows[first : first + COPIES_AT_ONCE], np.zeros(1, _TABLE)
            table["entries"][0, :, : len(some)].T[...] = some
            blocks = min(_COPY_BLOCKS, 1 + max(row[2] for row in some) // (16 * THREADS))
            _kernel(COPY)((blocks, len(some)), (THREADS,), (table,))

    def copies(self, sources: Sequence[Array]) -> list[Array]:
        targets = [cupy.ndarray(each.shape, each.dtype) for each in sources]
        self.copy(sources, targets)
        return targets

    def _array(self, node: Node) -> Array:
        return self.arrays[owner(node)].reshape(node.shape)

    def _launcher(self, step: Step) -> Callable[[], Any]:
        node, out = step.node, self.arrays[step.node]
        if step.kernel is None:
            library = _product if node.op == "matmul" else _library_call
            return library(node, [self._array(each) for each in node.args], out)
        source, blocks, parts = step.kernel
        scratch = () if parts is None else (cupy.empty(parts, out.dtype), cupy.zeros(blocks, "I"))
        arguments = (*scratch, out, *(self.arrays[each] for each in step.reads))
        return partial(_kernel(source), (blocks,), (THREADS,), arguments)

    def _compile(self) -> None:
        device = cupy.cuda.Device().id

        def compile_one(kernel: Any) -> None:
            cupy.cuda.runtime.setDevice(device)
            _ = kernel.kernel

        with ThreadPoolExecutor() as pool:
            list(pool.map(compile_one, {_kernel(s.kernel.source) for s in self._steps if s.kernel}))

    def _capture(self) -> None:
        # The graph goes on using a library call's temporaries, so nothing else may be given them.
        self._pool, main = cupy.cuda.MemoryPool(), cupy.cuda.Stream(non_blocking=True)
        cupy.cuda.Device().synchronize()
        with main, cupy.cuda.using_allocator(self._pool.malloc):
            # Libraries compile, plan and fill the pool on first use, which a capture forbids.
            for step, launch in zip(self._steps, self._launches, strict=True):
                if step.kernel is None:
                    launch()
            main.synchronize()
            main.begin_capture()
            try:
                self._launch_side_by_side(main)
            finally:
                self._graph = main.end_capture()
        # The graph also goes on using its FFT plans, which CuPy's cache may drop.
        self._plans = [node.plan for _, node in cupy.fft.config.get_plan_cache()]

    def _launch_side_by_side(self, main: Any) -> None:
        """A stream for each step, so that the graph orders only what depends on one another."""
        start, streams = main.record(), []
        finished: dict[Node, Any] = {}
        for (node, reads, _), launch in zip(self._steps, self._launches, strict=True):
            # Library calls share their pool and plans, so they stay in order.
            streams.append(main if node.op == "call" else cupy.cuda.Stream(non_blocking=True))
            with streams[-1] as stream:
                for event in [finished[each] for each in reads if each in finished] or [start]:
                    stream.wait_event(event)
                launch()
                finished[node] = stream.record()
        for event in finished.values():
            main.wait_event(event)


def _allocate(node: Node) -> Array:
    if node.op == "constant":
        return cupy.asarray(node.value, order="C")
    return cupy.zeros(node.shape, node.dtype)


def _product(node: Node, operands: list[Array], out: Array) -> Callable[[], None]:
    gemm, workspace = cublas.gemm_of(node), cupy.empty(cublas.WORKSPACE_BYTES, np.uint8)
    a, b = operands
    return lambda: cublas.multiply(gemm, a, b, out, workspace, cupy.cuda.get_current_stream().ptr)


def _library_call(node: Node, arrays: list[Array], out: Array) -> Callable[[], Any]:
    function, options = node.detail
    return partial(function, *arrays, out=out, **dict(options))
