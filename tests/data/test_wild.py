from dataclasses import replace

import numpy as np
import pytest

from chibi_fn import ImagingOptions, Observation, average
from chibi_fn.data.dates import time_text
from chibi_fn.data.wild import wild_samples
from chibi_fn.planning.plan import make_plan
from chibi_fn.planning.preparation import read_bands
from tests.planning.jets import CORE, JET, noise, observed, rows_of, times


@pytest.fixture(scope="module")
def band():
    return observed(JET, integration=10.0)


def spoiled(band, rows, value):
    visibility = band.visibility.copy()
    visibility[rows] = value
    return replace(band, visibility=visibility)


def found(band):
    return np.flatnonzero(wild_samples(band)).tolist()


def test_spikes_and_drop_outs_are_found_and_nothing_else(band):
    spikes = spoiled(band, [5, 700, 2000], 1.3 * band.visibility[[5, 700, 2000]])
    assert found(spoiled(spikes, [1200], 0)) == [5, 700, 1200, 2000]


@pytest.mark.parametrize("factor", [1e-3, 1e3])
def test_wrong_weights_change_nothing(band, factor):
    wrong = replace(band, sigma=factor * band.sigma)
    assert found(spoiled(wrong, [700], 3.0)) == [700]


def test_honest_data_lose_nothing(band):
    random, seconds = np.random.default_rng(0), (band.time - band.time.min()) * 86400
    uneven = 10 ** random.uniform(-1, 1, len(band))
    cases = {
        "wandering phases": times(band, np.exp(1j * random.uniform(0, 6, len(band)))),
        "a variable source": times(band, 1 + 0.3 * np.sin(seconds / 100)),
        "two levels": times(band, np.where(rows_of(band, "BR") & (seconds < 135), 0.2, 1)),
        "uneven noise alone": replace(band, visibility=uneven * noise(band, 2), sigma=uneven),
        "one sample a scan": average(band),
        "three samples a scan": observed(JET, integration=80.0, scans=40),
        "a resolved source": observed([(0, 0, 25.0, 50.0), CORE]),
        "a miscalibrated station": times(band, np.where(rows_of(band, "BR"), 10, 1)),
    }
    assert {name: found(each) for name, each in cases.items()} == {name: [] for name in cases}


@pytest.mark.parametrize("flux", [10, 1e3, 1e5])
def test_a_row_alone_in_its_scan_is_found(band, flux):
    alone = spoiled(average(band), [17, 90], [flux, 4 * flux])
    assert found(alone) == [17, 90]
    columns = alone.u, alone.v, alone.visibility, alone.sigma, 8e9
    assert found(Observation.from_arrays(*columns)) == [17, 90]


def test_the_plan_names_a_wild_row_and_does_without_it():
    band = observed([CORE])
    plan = make_plan(spoiled(band, [17], 1e4), ImagingOptions())
    ends = sorted(band.stations[each[17]] for each in (band.station1, band.station2))
    named = f"{'-'.join(ends)} at {time_text(band.time[17])} UTC (1e+04 Jy at 8 GHz)"
    assert named in plan.description.warnings[0]
    assert len(plan.bands[0]) == len(band) - 1


def test_the_papers_preset_keeps_every_row(band):
    joined = read_bands(spoiled(band, [17], 1e4), ImagingOptions(preset="paper"), [])
    assert (len(joined.bands[0]), joined.warnings) == (len(band), [])


def test_many_drop_outs_make_one_short_remark(band):
    stamp = np.unique(band.time, return_inverse=True)[1]
    late = rows_of(band, "LA") & (stamp % 24 < 3)
    joined = read_bands(spoiled(band, late, 0), ImagingOptions(), [])
    (remark,) = joined.remarks
    assert f"most often with LA ({late.sum()})" in remark
    assert len(remark) < 900
    assert (len(joined.bands[0]), joined.warnings) == (len(band) - late.sum(), [])
