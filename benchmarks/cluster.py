"""What the cluster and the store cost. Run it on a quiet Linux machine with two cores or more.

python -m benchmarks.cluster start         the local cluster's start and close
python -m benchmarks.cluster chains        two workers against one
python -m benchmarks.cluster fits          two workers against one
python -m benchmarks.cluster checkpoints   their share of a run [--pixels 64]
python -m benchmarks.cluster tasks         the scheduler's and the client's cost per task
python -m benchmarks.cluster client        its memory against the number of draws
python -m benchmarks.cluster summary       memory for 4,000 draws of 256² maps; needs 2.2 GB of disk
"""

import argparse
import math
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from unittest.mock import patch

import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from chibi_fn import Grid, fit_images, image, open_run, resume
from chibi_fn.backend.allocator import keep_freed_memory
from chibi_fn.execution import segment
from chibi_fn.execution.dask.cluster import open_cluster
from chibi_fn.execution.dask.local_cluster import local_client
from chibi_fn.images.grid import MAS
from chibi_fn.io.places import Place
from chibi_fn.io.run.checkpoints import Checkpoints
from chibi_fn.io.run.layout import create_run
from chibi_fn.io.run.writer import write_draws
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan
from chibi_fn.simulate import Schedule, coverage, observe
from scenes.kills import write_rings
from scenes.real_cluster import OutsideCluster
from scenes.runs import OPTIONS, bands

MODEL = {"fov": "6mas", "mean_fwhm": "2mas", "noise": 0.2}
"""An easy posterior: the quicker the steps, the larger the share of everything else."""
PEAK_MEMORY = """
import atexit, sys
from chibi_fn.cli import main
peak = lambda: [line for line in open("/proc/self/status") if line.startswith("VmHWM")][0]
atexit.register(lambda: print(peak().split()[1]))
main()
"""


def blob(grid):
    sky = np.exp(-0.5 * ((grid.x / (0.6 * MAS)) ** 2 + (grid.y[:, None] / (0.3 * MAS)) ** 2))
    return sky / sky.sum()


def vlba_bands():
    """Two bands of a 1 Jy source, with unknown gains."""
    grid, schedule = Grid.square(48, 6 * MAS), Schedule(scan_length=60.0, scan_every=3600.0)
    empty = [coverage("VLBA", each, target="OJ287", schedule=schedule) for each in (8.1e9, 15.4e9)]
    return [
        observe(each, blob(grid), grid, seed=1, gain_amplitude=0.1, gain_phase=math.inf)
        for each in empty
    ]


def empty_run(path, **options):
    create_run(Place.of(path), *make_plan(vlba_bands(), ImagingOptions(**MODEL, **options)))
    return open_run(path)


def seconds_of(function, *arguments, **options):
    began = time.perf_counter()
    function(*arguments, **options)
    return time.perf_counter() - began


def peak_megabytes(*command):
    """Of the `chibi` process alone."""
    output = subprocess.check_output([sys.executable, "-c", PEAK_MEMORY, *map(str, command)])
    return int(output.split()[-1]) * 1024 / 1e6


def start(folder, arguments):
    with ExitStack() as stack:
        began = time.perf_counter()
        needs = {"tasks": 2, "backend": "numpy", "paths": []}
        cluster = stack.enter_context(open_cluster(None, workers=2, **needs))
        print(f"two workers up: {time.perf_counter() - began:.2f} s")
        cluster.submit(bool, segment.advance).result()
        print(f"sampler imported: {time.perf_counter() - began:.2f} s")
        print(f"closing: {seconds_of(stack.close):.2f} s")


def two_against_one(unit, count, prepare, job):
    """On a cluster that is up, and has imported what it needs."""
    rates = []
    for workers in 1, 2:
        with local_client(workers, workers, "numpy") as client:
            client.run(exec, "import chibi_fn.execution.judging")
            rates.append(count / seconds_of(job, prepare(client, workers), client))
        print(f"{workers} worker(s): {rates[-1]:.1f} {unit} per second")
    print(f"two against one: {rates[1] / rates[0]:.2f}")


def chains(folder, arguments):
    warm = folder / "warm.zarr"
    options = MODEL | {
        "pixels": arguments.pixels,
        "warmup": 100,
        "draws": 1,
        "batch": arguments.batch,
    }
    image(vlba_bands(), warm, progress=False, **options)

    def prepare(client, workers):
        path = shutil.copytree(warm, folder / f"{workers}.zarr")
        resume(path, draws=2, scheduler=client, progress=False)
        return path

    def job(path, client):
        resume(path, draws=2 + arguments.draws, scheduler=client, progress=False)

    two_against_one("draws", 4 * arguments.draws, prepare, job)


def fits(folder, arguments):
    write_rings(folder / "few.zarr", 8, pixels=64)
    write_rings(folder / "many.zarr", arguments.images, pixels=64)

    def prepare(client, workers):
        fit_images(folder / "few.zarr", scheduler=client, progress=False)
        return folder / f"{workers}.csv"

    def job(table, client):
        fit_images(folder / "many.zarr", table, scheduler=client, progress=False)

    two_against_one("images", arguments.images, prepare, job)


def checkpoints(folder, arguments):
    """One batch of a run with the default warm-up and segments, as a worker would make it."""
    run = empty_run(folder / "run.zarr", pixels=arguments.pixels, draws=arguments.draws)
    spent, steps, segments = Counter(), 0, 0

    def timed(owner, name):
        function = getattr(owner, name)

        def wrapper(*given, **options):
            began = time.perf_counter()
            result = function(*given, **options)
            spent[name] += time.perf_counter() - began
            return result

        return patch.object(owner, name, wrapper)

    keep_freed_memory()
    task = run.address, run.description.identity, 0, segment.SEGMENT_SECONDS
    with (
        threadpool_limits(1),
        timed(segment, "advance"),
        timed(segment, "open_run"),
        timed(Checkpoints, "load"),
        timed(segment, "_write"),
        timed(segment, "write_checkpoint"),
    ):
        while steps < run.last_step:
            steps, segments = segment.advance(*task)[1], segments + 1
    total = spent.pop("advance")
    print(
        f"{segments} segments in {total:.1f} s;", {k: f"{v / total:.2%}" for k, v in spent.items()}
    )
    print(f"checkpoints and writing the draws: {spent.total() / total:.2%}")


def tasks(folder, arguments, count=1000):
    """Processor time, which is what limits either of them."""
    needs = {"workers": None, "tasks": count, "backend": "numpy", "paths": [str(folder)]}
    with OutsideCluster(folder, 1) as outside, open_cluster(outside.address, **needs) as cluster:
        watched = {"scheduler": psutil.Process(outside.scheduler.pid), "client": psutil.Process()}
        list(cluster.map(abs, range(10)))
        before = {name: sum(each.cpu_times()[:2]) for name, each in watched.items()}
        list(cluster.map(abs, range(count)))
        for name, each in watched.items():
            cost = (sum(each.cpu_times()[:2]) - before[name]) / count
            busy = segment.SEGMENT_SECONDS / cost
            print(f"{name}: {1e3 * cost:.2f} ms per task, enough for {busy:.0f} workers of chains")


def client(folder, arguments):
    for draws in 100, 2000:
        path, options = folder / f"{draws}.zarr", OPTIONS | {"draws": draws, "batch": 2}
        create_run(Place.of(path), *make_plan(bands(), ImagingOptions(**options)))
        print(f"{draws} draws per chain: {peak_megabytes('resume', path, '--quiet'):.0f} MB")


def summary(folder, arguments):
    """The draws are noise about a blob: memory does not depend on their values."""
    run, random = empty_run(folder / "run.zarr", pixels=256, draws=1000), np.random.default_rng(0)
    size, sky = run.description.sampler.chunk, blob(run.grid) + 1e-9
    shapes = {name: run.group[name].shape[2:] for name in run.drawn}
    for chain, first in np.ndindex(run.chains, math.ceil(1000 / size)):
        count = min(size, 1000 - first * size)
        draws = {k: 0.5 + random.random((1, count, *v), np.float32) for k, v in shapes.items()}
        draws["posterior/intensity"] *= sky
        write_draws(run, range(chain, chain + 1), first * size, draws)
    for batch in range(len(run.description.sampler.batches)):
        (run.checkpoints.folder + f"/state-{batch}-{run.last_step}.npz").replace(b"")
    assert open_run(run.address).draws_done * run.chains == 4000
    print(f"summary: {peak_megabytes('summary', run.address):.0f} MB")
    print(f"export: {peak_megabytes('export', run.address, folder / 'maps'):.0f} MB")


if __name__ == "__main__":
    studies = {f.__name__: f for f in (start, chains, fits, checkpoints, tasks, client, summary)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", choices=studies, nargs="+")
    parser.add_argument("--pixels", type=int, default=64)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--batch", type=int)
    parser.add_argument("--images", type=int, default=2048)
    given = parser.parse_args()
    for study in given.study:
        with tempfile.TemporaryDirectory() as scratch:
            studies[study](Path(scratch), given)
