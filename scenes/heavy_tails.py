"""A field prior and a likelihood that are not Gaussian, as a user would write them."""

from array_api_compat import array_namespace

from chibi_fn import FieldPrior, Likelihood


class LogisticField(FieldPrior):
    """Each pixel is a share of its two earlier neighbours, plus a logistic step."""

    def __call__(self, values, fields):
        xp, (ny, nx) = array_namespace(fields), fields.shape[-2:]
        sigma, rho = (values[name][..., None, None] for name in ("sigma", "rho"))
        left = xp.concat((xp.zeros_like(fields[..., :1]), fields[..., :-1]), axis=-1)
        below = xp.concat((xp.zeros_like(fields[..., :1, :]), fields[..., :-1, :]), axis=-2)
        step = (fields - 0.4 * rho / (1 + rho) * (left + below)) / (0.6 * sigma)
        # The steps follow from the pixels by a triangular map, so only σ is in the normaliser.
        log_density = -2 * xp.sum(xp.logaddexp(step, -step), axis=(-2, -1))
        return log_density - ny * nx * xp.log(values["sigma"])


class StudentNoise(Likelihood):
    """Student's t, of each complex visibility."""

    degrees: float = 4.0

    def __call__(self, values, rows, predicted):
        xp = array_namespace(chi2 := predicted.chi2)
        return -(self.degrees + 2) / 2 * xp.log1p(chi2 / self.degrees)
