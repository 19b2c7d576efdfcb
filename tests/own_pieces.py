"""A piece of each kind, as a user would write it. Importing this registers them.

The heavy-tailed field prior and likelihood, which a benchmark needs too, are in scenes/.
"""

import math

import numpy as np
from array_api_compat import array_namespace

from chibi_fn import (
    GaussianField,
    Instrument,
    MeanImage,
    Prior,
    Scalar,
    Sky,
    SpectralMap,
    register_law,
    register_prior,
    register_template,
)
from chibi_fn.images.grid import UAS
from chibi_fn.images.shape import Shape, length


class CutOff:
    """I ∝ ν^index exp(−ν/ν_c)."""

    def __init__(self, reference, typical, index=-0.5):
        self.reference, self.index = reference / 1e9, index
        self.maps = [SpectralMap("cutoff_ghz", typical / 1e9, 0.5, 0.3, True, "GHz")]

    def __call__(self, maps, log_frequency):
        xp = array_namespace(log_frequency)
        return self.index * log_frequency - self.reference * xp.exp(log_frequency - maps[0])


def gamma(shape, scale):
    return lambda value: (shape - 1) * array_namespace(value).log(value) - value / scale


def plummer(power=2):
    def formula(values, x, y):
        return (1 + (x * x + y * y) / values["radius"] ** 2) ** -power

    return Shape("plummer", (length("radius"),), formula)


register_law("cut-off", CutOff)
register_prior("gamma", gamma)
register_template("plummer", plummer)


class Screen(Sky):
    """Scattering, which blurs `sky` by a Gaussian whose size grows as λ²."""

    sky: Sky
    frequency: float = 230e9

    def scalars(self, rows):
        return [Scalar("screen_uas", Prior.log_normal(15, 0.3), "uas")]

    def __call__(self, values, rows):
        fwhm = values["screen_uas"] * (UAS * (self.frequency / rows.frequency) ** 2)
        fall = (math.pi * rows.baseline_length * fwhm) ** 2 / math.log(16)
        return self.sky(values, rows) * array_namespace(fall).exp(-fall)


class PowerLawField(GaussianField):
    """With a fitted slope of its power spectrum."""

    def scalars(self, rows):
        return [Scalar("slope", Prior.uniform(0.3, 1.0))]

    def deviations(self, values, squared):
        sigma, rho, slope = (values[name][..., None, None] for name in ("sigma", "rho", "slope"))
        return sigma * (squared + rho**-2) ** -slope


class Efficiency(Instrument):
    """One real gain for each station's whole track."""

    def scalars(self, rows):
        priors = [Prior.log_normal(1, 0.1)] * len(rows.stations)
        return [Scalar("efficiency", priors, dimension="station")]

    def __call__(self, values, rows, visibility):
        xp = array_namespace(own := values["efficiency"])
        first, second = (xp.take(own, xp.asarray(end), axis=-1) for end in rows.ends)
        return first * second * visibility


class ExponentialDisk(MeanImage):
    def scalars(self, rows):
        return [Scalar("scale_length_uas", Prior.log_normal(15, 0.5), "uas")]

    def __call__(self, values, grid):
        xp = array_namespace(scale := values["scale_length_uas"])
        light = xp.exp(-np.hypot(grid.x, grid.y[:, None]).ravel() / UAS / scale)
        return light / xp.mean(light, axis=-1, keepdims=True)


class Double(Sky):
    """Two points, the first on the phase centre. It needs no pixels."""

    def scalars(self, rows):
        return [
            Scalar("fluxes", [Prior.half_normal(1)] * 2, "Jy", "point"),
            Scalar("east_uas", Prior.normal(0, 20), "uas"),
            Scalar("north_uas", Prior.uniform(0, 40), "uas"),
        ]

    def __call__(self, values, rows):
        xp = array_namespace(flux := values["fluxes"])
        turns = values["east_uas"] * (UAS * rows.u) + values["north_uas"] * (UAS * rows.v)
        return flux[..., :1] + flux[..., 1:] * xp.exp(2j * math.pi * turns)
