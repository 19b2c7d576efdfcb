"""A bad disk gives the right result, or a message that names the cause."""

import errno
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from chibi_fn import ChibiError, Grid, export, image, open_run, resume, summarise, write_stack
from scenes.real_cluster import PATIENCE, Process
from scenes.runs import OPTIONS, bands, draws_of, new_run


def halve(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def empty(path):
    path.write_bytes(b"")


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[data.rfind(b"NUMPY") + 130 if path.suffix == ".npz" else len(data) // 2] ^= 1
    path.write_bytes(data)


DAMAGE = {Path.unlink: "missing", halve: "damaged", empty: "damaged", flip_a_bit: "damaged"}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "chunk",
    [
        "posterior/intensity/c/1/1/0/0",
        "sample_stats/diverging/c/0/2",
        "observed_data/station1/c/0",
        "observed_data/real/c/0",
    ],
)
def test_a_bad_chunk_is_named(finished, tmp_path, chunk, damage):
    damage(finished / chunk)
    for command in summarise, lambda run: export(run, tmp_path / "maps"):
        with pytest.raises(ChibiError, match=f"{chunk.partition('/c/')[0]} is {DAMAGE[damage]}"):
            command(finished)


def test_the_advice_on_a_bad_chunk_repairs_it(finished, reference, client):
    halve(finished / "posterior/intensity/c/1/2/0/0")
    (finished / "posterior/rho/c/1/0/0").unlink()
    with pytest.raises(ChibiError, match=r"delete \S+/checkpoints/state-1-\*\.npz and resume"):
        summarise(finished)
    for checkpoint in finished.glob("checkpoints/state-1-*.npz"):
        checkpoint.unlink()
    resume(finished, scheduler=client, progress=False)
    assert draws_of(finished) == draws_of(reference)


@pytest.mark.parametrize("damage", [Path.unlink, halve])
def test_extending_into_a_bad_chunk_names_it(finished, client, damage):
    damage(finished / "posterior/intensity/c/0/2/0/0")
    with pytest.raises(ChibiError, match=f"intensity is {DAMAGE[damage]}"):
        resume(finished, draws=11, scheduler=client, progress=False)


@pytest.fixture(scope="module")
def extended(reference, tmp_path_factory, client):
    path = shutil.copytree(reference, tmp_path_factory.mktemp("extended") / "run.zarr")
    resume(path, draws=13, scheduler=client, progress=False)
    return path


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_bad_checkpoint_falls_back_on_the_one_before(finished, extended, client, damage):
    resume(finished, draws=11, scheduler=client, progress=False)
    damage(finished / f"checkpoints/state-0-{open_run(finished).last_step}.npz")
    resume(finished, draws=13, scheduler=client, progress=False)
    assert draws_of(finished) == draws_of(extended)


@pytest.mark.parametrize(("kind", "damage"), [("state", halve), ("geometry", Path.unlink)])
def test_having_no_good_checkpoint_is_named(finished, reference, client, kind, damage):
    for checkpoint in finished.glob(f"checkpoints/{kind}-0-*"):
        damage(checkpoint)
    with pytest.raises(ChibiError, match="checkpoint is damaged or missing"):
        resume(finished, draws=11, scheduler=client, progress=False)
    assert draws_of(finished) == draws_of(reference)


def fill_disk_at(monkeypatch, part):
    """A file with `part` in its path gets a few bytes, and then the error of a full disk."""
    real = Path.open

    def full(path, mode="r", *rest, **options):
        file = real(path, mode, *rest, **options)
        if "w" in mode and part in str(path):
            with file:
                file.write(b"cut")
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        return file

    monkeypatch.setattr(Path, "open", full)


@pytest.mark.parametrize("part", ["/zarr.", "/alpha/c/", "/state-"])
def test_a_full_disk_is_named_and_loses_nothing(finished, extended, client, monkeypatch, part):
    with monkeypatch.context() as patch:
        fill_disk_at(patch, part)
        with pytest.raises(ChibiError, match=r"cannot write .*No space left"):
            resume(finished, draws=13, scheduler=client, progress=False)
    assert draws_of(finished, stop=10) == draws_of(extended, stop=10)
    resume(finished, draws=13, scheduler=client, progress=False)
    assert draws_of(finished) == draws_of(extended)
    assert not list(finished.rglob("*.partial"))


def test_a_disk_too_full_for_a_new_run_leaves_nothing(tmp_path, client, monkeypatch):
    fill_disk_at(monkeypatch, "/posterior/")
    with pytest.raises(ChibiError, match=r"No space left.*No run was made"):
        image(bands(), tmp_path / "run.zarr", scheduler=client, progress=False, **OPTIONS)
    assert not list(tmp_path.iterdir())


def test_a_disk_that_fills_before_the_first_checkpoint_keeps_the_run(
    tmp_path, reference, client, monkeypatch
):
    with monkeypatch.context() as patch:
        fill_disk_at(patch, "/checkpoints/")
        with pytest.raises(ChibiError, match=r"No space left.*The run is kept"):
            image(bands(), tmp_path / "run.zarr", scheduler=client, progress=False, **OPTIONS)
    resume(tmp_path / "run.zarr", scheduler=client, progress=False)
    assert draws_of(tmp_path / "run.zarr") == draws_of(reference)


def test_a_disk_too_full_for_a_stack_is_named(tmp_path, monkeypatch):
    fill_disk_at(monkeypatch, "/images/c/")
    with pytest.raises(ChibiError, match=r"cannot write \S+stack: No space left"):
        write_stack(tmp_path / "stack", np.ones((2, 8, 8)), Grid.square(8, 1e-9))
    assert not list(tmp_path.iterdir())


READ_ONLY = """
import sys
from pathlib import Path
import pytest
from chibi_fn import ChibiError, fit_images, image, resume, summarise
from scenes.runs import OPTIONS, advance, bands

folder = Path(sys.argv[1])
assert summarise(folder / "run.zarr").draws == resume(folder / "run.zarr").draws == 10
for write in (
    lambda: resume(folder / "run.zarr", draws=11),
    lambda: advance(folder / "young.zarr", 0),
    lambda: image(bands(), folder / "new.zarr", **OPTIONS),
    lambda: fit_images(folder / "run.zarr", folder / "table.csv"),
):
    with pytest.raises(ChibiError, match="cannot write .*Permission denied"):
        write()
"""
# Root ignores permissions, until it gives up that right: prctl(PR_CAPBSET_DROP, CAP_DAC_OVERRIDE).
AS_ANY_USER = """
import ctypes, os, sys
assert os.geteuid() or ctypes.CDLL(None).prctl(24, 1, 0, 0, 0) == 0
os.execv(sys.executable, [sys.executable, *sys.argv[1:]])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's capabilities")
def test_a_read_only_folder_is_read_and_named(finished, tmp_path):
    new_run(tmp_path / "young.zarr")
    paths = [tmp_path, *tmp_path.rglob("*")]
    for path in paths:
        path.chmod(0o555)
    try:
        with Process("-c", AS_ANY_USER, "-c", READ_ONLY, tmp_path) as process:
            assert process.wait(PATIENCE) == 0, process.output
    finally:
        for path in paths:
            path.chmod(0o755)
