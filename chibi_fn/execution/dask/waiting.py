"""Waiting for tasks on a Dask cluster, which by itself would wait for ever and say nothing."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias

from dask.utils import format_bytes
from distributed import Client
from distributed.comm.core import CommClosedError

from chibi_fn.execution.dask.local_cluster import GPU, JobStopped
from chibi_fn.execution.progress import note

LOOK_SECONDS = 1.0
"""Between looks at the workers."""
PATIENCE_SECONDS = 30.0
"""For a paused worker to free memory, a local one to restart, or a task to start."""
_ANSWER_SECONDS = 5.0

Workers: TypeAlias = dict[str, dict[str, Any]]
"""What the scheduler knows of each worker, by its address."""


def workers_of(client: Client) -> Workers:
    workers: Workers = _ask(client, "identity", n_workers=-1)["workers"]
    return workers


def thread_count(client: Client) -> int:
    return int(sum(_ask(client, "ncores").values()))


def able_to_run(backend: str, workers: Workers) -> Workers:
    return {
        k: each for k, each in workers.items() if backend != "cupy" or each["resources"].get(GPU)
    }


def _ask(client: Client, question: str, **details: Any) -> Any:
    try:
        return client.sync(getattr(client.scheduler, question), **details)
    except TimeoutError:
        raise
    except (OSError, RuntimeError, AttributeError) as error:
        # Which of these Dask raises depends on how far the client has come in closing.
        raise CommClosedError from error


def _is_stuck(worker: dict[str, Any]) -> bool:
    """A paused worker finishes the tasks that it has begun, and may free memory by that."""
    counts = worker["metrics"].get("task_counts", {})
    return worker["status"] == "paused" and not counts.get("executing")


@dataclass
class Watch:
    """Says why a job is held up, and stops it once waiting is of no more use."""

    client: Client
    backend: str
    deadline: float
    """On the monotonic clock."""
    workers_may_join: bool
    _cause: str | None = None
    _since: float = 0.0

    def wait_for_a_worker(self) -> Workers:
        while not (workers := workers_of(self.client)):
            self._no_worker()
            time.sleep(LOOK_SECONDS / 10)
        self._cause = None
        return workers

    def look(self, keys: list[str], quiet_seconds: float) -> set[str]:
        """Check on the tasks `keys`, and give those that lie with a paused worker."""
        able = able_to_run(self.backend, workers_of(self.client))
        stuck = {address: each for address, each in able.items() if _is_stuck(each)}
        if not able:
            self._no_worker()
        elif len(stuck) == len(able):
            self._all_paused(next(iter(stuck.values())))
        elif quiet_seconds > PATIENCE_SECONDS and not self._any_running(keys):
            self._held_up("the workers are busy with other jobs, or do not answer", "Add workers")
        else:
            self._cause = None
        if not 0 < len(stuck) < len(able):
            return set()
        held = _ask(self.client, "processing", workers=list(stuck))
        return {key for each in held.values() for key in each}

    def _any_running(self, keys: list[str]) -> bool:
        # The scheduler may not have heard of a task yet.
        with suppress(TimeoutError, KeyError):
            return bool(
                _ask(self.client, "call_stack", keys=keys, callback_timeout=_ANSWER_SECONDS)
            )
        return False

    def _no_worker(self) -> None:
        if not self.workers_may_join:
            cause, remedy = "the workers have died", "Check the machine's free memory"
        elif self.backend == "cupy":
            cause, remedy = "no worker has a GPU", f"Start one with --resources {GPU}=1"
        else:
            cause, remedy = "the cluster has no worker", "Start one, or see if its job is queued"
        self._held_up(cause, remedy, lasting=not self.workers_may_join)

    def _all_paused(self, example: dict[str, Any]) -> None:
        limit = format_bytes(example["memory_limit"] or 0)
        self._held_up(
            f"Dask has paused every worker, as it does near their memory limit of {limit}",
            "Start workers with a larger --memory-limit, or fewer on each node",
            lasting=True,
        )

    def _held_up(self, cause: str, remedy: str, *, lasting: bool = False) -> None:
        """What is `lasting` will not mend itself, so it stops even a job with no time limit."""
        now = time.monotonic()
        if cause != self._cause:  # One look is not enough: a task may just have ended.
            self._cause, self._since = cause, now
            note(f"Waiting: {cause}. {remedy}", show=True)
        elif now >= self.deadline:
            raise JobStopped(f"max_time ran out, and {cause}. {remedy}. Finished work is saved")
        elif lasting and now - self._since > PATIENCE_SECONDS:
            raise JobStopped(f"{cause}. {remedy}. Finished work is saved")


@dataclass
class Tasks:
    """Iterate for their results, in order of completion. More can be added meanwhile."""

    submit: Callable[..., Any]
    watch: Watch
    _calls: dict[Any, tuple[Any, ...]] = field(default_factory=dict)
    _ended: SimpleQueue[Any] = field(default_factory=SimpleQueue)

    def __len__(self) -> int:
        return len(self._calls)

    def add(self, task: Callable[..., Any], *arguments: Any) -> None:
        future = self.submit(task, *arguments)
        self._calls[future] = (task, *arguments)
        future.add_done_callback(self._ended.put)

    def __iter__(self) -> Iterator[Any]:
        last_result = last_look = time.monotonic()
        while self._calls:
            try:
                future = self._ended.get(timeout=LOOK_SECONDS)
            except Empty:
                future = None
            if self._calls.pop(future, None):
                yield future.result()
                last_result = time.monotonic()
            if self._calls and self._ended.empty() and time.monotonic() - last_look >= LOOK_SECONDS:
                self._look(time.monotonic() - last_result)
                last_look = time.monotonic()

    def _look(self, quiet_seconds: float) -> None:
        # Dask leaves a task with a paused worker, even while others are idle.
        stranded = self.watch.look([future.key for future in self._calls], quiet_seconds)
        for future in [each for each in self._calls if each.key in stranded]:
            self.add(*self._calls.pop(future))
            future.release()
