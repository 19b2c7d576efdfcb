"""The same draws, however the work is cut up, repeated or extended."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

from chibi_fn import ChibiError, image, open_run, resume
from chibi_fn.execution import imaging, segment
from chibi_fn.io.places import Place
from chibi_fn.io.run import layout
from chibi_fn.io.run.checkpoints import Checkpoints
from chibi_fn.io.run.writer import sole_writer
from scenes.runs import CHUNK, OPTIONS, advance, bands, draws_of, new_run, small_chunks


@pytest.fixture(autouse=True, scope="module")
def no_hurry():
    """However slow the machine, a segment fills its chunk."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(segment, "OVERTIME_SECONDS", np.inf)
        yield


def step_by_step(path, batch):
    steps = [advance(path, batch)]
    while steps[-1] < open_run(path).last_step:
        steps.append(advance(path, batch))
    return steps


def drop_newest_checkpoints(path):
    for batch, iteration in enumerate(open_run(path).iterations):
        (path / f"checkpoints/state-{batch}-{iteration}.npz").unlink()


def enlarge(path, draws):
    run = open_run(path)
    layout.enlarge_run(run.place, replace(run.description, draws=draws), *run.observed)


@pytest.fixture(scope="module")
def stepped(tmp_path_factory):
    """A run that was stopped after every step, and the steps at which it stopped."""
    path = new_run(tmp_path_factory.mktemp("stepped") / "run.zarr")
    step_by_step(path, 1)
    return path, step_by_step(path, 0)


@pytest.fixture
def unfinished(stepped, tmp_path):
    """With its last chunk of draws written, but no checkpoint to say so."""
    path = shutil.copytree(stepped[0], tmp_path / "run.zarr")
    drop_newest_checkpoints(path)
    return path


def test_stopping_after_every_step_changes_no_bit(stepped, reference):
    path, steps = stepped
    first = open_run(path).first_draw
    assert steps == [*range(1, first + 1), first + CHUNK, first + 2 * CHUNK, first + 10]
    assert draws_of(path) == draws_of(reference)


def test_old_checkpoints_are_removed(stepped):
    assert len(list((stepped[0] / "checkpoints").glob("state-*"))) == 4
    assert len(list((stepped[0] / "checkpoints").glob("geometry-*"))) == 2


@pytest.mark.parametrize("options", [{"batch": 2}, {"gains": False, "precision": "float64"}])
def test_other_settings_resume_exactly(tmp_path, options):
    options = options | {"chains": options.get("batch", 1), "draws": 5}
    whole, cut = new_run(tmp_path / "whole", **options), new_run(tmp_path / "cut", **options)
    advance(whole, 0, seconds=np.inf)
    step_by_step(cut, 0)
    assert draws_of(cut) == draws_of(whole)


def test_a_run_extended_twice_is_the_longer_run(tmp_path, reference, client):
    path = tmp_path / "run.zarr"
    image(bands(), path, scheduler=client, progress=False, **OPTIONS | {"draws": 3})
    assert draws_of(path) == draws_of(reference, stop=3)
    for draws in 7, 10:
        assert resume(path, draws=draws, scheduler=client, progress=False).draws == draws
    assert draws_of(path) == draws_of(reference)


def test_chains_and_seeds_differ(tmp_path, reference):
    other = new_run(tmp_path / "run.zarr", seed=1, chains=1)
    advance(other, 0, seconds=np.inf)
    energies = [*open_run(reference).read_all("sample_stats/energy")]
    energies += [*open_run(other).read_all("sample_stats/energy")]
    assert len({each.tobytes() for each in energies}) == 3


def test_a_run_cannot_shrink(finished):
    with pytest.raises(ChibiError, match="cannot shrink"):
        resume(finished, draws=5)


def test_a_slow_segment_ends_within_a_chunk(unfinished, reference, monkeypatch):
    monkeypatch.setattr(segment, "OVERTIME_SECONDS", 0.0)
    last = open_run(unfinished).last_step
    assert [step_by_step(unfinished, batch) for batch in (0, 1)] == [[last - 1, last]] * 2
    assert draws_of(unfinished) == draws_of(reference)


def test_a_task_run_twice_at_once_does_no_harm(tmp_path, reference, monkeypatch):
    monkeypatch.setattr(segment, "OVERTIME_SECONDS", 0.0)
    path = new_run(tmp_path / "run.zarr", chains=1)
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(step_by_step, [path, path], [0, 0]))
    for name in draws_of(reference):
        assert open_run(path).read(name, 0).tobytes() == open_run(reference).read(name, 0).tobytes()


@pytest.mark.parametrize("checkpointed", [True, False])
def test_a_late_task_leaves_newer_draws_alone(unfinished, monkeypatch, checkpointed):
    """It holds two draws of a chunk that has been filled since the run was extended."""
    stale = open_run(unfinished)
    state = stale.checkpoints.load(0)
    enlarge(unfinished, 12)
    advance(unfinished, 0), advance(unfinished, 1)
    before, newest = draws_of(unfinished), f"checkpoints/state-0-{stale.first_draw + 12}.npz"
    hidden = unfinished / ("checkpoints/hidden" if not checkpointed else newest)
    (unfinished / newest).rename(hidden)
    monkeypatch.setattr(segment, "open_run", lambda _: stale)
    monkeypatch.setattr(Checkpoints, "load", lambda *_: state)
    assert advance(unfinished, 0) == stale.last_step
    hidden.rename(unfinished / newest)
    assert open_run(unfinished).draws_done == 12
    assert draws_of(unfinished) == before


@pytest.mark.parametrize("has_draws", [True, False])
def test_a_task_that_outlives_its_run_spares_the_next(unfinished, monkeypatch, has_draws):
    stale = open_run(unfinished)
    state = stale.checkpoints.load(0) if has_draws else None
    advance(unfinished, 0)  # As a worker would have, it reads the data.
    shutil.rmtree(unfinished)
    files = sorted(new_run(unfinished, seed=9).rglob("*"))
    with pytest.raises(ChibiError, match="another run"):
        segment.advance(str(unfinished), stale.description.identity, 0, 0.0)
    monkeypatch.setattr(segment, "open_run", lambda _: stale)
    monkeypatch.setattr(Checkpoints, "load", lambda *_: state)
    with pytest.raises(ChibiError, match="removed or replaced"):
        segment.advance(str(unfinished), stale.description.identity, 0, 0.0)
    assert sorted(unfinished.rglob("*")) == files


def test_a_second_writer_is_refused(unfinished, reference, client):
    with sole_writer(Place.of(unfinished)), pytest.raises(ChibiError, match="another process"):
        resume(unfinished, draws=20, scheduler=client)
    resume(unfinished, scheduler=client, progress=False)
    assert draws_of(unfinished) == draws_of(reference)


@pytest.mark.parametrize("where", ["{}", "memory://{}"])
def test_of_two_makers_of_a_run_one_wins(tmp_path, monkeypatch, where):
    path = new_run(where.format(tmp_path / "run.zarr"))
    first, exists, answers = open_run(path).description, Place.exists, [False]
    monkeypatch.setattr(Place, "exists", lambda place: answers.pop() if answers else exists(place))
    with pytest.raises(ChibiError, match="already exists"):
        new_run(path, seed=9)
    assert open_run(path).description == first
    assert not list(tmp_path.glob("*.partial"))


@pytest.mark.parametrize("writes", [0, 20, -1])
def test_an_extension_stopped_halfway_loses_nothing(finished, reference, monkeypatch, writes):
    todo = []
    with monkeypatch.context() as patch:
        patch.setattr(Place, "replace", lambda *write: todo.append(write))
        enlarge(finished, 5000)
    for place, data in todo[:writes]:
        place.replace(data)
    assert draws_of(finished) == draws_of(reference)
    enlarge(finished, 11)
    advance(finished, 0), advance(finished, 1)
    assert open_run(finished).to_datatree()["posterior"]["draw"].values.tolist() == [*range(11)]
    assert draws_of(finished, stop=10) == draws_of(reference)


def test_a_run_at_a_url(tmp_path, reference, client, monkeypatch):
    url = f"memory://{tmp_path}/run.zarr"
    monkeypatch.setattr(imaging, "make_plan", small_chunks)
    image(bands(), url, scheduler=client, progress=False, **OPTIONS | {"draws": 6})
    resume(url, draws=10, scheduler=client, progress=False)
    assert draws_of(url) == draws_of(reference)
    assert open_run(url).to_datatree()["posterior"]["intensity"].notnull().all()
    assert not list(tmp_path.iterdir())
    with pytest.raises(ChibiError, match="workers are other processes"):
        resume(url, draws=11)


def test_sampling_goes_on_until_it_is_told_to_stop(finished, reference, client, monkeypatch):
    run, wanted, decide = open_run(finished), [], imaging._draws_wanted
    layout.enlarge_run(run.place, replace(run.description, until_converged=True), *run.observed)

    def once(*arguments):
        wanted.append(decide(*arguments))
        return wanted[0] if len(wanted) == 1 else None

    monkeypatch.setattr(imaging, "_draws_wanted", once)
    assert resume(finished, scheduler=client, progress=False).draws == wanted[0] > 10
    assert draws_of(finished, stop=10) == draws_of(reference)


def test_resume_stores_another_precision_and_refuses_a_wrong_one(finished, client, chibi):
    summary = resume(finished, draws=10, ess=1000, scheduler=client, progress=False)
    assert (summary.draws, summary.ess_wanted) == (10, 1000)
    assert resume(finished) == summary
    assert "ess must be a number from 100" in chibi("resume", finished, "--ess=99").stderr


def test_no_segment_starts_after_max_time(unfinished, client):
    summary = resume(unfinished, max_time="1e-9s", scheduler=client, progress=False)
    assert (summary.draws, summary.draws_planned, summary.converged) == (8, 10, False)


def test_commands_take_the_whole_draws_of_an_unfinished_run(chibi, unfinished, tmp_path):
    with sole_writer(Place.of(unfinished)):
        summary = json.loads(chibi("summary", unfinished, "--json").stdout)
        assert chibi("export", unfinished, tmp_path / "maps").exit_code == 0
        chibi("fit", unfinished, "--out", tmp_path / "t.csv", "--template=gaussian", "--workers=1")
    assert (summary["draws"], summary["draws_planned"]) == (8, 10)
    assert json.loads((tmp_path / "maps/summary.json").read_text())["draws"] == 8
    assert len((tmp_path / "t.csv").read_text().splitlines()) == 1 + 2 * 8


def test_commands_say_that_a_young_run_has_no_draws(chibi, tmp_path):
    advance(path := new_run(tmp_path / "run.zarr"), 0)
    summary = json.loads(chibi("summary", path, "--json").stdout)
    assert (summary["draws"], summary["converged"]) == (0, False)
    assert chibi("summary", path).exit_code == 0
    assert "no draws yet" in chibi("export", path, tmp_path / "maps").stderr


def test_a_run_of_another_sampler_is_read_but_not_continued(finished, reference, monkeypatch):
    monkeypatch.setattr(imaging, "SAMPLER_VERSION", imaging.SAMPLER_VERSION + 1)
    assert resume(finished).draws == 10
    with pytest.raises(ChibiError, match=r"is from sampler \d+.*10 draws per chain can be read"):
        resume(finished, draws=20)
    assert open_run(finished).description == open_run(reference).description
    assert draws_of(finished) == draws_of(reference)
