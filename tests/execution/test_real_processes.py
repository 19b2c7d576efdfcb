"""Local and outside clusters of real processes on loopback, and signals to them."""

import os
import signal
import socket
from contextlib import suppress

import psutil
import pytest
from distributed import Client
from threadpoolctl import threadpool_info

from chibi_fn import ChibiError, image, open_run, resume
from chibi_fn.execution.dask.cluster import open_cluster
from chibi_fn.execution.dask.local_cluster import local_client
from scenes.kills import Fitting, Imaging, await_progress, kill
from scenes.real_cluster import PATIENCE, OutsideCluster, Process, wait_until
from scenes.runs import OPTIONS, bands, draws_of, new_run

pytestmark = pytest.mark.skipif(os.name != "posix", reason="uses process groups")


@pytest.fixture(scope="module")
def outside(tmp_path_factory):
    with OutsideCluster(tmp_path_factory.mktemp("dask"), workers=1) as cluster:
        yield cluster


def test_one_local_worker_gives_the_same_draws_and_leaves_no_trace(tmp_path, reference):
    environment, handler = dict(os.environ), signal.getsignal(signal.SIGINT)
    image(bands(), tmp_path / "run.zarr", workers=1, progress=False, **OPTIONS)
    assert draws_of(tmp_path / "run.zarr") == draws_of(reference)
    assert (dict(os.environ), signal.getsignal(signal.SIGINT)) == (environment, handler)
    assert signal.SIGINT not in signal.pthread_sigmask(signal.SIG_BLOCK, [])


UNGUARDED = """
import sys
sys.path.insert(0, ".")
import chibi_fn
from scenes.runs import OPTIONS, bands

print("script ran")
chibi_fn.image(bands(), sys.argv[1], workers=2, progress=False, **OPTIONS)
"""


def test_two_workers_give_the_same_draws_to_a_script_with_no_guard(tmp_path, reference):
    (tmp_path / "script.py").write_text(UNGUARDED)
    with Process(tmp_path / "script.py", tmp_path / "run.zarr") as script:
        assert (script.wait(PATIENCE), script.output) == (0, "script ran\n")
    assert draws_of(tmp_path / "run.zarr") == draws_of(reference)


def test_an_outside_cluster_gives_the_same_draws(outside, tmp_path, reference):
    resume(path := new_run(tmp_path / "run.zarr"), scheduler=outside.address, progress=False)
    assert draws_of(path) == draws_of(reference)


def test_tasks_get_one_blas_thread(outside):
    with open_cluster(outside.address, workers=None, tasks=1, backend="numpy", paths=[]) as pool:
        libraries = pool.submit(threadpool_info).result()
    assert {each["num_threads"] for each in libraries if each["user_api"] == "blas"} <= {1}


def test_a_worker_that_cannot_see_the_store_is_refused(outside, tmp_path):
    with pytest.raises(ChibiError, match=r"worker tcp://\S+ cannot see memory://"):
        resume(new_run(f"memory://{tmp_path}/run.zarr"), scheduler=outside.address)


def test_a_worker_without_the_package_is_refused(outside, finished):
    hide = "import sys, chibi_fn; sys.hidden, sys.modules['chibi_fn'] = chibi_fn, None"
    show = "import sys; sys.modules['chibi_fn'] = sys.hidden"
    with Client(outside.address, set_as_default=False) as client:
        client.wait_for_workers(1)
        client.run(exec, hide)
        try:
            with pytest.raises(ChibiError, match="lacks chibi_fn"):
                resume(finished, draws=11, scheduler=client)
        finally:
            client.run(exec, show)


def listening(processes):
    found = set()
    for each in processes:
        with suppress(psutil.NoSuchProcess):
            for link in each.net_connections("inet"):
                if link.status == psutil.CONN_LISTEN or link.type == socket.SOCK_DGRAM:
                    found.add(link.laddr)
    return found


def test_the_local_cluster_listens_on_loopback_and_admits_no_stranger():
    me = psutil.Process()
    before = listening([me, *me.children(recursive=True)])
    with local_client(1, 1, "numpy") as client:
        opened = listening([me, *me.children(recursive=True)]) - before
        assert len(opened) >= 3
        assert {address.ip for address in opened} == {"127.0.0.1"}
        with pytest.raises(OSError, match=r"Timed out|closed"):
            Client(
                client.scheduler.address.replace("tls", "tcp"), timeout=0.5, set_as_default=False
            )


@pytest.mark.parametrize(
    ("number", "send", "starting"),
    [
        (signal.SIGINT, os.killpg, False),
        (signal.SIGINT, os.killpg, True),
        (signal.SIGTERM, os.kill, False),
        (signal.SIGTERM, os.killpg, False),
    ],
    ids=["ctrl-c", "ctrl-c-while-starting", "sigterm", "sigterm-to-all"],
)
def test_a_signal_stops_everything_and_says_how_to_resume(tmp_path, number, send, starting):
    """The second segment never ends, so a command that waited for it would fail the test."""
    path = new_run(tmp_path / "my run.zarr", chains=1, warmup=1_000_000)
    program = """
import itertools, signal, sys
from chibi_fn.cli import main
from chibi_fn.execution import imaging
from chibi_fn.execution import segment
signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job inherits none.
lengths = itertools.chain([0.0], itertools.repeat(1e9))
del segment.SEGMENT_SECONDS
segment.__getattr__ = lambda n: next(lengths) if n == "SEGMENT_SECONDS" else getattr(None, n)
main()
"""
    with Process("-c", program, "resume", path, "--workers=1", "--quiet") as client:
        wait_until(client.local_workers if starting else lambda: any(open_run(path).iterations))
        send(client.pid, number)
        assert client.wait(PATIENCE) == 130
        wait_until(lambda: not client.family())
        assert client.output == f"\nStopped. To continue: chibi resume '{path}' --workers=1\n"


@pytest.mark.parametrize("kind", [Imaging, Fitting])
def test_sigkill_of_client_worker_and_scheduler_changes_no_bit(kind, outside, tmp_path):
    job, out = kind(tmp_path, 24), tmp_path / f"out{kind.ending}"
    for victims in ["client"], ["worker", "scheduler"], []:
        with job.start(out, "--scheduler", outside.address) as client:
            for victim in victims:
                await_progress(job, out, client)
                assert kill(victim, client, outside)
                job.check(out)
            client.wait(PATIENCE)
            assert "Traceback" not in client.output
            assert ("scheduler has gone" in client.output) == ("scheduler" in victims)
    assert (client.returncode, job.is_done(out)) == (0, True)
    job.check(out)
