"""Runs and stacks in buckets, on web servers, on odd file systems and under odd names."""

import errno
import os
import shutil

import fsspec
import numpy as np
import pytest

from chibi_fn import (
    ChibiError,
    Grid,
    fit_images,
    image,
    open_run,
    open_stack,
    resume,
    summarise,
    write_stack,
    write_uvfits,
)
from chibi_fn.io.places import Place
from chibi_fn.io.run.writer import sole_writer
from scenes.runs import OPTIONS, advance, bands, draws_of, new_run
from tests.execution.test_resume import enlarge
from tests.io.hosts import Buckets, HostError
from tests.io.stored_runs import FOLDER, digest, unpack

GRID = Grid.square(8, 1e-9)
IMAGES = np.random.default_rng(0).random((3, 8, 8))


@pytest.fixture(autouse=True)
def buckets():
    fsspec.register_implementation("bucket", Buckets, clobber=True)
    Buckets.empty()


@pytest.fixture(params=[FileNotFoundError(), HostError("403, Forbidden", 403)], ids=["404", "403"])
def served(request):
    def serve(folder):
        url = Buckets.upload(folder)
        Buckets.unlisted = request.param
        return url

    return serve


def pixels_of(path):
    return [each.pixels for each in open_stack(path).images(range(len(IMAGES)))]


def test_a_stored_run_reads_whole_without_listings(served, tmp_path):
    path, expected = unpack(FOLDER / "format1.zip", tmp_path)
    run = open_run(served(path))
    assert {name: digest(run.read_all(name)) for name in expected["draws"]} == expected["draws"]
    assert run.to_datatree()["posterior"].sizes["draw"] == run.draws_done == 10


def test_a_stopped_run_reads_as_it_does_in_its_folder(served, finished):
    """Chain 0 has written two more draws than its checkpoint covers, as after a kill."""
    enlarge(finished, 20)
    (finished / f"checkpoints/state-0-{advance(finished, 0)}.npz").unlink()
    advance(finished, 1)
    url = served(finished)
    assert open_run(url).iterations == open_run(finished).iterations
    assert summarise(url).draws == 10
    with pytest.raises(ChibiError, match=r"does not list its files.*copy it to a folder"):
        resume(url)


def test_a_served_run_that_lacks_its_checkpoints_says_so(served, finished):
    shutil.rmtree(finished / "checkpoints")
    with pytest.raises(ChibiError, match="copy the run again, with its folder checkpoints"):
        open_run(served(finished))


def test_workers_read_a_stack_without_listings(served, client, tmp_path):
    write_stack(tmp_path / "stack", IMAGES, GRID)
    url = served(tmp_path / "stack")
    np.testing.assert_array_equal(pixels_of(url), IMAGES)
    table = fit_images(url, template="gaussian", scheduler=client, progress=False).table
    assert table["image"].values.tolist() == [f"{url}[{row}]" for row in range(3)]


@pytest.fixture
def commands_at(reference, tmp_path):
    write_uvfits(data := tmp_path / "data.uvfits", bands()[0])
    return lambda url: {
        "write": [
            ("image", data, "--fov=100uas", "--pixels=8", "--out", url),
            ("fit", reference, "--out", url),
            ("rex", reference, "--out", url),
            ("stack", reference, "--out", url),
        ],
        "read": [
            ("summary", url),
            ("resume", url),
            ("settings", url),
            ("export", url, tmp_path / "maps"),
            ("report", url, "--out", tmp_path / "page.html"),
            ("fit", url, "--out", tmp_path / "table.csv"),
        ],
    }


def test_a_mistyped_bucket_is_named_and_never_created(chibi, commands_at):
    commands = commands_at("bucket://mien/out")
    for command in commands["write"] + commands["read"]:
        result = chibi(*command)
        assert result.exit_code == 1
        assert "bucket://mien/out" in result.stderr
        assert "does not exist" in result.stderr
    for write in Place.write, Place.replace, lambda place, data: place.publish(data, place):
        with pytest.raises(ChibiError, match="bucket or folder does not exist"):
            write(Place.of("bucket://mien/page.html"), b"page")
    assert (Buckets.pseudo_dirs, Buckets.store) == (["", "/mine"], {})


@pytest.mark.parametrize("fault", [HostError("No route"), OSError("Down"), PermissionError("No")])
def test_an_unreachable_or_forbidden_bucket_is_named(chibi, commands_at, fault):
    Buckets.fault, commands = fault, commands_at("bucket://mine/out")
    for command in commands["write"] + commands["read"]:
        result = chibi(*command)
        assert result.exit_code == 1
        assert result.stderr.endswith(f"Error: cannot read bucket://mine/out: {fault}\n")


def test_a_host_that_goes_away_is_not_taken_for_damage(finished):
    write_stack("bucket://mine/stack", IMAGES, GRID)
    run, stack = open_run(Buckets.upload(finished)), open_stack("bucket://mine/stack")
    Buckets.fault = HostError("No route")
    for read in lambda: run.intensity(0), stack.names, lambda: list(stack.images(range(3))):
        with pytest.raises(ChibiError, match=r"cannot read bucket://mine/\S+: No route"):
            read()


def test_a_refused_run_in_a_bucket_is_removed_whole_and_says_so(client):
    with pytest.raises(ChibiError, match=r"no worker has a GPU.*mine/run .* has been removed"):
        image(bands(), "bucket://mine/run", backend="cupy", scheduler=client, **OPTIONS)
    assert not Buckets.store


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP])
def test_a_run_needs_no_flock(finished, client, monkeypatch, number):
    def flock(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(pytest.importorskip("fcntl"), "flock", flock)
    (finished / "checkpoints/lock").write_text("4242\nanother-node\n")  # As filelock left it.
    with sole_writer(Place.of(finished)), pytest.raises(ChibiError, match="another process"):
        resume(finished, draws=11, scheduler=client)
    assert resume(finished, draws=11, scheduler=client, progress=False).draws == 11


@pytest.mark.parametrize("name", ["a::b", "a [1]*?", "50% é#{x}", "~old", "a\\b", "~/a::b"])
def test_no_character_of_a_local_path_is_special_but_home(reference, tmp_path, monkeypatch, name):
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(tmp_path)
    write_stack(f"{name}.stack", IMAGES, GRID)
    np.testing.assert_array_equal(pixels_of(f"{name}.stack"), IMAGES)
    path = tmp_path / name.replace("~/", "home/")
    np.testing.assert_array_equal(pixels_of(f"file://{path}.stack"), IMAGES)
    new_run(name)
    assert advance(name, 0) == open_run(path).iterations[0] == 1
    shutil.copytree(reference, path, dirs_exist_ok=True)
    assert draws_of(name) == draws_of(reference)
