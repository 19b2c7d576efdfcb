"""A cluster on this machine, which listens on loopback and answers to its own client alone."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import Client, Nanny, Scheduler, Security, SpecCluster

from chibi_fn.backend.devices import visible_gpus
from chibi_fn.errors import ChibiError
from chibi_fn.execution.dask.processes import environment_restored, main_script_hidden, signals_held

GPU = "GPU"
"""The Dask resource that marks a worker with a device of its own."""
_LOOPBACK = {
    "host": "127.0.0.1",
    "protocol": "tls://",
    "dashboard": False,
    "dashboard_address": "127.0.0.1:0",
}
_LEAN = {
    # Nobody watches this cluster. Its pages are slow to load, and its monitors interrupt tasks.
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "1s",
    "distributed.admin.system-monitor.interval": "10s",
    "distributed.admin.system-monitor.gil.enabled": False,
    # Dask would lock each worker's scratch folder by `flock`, which some file systems lack.
    "distributed.worker.use-file-locking": False,
    # A laptop may sleep, and a nanny already reports a worker that dies.
    "distributed.scheduler.worker-ttl": None,
}


class JobStopped(ChibiError):
    """The job was sound, and can be continued."""


@contextmanager
def local_client(workers: int | None, tasks: int, backend: str) -> Iterator[Client]:
    """One single-threaded worker per core, or per GPU, and no more than there are `tasks`."""
    places = worker_places(workers, tasks, backend)
    # It reports the workers that we kill with a traceback, and may do so after the cluster closes.
    logging.getLogger("distributed.batched").setLevel(logging.WARNING)
    stack = ExitStack()
    try:
        # Dask, if interrupted while it starts or closes, leaves processes and tracebacks behind.
        with signals_held():
            stack.enter_context(environment_restored())
            stack.enter_context(main_script_hidden())
            with dask.config.set(_LEAN):
                cluster = stack.enter_context(_start(places))
            client = stack.enter_context(Client(cluster, set_as_default=False))
            stack.callback(cluster.sync, _kill_workers, cluster)
        yield client
    finally:
        with signals_held():
            stack.close()


def worker_places(workers: int | None, tasks: int, backend: str) -> list[dict[str, Any]]:
    """What sets each worker apart."""
    if backend != "cupy":
        return [{}] * min(workers or CPU_COUNT, tasks)
    devices = visible_gpus()[: min(workers or tasks, tasks)]
    return [{"env": {"CUDA_VISIBLE_DEVICES": each}, "resources": {GPU: 1}} for each in devices]


def _start(places: list[dict[str, Any]]) -> SpecCluster:
    # Whoever can connect to Dask can run code, and all users of a login node share its loopback.
    private = _LOOPBACK | {"security": (keys := Security.temporary())}
    common = private | {"nthreads": 1, "memory_limit": None, "silence_logs": logging.CRITICAL}
    nannies = {name: {"cls": Nanny, "options": common | own} for name, own in enumerate(places)}
    scheduler = {"cls": Scheduler, "options": private | {"port": 0}}
    try:
        return SpecCluster(nannies, scheduler, security=keys, silence_logs=logging.CRITICAL)
    except RuntimeError as error:
        raise JobStopped(f"the local cluster did not start ({error})") from error


async def _kill_workers(cluster: Any) -> None:
    """Closing would wait for running tasks. They are made to be killed at any moment."""
    for nanny in cluster.workers.values():
        nanny.close_gracefully("job-ended")
        if nanny.pid:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(nanny.pid).kill()
