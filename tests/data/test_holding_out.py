import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from chibi_fn import ChibiError, Observation
from chibi_fn.data.holding_out import hold_out


def band(minutes, frequency=8e9):
    """Two rows in a scan at each of the `minutes`."""
    time = 57000 + np.repeat(minutes, 2) / 1440
    ones = np.ones(len(time))
    stations = {"station1": ["A"] * len(time), "station2": ["B", "C"] * len(minutes)}
    return Observation.from_arrays(ones, ones, ones, 0.1, frequency, time=time, **stations)


def minutes_of(observation):
    return sorted(set(np.round((observation.time - 57000) * 1440).astype(int).tolist()))


@given(st.integers(2, 60), st.floats(0.01, 0.5))
def test_whole_scans_are_parted_evenly(scans, share):
    (fitted,), (held,) = hold_out([band(20 * np.arange(scans))], share)
    assert sorted(minutes_of(fitted) + minutes_of(held)) == list(range(0, 20 * scans, 20))
    assert len(held) == 2 * max(round(share * scans), 1)
    gaps = np.diff(minutes_of(held))
    assert not len(gaps) or np.ptp(gaps) <= 20


def test_bands_observed_together_are_held_out_together():
    times = 20.0 * np.arange(12)
    _, (low, high) = hold_out([band(times), band(times[3:] + 0.1, 15e9)], 0.25)
    assert set(minutes_of(high)) <= set(minutes_of(low))
    assert (len(minutes_of(low)), len(minutes_of(high))) == (3, 2)


def test_bands_observed_in_turn_each_give_their_share():
    times = 20.0 * np.arange(8)
    _, held = hold_out([band(times), band(times + 10, 15e9)], 0.5)
    assert [len(minutes_of(each)) for each in held] == [4, 4]


def test_no_share_holds_nothing_out():
    whole = band([0])
    assert hold_out([whole], 0) == ([whole], [])


def test_one_scan_cannot_be_parted():
    with pytest.raises(ChibiError, match="15 GHz has too few scans"):
        hold_out([band([0, 20, 40]), band([0], 15e9)], 0.2)
