"""Time and memory of a whole run when one thing grows tenfold.

python -m benchmarks.scaling [--draws 100]

One chain images a synthetic jet with gains, in a fresh process that holds client and worker. The
noise grows with the root of the number of visibilities, so that the posterior stays as hard.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from distributed import Client

import chibi_fn
from chibi_fn.data.observation import Observation
from chibi_fn.images.grid import MAS

STATIONS, LONGEST, PIXEL_MAS = 10, 2e8, 0.25
KNOTS = ((0.0, 0.0, 0.4, 1.0), (-1.5, 0.5, 1.0, 0.3), (-3.5, 1.5, 2.0, 0.2))
"""East and north in mas, FWHM and flux."""


def band(frequency, scans, sigma, random):
    places = np.random.default_rng(0).normal(size=(STATIONS, 2)) @ [1, 1j]
    scan, pair = np.indices((scans, STATIONS * (STATIONS - 1) // 2)).reshape(2, -1)
    first, second = (each[pair] for each in np.triu_indices(STATIONS, 1))
    uv = (places[first] - places[second]) * np.exp(1j * np.pi * scan / scans)
    uv *= LONGEST * frequency / 15e9 / np.abs(uv).max()
    u, v = uv.real * MAS, uv.imag * MAS
    sky = sum(
        flux * np.exp(2j * np.pi * (u * x + v * y) - 3.56 * fwhm**2 * (u**2 + v**2))
        for x, y, fwhm, flux in KNOTS
    )
    seen = sky + sigma * random.normal(size=(len(u), 2)) @ [1, 1j]
    rows = {"time": 57000 + scan / 100, "station1": first, "station2": second}
    return Observation.from_arrays(
        uv.real, uv.imag, seen, np.full(len(u), sigma), frequency, **rows
    )


def measure(scans, pixels, bands, draws):
    random, sigma = np.random.default_rng(1), 0.005 * np.sqrt(scans * bands)
    observed = [band(each, scans, sigma, random) for each in np.geomspace(8e9, 15e9, bands)]
    options = {"fov": f"{pixels * PIXEL_MAS}mas", "pixels": pixels, "mean_fwhm": "3mas", "order": 1}
    options |= {"flux": 1.5, "noise": 0.0, "noise_scale": 1.0, "gain_prior": {"*": 0.2}}
    options |= {"average": "none", "centring": "centroid", "chains": 1, "warmup": 40}
    local = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    with (
        tempfile.TemporaryDirectory() as folder,
        Client(processes=False, n_workers=1, threads_per_worker=1, **local) as client,
    ):
        out, start = Path(folder, "run.zarr"), time.perf_counter()
        chibi_fn.image(observed, out, draws=draws, scheduler=client, progress=False, **options)
        seconds = time.perf_counter() - start
        gradients = chibi_fn.open_run(out).read_all("sample_stats/n_steps").mean()
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3
    return sum(map(len, observed)), gradients, seconds, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=100)
    base = {"scans": 10, "pixels": 64, "bands": 2, "draws": parser.parse_args().draws}
    tenfold = {"scans": 100, "pixels": 202, "bands": 20, "draws": 10 * base["draws"]}
    print("| Tenfold | Visibilities | Gradients a draw | s | Time, times the base | Peak MB |")
    first = None
    for name in (None, *tenfold):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            sizes = base | ({name: tenfold[name]} if name else {})
            count, gradients, seconds, megabytes = fresh.submit(measure, **sizes).result()
        first = first or seconds
        cells = f"{count:,} | {gradients:.0f} | {seconds:.1f} | {seconds / first:.1f}"
        print(f"| {name or 'nothing'} | {cells} | {megabytes:.0f} |", flush=True)


if __name__ == "__main__":
    main()
