"""What the trial fit makes of faulty rows, faint outskirts, sharp cores and sources that vary."""

from dataclasses import replace

import numpy as np
import pytest

from chibi_fn.data.segments import segment_index
from chibi_fn.images.grid import MAS
from chibi_fn.inference.trial.survey import Survey
from scenes.jets import visibilities
from tests.planning.jets import CORE, JET, noise, observed, rows_of, times

JET_EDGES = pytest.approx([-9.5, 2.5, -6.0, 3.0], abs=1.3)
"""The outer knot is at (−6, −2.5), and gets half of its distance from the core to fade in."""


def survey_of(*bands):
    return Survey(bands, None, True, [(1.0, np.inf)] * len(bands))


def edges(survey):
    return np.array(survey.box) / MAS


@pytest.fixture(scope="module")
def spoilt():
    band = observed(JET)
    return times(band, 1 + 0.02 * noise(band, 2))


def five_rows(band):
    return np.arange(len(band)) % 53 == 7


FAULTS = {
    "high rows": lambda band: (five_rows(band), 1e20),
    "turned rows": lambda band: (five_rows(band), -band.visibility),
    "wild scan": lambda band: (segment_index(band) == 3, 4 * noise(band, 3)),
    "empty scan": lambda band: (segment_index(band) == 3, band.sigma * noise(band, 3)),
    "dead station": lambda band: (rows_of(band, "LA"), band.sigma * noise(band, 3)),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_rows_change_neither_the_field_nor_the_flux_nor_the_noise(spoilt, fault):
    rows, values = FAULTS[fault](spoilt)
    survey = survey_of(replace(spoilt, visibility=np.where(rows, values, spoilt.visibility)))
    assert edges(survey) == JET_EDGES
    assert survey.flux(8e9) == pytest.approx(1.5, rel=0.07)
    assert (survey.noise, survey.scales) == (pytest.approx([0.02], rel=0.25), [1])
    assert survey.found_source
    assert survey.variability is None


def test_a_jet_that_fades_is_held_beyond_its_last_clear_knot():
    knots = [(0.0, -2.0 * n, 0.7 * n, 0.3 / n**3) for n in range(1, 7)]
    west, east, south, north = edges(survey_of(observed([CORE, *knots], sigma=0.005)))
    # The fourth knot is at 8 mas and 2.8 mas wide. The last two are lost in the noise.
    assert -20 < south < -10.8
    assert 2 < north < 4
    assert 2.8 < min(-west, east) <= max(-west, east) < 8


def test_a_knot_that_only_all_the_rows_show_is_in_the_field(monkeypatch):
    monkeypatch.setattr("chibi_fn.inference.trial.survey.MOST_ROWS", 500)
    survey = survey_of(observed([CORE, (15.0, 9.0, 0.0, 0.0019)], scans=100))
    assert survey.tight[0].box.sides[0] < 5 * MAS
    west, east, south, north = edges(survey)
    assert 16.5 < east < 22
    assert 10.5 < north < 18
    assert min(west, south) > -4


@pytest.mark.parametrize("lasts", [False, True], ids=["each scan", "all along"])
def test_errors_that_do_not_close_neither_widen_the_field_nor_pass_for_variation(lasts):
    band = observed(JET, scans=10)
    errors = noise(band, 4)[band.baseline_index] if lasts else noise(band, 4)
    survey = survey_of(times(band, 1 + 0.03 * errors))
    assert edges(survey) == JET_EDGES
    assert survey.variability is None


def test_a_lower_band_with_a_sharp_core_needs_finer_pixels_than_it_would_alone():
    low, high = (observed([(0.0, 0.0, 0.0, 1.0)], each, sigma=0.03) for each in (8e9, 8.4e9))
    alone, both = survey_of(low), survey_of(low, high)
    assert alone.pixel(np.inf) == alone.beam / 2
    assert both.beam / 6 <= both.pixel(np.inf) < both.beam / 3
    resolved = survey_of(observed([(0.0, 0.0, 0.8, 1.0)], sigma=0.03), high)
    assert resolved.pixel(np.inf) == resolved.beam / 2


def flickering(band, sky=JET[:1]):
    change = 0.1 * np.random.default_rng(0).normal(size=10)[segment_index(band)]
    return visibilities(JET, band) + change * visibilities(sky, band)


def swelling(band):
    size = 1 + 0.1 * np.sin(segment_index(band))
    return visibilities(JET, replace(band, u=size * band.u, v=size * band.v))


@pytest.mark.parametrize("sky", [flickering, swelling])
def test_a_source_that_varies_is_said_to(sky):
    band = observed(sky, scans=10)
    change = np.std(sky(band) - visibilities(JET, band)) / np.sqrt(2)
    assert change / 3 < survey_of(band).variability.rms < 3 * change


def test_a_change_of_the_whole_is_only_a_gain():
    assert survey_of(observed(lambda band: flickering(band, JET), scans=10)).variability is None


def test_the_channels_of_a_baseline_may_share_an_error():
    band = observed(JET, scans=10)
    band = times(band, 1 + 0.03 * noise(band, 4))
    twice = band.take(np.repeat(np.arange(len(band)), 2))
    twice = replace(twice, frequency=twice.frequency * np.tile([1, 1.01], len(band)))
    assert survey_of(twice).variability is None
