"""Inputs that do not belong together, and those that only seem not to."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from chibi_fn import ChibiError, Observation, average, write_uvfits
from chibi_fn.images.grid import MAS
from chibi_fn.io.places import Place
from chibi_fn.io.run.layout import create_run
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import make_plan
from chibi_fn.simulate import Schedule, coverage
from tests.io.uvfits.builder import File, cells
from tests.planning.jets import observed, rows_of, times

POINT = ((0.0, 0.0, 0.0, 1.0),)
NO_TRIAL = {
    **{"fov": "6mas", "pixels": 8, "flux": 1.0, "mean_fwhm": "2mas", "centring": "core"},
    **{"noise": 0, "noise_scale": 1, "average": "none", "uv_min": "0lambda"},
    **{"gain_prior": {"*": 0.2}, "gain_interval": "scan", "order": 0},
}


def plan(*inputs, **options):
    return make_plan(inputs, ImagingOptions(**NO_TRIAL | options))


def said(made, start):
    return " ".join(line for line in made.description.defaults if line.startswith(start))


def point(frequency=8e9, *, gains=False, integration=60.0):
    return observed(POINT, frequency, sigma=1e-3, scans=4, integration=integration, gains=gains)


def relabelled(band, east, north):
    """As a self-calibrated file with another catalogue's position, in mas."""
    return replace(band, ra=band.ra + east * MAS / math.cos(band.dec), dec=band.dec + north * MAS)


def recentred(band, north):
    """As if correlated `north` mas away, worked out apart from the package's own shift."""
    turned = (band.w + 1j * band.v) * np.exp(-1j * north * MAS)
    band = times(band, np.exp(2j * np.pi * (band.w - turned.real)))
    return replace(band, v=turned.imag, w=turned.real, dec=band.dec + north * MAS)


def later(band, days):
    return replace(band, time=band.time + days)


def renamed(band, names):
    return replace(band, stations=tuple(names)).with_sorted_stations()


def bare(band, *kept):
    """Made from plain arrays."""
    names = np.array(band.stations)
    known = {"time": band.time, "station1": names[band.station1], "station2": names[band.station2]}
    rows = band.u, band.v, band.visibility, band.sigma, band.frequency
    return Observation.from_arrays(*rows, **{name: known[name] for name in kept})


def assert_as_observed(made, *bands):
    for found, band in zip(made.bands, bands, strict=True):
        assert_allclose(found.visibility, band.canonical().visibility, atol=1e-4)
        assert (found.ra, found.dec) == (made.bands[0].ra, made.bands[0].dec)


@pytest.mark.parametrize("north", [0.2, 1, -40, 3000])
@pytest.mark.parametrize("gains", [False, True])
def test_referenced_phases_are_shifted_to_one_centre(north, gains):
    low, high = point(), point(12e9)
    made = plan(recentred(high, north), low, gains=gains)
    assert_as_observed(made, low, high)
    assert_allclose(made.bands[1].v, high.canonical().v, rtol=1e-9)
    assert made.bands[1].dec == low.dec
    assert "are shifted" in said(made, "phase centre 08h54m48.87")


def test_a_shift_to_the_east_needs_no_w_stations_or_times():
    low, high = (replace(bare(point(each)), ra=1.0, dec=1.0) for each in (8e9, 12e9))
    moved = relabelled(times(high, np.exp(-2j * np.pi * high.u * 2 * MAS)), 2, 0)
    assert_allclose(plan(low, moved, gains=False).bands[1].visibility, high.visibility, atol=1e-4)


def test_the_centre_is_the_one_that_has_the_source():
    low, high = point(), point(12e9)
    made = plan(recentred(low, 100), high, gains=False)
    assert_as_observed(made, low, high)
    assert made.bands[0].dec == high.dec


def test_a_source_far_from_both_centres_is_shifted():
    low, high = (recentred(point(each), 150) for each in (8e9, 12e9))
    assert_as_observed(plan(low, recentred(high, 20), gains=False), low, high)


@pytest.mark.parametrize("offset", [(0.3, 0), (-90, 70), (0, 3000)])
@pytest.mark.parametrize("gains", [False, True])
def test_self_calibrated_phases_stay_whatever_the_header_says(offset, gains):
    low, high = point(), point(12e9)
    made = plan(low, relabelled(high, *offset), gains=gains)
    assert_as_observed(made, low, high)
    assert "not shifted" in said(made, "phase centre")


@pytest.mark.parametrize("options", [{}, {"closures": True}, {"phase_transfer": True}])
def test_phases_with_unknown_gains_are_shifted_if_that_steadies_them(options):
    low, high = point(gains=True), point(12e9, gains=True)
    assert_as_observed(plan(low, recentred(high, 200), **options), low, high)
    assert_as_observed(plan(recentred(low, 200), high, **options), low, high)
    assert_as_observed(plan(low, relabelled(high, 0, 200), **options), low, high)


def test_phase_transfer_keeps_a_small_offset_true():
    low, high = point(gains=True), point(12e9, gains=True)
    assert_as_observed(plan(low, recentred(high, 1), phase_transfer=True), low, high)


@pytest.mark.parametrize("gains", [False, True])
@pytest.mark.parametrize(("name", "arcsec"), [("OTHER", 2), ("OTHER", 30), ("OJ287", 30)])
def test_another_source_is_refused(name, arcsec, gains):
    other = replace(relabelled(point(12e9, gains=gains), 0, 1000 * arcsec), source=name)
    with pytest.raises(ChibiError, match=f"is centred {arcsec}arcsec from .* one source"):
        plan(point(gains=gains), other)


def test_one_source_may_have_two_names_or_no_position():
    low, high = point(), point(12e9)
    assert_as_observed(plan(low, replace(relabelled(high, 90, 70), source="J0854")), low, high)
    made = plan(replace(low, ra=0.0, dec=0.0, source=""), high)
    assert_as_observed(made, low, high)
    assert made.bands[0].dec == high.dec
    with pytest.raises(ChibiError, match="names another source"):
        plan(replace(low, ra=0.0, dec=0.0, source="M87"), high)


def test_distant_epochs_are_refused_with_their_dates():
    with pytest.raises(ChibiError, match=r"2017-04-1\d .* 2020-04-1\d, 1,096 .* --merge-epochs"):
        plan(point(), later(point(12e9), 1096))
    band = point()
    with pytest.raises(ChibiError, match=r"observation 1 holds data from 2017-04-1\d and 2018"):
        plan(later(band, 365.0 * (band.scan > 1)))


def test_a_finer_beam_allows_a_shorter_gap():
    eht = replace(band := coverage("EHT", 230e9), visibility=band.visibility + 1)
    assert len(plan(eht, later(eht, 10)).description.dates) == 2
    assert len(plan(point(), later(point(), 25)).description.dates) == 2
    with pytest.raises(ChibiError, match="25 days apart"):
        plan(eht, later(eht, 25))


def test_data_without_dates_belong_to_any_epoch():
    assert len(plan(point(), bare(point(12e9)), gains=False).description.dates) == 1


@pytest.mark.parametrize(("days", "merge"), [(10, False), (400, True)])
def test_the_verdict_gives_the_dates_and_the_readers_remarks(tmp_path, chibi, days, merge):
    low = replace(point(), remarks=("a.uvfits has a table that was never applied",))
    made = plan(low, later(point(12e9), days), merge_epochs=merge)
    create_run(Place.of(tmp_path / "run.zarr"), *made)
    text, facts = (chibi("summary", tmp_path / "run.zarr", *how).stdout for how in ([], ["--json"]))
    first, last = json.loads(facts)["dates"]
    assert np.datetime64(last) - np.datetime64(first) == np.timedelta64(days, "D")
    assert f"Note: the data are from {first} and {last}" in text
    assert f"{first} and {last}" in said(made, "one sky")
    assert "Note: a.uvfits has a table that was never applied." in text
    assert "never applied" in said(made, "data as they are")
    assert (f"WARNING: observation 1 is from {first}" in text) == merge


TWINS = {
    "calibrated again": lambda band: point(gains=True),
    "averaged": average,
    "averaged, with no length stated": lambda band: replace(average(band), integration=0.0),
    "sampled otherwise": lambda band: point(integration=24.0),
    "reordered": lambda band: band.swapped(band.u > 0).take(np.arange(len(band))[::-1]),
    "renamed": lambda band: renamed(band, "KJIHGFEDCBA"[: len(band.stations)]),
    "renamed and unplaced": lambda band: replace(
        renamed(band, np.roll(band.stations, 1).tolist()), positions=None
    ),
    "one scan": lambda band: band.take(band.scan == 2),
    "retuned": lambda band: replace(band, frequency=band.frequency + 1e8),
    "no stations": lambda band: bare(band, "time"),
    "no times": bare,
}


@pytest.mark.parametrize("twin", TWINS)
def test_the_same_observation_is_refused_in_any_form(twin):
    with pytest.raises(ChibiError, match="hold the same observation"):
        plan(point(), TWINS[twin](point()), gains=False)


def test_a_file_that_repeats_its_rows_is_refused():
    band = point()
    with pytest.raises(ChibiError, match=r"50% of the rows .* are copies"):
        plan(band.take(np.tile(np.arange(len(band)), 2)))


SPLITS = {
    "time": lambda band: band.time < np.median(band.time) + 1e-3,
    "scans": lambda band: band.scan % 2 == 0,
    "integrations": lambda band: np.unique(band.time, return_inverse=True)[1] % 2 == 0,
    "baselines": lambda band: rows_of(band, "LA"),
}


@pytest.mark.parametrize("split", SPLITS)
def test_the_parts_of_a_track_are_accepted(split):
    band = point()
    first, second = band.take(SPLITS[split](band)), band.take(~SPLITS[split](band))
    assert sum(map(len, plan(first, second).bands)) == len(band)
    assert len(plan(bare(first), bare(second), gains=False).bands) == 2


def test_neighbouring_bands_nights_and_dishes_are_accepted():
    assert len(plan(point(), point(8.512e9), later(point(), 1)).bands) == 3
    eht = coverage("EHT", 230e9, schedule=Schedule(scan_every=7200))
    eht = replace(eht, visibility=eht.visibility + 1)
    alma, apex = (rows_of(eht, name) for name in ("AA", "AP"))
    made = plan(eht.take(alma & ~apex), eht.take(apex & ~alma))
    assert {"AA", "AP"} < {name for band in made.bands for name in band.stations}


def test_files_are_compared_by_their_data_and_their_hands(tmp_path):
    def written(name, **traits):
        return File(**traits).write(tmp_path / name)

    right, left = (written(f"hand{n}", data=cells(hands=1), stokes=(-n, -1)) for n in (1, 2))
    both, copy = written("both"), written("copy", cards={"HISTORY": "copied"})
    assert len(plan(right, left).bands) == 2
    for pair in (both, copy), (both, left), (right, right):
        with pytest.raises(ChibiError, match=f"{pair[1].name} .*the same observation"):
            plan(*pair)


@pytest.fixture
def two_namings(tmp_path):
    low, high = point(), point(12e9)
    high = replace(renamed(high, [f"V_{n}" for n in high.stations]), positions=high.positions + 1)
    for name, band in ("low", low), ("high", high):
        write_uvfits(tmp_path / name, band)
    return tmp_path / "high", tmp_path / "low"


@pytest.mark.parametrize("name", ["LA", "v_la"])
def test_a_dish_answers_to_either_name(two_namings, name):
    low, high = plan(*two_namings, exclude_stations=[name]).bands
    assert low.stations == high.stations == tuple(n for n in point().stations if n != "LA")
    made = plan(*two_namings, gain_prior={name: 1.0, "*": 0.2})
    assert made.description.model.gains.station_priors == {"LA": 1.0}
    assert "LA=V_LA" in said(made, "stations")


def test_a_dish_takes_one_gain_prior(two_namings):
    with pytest.raises(ChibiError, match="two gain priors"):
        plan(*two_namings, gain_prior={"LA": 1.0, "V_LA": 0.5})


def test_stations_of_one_file_stay_apart_even_at_one_place():
    low, high = point(), point(12e9)
    places = low.positions.copy()
    places[1] = places[0]
    made = plan(replace(low, positions=places), replace(high, positions=places))
    assert made.bands[0].stations == made.bands[1].stations == low.stations


def test_one_name_for_two_dishes_is_not_one_station():
    low, high = point(), point(12e9)
    numbers = [f"AN{n}" for n in range(len(low.stations))]
    inputs = renamed(low, numbers), renamed(high, [numbers[1], numbers[0], *numbers[2:]])
    first, second = plan(*inputs, phase_transfer=True).bands
    assert first.stations == second.stations == ("AN0#1", "AN1#1", *numbers[2:])
    assert_allclose(first.positions, second.positions)
    assert "AN0#1" not in plan(*inputs, exclude_stations=["AN0#1"]).bands[1].stations
    with pytest.raises(ChibiError, match="AN0 to different dishes: say AN0#1 or AN1#1"):
        plan(*inputs, exclude_stations=["AN0"])
