"""A law, a prior and a template as a user would write them. Importing this registers them."""

from chibi_fn.backend import namespace
from chibi_fn.images.shape import Shape, length
from chibi_fn.model.priors import register_prior
from chibi_fn.model.sky.laws import register_law
from chibi_fn.model.sky.spectrum import SpectralMap
from chibi_fn.model.sky.template import register_template


class CutOff:
    """I ∝ ν^index exp(−ν/ν_c)."""

    def __init__(self, reference, typical, index=-0.5):
        self.reference, self.index = reference / 1e9, index
        self.maps = [SpectralMap("cutoff_ghz", typical / 1e9, 0.5, 0.3, True, "GHz")]

    def __call__(self, maps, log_frequency):
        ratio = self.reference * namespace(log_frequency).exp(log_frequency - maps[0])
        return self.index * log_frequency - ratio, [ratio]


def gamma(shape, scale):
    def density(value):
        log_density = (shape - 1) * namespace(value).log(value) - value / scale
        return log_density, (shape - 1) / value - 1 / scale

    return density


def plummer(power=2):
    def formula(values, x, y):
        return (1 + (x * x + y * y) / values["radius"] ** 2) ** -power

    return Shape("plummer", (length("radius"),), formula)


register_law("cut-off", CutOff)
register_prior("gamma", gamma)
register_template("plummer", plummer)
