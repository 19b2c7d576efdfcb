"""The GPU's kernels and products, run on the host so that they can be tested without one.

A C++ compiler builds the very same sources. Each thread of a block is a coroutine, which hands
over to the next at a barrier.
"""

import ctypes
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pytest

from chibi_fn.backend.replay.cublas import gemm_of
from chibi_fn.backend.replay.fusion import owner
from chibi_fn.backend.replay.host import HostProgram
from chibi_fn.backend.replay.kernels import THREADS, plan_steps
from chibi_fn.backend.replay.operators import PRELUDE
from chibi_fn.backend.replay.recording import Recording, Replay, graph_of

CUDA = r"""
#include <math.h>
#include <setjmp.h>
#include <string.h>
#include <ucontext.h>
#define __device__
#define __global__ static
#define __shared__ static
struct { unsigned x; } threadIdx, blockIdx;
static ucontext_t boss, threads[256];
static char stacks[256][1 << 15];
static int running;
static void __syncthreads() { swapcontext(threads + threadIdx.x, &boss); }
static void __threadfence() {}
static unsigned atomicInc(unsigned* at, unsigned most) {
  unsigned old = *at;
  *at = old >= most ? 0 : old + 1;
  return old;
}
static double __longlong_as_double(long long bits) { double x; memcpy(&x, &bits, 8); return x; }
static void (*body)(void**);
static void** pointers;
static void thread() { body(pointers); --running; }
extern "C" void launch(void (*kernel)(void**), void** arguments, unsigned blocks, bool barriers) {
  body = kernel, pointers = arguments;
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (threadIdx.x = 0; threadIdx.x < 256; ++threadIdx.x) {
      if (!barriers) { kernel(arguments); continue; }
      ucontext_t* own = threads + threadIdx.x;
      getcontext(own);
      own->uc_stack = {stacks[threadIdx.x], 0, sizeof(stacks[0])}, own->uc_link = &boss;
      makecontext(own, thread, 0);
    }
    for (running = barriers ? 256 : 0; running;)
      for (threadIdx.x = 0; threadIdx.x < 256; ++threadIdx.x)
        swapcontext(&boss, threads + threadIdx.x);
  }
}
struct Any { void* at; template <class T> operator T*() { return (T*)at; } };
"""
MACROS = "PARAMETERS POINTERS SIZE LENGTH LANES PARTS LANE_STEP THREADS NEUTRAL"


class EmulatedProgram(HostProgram):
    def __init__(self, order, outputs):
        assert THREADS == 256
        stored, self.steps = plan_steps(order, outputs)
        self.arrays = {node: _allocate(node) for node in stored}
        self.arrays |= {node: self._array(node) for node in outputs}
        self._scratch = {step.node: _scratch(step) for step in self.steps if step.kernel}
        self._library = self._compile()

    def run(self):
        for number, (node, reads, kernel) in enumerate(self.steps):
            if kernel:
                arrays = [*self._scratch[node], *(self.arrays[each] for each in (node, *reads))]
                pointers = (ctypes.c_void_p * len(arrays))(*(each.ctypes.data for each in arrays))
                entry = getattr(self._library, f"entry{number}")
                self._library.launch(entry, pointers, kernel.blocks, kernel.parts is not None)
            elif node.op == "matmul":
                _column_major_gemm(gemm_of(node), *map(self._array, (*node.args, node)))
            else:
                function, options = node.detail
                function(*map(self._array, node.args), out=self.arrays[node], **dict(options))

    def _array(self, node):
        return self.arrays[owner(node)].reshape(node.shape)

    def _compile(self):
        parts = [CUDA, PRELUDE]
        for number, (node, reads, kernel) in enumerate(self.steps):
            if kernel:
                count = len(self._scratch[node]) + 1 + len(reads)
                call = ", ".join(f"Any{{p[{at}]}}" for at in range(count))
                source = kernel.source.replace('extern "C" ', "")
                parts.append(f"namespace k{number} {{\n{source}\n}}")
                parts.append(
                    f'extern "C" void entry{number}(void** p) {{ k{number}::run({call}); }}'
                )
                parts += [f"#undef {name}" for name in MACROS.split()]
        with tempfile.TemporaryDirectory() as folder:
            library = str(Path(folder, "kernels.so"))
            command = ["g++", "-std=c++17", "-shared", "-fPIC", "-w", "-xc++", "-", "-o", library]
            subprocess.run(command, input="\n".join(parts), text=True, check=True)
            return ctypes.CDLL(library)


def _allocate(node):
    if node.op == "constant":
        return np.array(node.value, order="C")
    return np.full(node.shape, 77, node.dtype)


def _scratch(step):
    if step.kernel.parts is None:
        return ()
    return np.empty(step.kernel.parts, step.node.dtype), np.zeros(step.kernel.blocks, np.uint32)


def _column_major_gemm(gemm, a, b, out):
    """What BLAS does with the numbers that it is given, reading raw memory."""

    def matrices(array, operand, rows, columns):
        steps = (operand.leading, 1) if operand.transposed else (1, operand.leading)
        assert operand.leading >= (columns if operand.transposed else rows)
        strides = array.itemsize * np.array([operand.stride, *steps])
        return np.lib.stride_tricks.as_strided(array, (gemm.count, rows, columns), strides)

    m, n, k = gemm.sizes
    product = matrices(b, gemm.first, m, k) @ matrices(a, gemm.second, k, n)
    out.reshape(gemm.count, n, m)[...] = product.mT


def emulated(function):
    """`accelerate` for a GPU, on NumPy's arrays."""
    return Replay(lambda given: Recording(graph_of(function, given, "gpu"), EmulatedProgram), 1)


needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="a GPU is emulated with g++")
