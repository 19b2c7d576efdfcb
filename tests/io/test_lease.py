"""One writer at a time, on file systems with no `flock`, and after a kill on any machine."""

import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from chibi_fn.io import lease as leases
from chibi_fn.io.lease import Held, lease
from scenes.real_cluster import Process, wait_until

HOLDER = """
import socket, sys, time
from pathlib import Path
from chibi_fn.io import lease
lease.TOUCH_SECONDS = 0.02
if sys.argv[2] == "elsewhere":
    socket.gethostname = lambda: "another-node"
with lease.lease(Path(sys.argv[1]), "lock", patience=0):
    time.sleep(600)
"""


@pytest.mark.parametrize("where", ["here", "elsewhere"])
def test_a_living_holder_keeps_the_lease_and_a_killed_one_loses_it(tmp_path, monkeypatch, where):
    with Process("-c", HOLDER, tmp_path, where):
        wait_until(lambda: list(tmp_path.iterdir()))
        with pytest.raises(Held), lease(tmp_path, "lock", patience=0):
            pass
    # On the holder's machine there is no need to wait.
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.2 if where == "elsewhere" else 1e9)
    with lease(tmp_path, "lock", patience=0):
        assert len(list(tmp_path.iterdir())) == 1
    assert not list(tmp_path.iterdir())


def test_a_copy_of_a_held_folder_is_free(tmp_path, monkeypatch):
    monkeypatch.setattr(leases, "EXPIRY_SECONDS", 0.1)
    (held := tmp_path / "held").mkdir()
    with lease(held, "lock", patience=0):
        copy = shutil.copytree(held, tmp_path / "copy")
        with lease(copy, "lock", patience=0), lease(held, "lock-1", patience=0):
            pass


def test_holders_take_turns(tmp_path):
    inside = []

    def hold(_):
        with lease(tmp_path, "lock", patience=60):
            inside.append(None)
            time.sleep(0.002)
            count = len(inside)
            inside.pop()
        return count

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(hold, range(40))) == [1] * 40
