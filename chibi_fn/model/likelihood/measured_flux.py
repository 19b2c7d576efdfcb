"""Measurements of the whole source's flux, as from a single dish."""

from collections.abc import Sequence

import numpy as np

from chibi_fn.backend import Array
from chibi_fn.data.visibilities import Visibilities
from chibi_fn.model.likelihood import Likelihood, Prediction
from chibi_fn.model.piece import Values


class MeasuredFlux(Likelihood):
    measurements: Sequence[Sequence[float] | None]
    """For each band, from low frequency up, any flux and its error."""

    def residual(self, values: Values, rows: Visibilities, predicted: Prediction) -> Array:
        flux, error = np.array([each or (0.0, np.inf) for each in self.measurements], float).T
        return (values["total_flux"] - flux) / error
