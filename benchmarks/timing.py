"""Timing short calls."""

import os
import time


def use_one_core():
    """Call it before JAX first computes, which is when it counts the cores."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})


def microseconds(call, wait=lambda result: None):
    """The best of five rounds of about 0.1 s. `wait` blocks until a GPU has a call's result."""
    wait(call())
    start = time.perf_counter()
    wait(call())
    count, rounds = max(1, int(0.1 / (time.perf_counter() - start))), []
    for _ in range(5):
        start = time.perf_counter()
        for _ in range(count):
            result = call()
        wait(result)
        rounds.append((time.perf_counter() - start) / count)
    return 1e6 * min(rounds)
