"""A local path or an fsspec URL, and the few safe ways in which results are written there."""

import errno
import os
import uuid
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from chibi_fn.errors import ChibiError


class Inaccessible(ChibiError):
    """A store cannot be read or written at present: it is full, say, or out of reach."""


class Forbidden(Inaccessible):
    """A host that allows no listing may say this of a file that is merely absent."""


@dataclass(frozen=True)
class Place:
    files: Any
    """The fsspec file system."""
    path: str
    address: str
    """Means the same on a worker with another working directory."""

    @classmethod
    def of(cls, location: str | PathLike[str]) -> "Place":
        """In a local path, no character is special but a leading `~`."""
        text = os.fspath(location).removeprefix("file://")
        try:
            files, path = fsspec.url_to_fs(text) if "://" in text else (LocalFileSystem(), text)
        except Exception as error:  # Some file systems connect here, and each has its own errors.
            raise Inaccessible(f"cannot open {text}: {_cause(error)}") from error
        if isinstance(files, LocalFileSystem):
            # `Path.expanduser` would refuse a name such as ~old.zarr.
            text = path = str(Path(os.path.expanduser(path)).absolute())  # noqa: PTH111
        return cls(files, path.rstrip("/"), text.rstrip("/"))

    def __add__(self, ending: str) -> "Place":
        return replace(self, path=self.path + ending, address=self.address + ending)

    @property
    def is_local(self) -> bool:
        return isinstance(self.files, LocalFileSystem)

    def reading(self) -> AbstractContextManager[None]:
        """Report a refusal or an unreachable host with this place's name. Absence is no fault."""
        return self._naming_faults("read", FileNotFoundError)

    def writing(self) -> AbstractContextManager[None]:
        """Report a full disk, a refusal or a missing bucket with this place's name."""
        return self._naming_faults("write")

    def exists(self) -> bool:
        with self.reading():
            self.files.invalidate_cache(self.path)
            return bool(self.files.exists(self.path))

    def read(self) -> bytes:
        with self.reading():
            return bytes(self.files.cat_file(self.path))

    def write(self, data: bytes) -> None:
        with self.writing():
            self._put(data)

    def replace(self, data: bytes) -> None:
        """Write the file, and its folders. Readers get the old one or the new, never a part."""
        if not self.is_local:
            return self.write(data)
        with self.writing():
            draft = Path(f"{self.path}.{uuid.uuid4().hex}.partial")
            draft.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(data)
                draft.replace(self.path)
            finally:
                draft.unlink(missing_ok=True)

    def make_folder(self) -> None:
        with self.writing():
            if self.is_local:
                Path(self.path).mkdir(parents=True, exist_ok=True)
            else:  # In a bucket, a folder is there only while it holds a file.
                (self + "/.keep")._put(b"")

    def children(self) -> list[str]:
        """The paths in this folder at this moment. There are none in a missing one."""
        self.files.invalidate_cache(self.path)
        try:
            with self.reading():
                return list(self.files.ls(self.path, detail=False))
        except FileNotFoundError:
            return []

    def which_exist(self, files: Sequence["Place"]) -> list[bool]:
        """Asks for all of these files at once, and for no listing."""
        with self.reading():
            paths = [each.path for each in files]
            answers = self.files.cat_ranges(paths, 0, 1, on_error="return")
            for each in answers:
                if isinstance(each, Exception) and not _may_be_absence(each):
                    raise each
        return [not isinstance(each, Exception) for each in answers]

    def claim_folder(self) -> None:
        """Make a folder where nothing is yet. Of two local processes, only one succeeds."""
        if self.exists():
            raise self.taken()
        if self.is_local:
            with self.writing():
                Path(self.path).mkdir(parents=True)

    def remove_folder(self) -> None:
        """Remove what can be; another process may be doing the same."""
        # One by one, since fsspec's `rm` would expand any * or [] in the path.
        with suppress(Inaccessible), self.writing():
            self.files.invalidate_cache(self.path)
            for folder, _, names in self.files.walk(self.path, topdown=False):
                for name in names:
                    self.files.rm_file(f"{folder}/{name}")
                with suppress(OSError):  # In a bucket, it has gone with its last file.
                    self.files.rmdir(folder)

    def publish(self, data: bytes, scratch: "Place") -> None:
        """Create this file whole or not at all, never replacing one. `scratch` is a near folder."""
        try:
            with self.writing():
                if self.is_local:
                    scratch.make_folder()
                    _link_whole(data, Path(scratch.path, uuid.uuid4().hex), Path(self.path))
                else:
                    self._put(data, mode="create")
        except Inaccessible as error:
            if not self.exists():
                raise
            if self.read() != data:
                raise self.taken() from error

    def taken(self) -> ChibiError:
        return ChibiError(f"{self.address} already exists: remove it, or choose another name")

    @property
    def _bucket(self) -> str:
        """The first part of the path."""
        return self.path[: (self.path + "/").index("/", 1)]

    def _put(self, data: bytes, **options: str) -> None:
        """Folders are made only on need, and within a bucket: `makedirs` would create one."""
        try:
            self.files.pipe_file(self.path, data, **options)
        except Exception:  # Each file system has its own error for a missing folder.
            if not self.files.exists(self._bucket):
                raise
            self.files.makedirs(self.path.rpartition("/")[0], exist_ok=True)
            self.files.pipe_file(self.path, data, **options)

    @contextmanager
    def _naming_faults(self, verb: str, *passed: type[Exception]) -> Iterator[None]:
        # The libraries behind URLs share no class of error.
        faults: type[Exception] = OSError if self.is_local else Exception
        try:
            yield
        except faults as error:
            if isinstance(error, (ChibiError, *passed)):
                raise
            kind, cause = Forbidden if _is_refusal(error) else Inaccessible, _cause(error)
            if isinstance(error, FileNotFoundError) and not self.is_local:
                cause = "its bucket or folder does not exist. Check the spelling, or create it"
            raise kind(f"cannot {verb} {self.address}: {cause}") from error


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, PermissionError) or getattr(error, "status", None) in (401, 403)


def _may_be_absence(error: Exception) -> bool:
    return isinstance(error, FileNotFoundError) or _is_refusal(error)


def _cause(error: Exception) -> str:
    return " ".join(str(getattr(error, "strerror", None) or error).split()) or type(error).__name__


def _link_whole(data: bytes, draft: Path, final: Path) -> None:
    try:
        with draft.open("wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        try:
            os.link(draft, final)
        except OSError as error:
            # Some file systems, such as exFAT, have no hard links.
            if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.EINVAL) or final.exists():
                raise
            draft.rename(final)
    finally:
        draft.unlink(missing_ok=True)
