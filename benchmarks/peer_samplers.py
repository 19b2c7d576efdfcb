"""NumPyro's and nutpie's NUTS on the JAX peer, for a set time.

Each gives its draws after warm-up, `[chains, draws, size]`, and the gradients that a draw took.
"""

import os
import time
from contextlib import suppress

import numpy as np

FULL_TREE = 1023
WARMUP_SHARE, WARMUP_LIMITS = 0.35, (60, 1000)


def run(sampler, plan, transform, starts, seconds, core):
    """In a process of its own. `starts` are our positions, and a `core` of None is any."""
    if core is not None:
        os.sched_setaffinity(0, {core})
    deadline = time.monotonic() + seconds
    import jax
    from jax.flatten_util import ravel_pytree

    from benchmarks.peer import Peer

    precision = plan.description.sampler.precision
    jax.config.update("jax_enable_x64", precision == "float64")
    peer = Peer(plan, precision, transform)
    flat = [ravel_pytree(peer.parameters(each[None])) for each in starts]
    first, unravel = np.stack([each for each, _ in flat]), flat[0][1]

    def log_density(x):
        return peer.log_density(unravel(x))

    # Warm-up gets its share of the time even if every tree is full.
    chains_in_turn = 1 if jax.default_backend() == "gpu" else len(first)
    per_draw = FULL_TREE * chains_in_turn * _seconds_each(jax.grad(log_density), first[0])
    warmup = int(np.clip(WARMUP_SHARE * seconds / per_draw, *WARMUP_LIMITS))
    draws, gradients = SAMPLERS[sampler](log_density, first, warmup, deadline, seed=core or 0)
    return jax.tree.map(np.asarray, jax.vmap(jax.vmap(unravel))(draws)), warmup, gradients


def _seconds_each(function, at, count=50):
    import jax

    many = jax.jit(lambda x: jax.lax.fori_loop(0, count, lambda _, y: x + 0 * function(y), x))
    jax.block_until_ready(many(at))
    start = time.perf_counter()
    jax.block_until_ready(many(at))
    return (time.perf_counter() - start) / count


def _numpyro(log_density, first, warmup, deadline, seed):
    import jax
    from numpyro.infer.hmc import hmc

    initialise, transition = hmc(lambda x: -log_density(x), algo="NUTS")
    keys = jax.random.split(jax.random.PRNGKey(seed), len(first))
    states = [
        initialise(x, warmup, step_size=0.01, rng_key=k) for x, k in zip(first, keys, strict=True)
    ]
    if jax.default_backend() == "gpu":  # On a CPU, chains in lockstep would only wait.
        states, transition = [jax.tree.map(lambda *a: np.stack(a), *states)], jax.vmap(transition)
    step, draws, gradients = jax.jit(transition), [], []
    while not draws or time.monotonic() < deadline:
        states = [step(each) for each in states]
        draws.append(np.vstack([each.z for each in states]))
        gradients.append(np.mean([each.num_steps for each in states]))
    return np.stack(draws, axis=1)[:, warmup:], np.mean(gradients[warmup:] or gradients)


def _nutpie(log_density, first, warmup, deadline, seed):
    import jax
    import nutpie
    from nutpie.compiled_pyfunc import from_pyfunc

    gradient, waiting = jax.jit(jax.value_and_grad(log_density)), list(first.astype(float))

    def density(x):
        value, slope = gradient(x.astype(first.dtype))
        return float(value), np.asarray(slope, float)

    size = first.shape[1]
    model = from_pyfunc(
        size,
        lambda: density,
        lambda *_: lambda x: {"x": x.astype(first.dtype)},
        *([first.dtype], [(size,)], ["x"]),
        make_initial_point_fn=lambda _: waiting.pop(),
    )
    chains = {"chains": len(first), "cores": len(first), "seed": seed}
    sampler = nutpie.sample(
        model, tune=warmup, draws=20_000, progress_bar=False, blocking=False, **chains
    )
    with suppress(TimeoutError):
        sampler.wait(timeout=deadline - time.monotonic())
    trace = sampler.abort()
    draws = trace.posterior["x"].to_numpy()
    done = int(np.isfinite(draws[..., 0]).sum(axis=1).min())
    return draws[:, :done], float(trace.sample_stats["n_steps"][:, :done].mean())


SAMPLERS = {"numpyro": _numpyro, "nutpie": _nutpie}
