"""What is asked of workers, on clusters inside this process."""

import os
import shutil
import threading

import dask
import pytest
from distributed import Client, LocalCluster, Security, Worker, get_worker

from chibi_fn import ChibiError, __version__, image, open_run, resume, write_uvfits
from chibi_fn.backend import get_backend
from chibi_fn.execution import segment
from chibi_fn.execution.dask import cluster, local_cluster, worker
from chibi_fn.execution.dask.cluster import open_cluster
from chibi_fn.execution.dask.worker import Needs, run_task
from scenes.real_cluster import PATIENCE, wait_until
from scenes.runs import OPTIONS, bands, new_run
from tests.docs.pages import ROOT, blocks_of

LOOPBACK = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}


@pytest.fixture
def own_client():
    """With one worker, for tests that add another."""
    options = {"processes": False, "n_workers": 1, "threads_per_worker": 1}
    with Client(**options, **LOOPBACK, set_as_default=False) as client:
        added = []

        async def start(**options):
            added.append(await Worker(client.scheduler.address, **LOOPBACK, **options))
            return added[-1].address

        client.add_worker = lambda **options: client.sync(start, nthreads=1, **options)
        yield client
        for each in added:
            client.sync(each.close)


def opened(client, backend="numpy", paths=()):
    return open_cluster(client, workers=None, tasks=1, backend=backend, paths=paths)


def where(_=None):
    return get_worker().address


@pytest.fixture
def block(own_client):
    """A task that keeps its worker until the test ends."""
    _RELEASED.clear()
    yield _block
    _RELEASED.set()


_RELEASED = threading.Event()


def _block():
    _RELEASED.wait(PATIENCE)


def test_a_new_worker_takes_tasks_that_were_waiting(own_client, block):
    with opened(own_client) as pool:
        blocked = pool.submit(block)
        wait_until(own_client.call_stack)
        waiting = [pool.submit(where) for _ in range(3)]
        newcomer = own_client.add_worker()
        done = wait_until(lambda: [each for each in waiting if each.done()])
        assert done[0].result() == newcomer
        assert not blocked.done()


def test_a_stopped_job_leaves_nothing_queued(own_client, block):
    tasks = own_client.cluster.scheduler.tasks
    with opened(own_client) as pool:
        held = [pool.submit(block) for _ in range(3)]
        wait_until(lambda: len(tasks) == len(held))
    assert wait_until(lambda: not tasks)


def test_gpu_tasks_go_only_to_workers_with_a_gpu(own_client, monkeypatch):
    monkeypatch.setattr(worker, "get_backend", lambda _: None)
    with_gpu = own_client.add_worker(resources={"GPU": 1})
    with opened(own_client, "cupy", [os.devnull]) as pool:
        assert set(pool.map(where, range(12))) == {with_gpu}


def test_a_local_cluster_has_a_worker_for_each_gpu(monkeypatch):
    monkeypatch.setattr(local_cluster, "visible_gpus", lambda: ["2", "5", "7"])
    for workers, tasks, devices in (None, 8, "257"), (None, 2, "25"), (1, 8, "2"), (9, 9, "257"):
        assert local_cluster.worker_places(workers, tasks, "cupy") == [
            {"env": {"CUDA_VISIBLE_DEVICES": each}, "resources": {"GPU": 1}} for each in devices
        ]


def test_a_cluster_without_a_gpu_is_refused_and_leaves_no_run(client, tmp_path):
    with pytest.raises(ChibiError, match="no worker has a GPU"):
        image(bands(), tmp_path / "run", backend="cupy", scheduler=client, **OPTIONS)
    assert not list(tmp_path.iterdir())


@pytest.fixture
def no_gpu():
    try:
        get_backend("cupy")
    except ChibiError:
        return
    pytest.skip("this machine has a GPU")


def test_a_worker_that_only_claims_a_gpu_is_refused(no_gpu, own_client):
    own_client.add_worker(resources={"GPU": 1})
    refusal = pytest.raises(ChibiError, match=r"worker tcp://\S+ .*needs an NVIDIA GPU")
    with refusal, opened(own_client, "cupy"):
        pass


def test_cupy_without_a_gpu_is_an_error(no_gpu, chibi, reference, tmp_path):
    write_uvfits(data := tmp_path / "data.uvfits", bands()[0])
    for command in (
        ("image", data, "--out", tmp_path / "out", "--backend=cupy"),
        ("fit", reference, "--out", tmp_path / "out", "--backend=cupy"),
        ("resume", new_run(tmp_path / "from-a-gpu.zarr", backend="cupy")),
    ):
        result = chibi(*command)
        assert (result.exit_code, "needs an NVIDIA GPU" in result.stderr) == (1, True)
    assert not list(tmp_path.glob("out*"))


def test_a_worker_with_another_version_is_refused(client, finished, monkeypatch):
    monkeypatch.setattr(cluster, "__version__", "99")
    with pytest.raises(ChibiError, match=f"has chibi_fn {__version__}, and the client has 99"):
        resume(finished, draws=11, scheduler=client)
    assert open_run(finished).description.draws == 10


@pytest.mark.parametrize(
    ("needs", "message"),
    [
        (Needs("99", "numpy", ()), "a worker has chibi_fn"),
        (Needs(__version__, "numpy", ("no-such-folder",)), "a worker cannot see no-such-folder"),
    ],
)
def test_a_worker_that_joins_late_is_checked_too(needs, message):
    with pytest.raises(ChibiError, match=message):
        run_task(needs, pytest.fail)


def test_workers_with_their_own_copy_of_the_run_are_noticed(client, finished, monkeypatch):
    def copy_of(address):
        shutil.copytree(address, f"{address}.copy", dirs_exist_ok=True)
        return open_run(f"{address}.copy")

    monkeypatch.setattr(segment, "open_run", copy_of)
    with pytest.raises(ChibiError, match="their own copy"):
        resume(finished, draws=11, scheduler=client, progress=False)


def test_a_bad_scheduler_is_named(finished, own_client):
    with pytest.raises(ChibiError, match="cannot reach a Dask scheduler"):
        resume(finished, draws=11, scheduler="nonsense://127.0.0.1:1")
    no_key = dask.config.set({"distributed.comm.tls.ca-file": None})
    with no_key, pytest.raises(ChibiError, match="needs a key"):
        resume(finished, draws=11, scheduler="tls://127.0.0.1:1")
    closed = Client(own_client.scheduler.address, set_as_default=False)
    closed.close()
    with pytest.raises(ChibiError, match="client is closed"):
        resume(finished, draws=11, scheduler=closed)


def test_a_cluster_with_a_key_is_reached_through_dasks_configuration(chibi, finished):
    keys = Security.temporary()
    options = LOOPBACK | {"protocol": "tls://", "security": keys}
    own = {"cert": keys.tls_client_cert, "key": keys.tls_client_key}
    settings = {"distributed.comm.tls.ca-file": own["cert"], "distributed.comm.tls.client": own}
    with LocalCluster(processes=False, n_workers=1, **options) as keyed, dask.config.set(settings):
        result = chibi("resume", finished, "--draws=11", "--scheduler", keyed.scheduler_address)
    assert (result.exit_code, open_run(finished).draws_done) == (0, 11)


def test_the_manual_starts_no_cluster_that_admits_everyone():
    for block in blocks_of(ROOT / "docs/clusters.md"):
        assert "tcp://" not in block.code
        assert "Cluster(" not in block.code or "security=True" in block.code
