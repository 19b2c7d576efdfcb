from dataclasses import replace

import numpy as np
import pytest
from astropy.io import fits
from numpy.testing import assert_allclose, assert_array_equal

from chibi_fn.data.averaging import average
from chibi_fn.data.observation import Observation
from chibi_fn.data.segments import segment_index
from chibi_fn.errors import ChibiError
from chibi_fn.io.uvfits import read_uvfits, write_uvfits
from chibi_fn.simulate import Schedule, coverage
from tests.data.samples import track


def round_trip(observation, path):
    write_uvfits(path, observation)
    (band,) = read_uvfits(path, bands="file")
    return band


def assert_same(read, written, frequency_tolerance=1e-12):
    read, written = (
        each.take(np.lexsort([each.frequency, each.baseline_index, each.time]))
        for each in (read, written.canonical())
    )
    assert read.stations == written.stations
    assert_array_equal(read.station1, written.station1)
    assert_array_equal(read.station2, written.station2)
    for name in "u", "v", "visibility", "sigma":
        assert_allclose(getattr(read, name), getattr(written, name), rtol=2e-7)
    assert_allclose(read.frequency, written.frequency, rtol=frequency_tolerance)
    assert_allclose(read.time, written.time, rtol=0, atol=0.003 / 86400)


def test_a_simulation_reads_back_with_its_source_and_stations(path):
    written = coverage("BHEX", 230e9, target="SgrA", schedule=Schedule(nights=2))
    written = replace(written, visibility=np.exp(1j * np.arange(len(written))))
    read = round_trip(written, path)
    assert_same(read, written)
    assert (read.source, read.bandwidth) == ("SgrA", written.bandwidth)
    assert_allclose([read.ra, read.dec], [written.ra, written.dec])
    assert_allclose(read.positions, written.positions)
    with fits.open(path) as units:
        units.verify("exception")


def test_frequencies_become_ifs_even_with_holes_and_swapped_stations(path):
    written = track([0, 10, 500], frequencies=[8e9, 8.1e9])
    written = written.take(np.arange(1, len(written)))
    assert_same(round_trip(written.swapped(written.u > 0), path), written)
    assert fits.getheader(path)["NAXIS5"] == 2


def test_a_repeated_row_is_kept(path):
    written = track([0]).take(np.array([0, 1, 1, 2]))
    assert_same(round_trip(written, path), written)


def test_averages_keep_their_baselines_in_one_if(path):
    written = average(track(np.arange(40) * 300, frequencies=[8e9, 8.01e9]))
    assert_same(round_trip(written, path), written, frequency_tolerance=1e-3)
    assert fits.getheader(path)["NAXIS5"] == 1


def test_scans_that_touch_stay_apart(path):
    schedule = Schedule(duration=300, scan_length=60, scan_every=60, integration=10)
    assert segment_index(round_trip(coverage("VLBA", 8e9, schedule=schedule), path)).max() == 4


def test_over_255_stations_with_long_names(path):
    names = np.array([f"Antenna-{number:04}" for number in range(300)])
    ones = np.ones(299)
    written = Observation.from_arrays(
        ones, ones, ones, 1, 1e9, time=57000, station1=names[:-1], station2=names[1:], source="é\n"
    )
    assert_same(round_trip(written, path), written)


def test_nothing_is_overwritten(path):
    path.write_text("precious")
    with pytest.raises(ChibiError, match="exists"):
        write_uvfits(path, track([0]))
    assert path.read_text() == "precious"


def test_stations_are_needed(path):
    with pytest.raises(ChibiError, match="needs stations"):
        write_uvfits(path, Observation.from_arrays([1], [1], [1], 1, 1e9))
    assert not path.exists()


def test_the_file_has_all_that_difmap_requires(path):
    write_uvfits(path, replace(track([0, 10]), ra=-1.0))
    with fits.open(path) as units:
        header, table = units[0].header, units["AIPS AN"]
        numbers = range(1, header["PCOUNT"] + 1)
        assert {(header[f"PSCAL{n}"], header[f"PZERO{n}"]) for n in numbers} == {(1.0, 0.0)}
        assert {"ANNAME", "NOSTA", "MNTSTA", "STABXYZ", "ORBPARM"} <= set(table.columns.names)
        assert (table.header["NUMORB"], table.header["TIMSYS"]) == (0, "UTC")
        assert (header["CTYPE2"], header["NAXIS2"]) == ("COMPLEX", 3)
        assert header["CRVAL6"] == header["OBSRA"] == pytest.approx(360 - np.degrees(1))


def test_averages_state_their_own_time_and_bandwidth(path):
    band = replace(track([0, 10, 20], frequencies=[8e9, 8.008e9]), bandwidth=8e6)
    written = average(band.take((band.station2 == 1) | (band.time > band.time[0])))
    read = round_trip(written, path)
    assert_allclose(fits.getdata(path).par("INTTIM"), [30, 20, 20])
    assert (fits.getval(path, "CDELT4"), fits.getval(path, "NAXIS5")) == (16e6, 1)
    assert_allclose(read.integration, [30, 20, 20])
    assert read.bandwidth == 16e6
