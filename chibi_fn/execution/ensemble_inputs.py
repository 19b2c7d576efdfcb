"""FITS files, folders, stacks and runs, as chunks that a worker can read for itself."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from os import PathLike
from pathlib import Path
from typing import Any, Protocol, TypeAlias

import numpy as np

from chibi_fn.backend import HostArray
from chibi_fn.errors import ChibiError
from chibi_fn.images.sky_image import SkyImage
from chibi_fn.io.fits_image import Orientation, read_image
from chibi_fn.io.places import Place
from chibi_fn.io.run import is_run, open_run
from chibi_fn.io.stack import open_stack

Inputs: TypeAlias = str | PathLike[str] | Sequence[str | PathLike[str]]
Loaded: TypeAlias = Iterator[SkyImage | ChibiError]

_FITS_ENDINGS = tuple(f".{fits}{gz}" for fits in ("fits", "fit", "fts") for gz in ("", ".gz"))
_ZARR_MARKS = ("zarr.json", ".zgroup", ".zarray")


class Reader(Protocol):
    def __call__(self, items: Any) -> Loaded:
        """Each image in turn, or in its place the reason why it cannot be read."""

    def paths(self, items: Any) -> list[str]:
        """What a worker must be able to see."""


@dataclass(frozen=True)
class Chunk:
    """Some images of one source. Its `repr` changes whenever they may have."""

    reader: Reader
    items: Sequence[Any]
    names: Sequence[str]
    pixels: int
    """Roughly, in each image."""

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, rows: slice) -> "Chunk":
        return replace(self, items=self.items[rows], names=self.names[rows])

    def images(self) -> Loaded:
        return self.reader(self.items)


@dataclass(frozen=True)
class FitsReader:
    """Its items are each file's path, size and time of change."""

    orientation: Orientation

    def __call__(self, items: Sequence[tuple[str, int, int]]) -> Loaded:
        for path, _, _ in items:
            try:
                yield read_image(path, orientation=self.orientation)
            except ChibiError as error:
                yield ChibiError(str(error).removeprefix(f"{path}: "))

    def paths(self, items: Sequence[tuple[str, int, int]]) -> list[str]:
        return sorted({str(Path(path).parent) for path, _, _ in items})


@dataclass(frozen=True)
class StackReader:
    address: str
    identity: str

    def __call__(self, items: range) -> Loaded:
        return open_stack(self.address).images(items)

    def paths(self, items: range) -> list[str]:
        return [self.address]


@dataclass(frozen=True)
class DrawReader:
    """Its items are the draws of one chain of a run."""

    address: str
    identity: str
    chain: int
    frequency: float | None

    def __call__(self, items: range) -> Loaded:
        run = open_run(self.address)
        for _, together in groupby(items, lambda draw: draw // run.description.sampler.chunk):
            draws = list(together)
            try:
                block = run.intensity(self.chain, draws[0], draws[-1] + 1, self.frequency)
            except ChibiError as error:
                yield from [error] * len(draws)
                continue
            if len(block) < len(draws):
                raise ChibiError(f"{self.address} has lost draws since this job began")
            yield from (SkyImage(pixels.astype(float), run.grid) for pixels in block)

    def paths(self, items: range) -> list[str]:
        return [self.address]


def find_sources(
    inputs: Inputs, *, orientation: Orientation = None, frequency: float | None = None
) -> list[Chunk]:
    """One chunk for each stack, each chain of a run and each series of FITS files, in order."""
    given = [inputs] if isinstance(inputs, str | PathLike) else inputs
    if orientation not in (None, "header", "east-left"):
        raise ChibiError(f"orientation is header or east-left, not {orientation!r}")
    sources = []
    for is_store, names in groupby([os.fspath(each) for each in given], _is_store):
        if is_store:
            sources += [chunk for name in names for chunk in _store_sources(name, frequency)]
        else:
            sources.append(_fits_source([f for name in names for f in _files(name)], orientation))
    if not sources:
        raise ChibiError("no images were given")
    if frequency is not None and not (frequency > 0 and runs_in(sources)):
        raise ChibiError("freq must be positive, and applies only to a run")
    return sources


def runs_in(sources: list[Chunk]) -> list[str]:
    readers = (source.reader for source in sources)
    return list(dict.fromkeys(each.address for each in readers if isinstance(each, DrawReader)))


def chains_and_draws(sources: list[Chunk]) -> dict[str, HostArray]:
    """The columns `chain` and `draw`, if every image is a draw."""
    chains = [source.reader.chain for source in sources if isinstance(source.reader, DrawReader)]
    if len(chains) < len(sources):
        return {}
    draws = [np.asarray(source.items) for source in sources]
    return {"chain": np.repeat(chains, list(map(len, draws))), "draw": np.concatenate(draws)}


def split(sources: list[Chunk], size: int) -> list[Chunk]:
    return [each[at : at + size] for each in sources for at in range(0, len(each), size)]


def image_at(sources: list[Chunk], row: int) -> SkyImage:
    """The image of one row of the table."""
    for source in sources:
        if row < len(source):
            image = next(source[row : row + 1].images())
            if isinstance(image, ChibiError):
                raise ChibiError(f"{source.names[row]}: {image}")
            return image
        row -= len(source)
    raise ChibiError("there is no such image")


def _is_store(name: str) -> bool:
    return "://" in name or any(Path(name, mark).expanduser().exists() for mark in _ZARR_MARKS)


def _store_sources(name: str, frequency: float | None) -> list[Chunk]:
    if is_run(name):
        return _run_sources(name, frequency)
    stack = open_stack(name)
    reader = StackReader(Place.of(name).address, stack.identity)
    return [Chunk(reader, range(len(stack)), stack.names(), stack.grid.size)]


def _run_sources(name: str, frequency: float | None) -> list[Chunk]:
    run = open_run(name)
    if not (draws := range(run.draws_done)):
        raise ChibiError(f"{name} has no draws yet: wait for its warm-up, or resume it")
    return [
        Chunk(
            DrawReader(run.address, run.description.identity, chain, frequency),
            draws,
            [f"{name}[{chain},{draw}]" for draw in draws],
            run.grid.size,
        )
        for chain in range(run.chains)
    ]


def _files(name: str) -> list[str]:
    if not os.path.lexists(name):
        raise ChibiError(f"{name}: no such file or folder")
    if not Path(name).is_dir():
        return [name]
    found = sorted(
        str(path)
        for path in Path(name).iterdir()
        if path.name.lower().endswith(_FITS_ENDINGS) and not path.name.startswith(".")
    )
    if not found:
        raise ChibiError(f"{name} holds no FITS file ({', '.join(_FITS_ENDINGS)})")
    return found


def _fits_source(names: list[str], orientation: Orientation) -> Chunk:
    paths = [Path(name).absolute() for name in names]
    facts = [path.stat() if path.exists() else path.lstat() for path in paths]
    items = [(str(p), f.st_size, f.st_mtime_ns) for p, f in zip(paths, facts, strict=True)]
    pixels = sum(fact.st_size for fact in facts) // (8 * len(facts))
    return Chunk(FitsReader(orientation), items, names, pixels)
