"""What a worker does around every task."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from threadpoolctl import threadpool_limits

from chibi_fn import __version__
from chibi_fn.backend import get_backend
from chibi_fn.backend.allocator import keep_freed_memory
from chibi_fn.errors import ChibiError
from chibi_fn.io.groups import is_present
from chibi_fn.io.places import Place


class Needs(NamedTuple):
    """What a job asks of each worker."""

    version: str
    backend: str
    paths: tuple[str, ...]


def run_task(needs: Needs, task: Callable[..., Any], *arguments: Any) -> Any:
    _require_once(needs)
    keep_freed_memory()
    # Never lifted: it may belong to the process, where another thread's task still needs it.
    threadpool_limits(1)
    return task(*arguments)


def complaint(needs: Needs) -> str | None:
    """Why this worker cannot do the job."""
    if needs.version != __version__:
        return other_version(__version__, needs.version)
    try:
        get_backend(needs.backend)
        unseen = [path for path in needs.paths if not is_present(Place.of(path))]
    except ChibiError as error:
        return f"cannot do this job: {error}"
    return f"cannot see {unseen[0]}: use storage that all machines share" if unseen else None


def other_version(found: str, wanted: str) -> str:
    return f"has chibi_fn {found}, and the client has {wanted}: install the same on all machines"


@lru_cache(maxsize=16)
def _require_once(needs: Needs) -> None:
    """For a worker that has joined since the checks before the job."""
    if reason := complaint(needs):
        raise ChibiError(f"a worker {reason}")
