import math
import re

import pytest

from chibi_fn.errors import ChibiError
from chibi_fn.io.tables.stations import read_station_table
from chibi_fn.simulate import Orbit, Receiver, Station
from chibi_fn.simulate.geometry import EARTH_RADIUS

CLEAN = """name,x,y,z,min_elevation,sefd_86,sefd_230,opacity_230
AA,2225060.81,-5440059.6,-2481681.15,15,,94,0.05
PV,5088967.75,-301681.19,3825012.21,,654,1160,0.2
"""
STATIONS = (
    Station(
        "AA", (2225060.81, -5440059.6, -2481681.15), (Receiver(230e9, 94, 0.05),), math.radians(15)
    ),
    Station(
        "PV",
        (5088967.75, -301681.19, 3825012.21),
        (Receiver(86e9, 654), Receiver(230e9, 1160, 0.2)),
    ),
)
CONTINENTAL = CLEAN.replace(",", ";").replace(".", ",")
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CONTINENTAL,
    "grouped with points": CONTINENTAL.replace("1160", "1.160"),
    "grouped with commas": CLEAN.replace("2225060.81", '"2,225,060.81"'),
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "title and empty rows": "My array, name pending\n,,,\n" + CLEAN.replace("\n", "\n,,,,,,,\n\n"),
    "spare columns": CLEAN.replace("\n", ",,\n"),
    "notes": CLEAN.replace("230\n", "230,Notes\n").replace("0.05", '0.05,"dry, high"') + "# end\n",
    "spaces and dashes": CLEAN.replace(",,", ",-,").replace(",", " , ").replace("-5", "−5"),
    "headings with units": CLEAN.replace("name,x", "STATION,X (m)")
    .replace("min_elevation", "Min elevation [deg]")
    .replace("sefd_230", "SEFD 230 GHz (Jy)")
    .replace("opacity_230", "tau230"),
}


def read(text, tmp_path):
    path = tmp_path / "array.csv"
    path.write_bytes(text.encode() if isinstance(text, str) else text)
    return read_station_table(path).stations


@pytest.mark.parametrize("form", SAVED)
def test_a_saved_table_reads_like_a_clean_one(form, tmp_path):
    assert read(SAVED[form], tmp_path) == STATIONS


def test_a_column_s_range_can_settle_the_decimal_mark(tmp_path):
    text = "name;lat;lon;sefd_8\nA;48.131;-119.683;1.500\nB;19.801;-155.456;300\n"
    assert read(text, tmp_path) == read(text.replace(".", ","), tmp_path)
    assert read(text, tmp_path)[0].receivers[0].sefd == 1.5


def test_geodetic_places_and_orbits(tmp_path):
    text = "site,lat,lon,height,orbit_radius_km,inclination,node,sefd_8.4\n"
    ground, space = read(text + "G,0,90,100,,,,300\nS,,,,20000,90,180,9000\n", tmp_path)
    assert ground.place == pytest.approx((0, EARTH_RADIUS + 100, 0), abs=1e-6)
    assert space.place == Orbit(2e7, math.pi / 2, math.pi)
    assert space.receivers == (Receiver(8.4e9, 9000),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no header line"),
        (CLEAN.encode("utf-16"), "save it as CSV UTF-8"),
        (CLEAN + " " * 2**20, "over the limit"),
        (CLEAN.replace("94", "9a4"), "line 2, column sefd_230: '9a4' is not a number"),
        (CLEAN.replace("94", "-94"), "line 2, column sefd_230: '-94' must lie between"),
        (CLEAN.replace("94", ""), "'AA' has no SEFD"),
        (CLEAN.replace("0.05", "0,05"), "line 2 has more cells"),
        (CLEAN.replace("PV", "aa"), "'aa' is listed twice"),
        (CLEAN.replace("PV", "Peña"), "plain ASCII"),
        (CLEAN.replace("5088967.75", ""), "'PV' needs x, y and z"),
        (CLEAN.replace("5088967.75", "5088.97"), "Earth-centred metres"),
        (CLEAN.replace("sefd_86", "sefd"), "needs its frequency"),
        (CLEAN.replace("sefd_86", "SEFD 230"), "two columns"),
        (CLEAN.replace("sefd_86", "sfed_86"), "sfed_86 is not understood"),
        (CLEAN.replace("min_elevation", "min_el"), "min_el is not understood"),
        (CLEAN.replace("opacity_230", "opacity_225"), "no SEFD column"),
        (CLEAN[: CLEAN.index("PV")], "at least two"),
        ("name;lat;lon;sefd_8\nA;1;2;1.500\nB;3;4;300\n", "could be 1.5 or 1500"),
    ],
    ids=lambda value: value if len(value) < 60 else "",
)
def test_refusals_name_the_file_and_the_cause(text, cause, tmp_path):
    with pytest.raises(ChibiError, match=f"array.csv: .*{re.escape(cause)}"):
        read(text, tmp_path)
