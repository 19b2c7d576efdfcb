"""Dask clusters: a private local one, or the user's own."""

import logging
import math
import pkgutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from itertools import islice
from typing import Any, TypeAlias
from weakref import WeakSet

from distributed import Client, KilledWorker, Security
from distributed.client import ClosedClientError
from distributed.comm.core import CommClosedError
from distributed.utils import silence_logging_cmgr

from chibi_fn import __version__
from chibi_fn.errors import ChibiError
from chibi_fn.execution.dask.local_cluster import GPU, JobStopped, local_client
from chibi_fn.execution.dask.waiting import Tasks, Watch, able_to_run, thread_count
from chibi_fn.execution.dask.worker import Needs, complaint, other_version, run_task

Scheduler: TypeAlias = str | Client | None
"""An address, a client, or None for a local cluster that lasts as long as the job."""
_TASKS_PER_THREAD = 4
_PATHS_SENT_WITH_A_TASK = 8


@dataclass
class Cluster:
    """Runs idempotent tasks, each on one BLAS thread so that rounding is the same everywhere."""

    client: Client
    needs: Needs
    watch: Watch
    _futures: WeakSet[Any] = field(default_factory=WeakSet)

    def submit(self, task: Callable[..., Any], *arguments: Any) -> Any:
        resources = {GPU: 1} if self.needs.backend == "cupy" else None
        future = self.client.submit(
            run_task, self.needs, task, *arguments, pure=False, resources=resources
        )
        self._futures.add(future)
        return future

    def tasks(self) -> Tasks:
        """An empty set of tasks. Unlike a future's own `result`, it never waits in vain."""
        return Tasks(self.submit, self.watch)

    def call(self, task: Callable[..., Any], *arguments: Any) -> Any:
        running = self.tasks()
        running.add(task, *arguments)
        return next(iter(running))

    def map(self, task: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
        """Yield `task(item)` for each item, in order of completion, with few in flight."""
        waiting, running = iter(items), self.tasks()

        def top_up() -> None:
            room = _TASKS_PER_THREAD * max(1, thread_count(self.client)) - len(running)
            for item in islice(waiting, max(room, 0)):
                running.add(task, item)

        top_up()
        for result in running:
            yield result
            top_up()

    def drop_tasks(self) -> None:
        """So that a job that has stopped leaves nothing queued on the user's cluster."""
        for future in list(self._futures):
            future.release()


@contextmanager
def open_cluster(
    scheduler: Scheduler,
    *,
    workers: int | None,
    tasks: int,
    backend: str,
    paths: Iterable[str],
    deadline: float = math.inf,
) -> Iterator[Cluster]:
    """A cluster for at most `tasks` parallel tasks, whose workers need `backend` and `paths`.

    After `deadline`, on the monotonic clock, only tasks that can run are waited for.
    """
    if workers is not None and workers < 1:
        raise ChibiError(f"workers must be at least 1, not {workers}")
    needs = Needs(__version__, backend, tuple(paths))
    with _client(scheduler, workers, tasks, needs) as client, _naming_losses():
        watch = Watch(client, backend, deadline, workers_may_join=scheduler is not None)
        if scheduler is not None:
            _check_workers(client, needs, list(able_to_run(backend, watch.wait_for_a_worker())))
        sent = needs._replace(paths=needs.paths[:_PATHS_SENT_WITH_A_TASK])
        cluster = Cluster(client, sent, watch)
        try:
            yield cluster
        finally:
            cluster.drop_tasks()


def _client(
    scheduler: Scheduler, workers: int | None, tasks: int, needs: Needs
) -> AbstractContextManager[Client]:
    if isinstance(scheduler, Client):
        if scheduler.status != "running":
            raise ChibiError(f"the Dask client is {scheduler.status}, not running")
        return nullcontext(scheduler)
    if scheduler is not None:
        return _connected(scheduler)
    for path in needs.paths:
        if path.startswith("memory://"):
            raise ChibiError(f"workers are other processes, and cannot see {path}")
    return local_client(workers, tasks, needs.backend)


@contextmanager
def _connected(address: str) -> Iterator[Client]:
    keys = Security().get_tls_config_for_role("client")
    if address.startswith("tls://") and not (keys["ca_file"] and keys["cert"]):
        raise ChibiError(
            f"{address} needs a key: set ca-file, and the client's cert and key, under "
            "distributed.comm.tls in Dask's configuration"
        )
    # Dask would log tracebacks for a lost scheduler, which gets a message of its own.
    with silence_logging_cmgr(logging.CRITICAL):
        try:
            client = Client(address, timeout=10, set_as_default=False)
        except (OSError, ValueError, TypeError) as error:
            raise ChibiError(f"cannot reach a Dask scheduler at {address}: {error}") from error
        with client:
            yield client


@contextmanager
def _naming_losses() -> Iterator[None]:
    try:
        yield
    except KilledWorker as error:
        raise JobStopped(
            "workers keep dying, perhaps for lack of memory. Finished work is saved"
        ) from error
    except (CancelledError, ClosedClientError, CommClosedError) as error:
        raise JobStopped("the scheduler has gone. Finished work is saved") from error


def _check_workers(client: Client, needs: Needs, names: list[str]) -> None:
    if not names:
        raise ChibiError(f"no worker has a GPU: start one with --resources {GPU}=1")
    # This call needs nothing of chibi_fn, which a worker may lack.
    versions = client.run(
        pkgutil.resolve_name, "chibi_fn:__version__", workers=names, on_error="return"
    )
    for name, version in versions.items():
        if isinstance(version, ImportError):
            raise ChibiError(f"worker {name} lacks chibi_fn: install {needs.version} there")
        if isinstance(version, str) and version != needs.version:
            raise ChibiError(f"worker {name} {other_version(version, needs.version)}")
    for name, reason in client.run(complaint, needs, workers=names, on_error="ignore").items():
        if reason:
            raise ChibiError(f"worker {name} {reason}")
