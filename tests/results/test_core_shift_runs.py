import json

import numpy as np
import pytest
from matplotlib.figure import Figure

import chibi_fn
from chibi_fn import ChibiError, measure_core_shift, open_results
from chibi_fn.analysis.cores.shift import with_error
from chibi_fn.reporting import page as report
from scenes.shifted_cores import SHIFT, run_of, true_shifts


@pytest.fixture(scope="module")
def shifted(tmp_path_factory):
    return open_results(run_of(tmp_path_factory.mktemp("shift"), 0, SHIFT, warmup=40, draws=20))


@pytest.fixture(scope="module")
def shift(shifted):
    return measure_core_shift(shifted)


def test_an_injected_shift_is_recovered_through_the_gains(shift):
    np.testing.assert_array_less(
        np.abs(shift.along_mas - true_shifts(SHIFT))[:2], 3 * shift.along_mas_std[:2]
    )
    assert shift.along_mas[0] > 6 * shift.along_mas_std[0]
    assert shift.east_mas[0] == pytest.approx(-shift.along_mas[0], rel=0.1)
    assert shift.jet_angle_deg == pytest.approx(-90, abs=10)
    assert 0 < shift.registration_mas_std[0] < shift.along_mas_std[0]
    assert shift.k.probability[shift.k.values < 1].sum() == pytest.approx(0.5, abs=0.495)
    assert not shift.converged


def test_the_command_prints_the_same_and_says_it_has_not_converged(shifted, shift, chibi):
    path = shifted.run.address
    found = json.loads(chibi("core-shift", path, "--json").stdout)
    assert found["along_mas"] == shift.along_mas.tolist()
    assert (found["k"]["median"], found["converged"]) == (shift.k.median, False)
    choices = "--core", "0.7mas,0mas", "--core-radius", "1mas", "--jet", "box:-3mas,0,6mas,3mas"
    result = chibi("core-shift", path, *choices, "--beam", "0.8mas")
    assert "13 GHz" in result.stdout
    assert "NOT CONVERGED" in result.stderr


@pytest.mark.parametrize("name", ["plot_core_shift", "plot_registration"])
def test_figures_bear_the_mark(shifted, shift, name):
    axes = getattr(chibi_fn, name)(shifted, Figure().add_subplot(), shift=shift)
    assert axes.has_data()
    assert [text.get_text() for text in axes.texts].count("NOT CONVERGED") == 1


def test_the_report_has_it_or_says_why_not(shifted, shift, known):
    (found,), (missing,) = (list(report._core_shift(each)) for each in (shifted, known.results))
    assert (found.table, len(found.plots)) == (shift.table(), 2)
    assert missing.text.startswith("Not measured: ")


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"beam": "0.2mas"}, "two pixels wide"),
        ({"core": "9mas,0mas"}, "core lies outside the field"),
        ({"core_radius": "-1mas"}, "must be positive"),
        ({"core_radius": "9mas"}, "too little jet"),
        ({"jet": "square"}, "a region is"),
    ],
)
def test_a_wrong_choice_is_named(shifted, choices, message):
    with pytest.raises(ChibiError, match=message):
        measure_core_shift(shifted, **choices)


def test_values_are_rounded_to_their_errors():
    assert with_error(0.27712, 0.0234) == "0.277 ± 0.023"
    assert with_error(1234.5, 210.0) == "1234 ± 210"
