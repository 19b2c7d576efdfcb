"""Files whose headers and tables mislead: each is read right, remarked on, or refused."""

import math
from dataclasses import replace

import numpy as np
import pytest
from astropy import units
from astropy.coordinates import FK4, FK5, SkyCoord
from numpy.testing import assert_allclose, assert_array_equal

from chibi_fn.data.averaging import average
from chibi_fn.data.observation import Observation
from chibi_fn.errors import ChibiError
from chibi_fn.io.uvfits import describe_uvfits, read_uvfits
from chibi_fn.simulate import Schedule, coverage
from tests.io.uvfits.builder import FREQUENCY, VISIBILITY, File, antennas, cells, setups, table

SCHEDULE = Schedule(duration=4 * 3600.0, scan_length=30.0, scan_every=3600.0, integration=10.0)
VLBA = coverage("VLBA", FREQUENCY, target="OJ287", schedule=SCHEDULE)
MIRROR = np.array([1, -1, 1])
J2000 = FK5(equinox="J2000")


def listing(band, first=1, places=None, **cards):
    numbers = first + np.arange(len(band.stations))
    return antennas(band.stations, numbers, 1, band.positions if places is None else places, cards)


def observed(band=VLBA, *, tables=None, first=1, unit=1.0, suffix="", days=0.0):
    """The rows of `band`, with antennas counted from `first`, and u, v in seconds × `unit`."""
    baseline = 256 * (band.station1 + first) + band.station2 + first
    start = math.floor(band.time[0])
    uvw = zip(("UU", "VV", "WW"), (band.u, band.v, band.w), strict=True)
    parameters = [(name + suffix, each / band.frequency * unit, 1.0, 0.0) for name, each in uvw]
    parameters += [("BASELINE", baseline, 1.0, 0.0)]
    parameters += [("DATE", band.time - start, 1.0, start + 2400000.5 + days)]
    cards = {"CRVAL4": band.band_frequency}
    cards |= {"CRVAL6": math.degrees(band.ra), "CRVAL7": math.degrees(band.dec)}
    data = np.tile([1.0, 0.0, 2.0], (len(band), 1, 1, 2, 1))
    return File(data, parameters, tables or [listing(band)], cards=cards)


def read(file, path):
    (band,) = read_uvfits(file.write(path))
    return band


def assert_same_rows(found, band=VLBA):
    assert found.stations == band.stations
    assert_array_equal([found.station1, found.station2], [band.station1, band.station2])
    assert_allclose([found.u, found.v, found.w], [band.u, band.v, band.w], rtol=1e-6, atol=1)


def without(band, station):
    return (band.station1 != station) & (band.station2 != station)


@pytest.mark.parametrize("places", [None, np.zeros((10, 3))], ids=["placed", "unplaced"])
@pytest.mark.parametrize(
    ("unit", "suffix"),
    [(FREQUENCY, ""), (FREQUENCY, "-L"), (FREQUENCY, "-L-SIN"), (1.0, "-L"), (1 / FREQUENCY, "")],
)
def test_u_and_v_are_read_in_their_true_unit(unit, suffix, places, path):
    file = observed(tables=[listing(VLBA, places=places)], unit=unit, suffix=suffix)
    assert_same_rows(read(file, path))


@pytest.mark.parametrize("unit", [1.0, 230e9])
def test_an_orbiting_station_does_not_hide_the_unit(unit, path):
    band = coverage("BHEX", 230e9, schedule=SCHEDULE)
    assert_same_rows(read(observed(band, unit=unit), path), band)


@pytest.mark.parametrize("unit", [299792458.0, 1e9, FREQUENCY / 1000])
def test_another_unit_is_refused(unit, path):
    with pytest.raises(ChibiError, match=r"data.uvf: .*neither seconds nor wavelengths"):
        read(observed(unit=unit), path)


@pytest.mark.parametrize(("table_from", "rows_from"), [(0, 1), (1, 0), (0, 0)])
@pytest.mark.parametrize("unused", [None, 0, 9])
def test_stations_keep_their_names_however_they_are_counted(table_from, rows_from, unused, path):
    file = observed(tables=[listing(VLBA, table_from)], first=rows_from)
    rows = without(VLBA, unused)
    file.data = file.data[rows]
    file.parameters = [(name, values[rows], *rest) for name, values, *rest in file.parameters]
    assert_same_rows(read(file, path), VLBA.take(rows))


def test_without_positions_the_numbers_decide_or_the_file_is_refused(path):
    nowhere = np.zeros((10, 3))
    assert_same_rows(read(observed(tables=[listing(VLBA, 0, nowhere)]), path))
    fewer = VLBA.take(without(VLBA, 9))
    with pytest.raises(ChibiError, match=r"data.uvf: .*counts from 0"):
        read(observed(fewer, tables=[listing(VLBA, 0, nowhere)]), path)


@pytest.mark.parametrize("stated", ["RIGHT", "LEFT"])
@pytest.mark.parametrize("mirror", [1, MIRROR], ids=["right-handed", "left-handed"])
@pytest.mark.parametrize(("sign", "days"), [(1, 0), (-1, 0), (1, 100.3)])
def test_positions_come_out_right_handed(stated, mirror, sign, days, path):
    tables = [listing(VLBA, places=VLBA.positions * mirror, XYZHAND=stated)]
    found = read(observed(tables=tables, unit=sign, days=days), path)
    assert_allclose(found.positions, VLBA.positions)
    assert not found.remarks


def test_the_stated_hand_holds_where_u_and_v_cannot_tell(path):
    file = observed(tables=[listing(VLBA, places=VLBA.positions * MIRROR, XYZHAND="LEFT")])
    file.cards["CRVAL7"] = -80.0
    assert_allclose(read(file, path).positions, VLBA.positions)


def test_a_centre_is_not_added_to_earth_centred_positions(path):
    centre = dict(zip(("ARRAYX", "ARRAYY", "ARRAYZ"), VLBA.positions[0], strict=True))
    assert_allclose(
        read(observed(tables=[listing(VLBA, **centre)]), path).positions, VLBA.positions
    )


@pytest.mark.parametrize(
    ("history", "factor"),
    [
        (["AIPS WTSCAL =  4.00000000000D+00 / CMPLX WTS"], 4),
        (["AIPS WTSCAL = 9.0", "AIPS WTSCAL=0.25"], 0.25),
        (["AIPS WTSCAL=-4"], -4),
        (["AIPS WTSCAL=0", "UVLOD HISTORY AIPS WTSCAL=9"], 1),
    ],
)
def test_the_last_weight_scale_in_the_history_applies(history, factor, path):
    file = File(cells() / [1, 1, factor], history=history)
    assert_allclose(read(file, path).sigma, [0.5] * 6)


def test_linear_hands_count_equally_and_never_alone(path):
    data = cells()
    data[..., 0, :] += [0.3, 0, 6]
    data[..., 1, :] -= [0.3, 0, 0]
    data[0, ..., 1, 2] = 0
    band = read(File(data, stokes=(-5, -1)), path)
    assert_allclose(band.visibility, VISIBILITY[1:], rtol=1e-6)
    assert_allclose(band.sigma, math.sqrt(1 / 8 + 1 / 2) / 2)
    assert "only one of XX and YY" in band.remarks[0]


def with_feeds(letters, **file):
    columns = {"ANNAME": ["AA", "BB", "CC"], "NOSTA": [1, 2, 3], "POLTYA": list(letters)}
    return File(tables=[table("AN", **columns)], **file)


@pytest.mark.parametrize(("letters", "stokes"), [("RXR", -1), (" X ", -1), ("XRX", -5)])
def test_mixed_feeds_are_refused(letters, stokes, path):
    with pytest.raises(ChibiError, match=r"data.uvf: .* feeds to BB and"):
        read(with_feeds(letters, stokes=(stokes, -1)), path)


def test_other_feeds_do_no_harm_if_flagged_or_already_in_stokes_i(path):
    assert len(read(with_feeds("RXR", stokes=(1, 1)), path)) == 6
    file = with_feeds("RXR")
    file.data[[0, 2, 3, 5], ..., 2] = 0
    assert read(file, path).stations == ("AA", "CC")


@pytest.mark.parametrize(
    ("cards", "epoch", "frame"),
    [
        ({"EQUINOX": 1950.0, "EPOCH": 2000.0}, None, FK4(obstime="B1979.9")),
        ({"EQUINOX": "B1950"}, None, FK4(obstime="B1979.9")),
        ({"EPOCH": 1950}, None, FK4(obstime="B1979.9")),
        ({"EQUINOX": 2000.0}, 1950.0, FK4(obstime="B1979.9")),
        ({"EQUINOX": 2020.0}, None, FK5(equinox="J2020")),
        ({"EPOCH": 2291.3}, None, J2000),
    ],
)
def test_the_position_and_the_sky_s_orientation_become_j2000(cards, epoch, frame, path):
    file = File(cards={"CRVAL6": 100.0, "CRVAL7": 70.0})
    plain = read(file, path)
    file.cards |= cards
    if epoch:
        columns = {"ID._NO.": [1], "RAEPO": [100.0], "DECEPO": [70.0], "EPOCH": [epoch]}
        file.set("", ("SOURCE", 1)).tables.append(table("SU", SOURCE=["A"], **columns))
    band, centre = read(file, path), SkyCoord(100, 70, unit="deg", frame=frame)
    knot = centre.directional_offset_by(30 * units.deg, 1 * units.arcsec).transform_to(J2000)
    centre = centre.transform_to(J2000)
    # Astropy precesses by a later theory than FK5's own, which differs by 0.3″ a century.
    assert centre.separation(SkyCoord(band.ra, band.dec, unit="rad", frame=J2000)).arcsec < 0.06
    # A knot's fringes are the same in either frame.
    angle = centre.position_angle(knot).rad
    fringes = band.u * math.sin(angle) + band.v * math.cos(angle)
    assert_allclose(fringes, plain.u / 2 + plain.v * math.sqrt(3) / 2, atol=1e-5 * plain.u.max())


def gains(kind, version=1, real=1.0, delay=0.0):
    return table(kind, version, REAL1=[1.0, real], IMAG1=[0.0, np.nan], DELAY_1=[0.0, delay])


@pytest.mark.parametrize(
    ("tables", "named"),
    [
        ([gains("CL")], None),
        ([gains("CL"), gains("CL", 2, real=1.2)], "CL"),
        ([gains("SN", delay=1e-9), table("BP", REAL_1=[[0.9, 1.0]])], "SN, BP"),
    ],
)
def test_calibration_that_would_change_the_data_is_mentioned(tables, named, path, chibi):
    remarks = average(read(File(tables=[antennas(), *tables]), path)).remarks
    assert [f"data.uvf: its calibration tables (AIPS {named})" in each for each in remarks] == (
        [True] if named else []
    )
    assert describe_uvfits(path)["remarks"] == list(remarks)
    assert ("are not applied" in chibi("info", path).stdout) == bool(named)


@pytest.mark.parametrize(
    ("quantity", "place", "value"),
    [
        ("amplitude", 0, 1e20),
        ("amplitude", 1, -3e38),
        ("weight", 2, 1e30),
        ("weight", 2, 1e-30),
        ("u or v", "UU", 1e20),
        ("u or v", "VV", 1.0),
        ("date", "DATE", 1e20),
        ("date", "DATE", -2457854.5),
    ],
)
def test_an_impossible_value_is_left_out_and_named(quantity, place, value, path, chibi):
    file = observed()
    if isinstance(place, int):
        file.data[7, ..., place] = value
    else:
        next(each for each in file.parameters if each[0] == place)[1][7] = value
    band = read(file, path)
    assert_same_rows(band, VLBA.take(np.arange(len(VLBA)) != 7))
    baseline = f"{VLBA.stations[VLBA.station1[7]]}-{VLBA.stations[VLBA.station2[7]]}"
    assert f"impossible {quantity}, first on {baseline} at " in band.remarks[0]
    assert band.remarks[0] in chibi("info", path).stdout


@pytest.mark.parametrize(
    ("card", "cause"), [("CRVAL7", "not on the sky"), ("CRVAL4", "frequency"), ("PZERO5", "date")]
)
def test_an_impossible_value_in_the_header_is_refused(card, cause, path):
    with pytest.raises(ChibiError, match=f"data.uvf: .*{cause}"):
        read(File(cards={card: 1e20}), path)


def test_a_station_in_orbit_keeps_its_rows_though_listed_on_the_ground(path):
    band = coverage("BHEX", 230e9, schedule=SCHEDULE)
    places = np.where(band.positions.any(axis=1)[:, None], band.positions, VLBA.positions[0])
    assert_same_rows(read(observed(band, tables=[listing(band, places=places)]), path), band)


def test_arrays_with_an_impossible_value_are_refused():
    with pytest.raises(ChibiError, match=r"amplitude .* first at index 1"):
        Observation.from_arrays([1, 2, 3], [1, 2, 3], [1, 1e20, 1], 0.1, 1e9)


@pytest.mark.parametrize(("stated", "seconds"), [(None, 30), (8.0, 24), (80.0, 30), (4.3e9, 30)])
def test_averages_add_up_the_time_and_bandwidth_that_they_hold(stated, seconds, path):
    file = observed(tables=[listing(VLBA), setups([[0, 8e6]], [[8e6, 4e6]])])
    file = replace(file, data=file.data.repeat(2, axis=1), step=8e6)
    band = average(read(file.set("", ("INTTIM", stated)) if stated else file, path))
    assert np.median(band.integration) == pytest.approx(seconds, abs=0.05)
    assert_allclose(band.bandwidth, 12e6)
