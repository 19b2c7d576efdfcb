"""The speed and memory of `chibi fit`, and SciPy's optimisers on the same images.

python -m benchmarks.vida_speed files [--images 1572] [--workers 2]
python -m benchmarks.vida_speed stack [--images 100000] [--workers 2]
python -m benchmarks.vida_speed peers [--images 256] [--backend cupy]
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil
from scipy.optimize import differential_evolution, least_squares
from threadpoolctl import threadpool_limits

from chibi_fn.backend import get_backend, to_host
from chibi_fn.images.grid import FWHM_PER_SIGMA, UAS
from chibi_fn.io.fits.maps import write_image
from chibi_fn.io.stack import fill_stack
from chibi_fn.vida.fit import fit_template
from scenes.vida_cases import GRID, RING, noisy_rings

X, Y = (each.ravel() / UAS for each in np.meshgrid(GRID.x, GRID.y))
# Radius, σ, τ, its angle, slash, its angle, x, y and the floor; and a guess such as a user makes.
BOUNDS = [(5, 50), (0.5, 15), (0, 0.7), (0, np.pi), (0, 1), (0, 2 * np.pi)]
BOUNDS += [(-40, 40), (-40, 40), (0, 1)]
GUESS = [22, 12 / FWHM_PER_SIGMA, 0.1, 1.5, 0.3, 3, 0, 0, 0.02]


def plain_ring(vector):
    """√Q of the ring and constant, without derivatives, as one would write it for SciPy."""
    radius, sigma, ellipticity, axis, slash, direction, x0, y0, floor = vector
    x, y = X - x0, Y - y0
    a, b = radius / np.sqrt(1 - ellipticity), radius * np.sqrt(1 - ellipticity)
    p, q = np.abs(x * np.sin(axis) + y * np.cos(axis)), np.abs(x * np.cos(axis) - y * np.sin(axis))
    cos, sin = 0.0, 1.0
    for _ in range(5):  # Bowring's iteration for the nearest point.
        cos, sin = (
            a * p - (a * a - b * b) * cos * cos * cos,
            b * q + (a * a - b * b) * sin * sin * sin,
        )
        norm = np.sqrt(cos * cos + sin * sin)
        cos, sin = cos / norm, sin / norm
    around = 1 + slash * (x * np.sin(direction) + y * np.cos(direction)) / np.sqrt(x * x + y * y)
    light = around * np.exp(-((p - a * cos) ** 2 + (q - b * sin) ** 2) / (2 * sigma**2)) + floor
    return np.sqrt(light / light.sum())


def by_evolution(root):
    """19,980 evaluations: 148 generations of 135."""
    found = differential_evolution(
        lambda v: -np.log(root @ plain_ring(v)), BOUNDS, maxiter=147, tol=0, polish=False, rng=0
    )
    return found.fun


def by_least_squares(root):
    found = least_squares(lambda v: plain_ring(v) - root, GUESS, bounds=np.transpose(BOUNDS))
    return -np.log1p(-found.cost)


def peers(options):
    images, _ = noisy_rings(options.images or 256)
    backend = get_backend(options.backend)

    def ours():
        return to_host(fit_template(backend.asarray(images), GRID, RING)).divergence

    ours()  # Compile, or capture.
    best, cost = timed(ours)
    light = np.maximum(images, 0).reshape(len(images), -1)
    roots = np.sqrt(light / light.sum(axis=1, keepdims=True))
    print("| Method | Images | ms each | CPU ms each | Against chibi | Over 1e-5 worse | Better |")
    print("|---|---|---|---|---|---|---|")
    cost = cost / len(images)
    print(f"| chibi, {options.backend} | {len(images)} | {cost[0]:.3g} | {cost[1]:.3g} | 1 | | |")
    scipy_peers = (by_least_squares, 100), (by_evolution, 5)
    for peer, count in scipy_peers if options.backend == "numpy" else ():
        found, spent = timed(lambda f=peer, n=count: np.array([f(root) for root in roots[:n]]))
        spent, excess = spent / len(found), found - best[: len(found)]
        times = f"{spent[0]:.0f} | {spent[1]:.0f} | {spent[0] / cost[0]:.0f}"
        quality = f"{(excess > 1e-5).sum()} | {(excess < -1e-5).sum()}"
        print(f"| SciPy, {peer.__name__.replace('_', ' ')} | {len(found)} | {times} | {quality} |")


def timed(work):
    """The result, and the milliseconds of wall-clock and CPU time on one thread."""
    with threadpool_limits(1):
        start = np.array([time.perf_counter(), time.process_time()])
        result = work()
        return result, 1e3 * ([time.perf_counter(), time.process_time()] - start)


def files(options):
    with tempfile.TemporaryDirectory() as folder:
        for index, image in enumerate(noisy_rings(options.images or 1572)[0]):
            write_image(Path(folder, f"{index:05}.fits"), image, GRID)
        whole_command(folder, Path(folder, "table.csv"), options)


def stack(options):
    images = noisy_rings(1024)[0].astype("float32")
    with tempfile.TemporaryDirectory() as folder:
        path, names = Path(folder, "stack.zarr"), [""] * (options.images or 100_000)

        def block(rows):
            return images[np.arange(rows.start, rows.stop) % len(images)]

        fill_stack(path, block, GRID, names, unit="Jy/pixel", dtype="float32")
        whole_command(path, Path(folder, "table.csv"), options)


def whole_command(source, table, options):
    command = [sys.executable, "-m", "chibi_fn", "fit", source, "--out", table, "--quiet"]
    command += ["--backend", options.backend, "--workers", str(options.workers)]
    start, peak, cpu = time.perf_counter(), 0, {}
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            peak = max(peak, sample(process, cpu))
            time.sleep(0.1)
    elapsed = time.perf_counter() - start
    with table.open() as file:
        statuses = [row["status"] for row in csv.DictReader(file)]
    print(
        f"{len(statuses):,} images, {statuses.count('ok'):,} ok, {options.workers} workers: "
        f"{elapsed:.1f} s, {sum(cpu.values()):.1f} s of CPU, {peak / 1e6:.0f} MB in all processes"
    )


def sample(process, cpu):
    """The resident bytes of the process and its workers. Notes their CPU time in `cpu`."""
    try:
        family = [process, *process.children(recursive=True)]
        cpu.update({each.pid: sum(each.cpu_times()[:2]) or cpu.get(each.pid, 0) for each in family})
        return sum(each.memory_info().rss for each in family)
    except psutil.NoSuchProcess:
        return 0


def main():
    cases = {case.__name__: case for case in (files, stack, peers)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=cases)
    parser.add_argument("--images", type=int)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--backend", default="numpy")
    options = parser.parse_args()
    cases[options.case](options)


if __name__ == "__main__":
    main()
