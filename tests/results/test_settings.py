import tomllib

import numpy as np
import pytest

from chibi_fn import ChibiError, open_run, read_settings
from chibi_fn.cli.settings_file import image_arguments
from chibi_fn.io.settings import toml_text


def read(tmp_path, text):
    path = tmp_path / "settings.toml"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_settings(path)


def test_written_settings_repeat_the_run(sampled, chibi, client, tmp_path, monkeypatch):
    (tmp_path / "again.toml").write_bytes(chibi("settings", sampled).stdout_bytes)
    monkeypatch.chdir(sampled.parent)
    options = "--settings", tmp_path / "again.toml", "--scheduler", client.scheduler.address
    result = chibi("image", *options, "--out", tmp_path / "again.zarr", "--quiet")
    assert "6 of 6 draws" in result.stdout, result.stderr
    first, second = open_run(sampled), open_run(tmp_path / "again.zarr")
    assert first.description.model == second.description.model
    for path in "posterior/intensity", "posterior/gain_phase":
        np.testing.assert_array_equal(first.read_all(path), second.read_all(path))


@pytest.mark.parametrize(
    "text",
    [
        'fov = "150uas"\nchains = 2\nexclude_stations = ["AA", "LM"]\ngain_prior = 0.3',
        '\ufefffov = "150uas"\r\nchains = 2.0\r\n'
        'exclude-stations = "AA, LM"\r\nGain-Prior = 0.3\r\n',
        '[sky]\nfov = "150uas"\n--exclude-stations = "AA LM"\n[sampler]\nchains = "2"\n'
        '[gain_prior]\n"*" = 0.3',
    ],
)
def test_settings_are_read_as_people_type_them(tmp_path, text):
    found = read(tmp_path, text)
    expected = {"fov": "150uas", "exclude_stations": ["AA", "LM"], "gain_prior": {"*": 0.3}}
    assert found == expected | {"chains": 2}
    assert type(found["chains"]) is int


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing", "holds no settings"),
        ("fov = 150uas", r"not TOML: .*line 1"),
        ('gains = "false"', "true or false"),
        ("noise = true", "must be a number"),
        ('noise = "2%"', "must be a number"),
        ("noise = 2", "from 0 to 1"),
        ("chains = 2.5", "whole number"),
        ("chains = inf", "whole number"),
        ("fov = 2017-04-11", "number or text"),
        ("source = 3", "text in quotes"),
        ('center = "1mas,2mas"', "did you mean centre"),
        ('scheduler = "somewhere"', "command line"),
        ("flux-error = 0\nflux_error = 0", "set twice"),
        ("[gain_prior]\nLM = 1\nchains = 2", "move it above"),
        ('gain_prior = "LM=1"', "a table such as"),
        ("seed = 1".encode("utf-16"), "save it as UTF-8"),
        pytest.param("#" * 70_000, "over the limit", id="long"),
        pytest.param("a = " + "[" * 5000, "not TOML", id="deep"),
    ],
)
def test_a_mistake_is_named(tmp_path, text, message):
    with pytest.raises(ChibiError, match=rf"settings\.toml: .*{message}"):
        read(tmp_path, text)


def test_the_command_line_wins_only_where_it_speaks(tmp_path):
    path = tmp_path / "a.toml"
    path.write_text(
        'inputs = "a b.uvfits"\nseed = 5\ngains = true\nnoise = 0.1\nexclude_stations = ["AA"]\n'
        "gain_prior = { LM = 1, PV = 0.5 }"
    )
    typed = {
        "seed": 0,
        "gains": False,
        "noise": None,
        "exclude_stations": [],
        "gain_prior": {"PV": 0.1},
    }
    assert image_arguments((), path, typed) == {
        **{"inputs": ["a b.uvfits"], "seed": 0, "gains": False, "noise": 0.1},
        **{"exclude_stations": ["AA"], "gain_prior": {"LM": 1.0, "PV": 0.1}},
    }
    assert image_arguments(("c.uvfits",), path, {})["inputs"] == ["c.uvfits"]


def test_inputs_must_come_from_somewhere(chibi, tmp_path):
    assert "give FILE" in chibi("image", "--out", tmp_path / "r").stderr
    missing = chibi("image", "--settings", tmp_path / "none.toml", "--out", tmp_path / "r")
    assert "none.toml: cannot be read" in missing.stderr


def test_a_name_cannot_become_a_setting():
    name = 'a"\nseed = 9\r#\\'
    assert tomllib.loads(toml_text({"inputs": [name]}, [name])) == {"inputs": [name]}


def test_a_tilde_in_a_path_is_the_home_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "a.toml").write_text('inputs = ["~/a", "~b.uvf"]\nmean_image = "~/c"\nsource = "~"')
    paths = {"inputs": [f"{tmp_path}/a", "~b.uvf"], "mean_image": f"{tmp_path}/c"}
    assert read_settings("~/a.toml") == paths | {"source": "~"}
