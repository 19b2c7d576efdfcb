"""Which recorded arrays a GPU stores. The others are worked out in the kernels that read them."""

import math
from collections import Counter
from collections.abc import Sequence

from chibi_fn.backend.replay import functions, nodes
from chibi_fn.backend.replay.nodes import Node
from chibi_fn.backend.replay.operators import COSTLY

SHORT_SUM = 24
"""Up to this length one thread does a whole reduction, inside whatever kernel needs it."""
# Costs are in instructions of one thread.
_LOAD, _SPECIAL_FUNCTION, _STORE_AND_LOAD, _LAUNCH = 4, 20, 60, 3e7
_LONGEST_REPEATED, _LONGEST, _LONGEST_GATHERED = 250, 1500, 30
_FEW_TERMS, _STRETCH = 2**21, 512


def gpu_product(a: Node, b: Node, batch: tuple[int, ...]) -> Node:
    """A matrix product. Each operand of a "matmul" node is one matrix, or one for each result.

    Its detail says which operands are transposed, and the length of the stretches, if any, into
    which the sum is cut.
    """
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    is_small = math.prod(batch) * rows * columns * inner <= _FEW_TERMS
    if inner <= SHORT_SUM or min(rows, columns) == 1 or (is_small and inner > rows * columns):
        if inner > SHORT_SUM and _is_transposed(b):
            terms = nodes.elementwise("multiply", a[..., None, :], b.mT[..., None, :, :])
            return functions.sum(terms, axis=-1)
        terms = nodes.elementwise("multiply", a[..., None], b[..., None, :, :])
        return functions.sum(terms, axis=-2)
    if not batch and _is_transposed(b) and inner >= 8 * _STRETCH > rows * columns / 4:
        # cuBLAS would leave so long a sum to a few of the GPU's processors.
        count, whole = inner // _STRETCH, inner - inner % _STRETCH
        parts = Node(
            "matmul", (a, b.args[0]), (False, True, _STRETCH), (count, rows, columns), a.dtype
        )
        rest = nodes.elementwise("multiply", a[:, None, whole:], b.args[0][:, whole:])
        return nodes.elementwise("add", functions.sum(parts, axis=0), functions.sum(rest, axis=-1))
    operands, turned = [], []
    for each in a, b:
        turned.append(_is_transposed(each))
        stack = each.args[0] if turned[-1] else each
        is_single = math.prod(stack.shape[:-2]) == 1
        operands.append(stack if is_single else nodes.broadcast(stack, (*batch, *stack.shape[-2:])))
    return Node("matmul", operands, (*turned, None), (*batch, rows, columns), a.dtype)


def _is_transposed(node: Node) -> bool:
    return node.op == "permute" and node.detail == node.args[0].mT.detail


def owner(node: Node) -> Node:
    """Whose memory holds `node` once it is stored."""
    return node.args[0] if node.op == "reshape" else node


def is_long_reduction(node: Node) -> bool:
    return node.op == "reduce" and node.args[0].shape[1] > SHORT_SUM


def stored_nodes(order: Sequence[Node], outputs: Sequence[Node]) -> set[Node]:
    stored = {owner(node) for node in outputs}
    for node in order:
        if node.op in ("matmul", "call"):
            stored |= {node, *map(owner, node.args)}
        elif node.op in ("input", "constant") or is_long_reduction(node):
            stored.add(node)
    gathered = {owner(node.args[0]) for node in order if node.op == "take"}
    reads, cost = _reads(order, stored), dict[Node, int]()
    for node in order:
        cost[node] = work = _own_cost(node, [cost[each] for each in node.args])
        repeated = reads[node] - node.size
        wasteful = repeated * (work - _LOAD) > _STORE_AND_LOAD * node.size + _LAUNCH
        too_long = work > (_LONGEST_REPEATED if repeated > 0 else _LONGEST)
        # Each load within a gather waits for the one before, which is slower than another launch.
        too_long |= node in gathered and work > _LONGEST_GATHERED
        if node in stored or (not node.is_view and (wasteful or too_long)):
            stored.add(node)
            cost[node] = _LOAD
    return stored


def _own_cost(node: Node, of_args: list[int]) -> int:
    if node.op == "reduce":
        return node.args[0].shape[1] * (1 + of_args[0])
    is_costly = node.op == "map" and node.detail in COSTLY
    return sum(of_args) + (_SPECIAL_FUNCTION if is_costly else node.op != "number")


def _reads(order: Sequence[Node], stored: set[Node]) -> Counter[Node]:
    """How many elements of each node its readers ask for, looking through views."""
    reads: Counter[Node] = Counter()
    for node in reversed(order):
        for each in dict.fromkeys(node.args):
            if node.is_view and node not in stored:
                reads[each] += reads[node]
            else:
                reads[each] += each.size if node.op in ("concat", "reduce") else node.size
    return reads
