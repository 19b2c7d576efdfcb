"""No job waits without a word, or past its time, for workers that will not run it."""

import threading

import dask
import pytest
from distributed import Client
from distributed.core import Status

from chibi_fn import ChibiError, image, open_run, resume
from chibi_fn.execution.dask import waiting
from chibi_fn.execution.dask.cluster import open_cluster
from scenes.real_cluster import PATIENCE, wait_until
from scenes.runs import OPTIONS, bands, draws_of, new_run
from tests.execution.test_cluster import LOOPBACK, where


@pytest.fixture(autouse=True)
def hasty(monkeypatch):
    monkeypatch.setattr(waiting, "LOOK_SECONDS", 0.02)


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(waiting, "PATIENCE_SECONDS", 0.1)


def cluster_of(workers, **options):
    options |= {"processes": False, "threads_per_worker": 1, "set_as_default": False}
    return Client(n_workers=workers, **options, **LOOPBACK)


def pause(client, worker):
    """As Dask's memory monitor does."""
    client.loop.add_callback(setattr, worker, "status", Status.paused)
    wait_until(lambda: client.cluster.scheduler.workers[worker.address].status == Status.paused)


@pytest.fixture(scope="module")
def paused():
    with dask.config.set({"distributed.worker.memory.monitor-interval": "1h"}):
        client = cluster_of(1, memory_limit="1GiB")
    with client:
        pause(client, client.cluster.workers[0])
        yield client


def test_a_paused_worker_stops_imaging_at_max_time(paused, client, reference, tmp_path):
    with pytest.raises(ChibiError, match=r"max_time ran out.*paused.*1.00 GiB.*--memory-limit"):
        image(bands(), tmp_path / "run", max_time="0.1s", scheduler=paused, **OPTIONS)
    resume(tmp_path / "run", scheduler=client, progress=False)
    assert draws_of(tmp_path / "run") == draws_of(reference)


def test_a_paused_worker_stops_jobs_that_have_no_limit(impatient, paused, chibi, finished):
    table = finished.with_name("table.csv")
    for command in (
        ("fit", finished, "--out", table),
        ("rex", finished, "--out", table),
        ("resume", finished, "--draws=11"),
    ):
        result = chibi(*command, "--scheduler", paused.scheduler.address, "--quiet")
        assert result.exit_code == 1
        assert "Waiting: Dask has paused every worker" in result.stderr
        assert "Error: Dask has paused every worker" in result.stderr
    assert "To continue: chibi resume" in result.stderr


def test_the_summary_does_not_wait_for_a_paused_worker(paused, finished):
    with pytest.raises(ChibiError, match=r"max_time ran out.*paused"):
        resume(finished, draws=11, max_time="1e-9s", scheduler=paused, progress=False)


def test_a_cluster_with_no_worker_is_waited_for_until_max_time(impatient, tmp_path, capsys):
    path = new_run(tmp_path / "run")
    with cluster_of(0) as client, pytest.raises(ChibiError, match=r"max_time ran out.*no worker"):
        resume(path, max_time="0.5s", scheduler=client)
    assert capsys.readouterr().err.count("Waiting: the cluster has no worker") == 1
    assert open_run(path).draws_done == 0


def opened(client, **options):
    return open_cluster(client, workers=None, tasks=1, backend="numpy", paths=(), **options)


_RELEASED = threading.Event()


def _block():
    _RELEASED.wait(PATIENCE)


@pytest.fixture
def two():
    _RELEASED.clear()
    with cluster_of(2, memory_limit=None) as client:
        yield client
        _RELEASED.set()


def test_a_task_is_taken_from_a_paused_worker_to_an_idle_one(two):
    first, second = two.cluster.workers.values()
    others = two.submit(_block, workers=[first.address])
    wait_until(two.call_stack)
    with opened(two) as pool:
        running, submit = pool.tasks(), pool.submit
        # As a task is sent ahead to a busy worker, which then pauses.
        running.submit = lambda task: two.submit(task, workers=[first.address], pure=False)
        running.add(where)
        running.submit = submit
        wait_until(lambda: first.state.ready)
        pause(two, first)
        _RELEASED.set()
        assert (list(running), others.result()) == ([second.address], None)


def test_after_its_time_a_job_waits_only_for_its_own_tasks(impatient, two):
    with opened(two, deadline=0) as pool:
        threading.Timer(0.4, _RELEASED.set).start()
        assert pool.call(_block) is None
        _RELEASED.clear()
        others = [two.submit(_block, pure=False) for _ in range(2)]
        wait_until(lambda: len(two.call_stack()) == 2)
        with pytest.raises(ChibiError, match=r"max_time ran out.*busy with other jobs"):
            pool.call(where)
        _RELEASED.set()
        two.gather(others)
        two.cluster.scale(0)
        wait_until(lambda: not two.nthreads())
        with pytest.raises(ChibiError, match=r"max_time ran out.*no worker"):
            pool.call(where)
