"""Starting processes from inside a user's program, without disturbing either."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from types import ModuleType


@contextmanager
def signals_held() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM to the block's end. What starts in it never gets Ctrl-C.

    That reaches the whole process group, and only the client should act on it.
    """
    received: list[int] = []
    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                # One with no handler ends this process, and with it the workers.
                for each in filter(signal.getsignal, (signal.SIGINT, signal.SIGTERM)):
                    before = signal.signal(each, lambda number, _: received.append(number))
                    stack.callback(signal.signal, each, before)
            if sys.platform != "win32":
                resource_tracker.ensure_running()  # Its start clears the mask, so it goes first.
                mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
                stack.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextmanager
def main_script_hidden() -> Iterator[None]:
    """New processes would run the user's script again unless it guards on `__main__`."""
    script, stand_in = sys.modules["__main__"], ModuleType("__main__")
    vars(stand_in).update(vars(script), __spec__=None, __file__=None)
    sys.modules["__main__"] = stand_in
    try:
        yield
    finally:
        sys.modules["__main__"] = script


@contextmanager
def environment_restored() -> Iterator[None]:
    """Dask leaves its workers' variables, such as OMP_NUM_THREADS, set in this process."""
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before:
            del os.environ[name]
        os.environ.update(before)
