"""Writing draws and checkpoints, and keeping a second process from doing so."""

import json
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from pathlib import Path

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.inference.chain import ChainState
from chibi_fn.io.groups import DAMAGE, ROOT, open_group, safe_array
from chibi_fn.io.lease import Held, lease
from chibi_fn.io.places import Inaccessible, Place
from chibi_fn.io.run.checkpoints import Checkpoints
from chibi_fn.io.run.chunks import is_plain, write_chunk
from chibi_fn.io.run.reader import Run

_PATIENCE_SECONDS = 300


def write_draws(run: Run, chains: range, start: int, draws: Mapping[str, HostArray]) -> None:
    """`draws` maps a path in the run to `[chains, draws, ...]`, all within one chunk of draws."""
    _require_same(run)
    # Adding to a chunk reads it and writes it back, which must not undo a twin task's write.
    with _locked(run.place, f"lock-{chains.start}", patience=_PATIENCE_SECONDS):
        _write_arrays(run, chains, start, draws)


def _write_arrays(run: Run, chains: range, start: int, draws: Mapping[str, HostArray]) -> None:
    # Opened anew: in arrays that have grown since, the rest of the chunk must be kept.
    with run.place.writing():
        root = open_group(run.place, "r+")
    for path, values in draws.items():
        if not values.size:
            continue
        array = safe_array(root, path, run.place)
        number, offset = divmod(start, array.chunks[1])
        if is_plain(array) and not offset and values.shape[1] == array.chunks[1]:
            for chain, own in zip(chains, values, strict=True):
                write_chunk(run.place + f"/{path}", array, chain, number, own)
            continue
        with run.place.writing():
            try:
                array[chains.start : chains.stop, start : start + values.shape[1]] = values
            except DAMAGE as error:  # In the part of the chunk that was already there.
                raise run.lost(path, chains.start, "damaged or cut short") from error


def write_checkpoint(run: Run, batch: int, state: ChainState, *, since: int) -> None:
    _require_same(run)
    run.checkpoints.save(batch, state, since=since)


def _require_same(run: Run) -> None:
    """A task can outlive its client, and by then its run may have made way for another."""
    with suppress(FileNotFoundError, KeyError):
        facts = json.loads((run.place + f"/{ROOT}").read())["attributes"]
        if facts["identity"] == run.description.identity:
            return
    raise ChibiError(f"{run.place.address} was removed or replaced while it was being sampled")


def require_writable(place: Place) -> None:
    """A web server would otherwise fail only after a segment, or lose its checkpoint."""
    if place.is_local:
        return
    checkpoints, remedy = Checkpoints(place), "To continue the run, copy it to a folder"
    try:
        checkpoints.claim.write(b"")
    except Inaccessible as error:
        raise ChibiError(f"{error}. {remedy}") from error
    if not checkpoints.are_listed():
        raise ChibiError(f"{place.address} is on a host that does not list its files. {remedy}")


def sole_writer(place: Place) -> AbstractContextManager[None]:
    """Refuse a second writer of a local run. One that has died holds nobody up.

    Elsewhere two writers only repeat each other's work, since both write the same bytes.
    """
    return _locked(place, "lock", patience=0)


@contextmanager
def _locked(place: Place, name: str, *, patience: float) -> Iterator[None]:
    if not place.is_local:
        yield
        return
    folder = Path(Checkpoints(place).folder.path)
    with ExitStack() as held:
        with place.writing():
            folder.mkdir(exist_ok=True)
            try:
                held.enter_context(lease(folder, name, patience=patience))
            except Held as error:
                raise ChibiError(f"another process is sampling {place.address}") from error
        yield
