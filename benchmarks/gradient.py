"""Time the gradient beside the JAX peer, on one core or on a GPU.

python -m benchmarks.gradient DATA [CASE...] [--backend numpy|cupy|jax] [--chains N...]
"""

import argparse
from itertools import cycle, product

import jax
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.peer import Peer
from benchmarks.timing import microseconds, use_one_core
from chibi_fn.backend import accelerate, get_backend, to_host
from chibi_fn.backend.allocator import keep_freed_memory
from chibi_fn.model.posterior import build_posterior
from chibi_fn.model.transform import TOLERANCES
from scenes.cases import TIMED_CASES, plan_of

MOST_FOR_SEPARABLE = 5000
"""Visibilities in a band. Beyond this a CPU is far faster with the peer's other transform."""


def gradient_row(plan, precision, backend_name, chains):
    backend = get_backend(backend_name, precision)
    posterior = build_posterior(plan.bands, plan.segments, plan.description.model, backend)
    positions = 0.3 * np.random.default_rng(0).normal(size=(2, chains, posterior.size))
    # Two by turns, since an argument that is passed again is not read again.
    turns = cycle(placed := [backend.asarray(each) for each in positions])
    gradient = accelerate(posterior, placed[0])
    ours = microseconds(lambda: gradient(next(turns)), lambda result: to_host(result[0])) / chains
    transforms = ("separable", "finufft")
    if backend_name == "cupy":
        transforms = transforms[:1]
    elif max(map(len, plan.bands)) > MOST_FOR_SEPARABLE:
        transforms = transforms[1:]
    peers = {each: peer_time(Peer(plan, precision, each), positions[0]) for each in transforms}
    best = min(peers, key=peers.get)
    return f"{ours:,.1f} | {peers[best]:,.1f} ({best}) | {peers[best] / ours:.2f}"


def peer_time(peer, positions):
    peer.check()
    gradient, at = jax.value_and_grad(peer.log_density), peer.parameters(positions[:1])
    if len(positions) > 1:
        gradient = jax.vmap(gradient)
        at = jax.tree.map(lambda each: each[None].repeat(len(positions), axis=0), at)
    compiled = jax.jit(gradient)
    return microseconds(lambda: compiled(at), jax.block_until_ready) / len(positions)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("cases", nargs="*", default=TIMED_CASES)
    parser.add_argument("--backend", default="numpy")
    parser.add_argument("--chains", type=int, nargs="+", default=[1])
    parser.add_argument("--precisions", nargs="+", default=list(TOLERANCES))
    given = parser.parse_args()
    if given.backend != "cupy":
        use_one_core()
    keep_freed_memory()
    threadpool_limits(1)
    print("| Case | Precision | Chains | Ours, µs per chain | JAX peer | Peer / ours |")
    for case in given.cases:
        plan = plan_of(case, given.data)
        for precision, chains in product(given.precisions, given.chains):
            row = gradient_row(plan, precision, given.backend, chains)
            print(f"| {case} | {precision} | {chains} | {row} |", flush=True)


if __name__ == "__main__":
    main()
