"""Time the transform and its adjoint beside ducc0 and FINUFFT, on one core.

python -m benchmarks.transform DATA [CASE...]
"""

import argparse

import ducc0
import finufft
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.peer import FINUFFT_TOLERANCES
from benchmarks.timing import microseconds
from chibi_fn.backend import Backend, accelerate
from chibi_fn.backend.allocator import keep_freed_memory
from chibi_fn.model.transform import TOLERANCES, cheaper_method, plan_transform
from scenes.cases import TIMED_CASES, plan_of


def transform_row(plan, precision):
    """The highest band, forward and adjoint. ducc0 is asked for the accuracy that we state."""
    grid, band, backend = plan.description.model.grid, plan.bands[-1], Backend(precision=precision)
    tolerance, image = (
        TOLERANCES[precision],
        backend.asarray(np.random.default_rng(0).random(grid.shape)),
    )
    ours, as_complex = (
        plan_transform(grid, band.u, band.v, backend=backend),
        backend.asarray(image + 0j),
    )
    angles = backend.asarray(2 * np.pi * np.stack([band.v * grid.dy, band.u * grid.dx], axis=1))
    ducc = ducc0.nufft.plan(
        nu2u=False, coord=angles, grid_shape=grid.shape, epsilon=tolerance, nthreads=1
    )
    flatiron = finufft.Plan(
        2, grid.shape, eps=FINUFFT_TOLERANCES[precision], dtype=as_complex.dtype, nthreads=1
    )
    flatiron.setpts(*angles.T.copy())
    both = accelerate(lambda each: ours.adjoint(ours.forward(each)), image)
    times = [
        microseconds(lambda: both(image)),
        microseconds(
            lambda: ducc.nu2u(points=ducc.u2nu(grid=as_complex, forward=False), forward=True)
        ),
        microseconds(lambda: flatiron.execute_adjoint(flatiron.execute(as_complex))),
    ]
    method = cheaper_method(grid, band.u, band.v, tolerance)
    cells = " | ".join(f"{each:,.0f}" for each in times)
    corner = np.zeros_like(image)
    corner[0, 0] = 1
    exact = np.exp(2j * np.pi * (band.u * grid.x[0] + band.v * grid.y[0]))
    error = np.abs(ours.forward(corner) - exact).max()
    return f"{len(band):,} | {method} | {error:.0e} | {cells} | {times[1] / times[0]:.2f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("cases", nargs="*", default=TIMED_CASES)
    given = parser.parse_args()
    keep_freed_memory()
    threadpool_limits(1)
    print("| Case | Precision | Visibilities | Method | Error | µs | ducc0 | FINUFFT | Ratio |")
    for case in given.cases:
        plan = plan_of(case, given.data)
        for precision in TOLERANCES:
            print(f"| {case} | {precision} | {transform_row(plan, precision)} |", flush=True)


if __name__ == "__main__":
    main()
