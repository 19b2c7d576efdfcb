"""A fault in a user's piece is named when the run is planned."""

from dataclasses import replace

import numpy as np
import pytest
from array_api_compat import array_namespace

from chibi_fn import (
    Call,
    ChibiError,
    GaussianMean,
    GaussianNoise,
    Grid,
    Instrument,
    MeasuredFlux,
    Model,
    Prior,
    Raster,
    Scalar,
    Sky,
    named_law,
)
from chibi_fn.images.grid import UAS
from chibi_fn.model.priors import register_prior
from chibi_fn.model.sky.fields import Gmrf
from chibi_fn.model.sky.laws import register_law
from chibi_fn.planning.options import ImagingOptions
from chibi_fn.planning.plan import plan_with
from scenes.runs import bands
from tests.own_pieces import CutOff, Screen, gamma

RASTER = Raster(Grid.square(8, 100 * UAS), 200e9, 1.0, GaussianMean(40 * UAS), flux_prior=0.2)
FACTORS = {
    "right": lambda xp, loss, values: xp.exp(loss),
    "NumPy's": lambda xp, loss, values: np.exp(loss),
    "branching": lambda xp, loss, values: loss if loss > 0 else -loss,
    "mixing": lambda xp, loss, values: xp.exp(loss - xp.mean(loss, axis=0)),
    "summed": lambda xp, loss, values: xp.exp(xp.sum(loss)),
    "first chain's": lambda xp, loss, values: xp.exp(loss[0, 0]),
    "last chain's": lambda xp, loss, values: xp.exp(loss[-1, 0]),
    "misspelt": lambda xp, loss, values: values["los"],
    "of the prior": lambda xp, loss, values: values["sigma"][..., :1],
    "undefined": lambda xp, loss, values: xp.log(loss - 5),
}


class Loss(Instrument):
    formula: str = "right"
    name: str = "loss"

    def scalars(self, rows):
        return [Scalar(self.name, Prior.normal(0, 1))]

    def __call__(self, values, rows, visibility):
        loss = values[self.name]
        return visibility * FACTORS[self.formula](array_namespace(loss), loss, values)


def planned(*pieces, **priors):
    return plan_with(Model(*pieces, priors=priors), bands(), ImagingOptions())


def test_a_right_piece_is_accepted():
    assert "loss" in [each.name for each in planned(RASTER, Loss()).description.blocks]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("NumPy's", "cannot be differentiated.*own namespace and not from NumPy"),
        ("branching", "cannot read the values of its arrays"),
        ("mixing", "mixes the chains of a batch"),
        ("summed", "mixes the chains of a batch"),
        ("first chain's", "mixes the chains of a batch"),
        ("last chain's", "mixes the chains of a batch"),
        ("misspelt", "reads 'los', which no piece gives it"),
        ("of the prior", "reads 'sigma', which no piece gives it"),
        ("undefined", "not finite"),
    ],
)
def test_a_faulty_formula_is_explained(formula, message):
    with pytest.raises(ChibiError, match=message):
        planned(RASTER, Loss(formula))


@pytest.mark.parametrize("name", ["flux", "intensity", "chain", "fields"])
def test_a_name_that_is_taken_is_refused(name):
    with pytest.raises(ChibiError, match=f"posterior/{name}: give that map or parameter another"):
        planned(RASTER, Loss(name=name))


def test_a_piece_with_a_parameter_cannot_come_twice():
    with pytest.raises(ChibiError, match="posterior/screen_uas"):
        planned(Screen(Screen(RASTER)))


def sloped_gamma(factor):
    return lambda value: (gamma(20, 0.05)(value), factor * (19 / value - 20))


class SlopedCutOff(CutOff):
    def __init__(self, reference, factor):
        super().__init__(reference, 500e9)
        self.factor = factor

    def __call__(self, maps, log_frequency):
        value = super().__call__(maps, log_frequency)
        return value, [self.factor * (self.index * log_frequency - value)]


register_prior("sloped-gamma", sloped_gamma)
register_law("sloped-cut-off", SlopedCutOff)
register_prior("with-numpy", lambda: lambda value: -np.exp(value))


def test_a_priors_own_slope_is_checked():
    planned(RASTER, flux=Call("sloped-gamma", [1.0]))
    with pytest.raises(ChibiError, match="the prior of flux: the slope by its value is not"):
        planned(RASTER, flux=Call("sloped-gamma", [1.01]))


def test_a_laws_own_slope_is_checked():
    planned(replace(RASTER, spectrum=named_law("sloped-cut-off", 200e9, 1.0)))
    with pytest.raises(ChibiError, match="the law: the slope by cutoff_ghz is not the derivative"):
        planned(replace(RASTER, spectrum=named_law("sloped-cut-off", 200e9, -1.0)))


def test_a_prior_written_with_numpy_is_named():
    with pytest.raises(ChibiError, match="the prior of flux cannot be differentiated"):
        planned(RASTER, flux=Call("with-numpy"))


class Penalised(Gmrf):
    def __call__(self, values, fields):
        return super().__call__(values, fields) - array_namespace(fields).abs(fields[..., 0, 0])


class Steeper(Gmrf):
    def deviations(self, values, squared):
        return super().deviations(values, squared) ** 2


@pytest.mark.parametrize("prior", [Penalised(), Steeper()])
def test_a_field_prior_that_overrides_half_of_a_built_in_one_is_refused(prior):
    with pytest.raises(ChibiError, match=f"{type(prior).__name__} is not one density"):
        planned(replace(RASTER, field_prior=prior))


class LeakingSky(Sky):
    sky: Sky
    name: str

    def derived(self, values, rows):
        return {"leak": values[self.name][..., :1]}

    def __call__(self, values, rows):
        return self.sky(values, rows) * values["leak"]


@pytest.mark.parametrize("name", ["sigma", "rho", "alpha_offset"])
def test_a_scalar_of_the_prior_cannot_reach_the_data_as_a_derived_value(name):
    with pytest.raises(ChibiError, match="other than through the maps"):
        planned(LeakingSky(RASTER, name))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"grid": Grid.square(8, 100.0)}, "sizes are in radians"),
        ({"mean": GaussianMean(40.0)}, "sizes are in radians"),
        ({"reference_frequency": 230.0}, "frequency is in hertz"),
    ],
)
def test_a_number_in_another_unit_is_refused(change, message):
    with pytest.raises(ChibiError, match=message):
        planned(replace(RASTER, **change))


def test_measured_fluxes_come_one_to_a_band():
    planned(RASTER, [], [GaussianNoise(), MeasuredFlux([(1.0, 0.1), None])])
    with pytest.raises(ChibiError, match="or None, for each of 2 bands"):
        planned(RASTER, [], [GaussianNoise(), MeasuredFlux([(1.0, 0.1)])])


def test_measured_fluxes_are_not_parted_from_their_bands():
    model = Model(RASTER, [], [GaussianNoise(), MeasuredFlux([(1.0, 0.1), (2.0, 0.1)])])
    with pytest.raises(ChibiError, match="from low frequency up"):
        plan_with(model, bands()[::-1], ImagingOptions())
