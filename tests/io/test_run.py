"""Opening runs: old ones, foreign ones, and with other libraries."""

import json
import pickle
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
import xarray
import zarr

import chibi_fn
from chibi_fn import (
    ChibiError,
    FluxScale,
    GaussianMean,
    Grid,
    Model,
    Raster,
    StationGains,
    export,
    open_run,
    open_stack,
    resume,
    summarise,
    write_stack,
)
from chibi_fn.io.run import records
from chibi_fn.io.run.description import VERSION
from chibi_fn.io.run.records import RECORDS, DamagedRecord, ForeignRecord, decode, encode
from chibi_fn.io.run.writer import write_draws
from chibi_fn.model.piece import Piece
from chibi_fn.sampling.metric import LowRank
from scenes.runs import CHUNK, advance, new_run
from tests.io.stored_runs import FOLDER, built_in_fields, digest, newest_gradient, unpack


@pytest.fixture
def stored(tmp_path):
    return unpack(FOLDER / f"format{VERSION}.zip", tmp_path)[0]


def edit_root(path, change):
    root = json.loads((path / "zarr.json").read_text())
    change(root)
    (path / "zarr.json").write_text(json.dumps(root))


def assert_kept(found, old):
    """A later release may add settings, but must keep each one."""
    for name, value in old.items():
        if isinstance(value, dict):
            assert_kept(found[name], value)
        elif isinstance(value, list):
            assert len(found[name]) == len(value), name
            assert_kept(found[name], dict(enumerate(value)))
        else:
            assert json.dumps(found[name]) == json.dumps(value), name


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_stored_run_of_every_format_opens_whole(version, tmp_path):
    path, expected = unpack(FOLDER / f"format{version}.zip", tmp_path)
    run = open_run(path)
    assert (run.chains, run.draws_done, run.description.ess) == (2, 10, 400)
    assert {name: digest(run.read_all(name)) for name in expected["draws"]} == expected["draws"]
    bands, segments = run.observed
    for band, columns in zip(bands, expected["data"], strict=True):
        assert {name: digest(getattr(band, name)) for name in columns} == columns
    assert [digest(each) for each in segments] == expected["segments"]
    old = {k: v for k, v in expected["settings"].items() if k != "format_version"}
    if version == 1:
        assert run.model == default_model(old.pop("model"))
    assert_kept(run.description.attributes() | {"defaults": run.description.defaults}, old)
    assert summarise(path).draws == export(path, tmp_path / "maps").draws == 10


def default_model(table):
    """What the table of settings in format1.zip stands for."""
    mean = GaussianMean(table["mean_fwhm"])
    sky = Raster(
        Grid(**table["grid"]), 200e9, 0.881, mean, flux_prior=0.15, scale_prior=0.0, centring="core"
    )
    return Model(sky, [FluxScale(0.05), StationGains(0.2)])


@pytest.mark.parametrize("version", range(2, VERSION + 1))
def test_stored_pieces_keep_their_names_and_their_meaning(version, tmp_path):
    path, expected = unpack(FOLDER / f"format{version}.zip", tmp_path)
    today = built_in_fields()
    for name, stored_fields in expected["pieces"].items():
        assert set(stored_fields) <= set(today[name]), name
    assert_gradient_is(open_run(path), expected["gradient"])


def assert_gradient_is(run, expected):
    np.testing.assert_allclose(newest_gradient(run), expected, 1e-6, 1e-6)


@pytest.mark.parametrize("stop", ["warmup", "draws"])
def test_a_stopped_run_of_format_1_is_resumed_and_extended(stop, tmp_path, client):
    """Its template, large-scale flux and priors had their coordinates in another order."""
    _, expected = unpack(FOLDER / "format1_stopped.zip", tmp_path)
    run = open_run(path := tmp_path / f"{stop}.zarr")
    assert {name: digest(run.read_all(name)) for name in run.drawn} == expected[stop]["draws"]
    assert_gradient_is(run, expected[stop]["gradient"])
    assert resume(path, scheduler=client, progress=False).draws == 10
    if stop == "draws":
        flux = open_run(path).read("posterior/flux", 0)[run.draws_done]
        assert flux == pytest.approx(expected["next_flux"], rel=1e-3), "as that release went on"
    before = xarray.load_datatree(path)
    assert resume(path, draws=13, scheduler=client, progress=False).draws == 13
    after = xarray.load_datatree(path)
    for name, group in after.children.items():
        assert all(each.notnull().all() for each in group.data_vars.values()), name
        kept = group.dataset.isel(draw=slice(10), missing_dims="ignore")
        xarray.testing.assert_identical(
            kept[list(before[name].data_vars)], before[name].to_dataset()
        )
    assert open_run(path).description == replace(run.description, draws=13)
    assert export(path, tmp_path / "maps").draws == 13


def test_arviz_reads_a_run(stored):
    pytest.importorskip("arviz_base")
    from arviz_stats import summary

    for tree in xarray.open_datatree(stored), open_run(stored).to_datatree():
        means = summary(tree, var_names=["rho"], round_to="none")["mean"]
        np.testing.assert_allclose(means, open_run(stored).read_all("posterior/rho").mean((0, 1)))


def test_xarray_reads_a_run(stored):
    run = open_run(stored)
    for tree in xarray.open_datatree(stored), run.to_datatree():
        intensity = tree["posterior"]["intensity"]
        assert (intensity.dims, intensity.units) == (("chain", "draw", "y", "x"), "Jy/pixel")
        np.testing.assert_array_equal(intensity, run.read_all("posterior/intensity"))
        assert tree["sample_stats"]["energy"].dims == ("chain", "draw")
        assert tree["observed_data"]["station1"].values[0] == 0
        assert tree.attrs["format_version"] == VERSION
    assert run.to_datatree()["sample_stats"]["diverging"].dtype == bool


def test_what_is_unwritten_reads_as_nan_and_is_trimmed(tmp_path):
    path = new_run(tmp_path / "run.zarr")
    tree = xarray.open_datatree(path)
    for group in "posterior", "sample_stats":
        assert all(each.isnull().all() for each in tree[group].data_vars.values())
    assert open_run(path).to_datatree()["posterior"].sizes["draw"] == 0


def test_whole_chunks_are_written_as_zarr_writes_them(tmp_path):
    whole, by_halves = (open_run(new_run(tmp_path / name)) for name in "ab")
    random, names = np.random.default_rng(0), ["posterior/alpha", "sample_stats/n_steps"]
    draws = {name: random.random((2, CHUNK, *whole.group[name].shape[2:])) for name in names}
    write_draws(whole, range(2), CHUNK, draws)
    for half in slice(0, 1), slice(1, CHUNK):
        write_draws(by_halves, range(2), CHUNK + half.start, {k: draws[k][:, half] for k in names})
    for name in names:
        ours, zarrs = (
            {p.relative_to(top): p.read_bytes() for p in top.rglob("*") if p.is_file()}
            for top in (tmp_path / each / name / "c" for each in "ab")
        )
        assert (len(ours), ours) == (2, zarrs)


@pytest.mark.parametrize("name", ["a::b.zarr", "a [1]*.zarr", "50% é#?.zarr"])
def test_odd_names_are_plain_paths(stored, name):
    assert summarise(stored.rename(stored.with_name(name))).draws == 10


def test_a_newer_format_is_refused(chibi, stored):
    edit_root(stored, lambda root: root["attributes"].update(format_version=VERSION + 1, model=0))
    for command in "summary", "resume":
        result = chibi(command, stored)
        assert (result.exit_code, "upgrade to open it" in result.stderr) == (1, True)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.rename(path.with_name("gone")), "does not exist"),
        (lambda path: (path / "zarr.json").unlink(), "not a chibi run"),
        (lambda path: (path / "zarr.json").write_text('{"attri'), "zarr.json is damaged"),
        (lambda path: (path / "zarr.json").write_text("[]"), "zarr.json is damaged"),
        (lambda path: edit_root(path, lambda root: root["attributes"].pop("model")), "settings"),
    ],
)
def test_what_is_no_run_is_named(stored, spoil, message):
    spoil(stored)
    with pytest.raises(ChibiError, match=message):
        open_run(stored)


def test_asking_for_what_a_run_lacks_is_named(stored):
    with pytest.raises(ChibiError, match="has no array posterior/nothing"):
        open_run(stored).read_all("posterior/nothing")
    with pytest.raises(ChibiError, match="chain runs from 0 to 1"):
        open_run(stored).intensity(2)


class Touch:
    """Unpickling it makes a file."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


@pytest.fixture(autouse=True)
def trusting_numcodecs(monkeypatch):
    """As its older releases are."""
    monkeypatch.setattr("numcodecs.pickles.ALLOW_UNSAFE_PICKLE_DECODE", True, raising=False)


def plant_pickle(store, name, shape, marker):
    """A format 2 array with the pickle codec, inside a format 3 group's consolidated metadata."""
    array = {"zarr_format": 2, "shape": shape, "chunks": [size + 1 for size in shape]}
    array |= {"dtype": "|O", "order": "C", "fill_value": "", "filters": [{"id": "vlen-utf8"}]}
    array |= {"compressor": {"id": "pickle"}, "attributes": {"_ARRAY_DIMENSIONS": ["draw"]}}
    edit_root(store, lambda root: root["consolidated_metadata"]["metadata"].update({name: array}))
    (store / name / ".".join("0" * len(shape))).write_bytes(pickle.dumps(Touch(marker)))
    # Plain Zarr does run it.
    with pytest.raises((TypeError, ValueError, AttributeError)):
        zarr.open_group(store, mode="r", zarr_format=3)[name][:]
    marker.unlink()


@pytest.mark.parametrize(
    ("name", "shape", "use"),
    [
        ("posterior/draw", [10], lambda run: run.to_datatree()),
        ("observed_data/u", [40], lambda run: run.observed),
        ("posterior/flux", [2, 10], lambda run: summarise(run.address)),
        (
            "posterior/flux",
            [2, 10],
            lambda run: write_draws(run, range(1), 1, {"posterior/flux": np.ones((1, 1))}),
        ),
    ],
)
def test_a_run_cannot_name_pickle(stored, tmp_path, name, shape, use):
    plant_pickle(stored, name, shape, tmp_path / "ran")
    with pytest.raises(ChibiError, match="codecs"):
        use(open_run(stored))
    assert not (tmp_path / "ran").exists()


@pytest.mark.filterwarnings("ignore:Consolidated metadata")
def test_a_stack_cannot_name_pickle(tmp_path):
    write_stack(path := tmp_path / "stack.zarr", np.ones((2, 8, 8)), Grid.square(8, 1e-9))
    zarr.consolidate_metadata(path)
    plant_pickle(path, "name", [2], tmp_path / "ran")
    with pytest.raises(ChibiError, match="codecs"):
        open_stack(path).names()
    assert not (tmp_path / "ran").exists()


def test_format_2_stores_are_not_opened(stored, tmp_path):
    zarr.create_group(
        tmp_path / "old", zarr_format=2, attributes=dict(open_run(stored).group.attrs)
    )
    with pytest.raises(ChibiError, match="not a chibi run"):
        open_run(tmp_path / "old")
    with pytest.raises(ChibiError, match="neither a run nor an image stack"):
        open_stack(tmp_path / "old")


def test_a_checkpoint_cannot_hold_pickle(tmp_path):
    np.savez(tmp_path / "state.npz", structure=np.array([Touch(tmp_path / "ran")]))
    with pytest.raises(DamagedRecord):
        decode((tmp_path / "state.npz").read_bytes())
    assert not (tmp_path / "ran").exists()


def test_records_come_back_exactly():
    metric = LowRank(*np.random.default_rng(0).random((len(LowRank._fields), 2), dtype=np.float32))
    plain = (0.1 + 0.2, -np.inf, 2**70, None, True, "array", {"array": "0"}, ())
    back, *rest = decode(encode((metric, *plain)))
    assert (type(back), tuple(rest)) == (LowRank, plain)
    assert np.array(back).tobytes() == np.array(metric).tobytes()


class Stranger(NamedTuple):
    value: int


@pytest.mark.parametrize("name", ["stranger", "low rank", f"{__name__}.Stranger"])
def test_only_this_releases_own_records_are_built(name, monkeypatch):
    monkeypatch.setitem(records._NAMES, Stranger, name)
    with pytest.raises(ForeignRecord):
        decode(encode(Stranger(1)))


@pytest.mark.parametrize("options", [{}, {"template": "gaussian", "raster": False}])
def test_a_checkpoint_holds_no_module_path(tmp_path, options):
    path = new_run(tmp_path / "run.zarr", chains=1, draws=1, **options)
    advance(path, 0, seconds=np.inf)
    names = set()
    for file in path.glob("checkpoints/*.npz"):
        with np.load(file) as arrays:
            structure = arrays["structure"].item().decode()
        assert "chibi_fn" not in structure
        names |= set(re.findall('"record": "(.*?)"', structure))
    assert {"chain", "parametric" if options else "geometry"} <= names <= RECORDS.keys()
    assert "chibi_fn." not in (path / "zarr.json").read_text()


def test_a_process_that_only_reads_runs_knows_every_built_in_piece():
    """A piece is registered when its module is imported, and a worker imports few."""
    public = {name: getattr(chibi_fn, name) for name in chibi_fn.__all__}
    pieces = {n for n, each in public.items() if isinstance(each, type) and issubclass(each, Piece)}
    script = "import chibi_fn.io.run, chibi_fn.model.piece as piece; print(*piece._BUILT_IN)"
    known = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert pieces - set(known) == set()
