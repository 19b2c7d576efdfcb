"""Checkpoints, which are also the record of what is complete.

One is written, whole, after the draws that it covers, and is never changed. The newest says how
far its batch has come. So a task may run twice, late or beside another without harm.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

from chibi_fn.backend import to_host
from chibi_fn.errors import ChibiError
from chibi_fn.inference.chain import ChainState
from chibi_fn.io.places import Inaccessible, Place
from chibi_fn.io.run.records import DamagedRecord, ForeignRecord, decode, encode

_NAME = re.compile(r"/(state|geometry)-(\d+)-(\d+)\.npz$")
_KEPT = 2
"""So that a reader who lists the folder during a write, or meets a damaged one, finds another."""


@dataclass(frozen=True)
class Checkpoints:
    run: Place

    @property
    def folder(self) -> Place:
        return self.run + "/checkpoints"

    @property
    def claim(self) -> Place:
        """The first file that is written to a run at a URL."""
        return self.folder + "/claim"

    def are_listed(self) -> bool:
        """Whether the host shows what is in the folder. Many web servers do not."""
        if self.run.is_local:
            return True
        with suppress(Inaccessible):
            return any(_NAME.search(f) or f.endswith("/claim") for f in self.folder.children())
        return False

    def first_saved(self, batch: int, iterations: Sequence[int]) -> int | None:
        """The first of `iterations` that has a checkpoint, found without a listing."""
        found = self.folder.which_exist([self._file("state", batch, at) for at in iterations])
        return next(compress(iterations, found), None)

    def iterations(self, batches: int) -> list[int]:
        """How many steps each batch has completed."""
        found = self._listing()
        return [max(found.get(("state", batch), [0])) for batch in range(batches)]

    def load(self, batch: int) -> ChainState | None:
        """The newest state that can be read, on the host. Its successors follow from it."""
        tried: list[int] = []
        # Another writer may replace all that were listed before one has been read.
        while (saved := self._listing().get(("state", batch), [])) != tried:
            for iteration in reversed(tried := saved):
                with suppress(DamagedRecord, FileNotFoundError):
                    return self._read(batch, iteration)
        if saved:
            raise ChibiError(f"a checkpoint is damaged or missing: {self.remedy(batch)}")
        return None

    def save(self, batch: int, state: ChainState, *, since: int) -> None:
        """`since` is the iteration that was loaded. The geometry is large, and seldom changes."""
        if state.fitted_at > since:
            self._file("geometry", batch, state.fitted_at).replace(encode(to_host(state.geometry)))
        bare = to_host(state._replace(geometry=None))
        self._file("state", batch, state.iteration).replace(encode(bare))
        self._prune(batch)

    def remedy(self, batch: int) -> str:
        return (
            f"delete {self.folder.address}/state-{batch}-*.npz and resume, "
            "to sample those chains again"
        )

    def _read(self, batch: int, iteration: int) -> ChainState:
        try:
            state: ChainState = decode(self._file("state", batch, iteration).read())
            if not state.fitted_at:
                return state
            geometry = decode(self._file("geometry", batch, state.fitted_at).read())
        except ForeignRecord as error:
            raise ChibiError(
                f"{self.folder.address} is from another sampler, whose {error} this one lacks"
            ) from error
        return state._replace(geometry=geometry)

    def _prune(self, batch: int) -> None:
        found = self._listing()
        states = found.get(("state", batch), [])
        oldest_kept = min(states[-_KEPT:], default=0)
        earlier = [at for at in found.get(("geometry", batch), []) if at <= oldest_kept]
        for kind, stale in ("state", states[:-_KEPT]), ("geometry", earlier[:-1]):
            for iteration in stale:
                with self.folder.writing(), suppress(FileNotFoundError):
                    self.run.files.rm_file(self._file(kind, batch, iteration).path)

    def _file(self, kind: str, batch: int, iteration: int) -> Place:
        return self.folder + f"/{kind}-{batch}-{iteration}.npz"

    def _listing(self) -> dict[tuple[str, int], list[int]]:
        found: dict[tuple[str, int], list[int]] = {}
        for match in filter(None, map(_NAME.search, self.folder.children())):
            found.setdefault((match[1], int(match[2])), []).append(int(match[3]))
        return {key: sorted(iterations) for key, iterations in found.items()}
