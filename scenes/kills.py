"""Jobs to interrupt, and SIGKILL for their processes. benchmarks/faults.py runs many."""

import time
from contextlib import suppress

import numpy as np
import psutil
import zarr

from chibi_fn import Grid, fit_images, named_template, open_run, render, write_stack, write_uvfits
from chibi_fn.images.grid import UAS
from chibi_fn.io.places import Place
from chibi_fn.io.run.checkpoints import Checkpoints
from chibi_fn.io.run.layout import create_run
from chibi_fn.planning.options import ImagingOptions
from scenes.real_cluster import PATIENCE, Process, wait_until
from scenes.runs import OPTIONS, advance, bands, small_chunks


class Imaging:
    """`chibi image`, then `chibi resume`, against a run that no cluster has touched."""

    ending = ".zarr"

    def __init__(self, folder, draws):
        self.files = [folder / f"{number}.uvfits" for number in range(2)]
        for path, band in zip(self.files, bands(), strict=True):
            write_uvfits(path, band)
        self.options, self.reference = OPTIONS | {"draws": draws}, folder / "reference.zarr"
        plan = small_chunks(self.files, ImagingOptions(**self.options))
        create_run(Place.of(self.reference), *plan)
        for chain in range(self.options["chains"]):
            advance(self.reference, chain, seconds=np.inf)
        run = open_run(self.reference)
        self.right = {name: run.read_all(name) for name in run.drawn}

    def start(self, out, *where):
        options = [f"--{name}={value}" for name, value in self.options.items()]
        command = (
            ["resume", out] if out.exists() else ["image", *self.files, "--out", out, *options]
        )
        return Process("-m", "scenes.hasty", *command, *where)

    def progress(self, out):
        return sum(Checkpoints(Place.of(out)).iterations(self.options["chains"]))

    def is_done(self, out):
        return out.exists() and open_run(out).is_full

    def check(self, out):
        """Our reader gives the right draws, and plain Zarr gives each one whole or as NaN."""
        if not out.exists():
            return
        run = open_run(out)
        for name, right in self.right.items():
            found = zarr.open_array(out / name, mode="r", zarr_format=3)[:]
            assert run.read_all(name).tobytes() == right[:, : run.draws_done].tobytes(), name
            within = tuple(range(2, right.ndim))
            assert ((found == right).all(within) | np.isnan(found).all(within)).all(), name


class Fitting:
    """`chibi fit`, repeated, against a table made in this process."""

    ending = ".csv"

    def __init__(self, folder, images):
        self.stack, self.reference = folder / "rings.zarr", folder / "reference.csv"
        write_rings(self.stack, images, pixels=16)
        fit_images(self.stack, self.reference, workers=1, progress=False)

    def start(self, out, *where):
        return Process("-m", "chibi_fn", "fit", self.stack, "--out", out, "--chunk=1", *where)

    def progress(self, out):
        return len(Place.of(f"{out}.chibi-partial").children())

    def is_done(self, out):
        return out.exists()

    def check(self, out):
        assert not out.exists() or out.read_bytes() == self.reference.read_bytes()


def write_rings(path, count, pixels):
    random, grid = np.random.default_rng(0), Grid.square(pixels, 100 * UAS)
    values = {"diameter": random.uniform(38, 48, count) * UAS, "width": 18 * UAS, "slash": 0.4}
    rings = render(named_template("ring"), values | {"flux_fraction": 0.9}, grid)
    write_stack(path, rings * random.lognormal(0, 0.1, rings.shape), grid)


def await_progress(job, out, client):
    before = job.progress(out)
    wait_until(lambda: job.progress(out) != before or client.poll() is not None)


def kill(victim, client, cluster, number=0):
    """Whether there was such a process to kill. `cluster` is None for the client's own."""
    if client.poll() is not None:
        return False
    if victim == "client":
        client.kill()
        client.wait()
        wait_until(lambda: not client.family())
    elif victim == "scheduler":
        cluster.scheduler.kill()
        client.wait(PATIENCE)
        cluster.__exit__()
        cluster.__enter__()
    elif cluster:
        cluster.kill_worker(number % len(cluster.workers))
        cluster.add_worker()
    else:
        workers = client.local_workers()
        with suppress(psutil.NoSuchProcess, ZeroDivisionError):
            workers[number % len(workers)].kill()
            return True
        return False
    return True


def run_with_kills(job, out, cluster, victims, random):
    """Finish the job, killing victims from the list's end. Gives the progress at each kill."""
    moments = []
    while not job.is_done(out):
        where = ["--scheduler", cluster.address] if cluster else ["--workers=2"]
        with job.start(out, *where) as client:
            killed = []
            while victims and client.poll() is None:
                _await_random_moment(job, out, client, random)
                progress = job.progress(out)
                if kill(victims[-1], client, cluster, random.integers(2)):
                    killed.append(victims.pop())
                    moments.append(progress)
                    job.check(out)
            _check_ending(client, killed)
    job.check(out)
    return moments


def _await_random_moment(job, out, client, random):
    """Mostly while work is being saved, and now and then while processes start."""
    if random.random() < 0.15:
        time.sleep(random.uniform(0, 2))
    else:
        await_progress(job, out, client)
        time.sleep(random.uniform(0, 0.15))


def _check_ending(client, killed):
    status = client.wait(PATIENCE)
    if "client" not in killed:
        assert "Traceback" not in client.output, client.output
        causes = "scheduler has gone", "cannot reach", "workers keep dying", "did not start"
        assert not status or (killed and any(c in client.output for c in causes)), client.output
