"""One holder at a time, on any file system, and no longer than the holder lives.

Lustre and NFS often lack `flock`, and the atomic exchange by which the filelock package takes over
a dead holder's file. So each claimant makes an empty file of its own, and holds the lease if it
then finds no other. A holder keeps touching its file, which shows other machines that it lives.
"""

import hashlib
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

TOUCH_SECONDS = 0.5
EXPIRY_SECONDS = 10.0
"""A holder on another machine that has not touched its file for this long is taken for dead."""


class Held(Exception):
    """A living process has the lease."""


@contextmanager
def lease(folder: Path, name: str, *, patience: float) -> Iterator[None]:
    """Hold `name`, after waiting up to `patience` seconds for a living holder to let go."""
    pid = os.getpid()
    own = folder / f"{name}.{_viewpoint(folder)}.{pid}.{_birth(pid)}.{secrets.token_hex(4)}"
    released = threading.Event()
    try:
        _claim(own, f"{name}.", time.monotonic() + patience)
        threading.Thread(target=_keep_touching, args=(own, released), daemon=True).start()
        yield
    finally:
        released.set()
        with suppress(OSError):
            own.unlink()


def _claim(own: Path, prefix: str, deadline: float) -> None:
    while True:
        own.touch()
        rivals = [f for f in own.parent.iterdir() if f.name.startswith(prefix) and f != own]
        if not rivals:
            return
        own.unlink()
        time.sleep(secrets.randbelow(50) / 1000)  # Of two that came at once, one is back first.
        for rival in rivals:
            if not _lives(rival):
                rival.unlink(missing_ok=True)
            elif time.monotonic() >= deadline:
                raise Held


def _keep_touching(own: Path, released: threading.Event) -> None:
    while not released.wait(TOUCH_SECONDS):
        with suppress(OSError):
            os.utime(own)


def _lives(claim: Path) -> bool:
    try:
        first = _touched(claim)
        match claim.name.split("."):
            case [_, viewpoint, pid, birth, _] if viewpoint == _viewpoint(claim.parent):
                if (found := _birth(int(pid))) in (birth, None):
                    return found == birth
        # Watched, not compared with the time of day, since machines' clocks differ.
        expiry = time.monotonic() + EXPIRY_SECONDS
        while time.monotonic() < expiry:
            time.sleep(TOUCH_SECONDS / 5)
            if _touched(claim) != first:
                return True
    except FileNotFoundError:
        pass
    return False


def _touched(claim: Path) -> int:
    with claim.open("rb") as file:  # Opening makes NFS ask its server, where `stat` uses a cache.
        return os.fstat(file.fileno()).st_mtime_ns


def _viewpoint(folder: Path) -> str:
    """Differs on another machine, and for a copy of the folder."""
    return hashlib.sha256(ascii((socket.gethostname(), folder.resolve())).encode()).hexdigest()[:12]


def _birth(pid: int) -> str | None:
    """Tells a living process from a later one with its number, unless the clock has been set."""
    with suppress(psutil.Error):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return str(round(process.create_time()))
    return None
