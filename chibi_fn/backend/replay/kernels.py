"""The steps of a recording on a GPU, and the CUDA kernels that call each one's `element`."""

from collections.abc import Sequence
from typing import NamedTuple

from chibi_fn.backend.replay.fusion import is_long_reduction, owner, stored_nodes
from chibi_fn.backend.replay.nodes import Node
from chibi_fn.backend.replay.operators import EXPRESSIONS
from chibi_fn.backend.replay.source import element_of

THREADS = 256
_BUSY = 2**18
"""Threads that fill a large GPU."""

_MAP = """
extern "C" __global__ void run(Value* __restrict__ out PARAMETERS) {
  const Index i = (Index)blockIdx.x * THREADS + threadIdx.x;
  if (i < SIZE) out[i] = element(i, 0 POINTERS);
}
"""
# LANES threads share an entry, and PARTS blocks do. The last block to finish adds up the parts,
# always in the same order, so the result is repeatable.
_REDUCE = """
__device__ inline Value across_lanes(Value total, Index lane) {
  __shared__ Value shared[THREADS];
  for (Index half = LANES / 2; half > 0; half /= 2) {
    if (lane >= half && lane < 2 * half) shared[threadIdx.x] = total;
    __syncthreads();
    if (lane < half) total = COMBINE(total, shared[threadIdx.x + half * LANE_STEP]);
  }
  return total;
}

extern "C" __global__ void run(Value* parts, unsigned* finished, Value* out PARAMETERS) {
  const Index group = THREADS / LANES, block = blockIdx.x / PARTS, part = blockIdx.x % PARTS;
  const Index lane = threadIdx.x / LANE_STEP % LANES;
  const Index own = block * group + (LANE_STEP == 1 ? threadIdx.x / LANES : threadIdx.x % group);
  const Index i = own < SIZE ? own : SIZE - 1;
  Index k = part * LANES + lane;
  Value total = element(i, k POINTERS);
#pragma unroll 4
  for (k += PARTS * LANES; k < LENGTH; k += PARTS * LANES)
    total = COMBINE(total, element(i, k POINTERS));
  total = across_lanes(total, lane);
  if (PARTS > 1) {
    __shared__ bool is_last;
    if (lane == 0) parts[own * PARTS + part] = total;
    __threadfence();
    __syncthreads();
    if (threadIdx.x == 0) is_last = atomicInc(finished + block, PARTS - 1) == PARTS - 1;
    __syncthreads();
    if (!is_last) return;
    __threadfence();
    total = lane < PARTS ? parts[own * PARTS + lane] : NEUTRAL;
    for (k = lane + LANES; k < PARTS; k += LANES) total = COMBINE(total, parts[own * PARTS + k]);
    total = across_lanes(total, lane);
  }
  if (lane == 0 && own < SIZE) out[i] = total;
}
"""

COPIES_AT_ONCE = 24
COPY = f"""
struct Table {{ unsigned long long source[{COPIES_AT_ONCE}], target[{COPIES_AT_ONCE}],
  bytes[{COPIES_AT_ONCE}]; }};
template <class T> __device__ void copy(const T* source, T* target, unsigned long long count) {{
  const unsigned long long first = blockIdx.x * blockDim.x + threadIdx.x;
  for (auto i = first; i < count; i += gridDim.x * blockDim.x) target[i] = source[i];
}}
extern "C" __global__ void run(const __grid_constant__ Table table) {{
  const auto from = table.source[blockIdx.y], to = table.target[blockIdx.y];
  const auto bytes = table.bytes[blockIdx.y];
  if ((from | to | bytes) % 4) copy((const char*)from, (char*)to, bytes);
  else copy((const int*)from, (int*)to, bytes / 4);
}}
"""


class Kernel(NamedTuple):
    source: str
    blocks: int
    parts: int | None = None
    """For a reduction, the number of partial results to make room for."""


class Step(NamedTuple):
    node: Node
    reads: Sequence[Node]
    kernel: Kernel | None
    """None for a library's work."""


def plan_steps(order: Sequence[Node], outputs: Sequence[Node]) -> tuple[list[Node], list[Step]]:
    """The nodes that need memory, and the steps that fill it, in order."""
    stored, steps = stored_nodes(order, outputs), []
    wanted = {owner(node) for node in outputs}
    for node in reversed(order):
        if node in wanted and node.size and node.op not in ("input", "constant"):
            steps.append(_step(node, stored))
            wanted |= set(steps[-1].reads)
    return [node for node in order if node in wanted or node.op == "input"], steps[::-1]


def _step(node: Node, stored: set[Node]) -> Step:
    if node.op in ("matmul", "call"):
        return Step(node, [owner(each) for each in node.args], None)
    element, driver = element_of(node, stored), _driver(node)
    return Step(node, element.reads, driver._replace(source=element.source + driver.source))


def _driver(node: Node) -> Kernel:
    if not is_long_reduction(node):
        return Kernel(_defines(SIZE=node.size) + _MAP, -(-node.size // THREADS))
    _, length, inner = node.args[0].shape
    wanted = max(1, min(length // 2, _BUSY // node.size))
    # Neighbouring threads read neighbouring numbers: along the sum if it is the last axis.
    lanes = _power_of_two(min(max(wanted, 16), length, THREADS) if inner == 1 else min(wanted, 16))
    parts, group = min(max(1, wanted // (2 * lanes)), 4 * lanes), THREADS // lanes
    blocks = -(-node.size // group)
    source = _defines(
        SIZE=node.size,
        LENGTH=length,
        LANES=lanes,
        PARTS=parts,
        LANE_STEP=1 if inner == 1 else group,
    )
    combined = EXPRESSIONS[node.detail].format("a", "b")
    source += f"__device__ inline Value COMBINE(Value a, Value b) {{ return {combined}; }}\n"
    source += f"#define NEUTRAL {'Value(0)' if node.detail == 'add' else 'parts[own * PARTS]'}\n"
    return Kernel(source + _REDUCE, blocks * parts, blocks * group * parts)


def _power_of_two(most: int) -> int:
    return 1 << (most.bit_length() - 1)


def _defines(**values: int) -> str:
    return "".join(f"#define {k} {v}\n" for k, v in (values | {"THREADS": THREADS}).items())
