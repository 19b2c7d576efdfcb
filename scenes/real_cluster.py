"""Real processes on loopback: `dask scheduler`, `dask worker` and `chibi`."""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

PATIENCE = 180
"""Seconds. It only keeps a failure from hanging for ever."""
_LOOPBACK = ["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"]


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.04)
    return result


class Process(subprocess.Popen):
    """Python, in a process group of its own, which a `with` block ends."""

    def __init__(self, *arguments, **options):
        self._log = tempfile.TemporaryFile("a+")  # noqa: SIM115
        super().__init__(
            [sys.executable, *map(str, arguments)],
            stdout=self._log,
            stderr=self._log,
            start_new_session=True,
            cwd=Path(__file__).parents[1],
            **options,
        )

    @property
    def output(self):
        self._log.seek(0)
        return self._log.read()

    def family(self):
        """All that live in its group, orphans too."""
        found = []
        for each in psutil.process_iter():
            with suppress(ProcessLookupError, PermissionError, psutil.Error):
                if os.getpgid(each.pid) == self.pid and each.status() != psutil.STATUS_ZOMBIE:
                    found.append(each)
        return found

    def local_workers(self):
        found = []
        for each in self.family():
            with suppress(psutil.Error):
                found += [each] if "--multiprocessing-fork" in each.cmdline() else []
        return found

    def __exit__(self, *_):
        if self.family():
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self.wait()
        self._log.close()


class OutsideCluster:
    """As a user starts one by hand."""

    def __init__(self, folder, workers):
        self._folder, self._count = Path(folder), workers

    def __enter__(self):
        file = self._folder / "scheduler.json"
        file.unlink(missing_ok=True)
        self.workers = []
        self.scheduler = _dask("scheduler", "--port=0", f"--scheduler-file={file}")
        self.address = wait_until(lambda: _address_in(file))
        for _ in range(self._count):
            self.add_worker()
        return self

    def add_worker(self, *options):
        own = "--nthreads=1", "--no-nanny", f"--local-directory={self._folder}"
        self.workers.append(_dask("worker", self.address, *own, *options))

    def kill_worker(self, number):
        self.workers.pop(number).__exit__()

    def __exit__(self, *_):
        for process in *self.workers, self.scheduler:
            process.__exit__()


def _dask(command, *options):
    return Process("-m", "dask", command, *_LOOPBACK, *options)


def _address_in(file):
    with suppress(FileNotFoundError, ValueError):
        return json.loads(file.read_text())["address"]
