import json

import numpy as np

from tests.io.uvfits.builder import File, antennas, sources


def test_json_has_an_object_per_file(chibi, tmp_path):
    paths = [File().write(tmp_path / name) for name in ("a.uvf", "b")]
    first, second = json.loads(chibi("info", *paths, "--json").stdout)
    assert [first["file"], second["file"]] == [str(path) for path in paths]
    assert (first["n_visibilities"], first["stations"]) == (6, ["AA", "BB", "CC"])
    assert (first["min_frequency_hz"], first["median_sigma_jy"]) == (8e9, 0.5)


def test_text_says_how_to_choose_among_sources(chibi, tmp_path):
    file = File(tables=[antennas(), sources(["3C84", "M87"])])
    text = chibi(
        "info", file.set("", ("SOURCE", np.repeat([1, 2], 3))).write(tmp_path / "a")
    ).stdout
    assert "2014-12-09 06:00:00 to 2014-12-09 12:00:00" in text
    assert "8 GHz: 3 visibilities in 1 scan(s)  --source M87" in text


def test_a_bad_file_gives_one_line_and_no_data(chibi, tmp_path):
    (tmp_path / "empty").touch()
    result = chibi("info", File().write(tmp_path / "good"), tmp_path / "empty", "--json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr == f"Error: {tmp_path / 'empty'}: the file is empty\n"


def test_text_gives_each_source_s_position(chibi, tmp_path):
    file = File(cards={"CRVAL6": 187.7059307575, "CRVAL7": -0.99999999999})
    text = chibi("info", file.write(tmp_path / "one")).stdout
    assert "Position      12:30:49.4233818 -01:00:00.000000 (J2000)\n" in text
    file = File(tables=[antennas(), sources(["3C84", "M87"])])
    file.set("", ("SOURCE", np.repeat([1, 2], 3)))
    text = chibi("info", file.write(tmp_path / "two")).stdout
    assert "01:20:00.0000000 -05:00:00.000000 (J2000)  M87" in text
